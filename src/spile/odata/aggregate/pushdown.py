"""Pushdown through V4's `$apply`: the service groups by plain fields; Spile does date parts and averages."""

import asyncio
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import product
from typing import Any, Literal

from spile.errors import SpileError
from spile.odata import edm
from spile.odata.aggregate.plausibility import are_possible, bounds_of, doubtful_totals
from spile.odata.aggregate.request import AggregateColumn, Aggregation
from spile.odata.aggregate.totals import Accumulator, Totals, keys_of, rounded, values_of
from spile.odata.edm.numbers import DOUBLE_DIGITS
from spile.odata.paths import Path, path_text
from spile.odata.read.capabilities import ApplyShape
from spile.odata.read.long_filters import SourceParts, with_parts
from spile.odata.read.scan import Progress, too_many_rows
from spile.odata.read.source import RowSource, is_refusal
from spile.odata.responses.errors import BackendError
from spile.odata.responses.payload import RawRow
from spile.odata.selection import Selection

_GROUPS_PER_REQUEST = 2000
_MAX_GROUPS_FOR_RANKING = 10_000  # with more groups than this, only the leading ones are fetched


class PushdownFailed(Exception):
    """A failure to get totals from the service. `extent` says what that implies for later requests."""

    def __init__(self, extent: Literal["this time", "this shape", "refused", "ignored"]) -> None:
        self.extent = extent


def apply_shape(source: RowSource, aggregation: Aggregation) -> ApplyShape:
    """The fields that a request filters by and the columns that it asks for, without any values."""
    filtered = frozenset(map(path_text, source.filter.paths() if source.filter else ()))
    return filtered, frozenset(column.expression for column in aggregation.columns)


async def record_failure(source: RowSource, aggregation: Aggregation, failure: PushdownFailed) -> None:
    """Record what a failed pushdown proves, so that one odd request does not disable it for all."""
    known = source.capabilities
    if failure.extent != "this time":
        known.apply_works[apply_shape(source, aggregation)] = False
    if known.has_apply is not None:
        return
    if failure.extent == "ignored":
        known.has_apply = False
    elif failure.extent == "refused":
        try:
            await source.page({"$apply": "aggregate($count as agg0)"} | source.paging_options(0, 1))
        except SpileError as error:
            if isinstance(error, BackendError) and _refuses(error):
                known.has_apply = False
        else:
            known.has_apply = True


def _refuses(error: BackendError) -> bool:
    return is_refusal(error) or error.status == 404


def can_push(source: RowSource, aggregation: Aggregation) -> bool:
    """Whether `$apply` is worth trying and would give exact totals."""
    if source.model.version != 4 or source.scope.entity_set.apply_supported is False:
        return False
    known = source.capabilities
    if known.has_apply is False or known.apply_works.get(apply_shape(source, aggregation)) is False:
        return False
    # Grouping by a timestamp leaves as many groups as rows.
    if any(group.function and group.family == "datetime" for group in aggregation.groups):
        return False
    # With no scale, a database's float noise cannot be told from the sum's own digits.
    return source.model.dialect.exact_decimal_totals or not any(
        each.function in ("sum", "avg") and each.family == "decimal" and each.field.scale is None
        for each in aggregation.measures
    )


@dataclass(slots=True)
class _ApplyRequest:
    dimensions: list[Path]
    condition: str = ""
    accumulators: list[Accumulator] = field(default_factory=list)
    by_value: bool = False  # the last dimension is a field whose distinct values are counted here


def _requests(totals: Totals, distinct_by_value: bool) -> list[_ApplyRequest]:
    """The requests needed: mostly one, but `$count` counts nulls and distinct counts do not add up."""
    groups = totals.aggregation.groups
    main = _ApplyRequest([group.path for group in groups])
    requests = [main]
    for accumulator in totals.accumulators.values():
        column, grain = accumulator.column, accumulator.grain
        dimensions = main.dimensions if grain is None else [groups[index].path for index in grain]
        if column.function == "count" and column.path:
            requests.append(_without_nulls(totals, accumulator))
        elif column.function == "countdistinct" and (distinct_by_value or any(g.function for g in groups)):
            requests.append(_ApplyRequest([*dimensions, column.path], "", [accumulator], by_value=True))
        elif grain is not None:
            requests.append(_ApplyRequest(dimensions, "", [accumulator]))
        else:
            main.accumulators.append(accumulator)
    return requests


def _without_nulls(totals: Totals, *accumulators: Accumulator) -> _ApplyRequest:
    """A request for totals of one field, over the rows that have a value in it."""
    dimensions = [group.path for group in totals.aggregation.groups]
    return _ApplyRequest(dimensions, f"{path_text(accumulators[0].column.path)} ne null", list(accumulators))


