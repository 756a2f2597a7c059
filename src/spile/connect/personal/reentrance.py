"""The logon of kind `browser`: SAP's reentrance ticket, which is exchanged for the cookies of a session."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote

import msgspec

from spile.connect.cookie_jar import CookieJar
from spile.connect.messages import HttpRequest
from spile.connect.openid import is_secure
from spile.connect.personal.callback import LoopbackCallback, listening
from spile.connect.personal.flow import LogonFlow, logon_has_ended
from spile.connect.personal.site import LogonSite
from spile.connect.personal.storage import StoredLogon
from spile.connect.route import split_address
from spile.connect.sap_paths import ADT_CORE_DISCOVERY, LOGOFF, V2_CATALOG
from spile.errors import SpileError
from spile.settings.addresses import require_http_url
from spile.settings.systems import AbapSettings, GatewaySettings

_VIRTUAL_HOST = "/sap/public/bc/icf/virtualhost"
_CLOUD_PATH, _ADT_PATH = "/sap/bc/sec/reentrance", "/sap/bc/adt/core/http/reentranceticket"
_ADT_SESSIONS = "/sap/bc/adt/core/http/sessions"
_SECURITY_SESSION = "x-sap-security-session"
_SESSION_COOKIES = ("SAP_SESSIONID", "MYSAPSSO2")
_CONTEXT_COOKIE = "sap-contextid"  # of one stateful ADT session, which nothing else may share
# Where ADT and the launchpad say who is logged on: the path, the media type and the field.
_USER_SOURCES = (
    (
        "/sap/bc/adt/core/http/systeminformation",
        "application/vnd.sap.adt.core.http.systeminformation.v1+json",
        "userName",
    ),
    ("/sap/bc/ui2/start_up", "application/json", "id"),
)


class _VirtualHosts(msgspec.Struct, rename="camel"):
    related_urls: dict[str, str]


async def ui_and_api_origins(site: LogonSite) -> tuple[str, str]:
    """Return the origin at which people log on, and the one for programs. Most systems have one for both."""
    own = site.endpoint.origin
    response = await site.get(own, _VIRTUAL_HOST, {"accept": "application/json"})
    try:
        urls = msgspec.json.decode(response.body, type=_VirtualHosts).related_urls
        ui, api = (split_address(require_http_url(urls.get(name) or own))[0] for name in ("UI", "API"))
    except (msgspec.DecodeError, ValueError):
        return own, own
    if plain := [each for each in (ui, api) if each != own and not is_secure(each)]:
        raise SpileError("auth_failed", f"{own} names {plain[0][:200]} for its logon, which has no TLS.")
    return ui, api


def first_path(site: LogonSite) -> str:
    """Return a path that the system's entry needs, and that asks for a logon."""
    if isinstance(site.system, AbapSettings):
        return ADT_CORE_DISCOVERY
    return f"{V2_CATALOG}/" if isinstance(site.system, GatewaySettings) else f"{site.endpoint.path}/"


class ReentranceFlow(LogonFlow):
    """The flow in which SAP, once the browser has logged on, sends it to Spile with a ticket."""

    @asynccontextmanager
    async def start(self) -> AsyncIterator[tuple[str, LoopbackCallback]]:
        ui, api = await ui_and_api_origins(self.site)
        by_adt = await self._lacks(ui, _CLOUD_PATH)
        if by_adt and await self._lacks(ui, _ADT_PATH):
            raise SpileError(
                "unsupported",
                f"{ui} issues no reentrance ticket: {_CLOUD_PATH} and {_ADT_PATH} both answer 404."
                " Activate ADT in transaction SICF, or choose another kind of auth.",
            )

        async def redeem(answer: Mapping[str, str]) -> None:
            await self.keep(await self._open_session(api, answer.get("reentrance-ticket", ""), by_adt))

        # SAP takes the name localhost, and refuses its address.
        async with listening(
            "http://localhost/adt/redirect" if by_adt else "http://localhost/redirect"
        ) as back:
            back.redeem = redeem
            query = {} if by_adt else {"scenario": "FTO1"}
            query |= {name: value for name, value in self.site.endpoint.query.items() if name[:4] == "sap-"}
            query["redirect-url"] = quote(f"{back.url}?state={back.state}", safe="")
            options = "&".join(f"{name}={value}" for name, value in query.items())
            yield f"{ui}{_ADT_PATH if by_adt else _CLOUD_PATH}?{options}", back

    async def note_cookies(self, number: int, set_cookies: Iterable[str]) -> None:
        def reissued() -> StoredLogon | None:
            logon = self.file.read()
            if logon is None or logon.number != number:
                return None
            jar = CookieJar()
            jar.store(set_cookies)
            cookies = logon.cookies | {k: v for k, v in jar.cookies.items() if k.startswith(_SESSION_COOKIES)}
            return None if cookies == logon.cookies else msgspec.structs.replace(logon, cookies=cookies)

        if reissued():
            async with self.file.locked():
                if changed := reissued():
                    self.file.write(changed)

    async def end(self, logon: StoredLogon) -> bool:
        headers = {**logon.headers, "cookie": CookieJar(logon.cookies).header()}
        return (await self.site.get(logon.origin, LOGOFF, headers)).status < 400

    async def _lacks(self, origin: str, path: str) -> bool:
        with suppress(SpileError):  # the browser may get through with a certificate that Spile does not have
            return (await self.site.get(origin, path)).status == 404
        return False

    async def _open_session(self, api: str, ticket: str, by_adt: bool) -> StoredLogon:
        if not ticket:
            raise SpileError("auth_failed", "The system's answer holds no reentrance ticket.")
        headers = {"mysapsso2": ticket, _SECURITY_SESSION: "create", "accept": "*/*"}
        headers |= {"sap-adt-purpose": "preflight_logon"} if by_adt else {}
        path = _ADT_SESSIONS if by_adt else first_path(self.site)
        response = await self.site.get(api, path, headers)
        jar = CookieJar()
        jar.store(response.set_cookies)
        # A 403 or 404 for this one path comes after the logon, and with its session.
        has_session = any(name.startswith(_SESSION_COOKIES) for name in jar.cookies)
        if not has_session or logon_has_ended(HttpRequest("GET", api + path, headers), response):
            raise SpileError(
                "auth_failed",
                f"{api} opened no session for the ticket (status {response.status})."
                " Check the url and the client.",
            )
        headers = {_SECURITY_SESSION: "use"} if by_adt else {}
        user = await self._user_of(api, headers, jar)
        jar.cookies.pop(_CONTEXT_COOKIE, None)
        return StoredLogon(api, user=user, headers=headers, cookies=jar.cookies)

    async def _user_of(self, api: str, headers: Mapping[str, str], jar: CookieJar) -> str:
        """Return the session's SAP user, or an empty string if the person's roles let nothing tell."""
        for path, accept, field in _USER_SOURCES:
            with suppress(SpileError, msgspec.DecodeError, UnicodeDecodeError):
                response = await self.site.get(
                    api, path, {**headers, "accept": accept, "cookie": jar.header()}
                )
                if response.status == 200:
                    jar.store(response.set_cookies)
                    if user := msgspec.json.decode(response.body, type=dict).get(field):
                        return str(user)
        return ""
