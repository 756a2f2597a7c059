"""PIVOT and UNPIVOT, whose cells are also spelt as plain queries so that the checks can follow them."""

from typing import NamedTuple

from sqlglot import exp

from spile.sql import lineage
from spile.sql.expressions import call, when
from spile.sql.helper_columns import PREFIX
from spile.sql.lineage import Node, columns_of, is_plain_aggregate
from spile.sql.statement import Statement, sources_of

_CELL = "stands for a cell"
_ROWS = f"{PREFIX}rows"


class PivotParts(NamedTuple):
    """A PIVOT or an UNPIVOT in either of its two spellings."""

    source: Node
    spread: list[Node]  # the terms after ON or FOR
    totals: list[Node]

    @classmethod
    def of(cls, pivot: exp.Pivot) -> "PivotParts":
        if pivot.this:
            return cls(pivot.this, pivot.expressions, pivot.args.get("using") or [])
        assert pivot.parent is not None
        return cls(pivot.parent, pivot.fields, [] if pivot.unpivot else pivot.expressions)

    @property
    def spread_keys(self) -> list[Node]:
        return [each.this if isinstance(each, exp.In) else each.unalias() for each in self.spread]

    def select(self, **clauses: object) -> exp.Select:
        """A SELECT from the rows that are pivoted."""
        select = exp.Select(**clauses)
        for column in select.find_all(exp.Column):
            column.set("table", exp.to_identifier(_ROWS))
        rows = self.source.copy()
        rows.set("pivots", None)
        names = [exp.to_identifier(each, quoted=True) for each in rows.alias_column_names]
        rows.set("alias", exp.TableAlias(this=exp.to_identifier(_ROWS), columns=names))
        select.set("from_", exp.From(this=rows))
        return select


def expose_pivots(statement: Statement, query: exp.Query) -> None:
    """Rewrite each pivot so that its cells are checked, and tie the cells that are added up to their rows."""
    pivots = list(query.find_all(exp.Pivot))
    columns = [each for each in query.find_all(exp.Column) if _is_added_up(each)] if pivots else []
    for pivot in pivots:
        _name_groups(statement, pivot)
    for column in columns:
        _tie_to_rows(statement, column)
    for pivot in pivots:
        _repeat_as_groups(pivot)


def cell_of(node: exp.Case) -> Node | None:
    """If a node is a pivot's column, the subquery that computes its value from the rows."""
    return node.find(exp.Subquery) if node.meta.get(_CELL) else None


def _name_groups(statement: Statement, pivot: exp.Pivot) -> None:
    """Name the groups that a PIVOT implies, so that no helper column of its source splits them."""
    if not pivot.unpivot and not pivot.args.get("group"):
        rest = [exp.column(name, quoted=True) for name in _kept(statement, pivot)]
        pivot.set("group", exp.Group(expressions=rest) if rest else None)


def _kept(statement: Statement, pivot: exp.Pivot) -> list[str]:
    """The columns of the source that a pivot passes through."""
    if group := pivot.args.get("group"):
        return [each.name for each in group.expressions]
    source, spread, totals = PivotParts.of(pivot)
    used = {column.name for each in (*spread, *totals) for column in each.find_all(exp.Column)}
    return [name for name in columns_of(statement, source) if name not in used]


def _repeat_as_groups(pivot: exp.Pivot) -> None:
    """Make the query around a PIVOT also compute its cells with GROUP BY, where they can be checked."""
    parts, select, group = PivotParts.of(pivot), pivot.parent_select, pivot.args.get("group")
    if not parts.totals or not select:
        return
    listed = [
        exp.In(this=each.this.copy(), expressions=[value.unalias().copy() for value in each.expressions])
        for each in parts.spread
        if isinstance(each, exp.In) and each.expressions
    ]
    keys = [*parts.spread_keys, *(group.expressions if group else ())]
    cells = parts.select(
        expressions=[exp.alias_(each.unalias().copy(), f"cell{n}") for n, each in enumerate(parts.totals)],
        group=exp.Group(expressions=[each.copy() for each in keys]) if keys else None,
        where=exp.Where(this=exp.and_(*listed, copy=False)) if listed else None,
    )
    every_cell = exp.Max(this=call("hash", *(exp.column(each.alias) for each in cells.selects)))
    computed = exp.Select(expressions=[every_cell], from_=exp.From(this=exp.Subquery(this=cells)))
    always = exp.NullSafeNEQ(this=exp.Subquery(this=computed), expression=exp.Literal.number(-1))
    select.where(always, copy=False)


