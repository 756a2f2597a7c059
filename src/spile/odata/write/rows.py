"""Rows as the backend holds them, and which rows are parts of which."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spile.odata import edm
from spile.odata.edm.table import Convert
from spile.odata.model import ACTIVE, Model, Navigation, Property, StructuredType
from spile.odata.paths import Scope
from spile.odata.responses.payload import RawRow, raw_etag
from spile.odata.selection import MAX_EXPAND_DEPTH, select
from spile.odata.urls import Key
from spile.odata.write.comparison import canonical_text, to_comparable_key
from spile.util.jsonio import as_list

MAX_SMALL_ROW_FIELDS = 30  # of a wider row, an answer shows only the fields involved
_MAX_EXPAND_PATHS = 40
_AUDIT_FIELD = re.compile(
    r"(?:last_?)?(?:created?|creation|modified|changed?|updated?)(?:_?(?:at|on|by|date|time|user))+", re.I
)

RowId = tuple[Any, ...] | None  # unique within a service; None for a draft or an incomplete key
ExpandTree = Mapping[str, "ExpandTree"]  # the navigations that a read expands


@dataclass(slots=True)
class BackendRow:
    """A row as read from the backend, with its redacted fields and its expanded children."""

    scope: Scope
    key: Key
    values: dict[str, Any]
    etag: str | None
    raw: RawRow
    id: RowId
    nested: dict[str, list["BackendRow"]] = field(default_factory=dict)  # only lists that came complete
    untranslated: dict[str, Any] = field(default_factory=dict)  # the stored text of localized fields
    _index: dict[str, dict[tuple[Any, ...], "BackendRow"]] = field(default_factory=dict)

    def child(self, name: str, identity: tuple[Any, ...]) -> "BackendRow | None":
        """The child under a navigation that has this `row_identity`."""
        if name not in self._index:
            self._index[name] = {row_identity(row.scope, row.key): row for row in self.nested.get(name, ())}
        return self._index[name].get(identity)

    def walk(self) -> Iterator["BackendRow"]:
        """This row and all rows nested in it."""
        yield self
        for rows in self.nested.values():
            for row in rows:
                yield from row.walk()

    def to_dict(self) -> dict[str, Any]:
        """The row's values, with its children nested under their navigations."""
        return self.values | {name: [row.to_dict() for row in rows] for name, rows in self.nested.items()}


def is_audit_field(scope: Scope, name: str) -> bool:
    """Whether a field only says who changed a row and when. An editable one must match by its whole name."""
    prop, etag_fields = scope.type.properties.get(name), scope.entity_set.etag_fields
    if prop and not prop.updatable:
        return name in etag_fields or bool(_AUDIT_FIELD.search(name))
    return etag_fields == (name,) or bool(_AUDIT_FIELD.fullmatch(name))


def filled_fields(scope: Scope, values: Mapping[str, Any]) -> dict[str, Any]:
    """The key and the non-empty fields without audit fields, as an answer shows a row new to the caller."""
    return {
        name: value
        for name, value in values.items()
        if name in scope.type.keys or not (value in (None, "", []) or is_audit_field(scope, name))
    }


def returns_stored_row(model: Model) -> bool:
    """False for Gateway's V2, which answers a write with what the service's code returned."""
    return model.version == 4 or model.dialect.v2_create_returns_stored_row


def expand_tree(paths: list[str]) -> ExpandTree:
    """Paths such as `items/notes` as nested mappings."""
    tree: dict[str, Any] = {}
    for path in paths:
        level = tree
        for name in path.split("/"):
            level = level.setdefault(name, {})
    return tree


def row_id_of(scope: Scope, key: Key, parent: RowId = None) -> RowId:
    """The ID that tells a row from all others in its service; None for a draft or an incomplete key."""
    name, own = scope.entity_set.name, row_identity(scope, key)
    if scope.entity_set.singleton:
        return (name,)
    if not own or None in own or key.get(ACTIVE) is False:
        return None
    if "/" in name:  # a contained row's key holds only within its parent
        return parent and (name, own, parent)
    return name, own


