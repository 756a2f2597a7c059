"""The writer of workbooks.

XlsxWriter makes the workbook with its styles, filters and About sheet. The rows are inserted as XML, since
XlsxWriter takes longer for them than a service does to send them, and rounds a double's last digit.
"""

import io
import math
import re
import shutil
import zipfile
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any

import xlsxwriter  # type: ignore[import-untyped]

from spile.core.result_set import INTEGER_TYPES, Column
from spile.errors import SpileError
from spile.files.sheet import ABOUT_SHEET, column_letters
from spile.files.writing import Batch, FileWriter, converted
from spile.odata.edm.numbers import DOUBLE_DIGITS, fits_double
from spile.util import jsonio

_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS = 1_048_576, 16_384, 32_767  # of Excel
_MAX_WIDTH, _MAX_HEIGHT = 60, 409
_ROWS_PART = "xl/worksheets/sheet1.xml"
_EPOCH = datetime(1899, 12, 30)
_FIRST_DAY = datetime(1900, 3, 1)  # Excel takes 1900 for a leap year, so programs disagree on earlier days
_DAY = timedelta(days=1)
_TEXT_STYLE, _HEADING_STYLE, _FIRST_COLUMN_STYLE = 1, 2, 3
_FINER_THAN_MILLISECONDS = re.compile(r"\.\d{3}0*[1-9]")
_SPECIAL = re.compile("[&<>\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}


def _number(value: Any) -> str:
    text = str(value)
    if not math.isfinite(float(text)) or (len(text) > DOUBLE_DIGITS and not fits_double(Decimal(text))):
        raise ValueError
    return text


def _double(value: Any) -> str:
    if not math.isfinite(number := float(value)):
        raise ValueError
    return repr(number)


def _date(value: str) -> str:
    if (day := date.fromisoformat(value).toordinal()) < _FIRST_DAY.toordinal():
        raise ValueError
    return str(day - _EPOCH.toordinal())


def _timestamp(value: str) -> str:
    moment = datetime.fromisoformat(value)
    moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    if moment < _FIRST_DAY or _FINER_THAN_MILLISECONDS.search(value):
        raise ValueError
    return repr((moment - _EPOCH) / _DAY)


def _time(value: str) -> str:
    if _FINER_THAN_MILLISECONDS.search(value):
        raise ValueError
    return repr((datetime.combine(_EPOCH, time.fromisoformat(value)) - _EPOCH) / _DAY)


# By type: the function that gives a cell's number, and its format. A value for which it raises is written
# as text, since a cell cannot hold it exactly.
_NUMERIC: dict[str, tuple[Callable[[Any], str], str]] = {
    **dict.fromkeys(INTEGER_TYPES, (_number, "0")),
    "Edm.Decimal": (_number, "#,##0"),
    **dict.fromkeys(("Edm.Double", "Edm.Single"), (_double, "General")),
    "Edm.Date": (_date, "yyyy-mm-dd"),
    **dict.fromkeys(("Edm.DateTime", "Edm.DateTimeOffset"), (_timestamp, "yyyy-mm-dd hh:mm:ss")),
    **dict.fromkeys(("Edm.TimeOfDay", "Edm.Time"), (_time, "hh:mm:ss")),
}


def _escaped(found: re.Match[str]) -> str:
    return _ENTITIES.get(found[0]) or f"_x{ord(found[0]):04X}_"


class _ColumnWriter:
    """The writer of one column's cells, which keeps what its width and format depend on."""

    def __init__(self, index: int, column: Column, style: int) -> None:
        self.column = column
        self.letters = column_letters(index)
        self.style = style
        self.width = self.scale = 0
        self._to_number = _NUMERIC[column.type][0] if column.type in _NUMERIC else None

    def cells(self, values: Sequence[Any]) -> list[str]:
        """The XML of each value's cell, from after its position."""
        self._measure(list(map(str, filter(None, values))))
        return converted(values, self._cell)

    def heading(self) -> str:
        return self._text_cell(self.column.name, _HEADING_STYLE)

    def _cell(self, value: Any) -> str:
        if value is None or value == "":
            return f' s="{self.style}"/>'
        if value is True or value is False:
            return f' s="{self.style}" t="b"><v>{value:d}</v></c>'
        if self._to_number:
            try:
                return f' s="{self.style}"><v>{self._to_number(value)}</v></c>'
            except (ValueError, TypeError, ArithmeticError):
                pass
        return self._text_cell(jsonio.as_text(value), _TEXT_STYLE)

    def _text_cell(self, text: str, style: int) -> str:
        if len(text) > _MAX_CHARACTERS // 2 and len(text.encode("utf-16-le")) > 2 * _MAX_CHARACTERS:
            raise _too_large(
                f"A value of {self.column.name} has more than the {_MAX_CHARACTERS:,} characters"
            )
        if text.isalnum():
            return f' s="{style}" t="inlineStr"><is><t>{text}</t></is></c>'
        escaped = _SPECIAL.sub(_escaped, text)
        return f' s="{style}" t="inlineStr"><is><t xml:space="preserve">{escaped}</t></is></c>'

    def _measure(self, texts: Sequence[str]) -> None:
        self.width = max(self.width, max(map(len, texts), default=0))
        if self.column.type == "Edm.Decimal":
            self.scale = max([self.scale, *(len(text.partition(".")[2]) for text in texts)])

    @property
    def format(self) -> dict[str, str]:
        if self.column.type == "Edm.Boolean":  # without it, LibreOffice can show 1 and 0
            return {"num_format": '"TRUE";"TRUE";"FALSE"', "align": "left"}
        _, pattern = _NUMERIC.get(self.column.type, (None, "@"))
        if pattern.endswith("0"):  # `_)` keeps a number apart from the text beside it
            return {"num_format": f"{pattern}.{'0' * min(self.scale, DOUBLE_DIGITS)}".rstrip(".") + "_)"}
        return {"num_format": pattern} | ({} if pattern == "General" else {"align": "left"})

    @property
    def fitting_width(self) -> float:
        """Wide enough for capitals and for separators of thousands, and for the heading with its button."""
        width = self.width * 4 // 3 + self.scale if self.column.type == "Edm.Decimal" else self.width * 1.15
        return min(max(width + 2, len(self.column.name) * 1.15 + 4), _MAX_WIDTH)


def _too_large(excess: str) -> SpileError:
    return SpileError("too_large", f"{excess} that Excel can hold. Write a .csv or .parquet file instead.")


class WorkbookWriter(FileWriter):
    """The writer of a workbook with a sheet of rows, and one that says where they came from."""

    holds_about = True

    def __init__(self, columns: Sequence[Column], scratch: Path, about: Mapping[str, str]) -> None:
        if len(columns) > _MAX_COLUMNS:
            raise _too_large(f"There are more than the {_MAX_COLUMNS:,} columns")
        super().__init__(columns, scratch)
        self._about = about
        self._writers = [_ColumnWriter(i, each, _FIRST_COLUMN_STYLE + i) for i, each in enumerate(columns)]
        self._last_row = 1
        cells = (f'<c r="{each.letters}{{0}}"{{{place}}}' for place, each in enumerate(self._writers, 1))
        self._row = f'<row r="{{0}}">{"".join(cells)}</row>'.format
        self.rows_file.write(self._row(1, *(each.heading() for each in self._writers)))

    def write(self, batch: Batch) -> None:
        first = self._last_row + 1
        self._last_row += len(batch[0])
        if self._last_row > _MAX_ROWS:
            raise _too_large(f"There are more than the {_MAX_ROWS:,} rows")
        cells = (writer.cells(values) for writer, values in zip(self._writers, batch, strict=True))
        self.rows_file.write("".join(map(self._row, map(str, count(first)), *cells)))

    def finish(self) -> Path:
        rows = super().finish()
        path = rows.with_name("file.xlsx")
        with (
            zipfile.ZipFile(self._without_rows()) as source,
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
        ):
            for part in source.namelist():
                if part != _ROWS_PART:
                    target.writestr(part, source.read(part))
                    continue
                head, tail = source.read(part).split(b"<sheetData/>")
                extent = f'<dimension ref="A1:{self._writers[-1].letters}{self._last_row}"/>'.encode()
                is_huge = rows.stat().st_size > zipfile.ZIP64_LIMIT * 0.9
                with target.open(part, "w", force_zip64=is_huge) as sheet, rows.open("rb") as written:
                    sheet.write(re.sub(b"<dimension [^>]*>", extent, head) + b"<sheetData>")
                    shutil.copyfileobj(written, sheet)
                    sheet.write(b"</sheetData>" + tail)
        return path

    def _without_rows(self) -> io.BytesIO:
        content = io.BytesIO()
        with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
            sheet = book.add_worksheet("Data")
            numbers = count(_TEXT_STYLE)

            def add_style(**properties: Any) -> Any:
                """The rows name their styles by number, so styles are numbered in the order of adding."""
                return book.add_format(properties | {"xf_index": next(numbers)})

            add_style(num_format="@")
            add_style(bold=True, bg_color="#E8EDF2", bottom=1)
            for index, writer in enumerate(self._writers):
                sheet.set_column(index, index, writer.fitting_width, add_style(**writer.format))
            sheet.freeze_panes(1, 0)
            sheet.repeat_rows(0)
            sheet.autofilter(0, 0, self._last_row - 1, len(self._writers) - 1)
            sheet.ignore_errors({"number_stored_as_text": f"A1:XFD{_MAX_ROWS}"})
            self._fill_about(book.add_worksheet(ABOUT_SHEET), add_style)
        return content

    def _fill_about(self, sheet: Any, add_style: Callable[..., Any]) -> None:
        sheet.set_column(0, 0, 16, add_style(bold=True, valign="top"))
        sheet.set_column(1, 1, 100, add_style(text_wrap=True, valign="top"))
        lines = {**self._about, "Rows": f"{self._last_row - 1:,}"}
        if any(column.type in ("Edm.DateTime", "Edm.DateTimeOffset") for column in self.columns):
            lines["Time zone"] = "Timestamps are in UTC."
        step = _MAX_CHARACTERS // 2
        parts = [
            (label, text[i : i + step]) for label, text in lines.items() for i in range(0, len(text), step)
        ]
        for row, (label, text) in enumerate(parts):
            height = 15 * sum(1 + len(line) // 90 for line in text.split("\n"))  # not every program fits it
            sheet.set_row(row, min(height, _MAX_HEIGHT))
            sheet.write_string(row, 0, label)
            sheet.write_string(row, 1, text)
