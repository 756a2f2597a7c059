"""The policy's limits as they apply to one call."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec import UNSET

from spile.core.partial_write import PartialWriteError
from spile.core.plan import Plan, RowAllowance
from spile.errors import SpileError
from spile.gate.policy.model import Limits
from spile.gate.rate_limits import CALLS, ROWS, WRITES, RateCharge, RateLimiter


class CallLimits:
    """One call's charges to its caller's limits."""

    def __init__(self, limiter: RateLimiter, limits: Limits, caller: str) -> None:
        self._limiter = limiter
        self._limits = limits
        self._caller = caller

    @property
    def row_allowance(self) -> RowAllowance | None:
        return None if self._limits.rows_per_hour is None else self.charge_rows

    async def admit(self, *, counts_as_call: bool, reads: bool) -> None:
        """Charge the call, and refuse a read if no rows are left."""
        charges = []
        if counts_as_call and (limit := self._limits.calls_per_minute) is not None:
            charges.append(RateCharge(self._caller, CALLS, 1, limit))
        if reads and (limit := self._limits.rows_per_hour) is not None:
            charges.append(RateCharge(self._caller, ROWS, 0, limit))
        if charges:
            await self._limiter.charge(*charges)

    async def charge_rows(self, wanted: int, needed: int) -> int:
        """Charge rows to the caller's limit. This is the call's `RowAllowance`."""
        if (limit := self._limits.rows_per_hour) is None or not (wanted or needed):
            return wanted
        return await self._limiter.charge(RateCharge(self._caller, ROWS, wanted, limit, needed))

    async def charge_preview(self, plan: Plan) -> int:
        """Charge the rows whose present values a preview shows, and return their number."""
        rows = sum(any(field.old is not UNSET for field in each.fields) for each in plan.changes)
        return await self.charge_rows(rows, rows)

    async def charge_conflict(self, error: SpileError) -> None:
        """Charge the rows that a conflict shows, and take out those for which no rows are left."""
        if "present" in error.details and not await self.charge_rows(1, 0):
            del error.details["present"]
        if further := error.details.get("furtherRows"):
            paid = await self.charge_rows(len(further), 0)
            error.details["furtherRows"] = dict(list(further.items())[:paid])

    async def check_write(self, plan: Plan) -> None:
        """Raise if the write would not fit, so that no one is asked to approve it in vain."""
        if (limit := self._limits.writes_per_hour) is not None:
            await self._limiter.charge(RateCharge(self._caller, WRITES, 0, limit, plan.row_count))

    @asynccontextmanager
    async def charging_write(self, plan: Plan) -> AsyncIterator[None]:
        """Charge all the rows of a write before the block, and refund them if it surely changed none."""
        if (limit := self._limits.writes_per_hour) is None:
            yield
            return
        charged_at = time.time()
        await self._limiter.charge(
            RateCharge(self._caller, WRITES, plan.row_count, limit, plan.row_count, charged_at)
        )
        try:
            yield
        except SpileError as error:
            if error.code != "outcome_unknown" and not isinstance(error, PartialWriteError):
                await self.refund_writes(plan.row_count, charged_at)
            raise

    async def refund_writes(self, rows: int, charged_at: float) -> None:
        if (limit := self._limits.writes_per_hour) is not None and rows:
            with suppress(SpileError):
                await self._limiter.charge(RateCharge(self._caller, WRITES, -rows, limit, 0, charged_at))
