"""Pages that are longer than the service's own, whose parts are read side by side.

Each part starts with the last row of the one before. Where it does not, rows have shifted or the service does
not skip, and its next links are followed from there.
"""

import asyncio
from dataclasses import replace

from spile.errors import SpileError
from spile.odata.read.source import PAGES_AHEAD, Options, RowSource, identity_fields, is_cut_short, is_refusal
from spile.odata.responses.errors import BackendError
from spile.odata.responses.payload import ResponsePage
from spile.odata.selection import Selection
from spile.util.concurrency import cancel_all

_PARTS_JOIN = "parts join"


class LongPage:
    """A read of `size` rows from `skip` on, with their count; of up to `sample` if they come anyway."""

    def __init__(
        self, source: RowSource, selection: Selection, options: Options, skip: int, size: int, sample: int
    ) -> None:
        self._source, self._selection, self._options = source, selection, options
        self._skip, self._size, self._limit = skip, size, max(size, sample)
        self._parts: dict[int, asyncio.Task[ResponsePage | None]] = {}  # by their offset in the page

    async def read(self) -> ResponsePage:
        source, skip, size, limit = self._source, self._skip, self._size, self._limit
        try:
            if (length := source.page_limit) and length < size:
                self._send_for(length, (source.expected_rows or 0) - skip, PAGES_AHEAD)
            page = await source.first_page({**self._options, **source.count_options()}, skip, limit)
            if (is_cut := is_cut_short(page, skip, size)) or self._parts:
                source.note_sizes(page, is_cut)
            if is_cut:
                page = await self._with_further_parts(page)
        finally:
            if self._parts:
                await cancel_all(self._parts.values())
        return await source.read_on(page, size, limit)

    def _send_for(self, length: int, available: int, most: int | None = None) -> None:
        """Send for the parts after the first, if the service sends `length` of the `available` at a time."""
        source = self._source
        can_join = source.can_skip and source.can_top and source.capabilities.get(_PARTS_JOIN, True)
        if can_join and "$orderby" in self._options:
            # A full part has a next link even at the end of the list, so one from the last row follows it.
            for offset in range(length - 1, min(available, self._size - 1), length - 1)[:most]:
                if offset not in self._parts:
                    self._parts[offset] = asyncio.create_task(self._part(offset))

    async def _part(self, offset: int) -> ResponsePage | None:
        source = replace(self._source, session=self._source.session.without_retries())
        try:
            return await source.first_page(self._options, self._skip + offset, self._limit - offset)
        except SpileError as error:
            if isinstance(error, BackendError) and is_refusal(error):
                source.capabilities[_PARTS_JOIN] = False
            return None

    async def _with_further_parts(self, first: ResponsePage) -> ResponsePage:
        source, length, names = self._source, len(first.rows), identity_fields(self._selection)
        if not (names and first.rows[0].keys() >= set(names)):
            return first
        available = (first.count or 0) - self._skip
        if not first.next_link or min(available, self._size) >= 2 * length:  # else the link is as quick
            self._send_for(length, available)
        rows, link = list(first.rows), first.next_link
        while (part := self._parts.pop(len(rows) - 1, None)) and (page := await part) and page.rows:
            start, last, head = (
                [row.get(name) for name in names] for row in (page.rows[0], rows[-1], rows[0])
            )
            if start != last:
                source.capabilities[_PARTS_JOIN] = start != head
                break
            rows += page.rows[1:]
            link = page.next_link
        return ResponsePage(rows, first.count, link)
