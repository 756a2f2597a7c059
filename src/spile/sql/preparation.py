"""The preparation of a statement, which reads no row: it is bound, checked by the engine and rewritten."""

import asyncio
from collections.abc import Callable

from sqlglot import exp

from spile.sql.binding import TableResolver, bind_tables
from spile.sql.checked_query import use_unit_fields
from spile.sql.clock import freeze_clock
from spile.sql.engine.messages import EngineRequest
from spile.sql.engine.pool import EnginePool
from spile.sql.engine_errors import explaining_errors
from spile.sql.file_tables import check_file_cells, explaining_sheets
from spile.sql.leading_zeros_in_files import find_key_joins
from spile.sql.parsing import parse, too_deep
from spile.sql.qualifying import drop_unused_outputs, mark_used_columns, qualify_columns, restore_spellings
from spile.sql.statement import Statement
from spile.sql.table_buffer import create_table

# In this order. A pass after `mark_used_columns` that needs a further field calls `SetTable.use_path`.
PASSES: tuple[Callable[[Statement], None], ...] = (
    qualify_columns,
    restore_spellings,
    freeze_clock,
    drop_unused_outputs,
    mark_used_columns,
    use_unit_fields,
    check_file_cells,
)


async def prepare(text: str, resolve: TableResolver, engines: EnginePool) -> Statement:
    """Bind a statement. Its `touches` and `columns` are then known."""
    engines.start_early()  # which takes as long as loading the models
    try:
        # In a thread, as a long statement would hold up other calls.
        statement = await bind_tables(text, await asyncio.to_thread(parse, text), resolve)
        await find_key_joins(statement)
        with explaining_sheets(statement):
            await _check_on_empty_tables(statement, engines)
        await asyncio.to_thread(_rewrite, statement)
    except RecursionError:
        raise too_deep() from None
    return statement


async def _check_on_empty_tables(statement: Statement, engines: EnginePool) -> None:
    """Let DuckDB judge the statement as it was typed, and name its columns."""
    pivots = [each for each in statement.tree.find_all(exp.Pivot) if each.this and not each.unpivot]
    if any(not isinstance(on, exp.In) for pivot in pivots for on in pivot.expressions):
        return  # the rows decide its columns
    sql = f"CREATE TEMP VIEW typed AS {statement.sql()}"
    tables = [create_table(name, table.columns.values()) for name, table in statement.tables.items()]
    request = EngineRequest([(each, []) for each in (*tables, sql)], "FROM typed", columns_only=True)
    async with engines.engine() as engine:
        with explaining_errors(statement, sql):
            statement.columns = (await engine.send(request)).columns


def _rewrite(statement: Statement) -> None:
    for apply in PASSES:
        apply(statement)
