"""A query for one page of rows, with a local fallback for services that ignore options."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from spile.errors import SpileError
from spile.odata import edm
from spile.odata.paths import path_text
from spile.odata.read.condition_check import ConditionCheck
from spile.odata.read.condition_proofs import ConditionProofs
from spile.odata.read.counts import (
    Remainder,
    count_is_surprising,
    may_be_capped,
    out_of_reach,
    proven_count,
    remainder_after,
)
from spile.odata.read.filter_terms import Condition
from spile.odata.read.long_pages import LongPage
from spile.odata.read.order_check import likely_order_probes, order_is_applied, order_is_known
from spile.odata.read.ordering import Row, Sort, out_of_order, sort_by, value_at
from spile.odata.read.refusals import ListRequest
from spile.odata.read.scan import Progress, scan, too_many_rows
from spile.odata.read.source import (
    SAMPLE_ROWS,
    Options,
    Probe,
    RowPair,
    RowSource,
    identity_fields,
    list_options,
    order_option,
    row_identifier,
    verifiable_paths,
)
from spile.odata.responses.payload import RawRow, ResponsePage
from spile.odata.selection import Selection

_SEARCH_SAMPLE_ROWS = 200  # so that most searches are whole in one page, and need no probe
_MAX_ROWS_TO_SETTLE_DOUBT = 999  # a list this short is read through where probes cannot prove a page


@dataclass(slots=True)
class QueryPage:
    """The rows of one page, with the total count and whether more follow."""

    raws: list[RawRow]
    rows: list[Row]  # decoded, perhaps with more fields than were selected
    count: int | None
    more: bool


@dataclass(slots=True)
class PageQuery:
    """A query for `top` rows from `skip` on."""

    source: RowSource
    selection: Selection
    sorts: Sequence[Sort]
    skip: int
    top: int

    async def run(self, progress: Progress) -> QueryPage:
        """Fetch the page. Where the service does not apply a condition or the order, scan and apply it."""
        return await _PageReader(self, progress).read()


class _PageReader:
    """One run of a `PageQuery`: from the service while that shows no fault, and else from a scan."""

    def __init__(self, query: PageQuery, progress: Progress) -> None:
        self.query, self.progress, self.sorts = query, progress, query.sorts
        self.check = ConditionCheck(query.source)
        self.proofs = ConditionProofs(self.check)
        self.order_ignored = False
        source, selection = query.source, query.selection
        if source.scope.type.semantics != "aggregate":  # one more dimension would split its totals
            sorted_by = verifiable_paths(source, [sort.path for sort in query.sorts])
            selection = selection.with_paths([*sorted_by, *source.scope.paths_of(source.scope.type.keys)])
        self.fetched = self.check.with_fields(selection)

    @property
    def faults(self) -> list[tuple[str, str]]:
        """What the service does not apply, and why: such as `("ignores", "order")`."""
        if self.sorts and not self.query.source.accepts(order_option(self.sorts)):
            return [*self.check.faults, ("refuses", "order")]
        return [*self.check.faults, ("ignores", "order")] if self.order_ignored else self.check.faults

    async def read(self) -> QueryPage:
        while not self.faults:
            if probes := self._likely_probes():
                async with self.query.source.sending_ahead(probes):
                    page = await self._from_service()
            else:
                page = await self._from_service()
            if page:
                return page
        return await self._from_scan()

    def _likely_probes(self) -> list[Probe]:
        source = self.query.source
        if not source.may_ignore_options or self.query.skip or self.proofs.names_keys:
            return []
        return [
            *self.proofs.likely_probes(self.fetched, self.sorts),
            *likely_order_probes(source, self.fetched, self.sorts),
        ]

    def _sample_size(self) -> int:
        source = self.query.source
        if not source.may_ignore_options:
            return 0
        if source.search and not source.capabilities.searches:
            return _SEARCH_SAMPLE_ROWS
        return SAMPLE_ROWS if source.filter or self.sorts else 0

    async def _from_service(self) -> QueryPage | None:
        """The page as the service gives it; None if that showed a fault, so that it is read again."""
        source, fetched, skip, top = self.query.source, self.fetched, self.query.skip, self.query.top
        start = skip if source.can_skip else 0
        # One row more than the page shows whether there is another, even with no count.
        size = skip - start + top + 1
        if start < skip and size > source.max_scan_rows:
            raise too_many_rows(source, size, "The service cannot skip rows")
        asked = max(size, self._sample_size())
        options = list_options(source, fetched, self.sorts)
        request = ListRequest(
            self.check,
            fetched,
            self.sorts,
            options | source.count_options() | source.paging_options(start, asked),
        )
        page = await request.send(lambda: self._window(options, start, size, asked))
        if page is None or (start and not source.can_skip):
            return None
        if count_is_surprising(source, page):
            self.proofs.forget()
        if start and not page.rows:
            return await self._past_the_end(page)
        rows = list(map(fetched.decode, page.rows))
        self.order_ignored = out_of_order(rows, self.sorts)
        if not await self.check.rows_stand(fetched, rows, first=True) or self.order_ignored:
            return None
        seen = start + len(rows)
        rest: Remainder = "more"
        if len(rows) < asked and not page.next_link:
            rest = await remainder_after(source, options, page, seen, row_identifier(fetched))
        shown = slice(skip - start, skip - start + top)
        found = QueryPage(page.rows[shown], rows[shown], None, seen > skip + top or rest != "none")
        if rest != "none" and seen <= skip:  # the service holds back the rows of this page
            return await self._from_scan()
        if rest == "none":
            found.count = seen
        return await self._proven(found, options, page, rows, start, rest)

    async def _past_the_end(self, page: ResponsePage) -> QueryPage:
        """An empty page proves nothing, so an unproven service has its first rows checked instead."""
        query = self.query
        counted = bool(page.count) and (page.count or 0) <= query.skip
        if not query.source.may_ignore_options or (
            counted and self.proofs.all_proven and not may_be_capped(query.source, page.count or 0)
        ):
            return QueryPage([], [], page.count, False)
        count = (await replace(query, sorts=(), skip=0, top=0).run(self.progress)).count
        return await self._from_scan() if (count or 0) > query.skip else QueryPage([], [], count, False)

    async def _window(self, options: Options, skip: int, size: int, sample: int) -> ResponsePage:
        """The rows from `skip` on. Until the service is known to skip, its first row is fetched too."""
        source = self.query.source
        window = LongPage(source, self.fetched, options, skip, size, sample).read()
        if not source.may_ignore_options:
            return await window
        known, identify = source.capabilities, row_identifier(self.fetched)

        def as_first(page: ResponsePage) -> tuple[str | None, int]:
            return options.get("$orderby"), hash(identify(page.rows[0]))

        if not skip:
            if len((page := await window).rows) >= size:
                known.first_rows.add(as_first(page))
            return page
        probe = "first row", source.can_top, *options
        if known.skips:
            page = await window
            # With more rows than it counts, or with a row that began a list, it may have stopped skipping.
            too_many = page.count is not None and skip + len(page.rows) > page.count
            if not (too_many or (page.rows and as_first(page) in known.first_rows)):
                return page
            first = await source.probe(probe, options)
        else:
            page, first = await asyncio.gather(window, source.probe(probe, options))
        if page.rows and first is None:
            source.add_note("In doubt: nothing shows that the service skipped the rows before these.")
        elif page.rows and first and first.rows:
            known.first_rows.discard(as_first(page))
            known.first_rows.add(as_first(first))
            known.skips = identify(page.rows[0]) != identify(first.rows[0])
        return page

    async def _proven(
        self,
        found: QueryPage,
        options: Options,
        page: ResponsePage,
        rows: list[Row],
        start: int,
        rest: Remainder,
    ) -> QueryPage | None:
        """`found` with its count, once probes show that the rows not in hand were filtered and sorted too."""
        source, proofs, fetched = self.query.source, self.proofs, self.fetched
        complete = rest == "none" and not start
        unproven = proofs.unproven(rows[0], complete) if rows else []
        sorts = () if complete else self.sorts
        results: Sequence[bool | None] = True, True
        if unproven or source.search or not order_is_known(source, sorts):
            results = await asyncio.gather(
                order_is_applied(source, fetched, sorts, None if start else rows),
                proofs.search_is_applied(fetched, complete or not rows),
                *(proofs.is_applied(each, fetched, sorts, start, rows[0], page.count) for each in unproven),
            )
        ordered, searched, *applied = results
        if ordered is False:
            self.order_ignored = True
            return None
        suspects = [each for each, result in zip(unproven, applied, strict=True) if not result]
        doubted = [each.label for each in suspects] + ([] if searched else ["the search"])
        claimed = page.count if found.count is None else found.count
        if doubted:
            found.count = None
        elif found.count is None and rest != "out of reach":
            found.count, claimed = await proven_count(source, options, page, start, proofs.count_is_filtered)
        if ordered is None:
            doubted.append(f"the order by {', '.join(path_text(sort.path) for sort in sorts)}")
        if rest == "out of reach":
            source.add_note(f"In doubt: {out_of_reach(start + len(rows), page.count)}")
        elif doubted or (found.count is None and claimed is not None):
            if settled := await self._settled_by_scan(suspects, claimed, False in (searched, *applied)):
                return settled
            if found.count is None and claimed is not None:
                source.add_note(
                    f"In doubt: the service counts {claimed} rows, but may stop there or count others."
                )
        if doubted:
            source.add_note(
                f"In doubt: nothing shows that the service applies {' and '.join(doubted)} to all rows."
            )
        return found

    async def _settled_by_scan(
        self, suspects: Sequence[Condition], claimed: int | None, likely_ignored: bool
    ) -> QueryPage | None:
        """The page from a scan; None if that is too large or fails, as the query has an answer already."""
        limit = self.query.source.max_scan_rows if likely_ignored else _MAX_ROWS_TO_SETTLE_DOUBT
        if (claimed or 0) > limit:
            return None
        source = self.query.source
        limited = replace(source, max_scan_rows=min(limit, source.max_scan_rows))
        reader = _PageReader(replace(self.query, source=limited), self.progress)
        try:
            return await reader._from_scan(suspects)
        except SpileError:
            if likely_ignored and reader.faults:  # the answer in hand is then known to be wrong
                raise
            return None

    async def _from_scan(self, suspects: Sequence[Condition] = ()) -> QueryPage:
        """The page from all rows, which Spile sorts. They come with the fields that `suspects` read."""
        query = self.query
        paths = [*(sort.path for sort in self.sorts), *(path for each in suspects for path in each.fields)]
        selection = self.fetched.with_paths(paths)
        keys = [(_sort_key(sort), sort.descending) for sort in self.sorts]
        end = query.skip + query.top
        reason = self._reason() or "The service holds back rows"
        kept = await scan(
            query.source, selection, lambda: _TopRows(keys, end), reason, self.progress, self.check
        )
        self._refuse_split_totals(self.check.with_fields(selection))
        if reason := self._reason():
            query.source.add_note(f"{reason}, so Spile applied it.")
        pairs = kept.pairs[query.skip :]
        return QueryPage([raw for raw, _ in pairs], [row for _, row in pairs], kept.count, kept.count > end)

    def _refuse_split_totals(self, scanned: Selection) -> None:
        """Raise if an analytical set was read by further dimensions, and so in finer rows."""
        query = self.query
        if query.source.scope.type.semantics != "aggregate":
            return
        fixed = [path_text(each.fields[0]) for each in self.check.conditions if each.operator == "eq"]
        if added := [
            name for name in identity_fields(scanned) if name not in (*query.selection.members, *fixed)
        ]:
            advice = f"Add {added[0]} to select, so that Spile can apply it, or use aggregate_entity."
            raise SpileError("unsupported", f"{self._reason()}. {advice}".removeprefix(". "), target="select")

    def _reason(self) -> str:
        """The faults as a sentence, such as "The service ignores this filter and order"."""
        faults = self.faults
        clauses = [
            f"{verb} this {' and '.join(what for each, what in faults if each == verb)}"
            for verb in dict(faults)
        ]
        return f"The service {' and '.join(clauses)}" if clauses else ""


def _sort_key(sort: Sort) -> Callable[[RowPair], Any]:
    comparable = edm.sort_key(sort.path[0].scope.model, sort.field)
    return lambda pair: None if (value := value_at(pair[1], sort.path)) is None else comparable(value)


class _TopRows:
    """A sink that counts all rows, and keeps the first `size` of them in the order of `keys`."""

    def __init__(self, keys: Sequence[tuple[Callable[[RowPair], Any], bool]], size: int) -> None:
        self._keys, self._size = keys, size
        self.pairs: list[RowPair] = []
        self.count = 0

    def take(self, raws: list[RawRow], rows: list[Row]) -> None:
        self.count += len(rows)
        self.pairs += zip(raws, rows, strict=True)
        sort_by(self.pairs, self._keys)
        del self.pairs[self._size :]
