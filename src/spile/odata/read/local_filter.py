"""The filter that Spile applies to a scan's rows in a service's place."""

from collections import Counter
from collections.abc import Iterator, Sequence

from spile.odata.read.filter_terms import Condition, TextSearch
from spile.odata.read.ordering import Row

_NO_SUCH_VALUE = "No row has that value; it may be stored as a code."
_NONE_LEFT = "and none is left."


class LocalFilter:
    """A filter that drops a row only if no backend could have matched it, and keeps track of its doubts."""

    def __init__(self, conditions: Sequence[Condition], search: TextSearch | None) -> None:
        self._conditions, self._search = conditions, search
        self._read = self._kept = 0
        self._unmet = set(conditions)  # by any row
        self._blank = set(conditions)  # in every row
        self._ambiguous: Counter[Condition] = Counter()

    def kept(self, rows: Sequence[Row]) -> list[int]:
        """The positions of the rows that pass."""
        kept = [position for position, row in enumerate(rows) if self._passes(row)]
        self._blank = {each for each in self._blank if each.is_blank_in(rows)}
        self._read += len(rows)
        self._kept += len(kept)
        return kept

    def _passes(self, row: Row) -> bool:
        outcomes = {each: each.outcomes(row) for each in self._conditions}
        self._unmet.difference_update(each for each, found in outcomes.items() if True in found)
        if {False} in outcomes.values() or (self._search and not self._search.matches(row)):
            return False
        self._ambiguous.update(each for each, found in outcomes.items() if False in found)
        return True

    def notes(self) -> Iterator[str]:
        """Notes on what the rows so far leave in doubt, and on why none is left."""
        for condition, count in self._ambiguous.items():
            yield (
                f"In doubt: {count} of the rows were kept, though whether they meet {condition.label} "
                "depends on leading zeros, letter case, collation or what null means."
            )
        if self._kept or not self._read:
            return
        for condition in self._conditions:
            if condition in self._blank:
                yield f"In doubt: {condition.label}. That field is blank in every row."
            elif condition in self._unmet and condition.names_a_text:
                yield f"In doubt: {condition.label}. {_NO_SUCH_VALUE}"
        labels = [each.label for each in self._conditions] + (["the search"] if self._search else [])
        yield f"Spile applied {' and '.join(labels)} to the service's {self._read} rows, {_NONE_LEFT}"


def withdraw_notes_on_empty_parts(notes: list[str]) -> None:
    """Take back why one part of a filter left no row, once another part has left some."""
    notes[:] = [note for note in notes if not note.endswith((_NO_SUCH_VALUE, _NONE_LEFT))]
