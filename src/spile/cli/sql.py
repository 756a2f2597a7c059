"""The `spile sql` command: one SELECT, as a call of `query_sql` or `export_file`."""

from pathlib import Path

import click

from spile.cli.call import TerminalClient, csv_option, print_call, read_argument
from spile.cli.escaping import printable
from spile.cli.options import with_settings
from spile.cli.progress import progress_display
from spile.cli.runner import run_with_toolbox
from spile.core.caller import local_caller
from spile.core.plan import Answer
from spile.errors import invalid_argument
from spile.settings.schema import Settings
from spile.tools.toolbox import Toolbox

_PAGE_ROWS = 200
_ALL_ROWS = 2**31 - 1


@click.command("sql")
@click.argument("statement")
@click.option(
    "--top", type=click.IntRange(0), help="How many rows to print. Default: 200, or all with --csv."
)
@click.option("--skip", type=click.IntRange(0), help="How many rows to pass over.")
@click.option("--explain", is_flag=True, help="Show the requests and the expected rows, and read none.")
@click.option(
    "-o", "--output", type=Path, metavar="FILE", help="Write every row to a new .xlsx, .csv or .parquet file."
)
@csv_option
@with_settings
def command(
    settings: Settings,
    statement: str,
    top: int | None,
    skip: int | None,
    explain: bool,
    as_csv: bool,
    output: Path | None,
) -> None:
    """Run STATEMENT, one SELECT over any services (- reads it from stdin)."""
    if output:
        if explain or as_csv or top is not None or skip is not None:
            raise click.UsageError("-o writes every row, so it takes no --top, --skip, --explain or --csv.")
        _export(settings, read_argument(statement), output)
        return
    if top is None:
        top = _ALL_ROWS if as_csv else min(_PAGE_ROWS, settings.max_top)
    arguments = {"top": top, "skip": skip, "explain": explain or None}
    given = {name: value for name, value in arguments.items() if value is not None}
    print_call(settings, "query_sql", lambda: {"sql": read_argument(statement), **given}, as_csv)


def _export(settings: Settings, statement: str, output: Path) -> None:
    from spile.files.writing import name_to_write

    output = output.expanduser().parent / name_to_write(output.name)
    # A tool takes the next free name, but a script would go on with the old file.
    if output.exists() or output.is_symlink():
        raise invalid_argument("file", f"{output} exists, and Spile replaces no file. Give another name.")
    if not output.parent.is_dir():
        raise invalid_argument("file", f"There is no folder {output.parent}.")

    async def export(toolbox: Toolbox) -> Answer:
        toolbox.workspace.export_folder = output.parent
        with progress_display("Reading") as show:
            arguments = {"sql": statement, "file": output.name}
            return await toolbox.call("export_file", arguments, local_caller(), TerminalClient(False, show))

    answer = run_with_toolbox(settings, export).value
    assert isinstance(answer, dict)
    columns = ", ".join(answer["columns"])
    click.echo(printable(f"Wrote {answer['count']:,} rows to {output.parent / answer['file']}: {columns}"))
    for note in answer.get("notes", ()):
        click.echo(printable(note), err=True)
