"""Locks on rows and systems, which hold across all processes that share the store.

A lock is a lease that its holder renews, so the locks of a process that was killed become free by themselves.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b

import sqlalchemy as sql

from spile.errors import SpileError
from spile.store.database import LEASES_LOCK, Database, StoreDownError, select_by_keys
from spile.store.records import new_id
from spile.store.tables import locks
from spile.util.concurrency import cancel_all

log = logging.getLogger(__name__)

LEASE_SECONDS = 15.0
_RENEWALS_PER_LEASE = 5
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.01, 0.2
_CLOCK_SKEW_SECONDS = 60  # the most that the clocks of two replicas are taken to differ
_BUSY = "Another change to the same data is still running, so nothing was written. Try again later."

_UPSERT = sql.text(
    f"INSERT INTO {locks.name} (key, holder, process, time) VALUES (:key, :holder, :process, :time) "
    "ON CONFLICT (key) DO UPDATE "
    "SET holder = excluded.holder, process = excluded.process, time = excluded.time"
)


@dataclass(slots=True)
class Lease:
    """One writer's hold on its locks. Times are by this machine's wall clock."""

    keys: frozenset[str]
    id: str = field(default_factory=new_id)
    renewed_at: float = 0.0
    previous_holder_left_at: float = 0.0  # at the latest

    def require_held(self) -> None:
        """Raise unless the locks will last for a request, as they may not after the process was suspended."""
        if self.keys and time.time() - self.renewed_at > LEASE_SECONDS * 2 / 3:
            raise SpileError("conflict", "Spile's lock for this change has lapsed, so nothing was written.")


class LockStore:
    """The locks that keep one writer from coming between another's check and its write."""

    def __init__(self, database: Database, state_key: Callable[[], bytes], timeout_seconds: float) -> None:
        self._database = database
        self._state_key = state_key
        self._timeout_seconds = timeout_seconds
        self._process = new_id()

    @asynccontextmanager
    async def hold(self, names: Iterable[str], timeout: float = 0, busy: str = _BUSY) -> AsyncIterator[Lease]:
        """Hold the named locks. They are taken all at once or not at all, so writers cannot deadlock.

        It waits for `timeout` seconds, or else for as long as a write can take, and then raises `busy`.
        """
        lease = Lease(await asyncio.to_thread(self._keys, names))
        if not lease.keys:
            yield lease
            return
        await self._acquire(lease, timeout or self._timeout_seconds + LEASE_SECONDS, busy)
        renewing = asyncio.create_task(self._keep_renewing(lease))
        try:
            yield lease
        finally:
            await cancel_all([renewing])
            try:
                await self._set_holder(lease, None)
            except SpileError:
                log.warning("A lock could not be released, and lapses in %d seconds", LEASE_SECONDS)

    def _keys(self, names: Iterable[str]) -> frozenset[str]:
        """The names as keyed digests, since the name of a row holds its key."""
        try:
            digest = partial(blake2b, key=self._state_key(), person=b"locks", digest_size=16)
        except OSError:
            raise StoreDownError from None
        return frozenset(digest(name.encode()).hexdigest() for name in names)

    async def _acquire(self, lease: Lease, timeout: float, busy: str) -> None:
        deadline, pause = time.monotonic() + timeout, _FIRST_POLL_SECONDS
        while not await self._database.run(partial(self._try_acquire, lease), lock=LEASES_LOCK):
            if time.monotonic() > deadline:
                raise SpileError("conflict", busy)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)

    def _try_acquire(self, lease: Lease, connection: sql.Connection) -> bool:
        now, rows = time.time(), select_by_keys(connection, locks, lease.keys).values()
        if any(row.holder and now - row.time < LEASE_SECONDS for row in rows):
            return False
        lease.renewed_at = now
        lease.previous_holder_left_at = max((self._left_at(row, now) for row in rows), default=0.0)
        holding = {"holder": lease.id, "process": self._process, "time": now}
        connection.execute(_UPSERT, [{"key": key, **holding} for key in lease.keys])
        return True

    def _left_at(self, row: sql.Row[tuple[str, str | None, str, float]], now: float) -> float:
        if row.holder:  # it never said that it was done
            return now
        other_clock = self._database.shared and row.process != self._process
        return float(row.time) + (_CLOCK_SKEW_SECONDS if other_clock else 0)

    async def _keep_renewing(self, lease: Lease) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / _RENEWALS_PER_LEASE)
            started = time.time()
            with suppress(SpileError):
                if await self._set_holder(lease, lease.id) == len(lease.keys):
                    lease.renewed_at = started

    async def _set_holder(self, lease: Lease, holder: str | None) -> int:
        """Renew or release the locks that the lease still has, and return how many those are."""
        update = locks.update().where(locks.c.holder == lease.id)
        return await self._database.run(
            lambda connection: connection.execute(update, {"holder": holder, "time": time.time()}).rowcount,
            lock=LEASES_LOCK,
        )