async def push_down(source: RowSource, aggregation: Aggregation, needed: int, progress: Progress) -> Totals:
    """Compute the totals with `$apply`. `needed` is how many leading groups the answer shows."""
    return await with_parts(source, lambda parts: _push_down_parts(parts, aggregation, needed, progress))


async def _push_down_parts(
    parts: SourceParts, aggregation: Aggregation, needed: int, progress: Progress
) -> Totals:
    if not parts.add_up:
        raise PushdownFailed("this time")
    source, totals = parts.whole, Totals(aggregation)
    undeclared = source.may_ignore_options and not source.scope.entity_set.apply_supported
    requests = _requests(totals, distinct_by_value=undeclared or not parts.is_whole)
    # A mock server may serve any product's metadata, so every service has its first totals checked.
    # Only a runtime that declares `$apply` and adds exactly is spared, as it may allow no other method.
    shape = apply_shape(source, aggregation)
    spared = source.scope.entity_set.apply_supported and source.model.dialect.exact_decimal_totals
    bounded = undeclared or not (spared or shape in source.capabilities.plausible_totals)
    bounds = bounds_of(totals, requests[0].accumulators) if bounded else []
    requests[0].accumulators += bounds
    await _fetch(parts, totals, requests, needed, progress)
    if not are_possible(totals, bounds):
        raise PushdownFailed("this time")
    if source.may_ignore_options and not totals.partial:
        for column in doubtful_totals(totals):
            await _fetch_again(parts, totals, column, progress)
    source.capabilities.has_apply = True
    if totals.rows_matched > len(totals.keys):  # a group of one row shows nothing
        source.capabilities.plausible_totals.add(shape)
    return totals


async def _fetch_again(
    parts: SourceParts, totals: Totals, column: AggregateColumn, progress: Progress
) -> None:
    """Replace a total by that of the rows with a value. Each group of those must have one."""
    total, count = Accumulator(column), Accumulator(column._replace(function="count"))
    await _fetch(parts, totals, [_without_nulls(totals, total, count)], None, progress)
    if any(rows and key not in total.values for key, rows in count.values.items()):
        raise PushdownFailed("this shape")
    totals.accumulators[column.expression] = total


async def _fetch(
    parts: SourceParts, totals: Totals, requests: list[_ApplyRequest], needed: int | None, progress: Progress
) -> None:
    pairs = list(product(parts.included, requests))
    runs = [
        _ApplyReader(part, totals, each, needed if len(pairs) == 1 else None).fetch(progress)
        for part, each in pairs
    ]
    for outcome in await asyncio.gather(*runs, return_exceptions=True):
        if isinstance(outcome, BackendError) and _refuses(outcome):
            raise PushdownFailed("refused") from outcome
        if isinstance(outcome, edm.CONVERSION_ERRORS):
            raise PushdownFailed("this shape") from outcome
        if isinstance(outcome, BaseException):
            raise outcome


