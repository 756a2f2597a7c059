"""The pass that keeps arithmetic exact, and the digits that an answer shows of what cannot be exact.

Left alone, DuckDB overflows a product at 18 digits, divides and averages in doubles, and rounds to the
smaller scale where CASE, coalesce or UNION bring a wide decimal together with a finer one.
"""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace
from sqlglot import exp

from spile.core.result_set import Column
from spile.files.limits import MAX_DECIMAL_DIGITS
from spile.odata.aggregate.totals import at_scale, rounded
from spile.sql import lineage
from spile.sql.expressions import call, cast_to
from spile.sql.lineage import Node, called_function, first_argument
from spile.sql.statement import Statement

_QUOTIENT_SCALE = 18
_RELIABLE_SCALE = 14  # of a quotient's places, those that stay right when many quotients are added up
_INTEGERS = (
    *(exp.Count, exp.CountIf, exp.Length, exp.DateDiff, exp.Year, exp.Quarter, exp.Month, exp.Day),
    *(exp.RowNumber, exp.Rank, exp.DenseRank, exp.Ntile, exp.Sign),
)


def _long_division() -> str:
    """A function of `[dividend, divisor]`, in steps of nine places: `decimal_division` alone needs
    room for the widths of both operands and of the result together."""
    rest, parts = "_pair[1]", []
    for weight in ("1", "0.000000001", "0.000000000000000001"):
        digits = f"decimal_division({rest}, _pair[2], 0)"
        parts.append(f"{digits} * {weight}")
        rest = f"({rest} - {digits} * _pair[2]) * 1000000000"
    return f"lambda _pair: {' + '.join(parts)}"


_LONG_DIVISION = _long_division()


class NumberType(NamedTuple):
    """The type of a numeric expression.

    A `quotient` is a decimal that was rounded to 18 places. A `double` is as stored, an `estimate` is a
    double that was computed, and `null` fits every type.
    """

    kind: Literal["null", "integer", "decimal", "quotient", "double", "estimate"]
    scale: int = 0

    @property
    def is_exact(self) -> bool:
        return self.kind in ("integer", "decimal")

    @property
    def is_fixed_point(self) -> bool:
        return self.is_exact or self.kind == "quotient"


_INTEGER, _ESTIMATE, _QUOTIENT = (
    NumberType("integer"),
    NumberType("estimate"),
    NumberType("quotient", _QUOTIENT_SCALE),
)
_DECIMAL_TYPE = re.compile(r"DECIMAL\(\d+, ?(\d+)\)")
_STORED_TYPES = {"INTEGER": _INTEGER, "BIGINT": _INTEGER, "HUGEINT": _INTEGER, "DOUBLE": NumberType("double")}
_KINDS = ("null", "integer", "decimal", "quotient", "double", "estimate")


def keep_exact(statement: Statement, query: exp.Query) -> list[NumberType | None]:
    """Rewrite a qualified query in place, and return the type of each of its numeric columns."""
    types = _NumberTypes(statement)
    nodes = list(query.dfs())
    for node in nodes:
        types.of(node)
    width = len(lineage.output_names(query)) if lineage.lists_outputs(query) else 0
    result = [_common(map(types.of, lineage.outputs(query, index))) for index in range(width)]
    for node in reversed(nodes):
        _rewrite(node, types)
    return result


def with_reliable_digits(value: Any, column: Column, number: NumberType | None) -> Any:
    """A canonical value without the digits that may be wrong, and null for what is no number."""
    if value is None:
        return None
    if column.is_list:
        return [with_reliable_digits(each, replace(column, is_list=False), number) for each in value]
    if column.type == "Edm.Decimal" and number == _QUOTIENT:
        places = min(max(14 - Decimal(value).adjusted(), 6), _RELIABLE_SCALE)
        return at_scale(rounded(Decimal(value), places), 0)
    if column.type != "Edm.Double":
        return value
    if isinstance(value, str):
        return None
    if number and number.kind == "double":
        return value
    text = f"{value:.{12 if abs(value) < 1e10 else 14}g}"
    # As a number, it would be written with zeros in place of the digits that were dropped.
    return text if 1e14 <= abs(value) < 1e16 and float(text) != value else float(text) or 0.0


