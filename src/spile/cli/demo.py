"""`spile demo`: a guided tour of real MCP calls against the embedded sample system."""

import secrets
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from spile.cli import table_output
from spile.cli.runner import run_with_toolbox
from spile.core.plan import Answer
from spile.settings.schema import Settings
from spile.tools.toolbox import Toolbox
from spile.util import jsonio

if TYPE_CHECKING:
    from spile.server.local_client import CallTool

_APPROVER = "LEAD_DEV"
_CUSTOMER = {"entitySet": "Customers", "key": "0000001008"}
_CLASS = {"objectName": "ZCL_SANDBOX_PRICING"}
_BILLED_OTHERWISE = (
    "SELECT OrderID, o.NetAmount AS ordered, i.NetAmount AS billed, billed - ordered AS difference, "
    "o.Currency FROM Orders o JOIN Invoices i USING (OrderID) WHERE billed <> ordered ORDER BY OrderID"
)
_RULES = [
    {"entitySet": "Customers", "operations": ["update"], "fields": ["CreditLimit"], "effect": "approve"},
    {"operations": ["read", "export", "function", "update"], "effect": "allow"},
]
_NEXT_STEPS = """\
Connect a client to the same sample system, or to a service of your own:
  spile client-config claude-code --demo
  spile check --url https://host/odata/v4/sales
  spile client-config claude-desktop --url https://host/odata/v4/sales"""


@click.command("demo")
@click.option("--reset", is_flag=True, help="Only forget the changes made with --demo.")
def command(reset: bool) -> None:
    """A short tour on a simulated SAP system. It needs no account and leaves nothing behind."""
    if reset:
        _reset()
    else:
        _start_tour()


def _reset() -> None:
    from spile.demo.saved_state import reset_demo
    from spile.settings.load import load_settings

    reset_demo(load_settings({}, lambda _: None).state_dir)
    click.echo("The sample system is as new.")


def _start_tour() -> None:
    from spile.demo.system import demo_settings
    from spile.gate.approvals.signatures import make_approver_key

    passphrase = secrets.token_urlsafe()
    with tempfile.TemporaryDirectory(prefix="spile-demo-") as name:
        folder = Path(name)
        identity = {"approvers": [_APPROVER], "keys": {_APPROVER: make_approver_key(passphrase)}}
        policy = folder / "policy.json"
        policy.write_bytes(jsonio.encode({"identity": identity, "rules": _RULES}))
        tour_settings = Settings(
            state_dir=folder,
            cache_dir=folder / "cache",
            files_dir=folder / "files",
            policy_file=policy,
            write_enabled=True,
        )
        with demo_settings(tour_settings) as settings:
            run_with_toolbox(settings, lambda toolbox: _run_tour(toolbox, passphrase))
    click.echo(f"\n{_NEXT_STEPS}")


async def _run_tour(toolbox: Toolbox, passphrase: str) -> None:
    from spile.gate.audit.verify import verify_chain
    from spile.server.local_client import local_client

    click.echo("An agent's MCP calls and Spile's answers, on a simulated SAP system on this machine.")
    async with local_client(toolbox) as call:
        tour = _DemoTour(toolbox, call, passphrase)
        await tour.show_reads()
        await tour.show_writes()
        await tour.show_abap()
    checked = verify_chain(toolbox.workspace.gate.audit)
    _heading("Everything above is in the audit log")
    click.echo(checked.problem or f"{checked.lines} lines, and their hash chain is intact.")


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


class _DemoTour:
    """The steps of the tour, each of which makes a call and prints its answer."""

    def __init__(self, toolbox: Toolbox, call: "CallTool", passphrase: str) -> None:
        self._toolbox, self._call, self._passphrase = toolbox, call, passphrase

    async def show_reads(self) -> None:
        _heading("Find data across services, in a person's words")
        await self._step("search_model", query="vendor orders", kind="entity", limit=2)
        _heading("Ask for the answer, not the rows: exact, and per currency")
        await self._step(
            "aggregate_entity",
            entitySet="Orders",
            groupBy="Customer/Name",
            measures="sum(NetAmount) as total",
            orderBy="total desc",
            top=5,
        )
        _heading("SQL across services: which orders were billed for another amount?")
        await self._step("query_sql", sql=_BILLED_OTHERWISE)
        _heading("One filter syntax for V2 and V4, and a mistake is enough to get the next call right")
        query = {"entitySet": "Orders", "select": "OrderID,OrderDate,NetAmount,Currency", "top": 3}
        await self._step("query_entity", "unknown_field", **query, filter="NetAmmount gt 15000")
        await self._step("query_entity", **query, filter="NetAmount gt 15000 and OrderDate ge 2025-01-01")
        _heading("Sensitive fields never reach the agent")
        await self._step("get_entity", "redacted_field", **_CUSTOMER, select="Name,IBAN")

    async def show_writes(self) -> None:
        _heading("The policy refuses what it does not allow")
        await self._step("delete_entity", "operation_not_allowed", **_CUSTOMER)
        _heading("A credit limit needs a person, who sees the real change")
        pending = await self._step(
            "update_entity", "approval_required", **_CUSTOMER, data={"CreditLimit": 90000}
        )
        changed = await self._approve_and_complete(pending)
        _heading("A change can be undone, under the same rules")
        await self._approve_and_complete(
            await self._step("undo_change", "approval_required", changeId=changed["changeId"])
        )

    async def show_abap(self) -> None:
        _heading("ABAP: only within the packages that the policy opens")
        await self._step("sap_read_source", "package_not_allowed", objectName="ZCL_OTHER")
        await self._step("sap_write_source", **_CLASS, oldText="iv_amount >= 1000", source="iv_amount >= 900")
        _heading("Activation is approved for exactly this source")
        await self._approve_and_complete(await self._step("sap_activate", "approval_required", **_CLASS))

    async def _step(self, tool: str, expected_error: str | None = None, /, **arguments: Any) -> Any:
        """Show a call and its answer. Stop the tour unless the answer has the expected error, or none."""
        click.secho(f"> {tool} {jsonio.to_text(arguments)}", fg="cyan")
        text = await self._call(tool, arguments)
        answer = jsonio.decode(text) if text.startswith("{") else text
        error = answer.get("error", {}) if isinstance(answer, dict) else {}
        if error.get("code") != expected_error:
            raise click.ClickException(f"The tour expected {expected_error or 'a result'}, and got {text}")
        if error:
            options = f" Nearest: {', '.join(error['validOptions'])}." if "validOptions" in error else ""
            click.secho(f"{error['code']}: {error['message']}{options}", fg="yellow")
        elif "rows" in answer:
            table_output.print_table(Answer(answer), bars=tool == "aggregate_entity")
        else:
            click.echo(text)
        return answer

    async def _approve_and_complete(self, pending: dict[str, Any]) -> Any:
        from spile.gate.approvals.proposal_text import proposal_lines

        approvals = self._toolbox.workspace.gate.approvals
        approval = await approvals.get(pending["error"]["approvalId"])
        click.secho(f"$ spile approvals approve {approval.id} --as {_APPROVER}", fg="green")
        click.echo("\n".join(proposal_lines(approval, lambda touch: True)))
        await approvals.approve(approval, _APPROVER, self._passphrase)
        return await self._step("complete_approval", approvalId=approval.id)
