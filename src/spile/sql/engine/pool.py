"""The server's side of the engine: its processes, and the limits on a statement's time and memory."""

import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
import psutil

from spile.errors import SpileError
from spile.sql.engine.messages import (
    LENGTH_BYTES,
    MAX_REPLY_MB,
    MEMORY_LIMIT_MB,
    EngineReply,
    EngineRequest,
    framed,
)
from spile.util.concurrency import cancel_all

MAX_ENGINES = 8  # further statements wait for one
_MAX_IDLE = 2
_MAX_IDLE_MB = 200  # a larger process is ended, which gives its memory back
_WATCH_SECONDS = 0.02
_INHERITED = (
    "SYSTEMROOT",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONUSERBASE",
    "APPDATA",
    "HOME",
    "LD_LIBRARY_PATH",
)
_ADVICE = "Look for a join with no condition, or filter and total sooner."


class EngineError(SpileError):
    """A statement that DuckDB refuses, or fails on."""

    def __init__(self, described: dict[str, Any]) -> None:
        super().__init__("invalid_sql", " ".join(str(described.get("exception_message")).split())[:500])
        self.kind = str(described.get("exception_type"))
        self.offset = int(described.get("position", -1))  # in bytes of the text that the engine got


class ReplyTooLargeError(SpileError):
    """The error for more rows than one reply holds. The engine can still give fewer."""

    def __init__(self) -> None:
        message = f"The rows asked for take more than {MAX_REPLY_MB} MB. Select less, or lower top."
        super().__init__("too_large", message)


def _out_of_memory() -> SpileError:
    return SpileError("too_large", f"The statement needs more than {MEMORY_LIMIT_MB} MB of memory. {_ADVICE}")


class _EngineProcess:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._worker: psutil.Process | None = None
        self.is_busy = True  # a reply is still to come

    @classmethod
    async def start(cls) -> "_EngineProcess":
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "spile.sql.engine.worker"),  # -P: no module of the working folder
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
        )
        started = cls(process)
        try:
            started._worker = psutil.Process(msgspec.msgpack.decode(await started._receive()))
        except BaseException:
            await started.end()
            raise
        return started

    @property
    def is_usable(self) -> bool:
        return self._process.returncode is None and not self.is_busy

    @property
    def megabytes(self) -> int:
        with suppress(psutil.Error):
            return self._worker.memory_info().rss >> 20 if self._worker else 0
        return 0

    async def exchange(self, request: EngineRequest) -> EngineReply:
        assert self._process.stdin
        self.is_busy = True
        self._process.stdin.write(framed(request))
        return msgspec.msgpack.decode(await self._receive(), type=EngineReply)

    async def _receive(self) -> bytes:
        output = self._process.stdout
        assert output
        try:
            body = await output.readexactly(int.from_bytes(await output.readexactly(LENGTH_BYTES)))
        except asyncio.IncompleteReadError:
            message = "The SQL engine's process ended. The machine may be short of memory."
            raise SpileError("internal_error", message) from None
        self.is_busy = False
        return body

    async def end(self) -> None:
        with suppress(psutil.Error, ProcessLookupError):
            (self._worker or self._process).kill()
        await self._process.communicate()


class Engine:
    """One statement's use of DuckDB. Its tables are its own, and its requests share one time limit."""

    def __init__(self, process: _EngineProcess, timeout_ms: int) -> None:
        self._process = process
        self._timeout_ms = timeout_ms
        self._seconds_left = timeout_ms / 1000
        self._lock = asyncio.Lock()

    async def execute(self, sql: str, parameters: Iterable[str] = ()) -> None:
        await self.send(EngineRequest([(sql, list(parameters))]))

    async def rows(self, query: str) -> list[list[Any]]:
        """A query's rows, as canonical values."""
        return (await self.send(EngineRequest(query=query))).rows

    async def send(self, request: EngineRequest) -> EngineReply:
        async with self._lock:
            if self._process.is_busy:  # a request was given up, and its reply would be taken for this one's
                raise asyncio.CancelledError
            reply = await self._watched(asyncio.create_task(self._process.exchange(request)))
        if reply.error is None:
            return reply
        error = EngineError(reply.error)
        if error.kind == "Reply":
            raise ReplyTooLargeError
        raise _out_of_memory() if error.kind == "Out of Memory" else error

    async def _watched(self, exchange: asyncio.Task[EngineReply]) -> EngineReply:
        deadline = time.monotonic() + self._seconds_left
        try:
            while not (await asyncio.wait([exchange], timeout=_WATCH_SECONDS))[0]:
                if self._process.megabytes > MEMORY_LIMIT_MB:
                    raise _out_of_memory()
                if time.monotonic() > deadline:
                    message = f"The statement ran for more than {self._timeout_ms / 1000:g} s (timeout_ms)."
                    raise SpileError("too_large", f"{message} {_ADVICE}")
            return exchange.result()
        finally:
            self._seconds_left = deadline - time.monotonic()
            await cancel_all([exchange])


class EnginePool:
    """The engine processes. Each starts on first use, and serves one statement at a time."""

    def __init__(self, timeout_ms: int) -> None:
        self._timeout_ms = timeout_ms
        self._idle: list[_EngineProcess] = []
        self._slots = asyncio.Semaphore(MAX_ENGINES)
        self._starting: list[asyncio.Task[_EngineProcess]] = []

    def start_early(self) -> None:
        """Start a process for a statement that is about to need one, unless one is at hand."""
        if not (self._idle or self._starting or self._slots.locked()):
            self._starting.append(asyncio.create_task(_EngineProcess.start()))

    @asynccontextmanager
    async def engine(self) -> AsyncIterator[Engine]:
        """An engine with no tables. All that it was given is dropped afterwards."""
        async with self._slots:
            self._idle = [each for each in self._idle if each.is_usable]
            process = self._idle.pop() if self._idle else await self._new_process()
            try:
                yield Engine(process, self._timeout_ms)
            finally:
                await asyncio.shield(self._release(process))

    async def _new_process(self) -> _EngineProcess:
        return await (self._starting.pop() if self._starting else _EngineProcess.start())

    async def _release(self, process: _EngineProcess) -> None:
        if process.is_usable:
            with suppress(SpileError):
                reply = await process.exchange(EngineRequest(reset=True))
                if not reply.error and len(self._idle) < _MAX_IDLE and process.megabytes <= _MAX_IDLE_MB:
                    return self._idle.append(process)
        return await process.end()

    async def aclose(self) -> None:
        with suppress(SpileError, OSError):
            while self._starting:
                self._idle.append(await self._starting.pop())
        while self._idle:
            await self._idle.pop().end()
