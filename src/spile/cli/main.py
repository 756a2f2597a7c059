"""The `spile` command. A subcommand's module is loaded only when it is asked for."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import cast

import click

from spile.errors import SpileError
from spile.version import __version__

_COMMANDS = (
    *("serve", "demo", "call", "sql", "bulk", "init", "login", "logout", "check", "client-config"),
    *("index", "docs", "policy", "approver", "approvals", "audit", "undo", "console", "abap"),
)


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return cast(click.Command, import_module(f"spile.cli.{cmd_name.replace('-', '_')}").command)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ("-h", "--help", "--version")):
            args = ["serve", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="spile")
def spile() -> None:
    """Governed access to SAP for AI agents.

    With no command, Spile serves MCP: `spile --url URL`. `spile serve --help` lists the options.
    """


def main() -> None:
    # The last collection would search every loaded module for garbage, just before the process ends.
    atexit.register(gc.freeze)
    # Windows gives pipes and files a code page that lacks most characters.
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        # On Windows, click would otherwise replace $NAME, %NAME% and * in JSON and filters.
        spile(prog_name="spile", windows_expand_args=False)
    except SpileError as error:
        from spile.cli.escaping import printable

        click.echo(printable(f"Error: {error.sentences()}"), err=True)
        sys.exit(1)