def _common(numbers: Iterable[NumberType | None]) -> NumberType | None:
    """The type that holds all of these, if each is known."""
    given = list(numbers)
    known = [each for each in given if each]
    if not known or len(known) < len(given):
        return None
    return NumberType(max((each.kind for each in known), key=_KINDS.index), max(each.scale for each in known))


class _NumberTypes:
    """The types of a query's expressions as they are after the rewrite. None is any other or unknown type."""

    def __init__(self, statement: Statement) -> None:
        self._statement = statement
        self._known: dict[int, tuple[Node, NumberType | None]] = {}

    def of(self, node: Node) -> NumberType | None:
        if id(node) not in self._known:
            self._known[id(node)] = node, None  # a recursive CTE leads back here
            self._known[id(node)] = node, self._infer(node)
        return self._known[id(node)][1]

    def replace(self, node: Node, build: Callable[[Node], Node], number: NumberType | None = None) -> None:
        """Put what `build` makes of the node in its place, with the node's type unless one is given."""
        number = number or self.of(node)
        place = node.replace(exp.Null())
        new = place.replace(build(node))
        self._known[id(new)] = new, number

    def _infer(self, node: Node) -> NumberType | None:
        if isinstance(node, exp.Column):
            return self._of_column(node)
        if isinstance(node, exp.Literal):
            return None if node.is_string else _of_literal(node.name)
        if isinstance(node, exp.Null) or called_function(node) == "error":
            return NumberType("null")
        if isinstance(node, _INTEGERS):
            return _INTEGER
        if isinstance(node, exp.Cast):
            return _of_type(node.to)
        if isinstance(node, exp.Subquery):
            return _common(map(self.of, lineage.outputs(node, 0)))
        if operand := lineage.passed_through(node):
            return self.of(operand)
        if choices := _choices(node):
            return _common(map(self.of, choices))
        if isinstance(node, (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.IntDiv)):
            return self._of_operation(node)
        return self._of_function(node) if isinstance(node, exp.Func) else None

    def _of_column(self, column: exp.Column) -> NumberType | None:
        if (output := lineage.named_output(column)) is not column:
            return self.of(output)
        origin = lineage.origin_of(column)
        if origin and origin.position is not None:
            return _common(map(self.of, origin.outputs()))
        table = self._statement.table_of(origin.item) if origin else None
        return _of_stored(table.used[column.name].type) if table and column.name in table.used else None

    def _of_operation(self, node: exp.Binary) -> NumberType | None:
        left, right = self.of(node.left), self.of(node.right)
        both = _common((left, right))
        if not both or not left or not right:
            return None
        if not both.is_fixed_point:
            return _ESTIMATE
        if isinstance(node, exp.IntDiv):
            return both if both.kind == "integer" else _ESTIMATE
        if isinstance(node, exp.Div):
            is_exact = right.is_exact and (left.is_exact or (left.kind == "quotient" and not right.scale))
            return _QUOTIENT if is_exact else _ESTIMATE
        if not isinstance(node, exp.Mul):
            return both
        if both.is_exact:
            return NumberType(both.kind, left.scale + right.scale)
        return _QUOTIENT if self.division_in(node) or _is_small_factor(node) else _ESTIMATE

    def division_in(self, product: exp.Binary) -> tuple[Node, Node] | None:
        """For `a / b * c` of exact numbers, the division and the other factor."""
        for one, other in ((product.left, product.right), (product.right, product.left)):
            division, factor = one.unnest(), self.of(other)
            if isinstance(division, exp.Div) and factor and factor.is_exact:
                operands = _common(map(self.of, (division.left, division.right)))
                if operands and operands.is_exact and operands.scale + factor.scale <= _QUOTIENT_SCALE:
                    return division, other
        return None

    def _of_function(self, node: Node) -> NumberType | None:
        name = called_function(node)
        adds = name in lineage.SUMS_AND_AVERAGES
        if not adds and not isinstance(node, (*lineage.PICKING_FUNCTIONS, *lineage.ROUNDINGS, exp.Median)):
            return None
        number = self.of(first_argument(node)) if node.this and not node.args.get("count") else None
        if not number or isinstance(node, lineage.PICKING_FUNCTIONS):
            return number
        if not number.is_fixed_point or (adds and name not in ("sum", "avg", "mean")):
            return _ESTIMATE
        if isinstance(node, lineage.ROUNDINGS):
            return _of_rounding(node, number)
        if isinstance(node, exp.Median):
            return NumberType("decimal", number.scale + 1) if number.is_exact else number
        return number if name == "sum" else _QUOTIENT


