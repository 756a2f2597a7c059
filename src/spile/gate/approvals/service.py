"""The deciding side of approvals, for the command line and the console. No tool reaches it."""

import asyncio
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from msgspec import Struct, field, structs

from spile.core.caller import Caller
from spile.core.plan import Change
from spile.core.row_facts import PlanFacts
from spile.errors import SpileError
from spile.gate.approvals.records import (
    Approval,
    ApprovalDecision,
    ApprovalOutcome,
    DecisionMethod,
)
from spile.gate.approvals.repository import ApprovalRepository
from spile.gate.approvals.signatures import sign_with_passphrase, sign_with_state_key, unlock_private_key
from spile.gate.approvals.status import ApprovalStatus, status_of
from spile.gate.audit.log import AuditLog, encode_entry
from spile.gate.journal import Journal
from spile.gate.policy.model import ApproverKey, Identity
from spile.store.state import StateStore

MAX_GRANT = timedelta(hours=8)


class _ListedChanges(Struct):
    """The part of a stored list that an approver is shown."""

    changes: Sequence[Change] = ()
    facts: PlanFacts = field(default_factory=PlanFacts)


class ApprovalService:
    """The operations by which a person lists, approves, confirms and rejects calls.

    A decision takes the `Approval` that the person was shown, and holds for exactly that one.
    """

    def __init__(self, store: StateStore, audit: AuditLog, identity: Callable[[], Identity]) -> None:
        self._store = store
        self._audit = audit
        self._identity = identity
        self._repository = ApprovalRepository(store.database)

    async def list(
        self, caller: Caller | None = None, *, only_open: bool = True, limit: int = 200
    ) -> Sequence[Approval]:
        """The approvals, newest first; everyone's unless a caller is given.

        `only_open` keeps those that are pending or approved, or have a grant that still lasts.
        """
        return await self._repository.newest(caller, only_open=only_open, limit=limit)

    async def get(self, approval_id: str, *, shown: str | None = None) -> Approval:
        """The approval with this id. Raises if its digest is not `shown`, which a form sends back."""
        approval = await self._repository.get(approval_id)
        if approval is None:
            raise no_such_approval(approval_id)
        if shown not in (None, approval.digest):
            raise SpileError("conflict", f"Approval {approval.id} is no longer what was shown.")
        return approval

    async def with_whole_list(self, approval: Approval) -> Approval:
        """The approval with every change that it covers, also where its proposal holds only their summary."""
        proposal = approval.proposal
        if not proposal.has_list:
            return approval
        listed = await self._store.jobs.load_list(proposal.basis, _ListedChanges)
        background = structs.replace(proposal.background, facts=listed.facts)
        whole = structs.replace(proposal, changes=listed.changes, background=background, has_list=False)
        return replace(approval, proposal=whole)

    async def statuses(self, approvals: Sequence[Approval]) -> dict[str, ApprovalStatus]:
        """What has become of each, by its id."""
        decided = [each.id for each in approvals if each.decision]
        changes = await Journal(self._store.database).of_approvals(decided) if decided else {}
        return {each.id: status_of(each, changes.get(each.id)) for each in approvals}

    async def status(self, approval: Approval) -> ApprovalStatus:
        return (await self.statuses([approval]))[approval.id]

    async def earlier_rejections(self, approval: Approval) -> Sequence[Approval]:
        """Anyone's calls that asked for the same as this open one, and were rejected. Newest first."""
        if not approval.is_open:
            return []
        effect, rejected = approval.proposal.effect_fingerprint, await self._repository.newest_rejected()
        return [each for each in rejected if each.rejection and each.proposal.effect_fingerprint == effect]

    async def store_staleness(self, approval: Approval, stale: ApprovalOutcome | None) -> Approval:
        """Store what planning an open approval's call again has shown."""
        if stale != approval.outcome and (stale or approval.is_stale):
            await self._repository.set_outcome(approval, stale, used=False)
        return await self.get(approval.id, shown=approval.digest)

    def check(self, approval: Approval, approver: str | None, grant: timedelta | None = None) -> None:
        """Raise what approving would raise (confirming, without `approver`), before a person is asked."""
        if approval.state != "pending":
            raise _already_decided(approval)
        if status_of(approval, None).name == "stale":
            raise SpileError("conflict", f"Approval {approval.id} is stale, so it was not approved.")
        with self._logging_refusal(approval, approver or ""):
            if approver is not None:
                check_eligible(approver, approval.proposal.excluded, self._identity())
            elif approval.proposal.level == "approve" or grant is not None:
                raise approver_missing(approval)
        if grant is None:
            return
        if not approval.proposal.grantable:
            raise SpileError(
                "invalid_argument", f"This {approval.proposal.base} call cannot be granted for a time."
            )
        if not timedelta() < grant <= MAX_GRANT:
            raise SpileError("invalid_argument", "A grant must last some time, and at most 8 hours.")

    async def approve(
        self, approval: Approval, name: str, passphrase: str, *, grant: timedelta | None = None
    ) -> Approval:
        """Approve as a listed approver, signing with the key that their passphrase unlocks."""
        self.check(approval, name, grant)
        with self._logging_refusal(approval, name):
            key, decision = self._key_of(name), _approving_decision("passphrase", name, grant)
            signed = await asyncio.to_thread(sign_with_passphrase, approval, decision, key, passphrase)
        return await self._store_approval(approval, signed)

    async def approve_signed_in(
        self, approval: Approval, approver: Caller, *, grant: timedelta | None = None
    ) -> Approval:
        """Approve as `approver`, who must come from a personal sign-in that the server has verified."""
        if not self._store.key_is_outside_database:
            raise SpileError("unsupported", "With database_url, approving by sign-in needs state_key.")
        with self._logging_refusal(approval, approver.name):
            if not approver.subject:
                raise SpileError("approver_not_listed", "Approving needs a personal sign-in or a passphrase.")
            if approval.proposal.excluded and approver.id == approval.proposal.caller:
                raise _self_approval(approver.name)
        self.check(approval, approver.name, grant)
        return await self._approve_with_state_key(
            approval, _approving_decision("sign-in", approver.name, grant)
        )

    async def confirm(self, approval: Approval, by: str) -> Approval:
        """Record a plain confirmation. Whoever calls this must know that a person gave it."""
        self.check(approval, None)
        return await self._approve_with_state_key(approval, _approving_decision("confirmation", by, None))

    async def reject(self, approval: Approval, by: str, note: str = "") -> Approval:
        """Reject a pending call, take back an approval that has not been used, or end a grant."""
        decision = ApprovalDecision(1, "rejection", by, datetime.now(UTC), note=note)
        rejected = await self._repository.transition(approval, ("pending",), "rejected", decision)
        if not (rejected or await self._repository.revoke(approval, decision)):
            raise _already_decided(await self.get(approval.id))
        approval = await self.get(approval.id)
        has_run = (await self.status(approval)).name != "rejected"
        await self._log_decision(approval, "revoked" if has_run else "rejected", decision)
        return approval

    async def reject_as(self, approval: Approval, name: str, passphrase: str, note: str = "") -> Approval:
        """Reject under the name of a listed approver, which their passphrase proves."""
        with self._logging_refusal(approval, name):
            _check_listed(name, self._identity())
            await asyncio.to_thread(unlock_private_key, name, self._key_of(name), passphrase)
        return await self.reject(approval, name, note)

    def _key_of(self, name: str) -> ApproverKey:
        if (key := self._identity().key_of(name)) is None:
            message = f"{name} has no passphrase yet; `spile approver add` sets one."
            raise SpileError("approver_not_listed", message)
        return key

    async def _approve_with_state_key(self, approval: Approval, decision: ApprovalDecision) -> Approval:
        signed = sign_with_state_key(approval, decision, await asyncio.to_thread(self._store.key))
        return await self._store_approval(approval, signed)

    async def _store_approval(self, approval: Approval, decision: ApprovalDecision) -> Approval:
        if not await self._repository.transition(approval, ("pending",), "approved", decision):
            raise _already_decided(await self.get(approval.id))
        await self._log_decision(approval, "approved", decision)
        return Approval(approval.proposal, approval.digest, "approved", decision)

    async def _log_decision(self, approval: Approval, event: str, decision: ApprovalDecision) -> None:
        grant = {"grantedUntil": decision.granted_until} if decision.granted_until else {}
        self._audit.add(
            approval_audit_entry(approval, decision.by, decision=event, rule=decision.how, **grant)
        )
        await self._audit.persist()

    @contextmanager
    def _logging_refusal(self, approval: Approval, name: str) -> Iterator[None]:
        try:
            yield
        except SpileError as error:
            # A name that is not listed may be a passphrase typed into the wrong field.
            user = name if self._identity().lists_approver(name) else ""
            self._audit.add(approval_audit_entry(approval, user, decision="deny", rule=error.code))
            raise


