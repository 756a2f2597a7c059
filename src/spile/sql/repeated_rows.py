"""The pass that notes a total whose values a join has repeated, such as an order's amount for each item."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from sqlglot import exp

from spile.sql import lineage
from spile.sql.expressions import Build, call, is_nonzero
from spile.sql.helper_columns import HelperColumns
from spile.sql.lineage import (
    Node,
    Origin,
    as_group_key,
    called_function,
    first_argument,
    group_keys,
    is_plain_aggregate,
    with_clauses_of,
)
from spile.sql.pushdown.needs import conjuncts
from spile.sql.rates import RateFinder
from spile.sql.runtime_checks import RuntimeChecks
from spile.sql.statement import Statement, sources_of
from spile.sql.tables import SetTable, fold


class SourceRow(NamedTuple):
    """The row, or the rows together, from which a value comes."""

    field: str
    identity: Build  # an expression that is equal for two values only if they come from the same rows
    is_joined: bool


def check_repeats(
    nodes: Sequence[Node], rates: RateFinder, helpers: HelperColumns, checks: RuntimeChecks
) -> None:
    """Add a check to each sum or average among a statement's nodes that follows a join."""
    if not any(isinstance(node, exp.Join) for node in nodes):
        return
    rows = _SourceRows(rates, helpers)
    for node in nodes:
        is_total = called_function(node) in lineage.SUMS_AND_AVERAGES
        if not is_total or lineage.is_pivoted(node) or isinstance(node.this, exp.Distinct):
            continue
        for term in _terms(first_argument(node)):
            if (row := rows.of(term)) and row.is_joined:
                counted = (row.identity(), exp.Distinct(expressions=[row.identity()]))
                values, distinct = (
                    with_clauses_of(node, exp.Count(this=each), is_nonzero(term)) for each in counted
                )
                note = (
                    f"A join repeats rows, so the sum or average of {row.field} counts some values more than "
                    "once. To count each once, total the other side in a subquery first, or use EXISTS."
                )
                checks.add(lineage.whole_call(node), exp.GT(this=values, expression=distinct), note)


def _terms(node: Node) -> list[Node]:
    node = node.unnest() if isinstance(node, exp.Paren) else node
    return _terms(node.left) + _terms(node.right) if isinstance(node, (exp.Add, exp.Sub)) else [node]


def _together(builds: list[Build]) -> Node:
    return call("hash", *(build() for build in builds))


def _may_repeat(statement: Statement, item: Node) -> bool:
    """Whether a join may repeat an item's rows. It cannot if each other set is joined by its whole key."""
    select = item.parent_select
    settled = {item.alias}
    others = [each for each in sources_of(select) if each is not item] if select else []
    while to_one := [each for each in others if _is_joined_by_key(statement, each, settled)]:
        settled.update(each.alias for each in to_one)
        others = [each for each in others if each.alias not in settled]
    return bool(others)


def _is_joined_by_key(statement: Statement, item: Node, settled: set[str]) -> bool:
    table, select = statement.table_of(item), item.parent_select
    if not isinstance(table, SetTable) or not select or item.alias_column_names:
        return False
    joins = [each for each in select.args.get("joins") or () if not each.side or each.this is item]
    terms = [term for each in joins for term in conjuncts(each.args.get("on")) if isinstance(term, exp.EQ)]
    equated = {
        own.name
        for term in terms
        for own, other in ((term.left, term.right), (term.right, term.left))
        if isinstance(own, exp.Column) and isinstance(other, exp.Column)
        if own.table == item.alias and other.table in settled
    }
    keys = {fold(name) for name in table.scope.type.keys}
    return bool(keys) and keys <= equated


class _SourceRows:
    """The tracer of the rows from which each value of a statement comes."""

    def __init__(self, rates: RateFinder, helpers: HelperColumns) -> None:
        self._statement = rates.statement
        self._rates = rates
        self._helpers = helpers
        self._known: dict[int, SourceRow | None] = {}

    def of(self, node: Node) -> SourceRow | None:
        if id(node) not in self._known:
            self._known[id(node)] = None  # a recursive CTE leads back here
            self._known[id(node)] = self._trace(node)
        return self._known[id(node)]

    def _trace(self, node: Node) -> SourceRow | None:
        if key := as_group_key(node, node.parent_select):
            row = self.of(key)
            return row and row._replace(identity=lambda: exp.Min(this=row.identity()))
        if isinstance(node, exp.Column):
            origin = lineage.origin_of(node)
            return self._of_column(node, origin) if origin else None
        if is_plain_aggregate(node) and node.parent_select:
            keys: list[Build] = [each.copy for each in group_keys(node.parent_select)]
            return SourceRow(
                first_argument(node).output_name or "a count", partial(_together, keys or [exp.true]), False
            )
        operands = [each for each in self._operands(node) if each.find(exp.Column, exp.Star)]
        rows = [row for each in operands if (row := self.of(each))]
        if not rows or len(rows) < len(operands):
            return None
        identity = rows[0].identity if len(rows) == 1 else partial(_together, [row.identity for row in rows])
        return SourceRow(rows[0].field, identity, any(row.is_joined for row in rows))

    def _operands(self, node: Node) -> list[Node]:
        """The parts whose rows make a value a new one. A second rate for the same amount does not."""
        if isinstance(node, (exp.Mul, exp.Div)):
            for value, factor in ((node.left, node.right), (node.right, node.left)):
                if value.find(exp.Column) and self._rates.converting(factor, value):
                    return [value]
        if isinstance(node, (exp.Add, exp.Sub, exp.Mul, exp.Div)):
            return [node.left, node.right]
        if isinstance(node, (exp.Cast, *lineage.ROUNDINGS)):
            return [node.this]
        return [operand] if (operand := lineage.passed_through(node)) else lineage.alternatives(node)

    def _of_column(self, column: exp.Column, origin: Origin) -> SourceRow | None:
        is_joined = _may_repeat(self._statement, origin.item)
        if origin.position is None:
            table = self._statement.table_of(origin.item)
            if not table or "rowid" in table.used or column.name not in table.columns:
                return None
            rowid = partial(exp.column, "rowid", origin.item.alias, quoted=True)
            return SourceRow(table.columns[column.name].name, partial(_together, [rowid]), is_joined)
        found = [(output, row) for output in origin.outputs() if (row := self.of(output))]
        if not found or not HelperColumns.can_carry(origin.relation):
            return None
        builds: list[tuple[Node, Build]] = [
            (output, partial(_together, [partial(exp.Literal.number, branch), row.identity]))
            for branch, (output, row) in enumerate(found)
        ]
        is_joined = is_joined or any(row.is_joined for _, row in found)
        return SourceRow(column.name, partial(self._helpers.carry, origin, builds), is_joined)
