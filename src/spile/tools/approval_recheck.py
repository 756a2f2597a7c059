"""The check, for a person who is about to decide, of whether a proposal still fits the data."""

import anyio

from spile.core.caller import Caller
from spile.core.idempotency import PossibleRepeat
from spile.core.plan import Plan, ToolClient
from spile.errors import SpileError
from spile.gate.approvals.records import Approval, ApprovalOutcome, Proposal, visibility_fingerprint
from spile.gate.approvals.staleness import STALE_CODES, stale_by_error, stale_by_plan
from spile.tools.definition import ToolCall
from spile.tools.extensions import stored_request
from spile.tools.toolbox import Toolbox
from spile.util.concurrency import call_scope

_PATIENCE_SECONDS = 10
_CAUSES = {
    "unsupported": "the settings here are not the server's",
    "unknown_tool": "the settings here are not the server's",
    "auth_failed": "reading it takes the caller's own logon",
}


async def recheck(toolbox: Toolbox, approval: Approval) -> tuple[Approval, str]:
    """Plan an open approval's call again, and store whether it is stale. The plan is never run.

    Returns the approval as it is then, and a sentence on why it could not be checked, if so. A mass change
    needs no check, since it skips each row that has changed.
    """
    proposal = approval.proposal
    reads_state = any(each.system for each in proposal.changes) and not proposal.has_list
    if approval.state not in ("pending", "approved") or not (reads_state and proposal.background):
        return approval, ""
    try:
        with anyio.fail_after(_PATIENCE_SECONDS):
            await _require_same_settings(toolbox, proposal)
            stale = await _compare(toolbox, proposal)
    except (SpileError, TimeoutError) as error:
        # The message could name an address or a user that this viewer is not shown.
        cause = _CAUSES.get(getattr(error, "code", ""), "the system gave no answer")
        return approval, f"The present data could not be checked, since {cause}."
    return await toolbox.workspace.gate.approvals.note_staleness(approval, stale), ""


async def _require_same_settings(toolbox: Toolbox, proposal: Proposal) -> None:
    workspace = toolbox.workspace
    assert proposal.background is not None
    same = proposal.background.visibility == visibility_fingerprint(workspace.settings)
    for each in proposal.systems or ():
        known = same and workspace.settings.system(each.name) is not None
        same = known and (await workspace.identity_of(each.name)).matches(each.fingerprint)
    if not same:
        raise SpileError("unsupported", "These settings would not give the same plan.")


async def _compare(toolbox: Toolbox, proposal: Proposal) -> ApprovalOutcome | None:
    try:
        return stale_by_plan(proposal, await _plan_again(toolbox, proposal))
    except SpileError as error:
        if error.code not in STALE_CODES:
            raise
        return stale_by_error(proposal, error)


async def _plan_again(toolbox: Toolbox, proposal: Proposal) -> Plan:
    """The caller's token is not stored, so a system that needs it cannot be read."""
    caller = Caller(proposal.user, subject="" if proposal.caller == proposal.user else proposal.caller)
    # The policy let these reads pass when the call was made, and is asked again when it is completed.
    call = ToolCall(caller, ToolClient(), toolbox.workspace, toolbox, lambda touches: None)
    request = await stored_request(call, proposal.tool, proposal.arguments)
    try:
        with call_scope(object()):
            return await request.plan(call.check_policy)
    except PossibleRepeat as failure:
        raise failure.error from None
