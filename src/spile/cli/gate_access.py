"""The gate of the commands that need no toolbox, and the plain table in which they list its records."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import click

from spile.cli.escaping import printable
from spile.errors import SpileError
from spile.gate.gate import Gate
from spile.gate.policy.decision import DENIAL_CODES
from spile.settings.schema import Settings
from spile.store.state import StateStore

Result = TypeVar("Result")


def with_gate(settings: Settings, work: Callable[[Gate], Awaitable[Result]]) -> Result:
    """Run `work` with a gate, and close it afterwards. A denial's message gains its rule's name."""

    async def run() -> Result:
        gate = Gate(settings, StateStore(settings))
        try:
            return await work(gate)
        except SpileError as error:
            if error.code in DENIAL_CODES:
                error.message += f" ({error.code})"
            raise
        finally:
            await gate.aclose()

    # Unlike `asyncio.run`, this lets Ctrl-C through to a prompt that is waiting for input.
    with asyncio.Runner() as runner:
        return runner.get_loop().run_until_complete(run())


def print_columns(head: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table with one line for each row and nothing cut, so that it can be searched."""
    lines = [[printable(cell).replace("\n", "\\n") for cell in row] for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
