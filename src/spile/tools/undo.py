"""The `undo_change` tool, which plans the reversal of a journalled write like any other write."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from spile.core.plan import Answer, Plan, with_notes
from spile.errors import SpileError
from spile.gate.change_status import inactive_names
from spile.store.records import fingerprint
from spile.tools.arguments import PREVIEW, Argument, Arguments
from spile.tools.definition import Tool, ToolCall, ToolRegistry
from spile.tools.workspace import Workspace

if TYPE_CHECKING:
    from spile.gate.journal import JournalEntry

log = logging.getLogger(__name__)

UNDO_TOOL = "undo_change"


def contribute(registry: ToolRegistry, workspace: Workspace) -> None:
    registry.tools[UNDO_TOOL] = Tool(
        UNDO_TOOL,
        "Reverse a write of yours.",
        (Argument("changeId", required=True), PREVIEW, Argument("repeat", "boolean", listed=False)),
        _plan,
        writes=True,
        destructive=True,
    )


async def _plan(call: ToolCall, arguments: Arguments) -> Plan:
    journal = call.workspace.gate.journal
    entry = await journal.get(arguments["changeId"], call.caller)
    asked_for = entry.id
    if not entry.status.can_be_undone:
        raise await _nothing_to_undo(call, entry)
    # Only the change that brought it back knows the rows as they are now, with their new keys.
    while entry.status.redone_by:
        entry = await journal.get(entry.status.redone_by, call.caller)
    if entry.undo is None:
        message = f"Change {entry.id} cannot be undone. {entry.no_undo}".rstrip()
        raise SpileError("unsupported", message, target="changeId")
    if entry.undo.kind == "job":
        from spile.tools.bulk.undo import plan_job_undo

        return await plan_job_undo(call, entry.id, arguments.get("preview", False))
    if entry.undo.kind == "abap":
        plan = await _plan_abap(call, entry.undo.data)
    else:
        plan = await _plan_odata(call, entry.undo.data, arguments)
    if plan.repeat_check:  # two deleted rows can be alike in all that brings them back
        plan.repeat_check.key = fingerprint(plan.repeat_check.key, entry.id)

    async def run() -> Answer:
        answer = await plan.run()
        try:
            await journal.mark_undone(entry.id)
        except SpileError:  # a second undo still finds that the row has changed
            log.warning("The journal does not know that change %s was undone", entry.id)
        if isinstance(answer.value, dict):
            answer.value = {"undone": asked_for, **answer.value}
            if names := inactive_names(plan.leaves_inactive):
                note = f"Written as inactive: the undo takes effect only when {names} is activated."
                answer.value = with_notes(answer.value, [note])
        return answer

    return replace(plan, run=run, preview=arguments.get("preview", False), undoes=entry.id)


async def _nothing_to_undo(call: ToolCall, entry: "JournalEntry") -> SpileError:
    why = "has been undone already." if entry.state == "undone" else "failed, so there is nothing to undo."
    if entry.status.needs_activating:
        from spile.tools.abap.undo import notice_activations

        await notice_activations(call.workspace, call.caller, entry.status.inactive)
        status = (await call.workspace.gate.journal.get(entry.id, call.caller)).status
        why += f" {status.explanation}" if status.needs_activating else ""
    return SpileError("conflict", f"Change {entry.id} {why}", target="changeId")


async def _plan_abap(call: ToolCall, data: Any) -> Plan:
    from spile.tools.abap.context import AbapContext
    from spile.tools.abap.undo import decode_abap_undo, plan_abap_undo

    undo = decode_abap_undo(data)
    context = AbapContext(call, undo.system)
    await _require_same_system(call, undo.system, undo.place)
    return await plan_abap_undo(context, undo)


async def _plan_odata(call: ToolCall, data: Any, arguments: Arguments) -> Plan:
    from spile.odata.write.undo import decode_undo
    from spile.tools.write.change_requests import plan_odata_undo

    record = decode_undo(data)
    service = await call.workspace.services.find_service(call.caller, record.service)
    await _require_same_system(call, service.name, record.system)
    return await plan_odata_undo(call, service, record, arguments)


async def _require_same_system(call: ToolCall, name: str, journalled: str | list[str]) -> None:
    """Raise unless the name still leads to the system on which the change was made."""
    workspace = call.workspace
    system, accepted = workspace.settings.system(name), [await workspace.identity_of(name)]
    # Version 0.1.0 journalled what the settings say, such as a destination's name without its address.
    if system and (system.destination or system.identity.client == accepted[0].client):
        accepted.append(system.identity)
    if not any(each.matches(journalled) for each in accepted):
        message = f"That change was made on another system than the one that {name} names now."
        raise SpileError("conflict", message, target="changeId")
