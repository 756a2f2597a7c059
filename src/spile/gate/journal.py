"""The undo journal: what each write changed, and what reverses it."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sql
from msgspec import Struct, field

from spile.core.caller import Caller
from spile.core.plan import Change, InactiveSource, Plan, Undo
from spile.core.row_facts import PlanFacts
from spile.errors import SpileError
from spile.gate.change_status import ChangeState, ChangeStatus, WriteOutcome
from spile.store.database import Database
from spile.store.records import decode_record, encode_record, normalize_id
from spile.store.tables import idempotency, journal

# Built once: building a statement costs more than running it.
_INSERT = journal.insert()
_UPDATE = journal.update().where(journal.c.id == sql.bindparam("change"))
_STATUS_COLUMNS = journal.c["id", "state", "undoes", "was_undone", "failure", "inactive", "awaited_approval"]


class _JournalSummary(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The stored description of a write."""

    format: Literal[1]
    user: str
    tool: str
    changes: Sequence[Change]
    no_undo: str = ""
    systems: dict[str, str] = {}
    facts: PlanFacts = field(default_factory=PlanFacts)
    is_job: bool = False


@dataclass(frozen=True, slots=True)
class JournalEntry:
    """One write in the journal."""

    id: str
    time: datetime
    caller: str  # `Caller.id`
    user: str  # `Caller.name`
    tool: str
    changes: Sequence[Change]
    undo: Undo | None  # holds redacted values: never show it
    no_undo: str  # why there is no `undo`, if the plan said
    status: ChangeStatus
    systems: dict[str, str]  # where it was made: `SystemIdentity.label` by name
    undoes: str  # the id of the change that it reverses
    approval_id: str  # under which it ran
    facts: PlanFacts
    is_job: bool  # a mass change or the undo of one, whose `changes` are only a summary

    @property
    def state(self) -> ChangeState:
        return self.status.state


class Journal:
    """The undo journal in the database. Entries are kept for the retention period."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, change_id: str, caller: Caller) -> JournalEntry:
        """The caller's own entry. Someone else's is reported as not found."""
        entry = await self.find(change_id)
        if entry is None or entry.caller != caller.id:
            raise self.no_such_change(change_id)
        return entry

    async def find(self, change_id: str) -> JournalEntry | None:
        """The entry with this id, whoever made it."""
        return next(iter(await self._select(1, journal.c.id == normalize_id(change_id))), None)

    def no_such_change(self, change_id: str) -> SpileError:
        days = self._database.retention_seconds // 86_400
        message = f"You have no change {change_id[:40]!r} from the last {days} days."
        return SpileError("not_found", message, target="changeId")

    async def of_approvals(self, approval_ids: Collection[str]) -> dict[str, JournalEntry]:
        """The newest write that ran under each of these approvals, by the approval's id."""
        found = await self._select(None, journal.c.approval.in_(approval_ids))
        return {entry.approval_id: entry for entry in reversed(found)}

    async def undos_awaiting(self, approval_ids: Collection[str]) -> dict[str, str]:
        """For each of these approvals that an undo stopped for, the id of the change to undo."""
        query = sql.select(journal.c.awaited_approval, journal.c.undoes).where(
            journal.c.awaited_approval.in_(approval_ids), journal.c.undoes.is_not(None)
        )
        return await self._database.run(lambda connection: dict(connection.execute(query).all()))

    async def list(
        self, caller: Caller | None = None, *, before: datetime | None = None, limit: int = 50
    ) -> Sequence[JournalEntry]:
        """The newest entries first; everyone's unless a caller is given."""
        conditions = [journal.c.caller == caller.id] if caller else []
        if before:
            conditions.append(journal.c.time < before.timestamp())
        return await self._select(limit, *conditions)

    async def begin(self, change_id: str, caller: Caller, tool: str, plan: Plan, approval_id: str) -> None:
        """Record a write as running, before anything is sent."""
        systems = {name: each.label for name, each in plan.systems.items()}
        summary = _JournalSummary(
            1, caller.name, tool, plan.changes, plan.no_undo, systems, plan.facts(), plan.job is not None
        )
        row = {
            "id": change_id,
            "time": round(time.time(), 6),  # as fine as a datetime, so that `before` pages exactly
            "caller": caller.id,
            "state": "running",
            "summary": encode_record(summary),
            "undo": plan.undo and encode_record(plan.undo),
            "undoes": plan.undoes or None,
            "approval": approval_id or None,
            "inactive": encode_record(plan.leaves_inactive) if plan.leaves_inactive else None,
        }
        await self._database.run(lambda connection: connection.execute(_INSERT, row))

    async def finish(
        self, change_id: str, outcome: WriteOutcome, undo: Undo | None = None, error: SpileError | None = None
    ) -> None:
        """Record how a write ended. `undo` replaces the one that was planned."""
        values: dict[str, Any] = {"change": change_id, "state": outcome}
        if undo:
            values["undo"] = encode_record(undo)
        if error:
            values["failure"] = error.message.encode(errors="replace")
            values["awaited_approval"] = error.details.get("approvalId")
        await self._database.run(lambda connection: connection.execute(_UPDATE, values))

    async def mark_undone(self, change_id: str) -> None:
        """Record that a change's undos have reversed all of it."""

        def mark(connection: sql.Connection) -> None:
            connection.execute(_UPDATE, {"change": normalize_id(change_id), "was_undone": True})
            # The same call again is now a new write, not a repeat.
            connection.execute(idempotency.delete().where(idempotency.c.change_id == normalize_id(change_id)))

        await self._database.run(mark)

    async def mark_active(self, is_active: Callable[[InactiveSource], bool]) -> None:
        """Forget the inactive sources of undos that `is_active` reports as activated."""
        waiting = sql.select(*_STATUS_COLUMNS).where(journal.c.inactive.is_not(None))

        def mark(connection: sql.Connection) -> None:
            for row in connection.execute(waiting).all():
                sources = _inactive_sources(row)
                if (left := [each for each in sources if not is_active(each)]) != sources:
                    inactive = encode_record(left) if left else None
                    connection.execute(_UPDATE, {"change": row.id, "inactive": inactive})

        await self._database.run(mark, lock="inactive sources")

    async def _select(
        self, limit: int | None, *conditions: sql.ColumnElement[bool]
    ) -> Sequence[JournalEntry]:
        retained = journal.c.time >= time.time() - self._database.retention_seconds
        query = journal.select().where(retained, *conditions).order_by(journal.c.time.desc()).limit(limit)

        def select(connection: sql.Connection) -> Sequence[JournalEntry]:
            rows = connection.execute(query).all()
            return list(map(_entry_from_row, rows, _statuses(connection, rows)))

        return await self._database.run(select)


