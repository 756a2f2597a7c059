"""The reading of text files: delimited text, and the HTML, MHTML and XML that SAP GUI exports."""

import codecs
import csv
import email
import io
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING

from spile.errors import SpileError, invalid_argument, match_name
from spile.files import limits
from spile.files.sheet import Cell, Grid, error_cell, unknown_sheet

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_SAMPLE_CHARACTERS, _SAMPLE_LINES = 30_000, 100
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|!--|html|head|meta|body|table|div|style|workbook)", re.IGNORECASE)
_SPREADSHEET_ML = "{urn:schemas-microsoft-com:office:spreadsheet}"
_MAX_COLUMNS = 16_384


def read_text(name: str, content: bytes, sheet: str | None) -> Grid:
    from bs4 import UnicodeDammit

    if len(content) <= len(codecs.BOM_UTF8) and not content.isalnum():
        return Grid(name, [])
    if content[:13].upper() == b"MIME-VERSION:":
        content = _page_of_web_archive(content)
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text, notes = decoded.unicode_markup or "", []
    if "\0" in text or text.startswith("%PDF-") or decoded.contains_replacement_characters:
        raise invalid_argument(
            "file",
            f"{name} is not a workbook, a Parquet file, or text in UTF-8, Windows-1252 or UTF-16 with a "
            "byte order mark. Save it as .xlsx, or as CSV UTF-8.",
        )
    if not (decoded.original_encoding or "utf").startswith("utf") and not text.isascii():
        notes.append(f"{name} is not Unicode, and is read as {decoded.original_encoding}.")
    is_markup = _MARKUP.match(text)
    if is_markup and _SPREADSHEET_ML[1:-1] in text and "<table" not in text:
        return Grid(name, _bounded(name, _xml_rows(name, text, sheet, notes)), notes)
    if sheet:
        raise invalid_argument("sheet", f"{name} is a text file, which has no sheets.")
    if is_markup:
        return Grid(name, _bounded(name, _html_rows(name, text)), notes)
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        raise invalid_argument("file", f"{name} is JSON, and not a table. Save it as .xlsx or .csv.")
    delimiter = _delimiter(text)
    rows = _bounded(name, _delimited_rows(name, text, delimiter))
    # Spile writes this form, and Excel does only where the decimal mark is a point.
    # A single column has no delimiter to tell by, so Spile quotes it.
    has_points = (
        delimiter == ","
        and content.startswith(codecs.BOM_UTF8)
        and (len(rows[0]) > 1 or text.startswith('"'))
    )
    return Grid(name, rows, notes, is_delimited=True, decimal_mark="." if has_points else "")


def _bounded(name: str, rows: Iterable[list[Cell]]) -> list[list[Cell]]:
    kept: list[list[Cell]] = []
    width = 0
    for row in rows:
        width = max(width, len(row))
        limits.check_extent(name, len(kept), (len(kept) + 1) * width)
        kept.append(row)
    return kept or [[]]


def _delimiter(text: str) -> str:
    # DuckDB's and Python's sniffers are misled by a title above the header, and by a line below the rows.
    from clevercsv import Detector

    sample = "\n".join(text[:_SAMPLE_CHARACTERS].splitlines()[:_SAMPLE_LINES])
    # Titles and remarks are mostly set off by empty lines.
    longest = max(sample.split("\n\n"), key=lambda block: block.strip().count("\n"))
    sample = longest if "\n" in longest.strip() else sample
    dialect = Detector().detect(sample, delimiters=list(",;\t|")) if sample.strip() else None
    return (dialect and dialect.delimiter) or ","


def _delimited_rows(name: str, text: str, delimiter: str) -> Iterator[list[Cell]]:
    csv.field_size_limit(limits.MAX_FILE_BYTES)
    lines = io.StringIO(text.rstrip("\x1a\r\n"), newline="")
    number = 0
    try:
        for row in csv.reader(lines, delimiter=delimiter, strict=True):
            number += 1
            yield list(row)
    except csv.Error as error:
        raise invalid_argument(
            "file",
            f"Row {number + 1} of {name} has a quote that does not close where its cell ends ({error}). "
            "Write a quote within a quoted cell twice, or save the file as .xlsx.",
        ) from None


