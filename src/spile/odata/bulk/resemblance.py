"""How much a file resembles an export, by which one is recognised that has lost its ID and its name."""

from collections import Counter
from dataclasses import replace
from typing import Any

from spile.errors import SpileError
from spile.odata.bulk.columns import ColumnMatcher, TargetField
from spile.odata.bulk.items import SourceTable, read_rows
from spile.odata.model import Model
from spile.odata.write.rows import comparable_key


def shared_cells(table: SourceTable, exported: SourceTable, matcher: ColumnMatcher, model: Model) -> int:
    """The number of cells that are as exported, in the row of the same key.

    It is 0 unless half of some column is so. Columns go by their field, whatever their heading or place.
    """

    def plain(target: TargetField, value: Any) -> Any:
        key = (
            repr(value)
            if isinstance(value, list | dict)
            else comparable_key(model, matcher.properties[target], value)
        )
        return key.lstrip("0") if isinstance(key, str) else key

    def cells(source: SourceTable) -> set[tuple[TargetField, frozenset[Any], Any]]:
        found = set()
        for row in read_rows(replace(source, exported=exported), matcher, model)[1]:
            values = {target: plain(target, value) for target, value in row.values.items()}
            if key := frozenset(each for each in values.items() if each[0].is_key):
                found |= {(target, key, value) for target, value in values.items() if not target.is_key}
        return found

    try:
        own, before = cells(table), cells(exported)
    except SpileError:  # a heading that neither the set nor the export has
        return 0
    filled, shared = (Counter(target for target, _, _ in each) for each in (own, own & before))
    return shared.total() if any(2 * shared[target] >= count for target, count in filled.items()) else 0
