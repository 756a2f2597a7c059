"""The command `spile serve`, which is also what `spile` alone does."""

import gc
import sys

import click

from spile.cli.options import with_settings
from spile.cli.runner import run_with_toolbox
from spile.errors import SetupError
from spile.settings.schema import Settings
from spile.tools.toolbox import Toolbox


@click.command("serve")
@click.option("--print-model", is_flag=True, help="Print what Spile understood of the services, and exit.")
@click.option("--json", "as_json", is_flag=True, help="With --print-model: as JSON.")
@click.option("--mermaid", is_flag=True, help="With --print-model: as a diagram.")
@with_settings
def command(settings: Settings, print_model: bool, as_json: bool, mermaid: bool) -> None:
    """Serve MCP, on stdio unless told otherwise."""
    if (as_json or mermaid) and (not print_model or (as_json and mermaid)):
        raise click.UsageError("--print-model takes either --json or --mermaid.")
    if not (settings.systems or settings.project or settings.extensions):
        raise SetupError("Nothing to serve. Give --url, --config or --project, or try `spile demo`.")
    if print_model:
        from spile.cli import print_model as printer

        plain: printer.Style = "json" if as_json else "text"
        printer.print_model(settings, "mermaid" if mermaid else plain)
        return
    if settings.transport == "stdio" and sys.stdin.isatty():
        click.echo("Waiting for an MCP client on stdin; see `spile client-config`. Ctrl+C ends it.", err=True)
    run_with_toolbox(settings, _serve)


async def _serve(toolbox: Toolbox) -> None:
    # Loading the SDK makes many objects and no garbage, so collecting meanwhile only slows the start.
    gc.disable()
    if toolbox.workspace.settings.transport == "http":
        from spile.server.http.app import serve_http as serve
    else:
        from spile.server.stdio import serve_stdio as serve
    gc.freeze()
    gc.enable()
    # While a thread parses or indexes, a call waits this long for the interpreter after each system call.
    sys.setswitchinterval(0.0002)
    await serve(toolbox)
