"""The HTTP client for ADT, and the translation of ADT's errors."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar
from urllib.parse import quote, unquote, urlencode

import msgspec
from cachetools import TTLCache

from spile.abap.documents import parse_root, text_at
from spile.abap.objects import ADT, OBJECT_TYPES, object_of_uri, path_of
from spile.connect.logon import SessionEndedError, is_html_page, page_text
from spile.connect.messages import HttpResponse, outcome_unknown
from spile.connect.outcome import InconclusiveResponseError
from spile.connect.sap_paths import ADT_CORE_DISCOVERY, LOGOFF
from spile.connect.session import Session
from spile.errors import ErrorCode, SpileError
from spile.settings.systems import AbapSettings
from spile.util.xmlio import attributes

AdtQuery = Mapping[str, str]
Result = TypeVar("Result")

TEXT = "text/plain; charset=utf-8"
ANY_XML = "application/*"
ASX = "application/vnd.sap.as+xml"
SESSION_TYPE = "X-sap-adt-sessiontype"
DISCOVERY = f"{ADT}/discovery"
_PACKAGE_TREE_SECONDS = 60
# 7.40 serves ADT's transport resources under /sap/bc/cts.
_ADT_PATH = re.compile(r"/sap/bc/(adt|cts)(/[\w%$=~.-]+)+", re.ASCII)
_EXCEPTION = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(\w+:)?exception[\s>]")
_MAX_PLAIN_TEXT_LENGTH = 500
_UNSUPPORTED_ADVICE = "This release may lack the function."
_LOST_LOCK_ADVICE = (
    "The lock was lost. Below release 7.51, SAP keeps no lock between ADT requests unless the open-source"
    " abapfs_extensions is installed on it."
)
_ERRORS_BY_STATUS: dict[int, tuple[ErrorCode, str]] = {
    403: ("auth_failed", "The object is locked, or the SAP user lacks S_DEVELOP or S_ADT_RES for it."),
    404: ("not_found", "Either the object does not exist, or this release lacks the ADT resource."),
    405: ("unsupported", _UNSUPPORTED_ADVICE),
    409: ("conflict", "The object is recorded in another transport request."),
    412: ("conflict", "The object has changed; read it again."),
    423: ("backend_error", _LOST_LOCK_ADVICE),
    429: ("rate_limited", ""),
    501: ("unsupported", _UNSUPPORTED_ADVICE),
}


def media_type(name: str) -> str:
    return f"application/vnd.sap.adt.{name}+xml"


def asx_type(data_name: str) -> str:
    return f"{ASX};charset=UTF-8;dataname={data_name}"


def require_adt_path(path: str) -> str:
    """Return `path`, or raise if it could lead outside ADT."""
    if not _ADT_PATH.fullmatch(path) or {".", ".."} & set(re.split(r"[/\\]", unquote(path))):
        raise SpileError("path_outside_adt", f"{path[:200]!r} is not a path inside {ADT}.")
    return path


def _request_target(path: str, query: AdtQuery | None) -> str:
    return require_adt_path(path) + (f"?{urlencode(query, quote_via=quote)}" if query else "")


def parse_discovery(document: bytes) -> frozenset[str]:
    """Return the paths of the collections that a discovery document lists."""
    collections = parse_root(document, "service").iter("{*}collection")
    return frozenset(path_of(each.get("href", "")) for each in collections)


def parse_release(document: bytes) -> int:
    for entry in parse_root(document, "feed").iter("{*}entry"):
        if text_at(entry, "id") == "SAP_BASIS" and (found := re.match(r"[0-9]{3}", text_at(entry, "title"))):
            return int(found[0])
    return 0


async def none_if_absent(request: Awaitable[Result]) -> Result | None:
    """Await a request; return None if the object does not exist or this release lacks the resource."""
    try:
        return await request
    except SpileError as error:
        if error.code in ("not_found", "unsupported"):
            return None
        raise


class _SystemInformation(msgspec.Struct, rename="camel"):
    user_name: str


@dataclass(slots=True)
class AdtCache:
    """The facts that all clients of one system share: its release, ADT collections and package tree."""

    release: int = 0
    collections: frozenset[str] = frozenset()
    subpackages: TTLCache[str, list[str]] = field(
        default_factory=lambda: TTLCache(10_000, _PACKAGE_TREE_SECONDS)
    )
    package_paths: TTLCache[str, tuple[str, ...]] = field(
        default_factory=lambda: TTLCache(10_000, _PACKAGE_TREE_SECONDS)
    )


@dataclass(frozen=True, slots=True)
class AdtClient:
    """The client for one caller's ADT requests to one system. Every method raises for an error status."""

    settings: AbapSettings
    cache: AdtCache
    timeout: float  # of one request, in seconds
    _session: Session

    async def get(self, path: str, query: AdtQuery | None = None, *, accept: str = "*/*") -> HttpResponse:
        target = _request_target(path, query)

        async def send(sent: dict[str, str]) -> HttpResponse:
            response = await self._session.read(target, headers=sent)
            refuses_wildcard = response.status in (400, 406) and sent["Accept"] == "*/*"
            if refuses_wildcard and (named := _media_type_on_740(path)):
                return await self._session.read(target, headers=sent | {"Accept": named})
            return response

        return await _negotiate(send, {"Accept": accept})

    def sending_once(self) -> "AdtClient":
        """Return a client for requests that start work in SAP, which a repeat would start again."""
        return replace(self, _session=self._session.for_functions())

    async def post_query(
        self,
        path: str,
        query: AdtQuery | None = None,
        body: str = "",
        *,
        content_type: str = ANY_XML,
        accept: str = ANY_XML,
    ) -> HttpResponse:
        """Send a POST that changes no object, and so needs no permit."""
        target = _request_target(path, query)
        return await _negotiate(
            lambda sent: self._session.read(target, headers=sent, method="POST", body=body.encode()),
            _headers(body, content_type, accept),
        )

    async def write(
        self,
        path: str,
        query: AdtQuery | None = None,
        body: str = "",
        *,
        method: str = "POST",
        content_type: str = ANY_XML,
        accept: str = "*/*",
        locks: str = "",
    ) -> HttpResponse:
        """Send a request that changes the system, which needs the gate's permit.

        `locks` names the objects that it has to lock: release 7.50 refuses a lock with a logon page.
        """
        target = _request_target(path, query)

        async def send(headers: dict[str, str]) -> HttpResponse:
            try:
                response = await self._session.write(method, target, headers=headers, body=body.encode())
            except SessionEndedError:  # although the session has just been renewed
                if locks:
                    raise _hidden_lock_conflict(locks) from None
                raise
            except InconclusiveResponseError as error:
                response = error.response
                if locks and response.status in (400, 403) and _is_logon_page(response):
                    raise _hidden_lock_conflict(locks) from None
                # Only a lock, a release and a test run name a media type, and each bears repeating.
                if response.status == 406 and headers["Accept"] != "*/*":
                    return response
                if said := _parse_exception(response.body)[0].rstrip("."):
                    raise outcome_unknown(f"SAP answered {response.status}: {said}.") from None
                raise
            if response.status < 400 and _EXCEPTION.match(response.body):
                refusal = parse_adt_error(response.status, response.body)
                if refusal.code != "conflict":  # a success and an error at once prove neither
                    unknown = outcome_unknown(refusal.message)
                    raise SpileError(unknown.code, unknown.message, status=response.status)
            return response

        return await _negotiate(send, _headers(body, content_type, accept))

    @asynccontextmanager
    async def stateful(self) -> AsyncIterator["AdtClient"]:
        """Yield a client with a stateful session.

        It has cookies of its own, since any stateless call that shared them would drop its locks.
        """
        async with self._session.isolated({SESSION_TYPE: "stateful"}) as session:
            try:
                yield replace(self, _session=session)
            except SpileError as error:
                if error.details.get("status") == 423 and (release := await self.release()):
                    error.message += f" This system has release {release // 100}.{release % 100:02}."
                raise

    async def end_session(self) -> bool:
        """End the session, which frees its locks, and return whether SAP confirmed that."""
        ended = False
        # A cookie from the settings or the browser serves all sessions, and a logoff would end them all.
        has_cookie = any(name.lower() == "cookie" for name in self.settings.headers)
        may_log_off = not has_cookie and self.settings.auth_method != "browser"
        targets = (ADT_CORE_DISCOVERY, LOGOFF) if may_log_off else (ADT_CORE_DISCOVERY,)
        for target in targets:
            try:
                response = await self._session.read(target, headers={SESSION_TYPE: "stateless"})
            except SpileError:
                continue
            ended = ended or response.status == 200
        return ended

    async def discover(self) -> frozenset[str]:
        """Read the paths of the ADT collections that the system offers, and cache them."""
        response = await self.get(DISCOVERY, accept="application/atomsvc+xml")
        self.cache.collections = parse_discovery(response.body)
        return self.cache.collections

    async def collections(self) -> frozenset[str]:
        """Return the cached paths of the system's ADT collections, reading them on first use."""
        return self.cache.collections or await none_if_absent(self.discover()) or frozenset()

    async def components(self) -> bytes:
        """Read the feed of the system's software components, and cache the release that it names."""
        document = (await self.get(f"{ADT}/system/components")).body
        self.cache.release = parse_release(document)
        return document

    async def release(self) -> int:
        """Return the release of SAP_BASIS, such as 758. Zero if SAP does not tell."""
        if not self.cache.release:
            with suppress(SpileError):
                await self.components()
        return self.cache.release

    async def user(self) -> str:
        """Return the SAP user's name, which a token or a destination hides. Empty if SAP does not tell."""
        if self.settings.auth_method == "basic" and self.settings.auth.username:
            return self.settings.auth.username.upper()
        response = await none_if_absent(self.get(f"{ADT}/core/http/systeminformation"))
        try:
            return msgspec.json.decode(response.body, type=_SystemInformation).user_name if response else ""
        except msgspec.DecodeError:
            return ""


