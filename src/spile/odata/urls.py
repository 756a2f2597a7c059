"""Entity keys, and the URLs of rows, attachments and queries."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from spile.errors import SpileError, match_name, nearest
from spile.odata import edm
from spile.odata.model import ACTIVE, MEDIA, Model, Property
from spile.odata.paths import Scope
from spile.util.text import split_top_level

Key = dict[str, Any]

_NULL_GUID = "00000000-0000-0000-0000-000000000000"
_ASSIGNMENT = re.compile(r"(\w+)\s*=\s*(.*)", re.DOTALL)
_UNESCAPED_IN_QUERY = "'(),/:$*"
_QUOTED = re.compile(r"[\w.]*'((?:[^']|'')*)'", re.DOTALL)


def parse_key(scope: Scope, raw: Any) -> Key:
    """Read a key given as a value, an object or `A=1,B='x'`.

    On a set with drafts, the key means the active row unless it says otherwise.
    """
    name = scope.entity_set.name
    if scope.entity_set.singleton:
        return {}
    fields = key_fields(scope)
    defaults = {each.name: value for each in fields if (value := _draft_default(scope, each)) is not None}
    needed = [each for each in fields if each.name not in defaults]
    needed_names = ", ".join(each.name for each in needed)
    if not isinstance(raw, dict):
        raw = _parse_assignments(raw, fields) or (_single_field_key(needed, raw) if raw is not None else {})
    key = defaults | coerce_named_values(scope.model, fields, raw, f"the key of {name}", "key")
    if missing := [each.name for each in needed if key.get(each.name) is None]:
        raise SpileError(
            "invalid_argument",
            f"key must name {needed_names} of {name}" + (", as a JSON object." if len(needed) > 1 else "."),
            target="key",
            valid_options=missing,
        )
    return {each.name: key[each.name] for each in fields}


def key_fields(scope: Scope) -> list[Property]:
    """Return the key properties, or raise if a row cannot be addressed by them."""
    if withheld := [name for name in scope.type.keys if name in scope.type.withheld]:
        raise SpileError(
            "redacted_field",
            f"The key of {scope.entity_set.name} includes {withheld[0]}, which is withheld, so a row cannot "
            "be addressed. Use query_entity with a filter on other fields.",
            target=withheld[0],
        )
    if not scope.type.keys or not set(scope.type.keys) <= scope.type.properties.keys():
        message = f"{scope.entity_set.name} has no key of plain fields; use query_entity with a filter."
        raise SpileError("unsupported", message, target="key")
    return [scope.type.properties[name] for name in scope.type.keys]


def _draft_default(scope: Scope, field: Property) -> Any:
    if ACTIVE not in scope.type.keys:
        return None
    return {ACTIVE: True, "DraftUUID": _NULL_GUID}.get(field.name)


def _single_field_key(needed: list[Property], raw: Any) -> Key:
    if len(needed) != 1:
        return {}
    # Quotes may be part of a string key, but can only be a literal's around any other type.
    quoted = needed[0].type != "Edm.String" and isinstance(raw, str)
    return {needed[0].name: _unquoted(raw) if quoted else raw}


def _parse_assignments(raw: Any, fields: list[Property]) -> Key | None:
    """Read `(A=1,B='x')` as URLs spell it. Never for a key of one field, whose value may look like that."""
    if not isinstance(raw, str) or len(fields) == 1:
        return None
    text = raw.strip()
    text = text[1:-1] if text.startswith("(") and text.endswith(")") else text
    parts = [_ASSIGNMENT.fullmatch(part) for part in split_top_level(text)]
    names = [each.name for each in fields]
    given = {found[1]: _unquoted(found[2]) for found in parts if found and match_name(found[1], names)}
    return given if len(given) == len(parts) else None


def _unquoted(text: str) -> str:
    found = _QUOTED.fullmatch(text.strip())
    return found[1].replace("''", "'") if found else text


def coerce_named_values(
    model: Model, fields: Iterable[Property], given: Mapping[str, Any], owner: str, argument: str
) -> dict[str, Any]:
    """Return `given` as canonical values under the fields' declared names."""
    named = match_fields(fields, given, argument, lambda name: f"{name} is not part of {owner}.")
    return {field.name: edm.coerce(model, field, value) for field, value in named if value is not None}


def match_fields(
    fields: Iterable[Property], given: Mapping[str, Any], argument: str, unknown: Callable[[str], str]
) -> Iterator[tuple[Property, Any]]:
    """Pair each given value with the field that it names. `unknown` words the error for any other name."""
    by_name = {each.name: each for each in fields}
    for given_name, value in given.items():
        if (name := match_name(given_name, by_name)) is None:
            message, options = unknown(repr(given_name[:100])), nearest(given_name, by_name)
            raise SpileError("invalid_argument", message, target=argument, valid_options=options)
        yield by_name[name], value


def url_segment(text: str) -> str:
    """Percent-encode one segment of a URL path."""
    return quote(text, safe="'")


def format_assignments(model: Model, fields: Iterable[Property], values: Mapping[str, Any]) -> str:
    """Return `(A=1,B='x')` for a URL, percent-encoded."""
    pairs = (f"{url_segment(f.name)}={url_segment(edm.literal(model, f, values[f.name]))}" for f in fields)
    return f"({','.join(pairs)})"


def key_predicate(scope: Scope, key: Key) -> str:
    """Return the parenthesised key that follows a set's name in a URL; empty for a singleton."""
    if scope.entity_set.singleton:
        return ""
    # A withheld key field is named only by the undo journal, which works on the full model.
    fields = key_fields(scope)
    if len(fields) == 1:
        return f"({url_segment(edm.literal(scope.model, fields[0], key[fields[0].name]))})"
    return format_assignments(scope.model, fields, key)


def row_address(scope: Scope, key: Key) -> str:
    """Return a row's URL, relative to the service root."""
    return url_segment(scope.entity_set.name) + key_predicate(scope, key)


def attachment_address(row: str, name: str) -> str:
    """Return the URL of a row's media resource, or of one of its stream properties."""
    return f"{row}/{MEDIA if name == MEDIA else url_segment(name)}"


def key_label(scope: Scope, key: Key) -> str:
    """Return a row's name for people: `Orders(1)` or `Items(order=1,pos=10)`."""
    shown = {name: value for name, value in key.items() if not _is_draft_default(scope, name, value)}
    values = [repr(value) if isinstance(value, str) else str(value).lower() for value in shown.values()]
    inner = values[0] if len(values) == 1 else ",".join(map("{}={}".format, shown, values))
    return f"{scope.entity_set.name}({inner})" if values else scope.entity_set.name


def _is_draft_default(scope: Scope, name: str, value: Any) -> bool:
    field = scope.type.properties.get(name)
    return field is not None and value is not None and _draft_default(scope, field) == value


def query_string(options: Mapping[str, str]) -> str:
    """Encode query options. A space is `%20` and a plus `%2B`, as services do not read form encoding."""
    return f"?{'&'.join(map(_query_option, options, options.values()))}" if options else ""


@lru_cache(maxsize=256)  # most options of a request are those of the one before
def _query_option(name: str, value: str) -> str:
    return f"{quote(name, safe='$@')}={quote(value, safe=_UNESCAPED_IN_QUERY)}"
