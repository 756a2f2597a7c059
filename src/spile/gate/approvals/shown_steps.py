"""The steps of an approval or a change as a person reads them, with rows named and causes marked."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from spile.core.plan import Change, FieldChange, SetTouch
from spile.core.row_facts import PlanFacts, RowFacts, SetFacts
from spile.gate.approvals.amount_text import AmountText, amount_texts, percent_change
from spile.gate.approvals.records import Approval
from spile.util import jsonio
from spile.util.text import shortened

ReadCheck = Callable[[SetTouch], bool]  # whether the viewer may see these fields

_MAX_VALUE_LENGTH = 80  # in a name, or in what a deleted part holds


@dataclass(slots=True)
class ShownStep:
    """One change, with what a person needs to judge it."""

    number: int  # its place in the order of sending
    change: Change  # its amounts are `AmountText`s
    entity_set: str
    name: str = ""  # of the row
    destroys: bool = False
    is_cause: bool = False  # a rule asks for the approval because of it, and not of every step
    cause_fields: Sequence[str] = ()
    ratios: dict[str, str] = field(default_factory=dict)  # by field: how much an amount rises or falls
    present: dict[str, Any] = field(default_factory=dict)  # by field, where that is not the old value
    parts: list["ShownStep"] = field(default_factory=list)  # the deletes that it cascades to
    contents: list[str] = field(default_factory=list)  # of such a part: a line for each row

    @property
    def is_notable(self) -> bool:
        return self.destroys or self.is_cause or bool(self.present)

    @property
    def is_one_row(self) -> bool:
        """Whether a part stands for one row, and not for a group of rows that its note describes."""
        return self.change.note.startswith("Goes with")

    @property
    def total_unit(self) -> str:
        """The currency or unit of a mass change's total; empty for other steps."""
        return self.change.note.removeprefix("In ").strip(".") if self.change.op == "total" else ""

    @property
    def main_fields(self) -> list[FieldChange]:
        """What it sets, with the causes of the approval first. Of a delete, the amounts that go."""
        fields = [
            each for each in self.change.fields if each.new is not UNSET or isinstance(each.old, AmountText)
        ]
        return sorted(fields, key=lambda each: each.field not in self.cause_fields)


def steps_of_approval(approval: Approval, changes: Sequence[Change], may_read: ReadCheck) -> list[ShownStep]:
    """The steps in the order of sending. `changes` are the proposal's, as far as the viewer may see them."""
    proposal = approval.proposal
    background = proposal.background
    touches = [each for each in proposal.touches if isinstance(each, SetTouch)]
    present = approval.outcome.present if approval.outcome else {}
    steps = _StepBuilder(background.facts, may_read, touches, background.causes, present).steps(changes)
    # A mass change's heading and totals are named after their set, and are no steps of their own.
    own = (each for each in steps if not (proposal.has_list and each.change.target == each.entity_set))
    if all(each.is_cause for each in own):
        for each in steps:
            each.is_cause = False
    return steps


def steps_of_change(changes: Sequence[Change], facts: PlanFacts, may_read: ReadCheck) -> list[ShownStep]:
    """The steps of a journalled write, or of its undo."""
    return _StepBuilder(facts, may_read, (), (), {}).steps(changes)


def notable_first(steps: Sequence[ShownStep]) -> list[ShownStep]:
    return sorted(steps, key=lambda each: (not each.is_cause, not each.destroys, not each.is_notable))


def count_steps(steps: Sequence[ShownStep]) -> str:
    """Such as `50 steps: delete 1 in Orders, update 49 in Customers`, with the deletes first."""
    counts = Counter(
        (each.change.op, each.entity_set) for each in sorted(steps, key=lambda each: not each.destroys)
    )
    kinds = (f"{op} {count} in {name}" if name else f"{op} {count}" for (op, name), count in counts.items())
    return f"{len(steps)} steps: {', '.join(kinds)}"


def _is_cascade_of(change: Change, parent: Change) -> bool:
    """Whether the parent's delete also deletes this. Only the note, which an approval covers, says so."""
    return change.op == parent.op == "delete" and change.note.endswith(f" with {parent.target}.")


