"""Files in the state database, where every replica finds them."""

import math
import secrets
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from itertools import count
from typing import BinaryIO

import sqlalchemy as sql

from spile.errors import SpileError
from spile.files import limits
from spile.files.storage import CHUNK_BYTES, StoredFile, folded, numbered_names
from spile.store.database import Database
from spile.store.tables import file_chunks, files


class FileDatabase:
    """A `FileStorage` of one owner's files, which expire. They are kept in chunks, so memory stays level."""

    def __init__(self, database: Database, owner: str, *, drops_oldest: bool = False) -> None:
        """With `drops_oldest`, old files make room for a new one, which is otherwise refused."""
        self._database = database
        self._owner = owner
        self._drops_oldest = drops_oldest

    def _select(self) -> "sql.Select[*tuple[object, ...]]":
        own = files.select().where(files.c.owner == self._owner, files.c.expires > time.time())
        return own.order_by(files.c.created.desc())

    async def list(self) -> list[StoredFile]:
        rows = await self._database.run(lambda connection: connection.execute(self._select()).all())
        return [
            StoredFile(
                row.name, row.size, *(datetime.fromtimestamp(t, UTC) for t in (row.created, row.expires))
            )
            for row in rows
        ]

    async def chunks(self, name: str) -> AsyncIterator[bytes]:
        named = self._select().where(files.c.name == name)
        file = await self._database.run(lambda connection: connection.execute(named).first())
        gone = SpileError("not_found", f"{name} has just expired, or was deleted.", target="file")
        if file is None:
            raise gone
        query = sql.select(file_chunks.c.content).where(file_chunks.c.file == file.id)
        for position in range(math.ceil(file.size / CHUNK_BYTES)):
            one = query.where(file_chunks.c.position == position)
            if (chunk := await self._database.run(lambda connection: connection.scalar(one))) is None:  # noqa: B023
                raise gone
            yield chunk

    async def add(self, name: str, content: BinaryIO) -> str:
        size = content.seek(0, 2)
        content.seek(0)

        def add(connection: sql.Connection) -> str:
            taken = self._make_room(connection, size)
            free = next(each for each in numbered_names(name) if folded(each) not in taken)
            file, now = secrets.token_hex(16), time.time()
            expires = now + limits.RETENTION_DAYS * 86_400
            row = {"id": file, "owner": self._owner, "name": free, "size": size, "created": now}
            connection.execute(files.insert(), row | {"expires": expires})
            for position, chunk in zip(count(), iter(lambda: content.read(CHUNK_BYTES), b"")):
                row = {"file": file, "position": position, "expires": expires, "content": chunk}
                connection.execute(file_chunks.insert(), row)
            return free

        return await self._database.run(add, lock=self._owner)

    def _make_room(self, connection: sql.Connection, size: int) -> set[str]:
        """Check the owner's quota for one more file, and return the names that are taken."""
        kept = [*connection.execute(self._select())]
        while (
            len(kept) >= limits.MAX_CALLER_FILES
            or sum(row.size for row in kept) + size > limits.MAX_CALLER_BYTES
        ):
            if not (self._drops_oldest and kept):
                raise SpileError(
                    "too_large",
                    f"A caller may keep {limits.MAX_CALLER_FILES:,} files of "
                    f"{limits.MAX_CALLER_BYTES // limits.MEGABYTE} MB together. "
                    "Delete some on the console's Files page.",
                )
            self._delete(connection, kept.pop().name)
        return {folded(row.name) for row in kept}

    async def delete(self, name: str) -> None:
        await self._database.run(lambda connection: self._delete(connection, name))

    def _delete(self, connection: sql.Connection, name: str) -> None:
        named = (files.c.owner == self._owner, files.c.name == name)
        ids = sql.select(files.c.id).where(*named)
        connection.execute(file_chunks.delete().where(file_chunks.c.file.in_(ids)))
        connection.execute(files.delete().where(*named))
