"""A row below the header that is no data: one of units, or a second row of headings."""

import re
from dataclasses import replace

from spile.errors import invalid_argument
from spile.files.sheet import Sheet, is_figure, trimmed

_ROWS_SAMPLED = 100
_NO_UNIT = re.compile(r"[-–—]+|units?:?|einheit(en)?:?", re.IGNORECASE)
_NO_VALUE = re.compile(r"n[./]?a\.?|nan|nil|null|none|inf|tb[acd]|k\.? ?a\.?|x+|\?+|[-–—]+", re.IGNORECASE)
_UNIT = re.compile(
    r"[\[(].+[\])]|(in )?([kT]|Mio\.? ?)?([$€£¥%‰]|EUR|USD|GBP|CHF|JPY|CNY|(?i:°[CF]|[kmc]?[gml][23²³]?|"
    r"pcs?|ea|st|stk|stück|pieces|days|tage|hours|min|lbs?|[ths]))(/\w+)?"
)
_SHORT_WORD = re.compile(r"\D\S{0,7}")  # over numbers, but not over the first column's, it is a unit too


def without_units_row(sheet: Sheet) -> Sheet:
    """The sheet without a first row of units. Raises for one that may be either a header or data."""
    first, *below = sheet.rows[:_ROWS_SAMPLED] or [[]]
    if sheet.export_id or len(first) < 2 or any(map(is_figure, first)):
        return sheet
    texts = [trimmed(str(cell or "")) for cell in first]
    columns = [[cell for cell in column if cell is not None] for column in zip(*below, strict=True)]
    numeric = [index for index, cells in enumerate(columns) if cells and all(map(is_figure, cells))]
    words = {index: texts[index] for index in numeric if texts[index]}
    if not words:
        return sheet

    def is_unit(index: int, text: str) -> bool:
        if not text or _NO_UNIT.fullmatch(text):
            return True
        if index not in numeric:  # there a bare `kg` is a value
            return text[0] + text[-1] in ("[]", "()")
        return bool(
            _UNIT.fullmatch(text)
            or (_SHORT_WORD.fullmatch(text) and not _NO_VALUE.fullmatch(text) and index > 0)
        )

    number, shown = (
        sheet.row_numbers[0],
        ", ".join(f"{sheet.columns[i]} {text[:20]!r}" for i, text in words.items()),
    )
    if all(is_unit(index, text) for index, text in enumerate(texts)):
        note = f"Row {number} of {sheet.file} holds units, and is left out: {shown}."
        return replace(
            sheet, rows=sheet.rows[1:], row_numbers=sheet.row_numbers[1:], notes=[*sheet.notes, note]
        )
    are_headings = len({text for text in words.values() if not _NO_VALUE.fullmatch(text)}) == len(numeric) > 1
    if len(below) > 1 and (are_headings or all(map(_UNIT.fullmatch, words.values()))):
        raise invalid_argument(
            "file",
            f"Row {number} of {sheet.file} looks like a second header, since it has words above numbers: "
            f"{shown}. Delete the row, or move it further down if it is data.",
        )
    return sheet
