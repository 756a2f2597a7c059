"""One comparison of a field with a constant, as a filter that finds at least the rows that SQL finds."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from spile.errors import SpileError
from spile.odata import edm
from spile.odata.edm.temporal import Timestamp, parse_timestamp
from spile.odata.filter.tree import ORDERINGS
from spile.odata.paths import Path, path_text
from spile.sql.column_types import family_at, field_at
from spile.sql.pushdown.constants import Constant

_EXACT_NUMBERS = ("Edm.Int32", "Edm.Int64", "Edm.Decimal")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?Z?)?")
_WHOLE_TIME = re.compile(r"\d\d:\d\d:\d\d")
GUID_LENGTH = 36
MAX_PADDED_LENGTH = 40  # of a text field whose numbers may have leading zeros
_INCLUSIVE = {"gt": "ge", "lt": "le"}
_FLOAT_MARGIN = Decimal("1e-6")  # a service may store fewer or more digits than it shows


class FieldTest(NamedTuple):
    """Comparisons of one field, which must all hold. An `in` has a list as its value."""

    terms: list[tuple[str, Any]]
    exact: bool = True  # it finds no further rows, nulls aside


def field_test(path: Path, operator: str, constant: Constant, family: str = "") -> FieldTest | None:
    """The test for `field operator constant`; None if the service might miss a row that SQL finds.

    `family` is that of a value computed from the field, such as its year.
    """
    own, (kind, value) = not family, constant
    family = family or family_at(path)
    is_text, is_equality = kind == "Edm.String", operator in ("eq", "ne")
    if value is None or field_at(path).collection:
        return None
    if family == "string":
        return _text(path, operator, value) if is_text else _digits(path, operator, constant)
    if family in ("date", "datetime"):
        moment = _moment(constant, _ISO_DATE if family == "date" else _ISO_TIMESTAMP)
        return moment and (_day(operator, moment) if family == "date" else _instant(path, operator, moment))
    if family == "float" and kind in (*_EXACT_NUMBERS, "Edm.Double") and operator in ORDERINGS:
        return _float(operator, Decimal(str(value)))
    enum = path[-1].scope.model.enums.get(field_at(path).type)
    fits = {
        "integer": kind in _EXACT_NUMBERS,
        "decimal": kind in _EXACT_NUMBERS and _within_facets(path, value),
        "boolean": kind == "Edm.Boolean" and is_equality,
        "guid": (is_text or kind == "Edm.Guid") and is_equality and len(value) == GUID_LENGTH,
        "enum": is_text and is_equality and enum is not None and not enum.flags and value in enum.members,
        "time": own and (is_text or kind == "Edm.TimeOfDay") and _WHOLE_TIME.fullmatch(value) is not None,
    }
    return FieldTest([(operator, value)]) if fits.get(family) else None


def _float(operator: str, number: Decimal) -> FieldTest | None:
    if not number.is_finite():
        return None
    margin = abs(number) * _FLOAT_MARGIN
    bound = number + margin if operator in ("lt", "le") else number - margin
    return FieldTest([(_INCLUSIVE.get(operator, operator), f"{bound:f}")], False)


def _within_facets(path: Path, value: Any) -> bool:
    """Gateway refuses or rounds a literal that its field could not hold."""
    try:
        edm.coerce(path[-1].scope.model, field_at(path), value, facets=True)
    except SpileError:
        return False
    return True


def may_pad(path: Path) -> bool:
    """Whether the service may compare a field's digits with leading zeros that it does not show."""
    return field_at(path).digits or path[-1].scope.model.dialect.pads_numeric_strings


def _text(path: Path, operator: str, value: str) -> FieldTest | None:
    field, dialect = field_at(path), path[-1].scope.model.dialect
    if dialect.pads_numeric_strings and field.max_length and len(value) > field.max_length:
        return FieldTest([("in", [])]) if operator == "eq" else None
    if operator in ORDERINGS:  # collations agree only on digits, as many as the field holds
        is_number = value.isascii() and value.isdecimal() and len(value) == field.max_length
        return (
            FieldTest([(operator, value)], False)
            if is_number and not (may_pad(path) and value[0] == "0")
            else None
        )
    same_case = value.upper() == value.lower() or (
        dialect.compares_text_exactly and not (field.upper_case and value != value.upper())
    )
    exact = same_case and value == value.strip() and "*" not in value and bool(value or not may_pad(path))
    return FieldTest([(operator, value)], exact) if exact or operator == "eq" else None


def _digits(path: Path, operator: str, constant: Constant) -> FieldTest | None:
    """SQL compares text with a number as a number, so any leading zeros match."""
    digits, longest = str(constant.value), field_at(path).max_length or 0
    if operator != "eq" or constant.type not in _EXACT_NUMBERS or not digits.isdecimal():
        return None
    digits = str(int(digits))
    if not len(digits) <= longest <= MAX_PADDED_LENGTH:
        return None
    return FieldTest([("in", [digits.zfill(length) for length in range(len(digits), longest + 1)])], False)


def _moment(constant: Constant, as_text: re.Pattern[str]) -> Timestamp | None:
    is_temporal = constant.type in ("Edm.Date", "Edm.DateTime", "Edm.DateTimeOffset")
    if not is_temporal and constant.type != "Edm.String":
        return None
    try:
        fits = (_ISO_TIMESTAMP if is_temporal else as_text).fullmatch(constant.value)
        return parse_timestamp(constant.value) if fits else None
    except ValueError:
        return None


def _day(operator: str, moment: Timestamp) -> FieldTest | None:
    day = moment.local.date().isoformat()
    if moment.without_zone() == f"{day}T00:00:00":
        return FieldTest([(operator, day)])
    return FieldTest([("gt" if operator in ("gt", "ge") else "le", day)]) if operator in ORDERINGS else None


def _instant(path: Path, operator: str, moment: Timestamp) -> FieldTest | None:
    """Bounds in whole seconds, since a service may store a finer time than it shows."""
    if operator == "ne" or moment.local.year == 9999:
        return None
    if path_text(path) in path[0].scope.entity_set.filter_restrictions:  # it takes no other form
        return FieldTest([(operator, moment.with_zone())], False)
    start, end = (Timestamp(moment.local + timedelta(seconds=n)).with_zone() for n in (0, 1))
    if operator in ("ge", "lt") and not moment.fraction:
        return FieldTest([(operator, start)])
    lower, upper = [("ge", start)], [("lt", end)]
    return FieldTest({"eq": lower + upper, "gt": lower, "ge": lower}.get(operator, upper), False)
