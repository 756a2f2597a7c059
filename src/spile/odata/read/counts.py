"""Proof of where a list of rows ends, and so of its count.

A service may cut a page short without a next link. Its count may be missing, cover only the page, ignore the
filter or stop at a limit. So the end is proven where rows and count agree, or by asking for further rows.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Literal

from spile.errors import SpileError
from spile.odata.read.capabilities import ListHash
from spile.odata.read.source import Options, RowSource
from spile.odata.responses.payload import RawRow, ResponsePage

Remainder = Literal["none", "more", "out of reach"]

# Where pages and counts are known to stop. ABAP lists often end at 100, and Dataverse counts up to 5,000.
_COMMON_LIMITS = (100, 1000, 5000, 10_000)
# The numbers at which a count is checked. Each costs one request for a list that really has so many rows.
_COUNT_LIMITS = sorted(
    {*_COMMON_LIMITS, 50, 150, 200, 250, 255, 256, 300, 400, 500, 512, 999, 1024, 2000, 2500, 4096, 9999}
    | {20_000, 25_000, 32_767, 50_000, 65_535, 99_999, 100_000, 1_000_000}
)
_FEW_ROWS = 10  # no service limits a page to fewer
_ROWS_LOOKED_AHEAD = 200  # some services filter after they page, so that one row would prove nothing


def inline_count(source: RowSource, page: ResponsePage) -> int | None:
    """The page's count, unless the service is known to count only the rows of a page."""
    known = source.capabilities
    if page.count is None or not known.counts_beyond_page:
        return None
    if page.count > len(page.rows) and (passed := bisect_left(_COUNT_LIMITS, page.count)):
        known.counts_past = max(known.counts_past, _COUNT_LIMITS[passed - 1])
    return page.count


def may_be_capped(source: RowSource, count: int) -> bool:
    """Whether a count is at a limit that the service is not known to count past."""
    if not (source.may_ignore_options and _is_limit(source, count)):
        return False
    known = source.capabilities
    return known.counts_past < count and _exact_count(source, count) not in known.exact_counts


def _is_limit(source: RowSource, count: int) -> bool:
    return count in _COUNT_LIMITS or count in source.capabilities.count_limits


def count_is_surprising(source: RowSource, page: ResponsePage) -> bool:
    """Whether a filtered count is that of all rows, or has leapt up, for the first time with this filter.

    Either may mean that the service has stopped applying what it was seen to apply.
    """
    if not source.may_ignore_options or page.count is None or page.count <= len(page.rows):
        return False
    known, count = source.capabilities, page.count
    if not (conditions := source.conditions()):
        known.unfiltered_counts.add((source.address, count))
        return False
    listed, magnitude = _list_hash(source, conditions), count.bit_length()
    was_far_lower = any((listed, each) in known.count_magnitudes for each in range(magnitude - 1))
    has_leapt = was_far_lower and (listed, magnitude) not in known.count_magnitudes
    known.count_magnitudes.add((listed, magnitude))
    is_like_unfiltered = (source.address, count) in known.unfiltered_counts
    if is_like_unfiltered and (listed, count) not in known.counts_like_unfiltered:
        known.counts_like_unfiltered.add((listed, count))
        return True
    return has_leapt


def _list_hash(source: RowSource, conditions: Options) -> ListHash:
    return hash((source.address, *conditions.values()))


def _exact_count(source: RowSource, count: int) -> tuple[ListHash, int]:
    return _list_hash(source, source.conditions()), count


def _is_round(number: int) -> bool:
    return number >= _FEW_ROWS and (number % 10 == 0 or number % 25 == 0 or number.bit_count() == 1)


async def _count_alone(source: RowSource) -> int | None:
    with suppress(SpileError):
        return await source.for_probes().count_alone()
    return None


