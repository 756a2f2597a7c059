"""What a console user may open and read: which approvals and changes, and which values in them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

from spile.core.caller import Caller
from spile.core.plan import Change, SetTouch, without_unreadable_values
from spile.core.row_facts import PlanFacts
from spile.errors import SpileError
from spile.gate.approvals.records import Approval
from spile.gate.approvals.service import no_such_approval
from spile.gate.approvals.shown_steps import ReadCheck
from spile.gate.journal import JournalEntry
from spile.server.console.request import ConsoleRequest
from spile.tools.undo import UNDO_TOOL


async def find_approval(request: ConsoleRequest, approval_id: str) -> Approval:
    """The approval with this id. One that the user may not see is reported as not found."""
    approval = await request.gate.approvals.get(approval_id)
    if not request.may_see(approval.proposal):
        raise no_such_approval(approval_id)
    return approval


async def find_change(request: ConsoleRequest, change_id: str) -> JournalEntry:
    """A change that the user may open: their own, or one whose approval they may see."""
    journal = request.gate.journal
    if (entry := await journal.find(change_id)) and request.user.owns(entry.caller):
        return entry
    if entry and entry.approval_id:
        with suppress(SpileError):
            await find_approval(request, entry.approval_id)
            return entry
    raise journal.no_such_change(change_id)


def decider_read_check(request: ConsoleRequest, caller: Caller) -> ReadCheck:
    """The check for someone who decides. They need no rule that allows a read, but one that denies holds."""
    return cache(partial(request.gate.no_rule_denies, caller))


def caller_read_check(request: ConsoleRequest) -> ReadCheck:
    """The check that the user's own reads get."""
    return cache(partial(request.gate.may_read, request.user.caller))


def readable_changes(
    request: ConsoleRequest, tool: str, changes: Sequence[Change], facts: PlanFacts, may_read: ReadCheck
) -> Sequence[Change]:
    """Stored changes, which hold every old value, without those that the user may not read."""
    if request.user.is_operator:
        return changes

    def is_readable(change: Change, field: str) -> bool:
        return may_read(SetTouch(change.system, facts.row(change.target).entity_set, "read", (field,)))

    return without_unreadable_values(changes, is_readable, is_undo=tool == UNDO_TOOL)
