"""The conversion of a column's cells to a field's type, or to the type that they have in common.

A column is converted as a whole, since its other cells settle what `1.234` or `01/02/2025` means.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from spile.errors import SpileError
from spile.files.limits import MAX_DECIMAL_DIGITS
from spile.files.sheet import Cell, CellError, trimmed
from spile.odata import edm
from spile.odata.edm import numbers, temporal
from spile.odata.model import Model, Property
from spile.util import jsonio

Convert = Callable[[Any], Any]

_NUMBER_BY_MARK = {
    mark: re.compile(
        rf"[+-]?(?=[.,]?\d)(\d*|[1-9]\d{{0,2}}(?P<group>[{group}'’\s])(\d{{2,3}}(?P=group))*\d{{3}})"
        rf"([{mark}]\d*)?([eE][+-]?\d{{1,3}})?"
    )
    for mark, group in (".,", ",.")
}
_ROUNDED_BY_EXCEL = re.compile(r"\d[.,]\d+E\+(1[1-9]|[2-9]\d)")
_FORMATTED_WHOLE = re.compile(r"([0-9]+|[1-9][0-9]{0,2}(?:[.,'][0-9]{3})+)(?:[.,]00?)?")
_WITH_UNIT = re.compile(r"-?([$€£¥] ?|[A-Z]{3} )-?\d[\d.,' ]*|-?\d[\d.,' ]*([$€£¥%]| [A-Za-z]{1,3})")
_NO_DATE = re.compile(r"0{8}|00[./-]00[./-]0000|0000[./-]00[./-]00")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/-])(\d\d?)\2(\d{4})\b(.*)")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?", re.IGNORECASE)
# Beside those that every tool takes.
_TRUTH_WORDS = {"wahr": True, "ja": True, "y": True, "falsch": False, "nein": False, "n": False}


class _Refused(Exception):
    """A cell that is of the wanted kind, but whose value cannot be known. Its argument says why."""


def convert_column(
    cells: Sequence[Cell], model: Model, prop: Property, decimal_mark: str = "", *, is_key: bool = False
) -> list[Any]:
    """Each cell as the field's canonical value, as None if it is empty, or as a `CellError`.

    `decimal_mark` is the sheet's. Text keeps its outer spaces unless it is a key.
    """
    family = edm.family(model, prop)
    prepare: Convert
    if prop.collection or family in ("complex", "geo"):
        return _each(cells, _from_json)
    if family in edm.NUMBER_FAMILIES:
        prepare = _number_reader(cells, decimal_mark, keeps_floats=family == "float")
    elif family in ("date", "datetime"):
        prepare = _date_reader(cells)
    elif family == "string":
        prepare = partial(_field_text, prop, is_key)
    else:
        prepare = {"boolean": _truth, "time": _time, "duration": _duration}.get(family, _text)
    return _each(cells, lambda cell: edm.coerce(model, prop, prepare(cell)))


def infer_column(cells: Sequence[Cell], decimal_mark: str = "") -> tuple[str, list[Any]]:
    """The Edm type that fits all cells, and each cell as for `convert_column`, with decimals as Decimal."""
    # Most cells repeat. Equal numbers may differ in type or digits, so those go by how they are written.
    keys = [cell if isinstance(cell, str) else (repr(cell),) for cell in cells]
    distinct = dict(zip(keys, cells, strict=True))
    kind, values = _infer_distinct(list(distinct.values()), decimal_mark)
    converted = dict(zip(distinct, values, strict=True))
    return kind, [converted[key] for key in keys]


def _infer_distinct(cells: Sequence[Cell], decimal_mark: str) -> tuple[str, list[Any]]:
    cells = [(trimmed(cell) or None) if isinstance(cell, str) else cell for cell in cells]
    filled = [cell for cell in cells if cell is not None and not isinstance(cell, CellError)]
    if not filled:
        return "Edm.String", list(cells)
    if all(isinstance(cell, bool) or str(cell).lower() in ("true", "false") for cell in filled):
        return "Edm.Boolean", _each(cells, lambda cell: str(cell).lower() == "true")
    if all(map(_is_number, filled)):
        return _infer_number(_each(cells, _number_reader(cells, decimal_mark)))
    if all(isinstance(cell, time) or _TIME_OF_DAY.fullmatch(str(cell)) for cell in filled):
        times = _each(cells, lambda cell: _time(cell) if isinstance(cell, time) else _clock(cell))
        if None not in (each for cell, each in zip(cells, times, strict=True) if cell is not None):
            return "Edm.TimeOfDay", times
    try:
        return _infer_date(cells)
    except (ValueError, ArithmeticError):
        return "Edm.String", _each(cells, _text)


def text_column(cells: Sequence[Cell]) -> list[Any]:
    """Each cell as the text of a key, as None, or as a `CellError`."""
    return _each(cells, _whole_text)


def digits_of(text: str) -> str:
    """The digits of a whole number, also of one that was saved as `1008.0` or `1,008`. Else it is empty."""
    return re.sub(r"\D", "", found[1]) if (found := _FORMATTED_WHOLE.fullmatch(text)) else ""


def first_odd_cell(cells: Sequence[Cell]) -> int | None:
    """The position of the first cell that is no number, in a column of which most are or hold one."""
    filled = {
        index: trimmed(c) if isinstance(c, str) else c for index, c in enumerate(cells) if c is not None
    }
    odd = [index for index, cell in filled.items() if not _is_number(cell)]
    words = [index for index in odd if not _WITH_UNIT.fullmatch(str(filled[index]))]
    return odd[0] if odd and len(words) * 2 < len(filled) else None


def _each(cells: Iterable[Cell], convert: Convert) -> list[Any]:
    def one(cell: Cell) -> Any:
        try:
            return cell if cell is None or isinstance(cell, CellError) else convert(cell)
        except _Refused as refusal:
            return CellError(str(refusal))
        except SpileError as error:
            return CellError(error.message)

    return list(map(one, cells))


def _texts(cells: Iterable[Cell]) -> set[str]:
    return {trimmed(cell) for cell in cells if isinstance(cell, str)}


def _shown(number: float) -> Decimal:
    """A spreadsheet's number as it shows it. The digits after the 15th are noise, or were lost."""
    if not math.isfinite(number):
        raise _Refused(f"The cell holds {number}, which is no number.")
    if abs(number) >= 10**numbers.DOUBLE_DIGITS:
        raise _Refused(_lost_digits(f"{number:.15g}"))
    return Decimal(f"{number:.15g}") + 0


