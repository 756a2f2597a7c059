"""The pages on which a person approves or rejects a call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from starlette.responses import Response

from spile.core.plan import Change
from spile.errors import SpileError
from spile.gate.approvals.records import Approval
from spile.gate.approvals.service import no_such_approval
from spile.server.console.pages.changes import UNDO_TOOL, readable_changes
from spile.server.console.passphrase_attempts import PassphraseAttempts
from spile.server.console.rendering import redirect
from spile.server.console.request import ConsoleRequest

_MAX_CARDS = 10
_MAX_RECENT = 20
_CHANGES_PER_PAGE = 200
_GRANTS = {"30 minutes": 30, "2 hours": 120, "8 hours": 480}


@dataclass(frozen=True, slots=True)
class ApprovalCard:
    """An approval as a page shows it, with what this user can do about it."""

    approval: Approval
    changes: Sequence[Change]
    by_sign_in: bool  # otherwise an approver gives a passphrase
    grants: Sequence[str]
    undoes: str  # the change of theirs that it reverses
    page: int = 0  # of a mass change's whole list; 0 for its summary
    pages: int = 0


async def show_list(request: ConsoleRequest) -> Response:
    still_open = await request.approvals()
    waiting = [each for each in still_open if each.state == "pending"]
    newest = await request.approvals(only_open=False, limit=10 * _MAX_RECENT)
    recent = [each for each in newest if each.state != "pending"][:_MAX_RECENT]
    decided = {each.id: each for each in (*still_open, *recent) if each.state != "pending"}
    return await request.render(
        "approvals",
        waiting=waiting,
        cards=[_card(request, each) for each in waiting[:_MAX_CARDS]],
        decided=list(decided.values()),
    )


async def show(request: ConsoleRequest, error: SpileError | None = None) -> Response:
    """The approval. With `page`, it shows that part of the whole list in place of the summary."""
    approval = await _find(request)
    if not (page := request.number("page")):
        return await request.render("approval", error, card=_card(request, approval))
    changes = await request.gate.approvals.all_changes(approval)
    card = _card(request, approval, changes[(page - 1) * _CHANGES_PER_PAGE : page * _CHANGES_PER_PAGE])
    pages = math.ceil(len(changes) / _CHANGES_PER_PAGE)
    return await request.render("approval", error, card=replace(card, page=page, pages=pages))


async def approve(request: ConsoleRequest) -> Response:
    approval, service, user = await _find(request), request.gate.approvals, request.user
    minutes = _GRANTS.get(request.field("grant"))
    grant = timedelta(minutes=minutes) if minutes else None
    try:
        approval = await service.get(approval.id, shown=request.field("shown"))
        if approval.proposal.level == "confirm":  # only its own caller is shown one
            await service.confirm(approval, user.name)
        elif _approves_by_sign_in(request, approval):
            await service.approve_signed_in(approval, user.caller, grant=grant)
        else:
            await _approve_by_passphrase(request, approval, grant)
    except SpileError as error:
        return await show(request, error)
    return redirect(f"/approvals/{approval.id}")


async def reject(request: ConsoleRequest) -> Response:
    approval = await _find(request)
    try:
        await request.gate.approvals.reject(approval, request.user.name, request.field("reason"))
    except SpileError as error:
        return await show(request, error)
    return redirect(f"/approvals/{approval.id}")


async def _approve_by_passphrase(
    request: ConsoleRequest, approval: Approval, grant: timedelta | None
) -> None:
    name, passphrase = request.field("name"), request.fields.get("passphrase", "")
    if not (name and passphrase):
        raise SpileError("approver_missing", "Give an approver's name and their passphrase.")
    async with request.toolbox.workspace.component(PassphraseAttempts).attempt(request, name):
        await request.gate.approvals.approve(approval, name, passphrase, grant=grant)


async def _find(request: ConsoleRequest) -> Approval:
    """The approval that the path names. One that the user may not see is reported as not found."""
    approval = await request.gate.approvals.get(request.path_id)
    if not request.user.may_see(approval.proposal, request.identity):
        raise no_such_approval(request.path_id)
    return approval


def _approves_by_sign_in(request: ConsoleRequest, approval: Approval) -> bool:
    signed_in = request.gate.accepts_sign_in_approvals and not request.user.is_operator
    return signed_in and request.user.may_approve(approval.proposal, request.identity)


def _card(request: ConsoleRequest, approval: Approval, listed: Sequence[Change] = ()) -> ApprovalCard:
    proposal, user = approval.proposal, request.user
    changes = listed or proposal.changes
    in_full = user.may_approve(proposal, request.identity)
    own_undo = proposal.base == UNDO_TOOL and user.owns(proposal.caller)
    return ApprovalCard(
        approval,
        changes if in_full else readable_changes(request, proposal.base, changes),
        by_sign_in=_approves_by_sign_in(request, approval),
        grants=list(_GRANTS) if proposal.grantable and proposal.level == "approve" else (),
        undoes=str(proposal.arguments.get("changeId", "")) if own_undo else "",
    )
