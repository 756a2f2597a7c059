"""The `PlanFacts` of a write, from the rows that its planning has read already."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from spile.core.row_facts import AmountFacts, PlanFacts, RowFacts, SetFacts
from spile.odata.model import Property
from spile.odata.paths import Scope
from spile.odata.read.default_columns import default_fields, name_fields
from spile.odata.units import is_named_as_amount, unit_kind, units_of
from spile.odata.write.action_step import ActionStep
from spile.odata.write.context import WriteContext
from spile.odata.write.edits import RowEdit
from spile.odata.write.execution import WriteStep
from spile.odata.write.reporting import child_label
from spile.odata.write.row_step import RowStep
from spile.odata.write.rows import is_audit_field, number_fields

_MAX_DELETED_PARTS = 50  # for each delete and set
_MAX_DECIMALS = 2  # that are added to an amount which has fewer


class FactsCollector:
    """The collector of the facts on the steps of one write."""

    def __init__(self, context: WriteContext, facts: PlanFacts) -> None:
        self._context, self._facts = context, facts
        self._labelling: dict[str, list[str]] = {}  # by set: the fields with a row's name and units

    def add(self, step: WriteStep) -> None:
        if isinstance(step, RowStep):
            self._add_edit(step.edit, self._context.label(step.edit.scope, step.edit.key), "", "", Counter())
        elif isinstance(step, ActionStep) and step.row:
            self._add_row(step.describe(False)[0].target, step.row.scope, step.row.values)

    def _add_edit(
        self, edit: RowEdit, target: str, parent: str, deleted_with: str, parts: Counter[tuple[str, str]]
    ) -> None:
        group = deleted_with, edit.scope.entity_set.name
        parts[group] += 1
        if not deleted_with or parts[group] <= _MAX_DELETED_PARTS:
            # New rows with no whole key can share a target, so their own changes must say it all.
            new = edit.values if edit.key.keys() >= set(edit.scope.type.keys) else {}
            self._add_row(
                target, edit.scope, edit.before.values if edit.before else new, parent, deleted_with
            )
        cause = deleted_with or (target if edit.op == "delete" else "")
        for children in edit.children.values():
            for child in children:
                self._add_edit(child, child_label(self._context, edit, target, child), target, cause, parts)

    def _add_row(
        self, target: str, scope: Scope, values: dict[str, Any], parent: str = "", deleted_with: str = ""
    ) -> None:
        name = scope.entity_set.name
        if (visible := self._context.visible_scope(scope)) is None:
            return
        if name not in self._labelling:
            known = self._facts.sets[name] = SetFacts(name_fields(visible), _amounts(visible))
            units = (each for each in visible.type.properties if unit_kind(visible.step(each)))
            own = (each.unit_field for each in known.amounts.values() if each.unit_set == name)
            self._labelling[name] = [*known.name_fields, *units, *own]
        wanted = [*(_main_fields(visible) if deleted_with else ()), *self._labelling[name]]
        filled = {each: values[each] for each in wanted if values.get(each) not in (None, "", [])}
        shown = self._context.visible_values(scope, filled)
        self._facts.rows[target] = RowFacts(name, shown, parent, deleted_with)


def facts_of(context: WriteContext, steps: Iterable[WriteStep], as_shown: Callable[[str], str]) -> PlanFacts:
    """`as_shown` turns a row's label into its target in the plan's changes."""
    collector = FactsCollector(context, facts := PlanFacts())
    for step in steps:
        collector.add(step)
    rows = {as_shown(label): replace(row, parent=as_shown(row.parent)) for label, row in facts.rows.items()}
    return PlanFacts(facts.sets, rows)


def _main_fields(scope: Scope) -> list[str]:
    names = (each.name for each in default_fields(scope))
    return [name for name in names if name not in scope.type.keys and not is_audit_field(scope, name)]


def _amounts(scope: Scope) -> dict[str, AmountFacts]:
    return {each.name: facts for each in number_fields(scope) if (facts := _amount(scope, each))}


def _amount(scope: Scope, number: Property) -> AmountFacts | None:
    """None for a number such as a year. An amount has no unit where several fields could hold it."""
    decimals, units = min(number.scale or 0, _MAX_DECIMALS), units_of((scope.step(number.name),))
    if len(units.paths) == 1 and (number.unit or is_named_as_amount(number) or not units.note):
        last = units.paths[0][-1]
        if len(units.paths[0]) == 1 or last.scope.entity_set.name != scope.entity_set.name:
            return AmountFacts(decimals, last.scope.entity_set.name, last.member.name)
    return AmountFacts(decimals) if decimals or units.paths or is_named_as_amount(number) else None
