"""The order in which a statement's tables are read, and the join keys that are sent with each.

Sets are read side by side. But if a large set is joined to a small or filtered table, it is quicker to read
that table first, and to ask the large set only for the rows that have its keys. Such a join is a *link*, and
the tables that give the keys are its *providers*. Keys only save rows: the engine still runs the join.
"""

import asyncio
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from sqlglot import exp

from spile.odata.filter.tree import TRUE, Node, join
from spile.odata.read.scan import Progress
from spile.sql.engine.pool import Engine
from spile.sql.leading_zeros_in_files import padded_spellings, respell_keys
from spile.sql.leading_zeros_in_literals import DigitLiterals
from spile.sql.pushdown.constants import Constant, Constants
from spile.sql.pushdown.filters import filterable_path
from spile.sql.pushdown.join_keys import KeyFinder
from spile.sql.pushdown.needs import KeyLink, RowNeeds, find_needs
from spile.sql.row_budget import RowBudget
from spile.sql.set_reader import KeyFilters, SetReader
from spile.sql.statement import Statement
from spile.sql.table_buffer import TableBuffer
from spile.sql.tables import RowsTable, SetTable, fold
from spile.util.concurrency import cancel_all, map_concurrently

_FEW_KEYS = 100  # so many fit into one request
_USUAL_KEYS = 1000  # with more keys, it is usually quicker to read a set whole
_ROWS_PER_KEY = 8  # more keys still pay if the set has this many rows for each
_PROVIDER_ROWS_PER_KEY = 1.5  # how many of a provider's rows are taken to share a key
_MAX_KEYS = 20_000  # for a set that cannot be read whole
_FAR_SMALLER = 100  # an unfiltered provider is worth its keys only if the set is this many times as large
_TINY_ROWS = 50  # keys cannot save enough of so few rows to be worth a wait
_FEW_ROWS = 3000  # reading so many in vain costs about as much as one more wait


class _UsableLink(NamedTuple):
    """A join by which one use of a set can be filtered at its service."""

    use: RowNeeds
    link: KeyLink
    tables: set[str]  # those that provide its keys


class _KeyList(NamedTuple):
    """The condition that a column holds one of `size` keys."""

    size: int
    column: str
    condition: Node


async def load_tables(statement: Statement, engine: Engine, max_scan_rows: int, progress: Progress) -> None:
    """Read and load every table. Afterwards each table's `used` columns have the types that they got."""
    await StatementReader(statement, engine, max_scan_rows, progress).load()


