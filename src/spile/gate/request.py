"""A call as the gate receives it, and the outer call that it may be nested in."""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from spile.core.caller import Caller
from spile.core.plan import Plan, RowAllowance, ToolClient, Touch
from spile.core.system_identity import SystemIdentity
from spile.util.context_values import ContextValue

TouchCheck = Callable[[Iterable[Touch]], None]
RequestKind = Literal["tool", "resource", "prompt", "check"]

COMPLETE_APPROVAL = "complete_approval"


class ConfirmationPending(Exception):
    """The signal by which `ToolClient.confirm` ends a call: the client asks its user, then calls again."""


@dataclass(frozen=True, slots=True)
class ApprovalDefaults:
    """A tool's defaults for approval. Its entry in the policy can override the first two."""

    required: bool = False
    separation_of_duties: bool = False  # the approver is neither the caller nor the developer
    grantable: bool = False  # an approver may allow further calls on the same objects for a time


NO_APPROVAL = ApprovalDefaults()


class ApprovedList(NamedTuple):
    """The stored list of changes that a person was asked about for a call."""

    key: str
    is_named: bool  # the call completes that approval by its id, and is not just the same call again


ApprovedListLookup = Callable[[], Awaitable[ApprovedList | None]]


@dataclass(slots=True)
class GateRequest:
    """One call of a tool, resource or prompt, with the function that builds its plan."""

    caller: Caller
    client: ToolClient
    tool: str  # as the client named it
    base_tool: str  # the tool that does the work, which differs behind a view; empty if none was found
    arguments: dict[str, Any]  # as the client sent them
    writes: bool  # whether the code of `base_tool` declares that it writes
    # Reads the arguments and builds the plan. It raises for an unknown tool or a bad argument,
    # so that such a call is in the audit log too.
    plan: Callable[[TouchCheck], Awaitable[Plan]]
    kind: RequestKind = "tool"
    approval: ApprovalDefaults = NO_APPROVAL  # of `base_tool`
    # Says where a system's name leads. A call cannot write or be approved without it.
    identify: Callable[[str], Awaitable[SystemIdentity]] | None = None
    approved_list: ApprovedListLookup | None = None  # the gate sets it before the plan is built
    row_allowance: RowAllowance | None = None  # likewise


@dataclass(frozen=True, slots=True)
class OuterCall:
    """A running call that makes calls of its own, as an extension does. It bounds what they may do."""

    call_id: str
    tool: str
    may_write: bool
    in_write: bool  # it is a write, or is nested in one


_outer: ContextVar[OuterCall | None] = ContextVar("outer_call", default=None)
outer_call = _outer.get


def as_outer_call(call: OuterCall) -> ContextValue:
    """Make `call` the outer call of every call that starts inside the block."""
    return ContextValue(_outer, call)


def is_inside_write() -> bool:
    outer = outer_call()
    return outer is not None and outer.in_write
