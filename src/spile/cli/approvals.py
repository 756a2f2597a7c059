"""`spile approvals`: list, show, approve and reject the calls that wait for a person."""

from datetime import timedelta
from functools import partial
from typing import Any

import click
import msgspec

from spile.cli.escaping import printable
from spile.cli.gate_access import print_columns, with_gate
from spile.cli.options import parse_duration, with_settings
from spile.cli.passphrase import passphrase_option, read_passphrase
from spile.core.caller import local_caller
from spile.errors import SpileError
from spile.gate.approvals.proposal_text import proposal_lines
from spile.gate.approvals.records import Approval
from spile.gate.approvals.status import ApprovalStatus, status_of
from spile.gate.gate import Gate
from spile.gate.policy.decision import plain_reason
from spile.settings.schema import Settings
from spile.util import jsonio
from spile.util.text import first_few, local_time

_MAX_LISTED = 1_000
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_id_argument = click.argument("approval_id", metavar="ID")


@click.group("approvals")
def command() -> None:
    """See and settle the calls that wait for a person."""


@command.command("list")
@click.option(
    "--all", "everything", is_flag=True, help="Also those that ran, failed, were rejected or expired."
)
@_json_option
@with_settings
def list_approvals(settings: Settings, everything: bool, as_json: bool) -> None:
    """List what is pending, approved or granted, newest first."""

    async def find(gate: Gate) -> list[tuple[Approval, ApprovalStatus]]:
        listed = await gate.approvals.list(only_open=not everything, limit=_MAX_LISTED)
        statuses = await gate.approvals.statuses(listed)
        return [(each, statuses[each.id]) for each in listed]

    found = with_gate(settings, find)
    if as_json:
        click.echo(jsonio.to_text([_as_json(*each) for each in found]))
    elif found:
        print_columns(
            ("ID", "STATE", "NEEDS", "USER", "EXPIRES", "CALL", "SYSTEM"), [_row(*each) for each in found]
        )
    else:
        click.echo("Nothing waits for a person.")
    if len(found) == _MAX_LISTED:
        click.echo(f"Only the newest {_MAX_LISTED} are listed.", err=True)


@command.command()
@_id_argument
@click.option(
    "--all", "everything", is_flag=True, help="Every row of a mass change, in place of its summary."
)
@_json_option
@with_settings
def show(settings: Settings, approval_id: str, everything: bool, as_json: bool) -> None:
    """Show exactly what would change."""

    async def find_and_show(gate: Gate) -> None:
        approval, unchecked = await _rechecked(settings, await gate.approvals.get(approval_id))
        if everything:
            approval = await gate.approvals.with_whole_list(approval)
        if as_json:
            click.echo(jsonio.to_text(_as_json(approval, await gate.approvals.status(approval))))
        else:
            await _show(gate, approval, unchecked)

    with_gate(settings, find_and_show)


@command.command()
@_id_argument
@click.option("--as", "name", metavar="NAME", help="The approver, as the policy lists them.")
@click.option(
    "--for", "grant", type=parse_duration, metavar="30m", help="Also grant activating the same objects."
)
@passphrase_option
@with_settings
def approve(
    settings: Settings, approval_id: str, name: str | None, grant: timedelta | None, passphrase_stdin: bool
) -> None:
    """Sign the plan as an approver or, without --as, confirm it."""
    approver = (name or "").strip() or None
    if passphrase_stdin and not approver:
        raise SpileError("approver_missing", "--passphrase-stdin needs --as NAME.")
    if approver and not settings.policy_file:
        raise SpileError(
            "approver_not_listed", "Name the policy that lists the approver, with --policy FILE."
        )

    async def decide(gate: Gate) -> Approval:
        service = gate.approvals
        approval, unchecked = await _rechecked(settings, await service.get(approval_id))
        is_stale = (await service.status(approval)).name == "stale"
        if not is_stale:  # which is refused only once it has been shown why
            service.check(approval, approver, grant)
        await _show(gate, approval, unchecked)
        if is_stale:
            service.check(approval, approver, grant)
        if approver:
            return await service.approve(
                approval, approver, read_passphrase(approver, passphrase_stdin), grant=grant
            )
        click.confirm("Go ahead?", abort=True)
        return await service.confirm(approval, local_caller().name)

    approved = with_gate(settings, decide)
    proposal = approved.proposal
    if proposal.systems is None:
        click.echo(f"Approved, to no effect. {status_of(approved, None).outlook}")
    elif proposal.background.is_undo:
        undo = f"`spile undo {proposal.arguments.get('changeId')}`"
        click.echo(
            printable(f"Approved. It runs when {proposal.user} finishes it in the console or with {undo}.")
        )
    else:
        click.echo(f"Approved. The agent can now call complete_approval with {approved.id}.")
    if until := approved.grants_until:
        click.echo(f"These objects can be activated without asking until {local_time(until)}.")


