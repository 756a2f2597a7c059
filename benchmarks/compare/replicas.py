"""Throughput and latency with a hundred clients at once, each asking for 25 orders again and again."""

import asyncio
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import replace

import psutil

from benchmarks.compare.cpu import WARM_UP
from benchmarks.compare.run import Run, behind_proxy, check_orders, orders_query, service
from benchmarks.driver import sampled
from benchmarks.driver.clients import StdioClient, text_of
from benchmarks.driver.over_http import HttpSession, listening, sessions
from benchmarks.driver.report import table
from benchmarks.driver.servers import BARE, PROXY, SPILE, running, server_command, temporary_folder
from benchmarks.driver.usage import cpu_seconds, percentile
from tests.support.postgres import running_postgres
from tests.support.replicas import running_replicas

CLIENTS = 100
CALLS = 6000
NOTE = (
    f"{PROXY}'s HTTP server cannot be kept to loopback, so it is measured over stdio with as many calls "
    "in flight, which spares it the cost of HTTP. CPU is that of the servers alone; the clients, nginx, "
    "PostgreSQL and the backend, which replays CAP's answer, share the machine's cores with them."
)
PROFILE_NOTE = (
    "A run of its own samples the stack on a CPU timer, and the shares divide the CPU measured above. "
    "A library's time counts for the package that called it, and most of the event loop's and the garbage "
    "collector's for the code that runs next. Shares under 0.5% are left out."
)
IN_FILES = "Spile, HTTP, state in files"


def _figures(waits: Sequence[float], wall: float, cpu: float) -> list[float]:
    return [len(waits) / wall, len(waits) / cpu, *(percentile(waits, it) * 1000 for it in (50, 95, 99))]


async def _over_http(
    origin: str,
    servers: Sequence[psutil.Process],
    calls: int,
    name: str = SPILE,
    on_start: Callable[[], object] = lambda: None,
) -> list[float]:
    tool, arguments = orders_query(name, "", 25)

    async def keep_calling(session: HttpSession, waits: list[float], total: int) -> None:
        while len(waits) < total:
            began = time.perf_counter()
            check_orders(name, await session.call(tool, **arguments), 25)
            waits.append(time.perf_counter() - began)

    async with sessions(origin, CLIENTS) as clients:
        for total in calls // 6, calls:  # the first is a warm-up
            on_start()
            waits: list[float] = []
            cpu, began = sum(map(cpu_seconds, servers)), time.perf_counter()
            await asyncio.gather(*(keep_calling(each, waits, total) for each in clients))
        return _figures(waits, time.perf_counter() - began, sum(map(cpu_seconds, servers)) - cpu)


def _in_flight(client: StdioClient, name: str, url: str, calls: int) -> list[float]:
    tool, arguments = orders_query(name, url, 25)
    pending: deque[tuple[int, float]] = deque()
    waits: list[float] = []
    cpu, began = cpu_seconds(client.process), time.perf_counter()
    while len(waits) < calls:
        while len(pending) < min(CLIENTS, calls - len(waits)):
            pending.append((client.send("tools/call", name=tool, arguments=arguments), time.perf_counter()))
        number, sent = pending.popleft()
        check_orders(name, text_of(client.receive(number)), 25)
        waits.append(time.perf_counter() - sent)
    return _figures(waits, time.perf_counter() - began, cpu_seconds(client.process) - cpu)


def _shares_by_package(url: str, calls: int) -> dict[str, float]:
    """The share of each package in Spile's CPU under the same load, largest first."""
    command = replace(server_command(SPILE, url), command=[sys.executable, "-P", sampled.__file__])
    with (
        temporary_folder() as folder,
        listening(command, folder) as (origin, process),
        (folder / sampled.SAMPLES).open(encoding="utf-8") as samples,
    ):
        asyncio.run(_over_http(origin, [process], calls, on_start=samples.read))  # skips the warm-up's
        counts = Counter(samples.read().splitlines())
    return {package: count / counts.total() for package, count in counts.most_common()}


def _show_profile(shares: dict[str, float], milliseconds: float, peers_milliseconds: float) -> None:
    rows = [
        (package, f"{share:.0%}", share * milliseconds, share * milliseconds / peers_milliseconds)
        for package, share in shares.items()
        if share >= 0.005
    ]
    header = ("Package", "Share", "CPU ms a call", f"Against {PROXY}'s whole call")
    table(f"Where the CPU goes: {IN_FILES}", header, rows, PROFILE_NOTE)


def measure(run: Run) -> None:
    calls, over_stdio, over_http = run.size(CALLS), {}, {}
    with (
        behind_proxy(run.cap, replays=True) as backend,
        temporary_folder() as folder,
        running_postgres() as postgres,
    ):
        url = service(backend, 4)
        for name in PROXY, SPILE:
            with running(server_command(name, url)) as client:
                _in_flight(client, name, url, run.size(WARM_UP[PROXY]))
                over_stdio[f"{name}, stdio"] = _in_flight(client, name, url, calls)
        with listening(server_command(SPILE, url), folder) as (origin, process):
            over_http[IN_FILES] = asyncio.run(_over_http(origin, [process], calls))
        with listening(server_command(BARE, url), folder) as (origin, process):
            bare = asyncio.run(_over_http(origin, [process], calls, BARE))
        shares = _shares_by_package(url, calls)
        for count, title in (1, "one replica"), (2, "two replicas"):
            with running_replicas(folder / title, count, postgres.new_database(), "--url", url) as cluster:
                servers = [psutil.Process(each.pid) for each in cluster.replicas]
                figures = asyncio.run(_over_http(cluster.url, servers, calls))
                over_http[f"Spile, HTTP, {title} behind nginx, PostgreSQL"] = figures
    header = ("Server", "Calls a second", "Calls a CPU second", "Median ms", "95th percentile", "99th")
    measured = over_stdio | {f"The {BARE}, HTTP, with a tool that does nothing": bare} | over_http
    table(f"{CLIENTS} clients at once", header, [(title, *each) for title, each in measured.items()], NOTE)
    peers_rate = over_stdio[f"{PROXY}, stdio"][1]
    print(
        f"The {BARE} over HTTP takes {peers_rate / bare[1]:.2f}x of {PROXY}'s CPU per call, "
        f"and {over_http[IN_FILES][1] / bare[1]:.0%} of Spile's.\n"
    )
    _show_profile(shares, 1000 / over_http[IN_FILES][1], 1000 / peers_rate)
    for title, each in over_http.items():
        run.targets.at_most(f"CPU per call, {title}, against {PROXY} on stdio", peers_rate / each[1], 1)
