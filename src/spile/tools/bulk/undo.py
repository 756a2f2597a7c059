"""The planner of `undo_change` for a mass change. The undo is a job too."""

import asyncio
import time

from spile.core.plan import Plan
from spile.errors import SpileError
from spile.odata.bulk.records import ChangeList
from spile.odata.bulk.runner import JobRunner
from spile.odata.bulk.summary import ListSummary
from spile.odata.bulk.undo import check_undo, requested_by, undo_list
from spile.store.locks import LEASE_SECONDS
from spile.tools.bulk.jobs import context_for, job_lock, list_plan, new_batcher, resuming_plan
from spile.tools.bulk.stored_jobs import StoredJob, load_job, reversed_rows
from spile.tools.definition import ToolCall


async def plan_job_undo(call: ToolCall, change_id: str, preview: bool) -> Plan:
    started, store = time.monotonic(), call.workspace.store.jobs
    if not preview and call.approved_list and (approved := await call.approved_list()):
        listed = await store.load_list(approved.key, ChangeList)
        if listed.undoes == change_id:
            return list_plan(call, await context_for(call, listed), listed, approved.key, started)
    job = await load_job(call, change_id)
    if job.undos and not (last := await load_job(call, job.undos[-1])).end and not last.undos:
        if preview:
            raise SpileError(
                "conflict", f"Its undo, change {job.undos[-1]}, has not ended.", target="changeId"
            )
        return await resuming_plan(call, last, started, {})
    if not job.end:
        await _settle(call, job)
    # A row that an undo may have brought back must not come back twice.
    listed = undo_list(job.log, await reversed_rows(call, job, ("changed", "incomplete", "unknown")))
    listed.earlier_undos = len(job.undos)
    if not listed.rows and (job.end or job.undos):
        raise SpileError(
            "conflict", f"Change {change_id} has no written row left to undo.", target="changeId"
        )
    context = await context_for(call, listed)
    call.workspace.gate.check_job(call.caller, requested_by(context, listed.rows))
    await check_undo(context, new_batcher(call, context), listed, ListSummary(context, listed, preview))
    return list_plan(call, context, listed, "" if preview else await store.save_list(listed), started)


async def _settle(call: ToolCall, job: StoredJob) -> None:
    """Find out, by reads alone, which rows an interrupted job has written."""
    workspace, context = call.workspace, await context_for(call, job.log.listed)
    busy = f"Change {job.log.change_id} is still running. Undo it once it has ended."
    async with workspace.store.locks.hold(job_lock(job.log), timeout=LEASE_SECONDS + 1, busy=busy) as lease:
        await job.log.refresh()
        seconds = workspace.settings.timeout_ms / 1000
        await JobRunner(context, job.log, lease, seconds, asyncio.Event()).recover(resends=False)