def _media_type_on_740(path: str) -> str:
    """Return the media type to name for an object's metadata. Empty for any other resource."""
    owner = object_of_uri(path)
    name = OBJECT_TYPES[owner.type].media_on_740 if owner and owner.uri == path.lower() else ""
    return media_type(name) if name else ""


def _is_logon_page(response: HttpResponse) -> bool:
    return is_html_page(response) and bool(re.search("log ?on|anmeld", page_text(response)))


def _hidden_lock_conflict(names: str) -> SpileError:
    return SpileError(
        "conflict",
        f"{names} seems to be locked by another session: SAP refused with a logon page though the logon is"
        " good, as release 7.50 does for a lock. Nothing was changed. Transaction SM12 shows who holds it.",
    )


def _headers(body: str, content_type: str, accept: str) -> dict[str, str]:
    return {"Accept": accept} | ({"Content-Type": content_type} if body or content_type == TEXT else {})


async def _negotiate(
    send: Callable[[dict[str, str]], Awaitable[HttpResponse]], headers: dict[str, str]
) -> HttpResponse:
    """Send a request, and send it again with a wildcard if SAP refuses its media type.

    Media type versions differ by release, and a request refused for one has done nothing.
    """
    response = await send(headers)
    for status, name, wildcard in ((415, "Content-Type", ANY_XML), (406, "Accept", "*/*")):
        if response.status == status and headers.get(name) not in (wildcard, TEXT, "text/plain"):
            headers = headers | {name: wildcard}
            response = await send(headers)
    if response.status >= 400 or _EXCEPTION.match(response.body):
        raise parse_adt_error(response.status, response.body)
    return response


def parse_adt_error(status: int, body: bytes) -> SpileError:
    """Return ADT's error answer as an error that says what to do.

    Message texts are translated, so none is matched.
    """
    message, properties = _parse_exception(body)
    if (properties.get("T100KEY-ID"), properties.get("T100KEY-NO")) == ("EU", "510"):
        holder = properties.get("T100KEY-V1", "")
        return SpileError("conflict", f"Locked by {holder}: {message}", lockedBy=holder, status=status)
    code, advice = _ERRORS_BY_STATUS.get(status, ("backend_error", ""))
    detail = f": {message.rstrip('.')}" if message else ""
    return SpileError(code, f"SAP answered {status}{detail}. {advice}".rstrip(), status=status)


def _parse_exception(body: bytes) -> tuple[str, dict[str, str]]:
    try:
        root = parse_root(body, "exception")
    except SpileError:
        text = body.decode(errors="replace").strip()
        return ("" if "<" in text or len(text) > _MAX_PLAIN_TEXT_LENGTH else text), {}
    properties = {attributes(each).get("key", ""): each.text or "" for each in root.iter("{*}entry")}
    message = text_at(root, "message")
    if message in ("", "I::000"):
        message = attributes(root.find("{*}type")).get("id", "")
    return message, properties
