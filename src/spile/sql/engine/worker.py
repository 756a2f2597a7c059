"""The engine process. It answers the requests on its standard input, and ends when that closes."""

import gc
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import duckdb
import msgspec

from spile.sql.engine.messages import (
    LENGTH_BYTES,
    MAX_REPLY_MB,
    MEMORY_LIMIT_MB,
    EngineReply,
    EngineRequest,
    framed,
)
from spile.sql.engine.values import read_relation

_CONFIGURATION: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "ieee_floating_point_ops": False,  # with the next, a division by zero is null
    "error_on_division_by_zero": False,
    "temp_directory": "",  # no row is written to disk
    "memory_limit": f"{MEMORY_LIMIT_MB * 3 // 4}MiB",  # of what DuckDB counts
    "threads": 1,  # which also keeps the order of rows the same from one run to the next
}
_OBJECTS_PER_COLLECTION = 100_000  # rows are many, and make no cycles
_LOCKS = (
    "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET enable_external_access = false; "
    "SET allowed_configs = ['errors_as_json']; SET lock_configuration = true"
)


class _Worker:
    def __init__(self) -> None:
        self._database = duckdb.connect(config=_CONFIGURATION)
        self._database.execute(_LOCKS)
        self._connection = self._connect()

    def _connect(self) -> duckdb.DuckDBPyConnection:
        return self._database.cursor().execute("SET errors_as_json = true")

    def answer(self, body: bytes) -> None:
        try:
            reply = framed(self._run(msgspec.msgpack.decode(body, type=EngineRequest)))
            if len(reply) > MAX_REPLY_MB << 20:
                reply = framed(EngineReply(error={"exception_type": "Reply"}))
        except Exception as error:  # the server waits for a reply, whatever went wrong
            reply = framed(EngineReply(error=_described(error)))
        _send(reply)

    def _run(self, request: EngineRequest) -> EngineReply:
        if request.reset:  # temporary tables go with their connection
            self._connection.close()
            self._connection = self._connect()
        for sql, parameters in request.statements:
            self._connection.execute(sql, parameters or None)
        if not request.query:
            return EngineReply()
        return EngineReply(*read_relation(self._connection.sql(request.query), request.columns_only))


def _described(error: Exception) -> dict[str, Any]:
    text = str(error)
    try:
        return dict(json.JSONDecoder().raw_decode(text, text.index("{"))[0])
    except ValueError:
        kind = "Out of Memory" if isinstance(error, MemoryError) else type(error).__name__
        return {"exception_type": kind, "exception_message": text}


def _send(message: bytes) -> None:
    sys.stdout.buffer.write(message)
    sys.stdout.buffer.flush()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server decides when this ends
    worker, runner = _Worker(), ThreadPoolExecutor(1)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    _send(framed(os.getpid()))  # on Windows, the process that the server started is only a launcher
    # This thread only reads, so that no statement outlives a server that was killed.
    while length := int.from_bytes(sys.stdin.buffer.read(LENGTH_BYTES)):
        runner.submit(worker.answer, sys.stdin.buffer.read(length))
    os._exit(0)


if __name__ == "__main__":
    main()
