"""Conversions of numbers. `accept_…` reads user input or raises ValueError; `read_…` reads the wire."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from spile.odata.model import Property

MAX_DIGITS = 400  # on either side of the point
_SAFE_INTEGER = 2**53
DOUBLE_DIGITS = 15  # so many significant digits always survive a double
_PLAIN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,12})?", re.ASCII)
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)
_GROUPED = re.compile(
    r"(?P<whole>[+-]?(?:[1-9]\d{0,2}(?P<group>[,.'\s])\d{3}(?:(?P=group)\d{3})*|\d+))"
    r"(?:(?P<point>[.,])(?P<fraction>\d+))?"
)
_NOT_FINITE = {"inf": "INF", "infinity": "INF", "-inf": "-INF", "-infinity": "-INF", "nan": "NaN"}


def to_decimal(value: Any) -> Decimal:
    """Read a number exactly, in plain or locale notation, or raise ValueError."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise ValueError
    if isinstance(value, float):
        number = Decimal(repr(value).removesuffix(".0"))
        if number.is_finite() and not fits_double(number):
            raise ValueError("a JSON number this long may have lost digits, so send it as a string")
    else:
        number = Decimal(_normalize_number(value) if isinstance(value, str) else value)
    if not number.is_finite():
        raise ValueError
    if number.adjusted() >= MAX_DIGITS or -int(number.as_tuple().exponent) > MAX_DIGITS:
        raise ValueError(f"a number may have at most {MAX_DIGITS} digits on either side of the point")
    return number or abs(number)


def _normalize_number(text: str) -> str:
    text = text.strip().replace("−", "-")
    if len(text) > 3 * MAX_DIGITS:
        raise ValueError(f"a number may have at most {MAX_DIGITS} digits on either side of the point")
    if text.endswith("-"):  # as SAP GUI shows a negative amount
        text = f"-{text[:-1]}"
    if _PLAIN.fullmatch(text):
        return text
    if _AMBIGUOUS.fullmatch(text):
        raise ValueError(f"it could mean {text.replace(',', '')} or {text.replace(',', '.')}")
    found = _GROUPED.fullmatch(text)
    if not found or found["group"] == found["point"]:
        raise ValueError
    whole = found["whole"].replace(found["group"] or " ", "")
    return f"{whole}.{found['fraction']}" if found["point"] else whole


def fits_double(number: Decimal) -> bool:
    """Whether a number survives a round trip through a double."""
    significant = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    return len(significant) <= DOUBLE_DIGITS and -300 < number.adjusted() < DOUBLE_DIGITS


def accept_decimal(value: Any) -> str:
    return f"{to_decimal(value):f}"


def read_decimal(value: Any) -> Any:
    if value.__class__ is str and "e" not in value and "E" not in value:
        return value
    text = str(value)
    return accept_decimal(text) if "e" in text or "E" in text else text


def check_decimal_facets(prop: Property, value: str) -> str:
    """Check a decimal against the property's precision and scale."""
    whole, _, fraction = value.partition(".")
    before, after = len(whole.lstrip("-0")), len(fraction.rstrip("0"))
    if prop.scale is not None and after > prop.scale:
        raise ValueError(f"it may have at most {prop.scale} decimal places")
    if prop.precision and prop.scale is None and before + after > prop.precision:
        raise ValueError(f"it may have at most {prop.precision} digits")
    if prop.precision and prop.scale is not None and before > prop.precision - prop.scale:
        raise ValueError(f"it may have at most {prop.precision - prop.scale} digits before the point")
    # Gateway counts surplus zeros against the scale.
    return value if prop.scale is None else f"{whole}.{fraction[: prop.scale]}".removesuffix(".")


def write_decimal(value: str) -> Decimal | str:
    """Return a JSON number where a double can hold the value, else a string."""
    number = Decimal(value)
    return number if fits_double(number) else value


def integer_between(lowest: int, highest: int) -> Callable[[Any], int | str]:
    """Return a function that accepts the whole numbers in a range."""

    def accept(value: Any) -> int | str:
        number = value if value.__class__ is int else to_decimal(value)
        if number != int(number):
            raise ValueError
        if not lowest <= number <= highest:
            raise ValueError(f"it must be from {lowest} to {highest}")
        return read_integer(int(number))

    return accept


def read_integer(value: Any) -> int | str:
    number = value if value.__class__ is int else int(str(value))
    return number if -_SAFE_INTEGER <= number <= _SAFE_INTEGER else str(number)


def accept_float(value: Any) -> float | str:
    if isinstance(value, str | float) and (name := _NOT_FINITE.get(str(value).strip().lower())):
        return name
    number = value if isinstance(value, float) else float(to_decimal(value))
    if math.isinf(number):
        raise ValueError("it is out of range")
    return number


def read_float(value: Any) -> float | str:
    number = float(value)
    return number if math.isfinite(number) else _NOT_FINITE[str(number)]


def float_literal(suffix: str) -> Callable[[Any], str]:
    """Return a function that writes a URL literal.

    CAP reads no exponent with a sign, and no whole number that is longer than an Int64.
    """

    def write(value: Any) -> str:
        if isinstance(value, str):
            return value
        digits = repr(value).replace("e+", "e") if abs(value) >= 1e18 else f"{Decimal(repr(value)):f}"
        return digits + suffix

    return write
