"""The recognition of factors that convert an amount, such as a joined exchange rate."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from spile.core.result_set import INTEGER_TYPES
from spile.odata.model import Property
from spile.odata.paths import Path
from spile.odata.units import is_named_as_amount, unit_kind
from spile.sql import lineage
from spile.sql.lineage import Node, Origin
from spile.sql.statement import Statement
from spile.util.text import name_words

_EXCHANGE_RATE = re.compile(
    r"(exch(ange)?|fx|conv(ersion)?|currency|doc|sys)_?(rate|factor)|kurs", re.IGNORECASE
)
_RATE_SET_WORDS = {"exchange", "fx", "conversion", "conversions", "tcurr"}
_NO_RATE_WORDS = {"discount", "tax", "vat", "percent", "pct", "digits", "decimals", "minor", "count"}


class Rate(NamedTuple):
    """A factor that converts."""

    has_fallback: bool = False  # it is 1 where nothing is converted, as in `coalesce(rate, 1)`
    target: tuple[Origin, Path] | None = None  # the field with the currency that it converts to


def field_path(statement: Statement, item: Node, name: str) -> Path:
    """The field behind a column of an item of a FROM clause; empty unless the item is a set."""
    table = statement.table_of(item)
    if table and name in (renamed := item.alias_column_names):
        name = [*table.columns, *renamed][renamed.index(name)]
    column = table.columns.get(name) if table else None
    return column.path if column else ()


def is_rate_field(path: Path) -> bool:
    """Whether a number is a rate of exchange, which has no currency although currencies stand beside it."""
    field = path[-1].member
    if _EXCHANGE_RATE.search(field.name):
        return True
    return _is_in_rate_set(path) and isinstance(field, Property) and not is_named_as_amount(field)


def _may_hold_rates(path: Path) -> bool:
    field = path[-1].member
    is_other = field.type in INTEGER_TYPES or (isinstance(field, Property) and is_named_as_amount(field))
    return is_rate_field(path) or not is_other


def _is_in_rate_set(path: Path) -> bool:
    words = name_words(path[-1].scope.entity_set.name)
    about_currency = len(words) == 1 or bool({"currency", "currencies"} & set(words))
    return bool(_RATE_SET_WORDS & set(words)) or (words[-1:] in (["rate"], ["rates"]) and about_currency)


class RateFinder:
    """The finder of one statement's rates. A factor is a rate if the amount's unit decides its value."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self._visiting: set[int] = set()

    def converting(self, factor: Node, amount: Node) -> Rate | None:
        """The rate by which a factor converts an amount, if it does."""
        if rate := self._rate(factor, {column.table for column in amount.find_all(exp.Column)}):
            return rate
        return (
            Rate(has_fallback=True)
            if self._could_be_rate(factor) and self._is_chosen_by_unit(factor)
            else None
        )

    def mentions_rate(self, factor: Node) -> bool:
        return any(map(is_rate_field, self._paths_in(factor)))

    def _rate(self, node: Node, amount_items: set[str]) -> Rate | None:
        if isinstance(node, exp.Column):
            return self._column_rate(node, amount_items)
        if self.mentions_unit(node) and not node.find(exp.Query) and self._could_be_rate(node):
            is_plain = not lineage.alternatives(node) and not isinstance(node, exp.Bracket)
            if not is_plain and not any(self._rate(each, amount_items) for each in _operands(node)):
                return Rate(has_fallback=True)
        rate = next(filter(None, (self._rate(each, amount_items) for each in _operands(node))), None)
        if rate and (isinstance(node, exp.Subquery) or lineage.is_aggregate(node)):
            return rate._replace(target=None)
        return rate._replace(has_fallback=True) if rate and lineage.alternatives(node) else rate

    def _column_rate(self, column: exp.Column, amount_items: set[str]) -> Rate | None:
        origin = lineage.origin_of(column)
        if not origin or id(column) in self._visiting:
            return None
        path = field_path(self.statement, origin.item, column.name)
        is_candidate = column.table not in amount_items and self._could_be_rate(column)
        if is_candidate and (joined := self._joined_by_unit(origin)):
            return Rate(target=_target(origin, path, joined) if path else None)
        if path:
            # A document's own rate belongs to its own currency.
            return Rate() if is_rate_field(path) and not _is_in_rate_set(path) else None
        if origin.position is None:
            return None
        self._visiting.add(id(column))
        rates = [self._rate(each, set()) for each in origin.outputs()]
        self._visiting.remove(id(column))
        found = [rate for rate in rates if rate]
        return Rate(any(rate.has_fallback for rate in found)) if found else None

    def _joined_by_unit(self, origin: Origin) -> set[str]:
        """The columns of an item that its query compares with a unit field of another item."""
        select, alias, found = origin.item.parent_select, origin.item.alias_or_name, set()
        equalities = select.find_all(exp.EQ, exp.NullSafeEQ) if select else ()
        for equality in equalities:
            for own, other in ((equality.left, equality.right), (equality.right, equality.left)):
                columns = [each for each in own.find_all(exp.Column) if each.table == alias]
                is_foreign = all(each.table != alias for each in other.find_all(exp.Column))
                if columns and is_foreign and self.mentions_unit(other):
                    found.add(columns[0].name)
        return found

    def _paths_in(self, node: Node) -> Iterator[Path]:
        for column in node.find_all(exp.Column):
            yield from filter(
                None, (field_path(self.statement, *each) for each in lineage.stored_columns(column))
            )

    def mentions_unit(self, node: Node) -> bool:
        return any(unit_kind(step) for path in self._paths_in(node) for step in path[-1:])

    def _could_be_rate(self, node: Node) -> bool:
        """Whether nothing in a factor is an amount, a count or a percentage."""
        pending, seen = [node], set()
        while pending:
            if id(node := pending.pop()) in seen:
                continue
            seen.add(id(node))
            if isinstance(node, exp.Count) or _NO_RATE_WORDS & set(name_words(node.output_name)):
                return False
            origin = lineage.origin_of(node)
            if origin and origin.position is not None:
                pending += origin.outputs()
            elif origin and isinstance(origin.relation, exp.Table):
                path = field_path(self.statement, origin.relation, node.name)
                if path and not _may_hold_rates(path):
                    return False
            pending += _operands(node)
        return True

    def _is_chosen_by_unit(self, node: Node) -> bool:
        """Whether a node stands in a branch of a CASE on a unit, as in `CASE currency WHEN 'USD' THEN …`."""
        choice = node.find_ancestor(exp.Case, exp.If, exp.Select)
        if choice and choice.arg_key == "ifs":
            choice = choice.parent
        if not isinstance(choice, (exp.Case, exp.If)):
            return False
        conditions = [choice.this, *(each.this for each in choice.args.get("ifs") or ())]
        return any(self.mentions_unit(each) for each in conditions if each)


def _operands(node: Node) -> list[Node]:
    """The parts of a factor that make up its value."""
    if isinstance(node, exp.Subquery):
        return lineage.outputs(node, 0)
    if isinstance(node, (exp.Mul, exp.Div)):
        return [node.left, node.right]
    if isinstance(node, (exp.Cast, *lineage.ROUNDINGS, *lineage.PICKING_FUNCTIONS)) or lineage.is_aggregate(
        node
    ):
        return [lineage.first_argument(node)] if node.this else []
    return [operand] if (operand := lineage.passed_through(node)) else lineage.alternatives(node)


def _target(origin: Origin, rate: Path, joined: set[str]) -> tuple[Origin, Path] | None:
    """The one unit field beside a rate that the join does not use."""
    scope, used = rate[-1].scope, {name.lower() for name in joined}
    units = [path for path in scope.paths_of(scope.type.properties) if unit_kind(path[-1])]
    others = [path for path in units if path[-1].member.name.lower() not in used]
    return (origin, others[0]) if len(rate) == 1 and len(units) == 2 and len(others) == 1 else None