def _of_stored(name: str) -> NumberType | None:
    if declared := _DECIMAL_TYPE.fullmatch(name):
        return NumberType("decimal", int(declared[1]))
    return _STORED_TYPES.get(name)


def _of_literal(text: str) -> NumberType | None:
    if text.isdecimal():
        return _INTEGER
    digits = Decimal(text)
    scale = max(-int(digits.as_tuple().exponent), 0)
    return (
        NumberType("decimal", scale)
        if scale + max(digits.adjusted() + 1, 1) <= MAX_DECIMAL_DIGITS
        else _ESTIMATE
    )


def _of_type(data_type: exp.DataType) -> NumberType | None:
    if data_type.this == exp.DType.DECIMAL:
        sizes = [int(each.name) for each in data_type.expressions]
        return NumberType("decimal", (*sizes, 0)[1] if sizes else 3)
    if data_type.this in exp.DataType.INTEGER_TYPES and data_type.this != exp.DType.BIT:
        return _INTEGER
    return _ESTIMATE if data_type.this in exp.DataType.FLOAT_TYPES else None


def _of_rounding(rounding: Node, operand: NumberType) -> NumberType:
    if operand.kind == "integer":
        return _ESTIMATE if isinstance(rounding, (exp.Floor, exp.Ceil)) else operand
    given = rounding.args.get("decimals")
    if given and not given.is_int:
        return _ESTIMATE
    places = max(int(given.to_py()), 0) if given else 0
    limit = _RELIABLE_SCALE if operand == _QUOTIENT else MAX_DECIMAL_DIGITS
    return NumberType("decimal", min(places, operand.scale, limit))


def _is_small_factor(product: exp.Binary) -> bool:
    """Whether a quotient is multiplied by a whole number, such as 100, that leaves its sure places right."""
    return any(each.is_int and abs(each.to_py()) <= 1000 for each in (product.left, product.right))


def _choices(node: Node) -> list[Node]:
    if isinstance(node, (exp.Lag, exp.Lead)) and node.args.get("default"):
        return [node.this, node.args["default"]]
    return lineage.alternatives(node)


def _decimal(node: Node, scale: int) -> Node:
    sizes = [
        exp.DataTypeParam(this=exp.Literal.number(each))
        for each in (MAX_DECIMAL_DIGITS, min(scale, MAX_DECIMAL_DIGITS))
    ]
    return exp.Cast(this=node, to=exp.DataType(this=exp.DType.DECIMAL, expressions=sizes))


def _quotient(dividend: Node, divisor: Node, scale: int) -> Node:
    nonzero = exp.Nullif(this=_decimal(divisor, scale), expression=exp.Literal.number(0))
    pair = call("list_value", call("list_value", _decimal(dividend, scale), nonzero))
    return call(
        "list_extract", call("list_transform", pair, exp.Var(this=_LONG_DIVISION)), exp.Literal.number(1)
    )


def _rewrite(node: Node, types: _NumberTypes) -> None:
    """Rewrite one node, whose operands have been rewritten."""
    number = types.of(node)
    if isinstance(node, exp.SetOperation):
        for index in range(len(lineage.branches(node)[0].expressions)):
            _align([each.unalias() for each in lineage.outputs(node, index)], types)
    elif isinstance(node, exp.Literal):
        if number and number.kind == "decimal" and "e" in node.name.lower():
            types.replace(
                node, lambda _: _decimal(exp.Literal.number(f"{Decimal(node.name):f}"), number.scale)
            )
    elif choices := _choices(node):
        _align(choices, types)
    elif not number or number.kind == "estimate" or (isinstance(node, exp.Cast) and number == _INTEGER):
        _estimate(node, types)
    elif isinstance(node, exp.Mod):
        _align([node.left, node.right], types)
    elif isinstance(node, exp.Mul):
        _multiply(node, number, types)
    elif isinstance(node, exp.Div):
        if not _is_multiplied_first(node, types):
            scale = max(each.scale for each in map(types.of, (node.left, node.right)) if each)
            types.replace(node, lambda _: _quotient(node.left, node.right, scale))
    elif called_function(node) in lineage.AVERAGES:
        _average(node, types)
    elif isinstance(node, exp.Median):
        _median(node, number, types)
    elif isinstance(node, (*lineage.ROUNDINGS, exp.Cast)) and types.of(node.this) == _QUOTIENT:
        # Three thirds are 0.999…, which must not be rounded down.
        types.replace(node.this, lambda each: _decimal(each, _RELIABLE_SCALE))


