"""A proposal as plain text for the person who decides. It shows the plan, never the agent's account of it."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import UNSET

from spile.core.plan import Change, FieldChange
from spile.gate.approvals.amount_text import AmountText
from spile.gate.approvals.records import Approval
from spile.gate.approvals.shown_steps import (
    ReadCheck,
    ShownStep,
    count_steps,
    notable_first,
    steps_of_approval,
)
from spile.gate.policy.decision import plain_reason
from spile.util import jsonio
from spile.util.text import local_time

_MAX_PROMPT_LENGTH = 6_000


def proposal_lines(
    approval: Approval,
    may_read: ReadCheck,
    rejections: Sequence[Approval] = (),
    changes: Sequence[Change] | None = None,
) -> list[str]:
    """The proposal as lines without control characters, so that business text can add no line of its own.

    `rejections` are of the same call, and `changes` those that the reader may see, if not all.
    """
    proposal = approval.proposal
    lines = [f"{proposal.user} wants to run {proposal.tool}. {plain_reason(proposal.reason)}"]
    lines.extend(
        f"System {name}{' (PRODUCTION)' if name in proposal.production else ''}: {label}"
        for name, label in proposal.system_labels.items()
    )
    lines.extend(map(rejection_text, rejections))
    steps = steps_of_approval(approval, proposal.changes if changes is None else changes, may_read)
    if len(steps) > 1 and not proposal.has_list:
        lines.extend(_batch_lines(steps))
    else:
        lines.extend(line for step in steps for line in _step_lines(step))
    if not proposal.changes:
        lines.extend(f"  {name}: {jsonio.to_text(value)}" for name, value in proposal.arguments.items())
    if proposal.has_list:
        lines.append(
            f"This is a summary. `spile approvals show {proposal.id} --all` or the console lists every row."
        )
    if proposal.irreversible:
        lines.append("This cannot be undone.")
    return [escape_unprintable(line) for line in lines]


def confirmation_prompt(
    approval: Approval, may_read: ReadCheck, rejections: Sequence[Approval], changes: Sequence[Change]
) -> str | None:
    """The text that asks for confirmation. Where it is too long, it leaves out the facts on the rows.

    None if it is still too long for a prompt: no one is asked to confirm what they see only part of.
    """
    for check in may_read, lambda touch: False:
        text = "\n".join([*proposal_lines(approval, check, rejections, changes), f"Approval {approval.id}"])
        if len(text) <= _MAX_PROMPT_LENGTH:
            return text
    return None


def rejection_text(earlier: Approval) -> str:
    rejection = earlier.rejection
    assert rejection is not None
    said = f' The reason was "{rejection.note}".' if rejection.note else ""
    return f"{rejection.by} rejected the same call before, at {local_time(rejection.time)}.{said}"


def change_lines(change: Change) -> Iterator[str]:
    return _step_lines(ShownStep(0, change, ""))


def _batch_lines(steps: list[ShownStep]) -> Iterator[str]:
    """The count of the steps, and then each, the notable ones first."""
    yield f"{count_steps(steps)}."
    reordered = notable_first(steps)
    for step in reordered:
        marks = {"needs the approval": step.is_cause, "destroys data": step.destroys}
        remarks = [text for text, applies in marks.items() if applies]
        if remarks or reordered != steps:
            yield ", ".join([f"Step {step.number}", *remarks]) + ":"
        yield from _step_lines(step)


def _step_lines(step: ShownStep) -> Iterator[str]:
    change = step.change
    yield f"{change.op} {change.target} in {change.system}"
    if step.name and not step.contents:
        yield f"  Row: {step.name}"
    for each in change.fields:
        ratio = f" ({step.ratios[each.field]})" if each.field in step.ratios else ""
        now = f"; it is now {_text(step.present[each.field])}" if each.field in step.present else ""
        yield f"  {each.field}: {_old_and_new(each)}{ratio}{now}"
    if change.diff:
        yield from (
            f"  {line}".removesuffix("\r").expandtabs() for line in change.diff.rstrip("\n").split("\n")
        )
    if change.note:
        yield f"  Note: {change.note}"
    yield from (f"  Holds: {each}" for each in step.contents)
    for part in step.parts:
        yield from _step_lines(part)


def _old_and_new(field: FieldChange) -> str:
    if field.old is UNSET:
        return "(not shown)" if field.new is UNSET else _text(field.new)
    return f"{_text(field.old)} -> {'(removed)' if field.new is UNSET else _text(field.new)}"


def _text(value: Any) -> str:
    return value if isinstance(value, AmountText) else jsonio.to_text(value)


def escape_unprintable(line: str) -> str:
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in line)
