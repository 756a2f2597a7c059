"""The continuation of a list after the last row shown, when rows may have come, gone or moved since.

A page is read together with the row before it. If that is the last row shown, nothing has shifted. Otherwise
the rows shown are looked for around their old place. This needs no filter on the sort key, and no collation.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Generic, TypeVar

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from spile.util import jsonio

Item = TypeVar("Item")

_MAX_MARKS = 1000
_MAX_SHIFT = 2000  # rows, by the change in the count
_MARGIN = 100  # rows, for changes that leave the count as it was


# A digest of a row's key, 0 if it has none, and one that shows a change of its place in the order.
# A plain tuple, as every row of every page gets one.
RowMark = tuple[int, int]


def row_marks(seed: int, keys: Iterable[Any] | None, places: Iterable[Any] | None) -> list[RowMark]:
    """The marks of rows, from their keys and their sort values. With no keys, `places` are the whole rows."""

    def digests(values: Iterable[Any] | None) -> Iterable[int]:
        return (
            repeat(0) if values is None else map(xxh3_64_intdigest, map(jsonio.encode, values), repeat(seed))
        )

    assert keys is not None or places is not None
    return list(zip(digests(keys), digests(places), strict=False))


class Bookmark(Struct, array_like=True):
    """The record of where a page ended."""

    position: int  # how many rows came before the next page
    count: int | None  # of all rows
    marks: list[RowMark]  # of the latest rows shown, in their order
    unmarked: int  # how many of the rows before `position` have no mark

    def identities(self) -> set[int]:
        """The digests of the keys of the marked rows."""
        return {identity for identity, _ in self.marks if identity}


@dataclass(slots=True)
class ListWindow(Generic[Item]):
    """Consecutive rows of a list."""

    start: int
    items: Sequence[Item]
    marks: Sequence[RowMark]
    count: int | None
    more: bool


@dataclass(slots=True)
class ContinuedPage(Generic[Item]):
    """A page, with what is known of the rows before it."""

    window: ListWindow[Item]
    earlier: Sequence[RowMark] = ()
    unmarked: int = 0
    notes: list[str] = field(default_factory=list)

    def bookmark(self, shown: int) -> Bookmark:
        """The bookmark after the first `shown` rows of the page."""
        position = self.window.start + shown
        marks = [*self.earlier, *self.window.marks[:shown]][-_MAX_MARKS:]
        return Bookmark(position, self.window.count, marks, max(self.unmarked, position - len(marks)))


ReadWindow = Callable[[int, int], Awaitable[ListWindow[Item]]]  # from a position, so many rows


async def continue_list(
    read: ReadWindow[Item], skip: int, top: int, bookmark: Bookmark | None
) -> ContinuedPage[Item]:
    """The `top` rows after a bookmark; with none, those from `skip` on."""
    if bookmark is None or not top:
        page = ContinuedPage(await read(skip, top), unmarked=skip)
        count = page.window.count
        if skip and top and (count is None or 0 < count >= skip - _MARGIN):  # not far past the end
            page.notes.append(
                "Spile has no record of the page before; "
                "if rows have changed since, some may be missed or repeated."
            )
        return page
    window = await read(bookmark.position - 1, top + 1)
    if window.marks[:1] == bookmark.marks[-1:]:
        page = ContinuedPage(
            await _page_in(window, bookmark.position, top, read), bookmark.marks, bookmark.unmarked
        )
    else:
        page = await _after_change(read, top, bookmark, window.count)
    shown = bookmark.identities()
    if repeated := sum(identity in shown for identity, _ in page.window.marks):
        page.notes.append(f"An earlier page had {repeated} of these rows in another place.")
    return page


async def _page_in(
    window: ListWindow[Item], start: int, top: int, read: ReadWindow[Item]
) -> ListWindow[Item]:
    """The rows from `start` on, out of a window if that reaches so far."""
    rows = slice(start - window.start, start - window.start + top)
    if window.more and not window.items[rows]:
        return await read(start, top)
    more = window.more or len(window.items) > rows.stop
    return ListWindow(start, window.items[rows], window.marks[rows], window.count, more)


async def _after_change(
    read: ReadWindow[Item], top: int, bookmark: Bookmark, count: int | None
) -> ContinuedPage[Item]:
    growth = 0 if count is None or bookmark.count is None else count - bookmark.count
    shift = min(max(growth, -_MAX_SHIFT), _MAX_SHIFT)
    first = max(bookmark.unmarked + min(shift, 0) - _MARGIN, 0)
    window = await read(first, bookmark.position + max(shift, 0) + _MARGIN + top - first)
    unmoved, shown = Counter(bookmark.marks), bookmark.identities()
    found: list[int] = []
    for position, mark in enumerate(window.marks, first):
        if unmoved[mark]:
            unmoved[mark] -= 1
            found.append(position)
    # With none of them left, the earliest place where the next row can be.
    start = found[-1] + 1 if found else max(bookmark.unmarked + min(shift + len(bookmark.marks), 0), first)
    while start - first < len(window.marks) and window.marks[start - first][0] in shown:
        start += 1
    before = window.marks[: start - first]
    unmarked = start - max(sum(identity in shown for identity, _ in before), len(found))
    page = ContinuedPage(await _page_in(window, start, top, read), bookmark.marks, unmarked)
    if not found and (bookmark.unmarked or growth > _MAX_SHIFT):
        page.notes.append(
            "Rows have changed, and Spile cannot tell where the page before ended, so some may be missed or "
            "repeated. Start again with skip=0."
        )
    elif (passed := unmarked - bookmark.unmarked) > 0:
        page.notes.append(
            f"Rows have changed; this page goes on after the last row shown. Not shown so far: {passed} that "
            "now come earlier. Start again with skip=0 to see them."
        )
    else:
        page.notes.append("Rows have changed; this page goes on after the last row shown.")
    return page