async def remainder_after(
    source: RowSource, options: Options, page: ResponsePage, seen: int, identify: Callable[[RawRow], Hashable]
) -> Remainder:
    """Whether rows follow a page that is shorter than was asked for. It ends with row number `seen`."""
    count = inline_count(source, page)
    if count == seen and not may_be_capped(source, count):
        return "none"
    if count is None and (seen < 2 or not (source.scope.entity_set.countable or _is_round(seen))):
        return "none"
    if not source.may_ignore_options:
        return "more" if seen < (count or 0) else "none"

    async def look_ahead() -> ResponsePage | None:
        if seen and not source.can_skip:
            return None
        return await source.probe("skip", options, seen, sample=_ROWS_LOOKED_AHEAD)

    if count is None:
        after, alone = await asyncio.gather(look_ahead(), _count_alone(source))
    else:
        after, alone = await look_ahead(), None
    if after and after.rows:
        shown, later = list(map(identify, page.rows)), list(map(identify, after.rows))
        known = set(shown)
        fresh = [each for each in later if each not in known]
        repeated = len(later) - len(fresh)
        # Only the page's last rows come again if as many were added before them.
        if repeated and (repeated >= len(shown) or later[:repeated] != shown[-repeated:]):
            source.capabilities.skips, after = False, None
        if fresh:
            if count == len(page.rows) and not may_be_capped(source, count):
                source.capabilities.counts_beyond_page = False
            return "more"
    if after and count == seen:
        source.capabilities.exact_counts.add(_exact_count(source, seen))
        return "none"
    if count is not None:
        alone = await _count_alone(source)
    return _weigh_counts(source, seen, count, alone, nothing_follows=after is not None)


async def remainder_after_last_page(source: RowSource, seen: int, count: int | None) -> Remainder:
    """Whether rows are missing from a list that was paged until the service had no more."""
    doubtful = _is_round(seen) and source.scope.entity_set.countable if count is None else count > seen
    if not (doubtful and source.may_ignore_options):
        return "none"
    return _weigh_counts(source, seen, count, await _count_alone(source), nothing_follows=True)


def _weigh_counts(
    source: RowSource, seen: int, inline: int | None, alone: int | None, nothing_follows: bool
) -> Remainder:
    """Decide by the counts. `nothing_follows` means that the service was asked for more, and sent none."""
    if alone == seen and (nothing_follows or seen < _COMMON_LIMITS[0] or not may_be_capped(source, seen)):
        return "none"
    if (claimed := max(inline or 0, alone or 0)) > seen:
        # A list that was cut off ends at a round number. Elsewhere it is the count that ignores something.
        if seen >= _FEW_ROWS and (seen % 50 == 0 or not nothing_follows):
            return "out of reach"
        source.add_note(f"In doubt: the service counts {claimed} rows, but sends {seen} and no more.")
    elif seen in _COMMON_LIMITS and not nothing_follows:
        return "out of reach"
    elif seen in _COMMON_LIMITS or (seen >= _FEW_ROWS and not nothing_follows):
        source.add_note(
            f"In doubt: the service sent {seen} rows, and has no count that shows them to be all."
        )
    return "none"


def out_of_reach(seen: int, count: int | None) -> str:
    """The message for a list whose end the service does not send."""
    sent = f"{seen} of its {count} rows" if count and count > seen else f"{seen} rows, which may not be all,"
    return f"The service sent {sent} and offers no way to the rest. Narrow the filter."


async def proven_count(
    source: RowSource, options: Options, page: ResponsePage, skip: int, filtered: bool = True
) -> tuple[int | None, int | None]:
    """The count of a list that goes on past `page`, or None; and what the service claims it to be.

    `filtered` is false if the inline count may ignore the filter.
    """
    seen, count = skip + len(page.rows), inline_count(source, page)
    if count is not None and count >= seen:
        of_page = source.may_ignore_options and count == seen
        if (filtered and not of_page and not may_be_capped(source, count)) or await _ends_at(
            source, options, count
        ):
            return count, count
    alone = await _count_alone(source)
    if count and count < seen:
        source.capabilities.count_limits.add(count)
    if count == len(page.rows) and (alone or 0) > seen:
        source.capabilities.counts_beyond_page = False
    if alone is None or alone < seen:
        return None, count if alone is None else alone
    checked = source.may_ignore_options and (source.conditions() or alone == seen)
    if not (checked or may_be_capped(source, alone)) or (
        alone != count and await _ends_at(source, options, alone)
    ):
        return alone, alone
    return None, alone


async def _ends_at(source: RowSource, options: Options, count: int) -> bool:
    """Whether row number `count` exists and is the last."""
    if count > 1 and not source.can_skip:
        return False
    page = await source.probe("skip", options, count - 1, size=2)
    ends = page is not None and len(page.rows) == 1
    if ends and _is_limit(source, count):
        source.capabilities.exact_counts.add(_exact_count(source, count))
    return ends


async def count_of_set(source: RowSource) -> int | None:
    """The count from `/$count`; None if there is none, or if it stops at a limit."""
    count = await source.count_alone()
    capped = count is not None and may_be_capped(source, count)
    return (
        None
        if count is None or (capped and not await _ends_at(source, source.conditions(), count))
        else count
    )
