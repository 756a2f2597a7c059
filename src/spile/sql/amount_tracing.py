"""The tracing of each amount through a statement, to the expression that holds its currency or unit."""

import re
from functools import partial

from sqlglot import exp

from spile.odata.model import Property
from spile.odata.paths import Path, path_text
from spile.odata.units import is_named_as_amount, kind_of_number, unit_kind, units_of
from spile.sql import lineage
from spile.sql.amounts import (
    Amount,
    Unit,
    any_of,
    combined_values,
    if_same,
    merged_amount,
    merged_with_units,
    one_or_several,
    unit_of_choice,
    unit_of_picked_row,
    unit_range,
    with_units_mapped,
)
from spile.sql.column_types import inner_paths
from spile.sql.expressions import Build, as_number, call, cast_to, is_nonzero, when
from spile.sql.helper_columns import HelperColumns
from spile.sql.lineage import Node, Origin, as_group_key, called_function, first_argument, with_clauses_of
from spile.sql.pivots import cell_of
from spile.sql.rates import Rate, RateFinder, field_path, is_rate_field
from spile.sql.statement import Statement, source_named, source_of, sources_of
from spile.sql.tables import SetTable, fold
from spile.util.text import name_words

# These give a list or a struct with their operands' values, or a value out of one.
_CONTAINERS = (exp.Array, exp.Struct, exp.PropertyEQ, exp.Bracket, exp.Dot, exp.Explode, exp.Unnest)
_LIST_FUNCTIONS = re.compile(
    r"(list|array|struct)_(?!length|size|contains|position|indexof|has|unique|count|to_string).*"
    r"|sort_array|transform|filter|apply|flatten|unnest|reduce|aggregate"
)
# The value of any other function of an amount depends on the amount's unit.
_UNIT_FREE = re.compile(
    r"sign(bit)?|is.*|len|.*(length|size|contains|position|indexof|_has.*|unique|count)|typeof|hash"
)


