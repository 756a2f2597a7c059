"""The planner of `query_sql`."""

from contextlib import suppress

from spile.core.plan import Answer, Plan
from spile.core.result_set import ResultSet
from spile.errors import SpileError
from spile.sql.read_versions import shown_fields
from spile.tools.arguments import Arguments
from spile.tools.definition import ToolCall
from spile.tools.read.common import page_size, recording_versions
from spile.tools.read.finished_results import finished_result, row_bytes
from spile.tools.read.statements import explain_statement, prepare_statement, running

_DEFAULT_ROWS = 100  # a result is mostly totals, which should come whole
_MAX_KEPT_BYTES = 30_000_000  # of one result, which a join can make far larger than what was read
_READ_ANEW = (
    "This page was read anew. If rows have changed or have no fixed order, some may be missed or repeated."
)


async def plan(call: ToolCall, arguments: Arguments) -> Plan:
    statement = await prepare_statement(call, arguments["sql"])
    size_notes: list[str] = []
    skip, top = arguments.get("skip", 0), page_size(call, arguments, _DEFAULT_ROWS, size_notes)
    touches = statement.touches
    shown_uses = shown_fields(statement) if call.workspace.gate.writes_enabled else []
    question = statement.text, repr(statement.columns), *touches

    async def read_from_page_on() -> ResultSet:
        async with running(call, statement) as found:
            rows = await found.rows(skip, top)
            if skip + len(rows) < found.count:
                with suppress(SpileError):  # later rows may be too large to fetch, and this page is whole
                    rows += await found.rows(
                        skip + len(rows), _MAX_KEPT_BYTES // row_bytes(rows) if rows else 0
                    )
        return ResultSet(found.columns, rows, found.notes, skip=skip, count=found.count)

    def holds_page(kept: ResultSet) -> bool:
        return kept.skip <= skip and min(skip + top, kept.count or 0) <= kept.skip + len(kept.rows)

    async def run() -> Answer:
        found, kept_notes = await finished_result(call, question, skip, read_from_page_on, holds_page)
        rows = found.rows[skip - found.skip :][:top]
        result = ResultSet(
            found.columns,
            rows,
            [*size_notes, *found.notes, *(kept_notes or ([_READ_ANEW] if skip else []))],
            skip=skip,
            count=found.count,
            more=skip + len(rows) < (found.count or 0),
            foldable=arguments.get("format") != "objects",
        )

        async def on_shown(shown: int) -> None:
            for use in shown_uses:
                async with recording_versions(call, use.table.target.service) as versions:
                    if versions:
                        versions.remember_values(use.table.scope, use.values(found.columns, rows[:shown]))

        return Answer({}, result=result, on_shown=on_shown)

    async def explain() -> Answer:
        return Answer({}, result=await explain_statement(call, statement))

    return Plan(explain if arguments.get("explain") else run, touches)
