"""The `spile bulk` command: a mass change, as a call of `bulk_change` with a progress bar."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import msgspec
from pydantic.alias_generators import to_camel

from spile.cli.call import TerminalClient, read_argument
from spile.cli.options import with_settings
from spile.cli.progress import ShowProgress, progress_display
from spile.cli.runner import run_with_toolbox
from spile.core.caller import local_caller
from spile.core.plan import Change
from spile.errors import SpileError
from spile.gate.approvals.proposal_text import change_lines, escape_unprintable
from spile.gate.request import COMPLETE_APPROVAL
from spile.settings.schema import Settings
from spile.util import jsonio

_COUNTS = {"toChange": "to change"} | {name: name for name in ("changed", "unchanged", "failed", "pending")}


class _ProgressClient(TerminalClient):
    """A terminal that shows a bar, and takes it away for a question."""

    def __init__(self, displays: ExitStack) -> None:
        super().__init__(prints_rows=False)
        self._displays = displays
        self._show: ShowProgress | None = None

    async def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        self._show = self._show or self._displays.enter_context(progress_display("Reading"))
        self._show(done, total, message)

    async def confirm(self, question: str, approval_id: str) -> bool | None:
        self._displays.close()
        self._show = None
        return await super().confirm(question, approval_id)


@click.command("bulk")
@click.argument("entity_set", required=False)
@click.option(
    "--op", type=click.Choice(["create", "update", "delete", "action"]), help="What to do to each row."
)
@click.option("--file", metavar="FILE", help="A workbook or CSV file: a path, or a name in files_dir.")
@click.option("--sheet", metavar="NAME", help="The sheet of the workbook.")
@click.option("--sql", metavar="SELECT", help="A statement that gives the rows (- reads it from stdin).")
@click.option("--name", metavar="ACTION", help="The action to run.")
@click.option("--preview", is_flag=True, help="Check the rows, and show what would change.")
@click.option("--change-id", metavar="ID", help="Show the state of this job, and resume it.")
@click.option("--repeat", is_flag=True, help="Do the same again on purpose.")
@with_settings
def command(settings: Settings, file: str | None, sql: str | None, **arguments: Any) -> None:
    """Change many rows of ENTITY_SET from a file or a SELECT, with one confirmation and one undo.

    It exits with 1 if any row has failed.
    """
    if file and ((path := Path(file).expanduser()).is_file() or path.name != file):
        path = path.resolve()
        settings, file = settings.model_copy(update={"files_dir": path.parent}), path.name
    arguments |= {"file": file, "sql": sql and read_argument(sql)}
    given = {to_camel(name): value for name, value in arguments.items() if value}
    try:
        with ExitStack() as displays:
            client = _ProgressClient(displays)
            answer = run_with_toolbox(
                settings, lambda box: box.call("bulk_change", given, local_caller(), client)
            )
    except SpileError as error:
        error.message = error.message.replace(f"call {COMPLETE_APPROVAL}", "run this command again")
        error.message += f" See {error.details['path']}" if "path" in error.details else ""
        raise
    assert isinstance(answer.value, dict)
    click.echo(_text_of(answer.value) if sys.stdout.isatty() else jsonio.encode(answer.value))
    if answer.value.get("state", "done") != "done":
        sys.exit(1)


def _text_of(answer: dict[str, Any]) -> str:
    changes = msgspec.convert(answer.get("preview", []), list[Change])
    lines = [line for change in changes for line in change_lines(change)]
    counts = ", ".join(f"{answer[name]:,} {label}" for name, label in _COUNTS.items() if name in answer)
    lines.append(
        f"Change {answer['changeId']} is {answer['state']}: {counts}." if "state" in answer else counts
    )
    lines += (f"Row {each['row']}: {each['message']}" for each in answer.get("failures", ()))
    lines += [f"Every row is in {answer['path']}"] if "path" in answer else []
    return "\n".join(map(escape_unprintable, [*lines, *answer.get("notes", ())]))
