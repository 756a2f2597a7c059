"""The approvals that the console lists: the open and the latest ones, or those that match a search."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from msgspec import UNSET

from spile.errors import SpileError
from spile.gate.approvals.amount_text import AmountText
from spile.gate.approvals.records import Approval
from spile.server.console.access import find_approval
from spile.server.console.approval_card import ApprovalCard, cards_of
from spile.server.console.request import ConsoleRequest
from spile.util import jsonio
from spile.util.text import without_accents

# Each of these limits applies to the settled approvals. All open ones are searched and listed.
_MAX_RECENT = 20
_MAX_MATCHES = 200
_MAX_SEARCHED = 2_000
_FETCHED_FOR_RECENT = 200  # more than are listed, since the user may not see them all


@dataclass(frozen=True, slots=True)
class ApprovalListing:
    """The cards that the list of approvals shows."""

    undecided: list[ApprovalCard]
    decided: list[ApprovalCard]
    matches: int  # those that are not listed included
    searched: int  # how many were searched, if there are more; else 0


async def list_approvals(request: ConsoleRequest, still_open: list[Approval], query: str) -> ApprovalListing:
    """The open approvals and the latest settled ones. With a `query`, those of them that match it."""
    limit = len(still_open) + (_MAX_SEARCHED if query else _FETCHED_FOR_RECENT)
    newest = await request.approvals(only_open=False, limit=limit)
    found = {each.id: each for each in still_open}
    found |= {each.id: each for each in newest if each.id not in found}
    if query:
        with suppress(SpileError):  # an id is found however old it is
            named = await find_approval(request, query)
            found.setdefault(named.id, named)
        cards = [each for each in await cards_of(request, list(found.values())) if _matches(each, query)]
    else:
        cards = await cards_of(request, list(found.values())[: len(still_open) + _MAX_RECENT])
    decided = [each for each in cards if each.approval.state != "pending"]
    return ApprovalListing(
        undecided=[each for each in cards if each.approval.state == "pending"],
        decided=decided[: len(still_open) + _MAX_MATCHES],
        matches=len(cards),
        searched=limit if query and len(newest) >= limit else 0,
    )


def _matches(card: ApprovalCard, query: str) -> bool:
    """Whether each word occurs in what the viewer is shown, so that a search tells of nothing else."""
    text = _folded("\n".join(_texts(card)))
    return all(word in text for word in _folded(query).split())


def _texts(card: ApprovalCard) -> Iterator[str]:
    proposal, decision = card.approval.proposal, card.approval.decision
    yield from (proposal.id, proposal.user, proposal.tool, card.status.label, card.status.change_id)
    yield from (*proposal.system_labels, "production" if proposal.production else "")
    yield decision.by if decision else card.deciders
    if not card.steps:
        yield jsonio.to_text(proposal.arguments)
    for step in (each for top in card.steps for each in (top, *top.parts)):
        change = step.change
        yield from (change.op, change.system, change.target, step.name, change.note, change.diff)
        yield from step.contents
        for field in change.fields:
            yield from (field.field, _value_text(field.old), _value_text(field.new))


def _value_text(value: object) -> str:
    if isinstance(value, AmountText):  # it is found with or without its separators
        return f"{value} {value.replace(',', '')}"
    return "" if value is UNSET else jsonio.as_text(value)


def _folded(text: str) -> str:
    return without_accents(text).casefold()
