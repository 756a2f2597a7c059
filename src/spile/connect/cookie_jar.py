"""The cookies of one user's session with one system, and the CSRF token that is bound to them."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz

_MAX_COOKIES = 100


@dataclass(slots=True, eq=False)
class CookieJar:
    """A cookie jar for one origin, with one value per name. It ignores Domain, Path and Secure.

    Behind a proxy these describe the backend's own address, and obeying them would lose the session.
    """

    cookies: dict[str, str] = field(default_factory=dict)
    csrf_token: str | None = None  # None: not asked for yet; empty: the system has none
    route_revision: int = 0  # of the route on which the cookies were set

    def reset_if_route_changed(self, revision: int) -> None:
        """Drop the cookies if the destination has changed: it may lead to another host or user."""
        if revision != self.route_revision:
            self.cookies.clear()
            self.route_revision = revision

    def header(self, configured: str = "") -> str:
        """Return the Cookie header. A cookie that the system has reissued replaces the configured one."""
        pairs = (each.strip() for each in configured.split(";"))
        kept = [each for each in pairs if each and each.partition("=")[0].strip() not in self.cookies]
        return "; ".join([*kept, *(f"{name}={value}" for name, value in self.cookies.items())])

    def store(self, set_cookies: Iterable[str]) -> None:
        for line in set_cookies:
            pair, *attributes = line.split(";")
            name, _, value = (part.strip() for part in pair.partition("="))
            self.cookies.pop(name, None)
            if name and value and not _is_expired(attributes):
                self.cookies[name] = value
            if len(self.cookies) > _MAX_COOKIES:
                del self.cookies[next(iter(self.cookies))]


@dataclass(slots=True)
class SessionState:
    """A caller's current cookie jar.

    Fetching a token swaps the whole jar, so that a slower request cannot part the token from its cookies.
    """

    jar: CookieJar = field(default_factory=CookieJar)
    token_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    read_gave_no_token: bool = False  # then a write is tried without one


def _is_expired(attributes: list[str]) -> bool:
    pairs = (attribute.partition("=") for attribute in attributes)
    named = {name.strip().lower(): value.strip() for name, _, value in pairs}
    if "max-age" in named:
        return named["max-age"] == "0" or named["max-age"].startswith("-")
    expires = parsedate_tz(named.get("expires", "").replace("-", " "))
    try:
        return expires is not None and mktime_tz(expires) <= time.time()
    except (ValueError, OverflowError):
        return False
