"""The run of a prepared statement: its tables are read, and the engine keeps the result for paging."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from spile.core.result_set import Column, Row
from spile.odata.read.scan import Progress
from spile.sql.checked_query import checked_query
from spile.sql.engine.messages import EngineRequest
from spile.sql.engine.pool import Engine, EnginePool
from spile.sql.engine_errors import explaining_errors
from spile.sql.helper_columns import PREFIX
from spile.sql.leading_zeros_in_joins import padding_notes
from spile.sql.parsing import too_deep
from spile.sql.result_columns import ResultColumns
from spile.sql.statement import Statement
from spile.sql.statement_reader import load_tables

_KEEP_RESULT = "CREATE TEMP TABLE result AS "


@dataclass(slots=True)
class SqlResult:
    """The finished result of a statement. Its rows stay in the engine until they are asked for."""

    engine: Engine
    result_columns: ResultColumns
    count: int
    notes: list[str]

    @property
    def columns(self) -> list[Column]:
        return self.result_columns.columns

    async def rows(self, skip: int, size: int) -> list[Row]:
        """Some of the rows, as canonical values."""
        names, rows = [each.name for each in self.columns], zip(*await self.values(skip, size), strict=True)
        return await asyncio.to_thread(lambda: [dict(zip(names, row, strict=True)) for row in rows])

    async def values(self, skip: int, size: int) -> list[Sequence[Any]]:
        """The same as `rows`, as the values of each column. Empty if there are no such rows."""
        query = f"FROM result LIMIT {size} OFFSET {min(skip, self.count)}"
        return self.result_columns.values((await self.engine.send(EngineRequest(query=query))).values)


@asynccontextmanager
async def run_statement(
    statement: Statement, engines: EnginePool, max_scan_rows: int, progress: Progress
) -> AsyncIterator[SqlResult]:
    """Run a statement, once. Its result can be read until the block ends."""
    async with engines.engine() as engine:
        await load_tables(statement, engine, max_scan_rows, progress)
        try:
            query = await asyncio.to_thread(checked_query, statement)
        except RecursionError:
            raise too_deep() from None
        sql = _KEEP_RESULT + query.sql
        steps = [(each, list[str]()) for each in (*query.checks.setup(), sql)]
        with explaining_errors(statement, sql):
            stored = (await engine.send(EngineRequest(steps, "FROM result", columns_only=True))).columns
        notes = [*await query.checks.notes(engine), *await padding_notes(statement, engine)]
        named = _named(statement, [each for each in stored if not each.name.startswith(PREFIX)])
        result_columns = ResultColumns(stored, named, query.outputs)
        await result_columns.add_units(engine)
        [[count]] = await engine.rows("SELECT count(*) FROM result")
        yield SqlResult(
            engine,
            result_columns,
            count,
            list(dict.fromkeys((*statement.notes, *notes, *result_columns.notes))),
        )


def _named(statement: Statement, found: list[Column]) -> list[Column]:
    """The result's columns, under the names of the statement as it was typed."""
    if not statement.columns:
        return [replace(each, name=statement.spellings.get(each.name, each.name)) for each in found]
    pairs = zip(found, statement.columns, strict=True)
    return [replace(each, name=typed.name) for each, typed in pairs]
