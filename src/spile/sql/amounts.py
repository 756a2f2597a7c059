"""Amounts, the expressions that give their currency or unit, and the functions that combine them."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sqlglot import exp

from spile.odata.units import UnitKind
from spile.sql import lineage
from spile.sql.expressions import Build, call, is_nonzero, is_not_null, when
from spile.sql.lineage import Node, called_function, first_argument, with_clauses_of

COMBINING = frozenset(
    {"median", "stddev", "stddev_pop", "stddev_samp", "variance", "variance_pop", "weighted_avg", "wavg"}
    | {"decimal_average", "percentile_cont", "mad", *lineage.SUMS_AND_AVERAGES}
    | {"geomean", "geometric_mean", "product", "sem", "approx_quantile", "reservoir_quantile"}
)
_LIST_TOTALS = re.compile(r"(list|array)_(sum|avg|median|mad|stddev.*|var.*|aggr.*|reduce)|reduce|aggregate")
_SEVERAL = "several:"  # starts the unit of a value that is from rows in different units


class Unit(NamedTuple):
    """A field that holds an amount's unit. Its expression is text: empty if blank, null if any unit fits."""

    name: str
    build: Build


class Amount(NamedTuple):
    """What is known of a number that is money or a quantity."""

    field: str
    kind: UnitKind
    units: tuple[Unit, ...] = ()  # every field that may hold the unit, the likeliest first
    is_sure: bool = True  # declared or named as an amount, and not just some decimal
    is_withheld: bool = False  # the caller may not read its unit
    is_converted: bool = False  # to a unit that no field tells, or parted from its unit as in a list
    note: str = ""


def combined_values(node: Node) -> Node | None:
    """If a node adds up or averages values, the aggregate that collects them."""
    if is_list_total(node):
        values = first_argument(node)
        while isinstance(values, (exp.Window, exp.Filter)):
            values = values.this
        is_sum = called_function(node).endswith(("sum", "avg"))
        return values if is_sum and isinstance(values, exp.ArrayAgg) else None
    return node if called_function(node) in COMBINING and _has_arguments(node) else None


def is_list_total(node: Node) -> bool:
    return bool(_LIST_TOTALS.fullmatch(called_function(node))) and _has_arguments(node)


def is_several(unit: Node) -> Node:
    """The condition that a list holds amounts in different units."""
    return call("starts_with", unit, exp.Literal.string(_SEVERAL))


def one_or_several(low: Node, high: Node) -> Node:
    """The one unit, or else a text that equals no other, so that such a value is added to none."""
    return when(
        exp.NEQ(this=low, expression=high),
        call("concat", exp.Literal.string(_SEVERAL), call("uuid")),
        low.copy(),
    )


def _has_arguments(function: Node) -> bool:
    return bool(function.expressions if isinstance(function, exp.Anonymous) else function.this)


def unit_range(aggregate: Node, value: Node, unit: Build) -> tuple[Node, Node]:
    """The least and the greatest unit of an aggregate's values. Zero is the same in every unit."""
    # Not by FILTER: for each one, DuckDB copies the inputs of all the query's aggregates.
    low, high = (
        with_clauses_of(aggregate, end(this=when(is_nonzero(value), unit()))) for end in (exp.Min, exp.Max)
    )
    return low, high


def if_same(low: Node, high: Node) -> Node:
    return when(exp.EQ(this=low, expression=high), low.copy())


def with_units_mapped(amount: Amount | None, build: Callable[[Build], Node]) -> Amount | None:
    """The same amount, with `build` applied to the expression of each unit."""
    if amount is None:
        return None
    return amount._replace(units=tuple(Unit(unit.name, partial(build, unit.build)) for unit in amount.units))


def merged_amount(amounts: list[Amount]) -> Amount:
    return max(amounts, key=lambda each: len(each.units))._replace(
        is_withheld=any(each.is_withheld for each in amounts),
        is_converted=any(each.is_converted for each in amounts),
    )


def merged_with_units(amounts: list[Amount], build: Callable[[int], Node]) -> Amount:
    """The merged amount, for which `build` gives the unit field at each index."""
    merged = merged_amount(amounts)
    units = (Unit(unit.name, partial(build, index)) for index, unit in enumerate(merged.units))
    return merged._replace(units=tuple(units))


def any_of(parts: list[Amount | None]) -> Amount | None:
    """The amount of a value that may be from any of these."""
    if not (amounts := [each for each in parts if each and (each.units or each.is_withheld)]):
        return None

    def pooled(index: int) -> Node:
        units = [each.units[index].build() for each in amounts if index < len(each.units)]
        if len(units) == 1:
            return units[0]
        return one_or_several(*(call(end, *(each.copy() for each in units)) for end in ("least", "greatest")))

    return merged_with_units(amounts, pooled)._replace(is_converted=True)


def unit_of_choice(node: Node, choices: list[Node], units: list[Node]) -> Node:
    """The unit of whichever operand gives the node its value."""
    if isinstance(node, (exp.Case, exp.If)):
        copy = node.copy()
        for choice, unit in zip(lineage.alternatives(copy), units, strict=True):
            choice.replace(unit)
        return copy

    def is_chosen(choice: Node) -> Node:
        if isinstance(node, (exp.Add, exp.Sub)):
            return is_nonzero(choice)
        return exp.EQ(this=exp.Paren(this=choice.copy()), expression=node.copy())

    ifs = [exp.If(this=is_chosen(each), true=unit) for each, unit in zip(choices[:-1], units, strict=False)]
    return exp.Case(ifs=ifs, default=units[-1]) if ifs else units[-1]


def unit_of_picked_row(function: Node, unit: Build) -> Node:
    """The unit of the row from which a function such as `max` or `lag` takes its value."""
    value = first_argument(function)
    if isinstance(function, (exp.Min, exp.Max)):
        return with_clauses_of(function, call(f"arg_{function.key}", unit(), value.copy()))
    if isinstance(function, (exp.Mode, exp.PercentileDisc)):
        return if_same(*unit_range(function, value, unit))
    whole = lineage.whole_call(function).copy()
    copy = whole.find(type(function), bfs=False)
    assert copy is not None
    copy.set("default", None)
    first_argument(copy).replace(when(is_not_null(value), unit()))
    return whole
