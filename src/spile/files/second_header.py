"""A row below the header that is no data: one of units, or a second row of headings."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from spile.errors import invalid_argument
from spile.files.sheet import Cell, Sheet, is_figure, trimmed

_ROWS_SAMPLED = 100
_NO_UNIT = re.compile(r"[-–—]+|units?:?|einheit(en)?:?", re.IGNORECASE)
_NO_VALUE = re.compile(r"n[./]?a\.?|nan|nil|null|none|inf|tb[acd]|k\.? ?a\.?|x+|\?+|[-–—]+", re.IGNORECASE)
_UNIT = re.compile(
    r"[\[(].+[\])]|(in )?([kT]|Mio\.? ?)?([$€£¥%‰]|EUR|USD|GBP|CHF|JPY|CNY|(?i:°[CF]|[kmc]?[gml][23²³]?|"
    r"pcs?|ea|st|stk|stück|pieces|days|tage|hours|min|lbs?|[ths]))(/\w+)?"
)
_SHORT_WORD = re.compile(r"\D\S{0,7}")


def without_units_row(sheet: Sheet) -> Sheet:
    """The sheet without a first row of units. Raises for one that may be either a header or data."""
    first, *below = sheet.rows[:_ROWS_SAMPLED] or [[]]
    if sheet.export_id or len(first) < 2 or any(map(is_figure, first)):
        return sheet
    texts = [trimmed(str(cell or "")) for cell in first]
    numeric = [index for index, column in enumerate(zip(*below, strict=True)) if _holds_only_figures(column)]
    above_numbers = {index: texts[index] for index in numeric if texts[index]}
    if not above_numbers:
        return sheet
    where = f"Row {sheet.row_numbers[0]} of {sheet.file}"
    shown = ", ".join(f"{sheet.columns[index]} {text[:20]!r}" for index, text in above_numbers.items())
    if all(_fits_units_row(text, index, index in numeric) for index, text in enumerate(texts)):
        notes = [*sheet.notes, f"{where} holds units, and is left out: {shown}."]
        return replace(sheet, rows=sheet.rows[1:], row_numbers=sheet.row_numbers[1:], notes=notes)
    if len(below) > 1 and _may_be_header(above_numbers.values(), len(numeric)):
        raise invalid_argument(
            "file",
            f"{where} looks like a second header, since it has words above numbers: "
            f"{shown}. Delete the row, or move it further down if it is data.",
        )
    return sheet


def _holds_only_figures(column: Iterable[Cell]) -> bool:
    cells = [cell for cell in column if cell is not None]
    return bool(cells) and all(map(is_figure, cells))


def _fits_units_row(text: str, column: int, is_above_numbers: bool) -> bool:
    """Whether a cell is a unit, or what a row of units has for a column without one."""
    if not text or _NO_UNIT.fullmatch(text):
        return True
    if not is_above_numbers:  # there a bare `kg` is a value
        return text[0] + text[-1] in ("[]", "()")
    # Any short word counts too, except in the first column, where it may be a key.
    return bool(
        _UNIT.fullmatch(text)
        or (column > 0 and _SHORT_WORD.fullmatch(text) and not _NO_VALUE.fullmatch(text))
    )


def _may_be_header(words: Collection[str], numeric_columns: int) -> bool:
    """Whether the words above numbers are all units, or give each of several such columns its own name."""
    names = {word for word in words if not _NO_VALUE.fullmatch(word)}
    return len(names) == numeric_columns > 1 or all(map(_UNIT.fullmatch, words))
