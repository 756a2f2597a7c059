"""Spile, its peers and a bare SDK server, side by side on the real CAP runtime.

python -m benchmarks.compare [SECTION ...] [--quick]

The first run installs the peers, CAP and a tokenizer into a cache outside the checkout.
"""

from contextlib import ExitStack

import click

from benchmarks.compare import (
    aggregation,
    all_tasks,
    bulk,
    busy,
    cpu,
    export,
    replicas,
    sizes,
    sql,
    start,
    tasks,
)
from benchmarks.compare.run import Run

SECTIONS = {
    "start": start.measure,
    "cpu": cpu.measure,
    "bytes": sizes.measure,
    "tasks": tasks.measure,
    "aggregation": aggregation.measure,
    "sql": sql.measure,
    "export": export.measure,
    "bulk": bulk.measure,
    "all-tasks": all_tasks.measure,
    "busy": busy.measure,
    "http": replicas.measure,
}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--quick", is_flag=True, help="A tenth of the rows and rounds: a trial, not a measurement.")
def main(sections: tuple[str, ...], quick: bool) -> None:
    with ExitStack() as stack:
        run = Run(quick, stack)
        for name in sections or SECTIONS:
            SECTIONS[name](run)
        run.targets.show()


if __name__ == "__main__":
    main()
