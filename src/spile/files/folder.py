"""Files in a folder of this machine."""

import asyncio
import os
import secrets
import shutil
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from spile.errors import SpileError
from spile.files.storage import CHUNK_BYTES, StoredFile, folded, numbered_names
from spile.store.private_files import open_private


class FileFolder:
    """A `FileStorage` of the regular files in one folder. A link counts only if it stays in the folder."""

    def __init__(self, path: Path, retention_seconds: float | None = None) -> None:
        """With `retention_seconds`, older files are deleted whenever one is added."""
        self.path = path.absolute()
        self._retention_seconds = retention_seconds

    async def list(self) -> list[StoredFile]:
        return sorted(await asyncio.to_thread(tuple, self._files()), key=lambda f: f.modified, reverse=True)

    def _files(self) -> Iterator[StoredFile]:
        with self._explained("read"), suppress(FileNotFoundError):
            for path in self.path.iterdir():
                # Excel marks an open workbook with a file whose name starts with a tilde.
                with suppress(OSError, RuntimeError):  # it went meanwhile, or is a loop of links
                    if not path.name.startswith((".", "~")) and self._target(path.name).is_file():
                        stat = path.stat()
                        yield StoredFile(path.name, stat.st_size, datetime.fromtimestamp(stat.st_mtime, UTC))

    def _target(self, name: str) -> Path:
        target = (self.path / name).resolve()
        if target.parent != self.path.resolve():
            raise PermissionError(0, "it is a link that leads out of the folder")
        return target

    async def chunks(self, name: str) -> AsyncIterator[bytes]:
        def no_link(path: str, flags: int) -> int:
            return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0))

        with self._explained(f"read {name} in"), open(self._target(name), "rb", opener=no_link) as file:
            while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                yield chunk

    async def add(self, name: str, content: BinaryIO) -> str:
        return await asyncio.to_thread(self._add, name, content)

    def _add(self, name: str, content: BinaryIO) -> str:
        partial = self.path / f".{secrets.token_hex(8)}.part"
        with self._explained(f"write {name} to"):
            try:
                with os.fdopen(open_private(partial, os.O_WRONLY | os.O_EXCL), "wb") as file:
                    shutil.copyfileobj(content, file)
                    file.flush()
                    os.fsync(file.fileno())
                self._delete_expired()
                taken = {folded(each.name) for each in self.path.iterdir()}
                free = (each for each in numbered_names(name) if folded(each) not in taken)
                return next(each for each in free if _publish(partial, self.path / each))
            finally:
                partial.unlink(missing_ok=True)

    def _delete_expired(self) -> None:
        if not self._retention_seconds:
            return
        for each in self._files():
            if time.time() - each.modified.timestamp() > self._retention_seconds:
                (self.path / each.name).unlink(missing_ok=True)

    async def delete(self, name: str) -> None:
        with self._explained(f"delete {name} in"):
            (self.path / name).unlink(missing_ok=True)

    @contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SpileError(
                "backend_error", f"Spile cannot {doing} {self.path}: {error.strerror}."
            ) from None


def _publish(partial: Path, path: Path) -> bool:
    """Give a finished file its name, unless another process has just taken it."""
    try:
        try:
            os.link(partial, path)
        except FileExistsError:
            raise
        except OSError:  # FAT and many network drives have no hard links
            path.touch(exist_ok=False)
            partial.replace(path)
    except FileExistsError:
        return False
    return True