def _align(operands: list[Node], types: _NumberTypes) -> None:
    """Give operands one scale, so that DuckDB rounds none of them."""
    numbers = [types.of(each) for each in operands]
    common = _common(numbers)
    scales = {each.scale for each in numbers if each and each.is_fixed_point}
    if common and common.is_fixed_point and len(scales) > 1:
        for operand in operands:
            types.replace(operand, lambda each: _decimal(each, common.scale), common)


def _is_multiplied_first(division: Node, types: _NumberTypes) -> bool:
    product = division.parent
    while isinstance(product, exp.Paren):
        product = product.parent
    found = types.division_in(product) if isinstance(product, exp.Mul) else None
    return found is not None and found[0] is division


def _multiply(product: exp.Mul, number: NumberType, types: _NumberTypes) -> None:
    if found := types.division_in(product):
        division, factor = found
        first, second, third = (
            types.of(each) or _INTEGER for each in (division.this, factor, division.expression)
        )
        dividend = exp.Mul(this=_decimal(division.this, first.scale), expression=exp.Paren(this=factor))
        scale = max(first.scale + second.scale, third.scale)
        types.replace(product, lambda _: _quotient(dividend, division.expression, scale))
    elif number.kind == "decimal":
        scale = (types.of(product.left) or _INTEGER).scale
        types.replace(product.left, lambda each: _decimal(each, scale))
    elif number.kind == "integer" and _is_final(product):
        types.replace(product.left, lambda each: cast_to(each, exp.DType.INT128))


def _is_final(product: Node) -> bool:
    """Whether a product is only shown or added up. Dates and most functions take no wide integer."""
    user = product.parent
    while isinstance(user, (exp.Paren, exp.Mul)):
        user = user.parent
    select = product.parent_select
    is_shown = isinstance(user, exp.Alias) and select and not select.parent and not select.args.get("group")
    return bool(is_shown or (user and called_function(user) in lineage.SUMS_AND_AVERAGES))


def _average(average: Node, types: _NumberTypes) -> None:
    if lineage.is_pivoted(average):
        return
    argument = average.expressions[0] if isinstance(average, exp.Anonymous) else average.this
    total = lineage.with_clauses_of(average, exp.Sum(this=argument.copy()))
    count = lineage.with_clauses_of(average, exp.Count(this=argument.copy()))
    scale = (types.of(first_argument(average)) or _INTEGER).scale
    types.replace(lineage.whole_call(average), lambda _: _quotient(total, count, scale))


def _median(median: exp.Median, number: NumberType, types: _NumberTypes) -> None:
    """Take the two middle values, between which DuckDB would interpolate in doubles."""
    if lineage.is_pivoted(median) or isinstance(median.this, exp.Distinct):
        types.replace(first_argument(median), lambda each: _decimal(each, number.scale))
        return
    half = exp.Literal.number("0.5")
    low, high = (
        lineage.with_clauses_of(median, call("quantile_disc", value, half.copy()))
        for value in (median.this.copy(), exp.Neg(this=exp.Paren(this=median.this.copy())))
    )
    both = _decimal(exp.Sub(this=low, expression=high), number.scale - 1)
    middle = _decimal(exp.Mul(this=both, expression=half), number.scale)
    types.replace(lineage.whole_call(median), lambda _: middle)


def _estimate(node: Node, types: _NumberTypes) -> None:
    """Prepare a computation in doubles, or one that this pass does not know."""
    interpolates = isinstance(node, (exp.PercentileCont, exp.Round))
    computes = isinstance(node, (exp.Func, exp.DPipe, exp.Mul, exp.Div))
    if not computes or isinstance(node, (exp.If, exp.Connector)):
        return
    for operand in list(node.iter_expressions()):
        number = types.of(operand)
        is_decimal = number is not None and number.kind == "decimal"
        if number == _QUOTIENT or (is_decimal and interpolates and operand is node.this):
            types.replace(operand, lambda each: cast_to(each, exp.DType.DOUBLE), _ESTIMATE)
    if isinstance(node, exp.Sum) and types.of(node) == _ESTIMATE:
        types.replace(node, lambda _: exp.AnonymousAggFunc(this="fsum", expressions=[node.this]))
