"""The two sources of a mass change's cells: a file, and a SELECT."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlglot import exp

from spile.core.plan import SetTouch
from spile.errors import SpileError
from spile.files.caller_files import CallerFiles
from spile.files.cells import convert_column
from spile.files.sheet import CellError, Sheet
from spile.odata import edm
from spile.odata.bulk.checking import MAX_ROWS
from spile.odata.bulk.columns import OUTCOME, ColumnMatcher
from spile.odata.bulk.items import SourceTable
from spile.odata.bulk.records import ChangeList
from spile.odata.bulk.resemblance import shared_cells
from spile.odata.model import Model, Property
from spile.odata.paths import path_text
from spile.odata.write.context import WriteContext
from spile.odata.write.rows import identifying_keys
from spile.sql.execution import SqlResult
from spile.sql.parsing import DIALECT
from spile.sql.statement import Statement
from spile.sql.tables import RowsTable, SetTable
from spile.store.records import fingerprint
from spile.tools.definition import ToolCall
from spile.tools.read.statements import prepare_statement, running

_ROWS_PER_REPLY = 5_000
_MAX_EXPORTS_COMPARED = 5


@dataclass(slots=True)
class FileSource:
    """A file's table, read."""

    table: SourceTable
    digest: str
    notes: list[str]
    export_digest: str  # of the export that it was made from, and of its name: copies are edited apart


@dataclass(slots=True)
class SqlSource:
    """A statement that is bound, and has not run."""

    statement: Statement
    digest: str
    reads: list[SetTouch] = field(default_factory=list)


async def read_file(
    call: ToolCall,
    name: str,
    sheet_name: str | None,
    matcher: ColumnMatcher,
    context: WriteContext,
    entity_set: str,
) -> FileSource:
    files = call.workspace.files_of(call.caller)
    sheet = await files.read_sheet(name, sheet_name, matcher.is_heading)
    _check_size(len(sheet.rows), "file")
    if sheet.notes and not any(map(matcher.is_heading, sheet.columns)):  # such as a cover sheet
        try:
            matcher.match(sheet.columns[0])
        except SpileError as error:
            error.message = " ".join((error.message, *sheet.notes))
            raise
    table, own = _table_of(sheet), f"{context.system.data_fingerprint}/{entity_set}/"
    exported = await files.read_as_exported(sheet)
    if exported := exported or await _closest_export(files, sheet, own, matcher, context.model):
        table.exported = _table_of(exported)
        table.copied_fields = {
            a: b.removeprefix(own) for a, b in exported.origins.items() if b.startswith(own)
        }
    export_digest = fingerprint(sheet.file, exported.export_id or repr(exported.rows)) if exported else ""
    return FileSource(table, fingerprint(sheet.columns, repr(sheet.rows)), sheet.notes, export_digest)


async def _closest_export(
    files: CallerFiles, sheet: Sheet, own: str, matcher: ColumnMatcher, model: Model
) -> Sheet | None:
    """The recent export that a file resembles most. `own` starts the origins of the set's fields."""
    if sheet.export_id or OUTCOME in map(str.casefold, sheet.columns):
        return None
    named = {own + target.name for heading in sheet.columns for target in matcher.candidates(heading)}

    def shares_fields(origins: Mapping[str, str]) -> bool:
        return len(named.intersection(origins.values())) > 1  # the key, and one more

    closest, most = None, 0
    async for exported in files.exports(shares_fields, _MAX_EXPORTS_COMPARED):
        shared = await asyncio.to_thread(shared_cells, _table_of(sheet), _table_of(exported), matcher, model)
        if shared > most:
            closest, most = exported, shared
    if closest:
        sheet.notes.append(
            f"{sheet.file} is taken for an edit of an export that it resembles. "
            "To write all its cells, read it with a SELECT."
        )
    return closest


def _table_of(sheet: Sheet) -> SourceTable:
    def convert(cells: list[Any], model: Model, prop: Property, is_key: bool) -> list[Any]:
        values = convert_column(cells, model, prop, sheet.decimal_mark, is_key=is_key)
        return [SpileError("invalid_argument", v.message) if isinstance(v, CellError) else v for v in values]

    return SourceTable(sheet.columns, sheet.row_numbers, sheet.rows, convert, is_file=True)


async def bind_sql(call: ToolCall, text: str) -> SqlSource:
    """Bind a statement, and check that the caller may read what it reads."""
    statement = await prepare_statement(call, text)
    reads = [each for each in statement.touches if isinstance(each, SetTouch)]
    call.check_policy(reads)
    # Its rows are read, and shown in a preview, before anyone could approve that.
    if not all(map(partial(call.workspace.gate.may_read, call.caller), reads)):
        message = "The statement reads data that needs an approval of its own. Export it, and send the file."
        raise SpileError("operation_not_allowed", message, target="sql")
    tables = [
        *(repr(each.rows) for each in statement.tables.values() if isinstance(each, RowsTable)),
        *(repr(each.parameters) for each in statement.tables.values() if isinstance(each, SetTable)),
    ]
    return SqlSource(statement, fingerprint(statement.sql(), reads, tables), reads)


async def run_sql(
    call: ToolCall, source: SqlSource, listed: ChangeList, matcher: ColumnMatcher
) -> tuple[SourceTable, list[str]]:
    """Evaluate the statement. Returns its result and its notes."""
    async with running(call, source.statement) as result:
        _check_size(result.count, "sql")
        # The engine adds the units of amounts. Each goes with its amount, where the set has a field for it.
        typed = len(source.statement.columns or result.columns)
        names = [
            each.name
            for place, each in enumerate(result.columns)
            if place < typed or matcher.candidates(each.name)
        ]
        rows = [
            [row[name] for name in names]
            for skip in range(0, result.count, _ROWS_PER_REPLY)
            for row in await result.rows(skip, _ROWS_PER_REPLY)
        ]
        read = await _rows_read(source.statement, result, listed) if listed.op != "create" else []
    return SourceTable(names, range(1, len(rows) + 1), rows, _coerce_column, read_rows=read), result.notes


async def _rows_read(statement: Statement, result: SqlResult, listed: ChangeList) -> list[dict[str, Any]]:
    """The rows of the set to change, with the fields that the statement read of them."""
    for name, table in statement.tables.items():
        if not isinstance(table, SetTable):
            continue
        own = {column: path_text(each.path) for column, each in table.used.items() if len(each.path) == 1}
        is_target = (
            table.target.service.name == listed.service and table.scope.entity_set.name == listed.entity_set
        )
        if is_target and own and set(own.values()) >= set(identifying_keys(table.scope.type)):
            query = exp.select(*(exp.column(each, quoted=True) for each in own)).from_(
                exp.table_(name, quoted=True)
            )
            return [
                dict(zip(own.values(), row, strict=True))
                for row in await result.engine.rows(query.sql(DIALECT))
            ]
    return []


def _coerce_column(cells: list[Any], model: Model, prop: Property, is_key: bool) -> list[Any]:
    def coerce(cell: Any) -> Any:
        try:
            return cell if isinstance(cell, list | dict) else edm.coerce(model, prop, cell)
        except SpileError as error:
            return error

    return [None if cell == "" else coerce(cell) for cell in cells]


def _check_size(count: int, argument: str) -> None:
    if count > MAX_ROWS:
        message = f"A mass change takes at most {MAX_ROWS:,} rows, not {count:,}. Split it."
        raise SpileError("too_large", message, target=argument)
