"""MCP sessions, which clients of revisions before 2026-07-28 open: their owners, limits and transports.

The SDK's session manager answers all requests of a session in one way. Progress and questions need an event
stream, which costs far more CPU than plain JSON, so a session here has one of the SDK's transports for each.
"""

import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from uuid import uuid4

import anyio
import mcp_types as types
from anyio.abc import TaskGroup, TaskStatus
from mcp.server import Server
from mcp.server.connection import Connection
from mcp.server.runner import serve_connection
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER, StreamableHTTPServerTransport
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from spile.server.http.concurrent_calls import share_of_one_user

log = logging.getLogger(__name__)
_IDLE_SECONDS = 2 * 3600


class McpSession:
    """One client's session: one MCP connection, behind a transport for streams and one for plain JSON."""

    def __init__(self, owner: str) -> None:
        self.id = uuid4().hex
        self.owner = owner
        self._streaming = StreamableHTTPServerTransport(self.id)
        self._plain = StreamableHTTPServerTransport(self.id, is_json_response_enabled=True)
        self._idle_scope = anyio.CancelScope()
        self._open_requests = 0

    @property
    def has_ended(self) -> bool:
        return self._streaming.is_terminated or self._idle_scope.cancel_called

    async def serve(self, server: Server[Any], lifespan_state: Any, task_status: TaskStatus[None]) -> None:
        """Run the server on the messages of both transports, until the session ends or has been idle."""
        async with (
            self._streaming.connect() as streaming,
            self._plain.connect() as plain,
            anyio.create_task_group() as tasks,
        ):
            # `initialize` ends before the next message is read, as in the SDK's own loop.
            main = JSONRPCDispatcher(*streaming, inline_methods=frozenset({"initialize"}))
            connection = Connection.for_loop(main, session_id=self.id)
            serve = partial(serve_connection, server, connection=connection, lifespan_state=lifespan_state)
            tasks.start_soon(serve, JSONRPCDispatcher(*plain))
            task_status.started()
            try:
                with self._idle_scope:
                    await serve(main)
            finally:
                await self.end()

    async def handle(self, scope: Scope, receive: Receive, send: Send, *, plain_json: bool = False) -> None:
        """Answer one request. While any is open, a stream included, the session is not idle."""
        self._open_requests += 1
        self._idle_scope.deadline = math.inf
        try:
            await (self._plain if plain_json else self._streaming).handle_request(scope, receive, send)
        finally:
            self._open_requests -= 1
            if not self._open_requests:
                self._idle_scope.deadline = anyio.current_time() + _IDLE_SECONDS

    async def end(self) -> None:
        """Close both transports, which cancels the calls that still run."""
        with anyio.CancelScope(shield=True):
            for transport in (self._streaming, self._plain):
                if not transport.is_terminated:
                    await transport.terminate()


class McpSessions:
    """The open sessions. Each serves only the user who opened it.

    Many clients never end a session, so past a user's share a new one displaces their least recently used.
    """

    def __init__(self, server: Server[Any], limit: int) -> None:
        self._server = server
        self._limit = limit
        self._sessions: dict[str, McpSession] = {}
        self._by_user: dict[str, dict[str, McpSession]] = {}  # the least recently used first
        self._tasks: TaskGroup | None = None
        self._lifespan_state: Any = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep sessions while the block runs, and end them all after it."""
        async with (
            self._server.lifespan(self._server) as self._lifespan_state,
            anyio.create_task_group() as self._tasks,
        ):
            try:
                yield
            finally:
                self._tasks.cancel_scope.cancel()

    async def handle(self, scope: Scope, receive: Receive, send: Send, *, plain_json: bool) -> None:
        """Answer a request in the session that it names. One that names none opens a session."""
        user, session_id = scope["caller"].id, Headers(scope=scope).get(MCP_SESSION_ID_HEADER)
        if session_id is None:
            await self._open(user, scope, receive, send)
            return
        session = self._sessions.get(session_id)
        if session and session.owner != user:
            log.warning("Refused a request for a session that another user opened")
        if session is None or session.owner != user or session.has_ended:
            await _error(404, types.INVALID_REQUEST, "Session not found")(scope, receive, send)
            return
        self._mark_used(session)
        await session.handle(scope, receive, send, plain_json=plain_json)
        if session.has_ended:
            self._forget(session)

    async def _open(self, user: str, scope: Scope, receive: Receive, send: Send) -> None:
        if len(self._sessions) >= self._limit:
            log.warning("Refused a new session, since %d are open (max_sessions)", self._limit)
            await _error(503, types.INTERNAL_ERROR, "Too many open sessions")(scope, receive, send)
            return
        session, is_open = McpSession(user), False

        async def sending(message: Message) -> None:
            nonlocal is_open
            if message.get("status") == 200:  # only `initialize` gets this without naming a session
                is_open = True
                self._mark_used(session)
                own = self._by_user[user]
                if len(own) > share_of_one_user(self._limit):
                    await self._end(next(iter(own.values())))
            await send(message)

        assert self._tasks is not None
        self._sessions[session.id] = session
        try:
            await self._tasks.start(self._serve, session)
            await session.handle(scope, receive, sending)
        finally:
            if not is_open:
                await self._end(session)

    async def _serve(self, session: McpSession, *, task_status: TaskStatus[None]) -> None:
        try:
            await session.serve(self._server, self._lifespan_state, task_status)
        except Exception:  # it must not take the other sessions with it
            log.exception("A session failed")
        finally:
            self._forget(session)

    async def _end(self, session: McpSession) -> None:
        self._forget(session)
        await session.end()

    def _mark_used(self, session: McpSession) -> None:
        own = self._by_user.setdefault(session.owner, {})
        own.pop(session.id, None)
        own[session.id] = session

    def _forget(self, session: McpSession) -> None:
        self._sessions.pop(session.id, None)
        own = self._by_user.get(session.owner, {})
        if own.pop(session.id, None) and not own:
            del self._by_user[session.owner]


def _error(status: int, code: int, message: str) -> Response:
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}, status)
