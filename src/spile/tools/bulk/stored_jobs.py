"""A job as the store has it: its start, the log of its rows, its end and its undos."""

from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from spile.errors import SpileError
from spile.odata.bulk.records import ChangeList, JobLog, RowOutcome
from spile.tools.definition import ToolCall
from spile.tools.workspace import Workspace


class JobStart(Struct):
    """The stored record of a job that was approved and has begun."""

    format: Literal[1]
    list_key: str
    approval_level: str


class JobEnd(Struct):
    """The stored record of a job whose rows are all settled."""

    time: float
    file: dict[str, Any]  # the members of an answer that name its outcome file


@dataclass(slots=True)
class StoredJob:
    """A job as the store has it."""

    log: JobLog
    start: JobStart
    end: JobEnd | None = None
    undos: list[str] = field(default_factory=list)  # once there is one, the job never goes on


async def load_job(call: ToolCall, change_id: str) -> StoredJob:
    """One of the caller's own jobs."""
    entry = await call.workspace.gate.journal.get(change_id, call.caller)
    if (job := await find_job(call.workspace, entry.id)) is None:
        raise SpileError("not_found", f"Change {entry.id} is no mass change.", target="changeId")
    return job


async def find_job(workspace: Workspace, change_id: str) -> StoredJob | None:
    """The job with this id, whoever began it."""
    store = workspace.store.jobs
    if not (starts := await store.read(f"start {change_id}", JobStart)):
        return None
    ends, undos = await store.read(f"end {change_id}", JobEnd), await store.read(f"undos {change_id}", str)
    job = JobLog(store, change_id, await store.load_list(starts[0].list_key, ChangeList))
    await job.refresh()
    return StoredJob(job, starts[0], ends[0] if ends else None, undos)


async def reversed_rows(call: ToolCall, job: StoredJob, outcomes: tuple[RowOutcome, ...]) -> set[int]:
    """The indexes of a job's rows that had one of these outcomes in an undo."""
    undos = [(await load_job(call, each)).log for each in job.undos]
    return {
        undo.listed.rows[each.index].reverses
        for undo in undos
        for each in undo.states
        if each.outcome in outcomes
    }
