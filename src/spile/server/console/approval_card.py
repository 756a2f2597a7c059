"""An approval as one viewer is shown it, in a row of the list or on its own page."""

from collections.abc import Sequence
from dataclasses import dataclass

from spile.gate.approvals.records import Approval
from spile.gate.approvals.shown_steps import ShownStep, count_steps, notable_first, steps_of_approval
from spile.gate.approvals.status import ApprovalStatus
from spile.server.console.access import caller_read_check, decider_read_check, readable_changes
from spile.server.console.request import ConsoleRequest

_MAX_APPROVERS_NAMED = 3
_MAX_OPEN_ORDINARY_STEPS = 3


@dataclass(frozen=True, slots=True)
class ApprovalCard:
    """An approval with its status, and its steps without the values that the viewer may not read."""

    approval: Approval
    status: ApprovalStatus
    steps: Sequence[ShownStep]  # the notable ones first, except in a mass change
    deciders: str  # who can approve or confirm it, in words

    @property
    def summary(self) -> str:
        """The count of its steps, if it has several. A mass change brings its own."""
        return count_steps(self.steps) if len(self.steps) > 1 and not self.approval.proposal.has_list else ""

    @property
    def notable_steps(self) -> list[ShownStep]:
        return [each for each in self.steps if each.is_notable]

    @property
    def collapsed_steps(self) -> Sequence[ShownStep]:
        """The ordinary steps of a long batch, which follow the notable ones and are shown on request."""
        notable = len(self.notable_steps)
        others = self.steps[notable:]
        return others if self.summary and notable and len(others) > _MAX_OPEN_ORDINARY_STEPS else ()

    @property
    def collapsed_fields(self) -> list[str]:
        """The names of the fields in the collapsed steps, each once."""
        return list(dict.fromkeys(each.field for step in self.collapsed_steps for each in step.change.fields))


async def cards_of(request: ConsoleRequest, approvals: Sequence[Approval]) -> list[ApprovalCard]:
    user, statuses = request.user, await request.gate.approvals.statuses(approvals)
    as_decider, as_caller = decider_read_check(request, user.reader), caller_read_check(request)

    def card(approval: Approval) -> ApprovalCard:
        proposal = approval.proposal
        may_read = as_decider if user.is_operator or request.may_approve(proposal) else as_caller
        facts = proposal.background.facts
        changes = readable_changes(request, proposal.base, proposal.changes, facts, may_read)
        steps = steps_of_approval(approval, changes, may_read)
        eligible = [name for name in request.identity.approvers if name.casefold() not in proposal.excluded]
        return ApprovalCard(
            approval,
            statuses[approval.id],
            steps if proposal.has_list else notable_first(steps),
            proposal.user if proposal.level == "confirm" else _one_of(eligible),
        )

    return [card(each) for each in approvals]


def _one_of(approvers: Sequence[str]) -> str:
    if len(approvers) > _MAX_APPROVERS_NAMED:
        return f"One of {len(approvers)} approvers"
    return " or ".join(approvers) or "An approver, but the policy lists none who may"