def decode_rows(scope: Scope, raws: list[RawRow], tree: ExpandTree, parent: RowId = None) -> list[BackendRow]:
    """Decode raw rows, and their children under the navigations in `tree`."""
    decode, keyed = select(scope).decode, ((raw, key_of(scope, raw)) for raw in raws)
    rows = [
        BackendRow(scope, key, decode(raw), raw_etag(raw), raw, row_id_of(scope, key, parent))
        for raw, key in keyed
    ]
    for name, deeper in tree.items() if rows else ():
        child = child_scope(scope, name)
        for row in rows:
            if (found := expanded_rows(row.raw, name)) is not None:
                row.nested[name] = sorted(decode_rows(child, found, deeper, row.id), key=_stable_order)
    return rows


def _stable_order(row: BackendRow) -> list[tuple[int, str]]:
    """A sort key. A service need not keep its order, and two plans of one change must be equal."""
    return [(len(text), text) for text in map(str, row.key.values())]


def expanded_rows(raw: RawRow, name: str) -> list[RawRow] | None:
    """The rows under a navigation; None when the service sent none of them, or only a first page."""
    if name not in raw or f"{name}@odata.nextLink" in raw:
        return None
    value = raw[name]
    if not isinstance(value, dict):
        return value or []
    if "__deferred" in value or "__next" in value:
        return None
    return value["results"] if isinstance(value.get("results"), list) else [value]


def link_text(target: Scope, raw: RawRow, name: str) -> str | None:
    """The keys of the rows under a navigation as a text to compare; None if they did not all come."""
    if (rows := expanded_rows(raw, name)) is None:
        return None
    identities = [row_identity(target, key_of(target, each)) for each in rows]
    return None if any(None in each for each in identities) else canonical_text(identities)


def key_of(scope: Scope, raw: RawRow) -> Key:
    """The decoded key fields that a raw row holds."""
    key = {}
    for name, decode in _key_fields(scope).decoders:
        if (value := raw.get(name)) is not None:
            key[name] = decode(value) if decode else value
    return key


def row_identity(scope: Scope, values: Mapping[str, Any]) -> tuple[Any, ...]:
    """The comparable key values that tell a row from its siblings, however its key is spelled."""
    return tuple([comparable(values.get(name)) for name, comparable in _key_fields(scope).identifying])


class _KeyFields(NamedTuple):
    """The key fields of a type with their conversions, which are looked up once and not for each row."""

    decoders: list[tuple[str, Convert | None]]
    identifying: list[tuple[str, Convert]]


def _key_fields(scope: Scope) -> _KeyFields:
    model, fields, fact = scope.model, scope.type.properties, ("key fields", scope.type.name)
    found: _KeyFields | None = model.derived_facts.get(fact)
    if found is None:
        identifying = [name for name in identifying_keys(scope.type) if name in fields]
        found = model.derived_facts[fact] = _KeyFields(
            [(name, edm.decoder(model, fields[name])) for name in scope.type.keys if name in fields],
            [(name, to_comparable_key(model, fields[name])) for name in identifying],
        )
    return found


