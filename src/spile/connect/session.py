"""One caller's reads and writes on one service, with the CSRF token that they need."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from spile.connect.cookie_jar import CookieJar, SessionState
from spile.connect.logon import SessionEndedError
from spile.connect.messages import MAX_RESPONSE_BYTES, HttpRequest, HttpResponse
from spile.connect.outcome import InconclusiveResponseError
from spile.connect.request_limit import RequestLimit, locked_within
from spile.core.caller import Caller
from spile.core.permit import require_write_permit
from spile.errors import SpileError
from spile.util.concurrency import current_call

if TYPE_CHECKING:
    from spile.connect.client import SystemClient

_NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_FETCH_TOKEN = {"x-csrf-token": "Fetch"}


@dataclass(frozen=True, slots=True)
class Session:
    """One caller's HTTP session with one service.

    A target is percent-encoded already: relative to the root, or an absolute path on the same origin.
    Error statuses are returned, but a refused logon raises `auth_failed`.
    """

    _client: "SystemClient"
    _request_limit: RequestLimit
    _caller: Caller
    _state: SessionState
    _root: str = ""
    _csrf_targets: tuple[str, ...] = ("",)
    _headers: Mapping[str, str] = field(default_factory=dict)
    _retries: bool = True
    _once: bool = False
    _optional: bool = False
    _needs_token: bool = False
    _parsed: bool = True

    async def read(
        self,
        target: str,
        *,
        headers: Mapping[str, str] | None = None,
        method: Literal["GET", "HEAD", "POST"] = "GET",
        body: bytes | None = None,
        max_bytes: int | None = None,
    ) -> HttpResponse:
        """Send a request that changes nothing, with retries."""
        limit = max_bytes or MAX_RESPONSE_BYTES
        request = HttpRequest(
            method,
            target,
            self._merged_headers(headers),
            body,
            limit,
            once=self._once,
            optional=self._optional,
            parsed=self._parsed,
        )
        # The slot comes first, so that waiting for it uses up no timeout and holds no lock.
        async with self._request_limit.slot(current_call()):
            if self._needs_token and method == "GET" and request.repeatable and self._lacks_token():
                return await self._get_with_token(request)
            if method != "POST":
                return await self._get(request, self._state.jar)
            send = partial(self._send_with_token, request)
            return await (send() if request.once else self._client.transport.with_retries(send))

    async def write(
        self, method: str, target: str, *, headers: Mapping[str, str] | None = None, body: bytes | None = None
    ) -> HttpResponse:
        """Send a change, which takes the gate's permit.

        Raises `outcome_unknown` if the system may have acted; any other failure means that it has not.
        """
        require_write_permit()
        request = HttpRequest(method, target, self._merged_headers(headers), body, writes=True)
        async with self._request_limit.slot(current_call()):
            return await self._send_with_token(request)

    def without_retries(self) -> "Session":
        """Return a session for probes, whose failure is not worth waiting out."""
        return replace(self, _retries=False)

    def for_functions(self) -> "Session":
        """Return a session that sends a GET again only if it has certainly not run."""
        return replace(self, _once=True)

    def for_optional_reads(self) -> "Session":
        """Return a session with cookies of its own, for reads whose refusal must not end the logon."""
        return replace(self, _optional=True, _state=SessionState())

    def for_files(self) -> "Session":
        """Return a session for content that is not parsed, so that only its bytes are limited."""
        return replace(self, _parsed=False)

    def for_writing(self) -> "Session":
        """Return a session whose first read also fetches the CSRF token, which saves a write that wait."""
        return replace(self, _needs_token=True)

    async def fetch_token(self) -> None:
        """Fetch the CSRF token ahead of a write, unless a read has."""
        if self._lacks_token():
            async with self._request_limit.slot(current_call()):
                await self._jar_with_token()

    def with_csrf_from(self, *targets: str) -> "Session":
        """Return a session that tries these targets for a CSRF token, in place of the root."""
        return replace(self, _csrf_targets=targets)

    @asynccontextmanager
    async def isolated(self, headers: Mapping[str, str] | None = None) -> AsyncIterator["Session"]:
        """Yield a session with its own cookies and token, which sends `headers` on every request."""
        yield replace(self, _state=SessionState(), _headers=self._merged_headers(headers))

    def _merged_headers(self, headers: Mapping[str, str] | None) -> dict[str, str]:
        merged = dict(self._headers)
        for name, value in (headers or {}).items():
            if _NOT_IN_A_HEADER.search(value):
                raise SpileError("invalid_argument", f"The value for {name} holds a control character.")
            merged[name.lower()] = value
        return merged

    async def _send(self, request: HttpRequest, jar: CookieJar) -> HttpResponse:
        return await self._client.send(request, self._caller, self._root, jar)

    async def _get(self, request: HttpRequest, jar: CookieJar) -> HttpResponse:
        async def attempt() -> HttpResponse:
            try:
                return await self._send(request, jar)
            except SessionEndedError:
                jar.cookies.clear()
                return await self._send(request, jar)

        retries = self._retries and request.repeatable
        return await (self._client.transport.with_retries(attempt) if retries else attempt())

    def _lacks_token(self) -> bool:
        """Whether no request has asked for the token so far."""
        state = self._state
        return state.jar.csrf_token is None and not (state.read_gave_no_token or state.token_lock.locked())

    async def _get_with_token(self, request: HttpRequest) -> HttpResponse:
        state = self._state
        async with locked_within(state.token_lock, self._client.transport.timeout):
            jar = _without_token(state.jar)
            response = await self._get(replace(request, headers={**request.headers, **_FETCH_TOKEN}), jar)
            jar.csrf_token = _token_in(response) or None
            state.jar = jar
            state.read_gave_no_token = not jar.csrf_token and response.status in (200, 404)
            return response

    async def _send_with_token(self, request: HttpRequest) -> HttpResponse:
        jar = await self._jar_with_token()
        try:
            response = await self._send(_with_token(request, jar), jar)
            if response.status != 403:
                return response
            if response.headers.get("X-CSRF-Token", "").lower() != "required":
                # A system may give its token only at the root, and not say that it missed one.
                if jar.csrf_token is not None or not (jar := await self._jar_with_token(jar)).csrf_token:
                    return response
                return await self._send(_with_token(request, jar), jar)
        except InconclusiveResponseError:
            self._state.read_gave_no_token = False
            raise
        except SessionEndedError:
            jar.cookies.clear()
        jar = await self._jar_with_token(stale=jar)
        return await self._send(_with_token(request, jar), jar)

    async def _jar_with_token(self, stale: CookieJar | None = None) -> CookieJar:
        state = self._state
        async with locked_within(state.token_lock, self._client.transport.timeout):
            if state.jar is stale or (state.jar.csrf_token is None and not state.read_gave_no_token):
                jar = _without_token(state.jar)
                jar.csrf_token = await self._fetch_token(jar)
                state.jar = jar
            return state.jar

    async def _fetch_token(self, jar: CookieJar) -> str:
        for target in self._csrf_targets:
            response = await self._get(HttpRequest("GET", target, {**self._headers, **_FETCH_TOKEN}), jar)
            if response.status >= 400 and self._headers and not response.headers.get("X-CSRF-Token"):
                # Some ABAP systems refuse a stateful session's header on the resources that give a token.
                response = await self._get(HttpRequest("GET", target, _FETCH_TOKEN), jar)
            if token := _token_in(response):
                return token
        return ""


def _token_in(response: HttpResponse) -> str:
    token = response.headers.get("X-CSRF-Token", "")
    return "" if token.lower() in ("required", "fetch") else token


def _without_token(jar: CookieJar) -> CookieJar:
    return CookieJar(dict(jar.cookies), route_revision=jar.route_revision)


def _with_token(request: HttpRequest, jar: CookieJar) -> HttpRequest:
    if not jar.csrf_token:
        return request
    return replace(request, headers={**request.headers, "x-csrf-token": jar.csrf_token})
