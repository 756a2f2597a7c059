"""A proposal's changes as the steps that a person reads: rows by name, amounts in one form, causes marked."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from spile.core.plan import Change, FieldChange, SetTouch
from spile.core.row_facts import PlanFacts, RowFacts, SetFacts
from spile.gate.approvals.records import Approval, ProposalBackground
from spile.util import jsonio
from spile.util.text import shortened

ReadCheck = Callable[[SetTouch], bool]  # whether the viewer may see these fields

_MAX_DIGITS = 40  # of an amount that is written out, on either side of its point
_LEAST_RATIO = Decimal("0.001")
_MAX_VALUE_LENGTH = 80  # in a name, or in what a deleted part holds


class WrittenAmount(str):
    """A number as people read it, with its currency or unit."""

    __slots__ = ()


@dataclass(slots=True)
class ShownStep:
    """One change, with what a person needs to judge it."""

    number: int  # its place in the order of sending
    change: Change  # its amounts are `WrittenAmount`s
    entity_set: str
    name: str = ""  # of the row
    destroys: bool = False
    is_cause: bool = False  # a rule asks for the approval because of it, and not of every step
    cause_fields: Sequence[str] = ()
    ratios: dict[str, str] = field(default_factory=dict)  # by field: how much an amount rises or falls
    present: dict[str, Any] = field(default_factory=dict)  # by field, where that is not the old value
    parts: list["ShownStep"] = field(default_factory=list)  # the deletes that it cascades to
    holds: list[str] = field(default_factory=list)  # of such a part: a line for each row

    @property
    def is_notable(self) -> bool:
        return self.destroys or self.is_cause or bool(self.present)

    @property
    def main_fields(self) -> list[FieldChange]:
        """What it sets, with the causes of the approval first. Of a delete, the amounts that go."""
        fields = [
            each
            for each in self.change.fields
            if each.new is not UNSET or isinstance(each.old, WrittenAmount)
        ]
        return sorted(fields, key=lambda each: each.field not in self.cause_fields)


def shown_steps(approval: Approval, changes: Sequence[Change], may_read: ReadCheck) -> list[ShownStep]:
    """The steps in the order of sending. `changes` are the proposal's, as far as the viewer may see them."""
    proposal = approval.proposal
    background = proposal.background or ProposalBackground()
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
    kinds = (f"{op} {count}" + f" in {name}" * bool(name) for (op, name), count in counts.items())
    return f"{len(steps)} steps: {', '.join(kinds)}"


