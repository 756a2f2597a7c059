"""The totals of a SELECT over one set, as partial totals that the service computes and the engine adds up."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from spile.odata.aggregate.request import MAX_COLUMNS, AggregateColumn, Aggregation
from spile.odata.paths import path_text
from spile.odata.units import units_of
from spile.sql.column_types import family_at, field_at
from spile.sql.lineage import is_plain_aggregate
from spile.sql.pushdown.limits import lone_select
from spile.sql.pushdown.needs import RowNeeds
from spile.sql.tables import SetTable, SqlColumn, fold

_GROUPABLE = ("string", "integer", "decimal", "boolean", "guid", "date", "enum")
_EXACT = ("integer", "decimal")
_FUNCTIONS: dict[type[exp.Expr], tuple[str, tuple[str, ...]]] = {
    exp.Count: ("count", (*_GROUPABLE, "datetime", "float", "time")),
    exp.Sum: ("sum", _EXACT),
    exp.Avg: ("avg", _EXACT),
    exp.Min: ("min", (*_EXACT, "date", "datetime")),
    exp.Max: ("max", (*_EXACT, "date", "datetime")),
}
_Measure = tuple[str, str]  # a function and its column; none for count(*)


@dataclass(slots=True)
class PartialTotals:
    """An aggregation whose groups can stand in for a set's rows, once the SELECT is rewritten for them."""

    table: SetTable
    alias: str
    aggregation: Aggregation
    columns: list[SqlColumn]  # for the aggregation's groups and measures
    _calls: list[tuple[exp.Expr, _Measure]]
    _applied: Sequence[exp.Expr]

    def rewrite(self) -> None:
        """Make the SELECT add up the partial totals, and drop the conditions that the service applies."""
        for condition in self._applied:
            condition.replace(exp.true())
        for call, (function, name) in self._calls:
            whole = call.parent if isinstance(call.parent, exp.Filter) else call
            if function in ("min", "max"):
                call.set("this", self._column((function, name)))
            elif function != "sum":
                count = self._total(whole, ("count", name))
                if function == "avg":
                    whole.replace(
                        exp.paren(exp.Div(this=self._total(whole, ("sum", name)), expression=count))
                    )
                else:
                    whole.replace(
                        exp.cast(exp.Coalesce(this=count, expressions=[exp.Literal.number(0)]), "bigint")
                    )
        self.table.used = {fold(each.name): each for each in self.columns}
        self.table.columns |= self.table.used

    def _column(self, measure: _Measure) -> exp.Column:
        return exp.column(_column_name(measure), self.alias, quoted=True)

    def _total(self, like: exp.Expr, measure: _Measure) -> exp.Expr:
        total = exp.Sum(this=self._column(measure))
        return (
            exp.Filter(this=total, expression=like.expression.copy())
            if isinstance(like, exp.Filter)
            else total
        )


def _column_name(measure: _Measure) -> str:
    function, name = measure
    return name if function == "sum" else f"{name}#{function}"


