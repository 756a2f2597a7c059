"""The audit page's chart of calls as stacked bars, measured in percent of the picture."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from functools import cache
from itertools import count

from spile.server.console.audit.stats import DAYS, SLOT_SECONDS, CallCounts, CallKind

PERIODS = {"day": "24 hours", "week": "7 days", "month": f"{DAYS} days"}
# The outcomes of calls, from the bottom up, so that a few refusals stand on the axis and can be compared.
CHARTED = ("deny", "dry_run", "approval_required", "error", "allow")
_LABEL_EVERY = {"day": 6, "week": 1, "month": 7}
_MIN_HEIGHT = 1.5  # one refusal among thousands of calls must still show


@dataclass(frozen=True, slots=True)
class ChartBar:
    """The calls of one hour or day, stacked by decision."""

    label: str
    labelled: bool
    since: str  # as the list's filter takes it
    until: str  # empty for the last bar
    counts: Counter[str]
    pieces: list[tuple[str, float, float]]  # decision, top and height


@dataclass(frozen=True, slots=True)
class CallChart:
    """The bars of one period, the top of their scale, and the totals by decision."""

    bars: list[ChartBar]
    ceiling: int
    totals: Counter[str]


def draw_chart(call_counts: CallCounts, period: str, matches: Callable[[CallKind], bool]) -> CallChart:
    """The chart of the calls that match, over one of `PERIODS`."""
    starts, counted = _bar_starts(period), cache(matches)
    bounds = [*(each.isoformat(timespec="minutes") for each in starts), ""]
    edges = [each.timestamp() for each in starts]
    columns = [Counter[str]() for _ in starts]
    for slot, slot_counts in call_counts.slots.items():
        if after := bisect_right(edges, slot * SLOT_SECONDS):
            for kind, calls in slot_counts.items():
                if counted(kind):
                    columns[after - 1][kind.outcome] += calls
    highest = max(each.total() for each in columns)
    ceilings = (step * 10**power for power in count() for step in (2, 4, 6, 8, 10))
    ceiling = next(each for each in ceilings if each >= highest)
    every = _LABEL_EVERY[period]
    bars = [
        ChartBar(
            _label(start, period),
            index % every == every // 2,
            bounds[index],
            bounds[index + 1],
            counts,
            _stack(counts, ceiling),
        )
        for index, (start, counts) in enumerate(zip(starts, columns, strict=True))
    ]
    return CallChart(bars, ceiling, sum(columns, Counter()))


def _bar_starts(period: str) -> list[datetime]:
    now = datetime.now(UTC).astimezone()
    if period == "day":
        hour = now.replace(minute=0, second=0, microsecond=0)
        return [(hour - timedelta(hours=back)).astimezone() for back in range(23, -1, -1)]
    days = (now.date() - timedelta(back) for back in reversed(range(7 if period == "week" else DAYS)))
    return [datetime.combine(day, time()).astimezone() for day in days]


def _label(start: datetime, period: str) -> str:
    return f"{start:%H:%M}" if period == "day" else f"{start.day} {start:%b}"


def _stack(counts: Counter[str], ceiling: int) -> list[tuple[str, float, float]]:
    pieces, top, below = [], 100.0, 0
    for decision in filter(counts.get, CHARTED):
        below += counts[decision]
        height = max(top - 100 * (1 - below / ceiling), _MIN_HEIGHT)
        top -= height
        pieces.append((decision, round(top, 2), round(height, 2)))
    return pieces
