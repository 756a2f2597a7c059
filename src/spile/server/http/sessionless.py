"""Plain JSON calls from clients of revisions before 2026-07-28, where replicas allow no sessions.

The SDK's session manager builds a transport and its tasks for each such request, and cancels them after it.
That costs half as much CPU again as the request's own handling, so these are kept for the next request.
"""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus
from mcp.server import Server
from mcp.server.connection import Connection
from mcp.server.runner import serve_connection
from mcp.server.streamable_http import StreamableHTTPServerTransport
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from starlette.types import Message, Receive, Scope, Send

log = logging.getLogger(__name__)


class TransportPool:
    """The SDK's transports without a session. Each serves one request at a time, so ids never meet."""

    def __init__(self, server: Server[Any], max_idle: int) -> None:
        self._server = server
        self._max_idle = max_idle
        self._idle: defaultdict[str, list[StreamableHTTPServerTransport]] = defaultdict(list)  # by revision
        self._tasks: TaskGroup | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep transports while the block runs."""
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    async def handle(self, revision: str, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer the POST of a tool call."""
        assert self._tasks is not None
        idle, is_answered = self._idle[revision], False
        transport = idle.pop() if idle else await self._tasks.start(self._serve, revision)

        async def sending(message: Message) -> None:
            nonlocal is_answered
            is_answered = is_answered or message.get("status") == 200
            await send(message)

        try:
            await transport.handle_request(scope, receive, sending)
        finally:
            # An answer that is still to come must not reach the next request, which may have the same id.
            if is_answered and len(idle) < self._max_idle:
                idle.append(transport)
            else:
                with anyio.CancelScope(shield=True):
                    await transport.terminate()

    async def _serve(self, revision: str, *, task_status: TaskStatus[StreamableHTTPServerTransport]) -> None:
        transport = StreamableHTTPServerTransport(None, is_json_response_enabled=True)
        async with self._server.lifespan(self._server) as state, transport.connect() as streams:
            task_status.started(transport)
            connection = Connection.from_envelope(revision, None, None)
            try:
                await serve_connection(
                    self._server, JSONRPCDispatcher(*streams), connection=connection, lifespan_state=state
                )
            except Exception:  # it must not take the other transports with it
                log.exception("A transport failed")
