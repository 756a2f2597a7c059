"""The bookmarks of paged lists, in the database that replicas share."""

import time
from contextlib import suppress

from spile.errors import SpileError
from spile.store.bookmarks import RETENTION_SECONDS
from spile.store.database import Database
from spile.store.tables import bookmarks
from spile.util import jsonio
from spile.util.concurrency import Batcher

_SELECT = f"SELECT record FROM {bookmarks.name} WHERE key = %s AND expires > %s"
# In the order of their keys, so that two replicas never wait for each other's rows.
_UPSERT = f"""
    INSERT INTO {bookmarks.name} (expires, key, record)
    SELECT %s, key, decode(record, 'hex') FROM json_each_text(%s::json) AS added (key, record) ORDER BY key
    ON CONFLICT (key) DO UPDATE SET expires = excluded.expires, record = excluded.record
"""


class BookmarkTable:
    """Bookmarks in the database that replicas share. A read goes on while the database is down."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._batcher = Batcher(self._store)

    async def get(self, key: bytes) -> bytes | None:
        if self._database.is_up():
            with suppress(SpileError):
                rows = await self._database.execute(_SELECT, (key.hex(), time.time()))
                return rows[0][0] if rows else None
        return None

    async def put(self, key: bytes, record: bytes) -> None:
        """Wait until every replica can read the record. Those that wait together share a statement."""
        await self._batcher.submit((key, record))

    async def _store(self, added: list[tuple[bytes, bytes]]) -> None:
        # The driver passes one text for a fraction of the CPU that it takes for arrays.
        records = jsonio.to_text({key.hex(): record.hex() for key, record in added})
        if self._database.is_up():
            with suppress(SpileError):
                await self._database.execute(_UPSERT, (time.time() + RETENTION_SECONDS, records))
