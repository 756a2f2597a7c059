"""Outbound HTTP requests, their responses, and the errors for a request that got no response."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from spile.errors import SpileError

MAX_RESPONSE_BYTES = 100_000_000
_BACKEND_ERROR = re.compile(rb'"(odata\.)?error"\s*:\s*\{|<(\w+:)?(error|exception)\b')


@dataclass(frozen=True, slots=True)
class HttpRequest:
    """An HTTP request to a backend. One that `writes` is never sent twice."""

    method: str
    target: str
    headers: Mapping[str, str]  # names in lower case
    body: bytes | None = None
    max_bytes: int = MAX_RESPONSE_BYTES
    writes: bool = False
    once: bool = False  # it is taken to read, but runs code that may not bear repeating
    optional: bool = False  # Spile asks unprompted, at an address that may be closed to a good logon
    has_secret_path: bool = False  # as a webhook has
    parsed: bool = True  # false for a file, whose content is only passed on

    @property
    def repeatable(self) -> bool:
        """Whether the request may be sent again after the system may have run it."""
        return not (self.writes or self.once)


@dataclass(frozen=True, slots=True)
class HttpResponse:
    """A backend's HTTP response, with its whole body."""

    status: int
    headers: Mapping[str, str]  # names in any letter case
    body: bytes
    set_cookies: Sequence[str] = field(default=(), repr=False)

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    @property
    def has_backend_error(self) -> bool:
        """Whether the body is an OData or ADT error, which the system wrote and not a proxy before it."""
        return _BACKEND_ERROR.search(self.body) is not None


class TransportError(SpileError):
    """A request's failure below HTTP. It is `transient` if an immediate retry may succeed."""

    may_have_arrived = True

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__("backend_error", message)
        self.transient = transient


def outcome_unknown(cause: str) -> SpileError:
    """Return the error for a write that may or may not have been carried out."""
    return SpileError(
        "outcome_unknown", f"{cause} The change may have been made: read the data before trying again."
    )
