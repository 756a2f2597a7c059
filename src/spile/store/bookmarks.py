"""The bookmarks of paged lists, which let any process go on where a page ended.

A record is opaque bytes under a digest. Losing one costs only a note in an answer, so no failure is raised.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from cachetools import TTLCache
from xxhash import xxh3_128_digest

from spile.store.private_files import open_private

RETENTION_SECONDS = 86_400
_SLOTS = 4096  # files; a newer record may take another's, so the folder never needs tidying
_MAX_BYTES_IN_MEMORY = 8_000_000
_CHECKSUM_BYTES = 16
_LENGTH_BYTES = 4


class BookmarkFiles:
    """Bookmarks in files, as a plain read opens no database.

    Each chat of one user has a process of its own, which therefore goes by its own bookmarks first.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own: TTLCache[bytes, bytes] = TTLCache(_MAX_BYTES_IN_MEMORY, RETENTION_SECONDS, getsizeof=len)

    async def get(self, key: bytes) -> bytes | None:
        if key in self._own:
            return self._own[key]
        try:
            data = Path(self._path(key)).read_bytes()
        except OSError:
            return None
        header = _CHECKSUM_BYTES + _LENGTH_BYTES
        body = data[header : header + int.from_bytes(data[_CHECKSUM_BYTES:header])]
        if data[:_CHECKSUM_BYTES] != _checksum(key, body):  # another key's, or half written
            return None
        expires, record = msgspec.msgpack.decode(body, type=tuple[float, bytes])
        return record if expires > time.time() else None

    async def put(self, key: bytes, record: bytes) -> None:
        self._own[key] = record
        body = msgspec.msgpack.encode((time.time() + RETENTION_SECONDS, record))
        # Overwritten in place: truncating or renaming makes some file systems wait for the disk.
        with suppress(OSError):
            file = open_private(self._path(key), os.O_WRONLY)
            try:
                os.write(file, _checksum(key, body) + len(body).to_bytes(_LENGTH_BYTES) + body)
            finally:
                os.close(file)

    def _path(self, key: bytes) -> str:
        return f"{self._folder}/{int.from_bytes(key) % _SLOTS:03x}"


def _checksum(key: bytes, body: bytes) -> bytes:
    return xxh3_128_digest(key + body)
