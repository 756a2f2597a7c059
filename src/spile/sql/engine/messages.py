"""The messages between the server and an engine process. Each is MessagePack, after its length."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from spile.core.result_set import Column

LENGTH_BYTES = 4
MEMORY_LIMIT_MB = 1024
MAX_REPLY_MB = 64


class EngineRequest(Struct):
    """Statements to run with their parameters, and then a query whose rows to send back."""

    statements: list[tuple[str, list[str]]] = []
    query: str = ""
    columns_only: bool = False  # the query is bound, and not run
    reset: bool = False  # first drop all that earlier requests made


class EngineReply(Struct):
    """The query's columns and the canonical values of each, or DuckDB's description of an error."""

    columns: list[Column] = []
    values: list[Sequence[Any]] = []  # empty if there are no rows
    error: dict[str, Any] | None = None

    @property
    def rows(self) -> list[list[Any]]:
        return list(map(list, zip(*self.values, strict=True)))


def framed(message: Any) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(LENGTH_BYTES) + body
