"""The rows of sets that a result shows, whose versions are recorded so that a write cannot lose an update."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlglot import exp

from spile.core.result_set import Column, Row
from spile.odata.paths import Path
from spile.sql import lineage
from spile.sql.column_types import family_at, field_at
from spile.sql.statement import Statement
from spile.sql.tables import SetTable

# A value of another family may be rounded on its way through the engine, and would then seem changed.
_EXACT_FAMILIES = ("string", "enum", "integer", "boolean", "date", "guid")


class ShownFields(NamedTuple):
    """The columns of a result that show one row of a set unchanged."""

    table: SetTable
    positions: dict[str, int]  # by the field's name

    def values(self, columns: Sequence[Column], rows: Sequence[Row]) -> Iterator[dict[str, Any]]:
        shown_as = {name: columns[position].name for name, position in self.positions.items()}
        return ({name: row[column] for name, column in shown_as.items()} for row in rows)


def shown_fields(statement: Statement) -> list[ShownFields]:
    """The fields that each use of a set shows. Running a statement rewrites it, so this comes first."""
    select = lineage.unwrapped(statement.tree)
    # The subtotals of a ROLLUP or CUBE have nulls that no row has.
    if select.find(exp.Rollup, exp.Cube, exp.GroupingSets) or not isinstance(select, exp.Select):
        return []
    found: dict[tuple[str, int], ShownFields] = {}
    for position, output in enumerate(select.expressions if lineage.lists_outputs(select) else ()):
        table, column = statement.origin(output) or (None, None)
        if isinstance(table, SetTable) and column and not table.parameters and _is_exact(column.path):
            for item, _ in lineage.stored_columns(output):
                use = found.setdefault(
                    (output.unalias().unnest().text("table"), id(item)), ShownFields(table, {})
                )
                use.positions[field_at(column.path).name] = position
    return list(found.values())


def _is_exact(path: Path) -> bool:
    if len(path) != 1 or (field := field_at(path)).collection:
        return False
    return family_at(path) in _EXACT_FAMILIES or (family_at(path) == "decimal" and field.scale is not None)
