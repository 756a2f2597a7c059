"""Reads of one row by its key, and of the files attached to it."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from spile.connect.messages import HttpResponse
from spile.connect.session import Session
from spile.core.plan import Attachment
from spile.errors import SpileError, match_name
from spile.odata.filter import all_of, compare
from spile.odata.filter.lenient import is_initial
from spile.odata.paths import Scope
from spile.odata.read.refusals import explain_refused_expand
from spile.odata.read.source import Options, fetch
from spile.odata.responses.errors import BackendError, raise_for_status
from spile.odata.responses.payload import RawRow, raw_etag, read_page, read_row
from spile.odata.selection import Selection
from spile.odata.urls import Key, attachment_address, key_label, query_string, row_address, url_segment

# Some web servers refuse these in a path even when they are encoded.
_RISKY_IN_PATH = re.compile(r"[/\\%:*?<>&#;+\x00-\x1f]")


class FetchedRow(NamedTuple):
    """One row, decoded and as it came, with its ETag and the service's messages."""

    values: dict[str, Any]
    raw: RawRow
    etag: str | None
    notes: list[str]


async def fetch_row(
    session: Session, selection: Selection, key: Key, custom_options: Options | None = None
) -> FetchedRow:
    """Read one row. A key that a web server refuses in a path is tried again as a filter."""
    scope, notes = selection.scope, list[str]()
    # With its key, a row that exists has a field that is not blank.
    fetched = selection if scope.type.semantics == "aggregate" else selection.with_paths(scope.paths_of(key))
    custom = dict(custom_options or {})
    raw, etag = None, None
    try:
        response = await _fetch_selected(session, fetched, row_address(scope, key), custom, notes)
        raw, etag = read_row(response.body, scope.model, scope.type), response.headers.get("etag")
        if raw is not None and _is_unfilled(fetched.decode(raw), key):
            raw = None
    except BackendError as error:
        risky = any(isinstance(value, str) and _RISKY_IN_PATH.search(value) for value in key.values())
        if risky and error.status in (400, 404):
            raw = await _by_filter(session, selection, key, custom, notes)
        elif error.status != 404:
            raise
        notes += error.messages if raw is None else ()
    if raw is None:
        said = f" The service says: {' | '.join(notes)}" if notes else ""
        raise SpileError("not_found", f"{key_label(scope, key)} does not exist.{said}", target="key")
    return FetchedRow(selection.decode(raw), raw, raw_etag(raw) or etag, notes)


async def _fetch_selected(
    session: Session, selection: Selection, address: str, custom: Options, notes: list[str]
) -> HttpResponse:
    """Read one row; with all of its fields, if the service refuses `$select`."""
    model, options = selection.scope.model, {**selection.query_options(), **custom}

    async def works_with(fewer: Options) -> bool:
        with suppress(SpileError):
            return bool(await fetch(session.without_retries(), model, address + query_string(fewer), []))
        return False

    while True:
        try:
            return await fetch(session, model, address + query_string(options), notes)
        except BackendError as error:
            refused = error.status == 501 or (error.status == 400 and "select" in error.message.lower())
            if (
                not refused
                or selection.scope.type.semantics == "aggregate"
                or not options.pop("$select", None)
            ):
                await explain_refused_expand(error, options, works_with)
                raise


def _is_unfilled(row: dict[str, Any], key: Key) -> bool:
    """Whether this is the blank structure that a Gateway sends when its code found no row."""
    return key.keys() <= row.keys() and not is_initial(key) and is_initial(row)


async def _by_filter(
    session: Session, selection: Selection, key: Key, custom: Options, notes: list[str]
) -> RawRow | None:
    scope = selection.scope
    paths = {name: (scope.step(name),) for name in key}
    condition = all_of(*(compare(paths[name], "eq", value) for name, value in key.items()))
    assert condition is not None
    wider = selection.with_paths(paths.values())
    options = wider.query_options() | {"$filter": condition.text(), **custom}
    response = await fetch(
        session, scope.model, url_segment(scope.entity_set.name) + query_string(options), notes
    )
    rows = read_page(response.body, scope.model).rows
    return next((raw for raw in rows if condition.matches(wider.decode(raw))), None)


def find_attachment(scope: Scope, name: str) -> str:
    """The model's own name for an attachment: `$value` or a stream property."""
    offered = scope.type.attachments()
    if found := match_name(name, offered):
        return found
    if match_name(name, scope.type.withheld):
        scope.step(name)
    raise SpileError(
        "invalid_argument",
        f"{scope.entity_set.name} has no attachment {name[:100]!r}.",
        target="attachment",
        valid_options=offered,
    )


async def fetch_attachment(session: Session, scope: Scope, key: Key, name: str, max_bytes: int) -> Attachment:
    target = attachment_address(row_address(scope, key), name)
    headers = {"Accept": "*/*, text/html"}
    response = await session.for_files().read(target, headers=headers, max_bytes=max_bytes)
    raise_for_status(response.status, response.headers, response.body, scope.model)
    if response.status == 204:
        raise SpileError("not_found", f"{key_label(scope, key)} has nothing in {name}.", target="attachment")
    return Attachment(target, response.headers.get("content-type", "application/octet-stream"), response.body)
