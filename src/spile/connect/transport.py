"""The HTTP transport, with its timeout, size limit and retries."""

import asyncio
import logging
import random
import re
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cached_property
from types import SimpleNamespace

import aiohttp
from yarl import URL

from spile.connect.body_limits import read_body
from spile.connect.messages import HttpRequest, HttpResponse, TransportError, outcome_unknown
from spile.connect.public_addresses import public_socket
from spile.connect.request_limit import MAX_REQUESTS_PER_SYSTEM
from spile.connect.route import Proxy
from spile.connect.tls import explain_tls
from spile.version import __version__

log = logging.getLogger(__name__)
_MAX_HEADER_BYTES = 256_000  # SAP sends all of a call's messages in one header
_MAX_CONNECTIONS = MAX_REQUESTS_PER_SYSTEM + 28  # so that a small call finds one when scans fill the limit
_KEYS_AND_QUERY = re.compile(r"[(?].*")
_FAILURES = (aiohttp.ClientError, OSError, ValueError)
_FIRST_PAUSE_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 5.0
_NOT_IMPLEMENTED = (501, 505)


@dataclass(slots=True)
class _ConnectProgress:
    """Whether a write's connection was made, after which its outcome is unknown on a failure."""

    connected: bool = False


class _NoResendError(Exception):
    """A failure, wrapped to get it past aiohttp, which would send a GET, PUT or DELETE a second time."""