def _page_of_web_archive(content: bytes) -> bytes:
    parts = email.message_from_bytes(content).walk()
    pages = [part.get_payload(decode=True) for part in parts if part.get_content_type() == "text/html"]
    return max(
        (page for page in pages if isinstance(page, bytes)), key=lambda p: p.count(b"</t"), default=b""
    )


def _html_rows(name: str, text: str) -> Iterator[list[Cell]]:
    from lxml import etree

    parser = etree.HTMLParser(encoding="utf-8", no_network=True, remove_comments=True)
    page = etree.fromstring(text.encode(), parser)
    if page is None or page.find(".//tr") is None:
        raise invalid_argument("file", f"{name} is a web page or XML without a table. Save it as .xlsx.")
    if any(error.level_name == "FATAL" for error in parser.error_log):
        raise invalid_argument(
            "file", f"{name} is a web page that cannot be read to its end. Save it as .xlsx."
        )
    spanned: dict[int, int] = {}  # by column, the last row that a cell from above covers
    for number, line in enumerate(each for each in page.iter("tr") if each.find(".//tr") is None):
        row: list[Cell] = []
        for cell in line.iterchildren("td", "th"):
            while spanned.get(len(row), -1) >= number:
                row.append(None)
            for line_break in cell.iter("br"):
                line_break.text = " "
            width, height = (_count(name, cell.get(each, "1")) for each in ("colspan", "rowspan"))
            if height > 1:
                spanned |= dict.fromkeys(range(len(row), len(row) + width), number + height - 1)
            row += [" ".join("".join(cell.itertext()).split()), *[None] * (width - 1)]
            limits.check_extent(name, 0, len(row))
        yield row


def _count(name: str, text: str, most: int = _MAX_COLUMNS) -> int:
    """A span or a position that an attribute states."""
    if not (text.isdecimal() and len(text) < 10 and int(text) <= most):
        raise invalid_argument("file", f"{name} has a cell whose span or position is {text[:20]!r}.")
    return int(text)


def _xml_rows(name: str, text: str, wanted: str | None, notes: list[str]) -> Iterator[list[Cell]]:
    """The rows of Excel 2003's XML format."""
    from spile.util.xmlio import parse_xml

    ns = _SPREADSHEET_ML
    try:
        book = parse_xml(re.sub(r"^\s*<\?xml.*?\?>", "", text).encode())
    except SpileError as error:
        raise invalid_argument("file", f"{name} cannot be read. {error.message}") from None
    sheets = {each.get(f"{ns}Name", ""): each for each in book.iter(f"{ns}Worksheet")}
    if (found := match_name(wanted, sheets) if wanted else next(iter(sheets), None)) is None:
        raise unknown_sheet(name, wanted or "", sheets)
    if not wanted and len(sheets) > 1:
        notes.append(f"This is the sheet {found!r} of {name}, which has {len(sheets)} sheets.")
    number = 0
    for line in sheets[found].iter(f"{ns}Row"):
        position = _count(name, line.get(f"{ns}Index", str(number + 1)), 1 << 20)
        yield from ([] for _ in range(position - number - 1))
        number = position
        row: list[Cell] = []
        for cell in line.iterchildren(f"{ns}Cell"):
            row += [None] * (_count(name, cell.get(f"{ns}Index", "0")) - len(row) - 1)
            row += [
                _xml_cell(cell.find(f"{ns}Data")),
                *[None] * _count(name, cell.get(f"{ns}MergeAcross", "0")),
            ]
            limits.check_extent(name, 0, len(row))
        yield row


def _xml_cell(data: "Element | None") -> Cell:
    if data is None:
        return None
    text, kind = "".join(data.itertext()), data.get(f"{_SPREADSHEET_ML}Type")
    try:
        if kind == "Number":
            return float(text)
        if kind == "DateTime":
            moment = datetime.fromisoformat(text)
            return moment.time() if text.startswith("1899-12-31") else moment
    except ValueError:
        return text
    if kind == "Boolean":
        return text == "1"
    return error_cell(text) if kind == "Error" else text