def _lost_digits(number: str) -> str:
    return (
        f"{number} has lost digits, since Excel keeps only 15. Format the column as text, and enter it again."
    )


def _signed(text: str) -> str:
    """A number with its minus in front, where SAP puts it last and accountants use brackets."""
    text = text.replace("−", "-")
    if text.endswith("-"):
        return f"-{text[:-1].rstrip()}"
    return f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text


def _readings(text: str) -> dict[str, str]:
    """The number in plain notation, by each decimal mark with which the text is one."""
    text = _signed(text)
    return {
        mark: (text.replace(found["group"], "") if found["group"] else text).replace(mark, ".")
        for mark, pattern in _NUMBER_BY_MARK.items()
        if len(text) <= numbers.MAX_DIGITS and (found := pattern.fullmatch(text))
    }


def _number_reader(cells: Sequence[Cell], sheet_mark: str, keeps_floats: bool = False) -> Convert:
    readings = {text: _readings(text) for text in _texts(cells)}
    marks = {mark for each in readings.values() if len(each) == 1 for mark in each} or {sheet_mark}
    mark = marks.pop() if len(marks) == 1 else ""

    def read(cell: Cell) -> Any:
        if isinstance(cell, float):
            return cell if keeps_floats else _shown(cell)
        if not isinstance(cell, str):
            return cell if isinstance(cell, int | Decimal) else str(cell)
        found = readings[text := trimmed(cell)]
        if not keeps_floats and _ROUNDED_BY_EXCEL.fullmatch(text):
            raise _Refused(_lost_digits(text))
        if len(meanings := set(found.values())) < 2:
            return Decimal(meanings.pop()) if meanings else text
        if not mark:
            fraction, whole = sorted(meanings, key=len, reverse=True)
            unmistakable = f"{text}0" if text[-1].isdigit() else f"{fraction}0"
            raise _Refused(
                f"{text} could be a fraction or {whole}, and the rest of its column does not settle which. "
                f"Write {unmistakable} or {whole}."
            )
        return Decimal(found[mark])

    return read


def _is_number(cell: Cell) -> bool:
    """Whether a cell is a number, and not a code such as `0042`, `+4930123` or `12E3`."""
    if isinstance(cell, str):
        is_code = re.match(r"-?0\d|\+\d+$|\d+[eE]\d|\d{19,}$|\d+\.$", cell)
        return not is_code and bool(_readings(cell))
    return isinstance(cell, int | float | Decimal) and not isinstance(cell, bool)


def decimal_size(values: Iterable[Any]) -> tuple[int, int]:
    """The digits before and after the point that hold all the numbers among these values."""
    found = [Decimal(each) for each in values if isinstance(each, int | Decimal)]
    whole = max([1, *(each.adjusted() + 1 for each in found)])
    return whole, max([0, *(-int(each.as_tuple().exponent) for each in found)])