def _statuses(connection: sql.Connection, rows: Sequence[sql.Row[Any]]) -> list[ChangeStatus]:
    """The status of each row, worked out from the last of the undos that followed it backwards."""
    levels = [rows]
    while levels[-1]:
        undos = sql.select(*_STATUS_COLUMNS).where(journal.c.undoes.in_([row.id for row in levels[-1]]))
        levels.append(connection.execute(undos.order_by(journal.c.time)).all())
    statuses: list[ChangeStatus] = []
    undos_of: defaultdict[str, list[ChangeStatus]] = defaultdict(list)
    for level in reversed(levels):
        statuses = [
            _own_status(row).after(undos_of[row.id], was_undone=bool(row.was_undone)) for row in level
        ]
        undos_of = defaultdict(list)
        for row, status in zip(level, statuses, strict=True):
            undos_of[row.undoes].append(status)
    return statuses


def _own_status(row: sql.Row[Any]) -> ChangeStatus:
    failure, sources = (row.failure or b"").decode(), _inactive_sources(row)
    return ChangeStatus(row.id, row.state, row.state, failure, sources, bool(row.awaited_approval))


def _inactive_sources(row: sql.Row[Any]) -> list[InactiveSource]:
    return decode_record(row.inactive, list[InactiveSource]) if row.inactive else []


def _entry_from_row(row: sql.Row[Any], status: ChangeStatus) -> JournalEntry:
    summary = decode_record(row.summary, _JournalSummary)
    return JournalEntry(
        id=row.id,
        time=datetime.fromtimestamp(row.time, UTC),
        caller=row.caller,
        user=summary.user,
        tool=summary.tool,
        changes=summary.changes,
        undo=row.undo and decode_record(row.undo, Undo),
        no_undo=summary.no_undo or _no_undo_from_notes(summary.changes),
        status=status,
        systems=summary.systems,
        undoes=row.undoes or "",
        approval_id=row.approval or "",
        facts=summary.facts,
        is_job=summary.is_job,
    )


def _no_undo_from_notes(changes: Sequence[Change]) -> str:
    """The reason in an entry that version 0.1.0 wrote, which has it only in its changes' notes."""
    return " ".join(each.note for each in changes if "No undo" in each.note)