def _is_added_up(column: exp.Column) -> bool:
    select = column.parent_select
    within = column.find_ancestor(exp.AggFunc, exp.Select)
    if not select or lineage.is_pivoted(column):
        return False
    if within is not None and is_plain_aggregate(within):
        return lineage.called_function(within) in lineage.SUMS_AND_AVERAGES
    user = column.find_ancestor(exp.Add, exp.Sub, exp.Sum, exp.Avg, exp.Select)
    return user is not select and not select.args.get("group")


def _pivot_behind(item: Node) -> exp.Pivot | None:
    """The pivot whose columns an item of a FROM clause has, also through `SELECT *`."""
    if pivots := item.args.get("pivots"):
        return pivots[0] if len(pivots) == 1 else None
    query = lineage.relation_of(item)
    if isinstance(query, exp.Select) and query.selects == [exp.Star()] and not query.ctes:
        items = list(sources_of(query))
        return _pivot_behind(items[0]) if len(items) == 1 else None
    return query if isinstance(query, exp.Pivot) else None


def _tie_to_rows(statement: Statement, column: exp.Column) -> None:
    items = list(sources_of(column.parent_select or column))
    for item in items:
        alias = item.args["pivots"][0].alias if item.args.get("pivots") else item.alias
        is_named = column.table == alias if column.table else len(items) == 1
        pivot = _pivot_behind(item) if is_named else None
        kept = _kept(statement, pivot) if pivot else []
        if not pivot or column.name in kept or not (cell := _cell_query(pivot, column.name)):
            continue
        for name in kept:
            own = exp.column(name, alias, quoted=True) if alias else exp.Null()
            cell.where(exp.NullSafeEQ(this=exp.column(name, _ROWS, quoted=True), expression=own), copy=False)
        both_null = (
            exp.Is(this=each, expression=exp.Null()) for each in (exp.Subquery(this=cell), column.copy())
        )
        same_value = when(exp.and_(*both_null, copy=False), exp.Null(), column.copy())
        same_value.meta[_CELL] = True
        column.replace(same_value)


def _cell_query(pivot: exp.Pivot, name: str) -> exp.Select | None:
    """The query for a pivot's column of this name, over the rows of all groups."""
    parts = PivotParts.of(pivot)
    if pivot.unpivot:
        into = pivot.args.get("into")
        values = into.expressions if into else [] if pivot.this else pivot.expressions
        first = next(
            (each.expressions[0] if isinstance(each, exp.In) else each for each in parts.spread), None
        )
        if name not in ([each.name for each in values] or ["value"]) or not first:
            return None
        stacked = first.find(exp.Column)
        return parts.select(expressions=[exp.Sum(this=stacked.copy())]) if stacked else None
    total = next((each for each in parts.totals if name.endswith(f"_{each.alias.lower()}")), None)
    label = name.removesuffix(f"_{total.alias.lower()}") if total else name
    if not parts.spread or not (total or len(parts.totals) == 1):
        return None
    for value in (each for term in parts.spread for each in term.expressions if each.alias.lower() == label):
        label = value.this.name.lower()
    spelt = call(
        "lower", call("concat_ws", exp.Literal.string("_"), *(each.copy() for each in parts.spread_keys))
    )
    return parts.select(
        expressions=[(total or parts.totals[0]).unalias().copy()],
        where=exp.Where(this=exp.EQ(this=spelt, expression=exp.Literal.string(label))),
    )
