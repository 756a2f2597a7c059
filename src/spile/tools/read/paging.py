"""The paging of one caller's list across calls: `skip` finds the bookmark that the page before left."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import msgspec

from spile.odata.read.continuation import (
    Bookmark,
    ContinuedPage,
    Item,
    ListWindow,
    ReadWindow,
    RowMark,
    continue_list,
    row_marks,
)
from spile.odata.read.long_filters import read_rows
from spile.odata.read.ordering import Row, value_at
from spile.odata.read.query import PageQuery
from spile.odata.read.source import RowPair, RowSource, identity_fields
from spile.odata.responses.payload import RawRow
from spile.odata.services.registry import EntitySetTarget
from spile.tools.arguments import Arguments
from spile.tools.definition import ToolCall

# The arguments that decide which rows a list has, and their order.
_LIST_ARGUMENTS = ("filter", "search", "orderBy", "parameters", "includeDrafts", "groupBy", "measures")
_decode_bookmark = msgspec.msgpack.Decoder(Bookmark).decode


class Pager:
    """The bookmarks of the list that a call asks for."""

    def __init__(
        self, call: ToolCall, target: EntitySetTarget, source: RowSource, arguments: Arguments
    ) -> None:
        self._call = call
        self._skip: int = arguments.get("skip", 0)
        listed = [arguments.get(name) or None for name in _LIST_ARGUMENTS]
        row_type = source.scope.type
        if row_type.semantics == "aggregate" or not row_type.keys:  # its rows depend on what is selected
            listed += [arguments.get("select"), arguments.get("expand"), arguments.get("format")]
        named = repr((call.caller.id, target.service.name, source.address, listed))
        self.list_id = blake2b(named.encode(), digest_size=16).digest()

    def marks(self, keys: Iterable[Any] | None, places: Iterable[Any] | None) -> list[RowMark]:
        return row_marks(int.from_bytes(self.list_id[:8]), keys, places)

    async def page(self, read: ReadWindow[Item], top: int, *, is_kept: bool = False) -> ContinuedPage[Item]:
        """The page that the call's `skip` stands for. The rows of a list that `is_kept` cannot shift."""
        record = await self._call.workspace.store.bookmarks.get(self._key(self._skip)) if self._skip else None
        if is_kept and not record:
            return ContinuedPage(await read(self._skip, top), unmarked=self._skip)
        return await continue_list(read, self._skip, top, _decode_bookmark(record) if record else None)

    async def page_of_rows(self, query: PageQuery) -> ContinuedPage[RowPair]:
        """The same as `page`, for the rows of a query."""
        identity = identity_fields(query.selection)
        sorted_by = [
            sort.path
            for sort in query.sorts
            if not any(step.field in step.scope.entity_set.non_expandable for step in sort.path)
        ]
        selection = query.selection.with_paths([*query.source.scope.paths_of(identity), *sorted_by])

        def marks(raws: list[RawRow], rows: list[Row]) -> list[RowMark]:
            keys = [[raw.get(name) for raw in raws] for name in identity]
            if not any(value is not None for column in keys for value in column):
                return self.marks(None, rows)
            places = [[value_at(row, path) for row in rows] for path in sorted_by]
            return self.marks(zip(*keys, strict=True), zip(*places, strict=True) if places else None)

        async def read(start: int, size: int) -> ListWindow[RowPair]:
            window = PageQuery(query.source, selection, query.sorts, start, size)
            found = await read_rows(window, self._call.client.progress)
            pairs = list(zip(found.raws, found.rows, strict=True))
            return ListWindow(start, pairs, marks(found.raws, found.rows), found.count, found.more)

        return await self.page(read, query.top)

    async def remember(self, page: ContinuedPage[Any], shown: int) -> None:
        """Leave the bookmark for the answer's `nextSkip`, if it has one."""
        if shown and (page.window.more or shown < len(page.window.items)):
            record = msgspec.msgpack.encode(page.bookmark(shown))
            await self._call.workspace.store.bookmarks.put(self._key(self._skip + shown), record)

    def _key(self, skip: int) -> bytes:
        # The prefix is the format of the record.
        return blake2b(b"2:%d:" % skip + self.list_id, digest_size=16).digest()
