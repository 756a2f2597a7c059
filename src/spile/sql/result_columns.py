"""The columns of a result: their roles, the unit column of each amount, and the digits that are shown."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlglot import exp

from spile.core.result_set import DATE_TYPES, FRACTIONAL_TYPES, INTEGER_TYPES, Column, Role
from spile.sql import lineage
from spile.sql.amount_tracing import AmountTracer
from spile.sql.amounts import Amount
from spile.sql.decimals import NumberType, with_reliable_digits
from spile.sql.engine.pool import Engine
from spile.sql.helper_columns import PREFIX, HelperColumns
from spile.sql.lineage import Node, group_keys, parts_of

_MAX_NOTES = 3
_POSITIONS = (exp.RowNumber, exp.Rank, exp.DenseRank, exp.Ntile)


class Output(NamedTuple):
    """What a statement tells of one of its columns."""

    is_total: bool
    holds_unit: bool
    amount: Amount | None
    unit_columns: list[str]  # the helper columns with the amount's units
    is_period: bool
    is_after_total: bool  # a total sorts the rows before it does


class Outputs(NamedTuple):
    """What a statement tells of its columns. With `*` over a PIVOT, that is only a few names."""

    columns: Sequence[Output] = ()
    numbers: Sequence[NumberType | None] = ()
    is_pivot: bool = False
    is_distinct: bool = False  # one row may stand for the same number in several units
    pivot_units: Collection[str] = ()  # in lower case


def describe_outputs(query: exp.Query, amounts: AmountTracer, helpers: HelperColumns) -> Outputs:
    """Describe a query's columns, and add a helper column for each unit of an amount among them."""
    select = lineage.unwrapped(query)
    if not isinstance(select, exp.Select) or not lineage.lists_outputs(select):
        named = query.find_all(exp.Column, exp.Alias) if query.find(exp.Pivot) else ()
        holders = {each.output_name.lower() for each in named if amounts.rates.mentions_unit(each)}
        return Outputs(is_pivot=bool(query.find(exp.Pivot)), pivot_units=holders)
    distinct = select.args.get("distinct")
    is_distinct = bool(distinct and not distinct.args.get("on"))
    found, leading = [], _sorts_before_total(select)
    for node in list(select.expressions):
        amount = amounts.of(node)
        units = amount.units if amount and not amount.is_converted else ()
        names = [helpers.add(select, {id(select): unit.build()}) for unit in units]
        is_after_total = leading is not None and _source(node) not in leading
        holds_unit = amounts.rates.mentions_unit(node)
        found.append(Output(_is_total(node), holds_unit, amount, names, _is_period(node), is_after_total))
    return Outputs(found, is_distinct=is_distinct)


def _source(node: Node) -> Node:
    """The expression behind an output or a sort key, followed through subqueries."""
    node = lineage.named_output(node).unalias()
    origin = lineage.origin_of(node)
    inner = origin.outputs() if origin else []
    return _source(inner[0]) if inner else node


def _is_period(output: Node) -> bool:
    """Whether a value may be a year or a formatted date, which its type does not tell."""
    node = _source(output)
    if isinstance(node, exp.Cast):
        return _is_period(node.this)
    if isinstance(node, (exp.Substring, exp.Left)):  # a date must be cast to be cut
        return isinstance(node.this, exp.Cast)
    if isinstance(node, exp.Anonymous) and node.name.lower() in ("date_part", "datepart"):
        return any(part.name.lower() == "year" for part in node.expressions[:1])
    if isinstance(node, exp.Extract):
        return node.name.lower() == "year"
    return isinstance(node, (exp.Year, exp.TimeToStr))


def _sorts_before_total(select: exp.Select) -> list[Node] | None:
    """What the outermost ORDER BY sorts by before it comes to a total; None if it has no total."""
    order = next((each for each in select.find_all(exp.Order) if isinstance(each.parent, exp.Select)), None)
    keys = [_source(each.this) for each in order.expressions] if order else []
    return next((keys[:index] for index, key in enumerate(keys) if _is_total(key)), None)


def _is_total(output: Node) -> bool:
    """Whether a value is made from aggregates, and is not what the rows are grouped or numbered by."""
    pending, seen = [output], set()
    while pending:
        node = pending.pop().unalias()
        if id(node) in seen or (node.parent_select and node in group_keys(node.parent_select)):
            continue
        seen.add(id(node))
        if isinstance(node, exp.Window) and isinstance(node.this, _POSITIONS):
            continue
        for part in parts_of(node):
            if lineage.is_aggregate(part):
                return True
            origin = lineage.origin_of(part)
            if origin and origin.position is not None:
                pending += origin.outputs()
            elif isinstance(part, exp.Subquery):
                pending += lineage.outputs(part, 0)
    return False


