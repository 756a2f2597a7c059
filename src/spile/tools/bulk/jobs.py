"""The plans that start and resume a job, and its run, which can outlast the call."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from spile.core.plan import Answer, JobTerms, Plan, Undo, constant_plan
from spile.core.row_facts import PlanFacts
from spile.errors import SpileError
from spile.odata.bulk.batching import RequestBatcher
from spile.odata.bulk.records import ChangeList, JobLog
from spile.odata.bulk.runner import JobRunner
from spile.odata.bulk.undo import undo_list
from spile.odata.paths import resolve
from spile.odata.services.service import Service
from spile.odata.write.context import WriteContext, resolve_scope
from spile.store.locks import Lease
from spile.tools.bulk.reports import job_answer, job_counts, preview_facts, save_outcomes
from spile.tools.bulk.stored_jobs import JobEnd, JobStart, StoredJob, load_job, reversed_rows
from spile.tools.definition import ToolCall
from spile.tools.workspace import Workspace
from spile.tools.write.change_requests import open_write_context

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_MIN_WAIT_SECONDS = 2
_CALL_AGAIN = "Call bulk_change with changeId alone"


async def open_context(call: ToolCall, service: Service) -> WriteContext:
    context = await open_write_context(call, service)
    context.may_read = cache(context.may_read)  # it is asked the same for every row
    return context


def new_batcher(call: ToolCall, context: WriteContext) -> RequestBatcher:
    return RequestBatcher(context.session, context.model, call.workspace.settings.timeout_ms / 1000)


async def context_for(call: ToolCall, listed: ChangeList) -> WriteContext:
    """The context for a stored list. Raises if it is for another system, or names what is withheld by now."""
    context = await open_context(
        call, await call.workspace.services.find_service(call.caller, listed.service)
    )
    await _require_same_system(call.workspace, listed)
    context.is_undo = bool(listed.undoes)
    if listed.entity_set:
        scope = resolve_scope(context.model, listed.entity_set)
        written = listed.columns if listed.op in ("create", "update") else []
        for column in written:
            if not column.name.startswith("("):
                resolve(scope, column.name)
    return context


async def _require_same_system(workspace: Workspace, listed: ChangeList) -> None:
    if not (await workspace.identity_of(listed.service)).matches(listed.system):
        message = f"That mass change is for another system than the one that {listed.service} names now."
        raise SpileError("conflict", f"{message} Nothing was done.")


def list_plan(call: ToolCall, context: WriteContext, listed: ChangeList, key: str, started: float) -> Plan:
    """The plan that runs a stored list as a new job. With no `key`, it is a preview."""
    pending = [row for row in listed.rows if row.outcome == "pending"]
    asks = pending and not listed.undoes
    terms = JobTerms("This changes many rows at once." if asks else "", partial(preview_facts, call, listed))

    async def run() -> Answer:
        store, change_id = call.workspace.store.jobs, terms.change_id
        await store.append(f"start {change_id}", 0, start := JobStart(1, key, terms.approval_level))
        undone = listed.undoes
        if undone and not await store.append(f"undos {undone}", listed.earlier_undos, change_id):
            raise SpileError("conflict", f"Another undo of change {undone} has begun. Nothing was done.")
        for each in filter(None, [*listed.repeat_keys, listed.export_key]):
            await store.append(f"sent {each}", time.time_ns(), change_id)
        job = StoredJob(JobLog(store, change_id, listed), start)
        return await _run_and_wait(
            call, context, job, plan, started, {"notes": listed.notes} if listed.notes else {}
        )

    plan = Plan(
        run,
        listed.touches,
        writes=True,
        changes=listed.summary,
        facts=partial(_summary_facts, listed),
        state_fingerprint=key,
        preview=not key,
        row_count=sum(row.weight for row in pending),
        undo=None if listed.no_undo else Undo("job", None),
        no_undo=listed.no_undo,
        undoes=listed.undoes,
        audit_details={"service": listed.service, "rows": len(pending)},
        audit_rows=lambda: (each for row in pending for each in row.audit_rows),
        job=terms,
    )
    return plan


def _summary_facts(listed: ChangeList) -> PlanFacts:
    return listed.facts.of_targets(each.target for each in listed.summary)


async def resuming_plan(call: ToolCall, job: StoredJob, started: float, more: dict[str, Any]) -> Plan:
    """The plan that gives a job's state, and lets it go on if rows are left. `more` joins the answer."""
    listed = job.log.listed
    if job.end or job.undos:
        # A tool's entry in the policy may ask for an approver, whom a look at the state does not need.
        return replace(
            constant_plan(_answer(job, more)), job=JobTerms(resumes=True, approval_level="approve")
        )
    context = await context_for(call, listed)
    plan = Plan(
        lambda: _run_and_wait(call, context, job, plan, started, more),
        listed.touches,
        writes=True,
        changes=listed.summary,
        facts=partial(_summary_facts, listed),
        state_fingerprint=job.start.list_key,
        row_count=0,
        undo=None if listed.no_undo else Undo("job", None),
        undoes=listed.undoes,
        audit_details={"service": listed.service},
        job=JobTerms(resumes=True, change_id=job.log.change_id, approval_level=job.start.approval_level),
    )
    return plan


def _answer(job: StoredJob, more: dict[str, Any], pause: str | None = None) -> dict[str, Any]:
    """A job's state for its caller. `pause` says why an unfinished job stands still; None while it runs."""
    file, is_over = job.end.file if job.end else {}, bool(job.end or job.undos)
    notes = [*more.get("notes", ()), *file.get("notes", ())]
    if job.undos:
        notes.append(f"Its undo is change {job.undos[-1]}.")
    elif not is_over:
        notes.append(f"{_CALL_AGAIN} for its state." if pause is None else f"{pause} {_CALL_AGAIN} to go on.")
    facts = {name: value for name, value in (more | file).items() if name != "notes"}
    return job_answer(job.log, is_running=not is_over and pause is None, more=facts, notes=notes)


