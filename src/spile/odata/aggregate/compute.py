"""The choice of how to aggregate: `$apply`, a plain count, or a scan."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from spile.odata.aggregate.analytical import extra_dimensions
from spile.odata.aggregate.pushdown import (
    PushdownFailed,
    apply_shape,
    can_push,
    push_down,
    record_failure,
)
from spile.odata.aggregate.request import Aggregation
from spile.odata.aggregate.totals import Totals
from spile.odata.read.long_filters import read_page, scan_in_parts
from spile.odata.read.query import PageQuery
from spile.odata.read.scan import Progress
from spile.odata.read.source import RowSource, verifiable_paths
from spile.odata.responses.errors import BackendError
from spile.odata.selection import Selection
from spile.util.concurrency import cancel_all


async def compute(source: RowSource, aggregation: Aggregation, needed: int, progress: Progress) -> Totals:
    """Compute the totals. `needed` is how many leading groups the answer shows."""
    failure = None
    if can_push(source, aggregation):
        try:
            return await _push_down_verified(source, aggregation, needed, progress)
        except PushdownFailed as error:
            failure = error
    totals = await _count_only(source, aggregation, progress) or await scan_in_parts(
        source,
        await _scan_selection(source, aggregation),
        lambda: Totals(aggregation),
        "The service cannot compute this exactly",
        progress,
    )
    # Only now is it clear that `$apply` was at fault, and not the filter.
    if failure:
        await record_failure(source, aggregation, failure)
    return totals


async def _push_down_verified(
    source: RowSource, aggregation: Aggregation, needed: int, progress: Progress
) -> Totals:
    """Push down, and check the rows against the service's count: it may silently drop a filter or groups."""
    apply_works, shape = source.capabilities.apply_works, apply_shape(source, aggregation)
    if not source.may_ignore_options and (source.filter is None or shape in apply_works):
        return await push_down(source, aggregation, needed, progress)
    before, counting = None, asyncio.create_task(_count(source, progress))
    try:
        totals = await push_down(source, aggregation, needed, progress)
        with suppress(BackendError):  # some sets answer nothing but `$apply`
            before = await counting
    finally:
        await cancel_all([counting])
    if before is not None and not _covers(totals, before, before):
        # Rows may have come or gone meanwhile, so the totals are taken again, between two counts.
        totals = await push_down(source, aggregation, needed, progress)
        after = await _count(source, progress) or 0
        if not _covers(totals, *sorted((before, after))):
            raise PushdownFailed("this shape" if before == after else "this time")
    if before is None and source.may_ignore_options and (source.filter or aggregation.groups):
        source.add_note("In doubt: the service has no exact count of rows to check its totals against.")
    if totals.rows_matched:
        apply_works[shape] = True
    return totals


def _covers(totals: Totals, least: int, most: int) -> bool:
    return totals.rows_matched <= most and (totals.partial or totals.rows_matched >= least)


async def _count(source: RowSource, progress: Progress) -> int | None:
    counted = replace(source, notes=[])
    count = (await read_page(PageQuery(counted, Selection(source.scope), (), 0, 1), progress)).count
    for note in () if count is None else counted.notes:  # else they concern a count that is not used
        source.add_note(note)
    return count


async def _count_only(source: RowSource, aggregation: Aggregation, progress: Progress) -> Totals | None:
    """The totals of a plain `count()`, which needs no scan; None for any other aggregation."""
    if aggregation.paths or source.scope.type.semantics == "aggregate":
        return None
    if (count := await _count(source, progress)) is None:
        return None
    totals = Totals(aggregation)
    for accumulator in totals.accumulators.values():
        accumulator.add_counts([((), count)])
    return totals


async def _scan_selection(source: RowSource, aggregation: Aggregation) -> Selection:
    filtered = verifiable_paths(source, source.filter.paths()) if source.filter else []
    analytical = source.scope.type.semantics == "aggregate"
    dimensions = await extra_dimensions(source, aggregation, filtered) if analytical else []
    return Selection(source.scope).with_paths([*aggregation.paths, *filtered, *dimensions])
