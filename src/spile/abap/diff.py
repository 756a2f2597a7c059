"""Unified diffs of source text."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from spile.abap.text_edits import lines_of


class _LineMatcher(SequenceMatcher[str]):
    """A line matcher that uses rapidfuzz, and leaves only the grouping of hunks to difflib.

    difflib's own matching takes minutes on a long source with many equal lines.
    """

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        numbers: dict[str, int] = {}
        self._sides = [[numbers.setdefault(line, len(numbers)) for line in side] for side in (old, new)]

    def get_opcodes(self) -> list[Any]:
        from rapidfuzz.distance import Levenshtein

        return Levenshtein.opcodes(*self._sides).as_list()


def unified_diff(old: str, new: str, label: str) -> str:
    hunks = list(_hunks(lines_of(old), lines_of(new)))
    return "\n".join([f"--- {label}", f"+++ {label}", *hunks, ""]) if hunks else ""


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _LineMatcher(old, new).get_grouped_opcodes():
        yield f"@@ -{_span(group[0][1], group[-1][2])} +{_span(group[0][3], group[-1][4])} @@"
        for tag, old_start, old_end, new_start, new_end in group:
            prefix = " " if tag == "equal" else "-"
            yield from (prefix + line for line in old[old_start:old_end])
            if tag != "equal":
                yield from ("+" + line for line in new[new_start:new_end])


def _span(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"


def count_changes(diff: str) -> dict[str, int]:
    prefixes = [line[:1] for line in diff.split("\n")[2:]]
    return {"added": prefixes.count("+"), "removed": prefixes.count("-")}
