"""SQL conditions as OData filters. A filter finds at least the rows for which its condition is true."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlglot import exp

from spile.errors import SpileError
from spile.odata.filter.check import check
from spile.odata.filter.tree import FALSE, MAX_TERMS, TRUE, Apply, Field, Literal, Node, join
from spile.odata.model import ACTIVE
from spile.odata.paths import Path, path_text
from spile.odata.read.effective_dates import period_fields
from spile.sql.column_types import family_at, field_at
from spile.sql.pushdown.comparisons import FieldTest, field_test, may_pad
from spile.sql.pushdown.constants import Constant, Constants
from spile.sql.tables import SetTable

_OPERATORS: dict[type, str] = {
    exp.EQ: "eq",
    exp.NEQ: "ne",
    exp.GT: "gt",
    exp.GTE: "ge",
    exp.LT: "lt",
    exp.LTE: "le",
}
_OPPOSITE = {"eq": "ne", "ne": "eq", "gt": "le", "ge": "lt", "lt": "ge", "le": "gt"}
_MIRRORED = {"gt": "lt", "ge": "le", "lt": "gt", "le": "ge"}
_PATTERN_PART = re.compile(r"[^%_*+\\]+")


class SentFilter(NamedTuple):
    """A checked filter tree; `TRUE` if nothing can be sent."""

    root: Node
    exact: bool  # it finds only the rows for which the condition is true


_NOTHING = SentFilter(TRUE, False)


class _Subject(NamedTuple):
    """A field, or its year or day."""

    path: Path
    function: str = ""


def joined(name: str, parts: Iterable[SentFilter]) -> SentFilter:
    found = list(parts)
    return SentFilter(join(name, [each.root for each in found]), all(each.exact for each in found))


def filterable_path(table: SetTable, column: str) -> Path | None:
    """The field of a column, unless a filter on it would also change which rows the set has."""
    scope, path = table.scope, table.columns[column].path if column in table.columns else ()
    if len(path) != 1 or not scope.entity_set.filterable or not path[0].filterable:
        return None
    totalled = scope.type.semantics == "aggregate" and field_at(path).role != "dimension"
    return None if totalled or path_text(path) in (ACTIVE, *period_fields(scope)) else path


class FilterTranslator:
    """A translator of the conditions on one use of a set."""

    def __init__(self, table: SetTable, alias: str, constants: Constants) -> None:
        self._table, self._alias, self._constants = table, alias, constants
        model = table.scope.model
        # There `ne null` also drops zeros and empty text, and a date that shows as null is the lowest one.
        self._null_is_initial = model.version == 2 and model.dialect.v2_null_is_initial_value
        self._never_null: set[str] = set()

    def translate(self, conditions: Sequence[exp.Expr]) -> list[SentFilter]:
        """A filter for each of some conditions that must all hold."""
        found = [self._condition(each, False) for each in conditions]
        self._never_null = {name for each in found for name in _bounded_below(each.root)}
        if self._null_is_initial and self._never_null and not all(each.exact for each in found):
            found = [self._condition(each, False) for each in conditions]
        return found

    def _condition(self, node: exp.Expr, negated: bool) -> SentFilter:
        negated ^= bool(node.args.get("negate"))
        if isinstance(node, exp.Paren | exp.Not):
            return self._condition(node.this, negated ^ isinstance(node, exp.Not))
        if isinstance(node, exp.And | exp.Or):
            name = "and" if isinstance(node, exp.And) != negated else "or"
            return joined(name, [self._condition(each, negated) for each in node.flatten()])
        if isinstance(node, exp.Boolean):
            return SentFilter(TRUE if node.this != negated else FALSE, True)
        if operator := _OPERATORS.get(type(node)):
            operator = _OPPOSITE[operator] if negated else operator
            if self._subject(node.this):
                return self._compare(node.this, operator, node.expression)
            return self._compare(node.expression, _MIRRORED.get(operator, operator), node.this)
        if isinstance(node, exp.Between) and not node.args.get("symmetric"):
            bounds = zip(("lt", "gt") if negated else ("ge", "le"), ("low", "high"), strict=True)
            return joined(
                "or" if negated else "and",
                [self._compare(node.this, op, node.args[end]) for op, end in bounds],
            )
        if isinstance(node, exp.In) and 0 < len(node.expressions) <= MAX_TERMS:
            listed = [self._compare(node.this, "ne" if negated else "eq", each) for each in node.expressions]
            return joined("and" if negated else "or", listed)
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            return self.null_test(node.this, negated)
        if isinstance(node, exp.Column):
            return self._compare(node, "eq", exp.Boolean(this=not negated))
        return _NOTHING if negated else self._text_search(node)

    def _subject(self, node: exp.Expr) -> _Subject | None:
        node, function = node.unnest(), ""
        if isinstance(node, exp.Year):
            node, function = node.this, "year"
        elif isinstance(node, exp.Extract) and node.name.lower() == "year":
            node, function = node.expression, "year"
        elif isinstance(node, exp.Cast) and node.is_type("date"):
            node, function = node.this, "date"
        if not isinstance(node, exp.Column) or node.table != self._alias:
            return None
        path = filterable_path(self._table, node.name)
        return (
            _Subject(path, function)
            if path and (not function or family_at(path) in ("date", "datetime"))
            else None
        )

    def _compare(self, node: exp.Expr, operator: str, other: exp.Expr) -> SentFilter:
        subject, constant = self._subject(node), self._constants.get(other)
        return self._test(subject, operator, constant) if subject and constant else _NOTHING

    def _test(self, subject: _Subject, operator: str, constant: Constant) -> SentFilter:
        path, function = subject
        family = "integer" if function == "year" else function
        if (test := field_test(path, operator, constant, family)) is None:
            return _NOTHING
        field: Node = Field((path_text(path),))
        term = Apply(function, (field,)) if function else field
        parts = [
            self._checked(Apply(name, (term, *map(Literal, value if name == "in" else [value]))), test.exact)
            for name, value in test.terms
        ]
        is_temporal = family_at(path) in ("date", "datetime")
        finds_nulls = operator == "ne" or (self._null_is_initial and is_temporal and operator in ("lt", "le"))
        if finds_nulls and field_at(path).nullable and path_text(path) not in self._never_null:
            parts.append(self._null_test(path, negated=True))
        return joined("and", parts)

    def null_test(self, node: exp.Expr, negated: bool) -> SentFilter:
        subject = self._subject(node)
        return self._null_test(subject.path, negated) if subject else _NOTHING

    def _null_test(self, path: Path, negated: bool) -> SentFilter:
        if (negated and self._null_is_initial) or field_at(path).collection or path[-1].structured:
            return _NOTHING
        test = Apply("ne" if negated else "eq", (Field((path_text(path),)), Literal(None)))
        return self._checked(test, not self._null_is_initial)

    def _text_search(self, node: exp.Expr) -> SentFilter:
        """The longest plain part of a pattern. A service may ignore letter case, so this is never exact."""
        is_search = isinstance(node, exp.Like | exp.StartsWith | exp.EndsWith | exp.Contains)
        subject = self._subject(node.this) if is_search and node.expression.is_string else None
        if not subject or family_at(subject.path) != "string":
            return _NOTHING
        pattern = node.expression.name
        part = max(_PATTERN_PART.findall(pattern), key=len, default="").strip()
        if not part or len(part) > (field_at(subject.path).max_length or len(part)):
            return _NOTHING
        leads = isinstance(node, exp.Like | exp.StartsWith) and pattern.startswith(part)
        name = "startswith" if leads and not (may_pad(subject.path) and part.isdecimal()) else "contains"
        return self._checked(Apply(name, (Field((path_text(subject.path),)), Literal(part))), False)

    def _checked(self, node: Node, exact: bool) -> SentFilter:
        try:
            return SentFilter(check(self._table.scope, node), exact)
        except SpileError:  # such as a value that the field cannot have
            return _NOTHING

    def one_of(self, column: str, constants: Iterable[Constant]) -> Node:
        """The filter for a column that equals one of these values."""
        if not (subject := self._subject(exp.column(column, self._alias))):
            return TRUE
        listed, others = list[Node](), list[SentFilter]()
        for each in constants:
            match field_test(subject.path, "eq", each):
                case FieldTest([("eq", value)]):
                    listed.append(Literal(value))
                case _:
                    others.append(self._test(subject, "eq", each))
        if listed:  # checked as one list, which is far quicker
            others.append(self._checked(Apply("in", (Field((path_text(subject.path),)), *listed)), False))
        return joined("or", others).root


def _bounded_below(node: Node) -> set[str]:
    match node:
        case Apply("gt" | "ge" | "eq", (Field(path=path), Literal(value))) if value is not None:
            return {path_text(path)}
        case Apply("and", terms):
            return set().union(*map(_bounded_below, terms))
    return set()
