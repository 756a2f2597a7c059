"""Transports without a session are used again, and no request gets anything of another's."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
import mcp_types as types
from mcp.server import Server
from starlette.datastructures import Headers

from spile.server.http.sessionless import TransportPool
from spile.util import jsonio
from tests.support.http_server import OLDER, RawMcpClient


class Echo:
    """A server whose tool answers with its request's user and revision, once that user is released."""

    def __init__(self):
        self.arrived, self.held, self.transports = asyncio.Queue(), {}, 0
        self.server = Server("test", on_call_tool=self.call, lifespan=self.lifespan)

    @asynccontextmanager
    async def lifespan(self, server):
        self.transports += 1
        try:
            yield
        finally:
            self.transports -= 1

    async def call(self, ctx, params):
        user = ctx.request.headers["user"]
        self.arrived.put_nowait(user)
        if user in self.held:
            await self.held[user].wait()
        text = jsonio.to_text([user, ctx.protocol_version])
        return types.CallToolResult(content=[types.TextContent(text=text)])


@asynccontextmanager
async def calling(echo, max_idle=10):
    """A function that makes a new client's first call, so that all calls have the same id."""
    pool = TransportPool(echo.server, max_idle)

    async def app(scope, receive, send):
        await pool.handle(Headers(scope=scope)["revision"], scope, receive, send)

    async with (
        asyncio.timeout(30),
        pool.running(),
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http,
    ):
        yield lambda user, revision=OLDER: asyncio.create_task(
            RawMcpClient(http, "http://localhost", OLDER, user=user, revision=revision).call("echo")
        )


async def test_one_transport_serves_user_after_user_in_its_own_revision():
    async with calling(echo := Echo()) as call:
        assert [await call(user) for user in "abc"] == [[user, OLDER] for user in "abc"]
        assert echo.transports == 1
        assert await call("d", "2025-03-26") == ["d", "2025-03-26"]


async def test_calls_with_the_same_id_at_once_get_their_own_answers_and_leave_few_transports():
    async with calling(echo := Echo(), max_idle=2) as call:
        echo.held = {user: asyncio.Event() for user in "abcde"}
        calls = {user: call(user) for user in echo.held}
        assert {await echo.arrived.get() for _ in calls} == set(calls)
        for user in "dbeac":
            echo.held[user].set()
            assert await calls[user] == [user, OLDER]
        while echo.transports > 2:
            await asyncio.sleep(0)


async def test_the_answer_to_an_abandoned_call_does_not_reach_the_next_one():
    async with calling(echo := Echo()) as call:
        echo.held = {"a": asyncio.Event(), "b": asyncio.Event()}
        abandoned = call("a")
        await echo.arrived.get()
        abandoned.cancel()
        await asyncio.wait([abandoned])
        following = call("b")
        await echo.arrived.get()
        echo.held["a"].set()
        echo.held["b"].set()
        assert await following == ["b", OLDER]