class HttpTransport:
    """A pool of HTTP connections that sends single requests and explains their failures.

    With `public_only` it connects to no private address.
    """

    def __init__(self, timeout: float, max_retries: int, *, public_only: bool = False) -> None:
        self.timeout = timeout
        self._max_retries = max_retries
        self._new_socket = public_socket if public_only else None
        self._pools: list[aiohttp.ClientSession] = []

    async def send(
        self, request: HttpRequest, tls: ssl.SSLContext | None = None, proxy: Proxy | None = None
    ) -> HttpResponse:
        """Send a request whose target is a whole URL. No redirect is followed and no cookie kept."""
        url = URL(request.target, encoded=True)
        progress = _ConnectProgress()
        started = time.monotonic()
        try:
            async with (
                asyncio.timeout(self.timeout),
                (self._read_pool if request.repeatable else self._single_use_pool).request(
                    request.method,
                    url,
                    headers=request.headers,
                    data=request.body,
                    allow_redirects=False,
                    ssl=tls or True,
                    proxy=proxy.url if proxy else None,
                    # aiohttp pools sockets by these, and sends them only to open a tunnel for HTTPS.
                    proxy_headers={"Owner": proxy.owner} if proxy and proxy.owner else None,
                    trace_request_ctx=progress,
                ) as reply,
            ):
                body = await read_body(reply, request)
        except (*_FAILURES, _NoResendError) as error:
            failure = self._explain((error.__cause__ if isinstance(error, _NoResendError) else error), url)
            failure.may_have_arrived = request.repeatable or progress.connected
            may_have_written = request.writes and failure.may_have_arrived
            raise (outcome_unknown(failure.message) if may_have_written else failure) from None
        if log.isEnabledFor(logging.DEBUG):
            logged_url = url.origin() if request.has_secret_path else _KEYS_AND_QUERY.sub("", request.target)
            log.debug(
                "%s %s: %d in %.0f ms",
                request.method,
                logged_url,
                reply.status,
                1e3 * (time.monotonic() - started),
            )
        return HttpResponse(reply.status, reply.headers, body, reply.headers.getall("Set-Cookie", ()))

    async def send_with_retries(
        self, request: HttpRequest, tls: ssl.SSLContext | None, proxy: Proxy | None
    ) -> HttpResponse:
        return await self.with_retries(lambda: self.send(request, tls, proxy))

    async def with_retries(
        self, send: Callable[[], Awaitable[HttpResponse]], *, repeatable: bool = True
    ) -> HttpResponse:
        """Call `send` again while the system is busy or down; unless `repeatable`, only if it has not run.

        No attempt starts later than the timeout after the first.
        """
        deadline = time.monotonic() + self.timeout
        backoff = _FIRST_PAUSE_SECONDS
        for _ in range(self._max_retries):
            pause = backoff * random.uniform(1, 1.5)
            try:
                response = await send()
            except TransportError as failure:
                is_safe = repeatable or not failure.may_have_arrived
                if not (failure.transient and is_safe) or time.monotonic() + pause > deadline:
                    raise
            else:
                if not (_is_transient(response) if repeatable else response.status == 429):
                    return response
                pause = max(pause, _retry_after(response))
                if time.monotonic() + pause > deadline:
                    return response
            await asyncio.sleep(pause)
            backoff = min(2 * backoff, _MAX_PAUSE_SECONDS)
        return await send()

    async def aclose(self) -> None:
        for pool in self._pools:
            await pool.close()

    @cached_property
    def _read_pool(self) -> aiohttp.ClientSession:
        return self._new_pool(aiohttp.TCPConnector(limit=_MAX_CONNECTIONS, socket_factory=self._new_socket))

    @cached_property
    def _single_use_pool(self) -> aiohttp.ClientSession:
        # A kept socket may have died unnoticed, and a write sent into it would look like one that got no
        # answer. On a new socket, a write is sent exactly if the connection was made.
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_create_end.append(_note_connected)
        return self._new_pool(
            aiohttp.TCPConnector(limit=_MAX_CONNECTIONS, force_close=True, socket_factory=self._new_socket),
            (tracing,),
            (_send_once,),
        )

    def _new_pool(
        self,
        connector: aiohttp.TCPConnector,
        tracing: tuple[aiohttp.TraceConfig, ...] = (),
        middlewares: tuple[aiohttp.ClientMiddlewareType, ...] = (),
    ) -> aiohttp.ClientSession:
        pool = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"spile/{__version__}"},
            skip_auto_headers=("Content-Type",),
            timeout=aiohttp.ClientTimeout(),
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            trace_configs=list(tracing),
            middlewares=middlewares,
        )
        self._pools.append(pool)
        return pool

    def _explain(self, error: BaseException | None, url: URL) -> TransportError:
        # The library's own texts quote the URL, whose query may hold filter values.
        origin = url.origin()
        match error:
            case TimeoutError():
                return TransportError(
                    f"{origin} did not finish answering within {self.timeout:g} s (timeout_ms)."
                )
            case aiohttp.ClientConnectorCertificateError():
                return TransportError(explain_tls(error.certificate_error, origin))
            case aiohttp.ClientSSLError() | ssl.SSLError():
                return TransportError(explain_tls(error, origin))
            case aiohttp.ClientHttpProxyError():
                return TransportError(f"The proxy refused a tunnel to {origin} with status {error.status}.")
            case aiohttp.ClientConnectorDNSError():
                return TransportError(f"The host name {error.host} is not known. Check the URL and any VPN.")
            case aiohttp.ClientProxyConnectionError():
                return TransportError(
                    f"The proxy {error.host}:{error.port} cannot be reached.", transient=True
                )
            case aiohttp.ClientConnectorError():
                return TransportError(
                    f"{origin} cannot be reached: it is down, or the port is wrong or blocked.",
                    transient=True,
                )
            case aiohttp.ClientResponseError():
                return TransportError(
                    f"{origin} sent something that is not valid HTTP. Check the scheme and port."
                )
            case ValueError():
                return TransportError(f"The address, proxy or a header for {origin} is not valid in HTTP.")
            case _:
                return TransportError(
                    f"The connection to {origin} broke before the answer was complete.", transient=True
                )


async def _note_connected(client: aiohttp.ClientSession, trace: SimpleNamespace, event: object) -> None:
    trace.trace_request_ctx.connected = True


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except _FAILURES as error:
        raise _NoResendError from error


def _is_transient(response: HttpResponse) -> bool:
    status = response.status
    if status == 500 and response.has_backend_error:  # a short dump, which each retry would cause again
        return False
    return status == 429 or (status >= 500 and status not in _NOT_IMPLEMENTED)


def _retry_after(response: HttpResponse) -> float:
    value = response.headers.get("Retry-After", "").strip()
    try:
        if value.replace(".", "", 1).isdecimal():
            return float(value)
        moment = parsedate_to_datetime(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