class StatementReader:
    """The reader of all tables of one statement."""

    def __init__(self, statement: Statement, engine: Engine, max_scan_rows: int, progress: Progress) -> None:
        self._statement, self._engine = statement, engine
        self._budget = RowBudget(max_scan_rows, progress)
        self._literals = DigitLiterals(statement)
        self._needs = find_needs(statement)
        self._keys = KeyFinder(statement, engine)
        self.readers: dict[str, SetReader] = {}
        self.links: dict[str, list[_UsableLink]] = {}
        self._loaded: set[str] = set()  # the tables that are in the engine
        self._narrowed: set[str] = set()  # the sets that were read with keys
        self._running: dict[str, asyncio.Task[bool]] = {}
        self._changed = asyncio.Event()  # a read has ended, or has learnt its size

    async def plan(self) -> None:
        """Work out what each set's service is asked for, with no request."""
        constants, statement = Constants(), self._statement
        await constants.compute(self._engine, self._conditions())
        for name, table in statement.tables.items():
            if isinstance(table, SetTable):
                reader = SetReader(table, self._needs[name], constants, self._budget, statement.is_expanded)
                reader.on_size = self._changed.set
                self.readers[name], self.links[name] = reader, list(self._usable_links(name, reader))
        for name, reader in self.readers.items():
            if not self.links[name]:
                reader.sources()  # refuses at once if a required filter is missing

    def _conditions(self) -> list[exp.Expr]:
        return [each for uses in self._needs.values() for use in uses for each in use.conditions]

    def _usable_links(self, name: str, reader: SetReader) -> Iterator[_UsableLink]:
        """The set's links on a filterable column, whose keys can be had without the set itself."""
        if reader.leading or reader.table.scope.entity_set.singleton:
            return
        for use in reader.uses:
            for link in use.links:
                if not filterable_path(reader.table, link.column):
                    continue
                tables = self._keys.tables_behind(link)
                if tables is not None and name not in tables:
                    yield _UsableLink(use, link, tables)

    async def load(self) -> None:
        """Load the tables whose rows are in hand, such as files, and then read and load the sets."""
        await self.plan()
        for name, table in self._statement.tables.items():
            if isinstance(table, RowsTable):
                await self._load(name, await asyncio.to_thread(_buffer_of, table))
        try:
            await self._read_sets()
        finally:
            await cancel_all(self._running.values())
        self._statement.notes += [note for reader in self.readers.values() for note in reader.notes]

    async def _read_sets(self) -> None:
        """Start the sets that keys cannot help, and then each of the others as soon as it need not wait."""
        waiting = [name for name in self.readers if self._may_wait(name)]
        for name in self.readers.keys() - waiting:
            self._start(name, {}, only_if_small=bool(self.links[name]) and self.readers[name].may_be_small)
        await map_concurrently(lambda name: self.readers[name].find_size(), waiting)
        while waiting or self._running:
            self._changed.clear()
            for name in [name for name, task in self._running.items() if task.done()]:
                is_loaded = self._running.pop(name).result()
                if not is_loaded:  # it proved too large to be read without keys
                    waiting.append(name)
            if not await self._start_next(waiting) and self._running:
                await self._changed.wait()

    def _may_wait(self, name: str) -> bool:
        """Whether keys may matter to a set, so that its size is worth a request."""
        links, reader = self.links[name], self.readers[name]
        if any(self._is_selective(each, {name}) for each in links):
            return True
        return bool(links) and not (reader.was_small or reader.may_be_small)

    async def _start_next(self, waiting: list[str]) -> bool:
        """Start the smallest waiting set that is ready. False if all must wait for a running read."""
        waiting.sort(key=lambda name: (self.readers[name].lacks_filter(), self.readers[name].size))
        for name in waiting:
            if (keys := await self._keys_if_ready(name, waiting)) is not None:
                waiting.remove(name)
                self._start(name, keys)
                return True
        if self._running or not waiting:
            return False
        self._start(waiting.pop(0), {})  # they wait for each other, so the smallest goes without keys
        return True

    async def _keys_if_ready(self, name: str, waiting: list[str]) -> KeyFilters | None:
        """The key filters to start a set with, which may be empty; None if it should wait for a provider."""
        awaited = set() if self._is_not_worth_keys(name, waiting) else self._awaited_providers(name)
        if not awaited.isdisjoint(self._running):
            return None
        keys = await self._key_filters(name)
        return keys if keys or not awaited else None

    def _is_not_worth_keys(self, name: str, waiting: list[str]) -> bool:
        """Whether keys could save only a few rows of a set, and no larger one needs them passed on."""
        larger = [each for each in waiting if self._size(each) > _TINY_ROWS]
        is_provider = any(name in link.tables for each in larger for link in self.links[each])
        return name not in larger and not is_provider and not self._needs_keys(name)

    def _size(self, name: str) -> float:
        """The rows to expect of a set: 0 while nothing is known, and infinite if it cannot be counted."""
        return self.readers[name].size or 0

    def _needs_keys(self, name: str) -> bool:
        """Whether a set is too large for what is left of `max_scan_rows`."""
        return self._size(name) > self._budget.left_for(self.readers[name].table)

    def _awaited_providers(self, name: str) -> set[str]:
        """The tables that are not loaded yet, and whose keys are worth waiting for."""
        if self.readers[name].is_complete:
            return set()
        awaited: set[str] = set()
        for _, link, tables in self._worthwhile_links(name):
            being_read = (tables - self._loaded) & self._running.keys()
            largest = max((self._likely_size(each, name) for each in being_read), default=0)
            has_few_keys = largest <= max(_USUAL_KEYS, self._max_keys(name) * _PROVIDER_ROWS_PER_KEY)
            if self._needs_keys(name) or self._keys.narrows(link) or has_few_keys:
                awaited |= tables - self._loaded
        return awaited

    def _likely_size(self, provider: str, name: str) -> float:
        """The rows to expect of a provider that is being read.

        Until they are known, its size in an earlier statement serves, if a wrong guess costs the set little.
        """
        reader = self.readers[provider]
        may_guess = self._size(name) <= _FEW_ROWS and provider not in self._narrowed
        return (reader.last_size if reader.size is None and may_guess else reader.size) or 0

    async def _key_filters(self, name: str) -> KeyFilters:
        """For each use of a set, the filter by the keys that are known. Empty if they would not help."""
        reader = self.readers[name]
        if reader.is_complete:
            return {}
        lists: dict[RowNeeds, list[_KeyList]] = {use: [] for use in reader.uses}
        for use, link, tables in self._worthwhile_links(name):
            if tables <= self._loaded:
                values = await self._keys.values(link, self._loaded, self._max_keys(name))
                values = values and self._with_padded_spellings(name, link.column, values)
                if values is not None:
                    listed = reader.translators[use].one_of(link.column, values)
                    if listed != TRUE:
                        lists[use].append(_KeyList(len(values), link.column, listed))
        required = {fold(each) for each in reader.table.scope.entity_set.required_in_filter}
        filters = {use: _combined_filter(found, required) for use, found in lists.items() if found}
        return filters if reader.is_narrowed_by(filters) else {}

    def _with_padded_spellings(self, name: str, column: str, keys: list[Constant]) -> list[Constant] | None:
        """The keys, and a file's numbers with leading zeros. None if it is quicker to read the set whole."""
        padded = padded_spellings(self._statement, name, column, [value for _, value in keys])
        if len(keys) + len(padded) > (most := self._max_keys(name)) and most < _MAX_KEYS:
            return None
        return [*keys, *(Constant("Edm.String", each) for each in padded)]

    def _max_keys(self, name: str) -> int:
        """The most keys that are sent to a set. With more, it is read without them."""
        reader = self.readers[name]
        if reader.lacks_filter() or (self._needs_keys(name) and reader.size != inf):
            return _MAX_KEYS
        if (size := self._size(name)) == inf:
            return _USUAL_KEYS
        return int(min(max(_USUAL_KEYS, size / _ROWS_PER_KEY), size / 2, _MAX_KEYS))

    def _worthwhile_links(self, name: str) -> list[_UsableLink]:
        """The links whose keys may save rows of a set.

        The keys of an unfiltered provider mostly match every row, unless the provider is far smaller.
        """
        size = self._size(name)
        return [
            each
            for each in self.links[name]
            if self._needs_keys(name)
            or self._is_selective(each, {name})
            or all(self._size(other) * _FAR_SMALLER <= size for other in each.tables)
        ]

    def _is_selective(self, usable: _UsableLink, seen: set[str]) -> bool:
        """Whether a link's providers are filtered, by their own conditions or through links of their own.

        `seen` holds the sets that have been looked at, since links may form a circle.
        """
        if self._keys.narrows(usable.link) or not usable.tables or not usable.tables <= self.readers.keys():
            return True
        for name in usable.tables - seen:
            seen.add(name)
            reader = self.readers[name]
            if (
                name in self._narrowed
                or reader.is_filtered
                or any(use.own_conditions() for use in reader.uses)
            ):
                return True
            if any(self._is_selective(each, seen) for each in self.links[name]):
                return True
        return False

    def _start(self, name: str, keys: KeyFilters, only_if_small: bool = False) -> None:
        """Start a set's read, and reserve its rows in the budget if their number is known."""
        reader = self.readers[name]
        if keys:
            self._narrowed.add(name)
        if keys or reader.totals or reader.size == inf:
            reader.size = None
        elif reader.size and not reader.size_is_recalled:
            self._budget.reserve(reader.table, int(reader.size))
        self._running[name] = asyncio.create_task(self._read(name, keys, only_if_small))
        self._running[name].add_done_callback(lambda _: self._changed.set())

    async def _read(self, name: str, keys: KeyFilters, only_if_small: bool) -> bool:
        """Read and load a set. False if it proved large, so that it should wait for keys."""
        if buffer := await self.readers[name].read(keys, only_if_small):
            await self._load(name, buffer)
        return buffer is not None

    async def _load(self, name: str, buffer: TableBuffer) -> None:
        """Put a table into the engine, and match the leading zeros of what it is compared with."""
        table = self._statement.tables[name]
        table.used = dict(zip(table.used, await buffer.load(self._engine, name), strict=True))
        if reader := self.readers.get(name):
            trees = [self._statement.tree, *self._conditions()]
            await self._literals.respell(self._engine, name, table.used, reader.finds_as, trees)
        await respell_keys(self._statement, self._engine, self._loaded, name)
        self._loaded.add(name)


def _buffer_of(table: RowsTable) -> TableBuffer:
    """The used columns of a table whose rows are in hand."""
    buffer = TableBuffer(table.label, table.used.values())
    indexes = [index for index, key in enumerate(table.columns) if key in table.used]
    buffer.add(len(table.rows), [[row[index] for row in table.rows] for index in indexes])
    return buffer


def _combined_filter(lists: list[_KeyList], required: set[str]) -> Node:
    """The filter of all short lists and one long one, since two long ones would multiply the requests."""
    short = [each for each in lists if each.size <= _FEW_KEYS]
    long = [each for each in lists if each.size > _FEW_KEYS]
    long.sort(key=lambda each: (each.column not in required, each.size))
    return join("and", [each.condition for each in short + long[:1]])
