"""The planner of `bulk_change`: it evaluates the source once, checks every row, and stores the list."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace

from spile.core.plan import Plan, SetTouch
from spile.errors import SpileError, invalid_argument
from spile.odata.bulk.checking import BadRowsError, TableChecker
from spile.odata.bulk.columns import ColumnMatcher
from spile.odata.bulk.records import ChangeList
from spile.odata.bulk.summary import ListSummary
from spile.odata.bulk.undo import planned_rows, undo_list
from spile.odata.model import Operation
from spile.odata.operations import find_operation
from spile.odata.paths import Scope
from spile.odata.write.context import WriteContext
from spile.store.idempotency import WINDOW_SECONDS
from spile.store.records import fingerprint
from spile.tools.arguments import Arguments
from spile.tools.bulk.jobs import context_for, list_plan, new_batcher, open_context, resuming_plan
from spile.tools.bulk.reports import bad_rows_error
from spile.tools.bulk.sources import bind_sql, read_file, run_sql
from spile.tools.bulk.stored_jobs import StoredJob, load_job
from spile.tools.definition import ToolCall

_REPEATED = {
    "repeated": True,
    "notes": ["This call repeats that change, and starts no new one. Pass repeat: true to do it again."],
}


async def plan(call: ToolCall, arguments: Arguments) -> Plan:
    given = {name: value for name, value in arguments.items() if value}
    await call.workspace.store.import_database()
    if "changeId" in given:
        if others := sorted(given.keys() & {"file", "sql", "preview"}):
            raise invalid_argument(others[0], f"Give changeId alone, without {others[0]}.")
        return await resuming_plan(call, await load_job(call, given["changeId"]), time.monotonic(), {})
    _check_arguments(given)
    return await _BulkPlanner(call, given).plan()


def _check_arguments(given: Arguments) -> None:
    if "op" not in given:
        raise invalid_argument(
            "op", "bulk_change needs op, or changeId alone.", ("create", "update", "delete", "action")
        )
    if ("file" in given) == ("sql" in given):
        raise invalid_argument(
            "file", "Give either file or sql. A statement can read a file: file('list.xlsx')."
        )
    if "sheet" in given and "sql" in given:
        raise invalid_argument(
            "sheet", "sheet goes with file. In a statement, write file('book.xlsx', 'Sheet2')."
        )
    if ("name" in given) != (given["op"] == "action"):
        raise invalid_argument("name", "name is the action to run, and goes with op action alone.")
    if "entitySet" not in given and given["op"] != "action":
        raise invalid_argument("entitySet", "bulk_change needs entitySet.")


class _BulkPlanner:
    """The planning of one new mass change."""

    def __init__(self, call: ToolCall, given: Arguments) -> None:
        self._call, self._given = call, given
        self._preview = given.get("preview", False)
        self._store = call.workspace.store.jobs
        self._started = time.monotonic()

    async def plan(self) -> Plan:
        call, given = self._call, self._given
        approved = await call.approved_list() if call.approved_list and not self._preview else None
        if approved and (approved.is_named or "sql" in given):
            return await self._approved_plan(approved.key)
        context, listed, scope, operation = await self._find_target()
        names_row = not operation or operation.bound_to_row
        matcher = ColumnMatcher(scope if names_row else None, operation.parameters if operation else ())
        if "file" in given:
            file = await read_file(
                call, given["file"], given.get("sheet"), matcher, context, listed.entity_set
            )
            if approved and (await self._store.load_list(approved.key, ChangeList)).source == file.digest:
                return await self._approved_plan(approved.key)
            table, notes, listed.source = file.table, file.notes, file.digest
            if table.exported and listed.op == "update":
                listed.export_key = self._repeat_key(context, listed, file.export_digest)
                earlier_jobs = self._jobs(listed.export_key)
                table.written = [row async for job in earlier_jobs for row in job.log.written_cells()]
        else:
            source = await bind_sql(call, given["sql"])
            listed.reads = source.reads
            listed.repeat_keys = [self._repeat_key(context, listed, source.digest)]
            if unfinished := await self._resume_unfinished(listed):  # its rows would give other values by now
                return unfinished
            table, notes = await run_sql(call, source, listed, matcher)
        checker = await asyncio.to_thread(TableChecker, context, listed, scope, operation, matcher, table)
        return await self._checked_plan(context, listed, checker, notes)

    async def _checked_plan(
        self, context: WriteContext, listed: ChangeList, checker: TableChecker, notes: list[str]
    ) -> Plan:
        """Check every row, and return the plan of a new job, or of the job that this call repeats."""
        call = self._call
        self._require_any_allowed(checker.likely_touches())
        # Sent again, the same values for the same fields change nothing; a formula would apply twice.
        harmful_again = list(listed.repeat_keys)
        listed.repeat_keys.append(self._repeat_key(context, listed, checker.values_digest))
        if unfinished := await self._resume_unfinished(listed):
            return unfinished
        earlier = await self._earlier_job(harmful_again if listed.op == "update" else listed.repeat_keys)
        summary, bad_rows = ListSummary(context, listed, self._preview), None
        try:
            await checker.check(new_batcher(call, context), summary, self._report_progress)
        except BadRowsError as error:
            bad_rows = error.problems
        if earlier and (bad_rows or listed.changes) and await self._is_repeat_of(earlier, context):
            return await resuming_plan(call, earlier, self._started, _REPEATED)
        if bad_rows:
            raise await bad_rows_error(call, listed, bad_rows)
        listed.notes = [*notes, *checker.notes]
        again = []
        if earlier and listed.changes:
            again.append(f"The same was sent before, as change {earlier.log.change_id}.")
        summary.finish([*again, *listed.notes])
        if self._preview:
            return list_plan(call, context, listed, "", self._started)
        call.check_policy(listed.touches)
        return list_plan(call, context, listed, await self._store.save_list(listed), self._started)

    async def _approved_plan(self, key: str) -> Plan:
        listed = await self._store.load_list(key, ChangeList)
        self._call.check_policy(listed.reads)
        return list_plan(self._call, await context_for(self._call, listed), listed, key, self._started)

    async def _find_target(self) -> tuple[WriteContext, ChangeList, Scope | None, Operation | None]:
        call, given = self._call, self._given
        services, name, scope, operation = call.workspace.services, given.get("name", ""), None, None
        if "entitySet" in given:
            target = await services.find_set(call.caller, given["entitySet"], strict=True)
            service, scope, name = target.service, target.scope, name.removeprefix(f"{target.service.name}.")
        else:
            service, name = await services.find_operation_service(call.caller, name)
        context = await open_context(call, service)
        if name:
            operation = find_operation(context.model, name, "action", scope)
            if operation.bound_to and scope is None:
                raise invalid_argument("entitySet", f"Name the entitySet that {operation.name} is bound to.")
        listed = ChangeList(
            format=1,
            service=service.name,
            system=context.system.fingerprint,
            entity_set=scope.entity_set.name if scope else "",
            op=given["op"],
            action=operation.name if operation else "",
        )
        return context, listed, scope, operation

    def _require_any_allowed(self, touches: list[SetTouch]) -> None:
        """Refuse before any row is read if the policy allows none of these. Which are needed shows later."""
        for touch in touches:
            with suppress(SpileError):
                self._call.workspace.gate.check_job(self._call.caller, [touch])
                return
        self._call.check_policy(touches)

    async def _report_progress(self, done: float, total: float | None) -> None:
        await self._call.client.progress(done, total, "Checking")

    def _repeat_key(self, context: WriteContext, listed: ChangeList, digest: str) -> str:
        what = listed.entity_set, listed.op, listed.action, digest
        return fingerprint(self._call.caller.id, context.system.data_fingerprint, *what)

    async def _earlier_job(self, keys: list[str]) -> StoredJob | None:
        """The last job that had one of these repeat keys, unless an undo of it has begun."""
        for key in keys:
            if job := await anext(self._jobs(key, start=-1), None):
                return job
        return None

    async def _jobs(self, key: str, start: int = 0) -> AsyncIterator[StoredJob]:
        """The jobs that were sent under a key, in their order, without those of which an undo has begun."""
        for change_id in (await self._store.read(f"sent {key}", str))[start:]:
            try:
                job = await load_job(self._call, change_id)
            except SpileError as error:
                if error.code != "not_found":
                    raise
            else:
                if not job.undos:
                    yield job

    async def _resume_unfinished(self, listed: ChangeList) -> Plan | None:
        """The plan that resumes an unfinished job of the same call, whose changeId a crash may have lost."""
        if self._preview or "repeat" in self._given:
            return None
        job = await self._earlier_job(listed.repeat_keys[-1:])
        return await resuming_plan(self._call, job, self._started, _REPEATED) if job and not job.end else None

    async def _is_repeat_of(self, job: StoredJob, context: WriteContext) -> bool:
        """Whether a job has just ended, and the rows that it wrote are still as it left them."""
        if (
            self._preview
            or "repeat" in self._given
            or not job.end
            or time.time() - job.end.time > WINDOW_SECONDS
        ):
            return False
        undoing, written = replace(context, is_undo=True), undo_list(job.log)
        rows = [
            attempt async for _, attempt in planned_rows(undoing, new_batcher(self._call, context), written)
        ]
        return bool(written.rows) and all(rows)
