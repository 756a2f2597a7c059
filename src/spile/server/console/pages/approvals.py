"""The pages on which a person finds a call, and approves or rejects it."""

import math
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from msgspec import structs
from starlette.responses import Response

from spile.errors import SpileError
from spile.gate.approvals.proposal_text import rejection_text
from spile.gate.approvals.records import Approval, ApprovalDecision
from spile.server.console.access import find_approval
from spile.server.console.approval_card import cards_of
from spile.server.console.approval_search import list_approvals
from spile.server.console.passphrase_attempts import PassphraseAttempts
from spile.server.console.rendering import redirect
from spile.server.console.request import ConsoleRequest
from spile.tools.approval_recheck import recheck

_CHANGES_PER_PAGE = 200
_GRANTS = {"30 minutes": 30, "2 hours": 120, "8 hours": 480}


async def show_list(request: ConsoleRequest) -> Response:
    """All open approvals and the latest settled ones, or those that match `q`.

    If only one waits, it is shown whole.
    """
    query, still_open = request.field("q"), await request.approvals()
    waiting = [each for each in still_open if each.state == "pending"]
    listing = await list_approvals(request, still_open, query)
    details = await _details(request, waiting[0]) if len(waiting) == 1 and not query else {}
    return await request.render("approvals", waiting=waiting, query=query, listing=listing, **details)


async def show(request: ConsoleRequest, error: SpileError | None = None) -> Response:
    """The approval. With `page`, it shows that part of the whole list in place of the summary."""
    details = await _details(request, await find_approval(request, request.path_id), request.number("page"))
    return await request.render("approval", error, **details)


async def approve(request: ConsoleRequest) -> Response:
    service, user = request.gate.approvals, request.user
    approval = await find_approval(request, request.path_id)
    minutes = _GRANTS.get(request.field("grant"))
    grant = timedelta(minutes=minutes) if minutes else None
    try:
        approval = await service.get(approval.id, shown=request.field("shown"))
        approval, _ = await recheck(request.toolbox, approval)
        if approval.proposal.level == "confirm":  # only its own caller is shown one
            await service.confirm(approval, user.name)
        elif _approves_by_sign_in(request, approval):
            await service.approve_signed_in(approval, user.caller, grant=grant)
        else:
            name, passphrase = _credentials(request)
            async with _attempt(request, name):
                await service.approve(approval, name, passphrase, grant=grant)
    except SpileError as error:
        now = await service.get(approval.id)
        given = None if now.rejection or now.revocation else now.decision
        if not (_was_sent_twice(request, error, given) and bool(grant) == bool(now.grants_until)):
            return await show(request, error)
    return redirect(f"/approvals/{approval.id}")


async def reject(request: ConsoleRequest) -> Response:
    """Reject as the approver whose name and passphrase are typed, or with neither as the user."""
    service, user = request.gate.approvals, request.user
    approval = await find_approval(request, request.path_id)
    try:
        if request.fields.get("passphrase") or request.field("name") not in ("", user.approver):
            name, passphrase = _credentials(request)
            async with _attempt(request, name):
                await service.reject_as(approval, name, passphrase, _reason(request))
        else:
            await service.reject(approval, user.name, _reason(request))
    except SpileError as error:
        now = await service.get(approval.id)
        if not _was_sent_twice(request, error, now.revocation or now.rejection):
            return await show(request, error)
    return redirect(f"/approvals/{approval.id}")


async def _details(request: ConsoleRequest, approval: Approval, page: int = 0) -> dict[str, Any]:
    """What the template of a whole card needs."""
    service, pages = request.gate.approvals, 0
    approval, unchecked = await recheck(request.toolbox, approval)
    proposal, rejections = approval.proposal, await service.earlier_rejections(approval)
    if page and proposal.has_list:
        whole = (await service.with_whole_list(approval)).proposal
        pages = math.ceil(len(whole.changes) / _CHANGES_PER_PAGE)
        page = min(page, pages)
        changes = whole.changes[(page - 1) * _CHANGES_PER_PAGE : page * _CHANGES_PER_PAGE]
        approval = replace(approval, proposal=structs.replace(whole, changes=changes, has_list=True))
    (card,) = await cards_of(request, [approval])
    return {
        "card": card,
        "unchecked": unchecked,
        "rejections": [
            (each.id, rejection_text(each)) for each in rejections if request.may_see(each.proposal)
        ],
        "page": page if pages else 0,
        "pages": pages,
        "by_passphrase": proposal.level == "approve" and not _approves_by_sign_in(request, approval),
        "grants": list(_GRANTS) if proposal.grantable and proposal.level == "approve" else (),
        "typed": _typed(request),
    }


def _typed(request: ConsoleRequest) -> dict[str, str]:
    """The form's values after a refused attempt. A link cannot fill them in."""
    name = request.user.approver
    if request.http.method != "POST":
        return {"name": name, "grant": "", "reason": ""}
    # A name that is not listed may be a passphrase, and is never sent back.
    if request.identity.lists_approver(request.field("name")):
        name = request.field("name")
    return {"name": name, "grant": request.field("grant"), "reason": _reason(request)}


def _approves_by_sign_in(request: ConsoleRequest, approval: Approval) -> bool:
    signed_in = request.gate.accepts_sign_in_approvals and not request.user.is_operator
    return signed_in and request.may_approve(approval.proposal)


def _reason(request: ConsoleRequest) -> str:
    return " ".join(request.field("reason").split())


def _credentials(request: ConsoleRequest) -> tuple[str, str]:
    name, passphrase = request.field("name"), request.fields.get("passphrase", "")
    if not (name and passphrase):
        raise SpileError("approver_missing", "Give an approver's name and their passphrase.")
    return name, passphrase


def _attempt(request: ConsoleRequest, name: str) -> AbstractAsyncContextManager[None]:
    return request.toolbox.workspace.component(PassphraseAttempts).attempt(request, name)


def _was_sent_twice(request: ConsoleRequest, error: SpileError, decision: ApprovalDecision | None) -> bool:
    """Whether the form failed only because this person has just made that decision, as by a double click."""
    name = request.field("name") or request.user.name
    return error.code == "conflict" and decision is not None and decision.by.casefold() == name.casefold()
