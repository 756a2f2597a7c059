"""The ways in which a call, planned again, can differ from the proposal that a person was shown."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import UNSET

from spile.core.plan import Change, Plan
from spile.errors import SpileError
from spile.gate.approvals.records import Approval, ApprovalOutcome, Proposal
from spile.gate.policy.decision import PolicyDecision, plain_reason
from spile.gate.policy.model import Identity
from spile.store.records import fingerprint

STALE_CODES = ("conflict", "not_found")
_FAILED_STEPS = re.compile(r"Change(s? [\d, ]+) failed\.")
_ADVICE_TO_AGENT = re.compile(r" Read (it|\S+\(.*?\)) again\b[^.]*\.")
_CHANGED = "The data has changed since this was asked for."
_CHANGED_ELSEWHERE = "The data has changed since this was asked for, in a part that is not shown here."


def stale_by_plan(proposal: Proposal, plan: Plan) -> ApprovalOutcome | None:
    """What differs in the new plan, or None if nothing does."""
    asked = fingerprint(proposal.touches, proposal.changes, proposal.basis)
    if asked == fingerprint(plan.touches, plan.changes, plan.state_fingerprint):
        return None
    if fingerprint(proposal.changes) == fingerprint(plan.changes):
        return ApprovalOutcome(1, "conflict", _CHANGED_ELSEWHERE, stale=True)
    now = {(each.op, each.target): each for each in plan.changes}
    rows = {
        change.target: _old_values(fresh, [each.field for each in change.fields])
        for change in proposal.changes
        if (fresh := now.get((change.op, change.target)))
    }
    return _with_present_values(proposal, rows)


def stale_by_error(proposal: Proposal, error: SpileError) -> ApprovalOutcome:
    """What an error with one of `STALE_CODES` says. Its present values are of the first row that it names."""
    named = [each.target for each in proposal.changes if f"{each.target} has changed" in error.message]
    if "present" not in error.details:
        # A batch's error reads as if its steps had been tried.
        cause = _FAILED_STEPS.sub(r"Step\1:", error.message.removeprefix("No change was made. "))
        cause = _ADVICE_TO_AGENT.sub("", cause)
        return ApprovalOutcome(1, error.code, f"It can no longer run. {cause}", stale=True)
    first = min(named, key=error.message.index, default="")
    return _with_present_values(proposal, {first: error.details["present"]})


def stale_by_policy(
    approval: Approval, decision: PolicyDecision, identity: Identity
) -> ApprovalOutcome | None:
    """What the policy, as it is now, demands beyond what the approval gives or can give."""
    if decision.level == "approve" and approval.proposal.level == "confirm":
        message = "The policy has changed since this was asked for, and wants an approver for it."
        return ApprovalOutcome(1, "approver_missing", message, stale=True)
    given = approval.decision
    if given is None or given.how == "confirmation" or not identity.approvers:  # as without a policy file
        return None
    if given.by.casefold() in decision.excluded or not identity.lists_approver(given.by):
        message = f"The policy has changed, and does not let {given.by} approve this."
        return ApprovalOutcome(1, "approver_not_listed", message, stale=True)
    return None


def stale_by_denial(error: SpileError) -> ApprovalOutcome:
    return ApprovalOutcome(
        1, error.code, f"It is no longer allowed. {plain_reason(error.message)}", stale=True
    )


def _old_values(change: Change, names: Iterable[str]) -> dict[str, Any]:
    """A change's old values. A delete leaves out empty fields, so it has the other `names` as empty."""
    lists_whole_row = change.op == "delete" and change.fields
    empty = dict.fromkeys(names, "") if lists_whole_row else {}
    return {**empty, **{each.field: each.old for each in change.fields}}


def _with_present_values(proposal: Proposal, rows: Mapping[str, Mapping[str, Any]]) -> ApprovalOutcome:
    """Only fields whose old value the proposal tells get a present one, so nothing else comes into view."""
    present: dict[str, dict[str, Any]] = {}
    for change in (each for each in proposal.changes if each.target in rows):
        now = rows[change.target]
        filled = [name for name, value in now.items() if value not in (None, "")]
        for name, old in _old_values(change, filled).items():
            value = now.get(name, UNSET)
            if UNSET not in (old, value) and fingerprint(value) != fingerprint(old):
                present.setdefault(change.target, {})[name] = value
    return ApprovalOutcome(1, "conflict", _CHANGED, stale=True, present=present)
