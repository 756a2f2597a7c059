"""The calling side of approvals: find an approval that covers a plan, or ask for one."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from spile.core.caller import Caller
from spile.core.plan import Change, ObjectTouch, Plan, Touch
from spile.errors import SpileError
from spile.gate.approvals.proposal_text import confirmation_prompt
from spile.gate.approvals.records import (
    Approval,
    ApprovalDecision,
    ApprovalOutcome,
    ProposalBackground,
    WaitingObserver,
    encode_proposal,
    plan_fingerprint,
    proposed_systems,
    read_approval,
)
from spile.gate.approvals.repository import MAX_PENDING, ApprovalRepository
from spile.gate.approvals.service import (
    ApprovalService,
    approval_audit_entry,
    approver_missing,
    check_eligible,
    no_such_approval,
)
from spile.gate.approvals.shown_steps import ReadCheck
from spile.gate.approvals.signatures import has_valid_signature
from spile.gate.approvals.staleness import STALE_CODES, stale_by_error, stale_by_plan
from spile.gate.audit.approval_history import events_since_approval
from spile.gate.audit.chain import HashChain
from spile.gate.audit.log import AuditLog
from spile.gate.policy.decision import PolicyDecision, plain_reason
from spile.gate.policy.model import Policy
from spile.gate.request import COMPLETE_APPROVAL, ApprovedList, GateRequest
from spile.store.records import fingerprint
from spile.store.state import StateStore

_TAKEN_BACK = frozenset({"rejected", "revoked"})  # as the audit log words it


class ApprovalChecker:
    """The pipeline's access to approvals. It trusts none before it has checked the signature."""

    def __init__(
        self, store: StateStore, audit: AuditLog, service: ApprovalService, policy: Callable[[], Policy]
    ) -> None:
        self._store = store
        self._audit = audit
        self._service = service
        self._policy = policy
        self._repository = ApprovalRepository(store.database)

    async def get_for_completion(self, approval_id: str, caller: Caller) -> Approval:
        """The caller's own approval with this id. Raises unless it is approved."""
        approval = await self._repository.get(approval_id)
        if approval is None or approval.proposal.caller != caller.id:
            refusal = no_such_approval(approval_id)
        elif approval.proposal.systems is None and approval.is_open:
            message = (
                f"Approval {approval.id} is from an older Spile, and does not say which system it is for."
            )
            refusal = SpileError("conflict", f"{message} Nothing was done. Make the call anew.")
        elif approval.state == "approved":
            return approval
        else:
            refusal = await self._not_approved(approval)
        if approval and refusal.code != "approval_required":
            self._audit.add(approval_audit_entry(approval, caller.name, decision="deny", rule=refusal.code))
        raise refusal

    async def check(
        self, approval: Approval, request: GateRequest, plan: Plan, policy_decision: PolicyDecision
    ) -> None:
        """Raise unless the approval is for exactly this plan, and satisfies the current policy."""
        if approval.proposal.systems != proposed_systems(plan):
            message = f"Approval {approval.id} is for another system than the one that this call would reach."
            raise SpileError("conflict", f"{message} Nothing was done. Make the call anew.")
        if approval.proposal.fingerprint != plan_fingerprint(request, plan):
            message = f"The data has changed since approval {approval.id} was asked for, so nothing was done."
            raise SpileError("conflict", f"{message} Read it again, and make the call anew.")
        await self._check_signature(approval, policy_decision)

    async def find(
        self, request: GateRequest, plan: Plan, policy_decision: PolicyDecision
    ) -> tuple[Approval, bool] | None:
        """An existing approval that covers the plan, and whether it is a grant, which is not used up."""
        found = await self._repository.approved_for(request.caller, plan_fingerprint(request, plan))
        for approval in found:
            with suppress(SpileError):
                if approval.state == "approved":
                    await self.check(approval, request, plan, policy_decision)
                    return approval, False
        for approval in found:
            with suppress(SpileError):
                if _grant_covers(approval, request, plan):
                    decision = await self._check_signature(approval, policy_decision)
                    if _TAKEN_BACK.isdisjoint(await self._logged_events(approval, decision)):
                        return approval, True
        return None

    async def find_list(self, request: GateRequest, completing: Approval | None) -> ApprovedList | None:
        """The stored list of the approval that the call completes, or of the same call that is decided."""
        if completing:
            return ApprovedList(completing.proposal.basis, True) if completing.proposal.has_list else None
        call = fingerprint(request.tool, request.arguments)
        for approval in await self._repository.newest(request.caller, only_open=True, limit=MAX_PENDING):
            proposal = approval.proposal
            is_decided = approval.state == "approved" or request.client.has_answer(approval.id)
            if proposal.has_list and is_decided and fingerprint(proposal.tool, proposal.arguments) == call:
                return ApprovedList(proposal.basis, False)
        return None

    async def create(
        self,
        request: GateRequest,
        plan: Plan,
        policy_decision: PolicyDecision,
        background: ProposalBackground,
    ) -> tuple[Approval, bool]:
        """Store a pending approval, unless the same one waits already. Returns it, and whether it is new.

        This comes before anyone is asked, so that the other ways to approve work even if a prompt is dropped.
        """
        stored = encode_proposal(request, plan, policy_decision, background, self._policy().approval_minutes)
        approval = await self._repository.add(stored)
        return approval, approval.id == read_approval(stored, "pending").id

    async def ask_client(
        self,
        approval: Approval,
        request: GateRequest,
        shown: Sequence[Change],
        may_read: ReadCheck,
        on_waiting: WaitingObserver | None,
    ) -> Approval:
        """Prompt the client's user to confirm. Returns the approval if it is then approved, or raises.

        `on_waiting` is told if the approval is left waiting, and nobody has answered a prompt for it.
        """
        text = None
        if approval.proposal.level == "confirm":
            rejections = await self._service.earlier_rejections(approval)
            own = [each for each in rejections if each.proposal.caller == request.caller.id]
            text = confirmation_prompt(approval, may_read, own[:1], shown)
        answer = await request.client.confirm(text, approval.id) if text else None
        approval = await self._service.get(approval.id, shown=approval.digest)  # it may be decided meanwhile
        if answer and approval.state == "pending":
            return await self._service.confirm(approval, request.caller.name)
        if answer is not False and approval.state == "approved":
            return approval
        if on_waiting and answer is None and approval.state == "pending":
            on_waiting(approval.proposal)
        # Some clients decline without asking anyone, so the other ways to approve stay open.
        raise await self._not_approved(approval, declined=answer is False)

    async def consume(self, approval: Approval, decision: ApprovalDecision) -> None:
        """Mark an approval as used. Raises if the audit log shows that it was used or revoked before."""
        if await self._repository.transition(approval, ("approved",), "used"):
            # Logged first, so that of two who get this far at once, the later sees the other.
            await self._audit.commit(approval_audit_entry(approval, approval.proposal.user, decision="used"))
            events = await self._logged_events(approval, decision)
            if events.count("used") <= 1 and _TAKEN_BACK.isdisjoint(events):
                return
        raise SpileError("conflict", f"Approval {approval.id} was already used or taken back.")

    async def store_outcome(
        self,
        approval: Approval,
        plan: Plan | None,
        error: SpileError | None,
        *,
        has_started: bool,
        used: bool,
        repeats: str,
    ) -> None:
        """Store how a call under an approval ended. It never raises: the caller must hear of that end.

        `repeats` is the id of the earlier change that answered the call, if one did.
        """
        outcome = (
            ApprovalOutcome(1, error.code, error.message) if error else ApprovalOutcome(1, repeats=repeats)
        )
        if error and error.code in STALE_CODES and not has_started:
            proposal = approval.proposal
            outcome = (plan and stale_by_plan(proposal, plan)) or stale_by_error(proposal, error)
        if used or error:
            with suppress(SpileError):
                await self._repository.set_outcome(approval, outcome, used=used)

    async def _logged_events(self, approval: Approval, decision: ApprovalDecision) -> list[str]:
        return await asyncio.to_thread(
            lambda: events_since_approval(
                self._audit, HashChain(self._store.key()), approval.id, decision.time
            )
        )

    async def _check_signature(self, approval: Approval, policy_decision: PolicyDecision) -> ApprovalDecision:
        decision, identity = approval.decision, self._policy().identity
        if decision is None or decision.how == "rejection":
            raise approver_missing(approval)
        if decision.how != "confirmation":
            check_eligible(decision.by, policy_decision.excluded, identity)
        elif policy_decision.level == "approve":
            raise approver_missing(approval)
        trusted = decision.how != "sign-in" or self._store.key_is_outside_database
        key = await asyncio.to_thread(self._store.key)
        if not (trusted and has_valid_signature(approval, decision, identity, key)):
            message = f"The signature on approval {approval.id} is not one that the policy's keys accept."
            raise SpileError("approver_not_listed", message)
        return decision

    async def _not_approved(self, approval: Approval, *, declined: bool = False) -> SpileError:
        """The error that tells the caller why the call did not run, and how to go on."""
        if rejection := approval.rejection:
            message = f"{rejection.by} rejected approval {approval.id}. {rejection.note}"
            return SpileError("operation_not_allowed", message.rstrip())
        if approval.state == "expired":
            return SpileError("conflict", f"Approval {approval.id} has expired unused.")
        status = await self._service.status(approval)
        if approval.state == "used":
            message = f"Approval {approval.id} was already used, and does not run twice. {status.events}"
            change = {"changeId": status.change_id} if status.change_id else {}
            return SpileError("conflict", message.rstrip(), **change)
        if status.name == "stale":
            return SpileError(
                "conflict", f"Approval {approval.id} is stale. {status.events} {status.outlook}"
            )
        command, who = f"spile approvals approve {approval.id}", "The user"
        if approval.proposal.level == "approve":
            command += " --as NAME --policy FILE"
            listed = self._policy().identity.approvers
            who = "An approver" if listed else "An approver (none is listed yet: `spile approver add`)"
        opening = "The prompt was declined." if declined else plain_reason(approval.proposal.reason)
        route = f"{who} can run `{command}` or use the console; then call {COMPLETE_APPROVAL}."
        return SpileError("approval_required", f"{opening} Nothing was done. {route}", approvalId=approval.id)


def _grant_covers(approval: Approval, request: GateRequest, plan: Plan) -> bool:
    proposal = approval.proposal
    if not (approval.grants_until and request.approval.grantable and request.base_tool == proposal.base):
        return False
    if proposal.systems != proposed_systems(plan):
        return False
    wanted = _written_objects(plan.touches)
    return (
        proposal.caller == request.caller.id and bool(wanted) and wanted <= _written_objects(proposal.touches)
    )


def _written_objects(touches: Iterable[Touch]) -> set[tuple[str, str, str]]:
    return {
        (each.system, each.type, each.name)
        for each in touches
        if isinstance(each, ObjectTouch) and each.writes
    }
