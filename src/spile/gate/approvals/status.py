"""What has become of an approval. The console, the command line and the agent are all told from here."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from spile.gate.approvals.records import Approval
from spile.gate.journal import JournalEntry
from spile.gate.request import COMPLETE_APPROVAL
from spile.util.text import local_time

StatusName = Literal[
    "pending",
    "approved",
    "stale",
    "rejected",
    "expired",
    "running",
    "ran",
    "repeated",
    "incomplete",
    "failed",
    "stopped",
    "unknown",
    "used",  # with no record of how its call ended
]

_LABELS = {
    "pending": "Waiting",
    "running": "Not finished",
    "repeated": "Not sent twice",
    "stopped": "Stopped for approval",
    "unknown": "Outcome unknown",
}
_ENDINGS: dict[StatusName, str] = {
    "ran": "It ran.",
    "running": "It has begun, and has not finished.",
    "incomplete": "It ran, but not all of it took effect.",
    "failed": "It failed.",
    "stopped": "It was stopped, since a call that it made needs an approval of its own.",
    "unknown": "It was sent, and whether it took effect is not known.",
}


@dataclass(frozen=True, slots=True)
class ApprovalStatus:
    """An approval's state, taken from its decision and from what its call then did."""

    name: StatusName
    label: str
    events: str = ""  # what has happened apart from the decision, in sentences
    outlook: str = ""  # what can still happen
    change_id: str = ""  # of the write that it let run
    can_run: bool = False  # once it is approved


def status_of(approval: Approval, change: JournalEntry | None) -> ApprovalStatus:
    """`change` is the newest write that ran under the approval or its grant."""
    name, events = _ending(approval, change) or _unused(approval)
    label = _LABELS.get(name, name.capitalize())
    if taken_back := approval.revocation:
        if name == "rejected":
            label, verb = "Taken back", "took the approval back"
        else:
            label, verb = f"{label}, grant ended", "ended the grant"
        events += f" {taken_back.by} {verb} at {local_time(taken_back.time)}. {taken_back.note}"
    elif approval.grants_until:
        label += ", grant lasts"
    can_run = name in ("pending", "approved") and approval.proposal.systems is not None
    outlook = " ".join(_outlook(approval, name, can_run))
    return ApprovalStatus(name, label, events.strip(), outlook, change.id if change else "", can_run)


def _outlook(approval: Approval, name: StatusName, can_run: bool) -> Iterator[str]:
    proposal = approval.proposal
    if name == "expired":
        yield "It was not run in time." if approval.decision else "No one settled it in time."
    elif name == "stale":
        yield "The call must be made anew."
    elif name == "used":
        yield "It was used, and there is no record of how its call ended."
    elif name in ("pending", "approved") and not can_run:
        yield "An older Spile stored it without its system, so it cannot run. The call must be made anew."
    elif name == "approved" and proposal.base == "undo_change":
        yield f"It runs when {proposal.user} finishes the undo."
    elif name == "approved":
        yield f"It runs when the agent calls {COMPLETE_APPROVAL}."
    if (until := approval.grants_until) and proposal.systems is not None:
        yield f"These objects can be activated without asking until {local_time(until)}."


def _ending(approval: Approval, change: JournalEntry | None) -> tuple[StatusName, str] | None:
    """How its call ended, if that has run."""
    outcome, name = approval.outcome, "ran"
    if change:
        name = "ran" if change.status.outcome == "done" else change.status.outcome
        reason = change.status.failure
        if change.status.needed_approval:
            name, reason = "stopped", ""
        elif change.state != change.status.outcome or change.status.needs_activating:
            reason = f"{reason} {change.status.explanation}".strip()
    elif approval.state != "used":
        return None
    elif outcome is None:
        return "used", ""
    elif outcome.repeats:
        return "repeated", f"It repeats change {outcome.repeats}, so nothing was sent."
    else:  # a read, an extension, or a write that was stopped before it was journalled
        name = {"": "ran", "outcome_unknown": "unknown", "approval_required": "stopped"}.get(
            outcome.code, "failed"
        )
        reason = outcome.message
    return next((each, f"{text} {reason}".strip()) for each, text in _ENDINGS.items() if each == name)


def _unused(approval: Approval) -> tuple[StatusName, str]:
    outcome = approval.outcome
    if outcome is None or approval.state not in ("pending", "approved"):
        return approval.state, ""
    if not outcome.stale:
        return approval.state, f"An attempt to run it was stopped, and nothing was done. {outcome.message}"
    if approval.grants_until:  # which covers whatever the source is by now
        return approval.state, ""
    return "stale", f"{outcome.message} Nothing was done."
