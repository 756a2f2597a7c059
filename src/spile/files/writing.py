"""The writers of files, which take canonical values a batch at a time, so that memory stays level."""

import csv
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from types import NoneType
from typing import Any, Self

from spile.core.result_set import INTEGER_TYPES, Column
from spile.errors import SpileError, invalid_argument
from spile.files.limits import MAX_DECIMAL_DIGITS
from spile.files.storage import checked_name
from spile.util import jsonio
from spile.util.formulas import escape_formula

Batch = Sequence[Sequence[Any]]  # some rows, as the values of each column
BATCH_ROWS = 2000

_SUFFIXES = (".xlsx", ".csv", ".parquet")
_PARQUET_TYPES = dict.fromkeys(INTEGER_TYPES, "BIGINT") | {
    "Edm.Boolean": "BOOLEAN",
    "Edm.Double": "DOUBLE",
    "Edm.Single": "DOUBLE",
    "Edm.Date": "DATE",
    "Edm.DateTime": "TIMESTAMP",
    "Edm.DateTimeOffset": "TIMESTAMPTZ",
    "Edm.TimeOfDay": "TIME",
    "Edm.Time": "TIME",
}


def name_to_write(given: str) -> str:
    """The checked name of a file to write. One without an ending becomes a workbook."""
    name = checked_name(given)
    suffix = PurePosixPath(name).suffix.lower()
    if not suffix[1:2].isalpha():
        return f"{name}.xlsx"
    if suffix not in _SUFFIXES:
        raise invalid_argument("file", f"Spile writes no {suffix} files.", _SUFFIXES)
    return name


def converted(values: Sequence[Any], convert: Callable[[Any], Any]) -> list[Any]:
    """Convert a column's values. Most are texts that repeat, and each of those is converted once."""
    if set(map(type, values)) <= {str, NoneType}:
        convert = {each: convert(each) for each in set(values)}.__getitem__
    return list(map(convert, values))


def _text(value: Any) -> str | None:
    return None if value is None else jsonio.as_text(value)


def _csv_cell(value: Any) -> str:
    return escape_formula(_text(value) or "")


class FileWriter(ABC):
    """The writer of one file in a scratch folder. It collects the rows in a text file there."""

    holds_about = False  # the file says where it came from

    def __init__(self, columns: Sequence[Column], scratch: Path) -> None:
        self.columns = columns
        self.rows_path = scratch / "rows"
        self.rows_file = self.rows_path.open("w", encoding="utf-8", newline="")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.rows_file.close()
        except OSError as failure:
            error = error or failure
        if isinstance(error, OSError):
            message = (
                f"Spile cannot write to the temporary folder {self.rows_path.parents[1]}: {error.strerror}."
            )
            raise SpileError("backend_error", message) from None

    @abstractmethod
    def write(self, batch: Batch) -> None: ...

    def finish(self) -> Path:
        """Complete the file, and return its path."""
        self.rows_file.close()
        return self.rows_path


class CsvWriter(FileWriter):
    """The writer of CSV in UTF-8, with the byte order mark by which Excel knows that."""

    def __init__(self, columns: Sequence[Column], scratch: Path) -> None:
        super().__init__(columns, scratch)
        self.rows_file.write("\ufeff")
        # Without a comma in the header, a reader would take any semicolon for the delimiter.
        self._lines = csv.writer(self.rows_file, quoting=csv.QUOTE_MINIMAL if columns[1:] else csv.QUOTE_ALL)
        self.write([[column.name] for column in columns])

    def write(self, batch: Batch) -> None:
        self._lines.writerows(zip(*(converted(values, _csv_cell) for values in batch), strict=True))


class ParquetWriter(FileWriter):
    """The writer of Parquet, through DuckDB."""

    def __init__(self, columns: Sequence[Column], scratch: Path) -> None:
        super().__init__(columns, scratch)
        self._longest_line = 1 << 20
        # A file for each batch, as DuckDB holds much of a long one in memory. The first stays empty.
        self._parts = [self.rows_path]
        self._scales = {index: 0 for index, column in enumerate(columns) if column.type == "Edm.Decimal"}

    def write(self, batch: Batch) -> None:
        texts = [converted(values, _text) for values in batch]
        for index, scale in self._scales.items():
            self._scales[index] = max(
                [scale, *(len(each.partition(".")[2]) for each in texts[index] if each)]
            )
        line = jsonio.encode({"cells": texts}) + b"\n"
        self._longest_line = max(self._longest_line, len(line))
        self._parts.append(self.rows_path.with_suffix(f".{len(self._parts)}"))
        self._parts[-1].write_bytes(line)

    def finish(self) -> Path:
        import duckdb

        rows = super().finish()
        path = rows.with_name("file.parquet")
        selected = [
            duckdb.SQLExpression(f"unnest(cells[{index + 1}])::{self._type(index)}").alias(column.name)
            for index, column in enumerate(self.columns)
        ]
        with duckdb.connect(config={"threads": 1, "temp_directory": str(rows.parent)}) as engine:
            engine.execute("SET TimeZone = 'UTC'")
            table = engine.read_json(
                list(map(str, self._parts)),
                columns={"cells": "VARCHAR[][]"},
                format="newline_delimited",
                maximum_object_size=self._longest_line,
            )
            try:
                table.project(*selected).write_parquet(str(path), row_group_size=20_000)
            except (duckdb.ConversionException, duckdb.BinderException, duckdb.IOException) as error:
                cause = str(error).partition("\n")[0][:300]
                raise SpileError("unsupported", f"The rows cannot be written as Parquet: {cause}") from None
        return path

    def _type(self, index: int) -> str:
        if index in self._scales:
            return f"DECIMAL({MAX_DECIMAL_DIGITS}, {self._scales[index]})"
        column = self.columns[index]
        return "VARCHAR" if column.is_list else _PARQUET_TYPES.get(column.type, "VARCHAR")
