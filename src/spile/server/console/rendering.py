"""The rendering of templates, with the filters that format values in them."""

import hashlib
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from msgspec import UNSET
from starlette.responses import HTMLResponse, RedirectResponse, Response

from spile.errors import SpileError
from spile.gate.approvals.proposal_text import escape_unprintable
from spile.gate.policy.decision import plain_reason
from spile.server.console.side_by_side import side_by_side
from spile.util import jsonio
from spile.util.text import local_time

ROOT = "/console"
STATIC = Path(__file__).parent / "static"

_STATUS = {
    "not_found": 404,
    "conflict": 409,
    "invalid_argument": 400,
    "too_large": 413,
    "rate_limited": 429,
    "backend_error": 503,
}
_SPANS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def render(name: str, status: int = 200, **shown: Any) -> Response:
    return HTMLResponse(_environment().get_template(f"{name}.html").render(shown), status)


def redirect(path: str) -> Response:
    return RedirectResponse(ROOT + path, 303)


def http_status(error: SpileError | None) -> int:
    """The HTTP status of a page that shows this error."""
    return _STATUS.get(error.code, 403) if error else 200


def _escape_unprintable(value: Any) -> Any:
    """Spell out unprintable characters, so that no text hides one or reorders its neighbours."""
    if not isinstance(value, str) or isinstance(value, Markup) or value.isprintable():
        return value
    return "\n".join(map(escape_unprintable, value.replace("\r\n", "\n").split("\n")))


def _from_now(moment: datetime) -> str:
    seconds = (moment - datetime.now(UTC)).total_seconds()
    for unit, length in _SPANS:
        if abs(seconds) >= length:
            count = round(abs(seconds) / length)
            span = f"{count} {unit}s" if count > 1 else f"{count} {unit}"
            return f"in {span}" if seconds > 0 else f"{span} ago"
    return "in under a minute" if seconds > 0 else "just now"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_escape_unprintable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    style_version = hashlib.sha256((STATIC / "console.css").read_bytes()).hexdigest()[:8]
    environment.globals.update(root=ROOT, style_version=style_version)
    environment.tests.update(unset=lambda value: value is UNSET)
    environment.filters.update(
        json=jsonio.to_text,
        side_by_side=side_by_side,
        from_now=_from_now,
        plain=plain_reason,
        clock=local_time,
        grouped="{:,}".format,
    )
    return environment
