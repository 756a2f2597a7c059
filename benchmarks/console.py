"""Time of the console's audit page on a long log. Usage: console [LINES] [postgres]"""

import asyncio
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from spile.server.console.audit.stats import AuditStats
from spile.util import jsonio
from tests.support.console import console_of
from tests.support.demo import running_demo
from tests.support.gate import audit_lines, gate_of
from tests.support.harness import Agent, agent_for
from tests.support.postgres import running_postgres

SPAN = timedelta(days=29)
CALLS_PER_COMMIT = 10_000
QUERIES = {
    "newest page": {},
    "refusals": {"decision": "deny"},
    "one user": {"user": "user7"},
    "oldest page": {"before": "100"},
    "no match": {"tool": "none"},
    "search for a key": {"q": "0000001008"},
    "search for a short key": {"q": "8"},
    "search for a set in most calls": {"q": "orders"},
    "search with no match": {"q": "nothing"},
}


async def fill(agent: Agent, lines: int) -> None:
    """Repeats the lines of a real read and a real write, with other users, keys, times and decisions."""
    await agent.call("query_entity", entitySet="Orders", top=5)
    await agent.call("update_entity", entitySet="Customers", key="1001", data={"City": "Bonn"})
    chained = ("format", "seq", "prev", "hash")
    real = [{name: each[name] for name in each if name not in chained} for each in audit_lines(agent)]
    log, start = gate_of(agent).audit, datetime.now(UTC) - SPAN
    for call in range(lines // 2 - 2):
        decision, result = real[:2] if call % 10 else real[2:]
        own = {"time": start + SPAN * (2 * call / lines), "call": f"{call:016x}", "user": f"user{call % 41}"}
        denied = {} if call % 97 else {"decision": "deny", "effective": "deny", "rule": "rate_limited"}
        for fields in decision | own | denied, result | own:
            log.add(jsonio.encode(fields).replace(b"0000001001", b"%010d" % (call // 10 % 2000)))
        if call % CALLS_PER_COMMIT == 0:
            await log.persist()
    await log.persist()


async def main(folder: Path, url: str, lines: int, store: dict[str, Any]) -> None:
    async with agent_for(folder, url, write_enabled=True, **store) as agent, console_of(agent) as console:
        await fill(agent, lines)
        operator, began = await console.operator(), time.perf_counter()
        stats = agent.toolbox.workspace.component(AuditStats)
        while not all([await stats.chain.get(), await stats.call_counts.get()]):
            await asyncio.sleep(0.5)
        print(f"{'chain and chart, once, in the background':42} {time.perf_counter() - began:7.1f} s")
        assert f"Chain intact {lines:,} lines" in (await operator.open("/audit")).text
        pages = [(name, "/audit", query) for name, query in QUERIES.items()]
        for name, path, query in *pages, ("export of all calls as CSV", "/audit/export", {}):
            began, cpu = time.perf_counter(), time.process_time()
            assert (await operator.open(path, period="month", **query)).status == 200
            elapsed, cpu = time.perf_counter() - began, time.process_time() - cpu
            print(f"{name:42} {elapsed * 1000:7.0f} ms, {cpu * 1000:7.0f} ms of CPU")


if __name__ == "__main__":
    with ExitStack() as stack:
        scratch, demo = (
            stack.enter_context(tempfile.TemporaryDirectory()),
            stack.enter_context(running_demo(orders=10)),
        )
        settings = {}
        if "postgres" in sys.argv:
            settings["database_url"] = stack.enter_context(running_postgres()).new_database()
        count = next((int(each) for each in sys.argv[1:] if each.isdigit()), 1_000_000)
        asyncio.run(main(Path(scratch), demo.sales_url, count, settings))
