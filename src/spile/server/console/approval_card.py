"""An approval as one viewer is shown it, in a row of the list or on its own page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from msgspec import UNSET

from spile.core.caller import Caller
from spile.gate.approvals.records import Approval, ProposalBackground
from spile.gate.approvals.status import ApprovalStatus
from spile.gate.approvals.steps import ShownStep, WrittenAmount, count_steps, notable_first, shown_steps
from spile.server.console.pages.changes import readable_changes
from spile.server.console.request import ConsoleRequest
from spile.util import jsonio
from spile.util.text import without_accents

_MAX_APPROVERS_NAMED = 3


@dataclass(frozen=True, slots=True)
class ApprovalCard:
    """An approval with its status, and its steps without the values that the viewer may not read."""

    approval: Approval
    status: ApprovalStatus
    steps: Sequence[ShownStep]  # the notable ones first, except in a mass change
    deciders: str

    @property
    def summary(self) -> str:
        """The count of its steps, if it has several. A mass change brings its own."""
        return count_steps(self.steps) if self.steps[1:] and not self.approval.proposal.has_list else ""

    def matches(self, query: str) -> bool:
        """Whether each word occurs in what the viewer is shown, so that a search tells of nothing else."""
        text = _folded("\n".join(self._texts()))
        return all(word in text for word in _folded(query).split())

    def _texts(self) -> Iterator[str]:
        proposal, decision = self.approval.proposal, self.approval.decision
        yield from (proposal.id, proposal.user, proposal.tool, self.status.label, self.status.change_id)
        yield from (*proposal.system_labels, "production" * bool(proposal.production))
        yield decision.by if decision else self.deciders
        if not self.steps:
            yield jsonio.to_text(proposal.arguments)
        for step in (each for top in self.steps for each in (top, *top.parts)):
            change = step.change
            yield from (change.op, change.system, change.target, step.name, change.note, change.diff)
            yield from step.holds
            for field in change.fields:
                yield field.field
                for value in (each for each in (field.old, field.new) if each is not UNSET):
                    is_amount = isinstance(value, WrittenAmount)
                    yield f"{value} {value.replace(',', '')}" if is_amount else jsonio.as_text(value)


async def cards_of(request: ConsoleRequest, approvals: Sequence[Approval]) -> list[ApprovalCard]:
    user, gate, identity = request.user, request.gate, request.identity
    statuses = await gate.approvals.statuses(approvals)
    # Whoever decides needs no rule that allows them to read; one that forbids it still holds.
    as_decider = cache(partial(gate.may_show, Caller(user.approver) if user.approver else user.caller))
    as_caller = cache(partial(gate.may_read, user.caller))

    def card(approval: Approval) -> ApprovalCard:
        proposal = approval.proposal
        may_read = as_decider if user.is_operator or user.may_approve(proposal, identity) else as_caller
        facts = (proposal.background or ProposalBackground()).facts
        changes = readable_changes(request, proposal.base, proposal.changes, facts, may_read)
        steps = shown_steps(approval, changes, may_read)
        eligible = [name for name in identity.approvers if name.casefold() not in proposal.excluded]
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


def _folded(text: str) -> str:
    return (text if text.isascii() else without_accents(text)).casefold()