def project(model: Model, type_name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values of only the fields that this model has. With the visible model, nothing redacted is left."""
    fields = model.types[type_name].properties
    return {name: _projected(model, fields[name], value) for name, value in values.items() if name in fields}


def _projected(model: Model, prop: Property, value: Any) -> Any:
    if isinstance(value, list):
        return [_projected(model, prop, each) for each in value]
    if not isinstance(value, dict):
        return value
    if prop.type in model.types:
        return project(model, prop.type, value)
    return {name: _projected(model, prop, each) for name, each in value.items() if not model.withholds(name)}


def field_paths(values: Mapping[str, Any]) -> tuple[str, ...]:
    """The fields' names as policy rules spell them: `address/city` for a field within a complex value."""
    paths: list[str] = []
    for name, value in values.items():
        nested = [each for each in as_list(value) if isinstance(each, dict)]
        paths += [f"{name}/{inner}" for each in nested for inner in field_paths(each)] or [name]
    return tuple(dict.fromkeys(paths))


def deep_merge(old: Any, new: Any) -> Any:
    """`new` laid over `old`, field by field within complex values."""
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    return old | {name: deep_merge(old.get(name), value) for name, value in new.items()}


def child_scope(scope: Scope, name: str) -> Scope:
    """The scope of the rows behind a navigation."""
    return scope.step(name).inner()


def identifying_keys(row_type: StructuredType) -> list[str]:
    """The key fields that a row shares with its draft."""
    if ACTIVE not in row_type.keys:
        return list(row_type.keys)
    return [name for name in row_type.keys if name not in (ACTIVE, "DraftUUID")] or ["DraftUUID"]


def _is_declared_part(navigation: Navigation) -> bool:
    return navigation.composition or navigation.contained


def is_part(scope: Scope, navigation: Navigation) -> bool:
    """Whether the rows behind a navigation are parts of this one.

    Most S/4HANA APIs declare no compositions. There a part is known by a key that extends its parent's.
    """
    if navigation.bookkeeping:
        return False
    if _is_declared_part(navigation):
        return True
    if scope.model.dialect.declares_compositions or not navigation.collection:
        return False
    own = set(identifying_keys(scope.type))
    return bool(own) and own < set(identifying_keys(scope.model.types[navigation.type]))


def part_navigations(scope: Scope) -> list[str]:
    """The names of the navigations that lead to a row's parts."""
    return [name for name, each in scope.type.navigations.items() if is_part(scope, each)]


def parent_navigation(scope: Scope, navigation: Navigation) -> Navigation | None:
    """The child's navigation to its parent."""
    candidates = scope.model.types[navigation.type].navigations
    if navigation.partner in candidates:
        return candidates[navigation.partner]
    found = [
        each
        for each in candidates.values()
        if each.type == scope.type.name and not (each.collection or each.bookkeeping or each is navigation)
    ]
    return found[0] if len(found) == 1 else None


def number_fields(scope: Scope) -> list[Property]:
    """The numeric fields that can be amounts, which keys and foreign keys cannot."""
    model, kind = scope.model, scope.type
    links = {each for link in kind.navigations.values() for each in foreign_keys(model, kind, link)}
    return [
        each
        for each in kind.properties.values()
        if not each.collection
        and edm.family(model, each) in edm.NUMBER_FAMILIES
        and each.name not in (*kind.keys, *links)
    ]


def foreign_keys(model: Model, row_type: StructuredType, navigation: Navigation) -> dict[str, str]:
    """A navigation's foreign key fields, each with the field of the target that it refers to.

    CAP's V2 leaves these out for targets with drafts, but names them by the same convention.
    """
    if navigation.constraints or navigation.collection or not model.dialect.foreign_keys_by_name:
        return navigation.constraints
    by_convention = {
        f"{navigation.name}_{key}": key for key in identifying_keys(model.types[navigation.type])
    }
    return by_convention if by_convention.keys() <= {*row_type.properties, *row_type.withheld} else {}


def inherited_fields(scope: Scope, navigation: Navigation) -> dict[str, str]:
    """The fields that a child takes from its parent, each with its name in the parent."""
    to_parent = parent_navigation(scope, navigation)
    declared = foreign_keys(scope.model, scope.model.types[navigation.type], to_parent) if to_parent else {}
    if declared and set(declared.values()) <= set(scope.type.keys):
        return declared
    if navigation.collection and navigation.constraints:
        return {other: own_field for own_field, other in navigation.constraints.items()}
    own, other = identifying_keys(scope.type), identifying_keys(scope.model.types[navigation.type])
    return {name: name for name in own} if set(own) < set(other) else {}


def part_paths(scope: Scope, names: Iterable[str]) -> list[str]:
    """The `$expand` paths of these navigations and the parts below them, as far as one read can expand."""
    paths: list[str] = []
    pending = deque((scope, name, name) for name in names)
    while pending and len(paths) < _MAX_EXPAND_PATHS:
        parent, name, path = pending.popleft()
        if name in parent.entity_set.non_expandable:
            continue
        paths.append(path)
        if path.count("/") + 1 < MAX_EXPAND_DEPTH:
            child = child_scope(parent, name)
            pending.extend((child, inner, f"{path}/{inner}") for inner in part_navigations(child))
    return paths


def part_sets(scope: Scope, name: str) -> Iterator[str]:
    """Every set that can hold rows at or below a navigation."""
    visited, pending = set(), [child_scope(scope, name)]
    while pending:
        child = pending.pop()
        yield child.entity_set.name
        if child.type.name not in visited:
            visited.add(child.type.name)
            pending += [child_scope(child, inner) for inner in part_navigations(child)]
