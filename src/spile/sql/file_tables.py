"""Files as the tables of a statement."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from spile.errors import SpileError
from spile.files.cells import decimal_size, first_odd_cell, infer_column, text_column
from spile.files.sheet import CellError, Sheet
from spile.sql.statement import Statement
from spile.sql.tables import RowsTable, SqlColumn

_SQL_TYPES = {
    "Edm.String": "VARCHAR",
    "Edm.Boolean": "BOOLEAN",
    "Edm.Int64": "BIGINT",
    "Edm.Double": "DOUBLE",
    "Edm.Date": "DATE",
    "Edm.DateTimeOffset": "TIMESTAMPTZ",
    "Edm.TimeOfDay": "TIME",
}
_MAX_ROWS_NAMED = 5


class KeyJoin(NamedTuple):
    """A column of a file, and the text column that it is compared with."""

    column: str
    other_table: str
    other_column: str


class SheetTable(RowsTable):
    """The table in a file. Each column has the type that all its cells fit."""

    def __init__(self, sheet: Sheet) -> None:
        inferred = [infer_column(sheet.column(i), sheet.decimal_mark) for i in range(len(sheet.columns))]
        columns = (
            SqlColumn(name, _sql_type(*each)) for name, each in zip(sheet.columns, inferred, strict=True)
        )
        self._rows = [list(row) for row in zip(*(values for _, values in inferred), strict=True)]
        super().__init__(sheet.file, columns, self._rows)
        self.sheet = sheet
        self.key_joins: list[KeyJoin] = []

    def add_key_join(self, join: KeyJoin) -> None:
        index = list(self.columns).index(join.column)
        self.columns[join.column] = self.columns[join.column]._replace(type="VARCHAR")
        for row, text in zip(self._rows, text_column(self.sheet.column(index)), strict=True):
            row[index] = text
        self.key_joins.append(join)

    def check_used_cells(self) -> Iterator[str]:
        """Raise for a used cell without a value. Yield a note on each column that one cell makes text."""
        sheet, keys = self.sheet, {join.column for join in self.key_joins}
        for index, (key, column) in enumerate(self.columns.items()):
            if key not in self.used:
                continue
            cells = zip(sheet.row_numbers, (row[index] for row in self.rows), strict=True)
            if bad := [(number, cell) for number, cell in cells if isinstance(cell, CellError)]:
                named = " ".join(f"Row {number}: {cell.message}" for number, cell in bad[:_MAX_ROWS_NAMED])
                more = f" So are {len(bad) - _MAX_ROWS_NAMED} more." if len(bad) > _MAX_ROWS_NAMED else ""
                message = f"Cells of {column.name} in {sheet.file} are unusable. {named}{more}"
                raise SpileError("invalid_argument", message, target=column.name)
            is_text = column.type == "VARCHAR" and key not in keys
            if is_text and (odd := first_odd_cell(sheet.column(index))) is not None:
                value = str(self.rows[odd][index])[:40]
                yield f"{column.name} is text, since row {sheet.row_numbers[odd]} holds {value!r}."


def _sql_type(kind: str, values: Sequence[Any]) -> str:
    if kind != "Edm.Decimal":
        return _SQL_TYPES[kind]
    whole, scale = decimal_size(values)
    return f"DECIMAL({whole + scale},{scale})"


def sheet_tables(statement: Statement) -> dict[str, SheetTable]:
    return {name: table for name, table in statement.tables.items() if isinstance(table, SheetTable)}


@contextmanager
def explaining_sheets(statement: Statement) -> Iterator[None]:
    """Tell how the files were read if a column is unknown. It may be on another sheet, or in a title."""
    try:
        yield
    except SpileError as error:
        if error.code == "unknown_field":
            tables = (each for each in statement.tables.values() if isinstance(each, SheetTable))
            error.message = " ".join((error.message, *(note for each in tables for note in each.sheet.notes)))
        raise


def check_file_cells(statement: Statement) -> None:
    """The pass that refuses the bad cells of the columns used, and tells how each file was read."""
    for table in sheet_tables(statement).values():
        statement.notes += [*table.sheet.notes, *table.check_used_cells()]