def _infer_number(values: list[Any]) -> tuple[str, list[Any]]:
    whole, scale = decimal_size(values)
    if whole + scale > MAX_DECIMAL_DIGITS:
        return "Edm.Double", _each(values, float)
    if not scale and whole <= 18:
        return "Edm.Int64", _each(values, int)
    return "Edm.Decimal", _each(values, Decimal)


def _date_reader(cells: Sequence[Cell]) -> Convert:
    pairs = [found for text in _texts(cells) if (found := _DAY_AND_MONTH.fullmatch(text))]
    day_first, month_first = (any(int(found[part]) > 12 for found in pairs) for part in (1, 3))

    def read(cell: Cell) -> Any:
        if isinstance(cell, date):
            return cell.isoformat()
        if isinstance(cell, float | int) and not isinstance(cell, bool) and 0 < cell < 10**7:
            raise _Refused(f"The cell holds the number {cell:.15g}, and not a date. Format it as a date.")
        if _NO_DATE.fullmatch(text := _text(cell)):
            return None
        if (found := _DAY_AND_MONTH.fullmatch(text)) and int(found[1]) != int(found[3]):
            if day_first != month_first:
                day, month = (found[1], found[3]) if day_first else (found[3], found[1])
                return f"{found[4]}-{month}-{day}{found[5]}"
            if max(int(found[1]), int(found[3])) <= 12:
                raise _Refused(
                    f"{text} could have the day or the month first, and the rest of its column does not "
                    "settle which. Write dates as 2025-01-31."
                )
        return text

    return read


def _infer_date(cells: Sequence[Cell]) -> tuple[str, list[Any]]:
    """Raises ValueError unless all cells are dates or timestamps."""
    if not all(isinstance(cell, date | str | CellError | None) for cell in cells):
        raise ValueError
    read = _date_reader(cells)

    def moment(cell: Cell) -> str | None:
        if isinstance(cell, str) and cell.isdigit():  # as likely a code
            raise ValueError
        return None if (text := read(cell)) is None else temporal.accept_zoneless(text)

    moments = _each(cells, moment)
    if any(isinstance(each, str) and not each.endswith("T00:00:00") for each in moments):
        return "Edm.DateTimeOffset", _each(moments, "{}Z".format)
    return "Edm.Date", _each(moments, lambda each: each[:10])


def _text(cell: Cell) -> str:
    if isinstance(cell, str):
        return trimmed(cell)
    if isinstance(cell, float | Decimal):
        return f"{_shown(cell) if isinstance(cell, float) else cell:f}"
    if isinstance(cell, timedelta):
        return _duration(cell)
    return cell.isoformat() if isinstance(cell, date | time) else str(cell).lower()


def _whole_text(cell: Cell) -> str:
    if _ROUNDED_BY_EXCEL.fullmatch(text := _text(cell)):
        raise _Refused(_lost_digits(text))
    return text


def _field_text(prop: Property, is_key: bool, cell: Cell) -> str:
    if isinstance(cell, date | time | timedelta):
        raise _Refused(
            f"{prop.name} is text, and the spreadsheet made the date or time {cell} of this cell. "
            "Format the column as text, and enter it again."
        )
    text = _whole_text(cell)
    if isinstance(cell, str) and not is_key:
        text = cell
    if prop.digits and re.fullmatch(r"[1-9]\d{0,2}[.,]000", text):
        raise _Refused(f"{text} could be {text[:-4]} or {digits_of(text)}. Write only its digits.")
    return digits.zfill(prop.max_length or 0) if prop.digits and (digits := digits_of(text)) else text


def _truth(cell: Cell) -> Any:
    text = _text(cell)
    return _TRUTH_WORDS.get(text.lower(), text)


def _clock(text: str) -> str | None:
    try:
        return temporal.accept_time(text)
    except ValueError:
        return None


def _time(cell: Cell) -> str:
    if isinstance(cell, datetime) and cell.year <= 1904:  # a time on the first day of an epoch
        return cell.time().isoformat()
    return re.sub(r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3", _text(cell))


def _duration(cell: Cell) -> str:
    if isinstance(cell, time):
        cell = datetime.combine(date.min, cell) - datetime.min
    if not isinstance(cell, timedelta):
        return _text(cell)
    seconds = Decimal(cell // timedelta(microseconds=1)) / 10**6
    sign = "-" if seconds < 0 else ""
    return f"{sign}PT{abs(seconds):f}S"


def _from_json(cell: Cell) -> Any:
    try:
        return jsonio.decode(_text(cell))
    except (ValueError, RecursionError, ArithmeticError):
        raise _Refused("The field holds a list or a structure, so its cell must be JSON.") from None