def _goes_with(change: Change, parent: Change) -> bool:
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
        self._sets, self._rows, self._may_read = facts.sets, facts.rows, may_read
        self._touches, self._causes, self._present = touches, causes, present
        self._deleted_parts = defaultdict(list)
        for target, row in self._rows.items():
            self._deleted_parts[row.deleted_with, row.entity_set].append(target)

    def steps(self, changes: Sequence[Change]) -> list[ShownStep]:
        steps: list[ShownStep] = []
        for change in changes:
            if steps and _goes_with(change, steps[-1].change):
                steps[-1].parts.append(self._part(change, steps[-1]))
            else:
                steps.append(self._step(change, len(steps) + 1))
        return steps

    def _step(self, change: Change, number: int) -> ShownStep:
        row = self._row(change.target)
        step = ShownStep(number, change, row.entity_set if self._touches else "")
        causes = [each for each in self._causes if _is_of(each, change, row)]
        asked = [name for each in causes for name in each.fields]
        step.cause_fields = [each.field for each in change.fields if _overlaps(each.field, asked)]
        step.is_cause = bool(step.cause_fields) or any(not each.fields for each in causes)
        step.destroys = change.op == "delete" or any(
            each.destructive and _is_of(each, change, row) for each in self._touches
        )
        own = () if change.op == "action" else change.fields  # an action's are its parameters
        before = self._values(change.system, row) | {
            each.field: each.old for each in own if each.old is not UNSET
        }
        after = before | {each.field: each.new for each in own if each.new is not UNSET}
        step.name = self._name(row, before) or self._name(row, after)
        if own:
            fields = tuple(self._field(step, row, each, before, after) for each in own)
            step.change = replace(change, fields=fields)
        return step

    def _part(self, change: Change, parent: ShownStep) -> ShownStep:
        """The delete of one part, or of all the parts in one set."""
        step = self._step(change, parent.number)
        parent.is_cause |= step.is_cause
        if group := self._deleted_parts.get((parent.change.target, change.target)):
            step.holds = [f"{each}: {self._contents(change.system, each)}" for each in group]
        elif contents := self._contents(change.system, change.target):
            step.holds = [contents]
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
        if isinstance(old, WrittenAmount) and isinstance(new, WrittenAmount):
            same_unit = old.partition(" ")[2] == new.partition(" ")[2]
            first, second = Decimal(str(field.old)), Decimal(str(field.new))
            if same_unit and first and first != second:
                step.ratios[name] = _percent((second - first) / abs(first))
        return FieldChange(name, old, new)

    def _amounts(
        self, system: str, row: RowFacts, name: str, pairs: Sequence[tuple[Any, Mapping[str, Any]]]
    ) -> list[Any]:
        """A field's values, each given with its row. Amounts all get the same number of decimals."""
        facts = self._sets.get(row.entity_set, SetFacts()).amounts.get(name)
        if facts is None:
            return [value for value, _ in pairs]
        numbers = [_number(value) for value, _ in pairs]
        decimals = max(facts.decimals, *(_decimals(each or Decimal()) for each in numbers))
        parent = self._row(row.parent)
        inherited = self._values(system, parent) if parent.entity_set == facts.unit_set else {}

        def written(number: Decimal, values: Mapping[str, Any]) -> WrittenAmount:
            unit = (values if facts.unit_set == row.entity_set else inherited).get(facts.unit_field)
            return WrittenAmount(f"{number:,.{decimals}f} {unit or ''}".rstrip())

        return [
            value if number is None else written(number, values)
            for number, (value, values) in zip(numbers, pairs, strict=True)
        ]

    def _contents(self, system: str, target: str) -> str:
        row = self._row(target)
        values, amounts = self._values(system, row), self._sets.get(row.entity_set, SetFacts()).amounts
        units = {each.unit_field for name, each in amounts.items() if name in values}
        return ", ".join(
            f"{name} {_brief(self._amounts(system, row, name, [(value, values)])[0])}"
            for name, value in values.items()
            if name not in units
        )

    def _name(self, row: RowFacts, values: Mapping[str, Any]) -> str:
        names = self._sets.get(row.entity_set, SetFacts()).name_fields
        return " ".join(_brief(values[each]) for each in names if values.get(each))

    def _row(self, target: str) -> RowFacts:
        return self._rows.get(target) or RowFacts(target.partition("(")[0])

    def _values(self, system: str, row: RowFacts) -> dict[str, Any]:
        return {
            name: value
            for name, value in row.values.items()
            if self._may_read(SetTouch(system, row.entity_set, "read", (name,)))
        }


def _is_of(touch: SetTouch, change: Change, row: RowFacts) -> bool:
    if (touch.service, touch.operation) != (change.system, change.op):
        return False
    return (
        change.target.rpartition("/")[2] == touch.name if touch.name else touch.entity_set == row.entity_set
    )


def _overlaps(path: str, others: Sequence[str]) -> bool:
    return any(f"{path}/".startswith(f"{each}/") or each.startswith(f"{path}/") for each in others)


def _percent(ratio: Decimal) -> str:
    """Never rounded to no change, nor to the loss of everything."""
    if abs(ratio) < _LEAST_RATIO:
        return f"{'up' if ratio > 0 else 'down'} under {_LEAST_RATIO:.1%}"
    ratio = max(ratio, _LEAST_RATIO - 1) if ratio > -1 else ratio
    return f"{ratio:+,.{int(abs(ratio) < 1)}%}".replace(".0%", "%")


def _number(value: Any) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except ArithmeticError:
        return None
    is_plain = number.is_finite() and abs(number.adjusted()) <= _MAX_DIGITS
    return number if is_plain else None


def _decimals(number: Decimal) -> int:
    return len(f"{number:f}".partition(".")[2].rstrip("0"))


def _brief(value: Any) -> str:
    return shortened(jsonio.as_text(value), _MAX_VALUE_LENGTH)
