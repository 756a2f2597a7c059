"""`spile abap`: one-time set-up in a development system."""

import click

from spile.abap.creation import create_empty
from spile.abap.forms.new_objects import CreationEnvironment, NewObject, PackageSettings
from spile.abap.objects import PACKAGE, object_name
from spile.abap.packages import read_package
from spile.abap.transports import optional_transport_number
from spile.cli.escaping import printable
from spile.cli.options import with_settings
from spile.cli.runner import run_with_toolbox
from spile.core.caller import local_caller
from spile.core.plan import Answer, Change, Plan, constant_plan
from spile.errors import SetupError
from spile.settings.schema import Settings
from spile.tools.abap.context import AbapContext
from spile.tools.arguments import Arguments
from spile.tools.definition import Tool, ToolCall
from spile.tools.toolbox import Toolbox


@click.group("abap")
def command() -> None:
    """Prepare an ABAP development system."""


@command.command("setup-sandbox")
@click.option("--name", default="ZMCP_SANDBOX", show_default=True, help="The package.")
@click.option("--swcomp", help="Its software component. Default: HOME, or LOCAL for a name with $.")
@click.option("--layer", default="", help="Its transport layer. Default: none.")
@click.option("--request", default="", metavar="NUMBER", help="The transport request that records it.")
@click.option("--system", help="Which ABAP system, if several are configured.")
@click.option("--create", is_flag=True, help="Create it. Without this, nothing is changed.")
@with_settings
def setup_sandbox(
    settings: Settings,
    name: str,
    swcomp: str | None,
    layer: str,
    request: str,
    system: str | None,
    create: bool,
) -> None:
    """Show, or create, the package in which an agent may work."""
    if not settings.abap:
        raise SetupError("No ABAP system is configured. Set SAP_HOST and its sisters, or add [abap.NAME].")
    name = object_name(name)
    component = (swcomp or ("LOCAL" if name.startswith("$") else "HOME")).strip().upper()
    sandbox = PackageSettings(component, layer.strip().upper(), records_changes=not name.startswith("$"))
    tool = _sandbox_tool(name, sandbox, optional_transport_number(request), system, create)

    async def run(toolbox: Toolbox) -> Answer:
        return await toolbox.workspace.gate.run(toolbox.request_for_tool(tool, {}, local_caller()))

    # The policy binds agents, and --create is the operator's consent. The gate still logs the call, and
    # still refuses a production or read-only system.
    without_policy = settings.model_copy(update={"write_enabled": True, "policy_file": None})
    click.echo(printable(run_with_toolbox(without_policy, run).text))


def _sandbox_tool(
    name: str, sandbox: PackageSettings, transport: str, system: str | None, create: bool
) -> Tool:
    async def plan(call: ToolCall, arguments: Arguments) -> Plan:
        context = AbapContext(call, system)
        package = f"package {name} in {context.system.name}"
        if await read_package(context.adt, name):
            return constant_plan(f"The {package} exists already. Nothing was changed.")
        details = (
            f"  software component: {sandbox.software_component}\n"
            f"  transport layer:    {sandbox.transport_layer or 'none'}\n"
            f"  transport request:  {transport or 'none'}"
        )
        if not create:
            return constant_plan(
                f"Would create {package}:\n{details}\nNothing was changed. Add --create to do it."
            )

        async def run() -> Answer:
            environment = CreationEnvironment(
                sandbox, context.adt.settings.language or "EN", user=await context.adt.user()
            )
            await create_empty(
                context.adt, NewObject(name, PACKAGE, "", "Sandbox for AI agents"), environment, transport
            )
            return Answer(f"Created {package}:\n{details}\nThe policy's allowedPackages must name it.")

        change = Change("create", context.system.name, name)
        return Plan(run, writes=True, changes=[change], audit_details={"package": name})

    return Tool("setup-sandbox", "", (), plan, writes=create)
