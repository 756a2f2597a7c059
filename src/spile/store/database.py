"""The state database, whose transactions run off the event loop."""

import asyncio
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import sqlalchemy as sql

from spile.errors import SpileError
from spile.settings.schema import Settings
from spile.store import tables
from spile.store.engines import acquire_lock, migrate, postgres_engine, sqlite_engine

log = logging.getLogger(__name__)
Result = TypeVar("Result")

_PURGE_EVERY_SECONDS = 600
_RETRY_AFTER_SECONDS = 2
_KEEP_LOCKS_SECONDS = 86_400
_KEYS_PER_QUERY = 500

# The `lock` of every transaction that writes to the table of read versions, or to that of locks.
READ_VERSIONS_LOCK, LEASES_LOCK = "read versions", "leases"


class StoreDownError(SpileError):
    """The error for a state database that cannot be reached."""

    def __init__(self, consequence: str = "nothing was changed") -> None:
        super().__init__("backend_error", f"Spile's state store is not available, so {consequence}.")


class Database:
    """A connection pool and worker threads for the state database."""

    def __init__(self, settings: Settings) -> None:
        url = settings.database_url
        self._engine = postgres_engine(url.get_secret_value()) if url else sqlite_engine(settings.state_dir)
        # Threads of its own, so that a stalled database cannot take those that name look-ups need.
        self._threads = ThreadPoolExecutor(4 if url else 1, "spile-store")
        self.shared = url is not None  # among replicas
        self.retention_seconds = settings.journal_retention_days * 86_400
        self._closed = False
        self._autocommit_connections: dict[int, Any] = {}  # the driver's own, by thread
        self._next_purge = 0.0
        self._failed_at: float | None = None
        self._probe: asyncio.Future[None] | None = None

    async def run(self, work: Callable[[sql.Connection], Result], *, lock: str = "") -> Result:
        """Do `work` in one transaction. Transactions with the same `lock` run one after the other."""
        return await self._in_thread(self.transact, work, lock)

    async def _in_thread(self, work: Callable[..., Result], *arguments: object) -> Result:
        if self._closed:
            raise StoreDownError
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def transact(self, work: Callable[[sql.Connection], Result], lock: str = "") -> Result:
        """The blocking form of `run`."""
        try:
            if time.time() >= self._next_purge:
                self._migrate_and_purge()
            with self._engine.begin() as connection:
                if lock:
                    acquire_lock(connection, lock)
                result = work(connection)
        except (sql.exc.SQLAlchemyError, OSError) as error:
            if self._failed_at is None:
                cause = str(getattr(error, "orig", error)).partition("\n")[0]
                log.error("The state store failed, and writes are refused until it is back: %s", cause)
            self._failed_at = time.monotonic()
            raise StoreDownError from None
        if self._failed_at is not None:
            self._failed_at = None
            log.info("The state store is back")
        return result

    async def execute(self, statement: str, parameters: tuple[object, ...]) -> Sequence[Sequence[Any]]:
        """Run a PostgreSQL statement that is safe to repeat, and return its rows.

        It takes one round trip, where a transaction takes four and several times the CPU.
        """

        def in_transaction(connection: sql.Connection) -> Sequence[Sequence[Any]]:
            result = connection.exec_driver_sql(statement, parameters)
            return result.all() if result.returns_rows else []

        # A transaction migrates and purges when that is due, reconnects, and reports a failure.
        if time.time() < self._next_purge:
            cursor = await self._in_thread(self._autocommit, statement, parameters)
            if cursor is not None:
                return [] if cursor.rownumber is None else list(cursor.fetchall())
        return await self.run(in_transaction)

    async def try_autocommit(self, statement: str, parameters: tuple[object, ...]) -> bool:
        """Run a PostgreSQL statement in one round trip, and return whether it changed rows."""
        cursor = await self._in_thread(self._autocommit, statement, parameters)
        return cursor is not None and bool(cursor.rowcount)

    def _autocommit(self, statement: str, parameters: tuple[object, ...]) -> Any:
        """The driver's cursor with the statement's whole result; None if it failed."""
        connection: Any = self._autocommit_connections.get(threading.get_ident())
        try:
            if connection is None or connection.closed:
                pooled = self._engine.raw_connection()
                connection = self._autocommit_connections[threading.get_ident()] = pooled.driver_connection
                pooled.detach()
                connection.autocommit = True
            return connection.execute(statement, parameters)
        except (sql.exc.SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error):
            return None

    def is_up(self) -> bool:
        """Whether the last transaction worked, for reads, which must not wait for a database that is down.

        A database that is down is tried again in the background.
        """
        failed_at = self._failed_at
        if failed_at is None:
            return True
        is_due = time.monotonic() - failed_at > _RETRY_AFTER_SECONDS
        if is_due and (self._probe is None or self._probe.done()):
            self._probe = asyncio.ensure_future(self._run_probe())
        return False

    async def _run_probe(self) -> None:
        try:
            await self.run(lambda connection: None)
        except SpileError:
            log.debug("The state store is still down")

    def shared_key(self) -> bytes:
        """The state key that the database holds when the settings give none; created on first use."""

        def read_or_make(connection: sql.Connection) -> bytes:
            key = read_value(connection, "key")
            if key is None:
                log.warning("No state_key is set, so the audit chain's key is kept in the database itself")
                write_value(connection, "key", key := secrets.token_bytes(32))
            return key

        return self.transact(read_or_make, "key")

    def _migrate_and_purge(self) -> None:
        now = time.time()
        oldest = now - self.retention_seconds
        with self._engine.begin() as connection:
            migrate(connection)
            connection.execute(tables.journal.delete().where(tables.journal.c.time < oldest))
            connection.execute(tables.job_records.delete().where(tables.job_records.c.time < oldest))
            connection.execute(tables.approvals.delete().where(tables.approvals.c.expires < oldest))
            for table in (
                tables.bookmarks,
                tables.files,
                tables.file_chunks,
                tables.idempotency,
                tables.last_changes,
                tables.usage,
                tables.released_read_versions,
            ):
                connection.execute(table.delete().where(table.c.expires < now))
            acquire_lock(connection, READ_VERSIONS_LOCK)
            expired = tables.read_versions.update().where(tables.read_versions.c.expires < now)
            connection.execute(expired, {"record": b"", "expires": math.inf})
            acquire_lock(connection, LEASES_LOCK)
            connection.execute(tables.locks.delete().where(tables.locks.c.time < now - _KEEP_LOCKS_SECONDS))
        self._next_purge = now + _PURGE_EVERY_SECONDS

    async def aclose(self) -> None:
        if self._probe:
            await self._probe
        self._closed = True
        await asyncio.to_thread(self._threads.shutdown)
        for connection in self._autocommit_connections.values():
            connection.close()
        self._engine.dispose()


def select_by_keys(connection: sql.Connection, table: sql.Table, keys: Collection[str]) -> dict[str, Any]:
    """The table's rows that have one of these values in its column `key`, by that value."""
    query, listed = table.select().where(table.c.key.in_(sql.bindparam("keys", expanding=True))), list(keys)
    return {
        row.key: row
        for start in range(0, len(listed), _KEYS_PER_QUERY)
        for row in connection.execute(query, {"keys": listed[start : start + _KEYS_PER_QUERY]})
    }


def read_value(connection: sql.Connection, name: str) -> bytes | None:
    value: bytes | None = connection.scalar(
        sql.select(tables.values.c.value).where(tables.values.c.name == name)
    )
    return value


def write_value(connection: sql.Connection, name: str, value: bytes) -> None:
    """Set a named value. The caller must hold a lock that covers `name`."""
    if not connection.execute(
        tables.values.update().where(tables.values.c.name == name), {"value": value}
    ).rowcount:
        connection.execute(tables.values.insert(), {"name": name, "value": value})
