"""The audit log in a file, with rotation and recovery from crashes."""

import asyncio
import glob
import hashlib
import io
import logging
import os
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import lock_descriptor, unlock_descriptor

from spile.errors import SpileError
from spile.gate.audit.chain import ChainHead, HashChain
from spile.gate.audit.log import AuditLog, AuditSnapshot, encode_entry, gap_entry
from spile.store.private_files import open_private

log = logging.getLogger(__name__)

_SEQ_DIGITS = 12
_HEAD_BYTES = 256
_BLOCK_BYTES = 65_536
_LOCK_POLL_SECONDS = 0.0002
_FLUSH_SECONDS = 1


class FileAuditLog(AuditLog):
    """An audit log in a JSON Lines file. Processes share it by locking the file that holds its head."""

    def __init__(self, path: Path, state_dir: Path, key: Callable[[], bytes], rotate_bytes: int) -> None:
        self.location = str(path)
        self._path = path
        self._head_path = state_dir / _head_name(path, state_dir)
        self._key = key
        self._rotate_bytes = rotate_bytes
        self._writer: tuple[HashChain, int] | None = None
        self._last: tuple[bytes, ChainHead] | None = None  # spares checking a head that we wrote ourselves
        self._held: list[bytes] = []
        self._lost = 0
        self._unflushed = False
        self._flushing: asyncio.Task[None] | None = None

    def add(self, entry: bytes) -> None:
        self._held.append(entry)
        self._append_if_possible()

    def hold(self, entry: bytes) -> None:
        self._held.append(entry)
        self._start_flushing()

    async def persist(self) -> None:
        self._append_if_possible()
        self._start_flushing()

    def _start_flushing(self) -> None:
        if self._flushing is None or self._flushing.done():
            self._flushing = asyncio.create_task(self._flush_soon())

    async def _flush_soon(self) -> None:
        with suppress(OSError):
            while self._unflushed or self._held:
                await asyncio.sleep(_FLUSH_SECONDS)
                self._append_if_possible()
                await self._flush(with_head=True)

    async def commit(self, entry: bytes) -> None:
        self._held.append(entry)
        try:
            self._append()
            await self._flush(with_head=False)
        except OSError as error:
            message = f"The audit log cannot be written ({error.strerror}), so nothing was changed."
            raise SpileError("backend_error", message) from None

    def _append_if_possible(self) -> None:
        if self._held:
            with suppress(OSError, SpileError):
                self._append()

    def _append(self) -> None:
        """Append the entries in hand. If that fails, they are counted as lost."""
        entries, self._held = self._held, []
        try:
            self._append_lines(entries)
        except (OSError, SpileError) as error:
            if not self._lost:
                log.error("The audit log cannot be written, and writes are refused until it can: %s", error)
            self._lost += len(entries)
            raise

    async def _flush(self, *, with_head: bool) -> None:
        """Put the lines on the disk, and say so in the head: from then on no power cut excuses their loss."""
        with self._locked_head() as (_, _, before):
            file = open_private(self._path, os.O_WRONLY)
        await asyncio.to_thread(_flush_and_close, file)
        with self._locked_head() as (chain, head_file, head):
            self._write_head(chain, head_file, head._replace(flushed=max(head.flushed, before.seq)))
            self._unflushed = head.seq > before.seq or not with_head
        if with_head or not before.flushed:
            await asyncio.to_thread(_flush_and_close, os.dup(head_file))

    @contextmanager
    def _locked_head(self) -> Iterator[tuple[HashChain, int, ChainHead]]:
        if self._writer is None:
            self._writer = HashChain(self._key()), open_private(self._head_path, os.O_RDWR)
        chain, head_file = self._writer
        lock_descriptor(head_file, poll_interval=_LOCK_POLL_SECONDS)
        try:
            yield chain, head_file, self._read_head(chain, head_file)
        finally:
            unlock_descriptor(head_file)

    def _append_lines(self, entries: list[bytes]) -> None:
        """The file is opened each time, as another process may have rotated it."""
        with self._locked_head() as (chain, head_file, head):
            if head.size >= self._rotate_bytes:
                head = self._rotate(chain, head_file, head)
            file = open_private(self._path, os.O_WRONLY | os.O_APPEND)
            try:
                if os.lseek(file, 0, os.SEEK_END) != head.size or head.may_run_ahead_of(head.flushed):
                    head = self._recover(chain, head_file, file, head)
                if self._lost:
                    head = self._write(chain, head_file, file, [gap_entry(self._lost)], head)
                    self._lost = 0
                self._write(chain, head_file, file, entries, head)
            finally:
                os.close(file)
        self._unflushed = True

    def _write(
        self, chain: HashChain, head_file: int, file: int, entries: list[bytes], head: ChainHead
    ) -> ChainHead:
        if not head.seq and len(entries) > 1:  # a blank head may lag behind by one line only
            head, entries = self._write(chain, head_file, file, entries[:1], head), entries[1:]
        lines = b""
        for entry in entries:
            line, head = chain.next_line(entry, head)
            lines += line
        while lines:  # a full disk first takes a part, and only then fails
            lines = lines[os.write(file, lines) :]
        return self._write_head(chain, head_file, head)

    def _read_head(self, chain: HashChain, head_file: int) -> ChainHead:
        os.lseek(head_file, 0, os.SEEK_SET)
        record = os.read(head_file, _HEAD_BYTES)
        if self._last and self._last[0] == record:
            return self._last[1]
        if head := chain.read_head(record):
            return head
        # Taking the head from the log would hide a cut. A new chain leaves the break in plain sight.
        os.ftruncate(head_file, 0)
        return self._write_head(chain, head_file, ChainHead())

    def _write_head(self, chain: HashChain, head_file: int, head: ChainHead) -> ChainHead:
        head = head._replace(written=int(time.time()))
        record = chain.write_head(head)
        os.lseek(head_file, 0, os.SEEK_SET)
        os.write(head_file, record)
        self._last = record, head
        return head

    def _recover(self, chain: HashChain, head_file: int, file: int, head: ChainHead) -> ChainHead:
        """Repair what a crash or a power cut leaves, and nothing else: a stale head, or half a line."""
        size, notes = os.lseek(file, 0, os.SEEK_END), []
        with closing(self.newest_first()) as lines:
            last = next(lines, b"")
            torn = last if size and not last.endswith(b"\n") else b""
            last = next(lines, b"") if torn else last
            link = earlier = chain.read_link(last)
            while earlier and earlier.seq > head.seq + 1:
                earlier = chain.read_link(next(lines, b""))
        if link and earlier and earlier.follows(head) and head.may_lag_behind(link):
            head = head._replace(seq=link.seq, hash=link.hash)
        end = link or (None if last else ChainHead())
        if end and head.may_run_ahead_of(end.seq):
            notes.append(f"A power cut lost {head.seq - end.seq} lines.")
            head = head._replace(seq=end.seq, hash=end.hash)
        if torn and (link.hash == head.hash if link else not last and (notes or head.size == 0)):
            os.truncate(self._path, size := size - len(torn))
            notes.append(f"Removed {len(torn)} bytes of a line that a crash tore.")
        elif torn:
            size += os.write(file, b"\n")
        head = self._write_head(chain, head_file, head._replace(size=size))
        if notes:
            return self._write(
                chain, head_file, file, [encode_entry("repair", {"reason": " ".join(notes)})], head
            )
        return head

    def _rotate(self, chain: HashChain, head_file: int, head: ChainHead) -> ChainHead:
        full = self._path.with_name(f"{self._path.name}.{head.seq:0{_SEQ_DIGITS}}")
        # Left for a later line while the end needs repair, or while Windows has a reader on the file.
        with suppress(OSError):
            if self._path.stat().st_size == head.size and not full.exists():
                _flush_and_close(open_private(self._path, os.O_WRONLY))
                self._path.rename(full)
                return self._write_head(chain, head_file, head._replace(size=0, flushed=head.seq))
        return head

    def _rotated(self) -> list[Path]:
        return sorted(self._path.parent.glob(f"{glob.escape(self._path.name)}.{'[0-9]' * _SEQ_DIGITS}"))

    @contextmanager
    def snapshot(self) -> Iterator[AuditSnapshot | None]:
        with ExitStack() as files:
            with ExitStack() as lock:
                head = b""
                if self._head_path.exists():
                    head_file = lock.enter_context(self._head_path.open("rb"))
                    lock_descriptor(head_file.fileno(), poll_interval=_LOCK_POLL_SECONDS)
                    head = head_file.read(_HEAD_BYTES)
                named_lines = [(path.name, _lines(path)) for path in self._rotated()]
                if self._path.exists():
                    current = files.enter_context(self._path.open("rb"))
                    named_lines.append((self._path.name, _lines_up_to(current, self._path.stat().st_size)))
            yield AuditSnapshot(HashChain(self._key()), head, named_lines) if head or named_lines else None

    def newest_first(self) -> Generator[bytes, None, None]:
        for path in reversed([*self._rotated(), self._path]):
            with suppress(FileNotFoundError):
                yield from _lines_backwards(path)

    async def aclose(self) -> None:
        if self._flushing:
            self._flushing.cancel()
        self._append_if_possible()
        if self._unflushed:
            with suppress(OSError):
                await self._flush(with_head=True)
        if self._writer:
            os.close(self._writer[1])
            self._writer = None


