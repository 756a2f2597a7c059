"""The pages of a user's own writes, and of undoing one through the gate."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from starlette.responses import Response

from spile.core.caller import Caller
from spile.core.plan import Change, ToolClient
from spile.errors import SpileError
from spile.gate.approvals.shown_steps import ShownStep, steps_of_change
from spile.gate.journal import JournalEntry
from spile.server.console.access import caller_read_check, decider_read_check, find_change, readable_changes
from spile.server.console.rendering import redirect
from spile.server.console.request import ConsoleRequest
from spile.store.records import fingerprint
from spile.tools.undo import UNDO_TOOL

_PAGE_SIZE = 30
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_EDITED_SINCE = "Nothing was undone, because the data has been edited since this change."


class _ConfirmingClient(ToolClient):
    """A client that always confirms, because its user has just accepted the preview."""

    async def confirm(self, question: str, approval_id: str) -> bool:
        return True


async def show_list(request: ConsoleRequest) -> Response:
    microseconds = request.number("before")
    before = _EPOCH + microseconds * _MICROSECOND if microseconds else None
    found: list[JournalEntry] = []
    for caller in request.user.callers:
        found += await request.gate.journal.list(caller, before=before, limit=_PAGE_SIZE + 1)
    found.sort(key=lambda each: each.time, reverse=True)
    older = (found[_PAGE_SIZE - 1].time - _EPOCH) // _MICROSECOND if len(found) > _PAGE_SIZE else None
    entries = await _with_activations(request, found[:_PAGE_SIZE])
    return await request.render("changes", entries=entries, older=older)


async def show(request: ConsoleRequest, error: SpileError | None = None) -> Response:
    [entry] = await _with_activations(request, [await find_change(request, request.path_id)])
    changes = readable_changes(request, entry.tool, entry.changes, entry.facts, caller_read_check(request))
    steps, counts = _steps(request, entry, changes), await _job_counts(request, entry)
    obstacles = _obstacles(error.details) if error else {}
    if error and obstacles and len(obstacles) >= len(error.details.get("failedChanges", ())):
        error = SpileError("conflict", _EDITED_SINCE)  # the table says the rest, row by row
    return await request.render("change", error, entry=entry, steps=steps, counts=counts, obstacles=obstacles)


async def preview(request: ConsoleRequest) -> Response:
    entry, caller = await _own_change(request)
    try:
        shown = await _preview(request, entry, caller)
    except SpileError as error:
        return await show(request, error)
    steps = _steps(request, entry, msgspec.convert(shown["preview"], list[Change]))
    notes = shown.get("notes", ())
    return await request.render("undo", entry=entry, steps=steps, notes=notes, shown=fingerprint(shown))


async def undo(request: ConsoleRequest) -> Response:
    entry, caller = await _own_change(request)
    try:
        if fingerprint(await _preview(request, entry, caller)) != request.field("shown"):
            raise SpileError("conflict", "The undo is no longer what was shown, so nothing was changed.")
        await request.toolbox.call(*await _undo_call(request, entry), caller, _ConfirmingClient())
    except SpileError as error:
        if error.code == "approval_required":
            return redirect(f"/approvals/{error.details['approvalId']}")
        return await show(request, error)
    return redirect(f"/changes/{entry.id}")


def _steps(request: ConsoleRequest, entry: JournalEntry, changes: Sequence[Change]) -> list[ShownStep]:
    user = request.user
    may_read = decider_read_check(request, user.caller) if user.is_operator else caller_read_check(request)
    return steps_of_change(changes, entry.facts, may_read)


def _obstacles(refusal: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The present values for which an undo was refused, by row and field."""
    first = {name: refusal["present"][name] for name in refusal.get("changed", ()) if "present" in refusal}
    return {**({refusal["row"]: first} if first else {}), **refusal.get("furtherRows", {})}


async def _job_counts(request: ConsoleRequest, entry: JournalEntry) -> dict[str, int]:
    """How the rows of a mass change have fared. Empty for any other write."""
    if not entry.is_job:
        return {}
    from spile.tools.bulk.reports import job_counts
    from spile.tools.bulk.stored_jobs import find_job

    return job_counts(job.log) if (job := await find_job(request.toolbox.workspace, entry.id)) else {}


async def _own_change(request: ConsoleRequest) -> tuple[JournalEntry, Caller]:
    """The change that the path names, and the one of the user's callers who made it."""
    entry = await find_change(request, request.path_id)
    for caller in request.user.callers:
        if caller.id == entry.caller:
            return entry, caller
    raise SpileError("operation_not_allowed", f"Only {entry.user} can undo this change.")


async def _undo_call(request: ConsoleRequest, entry: JournalEntry) -> tuple[str, dict[str, Any]]:
    """The tool and arguments of the undo. An approval covers only the very call that asked for it."""
    for approval_id, change_id in (await request.undos_to_finish()).items():
        proposal = (await request.gate.approvals.get(approval_id)).proposal
        if change_id == entry.id and proposal.base == UNDO_TOOL:
            return proposal.tool, proposal.arguments
    return UNDO_TOOL, {"changeId": entry.id}


async def _with_activations(request: ConsoleRequest, entries: Sequence[JournalEntry]) -> list[JournalEntry]:
    """The entries, read again after asking SAP whether their inactive sources have been activated."""
    if not (sources := [source for each in entries for source in each.status.inactive]):
        return list(entries)
    from spile.tools.abap.undo import notice_activations

    await notice_activations(request.toolbox.workspace, request.user.caller, sources)
    journal = request.gate.journal
    return [(await journal.find(each.id) or each) if each.status.inactive else each for each in entries]


async def _preview(request: ConsoleRequest, entry: JournalEntry, caller: Caller) -> dict[str, Any]:
    if UNDO_TOOL not in request.toolbox.registry.tools:
        message = "To undo, start the console with the server's options, such as --url and --write."
        raise SpileError("unsupported", message)
    answer = await request.toolbox.call(UNDO_TOOL, {"changeId": entry.id, "preview": True}, caller)
    assert isinstance(answer.value, dict)
    return answer.value