def partial_totals(table: SetTable, needs: RowNeeds, exact: Sequence[exp.Expr]) -> PartialTotals | None:
    """The totals that can replace the set's rows. `exact` has the conditions that the service gets whole."""
    select = lone_select(needs)
    if not select or (calls := _measure_calls(table, select)) is None:
        return None
    applied = [each for each in exact if each.parent_select is select]
    measures: dict[_Measure, None] = {("count", ""): None}
    for _, (function, name) in calls:
        partial_functions = ("sum", "count") if function == "avg" else (function,)
        measures |= dict.fromkeys((each, name) for each in partial_functions)
    groups = _names_outside(table, select, needs.alias, [*applied, *(call.this for call, _ in calls)])
    groups |= _unit_names(table, groups | {name for function, name in measures if function != "count"})
    grouped = [each for key, each in table.used.items() if key in groups]
    keys = set(table.scope.type.keys)
    if (
        any(("sum", name) in measures for name in groups)
        or any(family_at(each.path) not in _GROUPABLE or field_at(each.path).collection for each in grouped)
        or (keys and keys <= {path_text(each.path) for each in grouped})
        or len(grouped) + len(measures) > MAX_COLUMNS
    ):
        return None
    if (
        len(measures) > 1
        and table.scope.type.semantics == "aggregate"
        and all(name for _, (_, name) in calls)
    ):
        del measures["count", ""]  # the number of its finest rows would take them all
    paths = {measure: table.columns[measure[1]].path if measure[1] else () for measure in measures}
    aggregation = Aggregation(
        [AggregateColumn(each.name, "", each.path) for each in grouped],
        [AggregateColumn(_column_name(each), each[0], path) for each, path in paths.items()],
    )
    columns_of_measures = [_measure_column(table, each) for each in measures]
    return PartialTotals(table, needs.alias, aggregation, grouped + columns_of_measures, calls, applied)


def _names_outside(table: SetTable, select: exp.Select, alias: str, pushed: Sequence[exp.Expr]) -> set[str]:
    """The columns that a SELECT needs outside the conditions and totals that the service takes over."""
    inside = {id(node) for each in pushed for node in each.walk()}
    columns = [each for each in _own_nodes(select) if isinstance(each, exp.Column) and each.table == alias]
    unnamed = table.used.keys() - {each.name for each in columns}
    return {each.name for each in columns if id(each) not in inside} | unnamed


def _unit_names(table: SetTable, amounts: set[str]) -> set[str]:
    """The used columns that hold the unit of one of these."""
    paths = (table.used[name].path for name in amounts & table.used.keys())
    units = {path_text(unit) for path in paths for unit in units_of(path).paths}
    return {name for name, each in table.used.items() if path_text(each.path) in units}


def _measure_column(table: SetTable, measure: _Measure) -> SqlColumn:
    function, name = measure
    if function == "count":
        return SqlColumn(_column_name(measure), "BIGINT")
    column = table.columns[name]
    if function == "sum":
        return column._replace(type="HUGEINT") if family_at(column.path) == "integer" else column
    return column._replace(name=_column_name(measure))


def _own_nodes(select: exp.Select) -> list[exp.Expr]:
    return list(select.walk(prune=lambda node: isinstance(node, exp.With)))


def _measure_calls(table: SetTable, select: exp.Select) -> list[tuple[exp.Expr, _Measure]] | None:
    """The totals that the service can compute; None if another part of the SELECT needs the single rows."""
    nodes = _own_nodes(select)[1:]
    if any(
        isinstance(node, exp.Query | exp.Anonymous | exp.TableColumn | exp.Rand | exp.Uuid) for node in nodes
    ):
        return None
    if any(isinstance(n, exp.Column) and not n.table and n.name not in select.named_selects for n in nodes):
        return None
    totals = [node for node in nodes if isinstance(node, exp.AggFunc) and is_plain_aggregate(node)]
    is_distinct = select.args.get("distinct") and not any(isinstance(node, exp.Window) for node in nodes)
    if not (totals or select.args.get("group") or is_distinct):
        return None
    calls: list[tuple[exp.Expr, _Measure]] = []
    for total in totals:
        function, families = _FUNCTIONS.get(type(total), ("", ()))
        argument = total.this
        column = (
            table.used.get(argument.name) if isinstance(argument, exp.Column) and argument.table else None
        )
        if total.expressions:
            return None
        if function == "count" and isinstance(argument, exp.Star | exp.Literal | None):
            total.set("this", argument or exp.Star())
            calls.append((total, (function, "")))
        elif column and family_at(column.path) in families and not field_at(column.path).collection:
            calls.append((total, (function, argument.name)))
        elif function not in ("min", "max") and not isinstance(argument, exp.Distinct):
            return None  # these two, and any total of distinct values, are the same over the groups
    return calls
