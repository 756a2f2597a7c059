"""A request to the console, and the signed-in user who made it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct
from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import Response

from spile.core.caller import Caller
from spile.errors import SpileError
from spile.gate.approvals.records import Approval, Proposal
from spile.gate.gate import Gate
from spile.gate.policy.model import Identity
from spile.server.console.rendering import http_status, render
from spile.server.sign_in.api_key import API_KEY_CALLER
from spile.tools.toolbox import Toolbox
from spile.tools.undo import UNDO_TOOL

_NO_LIMIT = 2**31 - 1  # the gate bounds how many wait


class ConsoleUser(Struct, frozen=True):
    """A person who is signed in to the console. This is the record that their session stores."""

    format: Literal[1]
    caller: Caller
    approver: str = ""  # whose passphrase was given for the link

    @property
    def is_operator(self) -> bool:
        """Whether they came by a one-time link, which takes access to Spile's own state."""
        return not self.caller.subject

    @property
    def name(self) -> str:
        return self.approver or self.caller.name

    @property
    def reader(self) -> Caller:
        """The caller whose rules decide what they may read of other people's calls."""
        return Caller(self.approver) if self.approver else self.caller

    @property
    def callers(self) -> list[Caller]:
        """The callers whose calls count as theirs. The API key is no person, so the operator owns it."""
        return [self.caller, API_KEY_CALLER] if self.is_operator else [self.caller]

    def owns(self, caller_id: str) -> bool:
        return any(caller.id == caller_id for caller in self.callers)

    def is_approver(self, identity: Identity) -> bool:
        return (bool(self.approver) or not self.is_operator) and identity.lists_approver(self.name)


@dataclass(frozen=True, slots=True)
class ConsoleRequest:
    """One request by a signed-in user, with what a page needs to answer it."""

    http: Request
    toolbox: Toolbox
    user: ConsoleUser
    form_token: str
    fields: Mapping[str, str]  # of the form that was posted, or else of the query string
    upload: UploadFile | None = None

    @property
    def gate(self) -> Gate:
        return self.toolbox.workspace.gate

    @property
    def identity(self) -> Identity:
        return self.gate.policy.identity

    @property
    def path_id(self) -> str:
        """The id of the approval or change in the path, or the name of the file."""
        return str(self.http.path_params["id"])

    def field(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def number(self, name: str) -> int:
        """A field's value as a whole number; 0 if it is empty."""
        if not re.fullmatch(r"[0-9]{0,17}", text := self.field(name)):
            raise SpileError("invalid_argument", f"{name} in the address must be a whole number.")
        return int(text or 0)

    @property
    def sees_all_calls(self) -> bool:
        """Whether the user sees that others made calls, though not the data in them."""
        return self.user.is_operator or self.user.is_approver(self.identity)

    def may_approve(self, proposal: Proposal) -> bool:
        eligible = self.user.is_approver(self.identity) and self.user.name.casefold() not in proposal.excluded
        return eligible and proposal.level == "approve"

    def may_see(self, proposal: Proposal) -> bool:
        return self.user.owns(proposal.caller) or self.may_approve(proposal)

    async def approvals(self, *, only_open: bool = True, limit: int = _NO_LIMIT) -> list[Approval]:
        """The approvals that the user may see, newest first."""
        service = self.gate.approvals
        callers = [*self.user.callers, *([None] if self.user.is_approver(self.identity) else [])]
        found = {
            each.id: each
            for caller in callers
            for each in await service.list(caller, only_open=only_open, limit=limit)
            if self.may_see(each.proposal)
        }
        return sorted(found.values(), key=lambda each: each.proposal.created, reverse=True)

    async def undos_to_finish(self) -> dict[str, str]:
        """The user's approved undos, for which no agent need be waiting: each change's id by approval id."""
        journal = self.gate.journal
        approved = {
            each.id: each.proposal
            for caller in self.user.callers
            for each in await self.gate.approvals.list(caller, only_open=True, limit=_NO_LIMIT)
            if each.state == "approved" and not each.is_stale
        }
        if not approved:
            return {}
        # An undo asks for approval itself, or through a call that it makes, such as a deletion.
        asked = await journal.undos_awaiting(list(approved)) | {
            each.id: str(each.arguments.get("changeId"))
            for each in approved.values()
            if each.base == UNDO_TOOL
        }
        entries = {approval_id: await journal.find(change_id) for approval_id, change_id in asked.items()}
        return {key: entry.id for key, entry in entries.items() if entry and entry.status.can_be_undone}

    async def render(self, name: str, error: SpileError | None = None, **shown: Any) -> Response:
        if "waiting" not in shown:
            shown["waiting"] = [each for each in await self.approvals() if each.state == "pending"]
        shown["undos_to_finish"] = await self.undos_to_finish()
        return render(name, http_status(error), request=self, error=error, **shown)
