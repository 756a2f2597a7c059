"""The currency or unit of each amount in a selection, which a read shows whether or not it was asked for."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from spile.errors import SpileError
from spile.odata.model import Navigation
from spile.odata.paths import Path, PathStep, path_text
from spile.odata.responses.errors import BackendError
from spile.odata.selection import Selection
from spile.odata.units import Units, units_of

Found = TypeVar("Found")

_MAX_NOTES = 3  # on guesses; past this, one note stands for them


@dataclass(slots=True)
class SelectionWithUnits:
    """A selection with the unit fields of its amounts."""

    selection: Selection
    without_expands: Selection  # the same, without the units that take a further expand
    distant_units: list[Path]
    notes: list[str]

    async def read(self, read: Callable[[Selection], Awaitable[Found]]) -> Found:
        """Run a read. An expand that only Spile wanted, and that the service refuses, does not fail it."""
        try:
            return await read(self.selection)
        except SpileError as error:
            refused = isinstance(error, BackendError) and error.status in (400, 403, 404)
            if not self.distant_units or not (refused or error.code == "unsupported"):
                raise
        self.selection = self.without_expands
        missing = ", ".join(dict.fromkeys(map(path_text, self.distant_units)))
        self.notes.append(f"The amounts are in {missing}, which the service does not expand.")
        return await read(self.selection)


def with_units(selection: Selection, may_read: Callable[[list[PathStep]], bool]) -> SelectionWithUnits:
    """Add every field that may hold the unit of a selected amount, as far as the caller may read it."""
    near: list[Path] = []
    distant: list[Path] = []
    notes: list[str] = []
    unreadable: list[str] = []
    for path, units in selection.fact("amounts", lambda: _amounts(selection)):
        missing = [unit for unit in units.paths if not selection.contains(unit)]
        allowed = [unit for unit in missing if may_read(list(unit))]
        for unit in allowed:
            (distant if _needs_expand(selection, unit) else near).append(unit)
        if units.withheld or len(allowed) < len(missing):
            unreadable.append(path_text(path))
        # A guess matters once it adds a column.
        if units.note and (allowed or not units.paths) and units.note not in notes:
            notes.append(units.note)
    if len(notes) > _MAX_NOTES:
        notes = ["The service does not declare its amounts' units. Select a few for what is known of theirs."]
    if unreadable:
        notes.append(f"The currency or unit of {', '.join(unreadable)} is withheld and may differ by row.")
    widened = selection.with_paths(near)
    return SelectionWithUnits(widened.with_paths(distant), widened, distant, notes)


def _amounts(selection: Selection) -> list[tuple[Path, Units]]:
    return [(path, units) for path in _fields(selection) if any(units := units_of(path))]


def _fields(level: Selection, above: Path = ()) -> Iterator[Path]:
    for name, step in level.members.items():
        if child := level.children.get(name):
            yield from _fields(child, (*above, step))
        elif not step.casts:
            yield (*above, step)


def _needs_expand(selection: Selection, unit: Path) -> bool:
    return any(
        isinstance(step.member, Navigation) and not selection.contains(unit[:end])
        for end, step in enumerate(unit, 1)
    )
