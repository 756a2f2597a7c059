"""The process that reads one workbook or Parquet file. Its request and its outcome are pickled."""

import io
import pickle
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spile.errors import SpileError, invalid_argument, match_name
from spile.files import limits
from spile.files.sheet import ABOUT_SHEET, EXPORT_ID, Cell, CellError, Grid, error_cell, unknown_sheet
from spile.files.uncalculated import uncalculated_cells

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_UNCALCULATED = CellError("The cell's formula has no result yet. Open the file in Excel, and save it.")
_DAMAGE = (OSError, LookupError, zipfile.BadZipFile)


def read_workbook(name: str, content: bytes, wanted: str | None) -> Grid:
    import python_calamine as calamine

    try:
        book = calamine.load_workbook(io.BytesIO(content))
        export_id = _export_id(book)
        sheet, notes = _choose_sheet(name, book, wanted, bool(export_id))
        limits.check_extent(name, sheet.height - 1, sheet.height * sheet.width)
        cells: Any = sheet.to_python(preserve_errors=True, empty_as_none=True)
        uncalculated = list(uncalculated_cells(content, sheet.name))
    except calamine.PasswordError:
        raise invalid_argument(
            "file", f"{name} is protected by a password. Save a copy without it."
        ) from None
    except BaseException as error:
        if (
            not isinstance(error, (calamine.CalamineError, *_DAMAGE))
            and type(error).__name__ != "PanicException"
        ):
            raise
        if "limit exceeded" in str(error):
            raise MemoryError from None
        message = f"{name} cannot be read as a workbook; it may be damaged, or have a password: {error}."
        raise invalid_argument("file", message[:400]) from None
    top, left = sheet.start or (0, 0)
    rows: list[list[Cell]] = [[] for _ in range(top)]
    rows += (
        [error_cell(cell.value) if isinstance(cell, calamine.CellError) else cell for cell in row]
        for row in cells
    )
    for row, column in uncalculated:
        if 0 <= row < len(rows) and 0 <= column - left < len(rows[row]):
            rows[row][column - left] = _UNCALCULATED
    return Grid(name, rows, notes, export_id=export_id, first_column=left)


def _open_sheet(book: "CalamineWorkbook", name: str) -> "CalamineSheet":
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _export_id(book: "CalamineWorkbook") -> str:
    about = _open_sheet(book, ABOUT_SHEET).to_python(nrows=50) if ABOUT_SHEET in book.sheet_names else []
    return next((str(row[1]) for row in about if len(row) > 1 and row[0] == EXPORT_ID), "")


def _choose_sheet(
    name: str, book: "CalamineWorkbook", wanted: str | None, is_export: bool
) -> "tuple[CalamineSheet, list[str]]":
    """The sheet of that name, or else the first visible one that has cells, with a note on the others."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if wanted:
        names = [each.name for each in sheets]
        if (found := wanted if wanted in names else match_name(wanted, names)) is None:
            raise unknown_sheet(name, wanted, names)
        return _open_sheet(book, found), []
    names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    names = [each for each in names if not (is_export and each == ABOUT_SHEET)]
    for index, each in enumerate(names):
        if (sheet := _open_sheet(book, each)).height:
            others = ", ".join(map(repr, names[index + 1 :]))
            note = f"This is the sheet {each!r} of {name}, which also has {others}."
            return sheet, [note] if others else []
    raise invalid_argument("file", f"{name} is empty.")


def read_parquet(name: str, content: bytes, sheet: str | None) -> Grid:
    import duckdb

    if sheet:
        raise invalid_argument("sheet", f"{name} is a Parquet file, which has no sheets.")
    config: dict[str, Any] = {"threads": 1, "autoinstall_known_extensions": False, "temp_directory": ""}
    with tempfile.TemporaryDirectory(prefix="spile-") as scratch, duckdb.connect(config=config) as engine:
        (path := Path(scratch, "file.parquet")).write_bytes(content)
        try:
            sizes = "SELECT coalesce(sum(total_uncompressed_size), 0) FROM parquet_metadata(?)"
            limits.check_unpacked_size(name, engine.execute(sizes, [str(path)]).fetchall()[0][0])
            table = engine.read_parquet(str(path))
            count = table.count("*").fetchall()[0][0]
            limits.check_extent(name, count, count * len(table.columns))
            plain = (_plain_value(index, kind.id) for index, kind in enumerate(table.types, 1))
            rows = table.project(", ".join(plain)).fetchall()
        except duckdb.OutOfMemoryException:
            raise MemoryError from None
        except duckdb.Error as error:
            cause = str(error).replace(str(path), name).partition("\n")[0][:300]
            raise invalid_argument("file", f"{name} cannot be read as Parquet: {cause}") from None
        return Grid(name, [list(table.columns), *map(list, rows)], is_exact=True, decimal_mark=".")


def _plain_value(position: int, kind: str) -> str:
    """The SQL that gives a column's values as cells."""
    if kind == "timestamp with time zone":
        return f"make_timestamp(epoch_us(#{position}))"
    if kind == "blob":
        return f"to_base64(#{position})"
    if kind in ("list", "struct", "map", "array"):
        return f"to_json(#{position})::VARCHAR"
    if kind == "float":  # by its shortest digits, so that 0.1 stays 0.1
        return f"#{position}::VARCHAR::DOUBLE"
    return f"#{position}::VARCHAR" if kind in ("uuid", "timestamp_ns") else f"#{position}"


def main() -> None:
    kind, name, content, sheet = pickle.load(sys.stdin.buffer)
    outcome: object
    try:
        outcome = (read_workbook if kind == "workbook" else read_parquet)(name, content, sheet)
        limits.check_unpacked_size(
            name, sum(len(cell) for row in outcome.rows for cell in row if isinstance(cell, str))
        )
    except SpileError as error:
        outcome = error.code, error.message, error.target, error.valid_options
    pickle.dump(outcome, sys.stdout.buffer)


if __name__ == "__main__":
    main()
