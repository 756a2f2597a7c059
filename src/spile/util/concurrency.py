"""Asyncio helpers: the call that a task works for, work that calls share, batches, and a concurrent map."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Hashable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from cachetools import TLRUCache

from spile.errors import SpileError
from spile.util.context_values import ContextValue

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")
Other = TypeVar("Other")

_RENEW_EARLY_SECONDS = 60
_current_call: ContextVar[Hashable | None] = ContextVar("current_call", default=None)


def call_scope(call: Hashable | None) -> ContextValue:
    """Count the requests of this block, and of the tasks that it starts, as those of one call."""
    return ContextValue(_current_call, call)


def current_call() -> Hashable | None:
    """Return the call that the running code works for, if any."""
    return _current_call.get()


class SharedTask(Generic[Result]):
    """A task whose result several calls may await."""

    def __init__(self, work: Coroutine[Any, Any, Result]) -> None:
        # It is no one call's work: another call that joins it must not wait behind the first one's requests.
        with call_scope(None):
            self.task = asyncio.create_task(work)
        self._started = time.monotonic()

    async def result(self) -> Result:
        """Await the result. A caller that is cancelled leaves the task running for the others."""
        return await asyncio.shield(self.task)

    async def wait(self, timeout: float | None) -> None:
        """Wait until the task ends or is `timeout` seconds old, so slow work delays one call, not each."""
        left = None if timeout is None else self._started + timeout - time.monotonic()
        if left is None or left > 0:
            await asyncio.wait([self.task], timeout=left)


class SharedTasks:
    """Running tasks by key, so that work which several calls need is started only once."""

    def __init__(self) -> None:
        self._running: dict[Hashable, SharedTask[Any]] = {}

    def join(self, key: Hashable, start: Callable[[], Coroutine[Any, Any, Result]]) -> SharedTask[Result]:
        """The running task of this key, started now if there is none."""
        shared = self._running.get(key)
        if shared is None or shared.task.done():
            shared = self._running[key] = SharedTask(start())
            shared.task.add_done_callback(lambda task: self._forget(key, task))
        return shared

    def _forget(self, key: Hashable, task: asyncio.Task[Any]) -> None:
        if key in self._running and self._running[key].task is task:
            del self._running[key]
        # Work may outlast all who waited for it, and a bug in it must still show.
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, SpileError):
            log.error("Work that calls were waiting for failed", exc_info=error)

    async def aclose(self) -> None:
        await cancel_all([shared.task for shared in self._running.values()])


class Batcher(Generic[Item, Result]):
    """Work that is done for many items at once: those that arrive during one batch make up the next."""

    def __init__(self, work: Callable[[list[Item]], Awaitable[Result]]) -> None:
        self._work = work
        self._lock = asyncio.Lock()
        self._next: tuple[list[Item], SharedTask[Result]] | None = None

    async def submit(self, item: Item) -> tuple[Result, int]:
        """Wait for the item's batch. Returns the batch's result, and the item's position in it."""
        if self._next is None:
            items: list[Item] = []
            self._next = items, SharedTask(self._run(items))
        items, batch = self._next
        position = len(items)
        items.append(item)
        return await batch.result(), position

    async def _run(self, items: list[Item]) -> Result:
        async with self._lock:
            self._next = None
            return await self._work(items)


class ExpiringCache(Generic[Result]):
    """A cache for values that expire, such as tokens.

    It fetches a value once however many calls wait, and renews it a minute early.
    """

    def __init__(self, max_entries: int = 1) -> None:
        self._cache: TLRUCache[str, tuple[Result, float]] = TLRUCache(
            max_entries, lambda key, entry, now: now + entry[1] - _RENEW_EARLY_SECONDS
        )
        self._fetches = SharedTasks()

    async def get(self, key: str, fetch: Callable[[], Awaitable[tuple[Result, float]]]) -> Result:
        """Return the cached value, or call `fetch` for a new one and its lifetime in seconds."""
        if entry := self._cache.get(key):
            return entry[0]
        return await self._fetches.join(key, lambda: self._renew(key, fetch)).result()

    def discard(self, key: str, refused: Callable[[Result], bool]) -> None:
        """Drop the value, unless another call has replaced the refused one already."""
        if (entry := self._cache.get(key)) and refused(entry[0]):
            self._cache.pop(key, None)

    async def _renew(self, key: str, fetch: Callable[[], Awaitable[tuple[Result, float]]]) -> Result:
        entry = self._cache[key] = await fetch()
        return entry[0]


async def cancel_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel the tasks, and wait until all have ended."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def gather_settled(jobs: Sequence[Callable[[], Awaitable[Result]]]) -> list[Result]:
    """Run the jobs side by side. Once all have ended, raise the failure of the first that failed."""
    if len(jobs) == 1:
        return [await jobs[0]()]
    results: list[Result] = []
    for outcome in await asyncio.gather(*(job() for job in jobs), return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


async def both(first: Awaitable[Result], second: Awaitable[Other]) -> tuple[Result, Other]:
    """Await two things side by side. It raises the failure that awaiting them in turn would."""
    later = asyncio.ensure_future(second)
    try:
        return await first, await later
    finally:
        await cancel_all([later])


async def map_concurrently(work: Callable[[Item], Awaitable[Result]], items: Iterable[Item]) -> list[Result]:
    """Apply `work` to all items at once, with the results in order. A failure cancels the rest.

    The requests that it sends wait for their system's request limit.
    """
    tasks = [asyncio.ensure_future(work(item)) for item in items]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
