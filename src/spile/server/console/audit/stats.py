"""Statistics on the whole audit log: the state of its chain, and calls counted over time.

Both are computed in a thread, so that no page waits long for them.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Generic, NamedTuple, TypeVar

from spile.errors import SpileError
from spile.gate.audit.lines import UNREADABLE_LINE, decode_line
from spile.gate.audit.verify import ChainVerification, verify_chain
from spile.tools.workspace import Workspace

Result = TypeVar("Result")

DAYS = 30
SLOT_SECONDS = 900  # hours and days begin at the edge of a slot, in every time zone
_WAIT_SECONDS = 0.5
# The chain's state is cached for this many times what it cost, so a long log cannot take over a processor.
_CACHE_FACTOR = 20


def failure_message(error: OSError | SpileError) -> str:
    """The sentence that tells a user why the audit log could not be read."""
    return (
        error.message if isinstance(error, SpileError) else f"The audit log cannot be read: {error.strerror}."
    )


class _BackgroundResult(Generic[Result]):
    """The cached result of slow work, which is refreshed in a thread when it is asked for."""

    def __init__(self, workspace: Workspace, work: Callable[[], Result], cache_factor: int = 0) -> None:
        self._cache_factor = cache_factor
        self._workspace = workspace
        self._work = work
        self._result: Result | None = None
        self._fresh_until = 0.0
        self.failure = ""  # why there is no result
        self._idle = asyncio.Event()
        self._idle.set()

    async def get(self) -> Result | None:
        """The newest result; None until there is one."""
        if self._idle.is_set() and time.monotonic() >= self._fresh_until:
            self._idle.clear()
            self._workspace.spawn(self._refresh())
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), _WAIT_SECONDS)
        return self._result

    async def _refresh(self) -> None:
        try:
            self._result, self.failure = await asyncio.to_thread(self._run_timed), ""
        except (OSError, SpileError) as error:
            self._result, self.failure = None, failure_message(error)
        finally:
            self._idle.set()

    def _run_timed(self) -> Result:
        began = time.thread_time()
        result = self._work()
        self._fresh_until = time.monotonic() + (time.thread_time() - began) * self._cache_factor
        return result


class CallKind(NamedTuple):
    """The fields of a decision line by which the audit page filters, other than its time."""

    type: str
    caller_id: str
    user: str
    tool: str
    rule: str
    outcome: str


@dataclass(frozen=True, slots=True)
class CallCounts:
    """The number of calls in each time slot."""

    seq: int = 0  # of the newest line that is counted
    slots: dict[int, Counter[CallKind]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ChainStatus:
    """The last verification of the chain, and when it began."""

    verification: ChainVerification
    time: datetime
    absent: int  # entries before the first; nothing tells whether they were archived or removed


class AuditStats:
    """The cached chain status and call counts of one workspace's audit log."""

    def __init__(self, workspace: Workspace) -> None:
        self._log = workspace.gate.audit
        self._counts = CallCounts()
        self.chain = _BackgroundResult(workspace, self._verify, _CACHE_FACTOR)
        self.call_counts = _BackgroundResult(workspace, self._count_calls)

    def _verify(self) -> ChainStatus:
        began, first = datetime.now(UTC), self._first_entry()
        return ChainStatus(verify_chain(self._log, first), began, first - 1)

    def _first_entry(self) -> int:
        with self._log.snapshot() as snapshot:
            if snapshot is None:
                return 1
            line = next((line for _, lines in snapshot.files for line in lines), b"")
            return link.seq if (link := snapshot.chain.read_link(line)) else 1

    def _count_calls(self) -> CallCounts:
        """Add the new lines to a copy of the counts, since pages may be reading the last ones."""
        known, newest = self._counts, 0
        oldest = int(time.time() - (DAYS + 1) * 86_400) // SLOT_SECONDS
        fresh: defaultdict[int, Counter[CallKind]] = defaultdict(Counter)
        kind_of = cache(CallKind)  # so that the slots share their keys
        with closing(self._log.newest_first()) as lines:
            for raw in lines:
                if b'"effective":' not in raw:
                    continue
                try:
                    call = decode_line(raw)
                except UNREADABLE_LINE:
                    continue
                if not newest and (newest := call.seq) < known.seq:  # the log was replaced
                    known = CallCounts()
                slot = int(call.time.timestamp()) // SLOT_SECONDS
                if call.seq <= known.seq or slot < oldest:
                    break
                kind = kind_of(call.type, call.caller_id, call.user, call.tool, call.rule, call.outcome)
                fresh[slot][kind] += 1
        slots = {slot: counts for slot, counts in known.slots.items() if newest and slot >= oldest}
        slots |= {slot: counts + slots.get(slot, Counter()) for slot, counts in fresh.items()}
        self._counts = CallCounts(newest, slots)
        return self._counts
