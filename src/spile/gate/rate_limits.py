"""Rate limits for each caller.

A window slides in sixty steps, and never lets more than its limit pass.
"""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from spile.errors import SpileError
from spile.store.state import StateStore
from spile.util.concurrency import Batcher

if TYPE_CHECKING:
    import sqlalchemy as sql

_STEPS = 60


@dataclass(frozen=True, slots=True)
class RateWindow:
    """A rate limit's window: what it counts, and over how long."""

    name: str
    period: str
    seconds: int

    def expiry(self, now: float) -> int:
        """The time at which something done now no longer counts."""
        step = self.seconds // _STEPS
        return (int(now) // step + 1) * step + self.seconds


CALLS = RateWindow("calls", "a minute", 60)
WRITES = RateWindow("writes", "an hour", 3600)
ROWS = RateWindow("rows", "an hour", 3600)


class RateCharge(NamedTuple):
    """An amount to count against a caller's limit, as far as there is room. A negative one is a refund."""

    caller: str  # `Caller.id`
    window: RateWindow
    amount: int
    limit: int
    needed: int = 1  # with less room than this, it is refused and nothing is counted
    time: float = 0  # of what it counts, if that is not now


class _ChargeResult(NamedTuple):
    """The result of one charge to a rate limit."""

    granted: int
    room: int  # before it
    wait: int  # seconds until it would fit; 0 unless it was refused


RateCounters = defaultdict[tuple[str, str], dict[int, int]]  # by caller and window: amounts by their expiry


class RateLimiter:
    """The counter that enforces rate limits.

    Writes and rows are counted in the database, so that a restart gives no new allowance. Calls are counted
    in memory, unless replicas share the database.
    """

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._local: RateCounters = defaultdict(dict)
        self._batcher = Batcher(self._commit_batch)

    async def charge(self, *charges: RateCharge) -> int:
        """Count charges of different windows, and return how much of the last one was granted.

        Raises `rate_limited` for the first that is refused.
        """
        stored = [each for each in charges if self._store.shared or each.window is not CALLS]
        counts = await self._charge_in_store(stored) if stored else {}
        for charge in charges:
            count = counts.get(charge) or _count(self._local, [charge])[0]
            if count.wait:
                raise SpileError("rate_limited", _refusal(charge, count), retryAfterSeconds=count.wait)
        return count.granted

    async def _charge_in_store(self, charges: list[RateCharge]) -> dict[RateCharge, _ChargeResult]:
        """Concurrent charges share a transaction. While the database is down, only writes fail."""
        await self._store.import_database()
        has_write = any(each.window is WRITES for each in charges)
        with nullcontext() if has_write else suppress(SpileError):
            if has_write or self._store.database.is_up():
                counts, position = await self._batcher.submit(charges)
                return dict(zip(charges, counts[position], strict=True))
        return {}

    async def _commit_batch(self, calls: list[list[RateCharge]]) -> list[list[_ChargeResult]]:
        return await self._store.database.run(partial(_count_in_store, calls), lock="usage")


def _count_in_store(calls: list[list[RateCharge]], connection: "sql.Connection") -> list[list[_ChargeResult]]:
    from spile.store.rate_counters import read_counters, write_counters

    stored = read_counters(connection, {charge.caller for charges in calls for charge in charges})
    counters: RateCounters = defaultdict(dict)
    for (caller, window, expires), amount in stored.items():
        counters[caller, window][expires] = amount
    counts = [_count(counters, charges) for charges in calls]
    counted = {
        (*key, expires): amount for key, buckets in counters.items() for expires, amount in buckets.items()
    }
    write_counters(connection, stored, counted)
    return counts


def _count(counters: RateCounters, charges: Sequence[RateCharge]) -> list[_ChargeResult]:
    """Count each charge as far as it fits."""
    now, counts = time.time(), []
    for charge in charges:
        buckets = counters[charge.caller, charge.window.name]
        while buckets and (oldest := next(iter(buckets))) <= now:
            del buckets[oldest]
        room = max(0, charge.limit - sum(buckets.values()))
        if room < charge.needed:
            counts.append(_ChargeResult(0, room, _seconds_to_wait(buckets, charge, now)))
            continue
        if granted := min(charge.amount, room):
            expires = charge.window.expiry(charge.time or now)
            buckets[expires] = max(0, buckets.get(expires, 0) + granted)
        counts.append(_ChargeResult(granted, room, 0))
    return counts


def _seconds_to_wait(counters: Mapping[int, int], charge: RateCharge, now: float) -> int:
    """Seconds until there is room for a charge; the whole window if there never is."""
    used = sum(counters.values())
    for expires in sorted(counters):
        used -= counters[expires]
        if used + charge.needed <= charge.limit:
            return max(1, math.ceil(expires - now))
    return charge.window.seconds


def _refusal(charge: RateCharge, count: _ChargeResult) -> str:
    allowed = f"The policy allows {charge.limit} {charge.window.name} {charge.window.period}"
    if charge.needed <= 1:
        return f"{allowed}; try again in {count.wait} s."
    needs = f"this call {'changes' if charge.window is WRITES else 'returns at least'} {charge.needed} rows"
    if charge.needed > charge.limit:
        return f"{allowed}, and {needs}, related rows included. Make it smaller."
    return f"{allowed}; {count.room} are left, and {needs}. Make it smaller, or try again in {count.wait} s."