def _head_name(path: Path, state_dir: Path) -> str:
    """The name of a log's head file, which stays the same when the state folder is moved."""
    path, state_dir = path.resolve(), state_dir.resolve()
    known_as = path.relative_to(state_dir) if path.is_relative_to(state_dir) else path
    return f"chain-{hashlib.sha256(os.fsencode(known_as.as_posix())).hexdigest()[:12]}.head"


def _flush_and_close(file: int) -> None:
    try:
        os.fsync(file)
        if sys.platform == "darwin":  # there, fsync stops at the drive's own cache
            import fcntl

            with suppress(OSError):  # not every file system offers it
                fcntl.fcntl(file, fcntl.F_FULLFSYNC)
    finally:
        os.close(file)


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from file


def _lines_up_to(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size > 0 and (line := file.readline(size)):
        size -= len(line)
        yield line


def _lines_backwards(path: Path) -> Generator[bytes, None, None]:
    with path.open("rb") as file:
        position, rest = file.seek(0, os.SEEK_END), b""
        while position:
            length = min(position, max(_BLOCK_BYTES, len(rest)))
            position = file.seek(position - length)
            rest, *whole = io.BytesIO(file.read(length) + rest).readlines() or [b""]
            yield from reversed(whole)
        if rest:
            yield rest
