"""The note on a join that misses rows because one set pads its numbers with zeros and the other does not."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from sqlglot import exp

from spile.errors import SpileError
from spile.odata.read.asked_conditions import apply_conditions
from spile.sql import lineage
from spile.sql.column_types import field_at, quote
from spile.sql.engine.pool import Engine
from spile.sql.lineage import Node
from spile.sql.pushdown.comparisons import MAX_PADDED_LENGTH
from spile.sql.statement import Statement
from spile.sql.tables import SetTable, SqlColumn

_KEYS_TO_TRY = 5
_USUAL_WIDTHS = (6, 8, 10, 12, 18)  # of SAP's numbers, for a field that states no length


class JoinedColumn(NamedTuple):
    """A text column of a loaded table."""

    table: str
    key: str

    def column(self, statement: Statement) -> SqlColumn:
        return statement.tables[self.table].used[self.key]

    def label(self, statement: Statement) -> str:
        return f"{statement.tables[self.table].label}.{self.column(statement).name}"

    @property
    def values(self) -> str:
        return f"SELECT DISTINCT {quote(self.key)} AS v FROM {quote(self.table)}"


async def padding_notes(statement: Statement, engine: Engine) -> list[str]:
    """A note for each pair of joined columns that spell the same number differently."""
    notes = []
    for one, other in dict.fromkeys(_joined_columns(statement)):
        if found := await _spellings(statement, engine, one, other):
            first, second = one.column(statement).name, other.column(statement).name
            notes.append(
                f"The join misses rows because of leading zeros: {one.label(statement)} has {found[0]!r} "
                f"where {other.label(statement)} has {found[1]!r}. "
                f"Compare ltrim({first}, '0') = ltrim({second}, '0')."
            )
    return notes


def compared_pairs(tree: Node) -> Iterator[tuple[Node, Node]]:
    """The pairs of expressions that a statement tests for equality, also by IN, EXCEPT and INTERSECT."""
    for node in tree.find_all(exp.EQ, exp.NullSafeEQ, exp.In, exp.Except, exp.Intersect):
        if isinstance(node, exp.SetOperation):
            for index in range(len(lineage.output_names(node))):
                left, right = (lineage.outputs(side, index) for side in (node.left, node.right))
                yield from zip(left, right, strict=False)
        elif query := node.args.get("query"):
            parts = node.this.expressions if isinstance(node.this, exp.Tuple) else [node.this]
            for index, part in enumerate(parts):
                yield from ((part, output) for output in lineage.outputs(query, index))
        elif node.expression:
            yield node.this, node.expression


def _joined_columns(statement: Statement) -> Iterator[tuple[JoinedColumn, JoinedColumn]]:
    def texts(node: Node) -> list[JoinedColumn]:
        found = ((item.name, statement.table_of(item), name) for item, name in lineage.stored_columns(node))
        return [
            JoinedColumn(own, name)
            for own, table, name in found
            if table and name in table.used and table.used[name].type == "VARCHAR"
        ]

    if len(statement.tables) < 2:
        return
    for left, right in compared_pairs(statement.tree):
        if others := texts(right):
            pairs = product(texts(left), others)
            yield from (
                (min(one, other), max(one, other)) for one, other in pairs if one.table != other.table
            )


async def _spellings(
    statement: Statement, engine: Engine, one: JoinedColumn, other: JoinedColumn
) -> tuple[str, str] | None:
    """A number as each column spells it, if neither has the other's spelling."""
    counts = ", ".join(f"(SELECT count(*) FROM {quote(each.table)})" for each in (one, other))
    padded = (
        f"EXISTS (FROM {quote(each.table)} WHERE {quote(each.key)} LIKE '0_%')" for each in (one, other)
    )
    [[own_rows, other_rows, is_padded]] = await engine.rows(f"SELECT {counts}, {' OR '.join(padded)}")
    if own_rows and not other_rows:
        return await _ask_service(statement, engine, one, other)
    if other_rows and not own_rows:
        found = await _ask_service(statement, engine, other, one)
        return found and (found[1], found[0])
    if not is_padded:
        return None
    rows = await engine.rows(
        f"SELECT a.v, b.v FROM ({one.values} EXCEPT {other.values}) a "
        f"JOIN ({other.values} EXCEPT {one.values}) b ON ltrim(a.v, '0') = ltrim(b.v, '0') "
        "WHERE regexp_full_match(a.v, '0*[1-9][0-9]*') ORDER BY 1 LIMIT 1"
    )
    return (rows[0][0], rows[0][1]) if rows else None


async def _ask_service(
    statement: Statement, engine: Engine, read: JoinedColumn, empty: JoinedColumn
) -> tuple[str, str] | None:
    """Ask for one row by other spellings of some keys. A set that is read by a list of keys shows none."""
    table, path = statement.tables[empty.table], empty.column(statement).path
    if not isinstance(table, SetTable) or len(path) != 1 or not path[0].filterable:
        return None
    numbers = (
        f"FROM ({read.values}) WHERE regexp_full_match(v, '0*[1-9][0-9]*') ORDER BY v LIMIT {_KEYS_TO_TRY}"
    )
    field = field_at(path)
    widths = (
        (0, field.max_length)
        if field.max_length and field.max_length <= MAX_PADDED_LENGTH
        else (0, *_USUAL_WIDTHS)
    )
    spellings = {
        spelling: key
        for [key] in await engine.rows(numbers)
        for width in widths
        if (spelling := key.lstrip("0").zfill(width)) != key
        and len(spelling) <= (field.max_length or MAX_PADDED_LENGTH)
    }
    if not spellings:
        return None
    source = table.open_source()
    try:
        wanted = " or ".join(f"{field.name} eq '{each}'" for each in spellings)
        apply_conditions(source, table.location, wanted, "", False, parameters=table.parameters)
        page = await source.page(
            {**source.conditions(), **source.paging_options(0, 1), "$select": field.name}
        )
    except SpileError:
        return None  # the answer stands without the note
    found = next((value for row in page.rows if (value := row.get(field.name)) in spellings), None)
    return (spellings[found], found) if found else None
