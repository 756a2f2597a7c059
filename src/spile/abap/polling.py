"""Polling, until a read shows a change that SAP has accepted, or until a long run has ended."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from spile.errors import SpileError

# Takes how much is done, of how much if that is known, and a text for the user.
Progress = Callable[[float, float | None, str], Awaitable[None]]

LAG_SECONDS = 5.0  # for how long a read may show the state before a write or an activation
READ_BACK_FAILED = "Reading back failed too."
_MAX_RUN_SECONDS = 1800.0
_FAILED = re.compile("fail|abort|cancel|error", re.IGNORECASE)
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.1, 1.0


async def attempts(seconds: float) -> AsyncIterator[float]:
    """Yield the time since the start: at once, then after growing pauses, until `seconds` have passed."""
    started, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
    while True:
        elapsed = time.monotonic() - started
        yield elapsed
        if elapsed >= seconds:
            return
        await asyncio.sleep(min(pause, seconds - elapsed))
        pause = min(2 * pause, _MAX_PAUSE_SECONDS)


def while_reads_may_lag() -> AsyncIterator[float]:
    return attempts(LAG_SECONDS)


def require_not_failed(run: str, status: str) -> None:
    if _FAILED.search(status):
        raise SpileError("backend_error", f"The {run} run ended without a result; its status is: {status}.")


def run_seconds(timeout: float, objects: int) -> float:
    """Return how long to wait for a run in the background: a request's timeout for each object."""
    return max(timeout, min(timeout * objects, _MAX_RUN_SECONDS))
