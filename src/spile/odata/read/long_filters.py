"""Reads whose filter may be too long for one URL. Its parts are read side by side, and their rows merged.

`read_page` and `scan_in_parts` take any filter, and send a short one as it is.
"""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import inf
from typing import Any, TypeVar

from spile.errors import SpileError
from spile.odata.filter.splitting import MAX_PARTS, split_filter, url_length
from spile.odata.paths import Path, path_text
from spile.odata.read.condition_check import withdraw_settled_doubts
from spile.odata.read.local_filter import withdraw_notes_on_empty_parts
from spile.odata.read.long_pages import SHIFT_NOTE
from spile.odata.read.ordering import Row, Sort, merge_sorted, parse_order, tie_breakers
from spile.odata.read.query import PageQuery, QueryPage
from spile.odata.read.scan import AnySink, Progress, scan, too_many_rows
from spile.odata.read.source import RowSource, identity_fields, row_identifier, verifiable_paths
from spile.odata.responses.errors import BackendError
from spile.odata.responses.payload import RawRow
from spile.odata.selection import Selection
from spile.util.concurrency import map_concurrently

Result = TypeVar("Result")
_Pair = tuple[RawRow, Row]

# Most servers and proxies take a request line of 8 KB, and IIS a query of 2 KB. A refusal leads to the next.
_FILTER_LENGTHS = (6000, 3000, 1400, 600)
_TOO_LONG = (413, 414, 431)
_REASON = "The filter is too long for one request"


@dataclass(frozen=True, slots=True)
class SourceParts:
    """A source's rows as those of any `included` source that are in no `excluded` one."""

    whole: RowSource
    included: Sequence[RowSource]
    excluded: Sequence[RowSource] = ()
    overlap: bool = False  # a row may be in several included sources
    paths: Sequence[Path] = ()  # of the fields in which the sources differ

    @property
    def is_whole(self) -> bool:
        return self.included[0] is self.whole

    @property
    def add_up(self) -> bool:
        """Whether each row is in exactly one part, so that the parts' counts and totals can be added."""
        return not self.overlap and not self.excluded


async def with_parts(source: RowSource, read: Callable[[SourceParts], Awaitable[Result]]) -> Result:
    """Call `read` with parts that fit into a URL, and again with shorter ones if the service refuses them."""
    length = url_length(source.filter) if source.filter else 0
    refused = source.capabilities.refused_filter_lengths
    limits = [each for each in _FILTER_LENGTHS[:-1] if each not in refused]
    limits.append(_FILTER_LENGTHS[-1])
    while True:
        parts = _split(source, limits[0]) if length > limits[0] else SourceParts(source, [source])
        try:
            result = await read(parts)
        except BackendError as error:
            sent = min(length, limits[0])
            # IIS and Tomcat turn a long URL away with a page of their own, and no OData error.
            turned_away = error.status in (400, 404) and not error.messages and sent > _FILTER_LENGTHS[2]
            if error.status not in _TOO_LONG and not turned_away:
                raise
            unsplittable = parts.is_whole and length > limits[0]
            limits = [each for each in limits if each < sent]
            if unsplittable or not limits:
                raise _too_long(error.status, length) from None
            refused.update(each for each in _FILTER_LENGTHS if each >= sent)
        else:
            source.notes[:] = dict.fromkeys(source.notes)
            if not parts.is_whole:
                withdraw_settled_doubts(source)
            return result


def _split(source: RowSource, max_length: int) -> SourceParts:
    """The source in parts; or whole if its filter cannot be split, as the service may still take it."""
    if source.filter is None or (parts := split_filter(source.filter, max_length)) is None:
        return SourceParts(source, [source])
    included, excluded = ([replace(source, filter=each) for each in side] for side in parts[:2])
    return SourceParts(source, included, excluded, parts.overlap, parts.paths)


