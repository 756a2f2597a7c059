"""MCP on standard input and output.

The SDK's own streams hand each read, write and flush to a worker thread. That costs more CPU than a
query does, and a read that waits there cannot be cancelled when the server is told to stop.
"""

import asyncio
import os
import stat
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, BinaryIO, Self, cast

from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from spile.server.mcp_server import McpServer
from spile.tools.toolbox import Toolbox

Send = Callable[[bytes], Awaitable[None]]
_LAST_ANSWERS_SECONDS = 0.1


class _StdioStreams:
    """Standard input and output, in the form that the SDK reads and writes."""

    def __init__(self, reader: asyncio.StreamReader, send: Send) -> None:
        self._reader, self._send = reader, send

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._reader:
            yield line.decode("utf-8-sig", "replace")
        # The SDK cancels what still runs at the end of input. Let a piped-in `tools/list` finish.
        await asyncio.sleep(_LAST_ANSWERS_SECONDS)

    async def write(self, text: str) -> None:
        # If the client has left, its end of input follows. uvloop says so with a RuntimeError.
        with suppress(OSError, RuntimeError):
            await self._send(text.encode())

    async def flush(self) -> None:
        """Do nothing, since `write` flushes."""


class _DirectWriter:
    """The server's write stream, on which each task writes for itself. The SDK's wakes another task."""

    def __init__(self, streams: _StdioStreams) -> None:
        self._streams = streams

    async def send(self, item: SessionMessage, /) -> None:
        await self._streams.write(item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n")

    async def aclose(self) -> None:
        """Do nothing, since a server that is told to stop must not wait for its client to read."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()


def _are_exclusive_pipes(source: BinaryIO, sink: BinaryIO) -> bool:
    """Whether both are POSIX pipes or sockets with no other use: the event loop makes them non-blocking."""
    given, output, log = (os.fstat(each) for each in (source.fileno(), sink.fileno(), 2))
    piped = all(stat.S_ISFIFO(each.st_mode) or stat.S_ISSOCK(each.st_mode) for each in (given, output))
    shared = os.path.samestat(output, given) or os.path.samestat(output, log)
    return os.name == "posix" and piped and not shared


async def _connect_on_loop(source: BinaryIO, sink: BinaryIO, reader: asyncio.StreamReader) -> Send:
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), source)
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sink
    )
    transport.set_write_buffer_limits(0)  # so that nothing is left unsent at the end
    writer = asyncio.StreamWriter(transport, protocol, None, loop)

    async def send(message: bytes) -> None:
        writer.write(message)
        await writer.drain()

    return send


async def _connect_with_thread(source: BinaryIO, sink: BinaryIO, reader: asyncio.StreamReader) -> Send:
    loop = asyncio.get_running_loop()

    def feed() -> None:
        with suppress(RuntimeError):  # the loop has closed
            try:
                for line in source:
                    loop.call_soon_threadsafe(reader.feed_data, line)
            finally:
                loop.call_soon_threadsafe(reader.feed_eof)

    async def send(message: bytes) -> None:
        sink.write(message)
        sink.flush()

    threading.Thread(target=feed, name="stdin", daemon=True).start()
    return send


async def serve_stdio(toolbox: Toolbox) -> None:
    """Serve MCP until standard input ends."""
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What an extension or a child process reads or prints must miss the protocol's streams.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    reader = asyncio.StreamReader(limit=sys.maxsize)
    connect = _connect_on_loop if _are_exclusive_pipes(source, sink) else _connect_with_thread
    server, streams = (
        McpServer(toolbox),
        cast(Any, _StdioStreams(reader, await connect(source, sink, reader))),
    )
    async with stdio_server(streams, streams) as (reading, writing), writing:
        await server.run(reading, _DirectWriter(streams), server.create_initialization_options())
    await streams.write("")  # waits until the last answers are sent
