import asyncio
import socket
import sys
import threading

import pytest

from spile.demo.http import serve
from spile.errors import SetupError
from spile.server.http import app
from spile.server.http.app import serve_http
from spile.server.http.origin_guard import AllowedOrigins, public_origin
from tests.support.harness import agent_for
from tests.support.http_server import (
    NEWEST,
    OLDER,
    TIMEOUT_SECONDS,
    RawMcpClient,
    run_spile,
    running_spile,
    sdk_client,
)

SIGN_IN = {"issuer": "https://login.example", "audience": "spile"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"host": "0.0.0.0"}, "only with a sign-in"),
        ({"host": "::"}, "only with a sign-in"),
        ({"host": "spile.example"}, "only with a sign-in"),
        ({"public_url": "https://spile.example"}, "only with a sign-in"),
        ({"host": "0.0.0.0", "sign_in": SIGN_IN}, "needs public_url"),
    ],
)
async def test_an_open_server_is_refused_before_anything_listens(tmp_path, monkeypatch, settings, message):
    monkeypatch.setattr(app, "listen", lambda host, port: pytest.fail("It went on to listen."))
    async with agent_for(tmp_path, **settings) as agent:
        with pytest.raises(SetupError, match=message):
            await serve_http(agent.toolbox)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"api_key": "  "}, "only spaces"),
        ({"api_key": "k", "public_url": "https://spile..example"}, "valid host name"),
        ({"api_key": "k", "public_url": "https://example.com/spile"}, "a host of its own"),
        ({"sign_in": SIGN_IN | {"issuer": "http://login.example"}}, "issuer must start with https"),
        ({"sign_in": SIGN_IN | {"jwks_url": "http://login.example/keys"}}, "jwks_url must start with https"),
    ],
)
async def test_settings_that_cannot_work_stop_the_start(tmp_path, settings, message):
    async with agent_for(tmp_path, port=0, **settings) as agent, asyncio.timeout(TIMEOUT_SECONDS):
        with pytest.raises(SetupError, match=message):
            await serve_http(agent.toolbox)


def test_a_busy_port_gets_one_clear_message(tmp_path, probes):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run_spile(tmp_path, "--transport", "http", "--port", str(port), env=probes)
    assert done.returncode != 0
    assert f"Port {port} on 127.0.0.1 is in use" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("url", ["https://Spile.Example", "https://spile.example:443/mcp/"])
def test_behind_a_proxy_only_the_public_origin_and_the_replicas_address_count(url):
    origins = AllowedOrigins(public_origin(url))
    hosts = [
        "spile.example",
        "spile.example:443",
        "10.1.2.3:3333",
        "localhost",
        "10.1.2.4:3333",
        "example",
        "",
    ]
    assert [origins.allows_host(host, "::ffff:10.1.2.3") for host in hosts] == [True] * 4 + [False] * 3
    pages = [
        "https://spile.example",
        "http://spile.example",
        "https://spile.example:8443",
        "http://localhost",
    ]
    assert [origins.allows_origin(page, "spile.example") for page in pages] == [True, False, False, False]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to handle")
@pytest.mark.parametrize("version", [OLDER, NEWEST])
@pytest.mark.slow
async def test_a_shutdown_lets_a_write_answer_and_does_not_wait_for_listeners(tmp_path, demo, http, version):
    arrived, go_on = threading.Event(), threading.Event()

    def slow_to_write(request):
        if request.method not in ("GET", "HEAD"):
            arrived.set()
            go_on.wait(TIMEOUT_SECONDS)
        return demo.handle(request)

    key = demo.rows("Customers")[0]["CustomerID"]
    with (
        serve(slow_to_write) as backend,
        running_spile(tmp_path, "--url", demo.sales_url.replace(demo.url, backend), "--write") as served,
    ):
        client, idle = RawMcpClient(http, served.url, version), RawMcpClient(http, served.url, OLDER)
        await idle.open()
        if version == OLDER:
            await client.open()
        await client.call("get_entity", entitySet="Customers", key=key)
        async with (
            sdk_client(served.url) as newer,
            newer.listen(tools_list_changed=True),
            http.stream("GET", idle.url, headers=idle.headers) as stream,
        ):
            change = client.call("update_entity", entitySet="Customers", key=key, data={"City": version})
            writing = asyncio.create_task(change)
            assert await asyncio.to_thread(arrived.wait, TIMEOUT_SECONDS)
            served.process.terminate()
            await stream.aread()  # its end shows that the shutdown has begun
            go_on.set()
            answer = await writing
            await asyncio.to_thread(served.process.wait, TIMEOUT_SECONDS)
    assert answer["row"]["City"] == version
    assert served.audit("result")[-1]["tool"] == "update_entity"
    assert [line for line in served.log.splitlines() if " info " not in line] == []
