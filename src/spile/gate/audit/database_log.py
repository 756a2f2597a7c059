"""The audit log in the database that replicas share."""

import asyncio
import io
import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial

import sqlalchemy as sql
from sqlalchemy.dialects.postgresql import aggregate_order_by

from spile.errors import SpileError
from spile.gate.audit.chain import ChainHead, HashChain
from spile.gate.audit.log import AuditLog, AuditSnapshot, gap_entry
from spile.store.database import Database, StoreDownError, write_value
from spile.store.tables import audit, values

log = logging.getLogger(__name__)

_HEAD = "audit head"
_MAX_QUEUED = 100_000
_PAGE_SIZE = 2_000
_RETRY_SECONDS = 2
_LOCK_HEAD = sql.select(values.c.value).where(values.c.name == _HEAD).with_for_update()
# Adds nothing unless the head is still the one that the lines were chained to.
_APPEND = f"""
    WITH head AS (UPDATE {values.name} SET value = %s WHERE name = %s AND value = %s RETURNING 1)
    INSERT INTO {audit.name}
    SELECT %s::bigint + number, line
    FROM head, unnest(string_to_array(%s, chr(10))) WITH ORDINALITY AS added (line, number)
"""


class DatabaseAuditLog(AuditLog):
    """An audit log in PostgreSQL. Lines are queued, and those that wait together share a transaction."""

    location = "the database"

    def __init__(self, database: Database, key: Callable[[], bytes]) -> None:
        self._database = database
        self._key = key
        self._chain: HashChain | None = None
        self._queue: list[bytes] = []
        self._head = b""  # as this process last wrote it
        self._stored = 0
        self._lost = 0
        self._storing: asyncio.Task[bool] | None = None
        self._retrying: asyncio.Task[None] | None = None

    def add(self, entry: bytes) -> None:
        if len(self._queue) < _MAX_QUEUED:
            self._queue.append(entry)
        else:
            self._lost += 1

    async def persist(self) -> None:
        stored = self._database.is_up() and await self._flush()
        if not stored and (self._retrying is None or self._retrying.done()):
            self._retrying = asyncio.create_task(self._retry())

    async def commit(self, entry: bytes) -> None:
        self._queue.append(entry)
        if not await self._flush():
            raise StoreDownError

    async def _retry(self) -> None:
        while self._queue:
            await asyncio.sleep(_RETRY_SECONDS)
            await self._flush()

    async def _flush(self) -> bool:
        """Store every line that is queued now, and return whether that worked."""
        wanted = self._stored + len(self._queue)
        while self._stored < wanted:
            if self._storing is None or self._storing.done():
                self._storing = asyncio.create_task(self._store_page())
            if not await asyncio.shield(self._storing):
                return False
        return True

    async def _store_page(self) -> bool:
        entries = self._queue[:_PAGE_SIZE]
        try:
            self._chain = self._chain or HashChain(await asyncio.to_thread(self._key))
            self._head = await self._append(self._chain, entries)
        except StoreDownError:
            return False
        except SpileError as error:
            log.error("The audit log cannot be written: %s", error.message)
            return False
        del self._queue[: len(entries)]
        self._stored += len(entries)
        if self._lost:
            self._queue.append(gap_entry(self._lost))
            self._lost = 0
        return True

    async def _append(self, chain: HashChain, entries: list[bytes]) -> bytes:
        """Append entries and return the new head.

        A transaction costs several times the CPU of a read, so it is used only when the head has moved.
        """
        if self._head and self._database.is_up():
            parameters = _append_parameters(chain, self._head, entries)
            if await self._database.try_autocommit(_APPEND, parameters):
                return parameters[0]
        return await self._database.run(partial(_append_under_lock, chain, entries), lock=_HEAD)

    @contextmanager
    def snapshot(self) -> Iterator[AuditSnapshot | None]:
        def read_end(connection: sql.Connection) -> tuple[bytes | None, int | None]:
            return connection.scalar(_LOCK_HEAD), connection.scalar(sql.select(sql.func.max(audit.c.seq)))

        head, last = self._database.transact(read_end, _HEAD)
        parts = [(audit.name, self._pages(audit.c.seq <= (last or 0), backwards=False))]
        yield AuditSnapshot(HashChain(self._key()), head or b"", parts) if head or last else None

    def newest_first(self) -> Generator[bytes, None, None]:
        return self._pages(sql.true(), backwards=True)

    def _pages(self, within: sql.ColumnElement[bool], *, backwards: bool) -> Generator[bytes, None, None]:
        query = audit.select().where(within).order_by(audit.c.seq.desc() if backwards else audit.c.seq)
        page = query
        while found := self._database.transact(partial(_fetch, page)):
            first, last, lines = found
            yield from reversed(lines) if backwards else lines
            page = query.where(audit.c.seq < first if backwards else audit.c.seq > last)

    async def aclose(self) -> None:
        if self._retrying:
            self._retrying.cancel()
        if not await self._flush():
            log.error("%d audit lines are lost: the database is down", len(self._queue) + self._lost)


def _fetch(query: sql.Select[int, str], connection: sql.Connection) -> tuple[int, int, list[bytes]] | None:
    """A page's lowest and highest position, and its lines in order. As one text, they cost far less CPU."""
    page = query.limit(_PAGE_SIZE).subquery()
    joined = sql.func.string_agg(page.c.line, aggregate_order_by(sql.literal("\n"), page.c.seq))
    first, last, text = connection.execute(
        sql.select(sql.func.min(page.c.seq), sql.func.max(page.c.seq), joined)
    ).one()
    return None if text is None else (first, last, io.BytesIO(f"{text}\n".encode()).readlines())


def _append_parameters(
    chain: HashChain, record: bytes, entries: list[bytes]
) -> tuple[bytes, str, bytes, int, str]:
    """The parameters of `_APPEND`, the first of which is the new head."""
    head = chain.read_head(record) if record else ChainHead()
    if head is None:
        raise SpileError("backend_error", "its head was made with another state_key, or was altered.")
    before, lines = head.seq, []
    for each in entries:
        line, head = chain.next_line(each, head)
        lines.append(line)
    return chain.write_head(head), _HEAD, record, before, b"".join(lines)[:-1].decode()


def _append_under_lock(chain: HashChain, entries: list[bytes], connection: sql.Connection) -> bytes:
    record = connection.scalar(_LOCK_HEAD)
    if record is None:
        write_value(connection, _HEAD, record := b"")
    parameters = _append_parameters(chain, record, entries)
    connection.exec_driver_sql(_APPEND, parameters)
    return parameters[0]
