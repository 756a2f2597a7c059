"""The runner of a job: it sends an approved list in chunks, and logs each row before and after its write."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from spile.connect.outcome import MAY_HAVE_BEEN_MADE
from spile.core.plan import SetTouch
from spile.errors import SpileError
from spile.odata.bulk.attempt import RowAttempt, concerns_all_rows
from spile.odata.bulk.batching import RequestBatcher
from spile.odata.bulk.records import JobLog, ListedRow, RowState
from spile.odata.bulk.recovery import Finding, discard_own_draft, examine, key_rank, lacks_key, newest_rows
from spile.odata.write.context import WriteContext
from spile.odata.write.execution import StepExecutor
from spile.odata.write.idempotency import changed_rows
from spile.odata.write.row_step import RowStep
from spile.util.concurrency import gather_settled

if TYPE_CHECKING:
    from spile.store.locks import Lease

log = logging.getLogger(__name__)

_WORKERS = 4
_MIN_CHUNK_ROWS = 2
_MAX_CHUNK_ACTIONS = 10  # after a crash, those that were on their way stay unknown
_NEWEST_ROWS_CHECKED = 5  # enough to see whether the service sorts them
_SHARE_OF_TIMEOUT_BETWEEN_READS = 1 / 10
_UNKNOWN = "It may have been written, so Spile does not send it again. Check the row."


class JobRunner:
    """One process's run of a job. It must hold the job's lock."""

    def __init__(
        self,
        context: WriteContext,
        job: JobLog,
        lease: "Lease",
        timeout_seconds: float,
        stop: asyncio.Event,
    ) -> None:
        """`stop` ends the run after its present chunks."""
        self._context = context
        self._job = job
        self._listed = job.listed
        self._lease = lease
        self._timeout_seconds = timeout_seconds
        self._stop = stop
        self._batcher = RequestBatcher(context.session, context.model, timeout_seconds)
        # One row can be what broke its batch, so the second attempts go alone.
        self._lone_sender = RequestBatcher(context.session, context.model, timeout_seconds, joins=False)
        self._unanswered: set[int] = set()
        self._must_recover = False
        self._failure: Exception | None = None
        self._approved = {replace(touch, fields=()): set(touch.fields) for touch in job.listed.touches}

    async def run(self, check_allowed: Callable[[], Awaitable[None]]) -> None:
        """Send the rows that are left, or raise why it cannot go on. `check_allowed` precedes each chunk."""
        while self._job.unfinished and not self._stop.is_set():
            await self.recover(resends=True)
            self._must_recover = False
            groups = _lock_groups(self._listed.rows, self._job.states)
            await asyncio.gather(*(self._work(groups, check_allowed) for _ in range(_WORKERS)))
            if self._failure:
                raise self._failure

    async def _work(self, groups: deque[deque[int]], check_allowed: Callable[[], Awaitable[None]]) -> None:
        """Send chunks with one row of each of several lock groups, until none is left."""
        while groups and not (self._stop.is_set() or self._must_recover or self._failure):
            size = max(_MIN_CHUNK_ROWS, self._batcher.write_size)
            size = min(size, len(groups), _MAX_CHUNK_ACTIONS if self._listed.op == "action" else size)
            chunk = [groups.popleft() for _ in range(size)]
            try:
                await check_allowed()
                await self._send_chunk([group[0] for group in chunk])
            except Exception as error:
                self._failure = self._failure or error
                return
            for group in reversed(chunk):
                if self._job.states[group.popleft()].outcome != "sending" and group:
                    groups.appendleft(group)

    async def _send_chunk(self, indexes: list[int]) -> None:
        context, rows = self._context, self._listed.rows
        async with context.store.locks.hold({name for each in indexes for name in rows[each].locks}) as lease:
            started = time.time()
            planned = await gather_settled([partial(self._plan, index) for index in indexes])
            attempts = {
                i: each for i, each in zip(indexes, planned, strict=True) if isinstance(each, RowAttempt)
            }
            newest, size = await self._newest_rank_and_size(attempts.values())
            sending = [
                RowState(
                    index,
                    "sending",
                    time=time.time(),
                    reads=each.end_planning(),
                    newest=newest,
                    set_size=size,
                )
                for index, each in attempts.items()
            ]
            lease.require_held()
            self._lease.require_held()
            await self._job.append([*(each for each in planned if isinstance(each, RowState)), *sending])
            states = await asyncio.gather(*(self._send(state, attempts[state.index]) for state in sending))
            await self._job.append(states)
            await self._note_written(
                [attempts[each.index] for each in states if each.outcome == "changed"], started
            )

    async def _plan(self, index: int) -> RowAttempt | RowState:
        """The planned attempt, or the state of a row that is not to be sent."""
        row = self._listed.rows[index]
        attempt = RowAttempt(self._context, self._lone_sender if index in self._unanswered else self._batcher)
        if error := await attempt.try_plan_listed(self._listed, row):
            return _failed(index, error)
        has_locks = set(attempt.step.lock_names()) <= set(row.locks)
        if not (has_locks and all(map(self._is_approved, attempt.step.touches()))):
            return RowState(index, "conflict", f"{row.label} has changed, so that more would be written.")
        attempt.choose_key(f"{self._job.change_id} {index}")
        return attempt

    def _is_approved(self, touch: SetTouch) -> bool:
        fields = self._approved.get(replace(touch, fields=()))
        return fields is not None and fields.issuperset(touch.fields)

    async def _newest_rank_and_size(self, attempts: Iterable[RowAttempt]) -> tuple[str | None, int | None]:
        for attempt in filter(lacks_key, attempts):
            if attempt.target and (
                found := await newest_rows(self._context, attempt.target.scope, _NEWEST_ROWS_CHECKED)
            ):
                return key_rank(found.rows[0]) if found.rows else "", found.set_size
            break
        return None, None

    async def _send(self, state: RowState, attempt: RowAttempt) -> RowState:
        index, requests = state.index, attempt.requests
        try:
            await StepExecutor(attempt.context, [attempt.step], as_list=False).send()
            return self._written(index, attempt)
        except SpileError as error:
            if requests.is_unanswered:
                if index in self._unanswered:
                    self._failure = self._failure or error
                self._unanswered.add(index)
                self._must_recover = True
                return replace(state, time=time.time(), message=error.message)
            if error.code == "outcome_unknown":
                return replace(state, answered=True, message=error.message.removesuffix(MAY_HAVE_BEEN_MADE))
            if not concerns_all_rows(error):
                return _failed(index, error)
            self._failure = self._failure or error
            return state if requests.has_written else RowState(index, "pending")
        except Exception:
            log.exception("A row of change %s failed inside Spile", self._job.change_id)
            return replace(state, answered=True, message="It failed inside Spile.")

    def _written(self, index: int, attempt: RowAttempt) -> RowState:
        row, step, target = self._listed.rows[index], attempt.step, attempt.target
        new = attempt.row_after() if target and target.op == "create" else None
        label = self._context.label(new.scope, new.key) if new else ""
        planned = set(row.audit_rows)
        return RowState(
            index,
            "incomplete" if step.shortfall else "changed",
            step.shortfall or " | ".join(dict.fromkeys(attempt.context.messages)),
            label,
            key_rank(new) if new else "",
            attempt.undo_row(row, index, label or row.label),
            [each for each in step.audit_rows() if each not in planned],
        )

    async def _note_written(self, attempts: Sequence[RowAttempt], started: float) -> None:
        """Tell later single writes of these: they end repeats, and are no conflict for their own caller."""
        context = self._context
        read = await context.last_read(row for each in attempts if (row := each.row))
        for attempt in attempts:
            if isinstance(attempt.step, RowStep) and attempt.row and attempt.row.id in read:
                attempt.step.result(1)
        await context.read_versions.store.save()
        changed = changed_rows(context, [each.step for each in attempts])
        await context.store.idempotency.finish(self._job.change_id, None, changed, started)

    async def recover(self, *, resends: bool) -> None:
        """Settle the rows that are `sending`. Without `resends` it only reads, and unwritten rows stay so.

        A request may run for as long as Spile would have waited for it, and for longer while rows appear.
        """
        while sending := [each for each in self._job.states if each.outcome == "sending"]:
            examined_at = time.time()
            attempts = await self._plan_again(sending)
            findings = await examine(attempts, self._job.states, self._context)
            written = [each for each in sending if findings.get(each.index) == "written"]
            lost = [each.time for each in sending if not each.answered]
            is_over = not lost or (not written and examined_at > max(lost) + self._timeout_seconds)
            states = [self._written(each.index, attempts[each.index]) for each in written]
            if is_over:
                others = [each for each in sending if findings.get(each.index) != "written"]
                settled = [_not_found_written(each, findings.get(each.index)) for each in others]
                states += [each for each in settled if resends or each.outcome != "pending"]
            if resends:
                unwritten = [attempts[each.index] for each in states if each.outcome in ("pending", "failed")]
                await gather_settled([partial(_discard_draft, each) for each in unwritten])
            await self._job.append(states)
            await self._note_written([attempts[each.index] for each in written], examined_at)
            if is_over:
                return
            if len(states) < len(sending):
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        self._stop.wait(), self._timeout_seconds * _SHARE_OF_TIMEOUT_BETWEEN_READS
                    )
                    return

    async def _plan_again(self, states: Sequence[RowState]) -> dict[int, RowAttempt]:
        """The attempts as they were when they were sent, as far as they can be planned."""
        attempts = {}
        for state in states:
            attempt = RowAttempt(self._context, self._batcher, state.reads)
            if await attempt.try_plan_listed(self._listed, self._listed.rows[state.index]):
                continue
            attempt.choose_key(f"{self._job.change_id} {state.index}")
            attempt.end_planning()
            attempts[state.index] = attempt
        return attempts


async def _discard_draft(attempt: RowAttempt) -> None:
    try:
        await discard_own_draft(attempt)
    except SpileError as error:
        if concerns_all_rows(error):  # otherwise the draft stays, and its row is reported as a conflict
            raise


def _not_found_written(state: RowState, finding: Finding | None) -> RowState:
    """The next state of a sent row that no read has shown as written."""
    if finding != "not written":
        return RowState(state.index, "unknown", f"{state.message} {_UNKNOWN}".strip())
    if state.answered:
        return RowState(state.index, "failed", f"{state.message} A read shows no change.")
    return RowState(state.index, "pending")


def _failed(index: int, error: SpileError) -> RowState:
    message = error.message.removesuffix(" Read it again, then decide.")
    return RowState(index, "conflict" if error.code == "conflict" else "failed", message)


def _lock_groups(rows: Sequence[ListedRow], states: Sequence[RowState]) -> deque[deque[int]]:
    """The pending rows in groups that share no lock, each in the order of the list."""
    parents: dict[str | int, str | int] = {}

    def root(member: str | int) -> str | int:
        while (parent := parents.setdefault(member, member)) != member:
            parents[member] = parents[parent]  # which shortens the next search
            member = parents[parent]
        return member

    pending = [state.index for state in states if state.outcome == "pending"]
    for index in pending:
        for name in rows[index].locks:
            parents[root(index)] = root(name)
    groups: dict[str | int, deque[int]] = {}
    for index in pending:
        groups.setdefault(root(index), deque()).append(index)
    return deque(groups.values())
