"""The comparison of a file with an export, which recognises a copy that has lost its ID and its name."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

from spile.errors import SpileError
from spile.odata.bulk.columns import ColumnMatcher, TargetField
from spile.odata.bulk.items import SourceTable, read_rows
from spile.odata.model import Model, Property
from spile.odata.write.comparison import comparable_key


class _KeyedCell(NamedTuple):
    """A cell by its field and its row's key, so that its heading and its place do not matter."""

    target: TargetField
    row_key: frozenset[tuple[TargetField, Any]]
    value: Any


def shared_cells(table: SourceTable, exported: SourceTable, matcher: ColumnMatcher, model: Model) -> int:
    """The number of the table's cells that are as exported, in the row of the same key.

    It is 0 unless that holds for at least half of the filled cells of some column.
    """
    try:
        own = _keyed_cells(replace(table, exported=exported), matcher, model)
        before = _keyed_cells(replace(exported, exported=exported), matcher, model)
    except SpileError:  # a heading that neither the set nor the export has
        return 0
    filled = Counter(cell.target for cell in own)
    shared = Counter(cell.target for cell in own & before)
    return shared.total() if any(2 * shared[target] >= count for target, count in filled.items()) else 0


def _keyed_cells(table: SourceTable, matcher: ColumnMatcher, model: Model) -> set[_KeyedCell]:
    """The filled cells besides the key, of the rows that have a key."""
    _, rows = read_rows(table, matcher, model)
    cells = set()
    for row in rows:
        values = {
            target: _comparable(model, matcher.properties[target], value)
            for target, value in row.values.items()
        }
        if key := frozenset((target, value) for target, value in values.items() if target.is_key):
            cells |= {_KeyedCell(target, key, value) for target, value in values.items() if not target.is_key}
    return cells


def _comparable(model: Model, field: Property, value: Any) -> Any:
    """A value in a hashable form, without the leading zeros that a spreadsheet program drops."""
    plain = repr(value) if isinstance(value, list | dict) else comparable_key(model, field, value)
    return plain.lstrip("0") if isinstance(plain, str) else plain