def _running_jobs(workspace: Workspace) -> dict[str, "JobRun"]:
    return {}


async def _run_and_wait(
    call: ToolCall, context: WriteContext, job: StoredJob, plan: Plan, started: float, more: dict[str, Any]
) -> Answer:
    """Run a job, or join its run, and answer when it ends or the client would not wait any longer."""
    runs, change_id = call.workspace.component(_running_jobs), job.log.change_id
    if (run := runs.get(change_id)) is None:
        run = runs[change_id] = JobRun(call, context, job, plan)
        run.task.add_done_callback(lambda _: runs.pop(change_id))
        call.workspace.spawn(run.stop_with_workspace())
    deadline = max(started + call.client.job_wait_seconds, time.monotonic() + _MIN_WAIT_SECONDS)
    rows = run.job.log
    while not run.task.done() and time.monotonic() < deadline:
        await call.client.progress(
            len(rows.states) - rows.unfinished, len(rows.states), f"Change {change_id}"
        )
        await asyncio.wait([run.task], timeout=_POLL_SECONDS)
        if not run.has_lock:  # another process is running it
            with suppress(SpileError):
                await rows.refresh()
    return Answer(_answer(run.job, more, run.pause if run.task.done() else None))


def job_lock(job: JobLog) -> list[str]:
    """The names of a job's locks. It shares one with its undos, so that they never run at once."""
    return [f"job {each}" for each in (job.change_id, job.listed.undoes) if each]


class JobRun:
    """This process's run of a job. It takes over when no other process holds the job's lock."""

    def __init__(self, call: ToolCall, context: WriteContext, job: StoredJob, plan: Plan) -> None:
        self.job = job
        self.has_lock = False
        self.pause = "Spile was stopped."
        self._call, self._context, self._plan = call, context, plan
        self._stop = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    async def stop_with_workspace(self) -> None:
        """Wait for the run. If cancelled, let it finish the chunks that are on their way."""
        try:
            await asyncio.wait([self.task])
        except asyncio.CancelledError:
            self._stop.set()
            if not self.has_lock:
                self.task.cancel()
            await asyncio.wait([self.task])
            raise

    async def _run(self) -> None:
        try:
            async with self._call.workspace.store.locks.hold(
                job_lock(self.job.log), timeout=math.inf
            ) as lease:
                self.has_lock = True
                await self._run_locked(lease)
        except SpileError as error:
            self.pause = f"The job has paused. {error.message}"
        except Exception:
            log.exception("Change %s failed inside Spile", self.job.log.change_id)
            self.pause = "The job has paused after a failure inside Spile."

    async def _run_locked(self, lease: Lease) -> None:
        job, workspace = self.job, self._call.workspace
        store, change_id = workspace.store.jobs, job.log.change_id
        await job.log.refresh()
        job.undos = await store.read(f"undos {change_id}", str)
        job.end = next(iter(await store.read(f"end {change_id}", JobEnd)), None)
        if job.undos or job.end:
            return
        seconds = workspace.settings.timeout_ms / 1000
        undone = await load_job(self._call, job.log.listed.undoes) if job.log.listed.undoes else None
        if undone:  # if it was interrupted, it may have left drafts
            context = replace(self._context, is_undo=bool(undone.log.listed.undoes))
            await JobRunner(context, undone.log, lease, seconds, self._stop).recover(resends=True)
        await JobRunner(self._context, job.log, lease, seconds, self._stop).run(self._check_allowed)
        if job.log.unfinished:
            return
        file = await save_outcomes(self._call, job.log, self._plan.row_allowance)
        await close_job(self._call, job.log)
        if undone:
            await self._close_undone(undone)
        await store.append(f"end {change_id}", 0, end := JobEnd(time.time(), file))
        job.end = end

    async def _close_undone(self, undone: StoredJob) -> None:
        await close_job(self._call, undone.log)
        if not undo_list(undone.log, await reversed_rows(self._call, undone, ("changed",))).rows:
            await self._call.workspace.gate.journal.mark_undone(undone.log.change_id)

    async def _check_allowed(self) -> None:
        workspace, listed = self._call.workspace, self.job.log.listed
        await _require_same_system(workspace, listed)
        level = workspace.gate.check_job(self._call.caller, listed.touches).level
        if level == "approve" and self._plan.job and self._plan.job.approval_level != "approve":
            raise SpileError("approval_required", "The policy has changed, and wants an approver for it.")


async def close_job(call: ToolCall, job: JobLog) -> None:
    """Tell the gate that no more rows of a job will be written."""
    unwritten = [
        row
        for row, state in zip(job.listed.rows, job.states, strict=True)
        if row.outcome == "pending" and state.outcome in ("pending", "conflict", "failed")
    ]
    # The job's decision line names the rows as they were planned, so only the differences are logged.
    audit_details = {
        "service": job.listed.service,
        "changes": [each for state in job.states for each in state.audit_rows],
        "unwritten": [each for row in unwritten for each in row.audit_rows],
    }
    await call.workspace.gate.finish_job(
        job.change_id,
        call.caller,
        job_counts(job),
        sum(row.weight for row in unwritten),
        audit_details,
        _refusal(job),
    )


def _refusal(job: JobLog) -> SpileError | None:
    """The first failure of a job that surely wrote no row."""
    tried = [each for each in job.states if each.outcome != "unchanged"]
    if not tried or any(each.outcome not in ("conflict", "failed") for each in tried):
        return None
    return SpileError("backend_error", f"No row was written. The first failure: {tried[0].message}")