@command.command()
@_id_argument
@click.option(
    "--as", "name", metavar="NAME", help="Who rejects, if not you. An approver gives their passphrase."
)
@click.option("--reason", default="", metavar="TEXT", help="Passed on to the agent.")
@passphrase_option
@with_settings
def reject(
    settings: Settings, approval_id: str, name: str | None, reason: str, passphrase_stdin: bool
) -> None:
    """Reject a call, take back an approval that was not used, or end a grant."""

    async def decide(gate: Gate) -> Approval:
        service, by, named = gate.approvals, local_caller().name, (name or "").strip()
        approval = await service.get(approval_id)
        if passphrase_stdin or gate.policy.identity.key_of(named):
            return await service.reject_as(approval, named, read_passphrase(named, passphrase_stdin), reason)
        # Nothing proves any other name, so the record says who typed it.
        return await service.reject(approval, by if named in ("", by) else f"{by} for {named}", reason)

    rejected = with_gate(settings, decide)
    done = (
        "Ended the grant of" if not rejected.rejection else "Took back" if rejected.revocation else "Rejected"
    )
    click.echo(f"{done} {rejected.id}.")


async def _rechecked(settings: Settings, approval: Approval) -> tuple[Approval, str]:
    from spile.tools.approval_recheck import recheck
    from spile.tools.toolbox import open_toolbox

    async with open_toolbox(settings) as toolbox:
        return await recheck(toolbox, approval)


async def _show(gate: Gate, approval: Approval, unchecked: str) -> None:
    proposal, decision, status = approval.proposal, approval.decision, await gate.approvals.status(approval)
    rejections = await gate.approvals.earlier_rejections(approval)
    lines = proposal_lines(approval, partial(gate.no_rule_denies, local_caller()), rejections)
    state = ("" if status.name in ("ran", "failed") else "is ") + _state_text(approval, status)
    lines.append(f"Approval {approval.id} {state}; expiry {local_time(proposal.expires)}.")
    if decision:
        lines.append(
            f"Settled by {decision.by} ({decision.how}) at {local_time(decision.time)}. {decision.note}"
        )
    elif proposal.excluded:
        lines.append(f"The approver must not be {' or '.join(proposal.excluded)}.")
    change = status.change_id and f"Its change is {status.change_id}."
    lines += filter(None, [plain_reason(status.events), change, unchecked])
    click.echo(printable("\n".join(lines)))


def _state_text(approval: Approval, status: ApprovalStatus) -> str:
    if until := approval.grants_until:
        return f"{status.name}, granted until {local_time(until)}"
    return status.label.lower() if approval.revocation else status.name


def _row(approval: Approval, status: ApprovalStatus) -> tuple[str, ...]:
    proposal = approval.proposal
    call = f"{proposal.tool} {first_few([change.target for change in proposal.changes], 1)}".rstrip()
    return (
        approval.id,
        _state_text(approval, status),
        proposal.level,
        proposal.user,
        local_time(proposal.expires),
        call,
        "; ".join(proposal.system_labels.values()),
    )


def _as_json(approval: Approval, status: ApprovalStatus) -> dict[str, Any]:
    fields = msgspec.structs.asdict(approval.proposal)
    del fields["grantable"], fields["background"], fields["scopes"]  # no part of the printed format
    if fields.pop("has_list"):
        fields["summary"] = True
    if fields.pop("systems") is not None:
        fields["systems"] = approval.proposal.system_labels
    further = {
        "production": approval.proposal.production,
        "status": status.name if status.name != approval.state else "",
        "events": status.events,
        "changeId": status.change_id,
        "present": approval.outcome.present if approval.outcome and status.name == "stale" else {},
        "revocation": approval.revocation,
    }
    fields |= {"state": approval.state, "decision": approval.decision}
    return fields | {name: value for name, value in further.items() if value}
