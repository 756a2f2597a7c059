"""A unified diff as rows with the old line beside the new."""

import re
from collections.abc import Iterator
from itertools import count, groupby
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz, process
from rapidfuzz.distance import Postfix, Prefix

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_HEADER = re.compile(r"^--- (.*)\n\+\+\+ \1\n(?=@@ )", re.MULTILINE)
_MIN_LIKENESS = 55  # of 100, for two lines to count as versions of each other
_MAX_COMPARISONS = 1_000_000


class DiffSide(NamedTuple):
    """One side of a diff row: a line, split where it differs from the line beside it."""

    number: int
    before: str
    differing: str = ""
    after: str = ""

    @property
    def text(self) -> str:
        return self.before + self.differing + self.after


class DiffRow(NamedTuple):
    """One row of a side-by-side diff."""

    kind: str  # same, changed, or gap between two hunks or sources
    old: DiffSide | None = None
    new: DiffSide | None = None
    label: str = ""  # of the source that begins after a gap


def side_by_side(diff: str) -> Iterator[DiffRow]:
    """The rows of a diff. If it covers several sources, each begins with a row that names it."""
    first, *named = _HEADER.split(diff)
    yield from _source_rows(first) if first else ()
    for label, hunks in zip(named[::2], named[1::2], strict=True):
        if len(named) > 2:
            yield DiffRow("gap", label=label)
        yield from _source_rows(hunks)


def _source_rows(hunks: str) -> Iterator[DiffRow]:
    lines = [line.removesuffix("\r") for line in hunks.removesuffix("\n").split("\n")]
    old, new, begun = count(1), count(1), False
    for changed, run in groupby(lines, lambda line: line.startswith(("-", "+"))):
        if changed:
            yield from _changed_rows(list(run), old, new)
            continue
        for line in run:
            if hunk := _HUNK.match(line):
                if begun:
                    yield DiffRow("gap")
                old, new, begun = count(int(hunk[1])), count(int(hunk[2])), True
            else:
                text = line.removeprefix(" ").expandtabs(4)
                yield DiffRow("same", DiffSide(next(old), text), DiffSide(next(new), text))


def _changed_rows(lines: list[str], old: Iterator[int], new: Iterator[int]) -> Iterator[DiffRow]:
    removed = [DiffSide(next(old), line[1:].expandtabs(4)) for line in lines if line[0] == "-"]
    added = [DiffSide(next(new), line[1:].expandtabs(4)) for line in lines if line[0] == "+"]
    left = right = 0
    for next_left, next_right in _alike_lines(removed, added):
        yield from _unlike_rows(removed[left:next_left], added[right:next_right])
        yield _paired_row(removed[next_left], added[next_right])
        left, right = next_left + 1, next_right + 1
    yield from _unlike_rows(removed[left:], added[right:])


def _alike_lines(removed: list[DiffSide], added: list[DiffSide]) -> list[tuple[int, int]]:
    """The indexes of the pairs, in order on both sides, whose likeness adds up to the most."""
    if not 0 < len(removed) * len(added) <= _MAX_COMPARISONS:
        return []
    texts = ([each.text.strip().casefold() for each in side] for side in (removed, added))
    likeness = process.cdist(*texts, scorer=fuzz.ratio, score_cutoff=_MIN_LIKENESS, dtype=np.int32)
    # Squared, so that one close pair outweighs two loose ones.
    best = np.zeros((len(removed) + 1, len(added) + 1), np.int32)
    for index, scores in enumerate(likeness**2):
        best[index + 1, 1:] = np.maximum.accumulate(np.maximum(best[index, 1:], best[index, :-1] + scores))
    pairs, left, right = [], len(removed), len(added)
    while best[left, right]:
        if best[left, right] == best[left - 1, right]:
            left -= 1
        elif best[left, right] == best[left, right - 1]:
            right -= 1
        else:
            left, right = left - 1, right - 1
            pairs.append((left, right))
    return pairs[::-1]


def _unlike_rows(removed: list[DiffSide], added: list[DiffSide]) -> list[DiffRow]:
    """The rows of lines that resemble no other. They are paired only if both sides have as many."""
    if len(removed) == len(added):
        return list(map(_paired_row, removed, added))
    return [DiffRow("changed", old=each) for each in removed] + [
        DiffRow("changed", new=each) for each in added
    ]


def _paired_row(old: DiffSide, new: DiffSide) -> DiffRow:
    start = Prefix.similarity(old.text, new.text)
    end = Postfix.similarity(old.text[start:], new.text[start:])
    return DiffRow("changed", _split_line(old, start, end), _split_line(new, start, end))


def _split_line(side: DiffSide, start: int, from_end: int) -> DiffSide:
    text, end = side.text, len(side.text) - from_end
    return DiffSide(side.number, text[:start], text[start:end], text[end:])
