"""The console's routes, and the checks that every request to them passes."""

import hmac
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.datastructures import FormData, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spile.errors import SpileError
from spile.files.limits import MAX_FILE_BYTES, MEGABYTE
from spile.server.console.pages import approvals, audit, changes, files, systems
from spile.server.console.rendering import ROOT, STATIC, http_status, redirect, render
from spile.server.console.request import ConsoleRequest
from spile.server.console.sign_in import ConsoleAuthenticator, ConsoleLoginFlow
from spile.tools.toolbox import Toolbox

PageHandler = Callable[[ConsoleRequest], Awaitable[Response]]

_NO_PAGE = "There is no page at this address."
_MAX_FORM_BYTES = 32_000
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "frame-ancestors 'none'; base-uri 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # under no-referrer, forms are posted with the Origin "null"
}


def console_app(toolbox: Toolbox, login: ConsoleLoginFlow | None = None) -> ASGIApp:
    """The console's ASGI app. It takes whole paths, and belongs behind the check of Host and Origin."""
    authenticator = ConsoleAuthenticator(toolbox.workspace, login)

    def route(path: str, page: PageHandler, method: str = "GET", *, takes_file: bool = False) -> Route:
        async def answer(http: Request) -> Response:
            if (user := await authenticator.user(http)) is None:
                return authenticator.sign_in_page(http)
            token = authenticator.form_token(http)
            form = (
                await (_read_upload if takes_file else _read_form)(http) if method == "POST" else FormData()
            )
            fields = {name: value for name, value in form.items() if isinstance(value, str)}
            upload = next((value for value in form.values() if not isinstance(value, str)), None)
            request = ConsoleRequest(
                http, toolbox, user, token, fields if method == "POST" else http.query_params, upload
            )
            try:
                if method == "POST":
                    _check_origin(http, fields, token)
                return await page(request)
            except SpileError as error:
                return await request.render("problem", error)
            finally:
                await form.close()

        return Route(ROOT + path, answer, methods=[method])

    routes = [
        Route("/", lambda request: redirect("")),
        route("", approvals.show_list),
        route("/", approvals.show_list),
        route("/approvals/{id}", approvals.show),
        route("/approvals/{id}/approve", approvals.approve, "POST"),
        route("/approvals/{id}/reject", approvals.reject, "POST"),
        route("/audit", audit.show),
        route("/audit/export", audit.export),
        route("/changes", changes.show_list),
        route("/changes/{id}", changes.show),
        route("/changes/{id}/undo", changes.preview),
        route("/changes/{id}/undo", changes.undo, "POST"),
        route("/files", files.show_list),
        route("/files", files.upload, "POST", takes_file=True),
        route("/files/{id}", files.download),
        route("/files/{id}/delete", files.delete, "POST"),
        route("/systems", systems.show_list),
        route("/systems", systems.check, "POST"),
        route("/leave", lambda request: authenticator.sign_out(request.http), "POST"),
        Route(f"{ROOT}/enter", authenticator.redeem_link),
        Route(f"{ROOT}/login", authenticator.start_login),
        Route(f"{ROOT}/callback", authenticator.finish_login),
        Mount(f"{ROOT}/static", StaticFiles(directory=STATIC)),
    ]
    app = Starlette(routes=routes, exception_handlers={SpileError: _error_page, HTTPException: _error_page})
    app.router.redirect_slashes = False  # behind a proxy it would not know the scheme
    return _with_headers(app)


async def _body(request: Request, limit: int, excess: str) -> AsyncGenerator[bytes, None]:
    """The chunks of a request's body. Raises as soon as that is known to be too large."""
    size = 0
    async for chunk in request.stream():
        if max(size := size + len(chunk), int(request.headers.get("content-length", 0))) > limit:
            raise HTTPException(413, excess)
        yield chunk


async def _read_form(request: Request) -> FormData:
    chunks = [chunk async for chunk in _body(request, _MAX_FORM_BYTES, "The form holds too much text.")]
    return FormData(dict(parse_qsl(b"".join(chunks).decode(errors="replace"))))


async def _read_upload(request: Request) -> FormData:
    body = _body(
        request, MAX_FILE_BYTES + _MAX_FORM_BYTES, f"A file may have {MAX_FILE_BYTES // MEGABYTE} MB."
    )
    try:
        return await MultiPartParser(
            request.headers, body, max_files=1, max_fields=5, max_part_size=_MAX_FORM_BYTES
        ).parse()
    except (MultiPartException, KeyError, ValueError):
        raise HTTPException(400, "That is not a form with one file.") from None


def _check_origin(request: Request, fields: Mapping[str, str], token: str) -> None:
    """Refuse a form that another site has posted."""
    same_origin = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (same_origin and hmac.compare_digest(fields.get("csrf", "").encode(), token.encode())):
        raise HTTPException(403, "This form is not from your current sign-in. Load its page again.")


async def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = _NO_PAGE if error.status_code in (404, 405) else error.detail
        return render("problem", error.status_code, error=SpileError("invalid_argument", message))
    assert isinstance(error, SpileError)
    return render("problem", http_status(error), error=error)


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def app_with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                cacheable = scope["path"].startswith(f"{ROOT}/static/") and message["status"] < 400
                caching = {"cache-control": "max-age=86400" if cacheable else "no-store"}
                MutableHeaders(scope=message).update(_HEADERS | caching)
            await send(message)

        await app(scope, receive, send_with_headers)

    return app_with_headers
