"""The full scan: it reads every row of a source once, a few pages at a time, in bounded memory.

Each page starts with the last row of the page before. If it starts with another, rows came or went in
between, and one would be counted twice or missed: the scan restarts.

A database steps over every row that it skips. So where it can, a page skips from the last key read.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from math import inf
from typing import Any, Protocol, TypeVar

from spile.errors import SpileError
from spile.odata import edm
from spile.odata.filter import compare
from spile.odata.model import Property
from spile.odata.paths import Path
from spile.odata.read.condition_check import ConditionCheck
from spile.odata.read.counts import (
    Remainder,
    inline_count,
    out_of_reach,
    remainder_after,
    remainder_after_last_page,
)
from spile.odata.read.ordering import Row
from spile.odata.read.refusals import ListRequest
from spile.odata.read.source import (
    PAGES_AHEAD,
    Options,
    RowSource,
    identity_fields,
    is_cut_short,
    list_options,
    row_identifier,
)
from spile.odata.responses.errors import BackendError
from spile.odata.responses.payload import RawRow, ResponsePage
from spile.odata.selection import Selection
from spile.util.concurrency import cancel_all

Progress = Callable[[float, float | None], Awaitable[None]]

_VALUES_PER_PAGE = 12_000  # so that no page holds up other calls for long
_VALUES_PER_YIELD = 1000  # to the event loop; a small call needs a dozen turns of it or more
_MAX_ATTEMPTS = 3


class RowSink(Protocol):
    """A consumer of the pages of a scan."""

    def take(self, raws: list[RawRow], rows: list[Row]) -> None: ...


AnySink = TypeVar("AnySink", bound=RowSink)


class _RestartScan(Exception):
    def __init__(self, data_changed: bool, rows_and_count: tuple[int, int | None] | None = None) -> None:
        self.data_changed, self.rows_and_count = data_changed, rows_and_count


class _EnoughRows(Exception):
    pass


class TooManyRows(SpileError):
    """A read past `max_scan_rows`, with the number of its rows if that is known."""

    def __init__(self, message: str, count: int | None) -> None:
        super().__init__("too_large", message)
        self.count = count


def too_many_rows(source: RowSource, count: int | None, reason: str) -> SpileError:
    """The error for a read past `max_scan_rows`; `reason` says why so many rows are needed."""
    amount = "more than" if count is None else f"{count} rows, which is more than"
    return TooManyRows(
        f"{reason}, so Spile would have to read {amount} max_scan_rows ({source.max_scan_rows}). "
        "Narrow the filter, for instance to one period per call, or have max_scan_rows raised.",
        count,
    )


async def scan(
    source: RowSource,
    selection: Selection,
    new_sink: Callable[[], AnySink],
    reason: str,
    progress: Progress,
    check: ConditionCheck | None = None,
    expected: int = 0,
    enough: float = inf,
) -> AnySink:
    """Feed each matching row to a new sink exactly once, in key order if the service sorts by key.

    `reason` explains a scan that is too large. `check` has what the call found out about its conditions.
    With the `expected` number of rows, or that of the last such list, further pages go out with the first.
    It stops once the sink has `enough` rows, however many more there are.
    """
    check = check or ConditionCheck(source)
    changes: list[_RestartScan] = []
    while len(changes) < _MAX_ATTEMPTS:
        sink = new_sink()
        attempt = _Scan(check, selection, sink, reason, progress, changes, enough)
        try:
            await attempt.run(0 if changes else expected or check.source.expected_rows or 0)
        except _RestartScan as restart:
            changes += [restart] if restart.data_changed else []
        else:
            for note in attempt.local.notes() if attempt.local else ():
                source.add_note(note)
            return sink
    raise SpileError(
        "conflict",
        f"{source.scope.entity_set.name} changed, or changed its order, each time Spile read it through, "
        "so no result would be exact. Try again, or narrow the filter.",
    )


class _Scan:
    """One attempt to read all rows. It raises `_RestartScan` if it must begin again."""

    def __init__(
        self,
        check: ConditionCheck,
        selection: Selection,
        sink: RowSink,
        reason: str,
        progress: Progress,
        changes: Sequence[_RestartScan],
        enough: float,
    ) -> None:
        self.check, self.sink, self.reason, self.progress = check, sink, reason, progress
        self.source, self.changes = check.source, changes
        selection = check.with_fields(selection)
        self.identity = identity_fields(selection)
        self.selection = selection.with_paths(self.source.scope.paths_of(self.identity))
        self._width = len(self.selection.steps()) or 1
        self.total: int | None = None
        self.done = 0
        self._missing = enough  # rows that the sink still wants
        self.local = check.local_filter()
        self._pending: deque[asyncio.Task[ResponsePage]] = deque()  # the next pages, in order

    async def run(self, expected: int) -> None:
        try:
            with suppress(_EnoughRows):
                await self._read(expected)
        finally:
            await _cancel(self._pending)

    async def _read(self, expected: int) -> None:
        source = self.source
        size = min(max(_VALUES_PER_PAGE // self._width, 200), 5000)
        paged = source.can_skip and source.can_top
        options = list_options(source, self.selection)
        ahead = self._request_ahead(options, size, expected) if paged else 0
        first = await self._first_page(options, size if paged else 0)
        source.remember_sizes(first, is_cut_short(first, 0, size))
        if len(first.rows) != ahead:
            await _cancel(self._pending)
        self.total = inline_count(source, first)
        rest: Remainder = "more"
        if not first.next_link and not (paged and len(first.rows) == size):
            rest = await remainder_after(
                source, options, first, len(first.rows), row_identifier(self.selection)
            )
        if rest == "none":
            await self._consume(first.rows)
            return
        if paged and not source.can_skip:
            raise _RestartScan(data_changed=False)
        if rest == "more" and min(self.total or 0, self._missing) > source.max_scan_rows:
            raise too_many_rows(source, self.total, self.reason)
        if first.next_link and not (paged and len(first.rows) <= size):
            await self._by_next_links(first)
            return
        if rest == "out of reach" or not source.can_skip:
            await self._consume(first.rows)  # it may show a condition that is better not sent
            raise SpileError("unsupported", out_of_reach(len(first.rows), self.total))
        try:
            await self._in_parallel(
                options, first.rows, size, None if self.changes else self._keyset_field(options)
            )
        except BackendError as error:
            untried = error.status == 400 and "$skip" not in source.capabilities.accepts
            if not (untried or error.status == 501) or self.done > len(first.rows):
                raise
            source.capabilities.accepts["$skip"] = False
            raise _RestartScan(data_changed=False) from None
        await self._confirm_end()

    def _request_ahead(self, options: Options, size: int, expected: int) -> int:
        """Request the pages after the first, if their number and length are known. Returns that length."""
        source = self.source
        length = min(size, source.page_limit or size)
        if source.page_limit is None or not length < expected <= source.max_scan_rows:
            return 0
        for skip in range(length - 1, expected, length - 1)[:PAGES_AHEAD]:
            self._pending.append(asyncio.create_task(source.window(options, skip, length)))
        return length

    async def _first_page(self, options: Options, size: int) -> ResponsePage:
        source = self.source
        options = {**options, **source.count_options(), **(source.paging_options(0, size) if size else {})}
        request = ListRequest(self.check, self.selection, (), options)
        if (page := await request.send(lambda: source.page(options))) is None:
            raise _RestartScan(data_changed=False)
        return page

    async def _confirm_end(self) -> None:
        if await remainder_after_last_page(self.source, self.done, self.total) != "none":
            raise SpileError("unsupported", out_of_reach(self.done, self.total))

    async def _consume(self, raws: list[RawRow]) -> None:
        first = not self.done
        if len(raws) > self._missing and not self.local:
            raws = raws[: int(self._missing)]
        self.done += len(raws)
        if self.done > self.source.max_scan_rows:
            raise too_many_rows(
                self.source, self.total if (self.total or 0) >= self.done else None, self.reason
            )
        rows: list[Row] = []
        step = _VALUES_PER_YIELD // self._width + 1
        for start in range(0, len(raws), step):
            await asyncio.sleep(0)
            rows += map(self.selection.decode, raws[start : start + step])
        if not await self.check.rows_stand(self.selection, rows, first):
            raise _RestartScan(data_changed=False)
        if self.local:
            kept = self.local.kept(rows)
            raws, rows = [raws[index] for index in kept], [rows[index] for index in kept]
        self.sink.take(raws, rows)
        self._missing = max(self._missing - len(rows), 0)
        total = min(self.total or 0, self.done + self._missing)
        await self.progress(self.done, total if self.total is not None and total >= self.done else None)
        if not self._missing:
            raise _EnoughRows

    def _identify(self, raw: RawRow) -> list[Any]:
        return [raw.get(name) for name in self.identity]

    async def _by_next_links(self, first: ResponsePage) -> None:
        await self._consume(first.rows)
        previous = first
        async for page in self.source.pages_after(first):
            seen = {repr(self._identify(raw)) for raw in previous.rows} if self.identity else set()
            if page.rows and repr(self._identify(page.rows[0])) in seen:
                raise _RestartScan(data_changed=True)
            await self._consume(page.rows)
            previous = page
        # Fewer rows than were counted mean that some went meanwhile, unless it is the same every time.
        outcome = self.done, self.total
        if self.done < (self.total or 0) and all(each.rows_and_count != outcome for each in self.changes):
            raise _RestartScan(data_changed=True, rows_and_count=outcome)
        await self._confirm_end()

    def _keyset_field(self, options: Options) -> Path | None:
        """The field that alone orders the rows, on a service that is sure to filter by it."""
        scope, name = self.source.scope, options.get("$orderby", "")
        field = scope.type.properties.get(name)
        if self.source.may_ignore_options or field is None or self.identity != [name]:
            return None
        filterable = scope.entity_set.filterable and scope.step(name).filterable
        restricted = scope.entity_set.filter_restrictions or not filterable
        # Not text: a database may sort it by a language's rules and still compare it byte by byte.
        exact = edm.family(scope.model, field) in ("integer", "guid")
        return (scope.step(name),) if exact and not restricted else None

    def _keyset_options(
        self, options: Options, key: Path | None, row: RawRow | None, offset: int
    ) -> tuple[Options, int]:
        """The options for the rows from `row` on, and how many rows they leave out at the start."""
        if key is None or row is None or not isinstance(field := key[0].member, Property):
            return options, 0
        try:
            value = edm.coerce(self.source.model, field, row.get(field.name))
        except SpileError:  # SQLite takes any text for a UUID
            return options, 0
        conditions = (options.get("$filter"), compare(key, "ge", value).text())
        return {**options, "$filter": " and ".join(f"({each})" for each in conditions if each)}, offset

    async def _in_parallel(self, options: Options, rows: list[RawRow], size: int, key: Path | None) -> None:
        source, pending = self.source, self._pending
        size = len(rows) if len(rows) > 1 else size  # the service's own page size, where that is smaller
        start = self._identify(rows[0]) if rows else None
        read = len(rows)
        asked = read + len(pending) * (size - 1)
        last = rows[-1] if rows else None
        while True:
            rest, skipped = self._keyset_options(options, key, last, read - 1)
            while len(pending) < PAGES_AHEAD and (not pending or not read < (self.total or 0) <= asked):
                pending.append(asyncio.create_task(source.window(rest, max(asked - 1, 0) - skipped, size)))
                asked = max(asked - 1, 0) + size
            await self._consume(rows)
            page = (await pending.popleft()).rows
            if last is not None and (not page or self._identify(page[0]) != self._identify(last)):
                skip_ignored = bool(page) and self._identify(page[0]) == start
                if skip_ignored:
                    source.capabilities.skips = False
                raise _RestartScan(data_changed=not skip_ignored)
            rows = page if last is None else page[1:]
            read += len(rows)
            last = rows[-1] if rows else last
            if len(page) < size:
                if not rows or read >= (self.total or 0):
                    await _cancel(pending)
                    return await self._consume(rows)
                await _cancel(pending)  # a short page before the end: go on from where it stopped
                asked = read


async def _cancel(tasks: deque[asyncio.Task[ResponsePage]]) -> None:
    await cancel_all(tasks)
    tasks.clear()
