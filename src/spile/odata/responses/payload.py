"""Readers for the JSON envelopes around rows and results in V2, V3 and V4 responses."""

from codecs import BOM_UTF8
from typing import Any, NamedTuple

import msgspec

from spile.errors import SpileError
from spile.odata.model import Model, Operation, StructuredType
from spile.util import jsonio

RawRow = dict[str, Any]

_MAX_INNER_ROWS = 200_000  # each is decoded and rendered, however few of them the answer shows
_NEXT_LINK = ("@odata.nextLink", "__next", "odata.nextLink", "@nextLink")
_ETAG = ("@odata.etag", "odata.etag", "@etag")
_ACCEPT = {
    "2.0": "application/json",
    "3.0": "application/json;odata=verbose",
    "4.0": "application/json;odata.metadata=minimal;IEEE754Compatible=true",
}


class ResponsePage(NamedTuple):
    """One response's rows, with the inline count and the next link if it has them."""

    rows: list[RawRow]
    count: int | None = None  # type: ignore[assignment]  # a tuple's own `count` is not needed
    next_link: str | None = None


def read_headers(model: Model) -> dict[str, str]:
    """Return the request headers that ask for JSON in the service's version."""
    return {"Accept": _ACCEPT.get(model.odata_version, _ACCEPT["4.0"])}


def _parse_body(body: bytes, model: Model | None) -> dict[str, Any]:
    body = body.removeprefix(BOM_UTF8)
    if model is not None and body[:100].lstrip().startswith(b"<"):
        from spile.odata.responses.atom import read_atom

        try:
            return read_atom(body, model)
        except ValueError:
            raise unreadable_response("it is neither JSON nor Atom") from None
    try:
        document = jsonio.decode(body)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError, ArithmeticError) as error:
        raise unreadable_response(f"it is not valid JSON ({error})" if body else "it is empty") from None
    except MemoryError:
        raise SpileError("too_large", "The service's answer does not fit into memory.") from None
    if not isinstance(document, dict):
        raise unreadable_response("it is not a JSON object")
    return document


def _check_inner_rows(body: bytes, rows: list[RawRow]) -> None:
    """Raise if the lists within these rows, such as expanded ones, hold too many rows."""
    if len(body) < 2 * _MAX_INNER_ROWS or body.count(b"{") < _MAX_INNER_ROWS:
        return
    count, level = 0, rows
    while level:
        values = [value for row in level for value in row.values() if value.__class__ in (dict, list)]
        listed = [
            row for value in values if value.__class__ is list for row in value if row.__class__ is dict
        ]
        if (count := count + len(listed)) > _MAX_INNER_ROWS:
            message = f"The answer is larger than the limit of {_MAX_INNER_ROWS:,} rows in inner lists."
            raise SpileError("too_large", f"{message} Expand less, or ask for fewer rows.")
        level = listed + [value for value in values if value.__class__ is dict]


def unreadable_response(reason: str) -> SpileError:
    """Return the error for a response that is not OData."""
    return SpileError("backend_error", f"The service's answer cannot be read as OData: {reason}.")


def _first(container: dict[str, Any], *names: str) -> Any:
    for name in names:
        if name in container:
            return container[name]
    return None


def read_page(body: bytes, model: Model | None = None) -> ResponsePage:
    """Read a list of rows. With a model Atom is read too, which some V2 services always send."""
    document = _parse_body(body, model)
    container = document.get("d", document)
    if isinstance(container, list):
        container = {"results": container}
    elif isinstance(container, dict) and "__metadata" in container:  # how CAP's V2 adapter lists a singleton
        container = {"results": [container]}
    rows = _first(container, "value", "results") if isinstance(container, dict) else None
    if not isinstance(rows, list) or any(row.__class__ is not dict for row in rows):
        raise unreadable_response("it holds no list of rows")
    _check_inner_rows(body, rows)
    count = str(_first(container, "@odata.count", "__count", "odata.count", "@count"))
    if "__delta" in container:
        rows = [row for row in rows if "$deletedEntity" not in str(row.get("@odata.context"))]
    return ResponsePage(
        rows, int(count) if count.isdecimal() and len(count) < 19 else None, _next_link(container)
    )


def _next_link(container: Any) -> str | None:
    link = _first(container, *_NEXT_LINK) if isinstance(container, dict) else None
    return str(link) if link else None


def read_row(body: bytes, model: Model, row_type: StructuredType) -> RawRow | None:
    """Read the answer to a request for one row. None if it has no fields, or is an empty list."""
    if not body.strip():
        return None
    row = _parse_body(body, model)
    _check_inner_rows(body, [row])
    fields = {*row_type.properties, *row_type.navigations, *row_type.withheld}
    for wrapper in ("d", "results", "value"):
        if _data_names(row) == [wrapper] and wrapper not in fields:
            inner = row[wrapper]
            if isinstance(inner, list) and len(inner) <= 1:
                inner = inner[0] if inner else None
            if inner is None:
                return None
            if not isinstance(inner, dict):
                raise unreadable_response("it holds no single row")
            row = inner
    return check_row_fields(row_type, row) if _data_names(row) else None


def _data_names(container: dict[str, Any]) -> list[str]:
    """The names that are not the protocol's own."""
    return [name for name in container if "@" not in name and not name.startswith(("__", "odata."))]


def check_row_fields(row_type: StructuredType, raw: RawRow) -> RawRow:
    """Return `raw` if it has a field of the type. Other JSON, such as a proxy's notice, is no row."""
    known = {*row_type.properties, *row_type.navigations, *row_type.withheld, "__metadata"}
    if raw and not any(name in known or "@" in name or name.startswith("odata.") for name in raw):
        raise unreadable_response("it holds none of the row's fields")
    return raw


def raw_etag(row: RawRow) -> str | None:
    """Return the ETag that a row carries in its body."""
    metadata = row.get("__metadata")
    etag = metadata.get("etag") if isinstance(metadata, dict) else _first(row, *_ETAG)
    return etag if isinstance(etag, str) else None


def raw_result(model: Model, operation: Operation, body: bytes) -> tuple[Any, str | None]:
    """Return an operation's result without its envelope, and the link to the rest of a list."""
    returns = operation.returns
    if returns is None or not body.strip():
        return None, None
    result: Any = _parse_body(body, model)
    _check_inner_rows(body, [result])
    next_link = _next_link(result.get("d", result))
    single_row = returns.type in model.types and not returns.collection
    if "d" not in result or model.version == 4:
        return (result if single_row else result.get("value")), next_link
    result = result["d"]
    own = model.types[returns.type].properties if single_row else {}
    # V2 wraps a list in `results`, and anything but an entity in a name, mostly the operation's.
    while isinstance(result, dict) and (names := result.keys() - {"__metadata", "__count", "__next"}):
        name = next(iter(names))
        if len(names) > 1 or name in own or (single_row and not isinstance(result[name], dict | None)):
            break
        result = result[name]
    return result, next_link
