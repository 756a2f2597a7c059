"""The `/mcp` endpoint: the SDK's transport, answering in plain JSON wherever no event stream is needed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
import msgspec
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import RequestBodyLimitMiddleware
from mcp_types import DEFAULT_NEGOTIATED_VERSION
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spile.gate.request import COMPLETE_APPROVAL
from spile.server.http.concurrent_calls import ConcurrentCallLimit, caller_of
from spile.server.http.mcp_sessions import McpSessions
from spile.server.http.origin_guard import header
from spile.server.http.sessionless import TransportPool
from spile.server.mcp_server import McpServer
from spile.tools.toolbox import Toolbox

_BYTES_BESIDE_AN_ATTACHMENT = 4 * 2**20


class _RequestMeta(msgspec.Struct, rename="camel"):
    progress_token: Any = None


class _RequestParams(msgspec.Struct):
    name: str = ""
    meta: _RequestMeta | None = msgspec.field(default=None, name="_meta")


class _RequestEnvelope(msgspec.Struct):
    """The parts of a JSON-RPC request that decide how it is answered."""

    method: str = ""
    params: _RequestParams = msgspec.field(default_factory=_RequestParams)


_ENVELOPE = msgspec.json.Decoder(_RequestEnvelope)


class McpEndpoint:
    """The ASGI application for `/mcp`, with its limits on calls and sessions."""

    def __init__(self, toolbox: Toolbox) -> None:
        settings = toolbox.workspace.settings
        self.calls = ConcurrentCallLimit(settings.max_concurrent_calls)
        self._toolbox = toolbox
        self._streams: set[anyio.CancelScope] = set()
        server = McpServer(toolbox, caller_of)
        server.middleware[:] = [self.calls]  # in place of the SDK's spans, which nothing exports
        max_bytes = settings.max_attachment_bytes * 4 // 3 + _BYTES_BESIDE_AN_ATTACHMENT
        # Any replica may get any request, so with a shared database there are no sessions.
        self._has_sessions = settings.database_url is None
        self._sessions = McpSessions(server, settings.max_sessions)
        self._pool = TransportPool(server, settings.max_concurrent_calls)
        # A manager answers all its requests in one way, and a stream costs more CPU than plain JSON.
        manager = partial(
            StreamableHTTPSessionManager, server, stateless=True, max_request_body_size=max_bytes
        )
        self._streaming = manager()
        self._plain = manager(json_response=True, json_cancel_on_disconnect=True)
        self.app = RequestBodyLimitMiddleware(self._serve, max_bytes)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._streaming.run(), self._plain.run(), self._sessions.running(), self._pool.running():
            yield

    def end_streams(self) -> None:
        """End the streams that wait for notifications, which would otherwise hold up a shutdown."""
        for stream in self._streams:
            stream.cancel()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        whole = await receive()  # the size limit has gathered the body into one message
        envelope, receive = _envelope_of(whole), _replaying(whole, receive)
        version = header(scope, b"mcp-protocol-version")
        is_older = not version or version in HANDSHAKE_PROTOCOL_VERSIONS
        in_session = self._has_sessions and is_older
        plain_json = scope["method"] == "POST" and self._needs_no_stream(envelope, in_session=in_session)
        app: ASGIApp
        if in_session:
            if envelope.method == "notifications/cancelled":  # the call may run behind either transport
                await self._sessions.handle(scope, _replaying(whole, receive), _discard, plain_json=True)
            app = partial(self._sessions.handle, plain_json=plain_json)
        elif is_older and plain_json:
            app = partial(self._pool.handle, version or DEFAULT_NEGOTIATED_VERSION)
        else:
            app = (self._plain if plain_json else self._streaming).handle_request
        if scope["method"] == "GET" or envelope.method == "subscriptions/listen":
            await self._serve_notifications(app, scope, receive, send)
        else:
            await app(scope, receive, send)

    def _needs_no_stream(self, envelope: _RequestEnvelope, *, in_session: bool) -> bool:
        meta = envelope.params.meta
        if envelope.method != "tools/call" or (meta and meta.progress_token is not None):
            return False
        tool = self._toolbox.registry.tools.get(envelope.params.name)
        # A stream's pings keep a proxy from giving up on a slow write.
        if tool and (tool.writes or tool.name == COMPLETE_APPROVAL):
            return False
        # In a session, a person is asked on the call's own stream.
        rules = self._toolbox.workspace.gate.policy.rules if in_session else None
        return not (in_session and tool is None) and all(rule.effect != "confirm" for rule in rules or ())

    async def _serve_notifications(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = False

        async def sending(message: Message) -> None:
            nonlocal is_open
            is_open = message["type"] == "http.response.start" or message.get("more_body", False)
            await send(message)

        with anyio.CancelScope() as stream:
            self._streams.add(stream)
            try:
                await app(scope, receive, sending)
            finally:
                self._streams.remove(stream)
        if is_open:
            await send({"type": "http.response.body"})


def _envelope_of(message: Message) -> _RequestEnvelope:
    try:
        return _ENVELOPE.decode(message.get("body", b""))
    except (ValueError, msgspec.DecodeError, RecursionError):  # the SDK says what is wrong with it
        return _RequestEnvelope()


async def _discard(message: Message) -> None:
    """Send nothing, for a request that gets its response from another transport."""


def _replaying(first: Message, receive: Receive) -> Receive:
    waiting = [first]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay
