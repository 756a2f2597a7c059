import asyncio
import gzip
import logging
import time
from email.utils import formatdate

import pytest

from spile.demo.http import SimulatedResponse
from spile.telemetry.tracing import trace_context
from tests.support.backend import ALICE, OK, backend, connected, in_sequence, raw_backend, raw_ok
from tests.support.harness import failure

PARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


@pytest.mark.parametrize(
    ("root", "target", "sent"),
    [
        (
            "",
            "Orders('a%2Fb''c%25d')?$filter=a%20eq%20'%2b+'",
            "/srv/Orders('a%2Fb''c%25d')?$filter=a%20eq%20'%2b+'",
        ),
        ("", "Orders('..')/../x", "/srv/Orders('..')/../x"),
        ("", "", "/srv/"),
        ("", "/other;v=2/Set", "/other;v=2/Set"),
        ("/catalog/", "Set", "/catalog/Set"),
        ("", "Set?$skiptoken='a b#ü'\r\nX: y", "/srv/Set?$skiptoken='a%20b%23%C3%BC'%0D%0AX:%20y"),
        ("", "other:x@y/z", "/srv/other:x@y/z"),
    ],
)
async def test_a_target_is_sent_as_given_and_stays_on_the_origin(root, target, sent):
    with backend() as system:
        async with connected(f"{system.url}/srv/") as connection:
            await connection.session(ALICE, root).read(target)
    [request] = system.requests
    assert f"{request.path}?{request.query}".rstrip("?") == sent


async def test_client_language_and_headers_join_every_request_unless_present():
    with backend() as system:
        url = f"{system.url}/srv/$metadata?sap-client=1&saml2=disabled"
        async with connected(url, language="de", headers={"APIKey": "k"}) as connection:
            await connection.session(ALICE).read("A?$top=1")
            await connection.session(ALICE).read("A?sap-client=200")
    assert [request.query for request in system.requests] == [
        "$top=1&saml2=disabled&sap-client=001&sap-language=DE",
        "sap-client=200&saml2=disabled&sap-language=DE",
    ]
    assert system.requests[0].headers["apikey"] == "k"


async def test_a_header_cannot_smuggle_in_another():
    with backend() as system:
        async with connected(system.url) as connection:
            error = await failure(connection.session(ALICE).read("A", headers={"If-Match": "x\r\nCookie: y"}))
    assert (error.code, system.requests) == ("invalid_argument", [])


@pytest.mark.parametrize(
    ("given", "sent"), [(PARENT, PARENT), ("00-" + "0" * 32 + PARENT[35:], None), (7, None)]
)
async def test_a_valid_trace_context_is_passed_on(given, sent):
    with backend() as system:
        async with connected(system.url) as connection:
            with trace_context(given, "a=b"):
                await connection.session(ALICE).read("A")
            await connection.session(ALICE).read("A")
    assert [request.headers["traceparent"] for request in system.requests] == [sent, None]
    assert system.requests[0].headers["tracestate"] == (sent and "a=b")


@pytest.mark.parametrize(("status", "attempts"), [(429, 3), (500, 3), (503, 3), (501, 1), (400, 1), (404, 1)])
async def test_reads_are_repeated_only_while_the_system_is_busy(status, attempts):
    with backend(lambda request: SimulatedResponse(status, [])) as system:
        async with connected(system.url, max_retries=2) as connection:
            assert (await connection.session(ALICE).read("A")).status == status
    assert len(system.requests) == attempts


@pytest.mark.parametrize(
    ("status", "body", "attempts"),
    [
        (500, b'{"error":{"code":"SY/530","message":{"value":"Runtime error"}}}', 1),
        (500, b'{"odata.error":{"message":{"value":"Runtime error"}}}', 1),
        (500, b'<?xml version="1.0"?><m:error xmlns:m="m"><m:message>Runtime error</m:message></m:error>', 1),
        (500, b"Internal Server Error", 3),
        (503, b'{"error":{"message":"Busy"}}', 3),
    ],
)
async def test_a_short_dump_is_not_caused_again(status, body, attempts):
    with backend(lambda request: SimulatedResponse(status, [], body)) as system:
        async with connected(system.url, max_retries=2) as connection:
            assert (await connection.session(ALICE).read("A")).status == status
    assert len(system.requests) == attempts


@pytest.mark.parametrize("retry_after", [lambda: "1", lambda: formatdate(time.time() + 2.5, usegmt=True)])
@pytest.mark.slow
async def test_retry_after_is_honoured(retry_after):
    started = time.monotonic()
    with backend(in_sequence(SimulatedResponse(429, [("Retry-After", retry_after())]), OK)) as system:
        async with connected(system.url) as connection:
            assert (await connection.session(ALICE).read("A")).status == 200
    assert time.monotonic() - started >= 0.99


@pytest.mark.parametrize(
    ("retry_after", "status"), [("3600", 429), ("9" * 400, 429), ("soon", 200), ("-1", 200)]
)
async def test_a_pause_longer_than_the_timeout_is_left_to_the_caller(retry_after, status):
    with backend(in_sequence(SimulatedResponse(429, [("Retry-After", retry_after)]), OK)) as system:
        async with connected(system.url) as connection:
            assert (await connection.session(ALICE).read("A")).status == status


async def test_a_system_that_is_down_works_once_it_is_back():
    async def answer(head, writer):
        writer.write(raw_ok())

    async with raw_backend(answer) as url:
        pass
    async with connected(url, max_retries=1, auth={"username": "u", "password": "p"}) as connection:
        error = await failure(connection.session(ALICE).read("A?$filter=secret"))
        assert error.code == "backend_error"
        assert "cannot be reached" in error.message
        assert "secret" not in error.message
        async with raw_backend(answer, port=int(url.rpartition(":")[2])):
            assert (await connection.session(ALICE).read("A")).status == 200


