"""The summary of a list of changes: counts, fields, totals, the largest changes and a few rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from decimal import MAX_PREC, Decimal, localcontext
from typing import Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from spile.core.plan import Change, FieldChange, SetTouch
from spile.odata.bulk.attempt import RowAttempt
from spile.odata.bulk.records import ChangeList
from spile.odata.paths import Scope
from spile.odata.write.context import WriteContext
from spile.odata.write.edits import RowEdit
from spile.odata.write.planner import describe_step
from spile.odata.write.reporting import merge_touches
from spile.odata.write.row_facts import FactsCollector
from spile.odata.write.rows import number_fields
from spile.util import jsonio
from spile.util.text import shortened

_SAMPLE_ROWS = 3
_LARGEST = 2  # by amount, and as many by ratio
_MAX_TOTALS = 8
_MAX_FIELDS = 6
_MAX_FIELD_NAMES = 30
_MAX_VALUE_LENGTH = 60


class _Difference(NamedTuple):
    old: Decimal
    new: Decimal
    change: Change


class ListSummary:
    """The collector of what planned rows will do. It fills in a list's touches, changes and summary."""

    def __init__(self, context: WriteContext, listed: ChangeList, for_caller: bool) -> None:
        """With `for_caller`, it holds no old value that the caller may not read."""
        self._context, self._listed, self._for_caller = context, listed, for_caller
        self._touches: dict[SetTouch, None] = {}
        self._fields: Counter[str] = Counter()
        self._children: Counter[str] = Counter()
        self._totals: defaultdict[tuple[str, str, str], list[Decimal]] = defaultdict(lambda: [Decimal()] * 2)
        self._differences: list[_Difference] = []
        self._samples: list[Change] = []
        self._no_undo: Counter[str] = Counter()
        self._amounts: dict[str, list[str]] = {}
        self._count = 0
        self._facts = FactsCollector(context, listed.facts)

    def add_touches(self, touches: list[SetTouch]) -> None:
        self._touches.update(dict.fromkeys(touches))

    def add(self, attempt: RowAttempt) -> None:
        step = attempt.step
        changes = describe_step(step, self._for_caller)
        self._count += 1
        self._listed.changes += changes
        if not self._for_caller:
            self._facts.add(step)
        self.add_touches(step.touches())
        if self._count <= _SAMPLE_ROWS:
            self._samples.append(_brief(changes[0]))
        if reason := step.why_not_undoable():
            self._no_undo[reason] += 1
        if changes[0].op != "delete":
            self._fields.update(each.field for each in changes[0].fields)
        if target := attempt.target:
            for edit in target.walk():
                self._children[edit.scope.entity_set.name] += edit is not target
                self._add_amounts(edit)

    def _add_amounts(self, edit: RowEdit) -> None:
        context, scope = self._context, edit.scope
        before = edit.before.values if edit.before else {}
        after = {} if edit.op == "delete" else before | edit.values
        for name in self._amounts_of(scope):
            if edit.op == "update" and name not in edit.values:
                continue
            unit = scope.type.properties[name].unit
            old, new = _number(before.get(name)), _number(after.get(name))
            for side, (number, values) in enumerate(((old, before), (new, after))):
                if number is not None:
                    with localcontext(prec=MAX_PREC):
                        self._totals[scope.entity_set.name, name, str(values.get(unit) or "")][side] += number
            if old is not None and new is not None:
                field = FieldChange(name, before[name], after[name])
                change = Change(edit.op, context.service_name, context.label(scope, edit.key), (field,))
                self._differences.append(_Difference(old, new, change))

    def _amounts_of(self, scope: Scope) -> list[str]:
        """The numbers that can be added up, and that the caller may read with their unit."""
        context, name = self._context, scope.entity_set.name
        if name not in self._amounts:
            visible = context.visible_scope(scope) or scope
            self._amounts[name] = [
                each.name
                for each in number_fields(visible)
                if (not each.unit or each.unit in visible.type.properties)
                and context.may_read(
                    SetTouch(context.service_name, name, "read", (*filter(None, (each.name, each.unit)),))
                )
            ]
        return self._amounts[name]

    def finish(self, notes: list[str]) -> None:
        """Complete the list. `notes` go into the first entry of its summary."""
        listed, counts = self._listed, Counter(row.outcome for row in self._listed.rows)
        listed.touches = merge_touches(self._touches)
        facts = [f"{_rows(self._count)} will be {listed.op}d."]
        if listed.action:
            facts = [f"{listed.action} will run for {_rows(self._count)}."]
        elif listed.undoes:
            facts = [f"{_rows(self._count)} of change {listed.undoes} will be reversed."]
        facts += [f"With them: {_rows(count)} of {name}." for name, count in self._children.items() if count]
        if counts["unchanged"]:
            facts.append(f"Unchanged: {counts['unchanged']}.")
        if counts["conflict"]:
            facts.append(f"Skipped, as changed meanwhile: {counts['conflict']}.")
        if self._fields:
            facts.append(f"Fields: {_listing(self._fields)}.")
        no_undo = [f"No undo for {_rows(count)}: {reason}." for reason, count in self._no_undo.items()]
        if self._count and self._no_undo.total() == self._count:
            listed.no_undo = " ".join(no_undo)
        if (more := len(self._totals) - _MAX_TOTALS) > 0:
            facts.append(f"{more} more totals are not shown.")
        head = Change(listed.op, listed.service, listed.subject)
        largest = list(self._largest())
        samples = [each for each in self._samples if all(each.target != other.target for other in largest)]
        head = replace(head, note=" ".join([*facts, *no_undo, *notes]))
        listed.summary = [head, *self._total_changes(), *largest, *samples]

    def _total_changes(self) -> Iterator[Change]:
        op, grouped = self._listed.op, defaultdict(list)
        for (name, field, unit), (old, new) in list(self._totals.items())[:_MAX_TOTALS]:
            total = FieldChange(
                field, UNSET if op == "create" else f"{old:f}", UNSET if op == "delete" else f"{new:f}"
            )
            grouped[name, unit].append(total)
        for (name, unit), fields in grouped.items():
            yield Change("total", self._listed.service, name, tuple(fields), note=unit and f"In {unit}.")

    def _largest(self) -> Iterator[Change]:
        by_amount = sorted(self._differences, key=lambda each: -abs(each.new - each.old))[:_LARGEST]
        with_ratio = [each for each in self._differences if each.old]
        by_ratio = sorted(with_ratio, key=lambda each: -abs(each.new / each.old - 1))[:_LARGEST]
        for old, new, change in dict.fromkeys([*by_amount, *by_ratio]):
            ratio = f": {(new - old) / abs(old):+.1%}" if old else ""
            yield replace(change, note=f"Among the largest changes{ratio}.")


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count} rows"


def _listing(counts: Mapping[str, int]) -> str:
    named = [f"{name} ({count})" for name, count in counts.items()]
    if len(named) > _MAX_FIELD_NAMES:
        named[_MAX_FIELD_NAMES:] = [f"and {len(named) - _MAX_FIELD_NAMES} more"]
    return ", ".join(named)


def _number(value: Any) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except ArithmeticError:
        return None
    return number if number.is_finite() else None


def _brief(change: Change) -> Change:
    def short(value: Any) -> Any:
        is_long = value is not UNSET and len(jsonio.as_text(value)) > _MAX_VALUE_LENGTH
        return shortened(jsonio.as_text(value), _MAX_VALUE_LENGTH) if is_long else value

    fields = tuple(FieldChange(each.field, short(each.old), short(each.new)) for each in change.fields)
    more = f"And {len(fields) - _MAX_FIELDS} more fields." if len(fields) > _MAX_FIELDS else ""
    return replace(change, fields=fields[:_MAX_FIELDS], note=f"{more} {change.note}".strip())