class ResultColumns:
    """The columns of an answer, and how each is taken from a row of the engine's table `result`."""

    def __init__(self, stored: Sequence[Column], named: Sequence[Column], outputs: Outputs) -> None:
        """`stored` are all the table's columns, and `named` those of the statement, as they were typed."""
        self._outputs = outputs
        self._index = {each.name: index for index, each in enumerate(stored)}
        self._sources = [[index] for index, each in enumerate(stored) if not each.name.startswith(PREFIX)]
        self.notes: list[str] = []
        self.columns = [
            replace(each, role=role) for each, role in zip(named, self._roles(named), strict=True)
        ]
        times = {
            index: output
            for index, (each, output) in enumerate(zip(self.columns, outputs.columns, strict=False))
            if each.role == "group" and (output.is_period or each.type in DATE_TYPES)
        }
        if not all(each.is_after_total for each in times.values()):
            for index in times:
                self.columns[index] = replace(self.columns[index], is_time_axis=True)

    def _roles(self, columns: Sequence[Column]) -> list[Role]:
        numeric = [each.type in FRACTIONAL_TYPES | INTEGER_TYPES and not each.is_list for each in columns]
        if self._outputs.is_pivot:
            return [
                "measure" if each.type in FRACTIONAL_TYPES else "" if own else "group"
                for each, own in zip(columns, numeric, strict=True)
            ]
        totals = [own and each.is_total for own, each in zip(numeric, self._outputs.columns, strict=False)]
        if not any(totals):
            return [""] * len(columns)
        return [
            "measure" if is_total or column.type in FRACTIONAL_TYPES else "group"
            for column, is_total in zip(columns, totals, strict=True)
        ]

    async def add_units(self, engine: Engine) -> None:
        """Link each amount to the column that has its unit in every row, or add one if there is none."""
        outputs = self._outputs.columns
        helpers = list(dict.fromkeys(self._index[name] for each in outputs for name in each.unit_columns))
        fields = {
            unit.name.lower().rpartition("/")[2]
            for each in outputs
            if each.amount
            for unit in each.amount.units
        }
        shown_units = [
            index
            for index, each in enumerate(outputs)
            if (each.holds_unit or self.columns[index].name.lower() in fields) and not each.amount
        ]
        names = await self._unit_names(engine, helpers, shown_units) if helpers else {}
        for index, column in enumerate(self.columns):
            in_pivot = column.role == "group" and column.name.lower() in self._outputs.pivot_units
            self.columns[index] = replace(column, holds_unit=in_pivot or column.name in names.values())
        for index, each in enumerate(outputs):
            units = [names[own] for name in each.unit_columns if (own := self._index[name]) in names]
            if units:
                self.columns[index] = replace(self.columns[index], unit=units[0])
            if each.amount and each.amount.is_withheld:
                self.notes.append(
                    f"The currency or unit of {each.amount.field} is withheld and may differ by row."
                )
            elif each.amount and each.amount.note and not (each.amount.units and set(units) <= self._typed()):
                self.notes.append(each.amount.note)
        self.notes = list(dict.fromkeys(self.notes))[:_MAX_NOTES]

    def _typed(self) -> set[str]:
        return {each.name for each in self.columns[: len(self._outputs.columns)]}

    async def _unit_names(self, engine: Engine, helpers: list[int], shown_units: list[int]) -> dict[int, str]:
        """The name of the answer's column for each helper column that holds a unit in some row."""
        indexes = [*shown_units, *helpers]
        texts = ", ".join(f"nullif(CAST(#{index + 1} AS VARCHAR), '')" for index in indexes)
        rows = await engine.rows(f"SELECT DISTINCT {texts} FROM result")
        values = dict(zip(indexes, zip(*rows, strict=True), strict=False))
        places = {place: list(values[place]) for place in shown_units if rows}
        names = {}
        for helper in helpers:
            if not any(own := values.get(helper, ())):
                continue
            place = next((each for each, held in places.items() if self._fits(own, held, each)), None)
            if place is None and self._outputs.is_distinct:
                continue
            if place is None:
                place = self._add_column(helper)
            if place >= len(self._outputs.columns):
                self._sources[place].append(helper)
                places[place] = [one or other for one, other in zip(own, places.get(place, own), strict=True)]
            names[helper] = self.columns[place].name
        return names

    def _fits(self, units: Sequence[str | None], held: Sequence[str | None], place: int) -> bool:
        is_added = place >= len(self._outputs.columns)
        return all(
            not one or one == other or (is_added and not other)
            for one, other in zip(units, held, strict=True)
        )

    def _add_column(self, helper: int) -> int:
        owner, name = next(
            (column.name, unit.name)
            for column, each in zip(self.columns, self._outputs.columns, strict=False)
            for unit, own in zip(each.amount.units if each.amount else (), each.unit_columns, strict=False)
            if self._index[own] == helper
        )
        while name.lower() in {each.name.lower() for each in self.columns}:
            name = f"{owner}_{name}"
        is_total = any(each.role for each in self.columns)
        self.columns.append(Column(name, "Edm.String", role="group" if is_total else ""))
        self._sources.append([])
        return len(self.columns) - 1

    def values(self, stored: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
        """The values of each of the answer's columns, from those of the table. Empty for no rows."""
        if not stored:
            return []
        typed, numbers = len(self._outputs.columns), self._outputs.numbers
        found: list[Sequence[Any]] = []
        for place, (column, sources) in enumerate(zip(self.columns, self._sources, strict=True)):
            if typed and place >= typed:
                units = zip(*(stored[index] for index in sources), strict=True)
                found.append([next(filter(None, each), None) for each in units])
            elif column.type in FRACTIONAL_TYPES:
                number = numbers[place] if numbers else None
                found.append([with_reliable_digits(value, column, number) for value in stored[sources[0]]])
            else:
                found.append(stored[sources[0]])
        return found
