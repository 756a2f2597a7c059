"""The storage of approvals in the database."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import sqlalchemy as sql

from spile.core.caller import Caller
from spile.errors import SpileError
from spile.gate.approvals.records import (
    OPEN_STATES,
    Approval,
    ApprovalDecision,
    ApprovalOutcome,
    ApprovalState,
    read_approval,
)
from spile.store.database import Database
from spile.store.records import encode_record, normalize_id
from spile.store.tables import approvals

MAX_PENDING = 200
_MAX_REJECTED = 500


class ApprovalRepository:
    """The approvals table. Nothing read from it is trusted before its signature is checked."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, approval_id: str) -> Approval | None:
        query = approvals.select().where(approvals.c.id == normalize_id(approval_id))
        row = await self._database.run(lambda connection: connection.execute(query).first())
        return _approval_from_row(row) if row else None

    async def newest(self, caller: Caller | None, *, only_open: bool, limit: int) -> list[Approval]:
        conditions = [approvals.c.caller == caller.id] if caller else []
        if only_open:
            conditions.append(_unexpired(*OPEN_STATES) | _has_active_grant())
        return await self._database.run(lambda connection: _select(connection, limit, *conditions))

    async def newest_rejected(self) -> list[Approval]:
        rejected = approvals.c.state == "rejected"
        return await self._database.run(lambda connection: _select(connection, _MAX_REJECTED, rejected))

    async def approved_for(self, caller: Caller, fingerprint: str) -> list[Approval]:
        """The approvals that might cover a plan: those with its fingerprint, and the caller's grants."""
        wanted = (_unexpired("approved") & (approvals.c.fingerprint == fingerprint)) | _has_active_grant()
        own = approvals.c.caller == caller.id
        return await self._database.run(lambda connection: _select(connection, MAX_PENDING, own, wanted))

    async def add(self, stored: bytes) -> Approval:
        """Store a proposal and return its approval, or return the pending one that asks the same."""
        new = read_approval(stored, "pending")
        proposal, fingerprint = new.proposal, new.proposal.fingerprint

        def add(connection: sql.Connection) -> Approval:
            pending = (approvals.c.caller == proposal.caller) & _unexpired("pending")
            for each in _select(connection, MAX_PENDING, pending, approvals.c.fingerprint == fingerprint):
                asks = (each.proposal.fingerprint, each.proposal.level, each.proposal.excluded)
                if each.state == "pending" and asks == (fingerprint, proposal.level, proposal.excluded):
                    # The data is as it was, even if it has been otherwise in between.
                    connection.execute(approvals.update().where(approvals.c.id == each.id), {"outcome": None})
                    return replace(each, outcome=None)
            if connection.execute(sql.select(sql.func.count()).where(pending)).scalar_one() >= MAX_PENDING:
                raise SpileError("rate_limited", f"{MAX_PENDING} of your calls already wait for a person.")
            row = {"id": new.id, "caller": proposal.caller, "fingerprint": fingerprint, "proposal": stored}
            times = {"created": proposal.created.timestamp(), "expires": proposal.expires.timestamp()}
            connection.execute(approvals.insert(), {**row, **times, "state": "pending"})
            return new

        return await self._database.run(add, lock=f"approvals {proposal.caller}")

    async def transition(
        self,
        approval: Approval,
        from_states: Collection[str],
        state: ApprovalState,
        decision: ApprovalDecision | None = None,
    ) -> bool:
        """Change the state if it is still in `from_states`. Of several who try at once, one succeeds."""
        values: dict[str, Any] = {"state": state, "outcome": None}
        if decision:
            until = decision.granted_until
            values |= {"decision": encode_record(decision), "granted_until": until and until.timestamp()}
        return await self._update(approval, values, approvals.c.state.in_(from_states))

    async def revoke(self, approval: Approval, revocation: ApprovalDecision) -> bool:
        """Take back an unused approval, or end a used one's grant. The decision that gave it stays."""
        state = sql.case((approvals.c.state == "used", "used"), else_="rejected")
        values = {"state": state, "revocation": encode_record(revocation), "granted_until": None}
        return await self._update(approval, values, (approvals.c.state == "approved") | _has_active_grant())

    async def set_outcome(self, approval: Approval, outcome: ApprovalOutcome | None, *, used: bool) -> None:
        """Store an outcome. Only the call that has `used` an approval can set that of a used one."""
        states = ("used",) if used else OPEN_STATES
        stored = encode_record(outcome) if outcome else None
        await self._update(approval, {"outcome": stored}, approvals.c.state.in_(states))

    async def _update(
        self, approval: Approval, values: dict[str, Any], condition: sql.ColumnElement[bool]
    ) -> bool:
        update = approvals.update().where(approvals.c.id == approval.id, condition).values(values)
        return await self._database.run(lambda connection: connection.execute(update).rowcount == 1)


def _unexpired(*states: str) -> sql.ColumnElement[bool]:
    return approvals.c.state.in_(states) & (approvals.c.expires > time.time())


def _has_active_grant() -> sql.ColumnElement[bool]:
    return approvals.c.granted_until > time.time()


def _select(connection: sql.Connection, limit: int, *conditions: sql.ColumnElement[bool]) -> list[Approval]:
    found = []
    query = approvals.select().where(*conditions).order_by(approvals.c.created.desc()).limit(limit)
    for row in connection.execute(query):
        with suppress(SpileError):  # one damaged row must not block the rest; `get` reports it
            found.append(_approval_from_row(row))
    return found


def _approval_from_row(row: sql.Row[Any]) -> Approval:
    approval = read_approval(row.proposal, row.state, row.decision, row.revocation, row.outcome)
    if approval.id != row.id:
        raise SpileError("conflict", f"Approval {row.id} was altered in the store.")
    return approval
