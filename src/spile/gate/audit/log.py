"""The interface of an audit log, and the encoding of its entries."""

import secrets
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from spile.gate.audit.chain import HashChain
from spile.util import jsonio

_RUN_ID = secrets.token_hex(6)


def encode_entry(kind: str, fields: dict[str, Any]) -> bytes:
    """The JSON of an entry of this type, with the time and the id of this process's run."""
    return jsonio.encode({"time": datetime.now(UTC), "run": _RUN_ID, "type": kind, **fields})


def gap_entry(lines: int) -> bytes:
    """The entry which records that this many lines were lost."""
    return encode_entry("gap", {"reason": f"{lines} lines were lost while the log could not be written."})


@dataclass(frozen=True, slots=True)
class AuditSnapshot:
    """The log as it stood at one moment, whatever is appended while it is read."""

    chain: HashChain
    head: bytes
    files: Iterable[tuple[str, Iterable[bytes]]]  # each file's name and lines, oldest first


class AuditLog:
    """An append-only audit log. This base class discards everything, for a policy with the log off."""

    location = "nowhere"

    def add(self, entry: bytes) -> None:
        """Append if that can be done; a log that fails does not stop reads."""

    def hold(self, entry: bytes) -> None:
        """Append together with the next entry, or within a second if none follows."""
        self.add(entry)

    async def persist(self) -> None:
        """Wait until what was added would survive the end of this process."""

    async def commit(self, entry: bytes) -> None:
        """Append and flush to disk, or raise."""

    def snapshot(self) -> AbstractContextManager[AuditSnapshot | None]:
        """The log as it is now; None if nothing was ever logged. Blocks, as does reading it."""
        return nullcontext()

    def newest_first(self) -> Generator[bytes, None, None]:
        """The stored lines, from the last to the first. Blocks."""
        yield from ()

    async def aclose(self) -> None:
        """Store the entries that are still waiting."""