def approval_audit_entry(approval: Approval, user: str, **fields: object) -> bytes:
    about: dict[str, object] = {"user": user, "tool": approval.proposal.tool, "approvalId": approval.id}
    if systems := approval.proposal.system_labels:
        about["systems"] = systems
    return encode_entry("approval", about | fields)


def no_such_approval(approval_id: str) -> SpileError:
    return SpileError("not_found", f"There is no approval {approval_id[:40]!r}.", target="approvalId")


def check_eligible(name: str, excluded: Collection[str], identity: Identity) -> None:
    """Raise unless the policy lists this approver and the call does not exclude them."""
    if name.casefold() in excluded:
        raise _self_approval(name)
    _check_listed(name, identity)


def _check_listed(name: str, identity: Identity) -> None:
    if not identity.lists_approver(name):
        # The name is left out, since it may be a passphrase that was typed into the wrong field.
        raise SpileError("approver_not_listed", "The policy does not list that person as an approver.")


def approver_missing(approval: Approval) -> SpileError:
    return SpileError(
        "approver_missing", f"Approval {approval.id} needs a listed approver (--as NAME), not a plain yes."
    )


def _approving_decision(how: DecisionMethod, by: str, grant: timedelta | None) -> ApprovalDecision:
    now = datetime.now(UTC)
    return ApprovalDecision(1, how, by, now, now + grant if grant else None)


def _self_approval(name: str) -> SpileError:
    return SpileError(
        "self_approval", f"{name} is the caller or the developer, so someone else must approve."
    )


def _already_decided(approval: Approval) -> SpileError:
    return SpileError("conflict", f"Approval {approval.id} is already {approval.state}.")
