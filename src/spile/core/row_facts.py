"""What a person needs beside a plan's changes to understand them: names, units and what deleted parts hold.

No agent is sent these, and no approval lapses by them. They never hold a redacted value.
"""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct


class AmountFacts(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The way to write the amounts or quantities of one field."""

    decimals: int = 0  # at least
    unit_set: str = ""  # the row's own set, or its parent's
    unit_field: str = ""


class SetFacts(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The fields of an entity set that name its rows, and those that are amounts."""

    name_fields: tuple[str, ...] = ()
    amounts: dict[str, AmountFacts] = {}


class RowFacts(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A row's name and units. Of a row that is deleted with its parent, also its main values."""

    entity_set: str
    values: dict[str, Any] = {}
    parent: str = ""  # the target of the row that it is a part of
    deleted_with: str = ""  # the target of the delete that cascades to it


class PlanFacts(Struct, frozen=True, omit_defaults=True):
    """The facts on the sets and rows of one plan."""

    sets: dict[str, SetFacts] = {}
    rows: dict[str, RowFacts] = {}  # by `Change.target`

    def row(self, target: str) -> RowFacts:
        """The facts on a row. Without any, its set is taken from its label."""
        return self.rows.get(target) or RowFacts(target.partition("(")[0])

    def of_targets(self, targets: Iterable[str]) -> "PlanFacts":
        return PlanFacts(self.sets, {each: self.rows[each] for each in targets if each in self.rows})
