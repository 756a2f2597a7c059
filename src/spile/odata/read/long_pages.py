"""Pages that are longer than the service's own, whose parts are read side by side.

Each part starts with the last row of the one before. If it starts with another, rows came or went in between,
and the page is read again. Where the service does not skip, its next links are followed.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from spile.errors import SpileError
from spile.odata.read.source import PAGES_AHEAD, Options, RowSource, identity_fields, is_cut_short, is_refusal
from spile.odata.responses.errors import BackendError
from spile.odata.responses.payload import RawRow, ResponsePage
from spile.odata.selection import Selection
from spile.util.concurrency import cancel_all

SHIFT_NOTE = "In doubt: rows changed while this page was read, so some may be missed or repeated. Try again."
_MAX_ATTEMPTS = 3


class _RowsShifted(Exception):
    """The signal to read the page again."""


class LongPage:
    """A read of `size` rows from `skip` on, with their count.

    It keeps up to `sample` rows if the service sends them with no further request.
    """

    def __init__(
        self, source: RowSource, selection: Selection, options: Options, skip: int, size: int, sample: int
    ) -> None:
        self._source, self._selection, self._options = source, selection, options
        self._skip, self._size, self._limit = skip, size, max(size, sample)
        self._parts: dict[int, asyncio.Task[ResponsePage | None]] = {}  # by their offset in the page
        self._shifts: list[object] = []  # for each attempt so far, what showed that rows had shifted

    async def read(self) -> ResponsePage:
        """Read the page, and again if rows shift meanwhile. `_record_shift` limits the attempts."""
        while True:
            with suppress(_RowsShifted):
                return await self._attempt()

    async def _attempt(self) -> ResponsePage:
        """Read the first part, with further ones beside it if the service is known to cut pages short."""
        source, skip, size, limit = self._source, self._skip, self._size, self._limit
        try:
            if (length := source.page_limit) and length < size:
                self._request_parts(length, self._likely_rows(), PAGES_AHEAD)
            page = await source.first_page({**self._options, **source.count_options()}, skip, limit)
            if (is_cut := is_cut_short(page, skip, size)) or self._parts:
                source.remember_sizes(page, is_cut)
            if is_cut and self._can_join and self._identify(page.rows[0]):
                page = await self._with_further_parts(page)
        finally:
            if self._parts:
                await cancel_all(self._parts.values())
                self._parts.clear()
        return await source.read_on(page, size, limit, self._check_linked_page)

    def _likely_rows(self) -> int:
        """How many rows are likely to follow `skip`. A wrong guess is cheap only where no filter must run."""
        if (expected := self._source.expected_rows) is None:
            return 0 if self._source.conditions() else self._size
        return expected - self._skip

    @property
    def _can_join(self) -> bool:
        """Whether parts can be asked for by their position, which takes paging and a stable order."""
        source = self._source
        can_page = source.can_skip and source.can_top and "$orderby" in self._options
        return can_page and source.capabilities.parts_join

    @cached_property
    def _identity_fields(self) -> list[str]:
        return identity_fields(self._selection)

    def _identify(self, row: RawRow) -> list[Any]:
        return [row[name] for name in self._identity_fields if name in row]

    def _request_parts(self, length: int, available: int, max_parts: int | None = None) -> None:
        """Request the parts after the first, if the service sends `length` of the `available` at a time."""
        if self._can_join:
            # A full part has a next link even at the end of the list, so one from the last row follows it.
            for offset in range(length - 1, min(available, self._size - 1), length - 1)[:max_parts]:
                if offset not in self._parts:
                    self._parts[offset] = asyncio.create_task(self._part(offset))

    async def _part(self, offset: int) -> ResponsePage | None:
        """The part that starts at this offset in the page; None if the request fails."""
        source = replace(self._source, session=self._source.session.without_retries())
        try:
            return await source.first_page(self._options, self._skip + offset, self._limit - offset)
        except SpileError as error:
            if isinstance(error, BackendError) and is_refusal(error):
                source.capabilities.parts_join = False
            return None

    async def _with_further_parts(self, first: ResponsePage) -> ResponsePage:
        """The first part and those that join it. Next links supply whatever is missing after that."""
        rows, link, available = list(first.rows), first.next_link, (first.count or 0) - self._skip
        self._request_parts(len(rows), available)
        while len(rows) < self._size and (link or len(rows) < available):
            offset = len(rows) - 1
            if (part := await (self._parts.pop(offset, None) or self._part(offset))) is None:
                break
            start, last = part.rows and self._identify(part.rows[0]), self._identify(rows[-1])
            if start != last:
                ignores_skip = start == self._identify(rows[0])
                if ignores_skip or not self._record_shift((start, last)):
                    self._source.capabilities.parts_join = False
                break
            rows += part.rows[1:]
            link = part.next_link
            if len(part.rows) == 1:
                break
        return ResponsePage(rows, first.count, link)

    def _check_linked_page(self, before: ResponsePage, page: ResponsePage) -> None:
        """A next link may hold only a position. A row that comes twice, or a new count, shows a shift."""
        start = page.rows and self._identify(page.rows[0])
        left = (before.count or 0) - len(before.rows)
        if start and start in map(self._identify, before.rows):
            self._record_shift(start)
        # Some services count only the rows of a page, or those that are left.
        elif before.count and page.count not in (None, before.count, len(page.rows), left):
            self._record_shift((before.count, page.count))

    def _record_shift(self, sign: object) -> bool:
        """Record a sign that rows have shifted, and start again or, after the last attempt, add a note.

        Returns False, and does neither, for a sign that an earlier attempt had too: that is no shift.
        """
        if sign in self._shifts:
            return False
        self._shifts.append(sign)
        if len(self._shifts) < _MAX_ATTEMPTS:
            raise _RowsShifted
        self._source.add_note(SHIFT_NOTE)
        return True