class _StepBuilder:
    """The builder of one viewer's steps. Every fact passes `_values`, which drops what they may not read."""

    def __init__(
        self,
        facts: PlanFacts,
        may_read: ReadCheck,
        touches: Sequence[SetTouch],
        causes: Sequence[SetTouch],
        present: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self._facts, self._may_read = facts, may_read
        self._touches, self._causes, self._present = touches, causes, present
        self._deleted_parts = defaultdict(list)
        for target, row in facts.rows.items():
            self._deleted_parts[row.deleted_with, row.entity_set].append(target)

    def steps(self, changes: Sequence[Change]) -> list[ShownStep]:
        steps: list[ShownStep] = []
        for change in changes:
            if steps and _is_cascade_of(change, steps[-1].change):
                steps[-1].parts.append(self._part(change, steps[-1]))
            else:
                steps.append(self._step(change, len(steps) + 1))
        return steps

    def _step(self, change: Change, number: int) -> ShownStep:
        row = self._facts.row(change.target)
        step = ShownStep(number, change, row.entity_set if self._touches else "")
        causes = [each for each in self._causes if _is_touch_of(each, change, row)]
        asked = [name for each in causes for name in each.fields]
        step.cause_fields = [each.field for each in change.fields if _overlaps(each.field, asked)]
        step.is_cause = bool(step.cause_fields) or any(not each.fields for each in causes)
        step.destroys = change.op == "delete" or any(
            each.destructive and _is_touch_of(each, change, row) for each in self._touches
        )
        own = () if change.op == "action" else change.fields  # an action's are its parameters
        before = self._values(change.system, row) | {
            each.field: each.old for each in own if each.old is not UNSET
        }
        after = before | {each.field: each.new for each in own if each.new is not UNSET}
        step.name = self._name(row, before) or self._name(row, after)
        if own:
            shown = (*own, *self._filled_since(change, row))
            fields = tuple(self._field(step, row, each, before, after) for each in shown)
            step.change = replace(change, fields=fields)
        return step

    def _filled_since(self, change: Change, row: RowFacts) -> list[FieldChange]:
        """The fields that a delete left out as empty, and that have a value now."""
        listed = {each.field for each in change.fields}
        return [
            FieldChange(name, "")
            for name in (self._present.get(change.target, ()) if change.op == "delete" else ())
            if name not in listed and self._may_read(SetTouch(change.system, row.entity_set, "read", (name,)))
        ]

    def _part(self, change: Change, parent: ShownStep) -> ShownStep:
        """The delete of one part, or of all the parts in one set."""
        step = self._step(change, parent.number)
        parent.is_cause |= step.is_cause
        if group := self._deleted_parts.get((parent.change.target, change.target)):
            step.contents = [f"{each}: {self._contents(change.system, each)}" for each in group]
        elif contents := self._contents(change.system, change.target):
            step.contents = [contents]
        return step

    def _field(
        self,
        step: ShownStep,
        row: RowFacts,
        field: FieldChange,
        before: Mapping[str, Any],
        after: Mapping[str, Any],
    ) -> FieldChange:
        name, system = field.field, step.change.system
        now = self._present.get(step.change.target, {})
        present = UNSET if field.old is UNSET else now.get(name, UNSET)
        pairs = (field.old, before), (field.new, after), (present, {**before, **now})
        old, new, present = self._amounts(system, row, name, pairs)
        if present is not UNSET:
            step.present[name] = present
        if ratio := percent_change(old, new):
            step.ratios[name] = ratio
        return FieldChange(name, old, new)

    def _amounts(
        self, system: str, row: RowFacts, name: str, pairs: Sequence[tuple[Any, Mapping[str, Any]]]
    ) -> list[Any]:
        """A field's values, as `AmountText`s if it is an amount. Each comes paired with its whole row."""
        amount = self._facts.sets.get(row.entity_set, SetFacts()).amounts.get(name)
        if amount is None:
            return [value for value, _ in pairs]
        parent = self._facts.row(row.parent)
        inherited = self._values(system, parent) if parent.entity_set == amount.unit_set else {}
        has_own_unit = amount.unit_set == row.entity_set
        with_units = [
            (value, (values if has_own_unit else inherited).get(amount.unit_field)) for value, values in pairs
        ]
        return amount_texts(with_units, amount.decimals)

    def _contents(self, system: str, target: str) -> str:
        row = self._facts.row(target)
        values, amounts = self._values(system, row), self._facts.sets.get(row.entity_set, SetFacts()).amounts
        units = {each.unit_field for name, each in amounts.items() if name in values}
        return ", ".join(
            f"{name} {_brief(self._amounts(system, row, name, [(value, values)])[0])}"
            for name, value in values.items()
            if name not in units
        )

    def _name(self, row: RowFacts, values: Mapping[str, Any]) -> str:
        names = self._facts.sets.get(row.entity_set, SetFacts()).name_fields
        return " ".join(_brief(values[each]) for each in names if values.get(each))

    def _values(self, system: str, row: RowFacts) -> dict[str, Any]:
        return {
            name: value
            for name, value in row.values.items()
            if self._may_read(SetTouch(system, row.entity_set, "read", (name,)))
        }


def _is_touch_of(touch: SetTouch, change: Change, row: RowFacts) -> bool:
    """Whether the touch is the one that this change makes."""
    if (touch.service, touch.operation) != (change.system, change.op):
        return False
    return (
        change.target.rpartition("/")[2] == touch.name if touch.name else touch.entity_set == row.entity_set
    )


def _overlaps(path: str, others: Sequence[str]) -> bool:
    return any(f"{path}/".startswith(f"{each}/") or each.startswith(f"{path}/") for each in others)


def _brief(value: Any) -> str:
    return shortened(jsonio.as_text(value), _MAX_VALUE_LENGTH)
