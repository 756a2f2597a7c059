"""Count a call's waits: the longest chain of backend requests that follow one another.

Every answer is held back until Spile has nothing else to do, as if the backend were far slower than anything
else. The requests sent by then are one wait, so the count does not depend on the machine's speed or load.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import unquote, urlsplit

from spile.connect.messages import HttpRequest, HttpResponse
from spile.connect.transport import HttpTransport

_QUIET_TURNS = 100  # of the event loop: more than tasks take to hand work on to one another


class Waits:
    """The requests of a block, in one list for each wait."""

    def __init__(self) -> None:
        self.rounds: list[list[str]] = []
        self._busy: set[asyncio.Future[Any]] = set()  # requests under way, and work in threads
        self._release: asyncio.Task[None] | None = None

    @property
    def count(self) -> int:
        return len(self.rounds)

    @property
    def requests(self) -> int:
        return sum(map(len, self.rounds))

    def __repr__(self) -> str:
        return "\n".join(f"{number}. {' | '.join(each)}" for number, each in enumerate(self.rounds, 1))

    def track(self, work: asyncio.Future[Any]) -> asyncio.Future[Any]:
        self._busy.add(work)
        work.add_done_callback(self._busy.discard)
        return work

    async def hold(self, request: HttpRequest, sending: Awaitable[HttpResponse]) -> HttpResponse:
        """Send a request, and give its answer along with the others of its wait."""
        if self._release is None:
            self.rounds.append([])
            self._release = asyncio.create_task(self._until_idle())
        release, place = self._release, urlsplit(request.target)
        self.rounds[-1].append(unquote(f"{request.method} {place.path}?{place.query}".rstrip("?")))
        answer = self.track(asyncio.ensure_future(sending))
        try:
            await asyncio.shield(release)
        finally:
            answer.cancel()
        return answer.result()

    async def _until_idle(self) -> None:
        quiet = 0
        while quiet < _QUIET_TURNS:
            quiet = 0 if self._busy else quiet + 1
            await (asyncio.wait(self._busy) if self._busy else asyncio.sleep(0))
        self._release = None


@asynccontextmanager
async def counting_waits() -> AsyncIterator[Waits]:
    """Count the waits of all that Spile does in this process until the block ends."""
    waits, loop = Waits(), asyncio.get_running_loop()
    send, in_thread = HttpTransport.send, loop.run_in_executor

    def held_send(transport: HttpTransport, request: HttpRequest, *more: Any, **named: Any) -> Any:
        return waits.hold(request, send(transport, request, *more, **named))

    with (
        patch.object(HttpTransport, "send", held_send),
        # A write reads its row again if this much time has passed, which a busy machine would decide.
        patch("spile.odata.write.execution._FRESH_SECONDS", math.inf),
        patch.object(loop, "run_in_executor", lambda *job: waits.track(in_thread(*job))),
    ):
        yield waits


async def waits_of(call: Awaitable[Any]) -> Waits:
    """The waits of one call, such as `agent.call(...)`. Its `repr` lists the requests."""
    async with counting_waits() as waits:
        await call
    return waits
