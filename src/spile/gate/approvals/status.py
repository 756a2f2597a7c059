"""What has become of an approval. The console, the command line and the agent are all told from here."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from spile.gate.approvals.records import OPEN_STATES, Approval
from spile.gate.change_status import STOPPED_LABEL, ChangeStatus, state_label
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
    "running": state_label("running"),
    "repeated": "Not sent twice",
    "stopped": STOPPED_LABEL,
    "unknown": state_label("unknown"),
}
_ENDINGS: dict[StatusName, str] = {
    "ran": "It ran.",
    "running": "It has begun, and has not finished.",
    "incomplete": "It ran, but not all of it took effect.",
    "failed": "It failed.",
    "stopped": "It was stopped, since a call that it made needs an approval of its own.",
    "unknown": "It was sent, and whether it took effect is not known.",
}
_NAME_BY_ERROR_CODE: dict[str, StatusName] = {
    "": "ran",
    "outcome_unknown": "unknown",
    "approval_required": "stopped",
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
    """The status of an approval. `change` is the newest write that ran under it or its grant."""
    if change:
        name, events = _after_write(change.status)
    elif approval.state == "used":
        name, events = _after_other_call(approval)
    else:
        name, events = _unused(approval)
    label = _LABELS.get(name, name.capitalize())
    if taken_back := approval.revocation:
        if name == "rejected":
            label, verb = "Taken back", "took the approval back"
        else:
            label, verb = f"{label}, grant ended", "ended the grant"
        events += f" {taken_back.by} {verb} at {local_time(taken_back.time)}. {taken_back.note}"
    elif approval.grants_until:
        label += ", grant lasts"
    can_run = name in OPEN_STATES and approval.proposal.systems is not None
    if name in OPEN_STATES and not can_run:
        label = "Cannot run"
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
    elif name in OPEN_STATES and not can_run:
        yield "An older Spile stored it without its system, so it cannot run. The call must be made anew."
    elif name == "approved" and proposal.background.is_undo:
        yield f"It runs when {proposal.user} finishes the undo."
    elif name == "approved":
        yield f"It runs when the agent calls {COMPLETE_APPROVAL}."
    if (until := approval.grants_until) and proposal.systems is not None:
        yield f"These objects can be activated without asking until {local_time(until)}."


def _after_write(change: ChangeStatus) -> tuple[StatusName, str]:
    if change.needed_approval:
        return _ending("stopped")
    has_changed_since = change.state != change.outcome or change.needs_activating
    name: StatusName = "ran" if change.outcome == "done" else change.outcome
    return _ending(name, change.failure, change.explanation if has_changed_since else "")


def _after_other_call(approval: Approval) -> tuple[StatusName, str]:
    """The end of a read, of an extension, or of a write that was stopped before it was journalled."""
    outcome = approval.outcome
    if outcome is None:
        return "used", ""
    if outcome.repeats:
        return "repeated", f"It repeats change {outcome.repeats}, so nothing was sent."
    return _ending(_NAME_BY_ERROR_CODE.get(outcome.code, "failed"), outcome.message)


def _ending(name: StatusName, *reasons: str) -> tuple[StatusName, str]:
    return name, " ".join([_ENDINGS[name], *filter(None, reasons)])


def _unused(approval: Approval) -> tuple[StatusName, str]:
    outcome = approval.outcome
    if outcome is None or not approval.is_open:
        return approval.state, ""
    if not outcome.stale:
        return approval.state, f"An attempt to run it was stopped, and nothing was done. {outcome.message}"
    if approval.grants_until:  # which covers whatever the source is by now
        return approval.state, ""
    return "stale", f"{outcome.message} Nothing was done."
