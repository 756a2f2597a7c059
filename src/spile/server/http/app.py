"""The HTTP application: which request goes to which route, and which needs a sign-in."""

import logging
from contextlib import aclosing
from functools import cached_property

from mcp.server.transport_security import RequestBodyLimitMiddleware
from starlette.applications import Starlette
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from spile.errors import SetupError
from spile.server.http.admin_routes import LIVENESS_ROUTE, admin_routes
from spile.server.http.endpoint import McpEndpoint
from spile.server.http.metrics import Metrics
from spile.server.http.origin_guard import AllowedOrigins, OriginGuard, header, public_origin
from spile.server.http.web_server import listen, origin_of, run_web_server
from spile.server.sign_in.authenticator import Authenticator
from spile.server.sign_in.errors import AuthenticationError
from spile.settings.addresses import host_of, is_loopback, local_url
from spile.settings.schema import Settings
from spile.tools.toolbox import Toolbox

log = logging.getLogger(__name__)
_MAX_FORM_BYTES = 64_000


class _Dispatcher:
    """The ASGI application that authenticates a request and passes it to its route."""

    def __init__(self, toolbox: Toolbox, endpoint: McpEndpoint, authenticator: Authenticator) -> None:
        self._toolbox = toolbox
        self._endpoint = endpoint
        self._authenticator = authenticator
        self._metrics = Metrics(lambda: endpoint.calls.running)
        toolbox.workspace.gate.add_observer(self._metrics.count)
        public_routes = [LIVENESS_ROUTE, *authenticator.routes]
        self._public_paths = {route.path for route in public_routes}
        self._public = RequestBodyLimitMiddleware(Starlette(routes=public_routes), _MAX_FORM_BYTES)
        self._admin = Starlette(routes=[*admin_routes(toolbox), Route("/metrics", self._metrics.page)])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = await self._app_for(scope)
        await app(scope, receive, send)

    async def _app_for(self, scope: Scope) -> ASGIApp:
        path = scope["path"]
        if path in self._public_paths:
            return self._public
        if path == "/console/files":  # it takes uploads, and has a limit of its own
            return self._console
        is_home_page = path == "/" and scope["method"] in ("GET", "HEAD")
        if is_home_page or path == "/console" or path.startswith("/console/"):
            return RequestBodyLimitMiddleware(self._console, _MAX_FORM_BYTES)
        try:
            scope["caller"] = await self._authenticator.authenticate(header(scope, b"authorization"))
        except AuthenticationError as error:
            self._metrics.refusals.labels(error.status).inc()
            return self._authenticator.error_response(error)
        return self._endpoint.app if path in ("/mcp", "/mcp/") else self._admin

    @cached_property
    def _console(self) -> ASGIApp:
        """The web console, which has a sign-in of its own."""
        from spile.server.console import console_app

        return console_app(self._toolbox, login=self._authenticator.login)


def _require_sign_in_if_public(settings: Settings) -> None:
    """Refuse to serve other machines without a sign-in."""
    is_local = is_loopback(settings.host)
    if not (settings.api_key or settings.sign_in):
        if not is_local:
            raise SetupError(f"Spile serves {settings.host} only with a sign-in. Set api_key or [sign_in].")
        if settings.public_url and not is_loopback(host_of(settings.public_url)):
            raise SetupError("Spile serves a public_url only with a sign-in. Set api_key or [sign_in].")
    if settings.sign_in and not (is_local or settings.public_url):
        raise SetupError("[sign_in] also needs public_url, the address at which clients reach Spile.")


async def serve_http(toolbox: Toolbox) -> None:
    """Serve MCP and the console over HTTP until cancelled."""
    settings = toolbox.workspace.settings
    _require_sign_in_if_public(settings)
    with listen(settings.host, settings.port) as listener:
        origin = public_origin(settings.public_url or local_url(settings.host, listener.getsockname()[1]))
        toolbox.workspace.http_origin = origin
        endpoint = McpEndpoint(toolbox)
        async with aclosing(Authenticator(toolbox.workspace, origin)) as authenticator:
            if authenticator.login and not toolbox.workspace.gate.accepts_sign_in_approvals:
                log.warning("Without a state_key, approvers need their passphrase in the console")
            app = OriginGuard(_Dispatcher(toolbox, endpoint, authenticator), AllowedOrigins(origin))
            async with endpoint.running():
                log.info("Serving MCP at %s/mcp", origin_of(listener))
                await run_web_server(app, listener, endpoint.end_streams)
