"""The list that reverses a job, made from the undo that was logged with each of its rows."""

from collections.abc import AsyncIterator, Collection
from functools import partial

from msgspec.structs import replace

from spile.core.plan import SetTouch
from spile.odata.bulk.attempt import ROWS_AT_ONCE, RowAttempt
from spile.odata.bulk.batching import RequestBatcher
from spile.odata.bulk.records import BulkOp, ChangeList, JobLog, ListedRow
from spile.odata.bulk.summary import ListSummary
from spile.odata.write.changes import RowChange
from spile.odata.write.context import WriteContext
from spile.odata.write.planner import count_changed_rows
from spile.odata.write.reporting import merge_touches, requested_touches
from spile.store.records import decode_record
from spile.util.concurrency import gather_settled

_REVERSE: dict[BulkOp, BulkOp] = {"create": "delete", "delete": "create"}


def undo_list(job: JobLog, reversed_already: Collection[int] = ()) -> ChangeList:
    """The job's written rows, last first. One that cannot be reversed is listed as failed."""
    done, rows = job.listed, []
    for state in reversed(job.states):
        if state.outcome in ("changed", "incomplete", "unknown") and state.index not in reversed_already:
            row = done.rows[state.index]
            why = (
                "It is not known whether it was written." if state.outcome == "unknown" else "It has no undo."
            )
            failed = ListedRow(row.numbers, row.label, outcome="failed", message=why, reverses=state.index)
            rows.append(replace(state.undo) if state.undo else failed)
    return ChangeList(
        format=1,
        service=done.service,
        system=done.system,
        entity_set=done.entity_set,
        op=_REVERSE.get(done.op, done.op),
        rows=rows,
        undoes=job.change_id,
    )


def requested_by(context: WriteContext, rows: Collection[ListedRow]) -> list[SetTouch]:
    """The touches that are known with no read."""
    changes = (decode_record(bytes(row.change), RowChange) for row in rows if row.outcome == "pending")
    return merge_touches(touch for change in changes for touch in requested_touches(context, change))


async def planned_rows(
    context: WriteContext, batcher: RequestBatcher, listed: ChangeList
) -> AsyncIterator[tuple[ListedRow, RowAttempt | None]]:
    """Each pending row with its attempt, or with None if it has changed since."""

    async def plan(row: ListedRow) -> RowAttempt | None:
        attempt = RowAttempt(context, batcher)
        return None if await attempt.try_plan_listed(listed, row) else attempt

    pending = [row for row in listed.rows if row.outcome == "pending"]
    for start in range(0, len(pending), ROWS_AT_ONCE):
        rows = pending[start : start + ROWS_AT_ONCE]
        for pair in zip(rows, await gather_settled([partial(plan, row) for row in rows]), strict=True):
            yield pair


async def check_undo(
    context: WriteContext, batcher: RequestBatcher, listed: ChangeList, summary: ListSummary
) -> None:
    """Complete a reversing list. A row that has changed stays in it: an earlier one may change it back."""
    changed = []
    async for row, attempt in planned_rows(context, batcher, listed):
        if attempt:
            row.weight, row.audit_rows = count_changed_rows(attempt.step), attempt.step.audit_rows()
            summary.add(attempt)
        else:
            changed.append(row)
    summary.add_touches(requested_by(context, changed))
    notes = [f"Changed since, and reversed only if they change back: {len(changed)}."] if changed else []
    if failed := sum(row.outcome == "failed" for row in listed.rows):
        notes.append(f"Cannot be reversed: {failed}.")
    summary.finish(notes)
