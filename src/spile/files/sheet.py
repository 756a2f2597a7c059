"""The table within a grid of cells: its header, and its rows without titles, rules and totals."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from spile.errors import SpileError, invalid_argument
from spile.util.formulas import unescape_formula

ABOUT_SHEET = "About"  # a sheet of the workbooks that Spile writes
EXPORT_ID = "Spile file ID"  # a label on that sheet


@dataclass(frozen=True, slots=True)
class CellError:
    """A cell that gives no value: an error such as `#N/A`, or one that is not of the wanted type."""

    message: str


Cell = str | int | float | Decimal | bool | date | datetime | time | timedelta | CellError | None
HeadingCheck = Callable[[str], bool]


@dataclass(slots=True)
class Grid:
    """All cells of a sheet or a text file, from its first row on. Rows may differ in length."""

    file: str
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    is_delimited: bool = False  # a stray delimiter shifts the rest of its row
    is_exact: bool = False  # a program wrote it with a header, and its text needs no tidying
    decimal_mark: str = ""  # where the file's format settles it
    export_id: str = ""
    first_column: int = 0


@dataclass(slots=True)
class Sheet:
    """A table with named columns. Each row has a cell for each, which is None where it is empty."""

    file: str
    columns: list[str]
    row_numbers: list[int]  # as a spreadsheet program shows them
    rows: list[list[Cell]]
    notes: list[str]
    decimal_mark: str = ""
    export_id: str = ""
    # Only of an export's copy: by heading, `system's data fingerprint/set/field` if it shows that unchanged.
    origins: dict[str, str] = field(default_factory=dict)

    def column(self, index: int) -> list[Cell]:
        return [row[index] for row in self.rows]


_NumberedRow = tuple[int, list[Cell]]

_ROWS_SAMPLED = 100
_MAX_TITLE_ROWS = 20
_MAX_TITLE_ROWS_OF_LIST = 3  # above a single column, where a title looks just like a value
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
_FIGURE = re.compile(r"[-+(]?\d[\d\s.,:/'-]*\)?")
_RULE = re.compile(r"(?=.*?[-=]{3})[-=_+|: ]*|```\w*")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|(gesamt)?(summe|ergebnis):?|gesamt:?", re.IGNORECASE)
_ERROR_CODE = re.compile(
    r"#(N/A|NV|(DIV/0|VALUE|WERT|REF|BEZUG|NUM|ZAHL|NULL|SPILL|CALC)!|NAME\?|#{4,})|Err:5\d\d"
)


def error_cell(code: str) -> CellError:
    return CellError(f"The cell holds the error {code}.")


def unknown_sheet(file: str, wanted: str, names: Iterable[str]) -> SpileError:
    message = f"{file} has no sheet {wanted[:100]!r}."
    return SpileError("not_found", message, target="sheet", valid_options=names)


def column_letters(index: int) -> str:
    return (column_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def trimmed(text: str) -> str:
    """The text without outer white space, and without the marks of no width that pasting brings."""
    return text.strip() if text.isascii() else text.translate(_INVISIBLE).strip()


def find_table(grid: Grid, is_heading: HeadingCheck | None = None) -> Sheet:
    """Find the header in a grid, and return the table below it."""
    numbered = enumerate(grid.rows if grid.is_exact else map(_tidied(grid), grid.rows), 1)
    rows = [
        (number, row) for number, row in numbered if _filled(row) and (grid.is_exact or not _is_rule(row))
    ]
    if not rows:
        raise invalid_argument("file", f"{grid.file} is empty.")
    notes = list(grid.notes)
    start = 0 if grid.is_exact else _header_index(rows[:_ROWS_SAMPLED], is_heading)
    if start:
        notes.append(
            f"The table in {grid.file} starts in row {rows[start][0]}; what is above it is left out."
        )
    header, body = rows[start][1], rows[start + 1 :]
    if not (grid.is_exact or grid.export_id) and _is_data(header, body):
        header, body = [], rows[start:]
        notes.append(f"{grid.file} has no header, so its columns are named by their letters.")
    if not grid.is_exact:
        if grid.is_delimited and header:
            _check_widths(grid.file, header, body)
        if _filled(header) > 1 and (end := _footer_index(body)) < len(body):
            notes.append(f"The remarks from row {body[end][0]} of {grid.file} on are left out.")
            body = body[:end]
        body = _without_repeats_and_totals(grid.file, header, body, notes)
    return _as_sheet(grid, header, body, notes)


def _as_sheet(grid: Grid, header: list[Cell], body: Sequence[_NumberedRow], notes: list[str]) -> Sheet:
    """The table with rows of one length, and without its empty columns."""
    width = max(len(row) for row in (header, *(row for _, row in body)))
    for row in (header, *(row for _, row in body)):
        row += [None] * (width - len(row))
    used = [i for i in range(width) if header[i] is not None or any(row[i] is not None for _, row in body)]
    names = [_heading(header[i]) or column_letters(grid.first_column + i) for i in used]
    cells = [row if len(used) == width else [row[i] for i in used] for _, row in body]
    if grid.is_delimited:
        _trim_padded_columns([header[i] for i in used], cells)
    return Sheet(
        grid.file, names, [number for number, _ in body], cells, notes, grid.decimal_mark, grid.export_id
    )


def _tidied(grid: Grid) -> Callable[[list[Cell]], list[Cell]]:
    def tidy(text: str) -> Cell:
        if not text or text.isspace():
            return None
        if grid.export_id:  # Spile's workbooks hold text as it is
            return text
        if text[0] in "#E" and _ERROR_CODE.fullmatch(text):
            return error_cell(text)
        return unescape_formula(text) if text[0] == "'" else text

    return lambda row: [tidy(cell) if isinstance(cell, str) else cell for cell in row]


def _filled(row: Sequence[Cell]) -> int:
    return len(row) - row.count(None)


def _is_rule(row: Sequence[Cell]) -> bool:
    return all(cell is None or (isinstance(cell, str) and _RULE.fullmatch(cell)) for cell in row)


def is_figure(cell: Cell) -> bool:
    return cell is not None and (not isinstance(cell, str) or bool(_FIGURE.fullmatch(cell.strip())))


def _could_be_header(row: Sequence[Cell]) -> bool:
    """Whether a row holds only words, and is not a label with its value, such as `Plant: | Hamburg`."""
    labels = [str(cell).rstrip().endswith(":") for cell in row if cell is not None]
    return not any(map(is_figure, row)) and (all(labels) or not any(labels))


def _header_index(rows: Sequence[_NumberedRow], is_heading: HeadingCheck | None) -> int:
    """The position of the header among the rows that are not empty.

    Known headings settle it. Otherwise it is the first row that fills most of the table's columns, unless
    that row proves to be a title or data.
    """
    top = rows[:_MAX_TITLE_ROWS]
    if is_heading and (named := _row_of_known_headings(top, is_heading)) is not None:
        return named
    columns = _table_columns(rows)
    filled = [sum(row[index] is not None for index in columns if index < len(row)) for _, row in top]
    first = next((index for index, count in enumerate(filled) if count * 2 > len(columns)), 0)
    for index in range(first + 1, len(top)):
        if filled[index] < len(columns) or not _could_be_header(top[index][1]):
            continue
        is_header = _heads_list(top, index) if len(columns) == 1 else _follows_title(top, first, index)
        if is_header:
            return index
    # A header is narrower than its rows if a column has no heading.
    while first and not _follows_gap(rows, first) and _is_data(rows[first][1], rows[first + 1 :]):
        first -= 1
    return first


def _row_of_known_headings(rows: Sequence[_NumberedRow], is_heading: HeadingCheck) -> int | None:
    """The position of the row with the most headings that the caller knows; None if that is too few."""
    known = [sum(is_heading(_heading(cell)) for cell in row if isinstance(cell, str)) for _, row in rows]
    # One match alone may be a value, or a word of the title.
    needed = 1 if all(_filled(row) == 1 for _, row in rows) else 2
    return known.index(max(known)) if max(known) >= needed else None


def _table_columns(rows: Sequence[_NumberedRow]) -> set[int]:
    """The columns with at least two cells, since a title or a remark may stand beside the table."""
    uses = Counter(index for _, row in rows for index, cell in enumerate(row) if cell is not None)
    return {index for index, times in uses.items() if times > 1} or set(uses)


def _heads_list(rows: Sequence[_NumberedRow], index: int) -> bool:
    """Whether a row is the header of a single column: it has no digit, and each row below it has one."""
    below = [row for _, row in rows[index + 1 :]]
    is_near_top = index <= _MAX_TITLE_ROWS_OF_LIST
    return is_near_top and bool(below) and not _has_digit(rows[index][1]) and all(map(_has_digit, below))


def _follows_title(rows: Sequence[_NumberedRow], first: int, index: int) -> bool:
    """Whether the rows from `first` up to the one at `index` are a title above it."""
    first_row, row = rows[first][1], rows[index][1]
    is_no_header = not _could_be_header(first_row)
    if is_no_header and any(str(cell).rstrip().endswith(":") for cell in first_row):  # `Plant: | Hamburg`
        return True
    is_wider = all(_filled(above) < _filled(row) for _, above in rows[first:index])
    return is_wider and (is_no_header or _follows_gap(rows, index))


def _follows_gap(rows: Sequence[_NumberedRow], index: int) -> bool:
    """Whether an empty row or a rule stood above this one."""
    return rows[index][0] > rows[index - 1][0] + 1


def _has_digit(row: Sequence[Cell]) -> bool:
    return any(character.isdigit() for cell in row if cell is not None for character in str(cell))


def _is_data(first: Sequence[Cell], body: Sequence[_NumberedRow]) -> bool:
    """Whether the first row is no header: it starts with a number, or with a code like the one below it."""
    index, cell = next((index, cell) for index, cell in enumerate(first) if cell is not None)
    below = [row[index] for _, row in body[:1] if index < len(row)]
    shapes = {re.sub(r"\d+", "0", str(each)) for each in (cell, *below)}
    return is_figure(cell) or (bool(below) and len(shapes) == 1 and _has_digit([cell]))


def _heading(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return "" if cell is None or isinstance(cell, CellError) else " ".join(trimmed(str(cell)).split())


def _check_widths(file: str, header: Sequence[Cell], body: Sequence[_NumberedRow]) -> None:
    for number, row in body:
        if len(row) > len(header) and _filled(row[len(header) :]):
            raise invalid_argument(
                "file",
                f"Row {number} of {file} has {len(row)} cells, and its header has {len(header)}. "
                "Put a value that holds the delimiter in double quotes, or save the file as .xlsx.",
            )


def _footer_index(body: Sequence[_NumberedRow]) -> int:
    """The position of the remarks below a table: after an empty row, rows of one cell with several words."""
    start = len(body)
    for index in range(len(body) - 1, 0, -1):
        _, row = body[index]
        if _filled(row) > 1 or not any(isinstance(cell, str) and " " in cell.strip() for cell in row):
            break
        if _follows_gap(body, index):
            start = index
    return start


def _without_repeats_and_totals(
    file: str, header: Sequence[Cell], body: Sequence[_NumberedRow], notes: list[str]
) -> list[_NumberedRow]:
    """The rows without the header that a list repeats on each page, and without its totals."""
    kept, totals = [], []
    for number, row in body:
        if row == header and _filled(row) > 1:
            continue
        label = next(cell for cell in row if cell is not None)
        if isinstance(label, str) and _is_total(label, row, is_last=number == body[-1][0]):
            totals.append(number)
        else:
            kept.append((number, row))
    if totals:
        shown = ", ".join(map(str, totals[:5])) + (", …" if len(totals) > 5 else "")
        notes.append(f"The totals in {file} are left out: row {shown}.")
    return kept


def _is_total(label: str, row: Sequence[Cell], is_last: bool) -> bool:
    if not label.strip("* "):  # as SAP GUI marks a sum; a lone star in a full row is a value
        return any(map(is_figure, row)) and (label != "*" or None in row[1:-1])
    is_named = is_last and bool(_TOTAL.fullmatch(label.strip()))
    return is_named and sum(map(is_figure, row)) == _filled(row) - 1 > 0


def _trim_padded_columns(header: Sequence[Cell], rows: Sequence[list[Cell]]) -> None:
    """Trim the columns that were padded to line up. Elsewhere an outer space is part of its value."""
    for index, heading in enumerate(header):
        texts = [cell for row in rows if isinstance(cell := row[index], str)]
        padded = isinstance(heading, str) and heading != heading.strip()
        if padded or (len(texts) > 1 and all(text != text.strip() for text in texts)):
            for row in rows:
                if isinstance(cell := row[index], str):
                    row[index] = cell.strip()
