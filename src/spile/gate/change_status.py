"""What has become of a change, derived from how it ended and from the undos that followed it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from spile.core.plan import InactiveSource

# How a write ended. It stays `running` if its process died, which says no more than `unknown`.
WriteOutcome = Literal["running", "done", "incomplete", "failed", "unknown"]
ChangeState = Literal[WriteOutcome, "undone", "partly_undone", "undo_unknown", "in_force"]

STOPPED_LABEL = "Stopped for approval"

_UNCERTAIN: tuple[ChangeState, ...] = ("running", "unknown", "undo_unknown")
_NOT_IN_FORCE: tuple[ChangeState, ...] = ("failed", "undone", "unknown")
# Each state's label and explanation.
_WORDS: dict[ChangeState, tuple[str, str]] = {
    "running": ("Not finished", "It is still running, or Spile was stopped before it ended."),
    "done": ("Done", ""),
    "incomplete": ("Incomplete", "Only a part of it was written."),
    "failed": ("Failed", "It failed, so there is nothing to undo."),
    "unknown": ("Outcome unknown", "It was sent, and it is not known whether it was written."),
    "undone": ("Undone", "This change has been undone."),
    "partly_undone": ("Partly undone", "A part of it has been undone, and the rest is in force."),
    "undo_unknown": (
        "Undo not confirmed",
        "Its undo, or the undo of that, has not ended or has no known outcome.",
    ),
    "in_force": ("In force", "Its undo has been undone, so this change is in force again."),
}


def state_label(state: ChangeState) -> str:
    return _WORDS[state][0]


def inactive_names(sources: Iterable[InactiveSource]) -> str:
    return ", ".join(dict.fromkeys(each.name for each in sources))


@dataclass(frozen=True, slots=True)
class ChangeStatus:
    """What has become of one change. Its `state` and `inactive` take all later undos into account."""

    id: str
    outcome: WriteOutcome
    state: ChangeState
    failure: str = ""  # the error that it ended with
    inactive: Sequence[InactiveSource] = ()  # what must be activated for `state` to hold for running code
    needed_approval: bool = False  # it failed only because a call that it made must be approved first
    undos: Sequence["ChangeStatus"] = ()  # oldest first, with those that failed

    def after(self, undos: Sequence["ChangeStatus"], *, was_undone: bool) -> "ChangeStatus":
        """The status after these undos. `was_undone` says that they once reversed all of the change."""
        sent = [each for each in undos if each.state != "failed"]
        # An undo checks the data first, so a later one settles the doubt about an earlier one.
        counted = [each for each in sent[:-1] if each.state not in _UNCERTAIN] + sent[-1:]
        states = {each.state for each in counted}  # of the undos: `undone` means that one was reversed
        state: ChangeState
        if not states:
            state = "undone" if was_undone else self.outcome
        elif states == {"undone"}:
            state = "incomplete" if self.outcome == "incomplete" else "in_force"
        elif states.intersection(_UNCERTAIN):
            state = "undo_unknown"
        elif was_undone and states.isdisjoint(("undone", "partly_undone")):
            state = "undone"
        else:
            state = "partly_undone"
        own = () if self.outcome == "failed" else self.inactive
        inactive = [source for each in counted for source in each.inactive] if counted else own
        return replace(self, state=state, inactive=inactive, undos=undos)

    @property
    def can_be_undone(self) -> bool:
        """Whether any of it may be left to reverse."""
        return self.state not in ("undone", "failed")

    @property
    def redone_by(self) -> str:
        """The id of the change that brought this one back, if that still stands."""
        redos = [each.id for undo in self.undos for each in undo.undos if each.state not in _NOT_IN_FORCE]
        return redos[-1] if redos else ""

    @property
    def needs_activating(self) -> bool:
        return bool(self.inactive) and self.state in ("done", "undone", "in_force")

    @property
    def label(self) -> str:
        if self.needed_approval and self.state == "failed":
            return STOPPED_LABEL
        return "Written as inactive; needs activating" if self.needs_activating else state_label(self.state)

    @property
    def explanation(self) -> str:
        """The state in sentences; empty for a change that is simply done."""
        if self.needed_approval and self.state == "failed":
            return "It needed an approval, so nothing was written."
        if not self.needs_activating:
            return _WORDS[self.state][1]
        what = {"undone": "Its undo", "in_force": "The undo of its undo"}.get(self.state, "This undo")
        names = inactive_names(self.inactive)
        return f"{what} was written as inactive, and takes effect only when {names} is activated."
