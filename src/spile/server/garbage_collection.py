"""The pace of Python's garbage collector while calls run.

At its fixed default, a hundred calls at once spend a quarter of their CPU on having their live objects
searched. A high fixed threshold would instead keep the garbage of hundreds of calls, attachments included.
"""

import gc

_THRESHOLD_PER_CALL = gc.get_threshold()[0]


class CollectorPace:
    """A context for each running call, which keeps the collector's threshold in step with their number."""

    def __init__(self) -> None:
        self._running = 0

    def __enter__(self) -> None:
        self._running += 1
        gc.set_threshold(_THRESHOLD_PER_CALL * self._running)

    def __exit__(self, *error: object) -> None:
        self._running -= 1
        gc.set_threshold(_THRESHOLD_PER_CALL * max(self._running, 1))
