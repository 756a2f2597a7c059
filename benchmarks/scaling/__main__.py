"""Every tool and command on an input and on one ten times as large, over stdio, HTTP and the command line.

python -m benchmarks.scaling [--through WAY] [SCENARIO ...]

Exits with 1 if CPU time or memory grew faster than the work, or if a full run left out a tool or a command.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks.driver.over_http import over_http
from benchmarks.driver.report import table
from benchmarks.driver.servers import ServerCommand, running, temporary_folder
from benchmarks.scaling import abap, reading, set_up, sql, writing
from benchmarks.scaling.command_line import CommandLine
from benchmarks.scaling.scenario import Measurement, Meter
from spile.cli.main import spile
from tests.support.shared_data import ROOT

SCENARIOS = {
    "rows": reading.rows,
    "compact": reading.compact_mode,
    "per-entity": reading.per_entity_mode,
    "metadata": reading.metadata,
    "project": reading.project,
    "sql": sql.statements,
    "files": sql.files,
    "class": abap.long_class,
    "package": abap.large_package,
    "journal": writing.full_journal,
    "bulk": writing.mass_changes,
    "audit": writing.long_log,
    "set-up": set_up.many_systems,
}
WAYS = ("stdio", "HTTP", "command")
# Smaller figures are below the resolution of the clock and the allocator, so they count as these.
MIN_CPU, MIN_MB = 0.05, 8
MARGIN = 1.5
HEADER = ("Case", "Through", "CPU ms, small", "large", "MB, small", "large", "Work grew", "Verdict")
NOTE = (
    "CPU is per run. Memory is what a running server added at its peak, and a command's whole peak; a "
    f"command's CPU includes its start. A figure may grow {MARGIN} times as much as the work."
)
Measured = list[tuple[str, Measurement]]  # each with its way


@contextmanager
def _meter(way: str, server: ServerCommand, folder: Path) -> Iterator[Meter]:
    commands = CommandLine(server, folder)
    if way == "stdio":
        with running(server, folder) as client:
            yield Meter(commands, client)
    elif way == "HTTP":
        with over_http(server, folder) as session:
            (listener,) = (each for each in session.process.net_connections() if each.status == "LISTEN")
            yield Meter(commands, session, f"http://127.0.0.1:{listener.laddr.port}")
    else:
        yield Meter(commands)


def _measure(name: str, scale: int, ways: Sequence[str]) -> tuple[str, Measured]:
    found: Measured = []
    with SCENARIOS[name](scale) as scenario:
        for way in ways:
            with temporary_folder() as folder, _meter(way, scenario.server, folder) as meter:
                scenario.steps(meter)
            found += [(way, each) for each in meter.found]
    return scenario.title, found


def _row(way: str, small: Measurement, large: Measurement) -> tuple[object, ...]:
    (title, growth, a), b = small, large.usage
    verdict = "met"
    if b.cpu > max(a.cpu, MIN_CPU) * growth.work * MARGIN:
        verdict = "**time grew**"
    elif b.peak > max(a.peak, MIN_MB) * growth.memory * MARGIN:
        verdict = "**memory grew**"
    return title, way, a.cpu * 1000, b.cpu * 1000, round(a.peak), round(b.peak), f"{growth.work}x", verdict


def _commands(group: click.Group) -> Iterator[str]:
    context = click.Context(group)
    for name in group.list_commands(context):
        if isinstance(command := group.get_command(context, name), click.Group):
            yield from (f"{name} {inner}" for inner in _commands(command))
        else:
            yield name


def _left_out(titles: set[str]) -> list[str]:
    """The tools and commands that no title starts with. Every tool is called through `serve` and `call`."""
    lists = ("generic-write-abap", "compact-write", "cap-project")
    snapshots = ((ROOT / f"tests/tools/snapshots/{each}.json").read_text("utf-8") for each in lists)
    names = {tool["name"] for text in snapshots for tool in json.loads(text)} | set(_commands(spile))
    measured = {title.partition(",")[0].partition(" -")[0] for title in titles}
    return sorted(names - measured - {"serve", "call"})


@click.command(help=__doc__)
@click.argument("scenarios", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--through", "ways", multiple=True, type=click.Choice(WAYS, case_sensitive=False))
def main(scenarios: tuple[str, ...], ways: tuple[str, ...]) -> None:
    rows = []
    with ProcessPoolExecutor(2) as pool:  # CPU time is measured, so two can run side by side
        runs = [
            [pool.submit(_measure, name, scale, ways or WAYS) for scale in (1, 10)]
            for name in scenarios or SCENARIOS
        ]
        for both in runs:
            (title, small), (_, large) = (each.result() for each in both)
            own = [_row(way, a, b) for (way, a), (_, b) in zip(small, large, strict=True)]
            table(title, HEADER, own)
            rows += own
    print(NOTE)
    if left_out := [] if scenarios or ways else _left_out({str(row[0]) for row in rows}):
        print(f"Not measured: {', '.join(left_out)}.")
    sys.exit(bool(left_out) or any(row[-1] != "met" for row in rows))


if __name__ == "__main__":
    main()