class _ApplyReader:
    """A reader of the pages of one `$apply` request into the totals."""

    def __init__(self, source: RowSource, totals: Totals, request: _ApplyRequest, needed: int | None) -> None:
        self.source, self.totals, self.request, self.needed = source, totals, request, needed
        self.selection = Selection(source.scope).with_paths(request.dimensions)
        self.by_value = request.by_value
        self.aliases = (
            {} if self.by_value else {f"agg{i}": each for i, each in enumerate(request.accumulators)}
        )
        self.ranked_by = self._ranking()
        self.seen: set[str] = set()  # the groups so far
        self.unseen = request.dimensions  # the dimensions that no group has had so far

    def _ranking(self) -> str | None:
        """The alias by which the service can put the leading groups first."""
        aggregation = self.totals.aggregation
        if (
            self.needed is None
            or not aggregation.order
            or any(group.function for group in aggregation.groups)
            or any(map(aggregation.spans_rows, aggregation.measures))  # it needs the groups left out too
        ):
            return None
        first = aggregation.columns[aggregation.order[0][0]]
        if first not in aggregation.measures or (first.path and first.family == "string"):
            return None
        return next(
            (alias for alias, each in self.aliases.items() if each.column.expression == first.expression),
            None,
        )

    def _options(self) -> dict[str, str]:
        names = list(dict.fromkeys(map(path_text, self.request.dimensions)))
        measures = [f"{_apply_expression(each.column)} as {alias}" for alias, each in self.aliases.items()]
        # With a count in every answer, one that was not aggregated shows.
        step = f"aggregate({','.join(measures or ['$count as agg0'])})"
        if names:
            step = f"groupby(({','.join(names)}),{step})"
        filters = [f"filter({text})" for text in (self.source.filter_text(), self.request.condition) if text]
        options = {"$apply": "/".join([*filters, step])}
        if self.ranked_by:
            _, descending = self.totals.aggregation.order[0]
            names.insert(0, f"{self.ranked_by} desc" if descending else self.ranked_by)
        return options | {"$orderby": ",".join(names)} if self.request.dimensions else options

    async def fetch(self, progress: Progress) -> None:
        await self._fetch_pages(progress)
        if self.unseen and self.seen:  # it did not group by them
            raise PushdownFailed("this time")

    async def _fetch_pages(self, progress: Progress) -> None:
        source, options, seen = self.source, self._options(), self.seen
        while True:
            page = await source.page(options | source.paging_options(len(seen), _GROUPS_PER_REQUEST))
            if any(alias not in raw for raw in page.rows for alias in self.aliases or ["agg0"]):
                raise PushdownFailed("ignored")
            self._fold(page.rows)
            if not page.rows or not (page.next_link or len(page.rows) == _GROUPS_PER_REQUEST):
                return
            if len(seen) >= min(_MAX_GROUPS_FOR_RANKING, source.max_scan_rows) and self._top_groups_known(
                page.rows[-1]
            ):
                self.totals.partial = True
                return
            if len(seen) > source.max_scan_rows:
                raise too_many_rows(source, None, "There are too many groups")
            await progress(len(seen), None)

    def _fold(self, raws: list[RawRow]) -> None:
        rows = list(map(self.selection.decode, raws))
        known = len(self.seen)
        self.seen.update(map(repr, rows))
        if len(self.seen) != known + len(rows):  # the groups moved between pages
            raise PushdownFailed("this time")
        self.unseen = [path for path in self.unseen if not any(_has(row, path) for row in rows)]
        # Some services leave out a dimension that is null.
        rows = [dict.fromkeys(self.selection.members) | row for row in rows]
        if (grain := self.request.accumulators[0].grain) is None:
            keys = self.totals.group_keys(rows)
        else:
            keys = keys_of([self.totals.aggregation.groups[index] for index in grain], rows)
        if self.by_value:
            (accumulator,) = self.request.accumulators
            accumulator.add(keys, values_of(accumulator.column, rows))
        for alias, accumulator in self.aliases.items():
            if accumulator.column.function.startswith("count"):
                accumulator.add_counts(
                    (key, int(raw[alias] or 0)) for key, raw in zip(keys, raws, strict=True)
                )
            else:
                accumulator.add(keys, [self._value(accumulator.column, raw[alias]) for raw in raws])

    def _value(self, column: AggregateColumn, value: Any) -> Any:
        """A partial total as a canonical value. Sums in doubles are exact to the scale only while short."""
        model = self.source.model
        if column.family == "boolean" and value is not None:
            return value in (1, "1", "true")
        if value is None or column.family not in ("integer", "decimal"):
            decode = edm.decoder(model, column.field)
            return decode(value) if decode and value is not None else value
        number, scale = Decimal(str(value)), 0 if column.family == "integer" else column.field.scale
        if model.dialect.exact_decimal_totals or scale is None:
            return f"{number:f}"
        if number and number.adjusted() + 1 + scale >= DOUBLE_DIGITS:
            raise PushdownFailed("this time")
        return f"{rounded(number, scale):f}"

    def _top_groups_known(self, last: RawRow) -> bool:
        """Whether no group still to come could rank among those shown."""
        if not self.ranked_by or self.needed is None or last[self.ranked_by] is None:
            return False
        index, descending = self.totals.aggregation.order[0]
        table, rank = self.totals.table(), self.totals.rank(index)
        # Nulls sort lowest here, and a database may have put them last.
        if len(table) <= self.needed or not (
            descending or self.aliases[self.ranked_by].column.function == "count"
        ):
            return False
        key = self.totals.group_keys([self.selection.decode(last)])[0]
        latest = next(row for row in table if tuple(row[: len(key)]) == key)
        ranks = [value for row in table if (value := rank(row)) is not None]
        return bool(rank(latest) == ranks[-1] != rank(table[max(self.needed - 1, 0)]))


def _has(row: Any, path: Path) -> bool:
    name = path[0].member.name
    return name in row and (len(path) == 1 or row[name] is None or _has(row[name], path[1:]))


def _apply_expression(column: AggregateColumn) -> str:
    return "$count" if column.function == "count" else f"{path_text(column.path)} with {column.function}"
