"""The reads of one set for a statement: its size, and then its rows, its leading rows or its totals.

A statement may name a set more than once, as a self-join does. Each such *use* has its *own filter*: those of
its conditions that the service can take. The set is read once, with the rows that any of its uses needs.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from math import inf
from typing import Any

from sqlglot import exp

from spile.errors import SpileError
from spile.odata.aggregate.compute import compute
from spile.odata.aggregate.pushdown import can_push
from spile.odata.filter import Filter, all_of, compare
from spile.odata.filter.tree import TRUE, Apply, Field, Literal, Node, fields_in, join, terms_of
from spile.odata.paths import Path, path_text
from spile.odata.read.asked_conditions import apply_conditions
from spile.odata.read.empty_result import empty_result_hints
from spile.odata.read.long_filters import read_rows, scan_in_parts
from spile.odata.read.ordering import Row, Sort, value_at
from spile.odata.read.query import PageQuery, QueryPage
from spile.odata.read.scan import Progress, TooManyRows
from spile.odata.read.single_row import fetch_row
from spile.odata.read.source import SAMPLE_ROWS, RowSource, is_refusal
from spile.odata.responses.errors import BackendError
from spile.odata.selection import Selection
from spile.sql.column_types import leaf_paths
from spile.sql.leading_rows_reader import LeadingRowsReader
from spile.sql.pushdown.constants import Constants
from spile.sql.pushdown.filters import FilterTranslator, filterable_path
from spile.sql.pushdown.limits import MAX_PAGE_ROWS, LeadingRows, leading_rows
from spile.sql.pushdown.needs import RowNeeds, conjuncts
from spile.sql.pushdown.restrictions import fitted_filters
from spile.sql.pushdown.totals import PartialTotals, partial_totals
from spile.sql.row_budget import RowBudget
from spile.sql.table_buffer import TableBuffer
from spile.sql.tables import SetTable
from spile.util.concurrency import map_concurrently

KeyFilters = Mapping[RowNeeds, Node]  # what the keys of other tables add to the filter of each use
_NO_KEYS: KeyFilters = {}


class SetReader:
    """A reader of the rows that the uses of one set need."""

    def __init__(
        self,
        table: SetTable,
        uses: Sequence[RowNeeds],
        constants: Constants,
        budget: RowBudget,
        is_expanded: bool,
    ) -> None:
        self.table, self.uses, self._budget = table, uses, budget
        self.translators = {use: FilterTranslator(table, use.alias, constants) for use in uses}
        sent = {use: self.translators[use].translate(use.conditions) for use in uses}
        self._own_filters = {use: join("and", [each.root for each in sent[use]]) for use in uses}
        # The rows to expect of the coming or running read: None if unknown, infinite if it gives no count.
        self.size: float | None = None
        self.size_is_recalled = False  # from an earlier statement, so that it may guide but not refuse
        self.on_size: Callable[[], None] = lambda: None  # called when a running read learns its size
        self.notes: list[str] = []
        self.leading: LeadingRows | None = None  # set if only the rows within a LIMIT are read
        self.totals: PartialTotals | None = None  # set if the service is asked for totals in place of rows
        self._small_lists = table.open_source().capabilities.small_lists
        self._whole: list[Row] | None = None  # all rows, if finding the size brought them
        self._sent: list[Node] = []  # the filters that the rows were read with
        self._progress_by_source: dict[int, tuple[int, int]] = {}  # the rows read and the rows expected
        if len(uses) == 1 and is_expanded and not table.scope.entity_set.singleton:
            translated = zip(uses[0].conditions, sent[uses[0]], strict=True)
            self._plan_shortcut([condition for condition, found in translated if found.exact])

    def _plan_shortcut(self, exact: Sequence[exp.Expr]) -> None:
        """Choose leading rows or totals in place of all rows, where that leaves the result as it is.

        `exact` are the conditions that the service applies just as SQL does.
        """
        table, (use,) = self.table, self.uses
        filters, fits = fitted_filters(table.scope, [self._own_filters[use]])
        if not fits or table.scope.entity_set.name in table.scope.model.dialect.lists_only_active:
            exact = []
        where = use.source.parent_select and use.source.parent_select.args.get("where")
        sends_whole_where = set(map(id, conjuncts(where))) <= set(map(id, exact))
        if len(filters) == 1 and sends_whole_where:
            self.leading = leading_rows(table, use)
        if totals := partial_totals(table, use, exact):
            is_analytical = table.scope.type.semantics == "aggregate"
            if (
                is_analytical
                or not totals.aggregation.paths
                or can_push(table.open_source(), totals.aggregation)
            ):
                self.totals = totals

    @property
    def is_filtered(self) -> bool:
        """Whether every use has a filter of its own, so that some rows need not be read."""
        return join("or", self._own_filters.values()) != TRUE

    @property
    def was_small(self) -> bool:
        """Whether the set was last read whole, and took only a small part of `max_scan_rows`."""
        return self.table.location.address in self._small_lists

    @property
    def is_complete(self) -> bool:
        """Whether all rows came with the request for the size, so that keys can save nothing."""
        return self._whole is not None

    @property
    def selection(self) -> Selection:
        """The used fields. An analytical set also gets all its dimensions, as its rows depend on them."""
        scope = self.table.scope
        paths = [leaf for each in self.table.used.values() if each.path for leaf in leaf_paths(each.path)]
        if scope.type.semantics == "aggregate":
            paths += scope.paths_of(
                name for name, each in scope.type.properties.items() if each.role == "dimension"
            )
        return Selection(scope).with_paths(paths)

    def sources(self, keys: KeyFilters = _NO_KEYS) -> list[RowSource]:
        """The lists to read. Raises if the set requires a filter that they lack."""
        uses = [join("and", [own, keys.get(use, TRUE)]) for use, own in self._own_filters.items()]
        return [self._source(each) for each in fitted_filters(self.table.scope, uses)[0]]

    def _source(self, root: Node) -> RowSource:
        """The set's rows under this filter."""
        table, source = self.table, self.table.open_source()
        condition = all_of(Filter(source.model, root))
        try:
            apply_conditions(source, table.location, condition, "", False, parameters=table.parameters)
        except SpileError as error:
            if error.code == "invalid_filter":
                error.message += " In SQL, compare it with values in WHERE, or join it to a few rows."
            raise
        return source

    def is_narrowed_by(self, keys: KeyFilters) -> bool:
        """Whether these keys leave out any rows, and give the set the filter that it may require."""
        every_use = all(use in keys or own != TRUE for use, own in self._own_filters.items())
        return bool(keys) and every_use and not self.lacks_filter(keys)

    def lacks_filter(self, keys: KeyFilters = _NO_KEYS) -> bool:
        """Whether the set requires a filter that neither its own filters nor these keys give."""
        try:
            self.sources(keys)
        except SpileError as error:
            return error.code == "invalid_filter"
        return False

    @cached_property
    def last_size(self) -> int | None:
        """How many rows the set last had under conditions of this kind."""
        sources = [] if self.lacks_filter() else self.sources()
        return sources[0].expected_rows if len(sources) == 1 else None

    async def find_size(self) -> None:
        """Ask how many rows the set's own filters leave. If they are few, they come with the answer."""
        if not self.is_filtered and self.last_size and self.last_size <= self._budget.small:
            self.size, self.size_is_recalled = self.last_size, True
            return
        self.size = inf
        if self.lacks_filter() or len(sources := self.sources()) > 1:
            return
        if not sources:
            self.size = 0
            return
        try:
            page = await self._page(sources[0], (), SAMPLE_ROWS - 1)
        except (BackendError, TooManyRows):  # the read itself reports it, if keys do not help
            return
        self.size = inf if page.count is None else page.count
        sources[0].remember_count(page.count)
        if not page.more:
            self._whole, self.totals = page.rows, None
            self._note_sources(sources)

    async def _page(self, source: RowSource, sorts: Sequence[Sort], top: int) -> QueryPage:
        return await read_rows(PageQuery(source, self.selection, sorts, 0, top), _no_progress)

    def _note_sources(self, sources: Sequence[RowSource]) -> None:
        """Keep the filters that the rows were read with, and the notes of those reads."""
        self._sent = [each.filter.root for each in sources if each.filter]
        self.notes += [note for each in sources for note in each.notes]

    def _buffer(self, rows: list[Row] | None = None) -> TableBuffer:
        buffer = TableBuffer(self.table.label, self.table.used.values())
        if rows:
            buffer.take([], rows)
        return buffer

    @property
    def may_be_small(self) -> bool:
        """Whether the set is worth reading before its size is known, as its own filter may leave few rows."""
        return self.is_filtered and not self.totals and not self.lacks_filter()

    async def read(self, keys: KeyFilters, only_if_small: bool = False) -> TableBuffer | None:
        """Read the set, with these keys added to its own filters.

        With `only_if_small`, a large set gives None after its first page, and has its `size`.
        """
        has_filter = bool(keys) or self.is_filtered
        if not has_filter:
            self._small_lists.discard(self.table.location.address)
        sources = self.sources(keys)
        for source in sources:
            source.max_scan_rows = self._budget.small if only_if_small else self._budget.limit
        try:
            buffer = await self._read(sources)
        except TooManyRows as error:
            if not only_if_small:
                raise self._budget.refusal(self.table, error.count) from None
            self.size, self._progress_by_source = error.count or inf, {}
            self._budget.reserve(self.table, 0)
            return None
        except BackendError as error:
            if not (has_filter and is_refusal(error)):
                raise
            return await self._read_unfiltered(error)
        rows_read = sum(done for done, _ in self._progress_by_source.values())
        self._budget.reserve(self.table, max(buffer.count, rows_read))
        self.size = buffer.count
        if not buffer.count and not keys:
            self._explain_empty_result()
        if not (has_filter or self.totals or self.leading) and self.size <= self._budget.small:
            self._small_lists.add(self.table.location.address)
        return buffer

    async def _read_unfiltered(self, refusal: BackendError) -> TableBuffer | None:
        """Read all rows of a set that has refused its filter, which the engine applies anyway."""
        self._own_filters = dict.fromkeys(self.uses, TRUE)
        self.leading = self.totals = self.size = None
        try:
            return await self.read({})
        except SpileError:
            raise refusal from None

    def _explain_empty_result(self) -> None:
        model = self.table.scope.model
        condition = all_of(Filter(model, join("or", self._own_filters.values())))
        self.notes += empty_result_hints(model, condition, in_sql=True)

    async def _read(self, sources: Sequence[RowSource]) -> TableBuffer:
        """Read in the cheapest way that is open: the rows in hand, totals, leading rows, or a scan."""
        if self.table.scope.entity_set.singleton:
            row = await fetch_row(self.table.open_source().session, self.selection, {})
            self.notes += row.notes
            return self._buffer([row.values])
        if self._whole is not None:
            return self._buffer(self._whole)
        if self.totals:
            buffer = await self._read_totals(self.totals, sources)
        elif (rows := await self._read_leading(sources)) is not None:
            buffer = self._buffer(rows)
        else:
            buffer = await self._scan(sources)
        self._note_sources(sources)
        if self.table.scope.type.semantics == "aggregate" and not self.totals:
            self.notes.append(
                f"{self.table.label} is analytical: a row is one combination of all its dimensions."
            )
        return buffer

    def _progress(self, number: int) -> Progress:
        """The progress callback for the source of this number. It keeps `size` and the budget current."""

        async def report(done: float, total: float | None) -> None:
            self._progress_by_source[number] = int(done), int(total or done)
            read, self.size = map(sum, zip(*self._progress_by_source.values(), strict=True))
            self._budget.reserve(self.table, int(self.size))
            self.on_size()
            await self._budget.report(self.table, read)

        return report

    async def _scan(self, sources: Sequence[RowSource]) -> TableBuffer:
        expected = int(self.size or 0) if len(sources) == 1 else 0
        enough = self.leading.size if self.leading and not self.leading.sort else inf

        async def scan(number: int) -> TableBuffer:
            return await scan_in_parts(
                sources[number],
                self.selection,
                self._buffer,
                self.table.label,
                self._progress(number),
                expected,
                enough,
            )

        whole = self._buffer()
        for part in await map_concurrently(scan, range(len(sources))):
            whole.extend(part)
        return whole

    async def _read_totals(self, totals: PartialTotals, sources: Sequence[RowSource]) -> TableBuffer:
        """Read a row for each group, and rewrite the statement so that it adds up those rows."""

        async def groups(number: int) -> list[list[Any]]:
            found = await compute(sources[number], totals.aggregation, 0, self._progress(number))
            return found.table() if found.rows_matched else []

        rows = [row for part in await map_concurrently(groups, range(len(sources))) for row in part]
        totals.rewrite()
        buffer = self._buffer()
        buffer.add(len(rows), list(zip(*rows, strict=True)))
        return buffer

    async def _read_leading(self, sources: Sequence[RowSource]) -> list[Row] | None:
        """The rows that the statement's LIMIT can leave; None if the set must be scanned."""
        leading = self.leading
        if (
            not leading
            or len(sources) != 1
            or leading.size >= self._budget.limit
            or leading.size > MAX_PAGE_ROWS
        ):
            return None
        (use,) = self.uses
        reader = LeadingRowsReader(
            self.table,
            self.selection,
            self._own_filters[use],
            self.translators[use],
            self._source,
            self._page,
        )
        return await reader.read(leading, sources[0])

    async def finds_as(self, column: str, typed: str, shown: str) -> bool:
        """Whether the service, asked for the `typed` value such as `17`, finds rows that show `0000017`."""
        if not (path := filterable_path(self.table, column)):
            return False
        terms = [term for root in self._sent[:1] for term in terms_of("and", root)]
        if len(self._sent) == 1 and any(_asks_only_for(term, path, typed, shown) for term in terms):
            return True
        others = [
            term for term in terms if all(path_text(f.path) != path_text(path) for f in fields_in(term))
        ]
        with suppress(SpileError):
            source = self._source(join("and", [*others, compare(path, "eq", typed).root]))
            return any(value_at(row, path) == shown for row in (await self._page(source, (), 1)).rows)
        return False


def _asks_only_for(term: Node, path: Path, typed: str, shown: str) -> bool:
    """Whether a filter's term compares a field with the typed value, and not with the shown one."""
    match term:
        case Apply("eq" | "in", (Field(path=own), *values)) if path_text(own) == path_text(path):
            return Literal(typed) in values and Literal(shown) not in values
    return False


async def _no_progress(done: float, total: float | None) -> None:
    pass
