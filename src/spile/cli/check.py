"""The command `spile check`, which tries each system layer by layer and says how to fix a failure."""

import sys
from typing import Any

import click

from spile.cli.escaping import printable
from spile.cli.guard_findings import guard_findings
from spile.cli.options import settings_from, with_flags
from spile.cli.runner import run_with_toolbox
from spile.cli.view_findings import view_steps
from spile.connect.reachability import CheckStep
from spile.core.caller import local_caller
from spile.errors import SetupError, SpileError
from spile.settings.addresses import host_of
from spile.settings.load import default_config_file
from spile.settings.values import reveal
from spile.tools.connection_check import connection_steps
from spile.tools.toolbox import Toolbox


@click.command("check")
@with_flags
def command(flags: dict[str, Any]) -> None:
    """Test the settings and each system step by step."""
    try:
        with settings_from(flags) as settings:
            if not (settings.systems or settings.project):
                raise SetupError(
                    f"No system is set. Give --url or --config, or write {default_config_file()}."
                )
            passed = run_with_toolbox(settings, _check_all)
    except SetupError as error:
        passed = _report(CheckStep("settings", False, error.message))
    if not passed:
        sys.exit(1)


def _report(step: CheckStep) -> bool:
    name, passed, detail = step
    mark = click.style("ok  ", fg="green") if passed else click.style("FAIL", fg="red", bold=True)
    click.echo(f"{mark}  {name:11} {printable(detail)}")
    return passed


async def _check_all(toolbox: Toolbox) -> bool:
    settings = toolbox.workspace.settings
    access = "writes are on" if toolbox.workspace.gate.writes_enabled else "read-only"
    passed = _report(
        CheckStep("settings", True, f"{', '.join(settings.systems) or settings.project}; {access}")
    )
    if webhook := reveal(settings.approval_webhook):
        _report(CheckStep("webhook", True, f"approval notices go to {host_of(webhook)}; none was sent"))
    if settings.project:
        passed &= _report(await _project_step(toolbox))
    for name in settings.systems:
        click.echo(f"\n{printable(name)}")
        async for step in connection_steps(toolbox, name, local_caller()):
            passed &= _report(step)
    if settings.views:
        click.echo("\nviews")
        async for step in view_steps(toolbox, local_caller()):
            passed &= _report(step)
    if guards := await guard_findings(toolbox, local_caller(), load_models=passed):
        click.echo("\nguards")
        for guard, as_written, detail in guards:
            mark = (
                click.style("ok  ", fg="green") if as_written else click.style("WARN", fg="yellow", bold=True)
            )
            click.echo(f"{mark}  {printable(f'{guard}: {detail}')}")
    return passed


async def _project_step(toolbox: Toolbox) -> CheckStep:
    try:
        model = await toolbox.workspace.project.model()
    except SpileError as error:
        return CheckStep("project", False, error.message)
    return CheckStep("project", True, f"{len(model.definitions)} definitions")
