"""Sign-in to the console, by a one-time link or at the identity provider.

Nothing that an agent holds, such as an API key or an access token, signs anyone in.
"""

import hmac
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import parse_qsl, quote, urlencode

from starlette.datastructures import URL
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from spile.core.caller import Caller
from spile.errors import SpileError
from spile.server.console.rendering import ROOT, redirect, render
from spile.server.console.request import ConsoleUser
from spile.server.cookies import cookie_name
from spile.store.records import decode_record, encode_record
from spile.store.state import StateStore
from spile.tools.workspace import Workspace

LINK_MINUTES = 15
_OPERATOR_SECONDS = 12 * 3600
# Short, since Spile does not learn that the provider has locked an account.
_PROVIDER_SECONDS = 3600
_LOGIN_SECONDS = 600
_NEXT = "console-next"


class ConsoleLoginFlow(Protocol):
    """An authorization-code login at the identity provider."""

    async def start(self, redirect_uri: str) -> tuple[str, dict[str, str]]:
        """The URL to send the browser to, and the values to remember until it is back."""

    async def finish(
        self, redirect_uri: str, query: Mapping[str, str], remembered: Mapping[str, str]
    ) -> Caller: ...


async def sign_in_link(store: StateStore, origin: str, caller: Caller, approver: str = "") -> str:
    """A new link that signs its holder in once, within `LINK_MINUTES`."""
    secret = await store.web_sessions.add(
        "link", encode_record(ConsoleUser(1, caller, approver)), LINK_MINUTES * 60
    )
    return f"{origin}{ROOT}/enter?token={secret}"


def _inside_console(wanted: str) -> str:
    """The address under `ROOT` to go to after a sign-in; empty if it could lead elsewhere."""
    path, _, query = wanted.partition("?")
    if not path.startswith("/") or "/." in path:
        path = ""
    return f"{quote(path)}?{urlencode(parse_qsl(query))}".removesuffix("?")


class ConsoleAuthenticator:
    """The console's sign-in handlers and its session cookie."""

    def __init__(self, workspace: Workspace, login: ConsoleLoginFlow | None) -> None:
        self._store = workspace.store
        self._public_url = workspace.settings.public_url
        self._secure = URL(self._public_url or "").scheme == "https"
        self._login = login

    async def user(self, request: Request) -> ConsoleUser | None:
        """The user whose session the request's cookie names; None if there is none."""
        secret = self._cookie(request, "session")
        found = await self._store.web_sessions.get("session", secret) if secret else None
        return decode_record(found, ConsoleUser) if found else None

    def form_token(self, request: Request) -> str:
        """The CSRF token of the request's session."""
        return hmac.new(self._cookie(request, "session").encode(), b"form", "sha256").hexdigest()

    def sign_in_page(
        self, request: Request, problem: str = "", earlier: ConsoleUser | None = None
    ) -> Response:
        """The page that says how to sign in. `earlier` is who the browser is still signed in as."""
        address = f"{request.url.path}?{request.url.query}".removeprefix(ROOT).removesuffix("?")
        return render(
            "sign_in",
            401,
            has_login=bool(self._login),
            problem=problem,
            earlier=earlier,
            wanted=address if request.method == "GET" and not problem else "",
            port=None if self._public_url else request.url.port,
        )

    async def redeem_link(self, request: Request) -> Response:
        if request.method == "HEAD":  # a link checker must not use the link up
            return self.sign_in_page(request)
        if found := await self._store.web_sessions.take(
            "link", request.query_params.get("token", "").strip()
        ):
            return await self._start_session(request, decode_record(found, ConsoleUser), _OPERATOR_SECONDS)
        return await self._failed(request, "This link has been used or has expired.")

    async def start_login(self, request: Request) -> Response:
        if self._login is None:
            return self.sign_in_page(request)
        address, remembered = await self._login.start(self._callback_url(request))
        response = RedirectResponse(address, 303)
        kept = urlencode({**remembered, _NEXT: request.query_params.get("next", "")[:300]})
        self._set_cookie(request, response, "login", kept, _LOGIN_SECONDS)
        return response

    async def finish_login(self, request: Request) -> Response:
        remembered = dict(parse_qsl(self._cookie(request, "login")))
        wanted = remembered.pop(_NEXT, "")
        if self._login is None or not remembered:
            return await self._failed(
                request, "This sign-in took too long, or was not begun in this browser."
            )
        try:
            caller = await self._login.finish(self._callback_url(request), request.query_params, remembered)
        except SpileError as error:
            return await self._failed(request, error.message)
        if not caller.subject:  # without one, they would count as the operator
            return await self._failed(request, "The provider did not say who you are.")
        response = await self._start_session(
            request, ConsoleUser(1, caller), _PROVIDER_SECONDS, _inside_console(wanted)
        )
        self._set_cookie(request, response, "login", "", 0)
        return response

    async def sign_out(self, request: Request) -> Response:
        await self._store.web_sessions.take("session", self._cookie(request, "session"))
        response = redirect("")
        self._set_cookie(request, response, "session", "", 0)
        return response

    async def _failed(self, request: Request, problem: str) -> Response:
        return self.sign_in_page(request, problem, await self.user(request))

    async def _start_session(
        self, request: Request, user: ConsoleUser, seconds: int, path: str = ""
    ) -> Response:
        secret = await self._store.web_sessions.add("session", encode_record(user), seconds)
        response = redirect(path)
        self._set_cookie(request, response, "session", secret, seconds)
        return response

    def _callback_url(self, request: Request) -> str:
        return str(URL(self._public_url or str(request.url)).replace(path=f"{ROOT}/callback", query=""))

    def _cookie_name(self, request: Request, purpose: str) -> str:
        # Browsers share a host's cookies among its ports, where other consoles may run.
        port = (URL(self._public_url) if self._public_url else request.url).port
        return cookie_name(f"{purpose}-{port}" if port else purpose, self._secure)

    def _cookie(self, request: Request, purpose: str) -> str:
        return request.cookies.get(self._cookie_name(request, purpose), "")

    def _set_cookie(self, request: Request, response: Response, purpose: str, value: str, age: int) -> None:
        response.set_cookie(
            self._cookie_name(request, purpose),
            value,
            max_age=age,
            path="/" if self._secure else ROOT,
            secure=self._secure,
            httponly=True,
            samesite="lax",  # the provider's redirect, and a link in a chat, arrive from another site
        )
