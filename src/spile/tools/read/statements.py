"""SQL for the planners: a statement is prepared and run with the caller's model, sessions and limits."""

import asyncio
from collections.abc import Hashable
from contextlib import AbstractAsyncContextManager
from functools import partial

from sqlglot import exp

from spile.core.result_set import ResultSet
from spile.errors import SpileError
from spile.files.second_header import without_units_row
from spile.sql.binding import TableName
from spile.sql.engine.pool import EnginePool
from spile.sql.execution import SqlResult, run_statement
from spile.sql.explaining import explain
from spile.sql.file_tables import SheetTable
from spile.sql.preparation import prepare
from spile.sql.statement import Statement
from spile.sql.tables import SetTable, Table
from spile.sql.views import ViewBinder
from spile.tools.definition import ToolCall
from spile.tools.read.common import find_target, open_source, read_check
from spile.tools.read.view_names import find_view
from spile.tools.workspace import Workspace


def _engine_pool(workspace: Workspace) -> EnginePool:
    return EnginePool(workspace.settings.timeout_ms)


class CallerTables:
    """The tables that one statement's names mean for its caller."""

    def __init__(self, call: ToolCall) -> None:
        self._call = call
        self._sets: dict[Hashable, SetTable] = {}
        self._files: dict[Hashable, SheetTable] = {}
        self._reading_file = asyncio.Lock()  # one at a time, which bounds the memory

    async def resolve(self, name: TableName) -> Table | exp.Query:
        call = self._call
        if name.is_call and name.name.lower() == "file":
            return await self._file(name)
        if name.arguments or (name.is_call and not name.parameters):
            message = (
                f"{name.name[:100]}() is not offered. A table is an entity set, a view or file('name'), "
                "and a set's parameters have names: Set(P_Currency := 'EUR')."
            )
            raise SpileError("invalid_sql", message)
        target = await find_target(call, {"entitySet": name.name})
        key = target.service.name, target.entity_set.name, frozenset(name.parameters)
        if key not in self._sets:
            self._sets[key] = SetTable(
                target, dict(name.parameters), partial(open_source, call, target), read_check(call, target)
            )
        return self._sets[key]

    async def _file(self, name: TableName) -> SheetTable:
        given = name.arguments
        if name.parameters or len(given) not in (1, 2) or not all(isinstance(each, str) for each in given):
            raise SpileError(
                "invalid_sql", "Name a file as file('list.xlsx') or file('book.xlsx', 'Sheet2')."
            )
        async with self._reading_file:
            if given not in self._files:
                sheet = await self._call.workspace.files_of(self._call.caller).read_sheet(*given)
                self._files[given] = await asyncio.to_thread(SheetTable, without_units_row(sheet))
        return self._files[given]


def view_binder(call: ToolCall) -> ViewBinder:
    """The binder of the settings' views, over the tables that the caller sees."""
    return ViewBinder(
        {name: view.sql for name, view in call.workspace.settings.views.items()},
        partial(find_view, call),
        lambda: CallerTables(call).resolve,
        partial(prepare, engines=call.workspace.component(_engine_pool)),
    )


async def prepare_statement(call: ToolCall, text: str) -> Statement:
    """Bind a statement, with no read of rows. The plan that runs it must list its `touches`."""
    return await prepare(text, view_binder(call).resolver(), call.workspace.component(_engine_pool))


async def explain_statement(call: ToolCall, statement: Statement) -> ResultSet:
    """The reads that the statement would make. Only for use within a plan's `run`."""
    async with call.workspace.component(_engine_pool).engine() as engine:
        return await explain(statement, engine, call.workspace.settings.max_scan_rows, call.client.progress)


def running(call: ToolCall, statement: Statement) -> AbstractAsyncContextManager[SqlResult]:
    """Read the statement's sets and run it. Only for use within a plan's `run`."""
    workspace = call.workspace
    return run_statement(
        statement, workspace.component(_engine_pool), workspace.settings.max_scan_rows, call.client.progress
    )
