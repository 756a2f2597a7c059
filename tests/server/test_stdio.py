"""The stdio transport, driven with raw bytes."""

import json
import os
import socket
import subprocess

import pytest
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from tests.support.command import SPILE, run

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def lines(*messages):
    return "".join(json.dumps({"jsonrpc": "2.0", **each}) + "\r\n" for each in messages).encode()


def greeting(revision="2025-06-18", name="test"):
    hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": name, "version": "1"}}
    return lines({"id": 0, "method": "initialize", "params": hello}, {"method": "notifications/initialized"})


@pytest.mark.parametrize("revision", HANDSHAKE_PROTOCOL_VERSIONS)
def test_each_older_revision_is_served_and_sigterm_ends_the_server(sample_system, revision):
    call = {"name": "query_entity", "arguments": {"entitySet": "Orders", "top": 0}}
    with subprocess.Popen([*SPILE, "--url", sample_system.sales_url], **PIPES) as server:

        def result_of(message):
            server.stdin.write(message)
            server.stdin.flush()
            return json.loads(server.stdout.readline())["result"]

        assert result_of(greeting(revision))["protocolVersion"] == revision
        answer = result_of(lines({"id": 1, "method": "tools/call", "params": call}))
        assert '"count":500' in answer["content"][0]["text"]
        server.terminate()
        assert server.wait(60) == 143
        assert b"Traceback" not in server.stderr.read()


@pytest.mark.skipif(os.name != "posix", reason="needs a socket as standard input")
@pytest.mark.parametrize("kind", ["own socket", "socket shared with the output", "file"])
def test_any_kind_of_standard_input_is_served_and_its_end_stops_the_server(tmp_path, kind):
    request = greeting(name="n" * 500_000)
    (tmp_path / "input").write_bytes(request)
    (ours, theirs), (answers, output) = socket.socketpair(), socket.socketpair()
    with ours, theirs, answers, output, (tmp_path / "input").open("rb") as file:
        shared_socket = kind == "socket shared with the output"
        streams = {"stdin": file if kind == "file" else theirs, "stdout": theirs if shared_socket else output}
        with subprocess.Popen([*SPILE, "--demo"], **streams) as server:
            if kind != "file":
                ours.sendall(request)
            with (ours if shared_socket else answers).makefile("rb") as received:
                assert json.loads(received.readline())["result"]["serverInfo"]["name"] == "spile"
            ours.shutdown(socket.SHUT_WR)
            assert server.wait(60) == 0


@pytest.mark.parametrize("leaves", [False, True])
@pytest.mark.slow
def test_a_client_may_send_many_calls_before_it_reads_any_answer(leaves):
    calls = [
        {"id": number, "method": "tools/list", "params": {"cursor": "c" * 2000}} for number in range(1, 500)
    ]
    with subprocess.Popen([*SPILE, "--demo"], **PIPES) as server:
        server.stdin.write(greeting() + lines(*calls))
        server.stdin.flush()
        if not leaves:
            assert {json.loads(server.stdout.readline())["id"] for _ in range(500)} == set(range(500))
        server.stdout.close()
        server.stdin.close()
        assert server.wait(60) == 0
        assert b"Traceback" not in server.stderr.read()


@pytest.mark.parametrize("ending", ["sigterm", "end of input"])
@pytest.mark.slow
def test_an_unread_answer_does_not_hold_up_sigterm_and_outlasts_the_end_of_input(ending):
    long_id = "i" * 1_000_000  # more than a pipe holds
    with subprocess.Popen([*SPILE, "--demo"], **PIPES) as server:
        server.stdin.write(greeting() + lines({"id": long_id, "method": "ping"}))
        server.stdin.flush()
        server.stdout.readline()
        start = server.stdout.read(1)
        if ending == "sigterm":
            server.terminate()
            assert server.wait(60) == 143
        else:
            server.stdin.close()
            with pytest.raises(subprocess.TimeoutExpired):
                server.wait(1)
            assert json.loads(start + server.stdout.read())["id"] == long_id
            assert server.wait(60) == 0


def test_requests_that_are_piped_in_at_once_get_their_answers():
    done = run("--demo", input=(greeting() + lines({"id": 1, "method": "tools/list"})).decode())
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == [0, 1]
