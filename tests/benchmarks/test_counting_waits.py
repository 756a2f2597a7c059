"""The count of waits, which other tests pin."""

import asyncio
import time

from tests.support.backend import ALICE, OK, backend, connected
from tests.support.waits import counting_waits


async def test_requests_are_one_wait_unless_one_needs_the_answer_to_another():
    with backend(lambda request: time.sleep(0.05 * ("slow" in request.path)) or OK) as running:
        async with connected(running.url) as connection, counting_waits() as waits:
            session = connection.session(ALICE)

            async def chain():
                await session.read("first")
                await session.read("second")

            async def after_other_work():
                await asyncio.to_thread(time.sleep, 0.1)
                await session.read("late")

            await asyncio.gather(chain(), session.read("slow"), after_other_work())
    assert waits.rounds == [["GET /first", "GET /slow", "GET /late"], ["GET /second"]]
