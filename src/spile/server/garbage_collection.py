"""The threshold of Python's garbage collector, which rises with the number of calls that run.

At its fixed default, a hundred calls at once spend a quarter of their CPU on having their live objects
searched. A high fixed threshold would instead keep the garbage of hundreds of calls, attachments included.
"""

import gc
import time

_THRESHOLD_PER_CALL, _MIDDLE_THRESHOLD, _FULL_THRESHOLD = gc.get_threshold()
_THRESHOLD_WITHIN_CALL = 20_000  # until a call ends: thousands of rows are live, and no garbage yet
# A full collection holds up every call while it searches a large call's rows, so it waits until none runs.
_FULL_THRESHOLD_WITHIN_CALL = 20 * _FULL_THRESHOLD
# By the thresholds alone, a server that is never idle would keep the garbage of its slow calls for hours.
_CALLS_PER_FULL_COLLECTION = 5000
# Calls end in waves, and a threshold that fell with each wave would start a collection each time.
_PEAK_SECONDS = 1


class GcThreshold:
    """A context manager that each call enters. It scales the threshold to the recent peak of calls."""

    def __init__(self) -> None:
        self._running = self._peak = self._ended = 0
        self._peak_time = 0.0

    def __enter__(self) -> None:
        self._running += 1
        now = time.monotonic()
        if self._running >= self._peak or now - self._peak_time > _PEAK_SECONDS:
            self._peak, self._peak_time = self._running, now
        self._set(max(_THRESHOLD_PER_CALL * self._peak, _THRESHOLD_WITHIN_CALL))

    def __exit__(self, *error: object) -> None:
        self._running -= 1
        self._set(_THRESHOLD_PER_CALL * self._peak)
        self._ended += 1
        if self._ended % _CALLS_PER_FULL_COLLECTION == 0:
            gc.collect()

    def _set(self, threshold: int) -> None:
        full = _FULL_THRESHOLD_WITHIN_CALL if self._running else _FULL_THRESHOLD
        gc.set_threshold(threshold, _MIDDLE_THRESHOLD, full)