def _too_long(status: int, length: int) -> SpileError:
    if length <= _FILTER_LENGTHS[-1]:
        advice, target = "Name fewer fields in select and expand, or shorten the filter.", "select"
    else:
        advice = (
            f"Its filter has {length:,} characters there, and Spile can only split lists and "
            f"conditions joined by or, into at most {MAX_PARTS:,} requests. "
            "Shorten the filter, or spread it over several calls."
        )
        target = "filter"
    return SpileError("too_large", f"The URL is too long for the service ({status}). {advice}", target=target)


async def read_page(query: PageQuery, progress: Progress) -> QueryPage:
    """Run a query whose filter may have any length."""

    async def read(parts: SourceParts) -> QueryPage:
        if parts.is_whole:
            return await query.run(progress)
        return await _PartsReader(parts, query.selection, progress).page(query.sorts, query.skip, query.top)

    return await with_parts(query.source, read)


async def scan_in_parts(
    source: RowSource,
    selection: Selection,
    new_sink: Callable[[], AnySink],
    reason: str,
    progress: Progress,
    expected: int = 0,
    enough: float = inf,
) -> AnySink:
    """The same as `scan`, for a filter of any length. The rows come in no particular order."""

    async def read(parts: SourceParts) -> AnySink:
        if parts.is_whole:
            return await scan(source, selection, new_sink, reason, progress, expected=expected, enough=enough)
        return await _PartsReader(parts, selection, progress).scan(new_sink(), reason)

    return await with_parts(source, read)


class _RowBuffer:
    """A sink for the rows of one part. They are held back until its scan, which may restart, has ended."""

    def __init__(self, on_rows: Callable[[], None]) -> None:
        self.pairs: list[_Pair] = []
        self._on_rows = on_rows

    def take(self, raws: list[RawRow], rows: list[Row]) -> None:
        self.pairs += zip(raws, rows, strict=True)
        self._on_rows()


