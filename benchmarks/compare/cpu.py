"""The server process's own CPU time for a query."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.compare.run import Run, behind_proxy, read_orders, service
from benchmarks.driver.clients import Client
from benchmarks.driver.report import table
from benchmarks.driver.servers import (
    BARE,
    PASS_THROUGH,
    PEERS,
    PROXY,
    SPILE,
    UNIVERSAL,
    ServerCommand,
    running,
    server_command,
    spile,
)
from benchmarks.driver.usage import cpu_seconds

WRITING, RELAY = "Spile, with writes on", "the SDK and one request"
NAMES = (SPILE, WRITING, *PEERS, RELAY, BARE)
WARM_UP = {PROXY: 3000}  # calls, for Node's JIT; 200 for the others
CALLS = {25: 400, 200: 300}  # in a round, by rows; CPU time is counted in steps of 10 ms
ROUNDS = 5


def _command(name: str, url: str) -> ServerCommand:
    if name == RELAY:
        script = Path(__file__).parents[1] / "driver/relay_server.py"
        return replace(spile(url), command=[sys.executable, str(script)])
    return spile(url, write_enabled=True) if name == WRITING else server_command(name, url)


def milliseconds(client: Client, name: str, url: str, top: int, calls: int) -> float:
    before = cpu_seconds(client.process)
    for _ in range(calls):
        read_orders(client, SPILE if name in (WRITING, RELAY) else name, url, top)
    return (cpu_seconds(client.process) - before) / calls * 1000


def _on(run: Run, url: str) -> list[dict[str, float]]:
    with ExitStack() as stack:
        clients = {name: stack.enter_context(running(_command(name, url))) for name in NAMES}
        for name, client in clients.items():
            milliseconds(client, name, url, 25, run.size(WARM_UP.get(name, 200)))
        found = []
        for top, calls in CALLS.items():
            rounds = [
                {name: milliseconds(client, name, url, top, calls) for name, client in clients.items()}
                for _ in range(run.size(ROUNDS))
            ]
            found.append({name: median(each[name] for each in rounds) for name in NAMES})
        return found


def measure(run: Run) -> None:
    with behind_proxy(run.cap, replays=True) as origin:
        found = {
            f"{top} rows, V{version}": each
            for version in (4, 2)
            for top, each in zip(CALLS, _on(run, service(origin, version)), strict=True)
        }
    note = (
        f"Medians of {run.size(ROUNDS)} interleaved rounds after a warm-up. CAP answers each address "
        "once, and a proxy replays that answer. The bare server reads nothing, on the SDK's own streams. "
        f"'{RELAY}' relays the rows unchecked, on Spile's streams. "
        f"{PASS_THROUGH} uses no SDK and checks nothing."
    )
    rows = [(name, *(each[name] for each in found.values())) for name in NAMES]
    table("CPU per query, ms", ("Server", *found), rows, note)
    for case, each in found.items():
        for peer in PROXY, UNIVERSAL:
            run.targets.at_most(f"CPU, {case}, against {peer}", each[SPILE] / each[peer], 0.5)
