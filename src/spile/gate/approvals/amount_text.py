"""Amounts as a person reads them in a change: with their unit, and with how much they rise or fall."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

_MAX_DIGITS = 40  # of an amount that is written out, on either side of its point
_LEAST_RATIO = Decimal("0.001")


class AmountText(str):
    """A number as people read it, such as `90,000.00 EUR`."""

    __slots__ = ()


def amount_texts(values_and_units: Sequence[tuple[Any, Any]], least_decimals: int) -> list[Any]:
    """The values as `AmountText`s, all with as many decimals. A value that is no number stays as it is."""
    numbers = [_number(value) for value, _ in values_and_units]
    decimals = max(least_decimals, *(_decimals(each or Decimal()) for each in numbers))
    return [
        value if number is None else AmountText(f"{number:,.{decimals}f} {unit or ''}".rstrip())
        for number, (value, unit) in zip(numbers, values_and_units, strict=True)
    ]


def percent_change(old: Any, new: Any) -> str:
    """The rise or fall, such as `+900%`. Empty unless both are `AmountText`s in one unit, and differ."""
    if not (isinstance(old, AmountText) and isinstance(new, AmountText)):
        return ""
    (first, old_unit), (second, new_unit) = _number_and_unit(old), _number_and_unit(new)
    if old_unit != new_unit or not first or first == second:
        return ""
    return _percent((second - first) / abs(first))


def _number_and_unit(amount: AmountText) -> tuple[Decimal, str]:
    number, _, unit = amount.partition(" ")
    return Decimal(number.replace(",", "")), unit


def _percent(ratio: Decimal) -> str:
    """A ratio as a percentage, which is never rounded to no change or to the loss of everything."""
    if abs(ratio) < _LEAST_RATIO:
        return f"{'up' if ratio > 0 else 'down'} under {_LEAST_RATIO:.1%}"
    ratio = max(ratio, _LEAST_RATIO - 1) if ratio > -1 else ratio
    decimals = 1 if abs(ratio) < 1 else 0
    return f"{ratio:+,.{decimals}%}".replace(".0%", "%")


def _number(value: Any) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except ArithmeticError:
        return None
    is_plain = number.is_finite() and abs(number.adjusted()) <= _MAX_DIGITS
    return number if is_plain else None


def _decimals(number: Decimal) -> int:
    return len(f"{number:f}".partition(".")[2].rstrip("0"))
