"""The `spile call` command: one tool call, through the same gate as any other."""

import math
import signal
import sys
from collections.abc import Callable
from typing import Any

import click
import msgspec

from spile.cli import table_output
from spile.cli.escaping import printable
from spile.cli.options import with_settings
from spile.cli.progress import ShowProgress
from spile.cli.runner import run_with_toolbox
from spile.core.caller import local_caller
from spile.core.plan import Answer, ToolClient
from spile.errors import SpileError
from spile.settings.schema import Settings
from spile.util import jsonio


class TerminalClient(ToolClient):
    """The client of a call from the command line. It asks at the terminal, and cannot ask in a pipe."""

    job_wait_seconds = math.inf  # a job would stop when the command ends

    def __init__(self, prints_rows: bool, show_progress: ShowProgress | None = None) -> None:
        self.takes_result_sets = prints_rows
        self._show_progress = show_progress

    async def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        if self._show_progress:
            self._show_progress(done, total, message)

    async def confirm(self, question: str, approval_id: str) -> bool | None:
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            return None
        # The event loop's own handler would leave Ctrl-C waiting until a line is typed.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            return click.confirm(f"{printable(question)}\nGo ahead?", err=True)
        except click.Abort:
            return False
        finally:
            signal.signal(signal.SIGINT, handler)


def read_argument(text: str) -> str:
    """Return an argument's text, or for `-` that of standard input."""
    if text != "-":
        return text
    content = sys.stdin.buffer.read()
    try:
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise SpileError("invalid_argument", "Standard input is not UTF-8. Save the file as UTF-8.") from None


def parse_arguments(text: str) -> dict[str, Any]:
    """Parse a JSON object; `-` reads it from standard input."""
    source = read_argument(text)
    try:
        return msgspec.convert(jsonio.decode(source.strip() or "{}"), dict[str, Any])
    except (msgspec.MsgspecError, RecursionError, UnicodeError, ArithmeticError) as error:
        raise SpileError("invalid_argument", f"The arguments must be a JSON object: {error}.") from None


csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print the rows as CSV; notes go to stderr.")


@click.command("call")
@click.argument("tool")
@click.argument("arguments", default="{}")
@csv_option
@with_settings
def command(settings: Settings, tool: str, arguments: str, as_csv: bool) -> None:
    """Call TOOL with ARGUMENTS, a JSON object (- reads it from stdin)."""
    print_call(settings, tool, lambda: parse_arguments(arguments), as_csv)


def print_call(settings: Settings, tool: str, arguments: Callable[[], dict[str, Any]], as_csv: bool) -> None:
    """Call a tool and print its answer: as CSV, as a table on a terminal, or else as the tool gave it."""
    on_terminal = sys.stdout.isatty() and not as_csv
    if as_csv:  # `max_top` spares a model's context, and no model reads this
        settings = settings.model_copy(update={"max_top": sys.maxsize})
    try:
        given, client = arguments(), TerminalClient(as_csv or on_terminal)
        answer = run_with_toolbox(settings, lambda toolbox: toolbox.call(tool, given, local_caller(), client))
    except SpileError as error:
        if on_terminal or as_csv or error.code == "invalid_settings":
            raise
        click.echo(jsonio.encode({"error": error.to_json()}))
        sys.exit(1)
    if as_csv:
        table_output.print_csv(answer)
        _require_rows_asked_for(answer, given)
    elif on_terminal:
        table_output.print_table(
            answer, bars=tool == "aggregate_entity" or any(each.role == "measure" for each in answer.columns)
        )
    elif answer.attachment:
        click.echo(answer.attachment.content, nl=False)
    else:
        click.echo(answer.text.encode())


def _require_rows_asked_for(answer: Answer, given: dict[str, Any]) -> None:
    """Fail if a limit has cut the rows short of `top`, so that no script takes them for all."""
    top = next((value for name, value in given.items() if name.lstrip("$") in ("top", "limit")), None) or 0
    if (result := answer.result) and result.more and len(result.rows) < float(top):
        raise SpileError("too_large", f"Only {len(result.rows)} rows were printed, and more were asked for.")