@pytest.mark.parametrize(
    "start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n"]
)
async def test_a_dripping_answer_ends_at_the_deadline(start):
    async def drip(head, writer):
        writer.write(start)
        while True:
            writer.write(b"x")
            await writer.drain()
            await asyncio.sleep(0.02)

    async with raw_backend(drip) as url, connected(url, timeout_ms=300) as connection:
        error = await failure(connection.session(ALICE).read("A"))
    assert (error.code, "0.3 s" in error.message) == ("backend_error", True)


@pytest.mark.parametrize(
    "broken",
    [
        b"",
        b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n{}",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n",
        raw_ok(b"not gzip", b"Content-Encoding: gzip"),
        b"SSH-2.0-OpenSSH\r\n\r\n",
    ],
)
async def test_a_broken_answer_is_an_error_and_the_next_call_works(broken):
    answers = [broken]

    async def answer(head, writer):
        writer.write(answers[0])
        writer.close()

    async with raw_backend(answer) as url, connected(url, max_retries=0) as connection:
        assert (await failure(connection.session(ALICE).read("A"))).code == "backend_error"
        answers[0] = raw_ok()
        assert (await connection.session(ALICE).read("A")).body == b"{}"


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 999999999999\r\n\r\n",
        b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 200_000,
        raw_ok(gzip.compress(b"x" * 20_000_000), b"Content-Encoding: gzip"),
    ],
    ids=["declared", "endless", "compressed"],
)
async def test_an_answer_past_the_limit_is_refused_without_waiting_for_its_end(answer):
    async def send(head, writer):
        writer.write(answer)

    async with raw_backend(send) as url, connected(url) as connection:
        error = await failure(connection.session(ALICE).read("A", max_bytes=100_000))
    assert (error.code, "100,000" in error.message) == ("too_large", True)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("unit", [b"{},", b"[", b"<a/>", b"0,", b'a="" ', b"\n"])
async def test_an_answer_of_countless_small_values_is_refused_without_waiting_for_its_end(
    unit, compressed, monkeypatch
):
    monkeypatch.setattr("spile.connect.body_limits.MAX_OBJECTS", 100_000)
    monkeypatch.setattr("spile.connect.body_limits.MAX_VALUES", 100_000)
    body = unit * 100_001

    async def send(head, writer):
        whole = raw_ok(gzip.compress(body, 1), b"Content-Encoding: gzip")
        writer.write(whole if compressed else b"HTTP/1.1 200 OK\r\n\r\n" + body)

    async with raw_backend(send) as url, connected(url) as connection:
        error = await failure(connection.session(ALICE).read("A"))
    assert (error.code, "100,000" in error.message) == ("too_large", True)


async def test_a_file_may_have_any_number_of_commas():
    body = b"," * 6_000_001
    with backend(lambda request: SimulatedResponse(200, [], body)) as system:
        async with connected(system.url) as connection:
            assert (await connection.session(ALICE).for_files().read("A")).body == body


async def test_compressed_answers_and_long_message_headers_are_read():
    headers = [("Content-Encoding", "gzip"), ("sap-message", "m" * 60_000)]
    with backend(lambda request: SimulatedResponse(200, headers, gzip.compress("grün".encode()))) as system:
        async with connected(system.url) as connection:
            response = await connection.session(ALICE).read("A")
    assert (response.text, len(response.headers["SAP-Message"])) == ("grün", 60_000)


async def test_a_redirect_on_the_origin_is_followed_with_its_cookies():
    moved = SimulatedResponse(302, [("Location", "/(S(1))/srv/A?$top=1"), ("Set-Cookie", "s=1")])
    with backend(in_sequence(moved, OK)) as system:
        async with connected(system.url, client="100") as connection:
            assert (await connection.session(ALICE).read("A?$top=1")).status == 200
    last = system.requests[-1]
    assert (last.path, last.query, last.headers["Cookie"]) == (
        "/(S(1))/srv/A",
        "$top=1&sap-client=100",
        "s=1",
    )


@pytest.mark.parametrize(("path", "code"), [("/srv/A", "backend_error"), ("/saml2/idp/sso", "auth_failed")])
async def test_nothing_follows_a_redirect_to_another_origin(path, code):
    with (
        backend() as other,
        backend(lambda request: SimulatedResponse(307, [("Location", other.url + path)])) as system,
    ):
        async with connected(system.url, auth={"token": "t"}) as connection:
            error = await failure(connection.session(ALICE).read("A"))
    assert (error.code, other.url in error.message, other.requests) == (code, True, [])


async def test_a_circle_of_redirects_ends():
    with backend(lambda request: SimulatedResponse(302, [("Location", "A")])) as system:
        async with connected(system.url) as connection:
            assert "circle" in (await failure(connection.session(ALICE).read("A"))).message
    assert len(system.requests) == 6


async def test_the_log_names_the_set_but_no_key_or_filter(caplog):
    with backend() as system, caplog.at_level(logging.DEBUG, "spile"):
        async with connected(system.url) as connection:
            await connection.session(ALICE).read("Orders('hidden')")
            await connection.session(ALICE).read("Orders?$filter=hidden")
    assert caplog.text.count("/Orders: 200") == 2
    assert "hidden" not in caplog.text


async def test_closing_a_connection_closes_its_sockets():
    writers = []

    async def answer(head, writer):
        writers.append(writer)
        writer.write(raw_ok())

    async with raw_backend(answer) as url, asyncio.timeout(30):
        async with connected(url) as connection:
            await connection.session(ALICE).read("Orders")
            assert not writers[0].is_closing()
        await writers[0].wait_closed()