class _PartsReader:
    def __init__(self, parts: SourceParts, selection: Selection, progress: Progress) -> None:
        self._parts, self._source, self._progress = parts, parts.whole, progress
        scope = self._source.scope
        self._identity = identity_fields(selection)
        self._selection = selection.with_paths(scope.paths_of(self._identity))
        self._keys_only = Selection(scope).with_paths(scope.paths_of(self._identity))
        self._rows_read: dict[int, int] = {}  # by the id of a part
        name = scope.entity_set.name
        if scope.type.semantics == "aggregate":
            if others := [path_text(path) for path in parts.paths if path_text(path) not in self._identity]:
                message = (
                    f"{_REASON}, and {name} would total each part by itself. "
                    f"Add {others[0]} to select, or use aggregate_entity."
                )
                raise SpileError("too_large", message, target="filter")
        elif not self._identity and not parts.add_up:
            message = f"{_REASON}, and {name} has no key by which to merge its parts. Shorten the filter."
            raise SpileError("too_large", message, target="filter")

    def _identify(self, raw: RawRow) -> Hashable:
        return repr([raw.get(name) for name in self._identity])

    async def _report(self, done: float, total: float | None) -> None:
        await self._progress(sum(self._rows_read.values()), None)

    async def _scan_part(self, part: RowSource, selection: Selection, reason: str) -> list[_Pair]:
        buffers: list[_RowBuffer] = []

        def count_rows() -> None:
            self._rows_read[id(part)] = len(buffers[0].pairs)
            if sum(self._rows_read.values()) > self._source.max_scan_rows:
                raise too_many_rows(self._source, None, reason)

        def new_buffer() -> _RowBuffer:
            buffers[:] = [_RowBuffer(count_rows)]
            return buffers[0]

        checked = verifiable_paths(part, part.filter.paths()) if part.filter else []
        if part.scope.type.semantics != "aggregate":  # one more dimension would split its totals
            selection = selection.with_paths(checked)
        return (await scan(part, selection, new_buffer, reason, self._report)).pairs

    async def _keys_in(self, sources: Sequence[RowSource]) -> set[Hashable]:
        async def keys_in(part: RowSource) -> list[Hashable]:
            return [self._identify(raw) for raw, _ in await self._scan_part(part, self._keys_only, _REASON)]

        return set().union(*await map_concurrently(keys_in, sources))

    def _unseen(self, pairs: Sequence[_Pair], seen: set[Hashable]) -> Sequence[_Pair]:
        """The rows that are not in `seen`, which they then join."""
        if self._parts.add_up:
            return pairs
        fresh = [pair for pair in pairs if self._identify(pair[0]) not in seen]
        seen.update(self._identify(raw) for raw, _ in fresh)
        return fresh

    async def scan(self, sink: AnySink, reason: str) -> AnySink:
        seen = await self._keys_in(self._parts.excluded)
        self._rows_read.clear()

        async def feed(part: RowSource) -> None:
            pairs = self._unseen(await self._scan_part(part, self._selection, reason), seen)
            sink.take([raw for raw, _ in pairs], [row for _, row in pairs])

        await map_concurrently(feed, self._parts.included)
        if any(self._rows_read.values()):
            withdraw_notes_on_empty_parts(self._source.notes)
        return sink

    async def page(self, sorts: Sequence[Sort], skip: int, top: int) -> QueryPage:
        """Merge the leading rows of every part, since any one of them may hold the whole page."""
        parts, scope = self._parts, self._source.scope
        seen = await self._keys_in(parts.excluded)
        excluded = len(seen)
        needed = skip + top + excluded
        if needed > self._source.max_scan_rows:
            raise too_many_rows(self._source, needed, _REASON)
        ties = [name for name in tie_breakers(scope, sorts, self._identity) if name in self._identity]
        order = [*sorts, *parse_order(scope, [name for name in ties if name in scope.type.properties])]
        selection = self._selection.with_paths(sort.path for sort in sorts)
        pages = await map_concurrently(
            lambda part: read_rows(PageQuery(part, selection, sorts, 0, needed), self._report, PageQuery.run),
            parts.included,
        )
        if any(each.rows or each.count for each in pages):
            withdraw_notes_on_empty_parts(self._source.notes)
        merged = merge_sorted(
            [list(zip(each.raws, each.rows, strict=True)) for each in pages], _row_of, order
        )
        fresh = (pair for each in merged for pair in self._unseen([each], seen))
        pairs = list(islice(fresh, skip + top + 1))
        unread = any(each.more for each in pages)
        if not unread:
            count: int | None = len(pairs) + sum(1 for _ in fresh)
        elif parts.overlap:
            count = len(await self._keys_in(parts.included)) - excluded
        else:
            counts = [each.count for each in pages]
            count = None if None in counts else sum(filter(None, counts)) - excluded
        more = len(pairs) > skip + top or (unread and (count is None or count > skip + top))
        pairs = pairs[skip : skip + top]
        return QueryPage([raw for raw, _ in pairs], [row for _, row in pairs], count, more)


def _row_of(pair: _Pair) -> Any:
    return pair[1]


async def read_rows(
    query: PageQuery,
    progress: Progress,
    run: Callable[[PageQuery, Progress], Awaitable[QueryPage]] = read_page,
) -> QueryPage:
    """All the rows that a query asks for, also from a service that sends fewer at a time."""
    page = latest = await run(query, progress)
    while latest.more and latest.rows and (read := len(page.rows)) < query.top:
        overlap = int(len(latest.rows) > 1)  # the last row is read again, to show whether rows have shifted
        start, identify = read - overlap, row_identifier(query.selection)
        latest = await run(replace(query, skip=query.skip + start, top=query.top - start), progress)
        if overlap and list(map(identify, latest.raws[:1])) != [identify(page.raws[-1])]:
            query.source.add_note(SHIFT_NOTE)
        page = replace(latest, raws=page.raws + latest.raws[overlap:], rows=page.rows + latest.rows[overlap:])
    return page
