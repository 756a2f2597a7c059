"""The threshold of Python's garbage collector, which rises with the number of calls that run.

At its fixed default, a hundred calls at once spend a quarter of their CPU on having their live objects
searched. A high fixed threshold would instead keep the garbage of hundreds of calls, attachments included.
"""

import gc
import time

_THRESHOLD_PER_CALL = gc.get_threshold()[0]
_THRESHOLD_WITHIN_CALL = 20_000  # until a call ends: thousands of rows are live, and no garbage yet
# Calls end in waves, and a threshold that fell with each wave would start a collection each time.
_PEAK_SECONDS = 1


class GcThreshold:
    """A context manager that each call enters. It scales the threshold to the recent peak of calls."""

    def __init__(self) -> None:
        self._running = self._peak = 0
        self._peak_time = 0.0

    def __enter__(self) -> None:
        self._running += 1
        now = time.monotonic()
        if self._running >= self._peak or now - self._peak_time > _PEAK_SECONDS:
            self._peak, self._peak_time = self._running, now
        gc.set_threshold(max(_THRESHOLD_PER_CALL * self._peak, _THRESHOLD_WITHIN_CALL))

    def __exit__(self, *error: object) -> None:
        self._running -= 1
        gc.set_threshold(_THRESHOLD_PER_CALL * self._peak)