class AmountTracer:
    """The tracer of one statement's amounts, from an expression back to the fields that hold its unit."""

    def __init__(self, statement: Statement, helpers: HelperColumns) -> None:
        self._statement = statement
        self._part = ""  # if set, only the field of this name counts in a row or a struct
        self._by_part: dict[str, AmountTracer] = {}
        self._helpers = helpers
        self.rates = RateFinder(statement)
        self._known: dict[int, tuple[Node, Amount | None]] = {}

    def of(self, node: Node) -> Amount | None:
        if id(node) not in self._known:
            self._known[id(node)] = node, None  # a recursive CTE leads back here
            self._known[id(node)] = node, self._trace(lineage.named_output(node))
        return self._known[id(node)][1]

    def _trace(self, node: Node) -> Amount | None:
        origin = lineage.origin_of(node)
        if key := as_group_key(node, (origin.item if origin else node).parent_select):
            return with_units_mapped(
                self.of(key), lambda unit: if_same(exp.Min(this=unit()), exp.Max(this=unit()))
            )
        if origin:
            return self._of_column(node.name, origin)
        if isinstance(node, exp.Case) and (cell := cell_of(node)):
            return self.of(cell)
        if isinstance(node, exp.Subquery):
            return self._of_subquery(node)
        if operand := lineage.passed_through(node):
            return self.of(operand)
        if isinstance(node, (exp.Cast, *lineage.ROUNDINGS)):
            return self.of(node.this)
        if isinstance(node, (exp.Mul, exp.Div, exp.IntDiv, exp.Mod)):
            return self._of_product(node)
        if isinstance(node, (exp.Add, exp.Sub)):
            return self._of_choice(node, [node.left, node.right])
        if choices := lineage.alternatives(node):
            return self._of_choice(node, choices)
        if aggregate := combined_values(node):
            return self._of_total(aggregate)
        if isinstance(node, lineage.PICKING_FUNCTIONS) and not node.args.get("count"):
            return with_units_mapped(self.of(first_argument(node)), partial(unit_of_picked_row, node))
        return self._of_container(node)

    def _of_container(self, node: Node) -> Amount | None:
        """The amount in a list or a struct, or of a value from one. It has a unit only if all agree."""
        if isinstance(node, exp.Column):
            item = lineage.unwrapped(source_of(node) or node)
            return self.of(item) if isinstance(item, (exp.Unnest, exp.Explode)) else self._of_spread(node)
        if isinstance(node, exp.Dot) and (member := self._member(node)):
            return self._of_field(*member)
        if name := lineage.extracted_field(node):
            return any_of([self._for_part(name).of(node.this)])
        if isinstance(node, exp.TableColumn):
            return self._of_row(node)
        if isinstance(node, exp.Struct) and (
            parts := [e for e in node.expressions if fold(e.name) == self._part != ""]
        ):
            return self.of(parts[0])
        if isinstance(node, exp.ArrayAgg):
            amount, value = self.of(first_argument(node)), as_number(first_argument(node))
            return any_of(
                [with_units_mapped(amount, lambda unit: one_or_several(*unit_range(node, value, unit)))]
            )
        if isinstance(node, _CONTAINERS) or _LIST_FUNCTIONS.fullmatch(called_function(node)):
            return any_of([self.of(each) for each in node.iter_expressions()])
        return self._of_function(node)

    def _of_function(self, node: Node) -> Amount | None:
        """The amount in a call such as `power`. Its unit has no name, but differs where the amount's does."""
        if not (name := called_function(node)) or _UNIT_FREE.fullmatch(name) or lineage.is_aggregate(node):
            return None
        if isinstance(node, (exp.Predicate, exp.Connector)):
            return None
        found = max(filter(None, map(self.of, node.iter_expressions())), key=_precedence, default=None)
        return found and found._replace(is_converted=True)

    def _for_part(self, name: str) -> "AmountTracer":
        if (name := fold(name)) not in self._by_part:
            tracer = self._by_part[name] = AmountTracer(self._statement, self._helpers)
            tracer._part, tracer._by_part = name, self._by_part
        return self._by_part[name]

    def _of_row(self, row: exp.TableColumn) -> Amount | None:
        """The amount in a set's whole row that is used as a value."""
        item = source_named(row.name, row)
        if not (item and (table := self._statement.table_of(item))):
            return None
        names = [*item.alias_column_names, *list(table.columns)[len(item.alias_column_names) :]]
        origin = Origin(item, item, None)
        return any_of(
            [self._of_column(each, origin) for each in names if self._part not in names or each == self._part]
        )

    def _of_spread(self, column: exp.Column) -> Amount | None:
        """The amount in a column that a subquery makes by `unnest` of a row or a struct."""
        select = column.parent_select
        items = [source_of(column)] if column.table or not select else sources_of(select)
        return any_of(
            [
                self._for_part(column.name)._of_column("", Origin(item, query, position))
                for item in items
                if item and isinstance(query := self._statement.query_of(item), exp.Select)
                for position, output in enumerate(query.selects)
                if isinstance(output.unalias(), exp.Explode)
            ]
        )

    def _member(self, node: Node) -> tuple[Origin, Path] | None:
        """The field that a column of a set names, or a part of a complex one, as in `price.amount`."""
        if isinstance(node, exp.Dot) and (outer := self._member(node.this)):
            inner = (each for each in inner_paths(outer[1]) if fold(each[-1].member.name) == fold(node.name))
            return next(((outer[0], each) for each in inner), None)
        origin = lineage.origin_of(node)
        path = field_path(self._statement, origin.item, node.name) if origin else ()
        return (origin, path) if origin and path else None

    def _of_column(self, name: str, origin: Origin) -> Amount | None:
        if origin.position is None:
            path = field_path(self._statement, origin.item, name)
            return self._of_field(origin, path) if path else None
        found = [(output, amount) for output in origin.outputs() if (amount := self.of(output))]
        if not found:
            return None
        if not HelperColumns.can_carry(origin.relation):
            return self._of_closed_query(origin, found)

        def carried(index: int) -> Node:
            builds = [(output, each.units[index].build) for output, each in found if index < len(each.units)]
            return self._helpers.carry(origin, builds)

        return merged_with_units([amount for _, amount in found], carried)

    def _of_closed_query(self, origin: Origin, found: list[tuple[Node, Amount]]) -> Amount | None:
        """An amount from a query that takes no further column, such as EXCEPT ALL.

        Its unit is the column that the query selects for it, or else the one that all its rows have.
        """
        merged = merged_amount([amount for _, amount in found])
        for position, name in enumerate(lineage.item_columns(origin.item) if len(merged.units) == 1 else ()):
            beside = {id(each.parent): each for each in lineage.outputs(origin.relation, position)}
            if all(_is_unit_of(beside.get(id(output.parent)), output, amount) for output, amount in found):
                build = partial(_unit_text, name, origin.item.alias_or_name)
                return merged._replace(units=(Unit(merged.units[0].name, build),))

        def of_all_rows(select: Node, unit: Build) -> Node:
            rows = self._unit_query(select, unit)
            column = rows.selects[0]
            ends = exp.Min(this=column.copy()), exp.Max(this=column.copy())
            return exp.Subquery(this=rows.select(one_or_several(*ends), append=False, copy=False))

        selects = [(each.parent, amount) for each, amount in found if isinstance(each.parent, exp.Select)]
        return any_of([with_units_mapped(amount, partial(of_all_rows, select)) for select, amount in selects])

    def _of_field(self, origin: Origin, path: Path) -> Amount | None:
        if path[-1].structured and path[-1].member.collection:
            return None
        if inner := inner_paths(path):
            return any_of([self._of_field(origin, each) for each in inner])
        field, units = path[-1].member, units_of(path)
        if not isinstance(field, Property) or (not field.unit and is_rate_field(path)):
            return None
        is_sure = bool(field.unit) or is_named_as_amount(field)
        is_number = field.type != "Edm.String" and is_sure
        if not (units.paths or units.withheld or units.note or is_number):
            return None
        kind = (unit_kind(units.paths[0][-1]) if units.paths else "") or kind_of_number(field)
        readable = [unit for each in units.paths if (unit := self._stored_unit(origin, each))]
        is_withheld = units.withheld or len(readable) < len(units.paths)
        return Amount(path_text(path), kind, tuple(readable), is_sure, is_withheld, note=units.note)

    def _stored_unit(self, origin: Origin, path: Path) -> Unit | None:
        table = self._statement.table_of(origin.item)
        if not isinstance(table, SetTable) or not table.may_read(list(path)):
            return None

        return Unit(path_text(path), lambda: _unit_text(table.use_path(path), origin.item.alias))

    def _of_subquery(self, subquery: exp.Subquery) -> Amount | None:
        select = lineage.unwrapped(subquery)
        if not isinstance(select, exp.Select):
            return None
        amount = self.of(select.expressions[0])
        return with_units_mapped(amount, lambda unit: exp.Subquery(this=self._unit_query(select, unit)))

    def _unit_query(self, select: Node, unit: Build) -> exp.Select:
        """A query for the unit in each row of a SELECT."""
        value, copy = unit(), select.copy()
        name = self._helpers.add(copy, {id(copy): value})
        return exp.Select(expressions=[exp.column(name)], from_=exp.From(this=exp.Subquery(this=copy)))

    def _of_product(self, node: exp.Binary) -> Amount | None:
        sides = [(node.left, node.right)]
        if isinstance(node, exp.Mul):
            sides.append((node.right, node.left))
        for value, factor in sides:
            if (amount := self.of(value)) and amount.units and (rate := self.rates.converting(factor, value)):
                return self._converted(amount, factor, rate)
        left, right = self.of(node.left), self.of(node.right)
        if isinstance(node, exp.Mul):
            found = max(filter(None, (left, right)), key=_precedence, default=None)
        else:
            is_ratio = (
                left and right and left.kind == right.kind and (right.is_sure or left.field == right.field)
            )
            found = None if is_ratio and not isinstance(node, exp.Mod) else left
        if found and self.rates.mentions_rate(node.right if found is left else node.left):
            return found._replace(is_converted=True)  # one rate for all, so units that differ still do
        return found

    def _converted(self, amount: Amount, factor: Node, rate: Rate) -> Amount:
        own, target = amount.units[0], self._stored_unit(*rate.target) if rate.target else None

        def build() -> Node:
            converted = target.build() if target else cast_to(exp.Null(), exp.DType.TEXT)
            if not rate.has_fallback:
                return converted
            is_one = exp.EQ(this=exp.Abs(this=factor.copy()), expression=exp.Literal.number(1))
            return when(is_one, own.build(), converted)

        name = target.name if target and not rate.has_fallback else own.name
        return Amount(amount.field, amount.kind, (Unit(name, build),), is_converted=not target)

    def _of_choice(self, node: Node, choices: list[Node]) -> Amount | None:
        """The amount of a node whose unit is that of one of its operands, row by row."""
        found = [(each, amount) for each in choices if (amount := self.of(each))]
        if not found:
            return None
        if isinstance(node, (exp.Add, exp.Sub)):
            kind = max((amount for _, amount in found), key=lambda amount: amount.is_sure).kind
            found = [(each, amount) for each, amount in found if amount.kind == kind]

        def chosen(index: int) -> Node:
            units = {
                id(each): amount.units[index].build() for each, amount in found if index < len(amount.units)
            }
            first = next(iter(units.values()))
            has_others = any(id(each) not in units and each.find(exp.Column) for each in choices)
            may_be_other = has_others and lineage.alternatives(node)
            if not may_be_other and all(unit == first for unit in units.values()):
                return first
            return unit_of_choice(node, choices, [units.get(id(each)) or exp.Null() for each in choices])

        return merged_with_units([amount for _, amount in found], chosen)

    def _of_total(self, aggregate: Node) -> Amount | None:
        value = first_argument(aggregate)

        def only(unit: Build) -> Node:
            # Of a value other than zero if there is one, and the check has seen that those agree.
            return with_clauses_of(aggregate, call("arg_max", unit(), is_nonzero(value)))

        return with_units_mapped(self.of(value), only)


def _unit_text(column: str, item: str) -> Node:
    text = cast_to(exp.column(column, item, quoted=True), exp.DType.TEXT)
    return exp.Coalesce(this=text, expressions=[exp.Literal.string("")])


def _is_unit_of(other: Node | None, output: Node, amount: Amount) -> bool:
    """Whether another output is the unit field of an amount, from the same row."""
    fields = [(id(table), name) for table, name in lineage.stored_columns(other)] if other else []
    own = [
        (id(table), fold(unit.name)) for table, _ in lineage.stored_columns(output) for unit in amount.units
    ]
    return bool(own) and fields == own


def _precedence(amount: Amount) -> tuple[bool, bool, bool, bool]:
    """Which factor gives a product its unit: a price before a quantity, and a weight before pieces."""
    is_pieces = bool({"quantity", "qty"} & set(name_words(amount.field)))
    return amount.is_sure, amount.kind == "currency-code", not is_pieces, bool(amount.units)
