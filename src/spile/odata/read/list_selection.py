"""The fields that a query shows, remembered by the query's shape, as agents repeat one with other values."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from spile.odata.model import ACTIVE
from spile.odata.paths import Scope, path_text
from spile.odata.read.default_columns import default_fields
from spile.odata.read.ordering import Sort
from spile.odata.read.source import RowSource
from spile.odata.selection import Selection, plain_fields, select

_MAX_SHAPES = 64  # for each model


@dataclass(slots=True)
class ListFields:
    """The arguments of a query that choose its fields."""

    select: Sequence[str]
    expand: Sequence[str]
    all_by_default: bool  # a wide set is not narrowed to its default columns
    with_drafts: bool


def list_selection(source: RowSource, fields: ListFields, sorts: Sequence[Sort]) -> Selection:
    """The selection of a query, which other calls may share. Its notes are added to the source's."""
    scope = source.scope
    filtered = tuple(map(path_text, source.filter.paths())) if source.filter else ()
    sorted_by = tuple(path_text(sort.path) for sort in sorts)
    rows = scope.entity_set.name, scope.type.name, scope.prefix
    asked = tuple(fields.select), tuple(fields.expand), fields.all_by_default, fields.with_drafts
    shape = rows, asked, filtered, sorted_by
    known: LRUCache[Hashable, tuple[Selection, list[str]]] | None
    if (known := scope.model.derived_facts.get("list selections")) is None:
        known = scope.model.derived_facts["list selections"] = LRUCache(_MAX_SHAPES)
    if (found := known.get(shape)) is None:
        found = known[shape] = _select(scope, fields, sorts, (*filtered, *sorted_by))
    selection, notes = found
    source.notes += notes
    return selection


def _select(
    scope: Scope, fields: ListFields, sorts: Sequence[Sort], wanted: Collection[str]
) -> tuple[Selection, list[str]]:
    notes: list[str] = []

    def fill(level: Selection) -> None:
        _default_columns(level, () if level.step else wanted, notes)

    selection = select(
        scope, fields.select, fields.expand, Selection.add_all_fields if fields.all_by_default else fill
    )
    if fields.with_drafts and ACTIVE in scope.type.keys:
        for name in scope.type.keys:
            if name in scope.type.properties and (name == ACTIVE or not fields.select):
                selection.add((scope.step(name),))
    if scope.type.semantics == "aggregate":
        for sort in sorts:  # the service sorts only by what is selected
            selection.add(sort.path)
        notes.append("This set is analytical: its measures are totals per combination of the other columns.")
    return selection, notes


def _default_columns(level: Selection, wanted: Collection[str], notes: list[str]) -> None:
    fields = default_fields(level.scope, wanted)
    if not (others := len(plain_fields(level.scope)) - len(fields)):
        level.add_all_fields()
        return
    level.add_fields(fields)
    wildcard = f"{level.step.field}/*" if level.step else "*"
    notes.append(
        f"{level.scope.entity_set.name} has {others} more fields; name them in select, or use {wildcard}."
    )
