"""The check, for a person who is about to decide, of whether a proposal fits the data and the policy."""

import anyio

from spile.core.caller import Caller
from spile.core.plan import ToolClient
from spile.errors import SpileError
from spile.gate.approvals.records import Approval, ApprovalOutcome, Proposal, visibility_fingerprint
from spile.gate.approvals.staleness import (
    STALE_CODES,
    stale_by_denial,
    stale_by_error,
    stale_by_plan,
    stale_by_policy,
)
from spile.gate.policy.decision import DENIAL_CODES
from spile.tools.definition import ToolCall
from spile.tools.extensions import stored_request
from spile.tools.toolbox import Toolbox
from spile.util.concurrency import call_scope

_TIMEOUT_SECONDS = 10
_OTHER_SETTINGS = "the settings here are not the server's"
_CAUSES = {
    "unsupported": _OTHER_SETTINGS,
    "unknown_tool": _OTHER_SETTINGS,
    "writes_disabled": _OTHER_SETTINGS,
    "auth_failed": "the logon failed, as it does where reading takes the caller's own",
}


async def recheck(toolbox: Toolbox, approval: Approval) -> tuple[Approval, str]:
    """Plan an open approval's call again under the present policy, and store whether it is stale.

    The plan is never run. Returns the approval as it is then, and a sentence on why it could not be checked,
    if so. A mass change is checked against the policy alone, since it skips each row that has changed.
    """
    proposal, gate = approval.proposal, toolbox.workspace.gate
    changes_a_system = any(each.system for each in proposal.changes)
    if not (approval.is_open and changes_a_system and proposal.background.visibility):
        return approval, ""
    if gate.policy_fault:
        return approval, _unchecked("the policy file is broken")
    try:
        with anyio.fail_after(_TIMEOUT_SECONDS):
            await _require_same_settings(toolbox, proposal)
            stale = await _find_staleness(toolbox, approval)
    except (SpileError, TimeoutError) as error:
        # The message could name an address or a user that this viewer is not shown.
        cause = _CAUSES.get(getattr(error, "code", ""), "the system gave no answer that could be used")
        return approval, "" if proposal.has_list else _unchecked(cause)
    return await gate.approvals.store_staleness(approval, stale), ""


def _unchecked(cause: str) -> str:
    return f"The present data could not be checked, since {cause}."


async def _require_same_settings(toolbox: Toolbox, proposal: Proposal) -> None:
    """Raise unless this process sees the same fields and systems as the one that made the proposal."""
    workspace = toolbox.workspace
    same = proposal.background.visibility == visibility_fingerprint(workspace.settings)
    for each in proposal.systems or ():
        known = same and workspace.settings.system(each.name) is not None
        if known and "/" in each.name:  # a service's address comes from its system's catalog
            await workspace.services.find_service(_caller_of(proposal), each.name)
        same = known and (await workspace.identity_of(each.name)).matches(each.fingerprint)
    if not same:
        raise SpileError("unsupported", "These settings would not give the same plan.")


async def _find_staleness(toolbox: Toolbox, approval: Approval) -> ApprovalOutcome | None:
    """Why the approval is stale; None if it is not."""
    proposal, gate = approval.proposal, toolbox.workspace.gate
    caller = _caller_of(proposal)
    try:
        if proposal.has_list:
            return stale_by_policy(approval, gate.check_job(caller, proposal.touches), gate.policy.identity)
        call = ToolCall(caller, ToolClient(), toolbox.workspace, toolbox, lambda touches: None)
        request = await stored_request(call, proposal.tool, proposal.arguments)
        with call_scope(object()):
            plan, decision = await gate.evaluate(request)
    except SpileError as error:
        if _is_denied_by_policy(toolbox, proposal, error):
            return stale_by_denial(error)
        if error.code not in STALE_CODES:
            raise
        return stale_by_error(proposal, error)
    return stale_by_policy(approval, decision, gate.policy.identity) or stale_by_plan(proposal, plan)


def _caller_of(proposal: Proposal) -> Caller:
    """The proposal's caller, without their token: that is not stored, so a system that needs it fails."""
    subject = "" if proposal.caller == proposal.user else proposal.caller
    return Caller(proposal.user, frozenset(proposal.scopes), subject)


def _is_denied_by_policy(toolbox: Toolbox, proposal: Proposal, error: SpileError) -> bool:
    """Whether the policy refused the call, and not just this process's lack of a tool or of `--write`."""
    if error.code == "writes_disabled":
        return toolbox.workspace.gate.policy.write_enabled is False
    if error.code == "unknown_tool":
        return proposal.tool in toolbox.registry.tools
    return error.code in DENIAL_CODES and error.code != "rate_limited"
