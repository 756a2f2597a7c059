"""The types that define a tool. A tool only returns a plan and the gate runs it, so none skips the gate."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from spile.core.caller import Caller
from spile.core.plan import Answer, Plan, RowAllowance, ToolClient, Touch
from spile.gate.request import NO_APPROVAL, ApprovalDefaults, ApprovedListLookup, GateRequest, RequestKind
from spile.tools.arguments import Argument, Arguments
from spile.tools.workspace import Workspace
from spile.util.imports import import_in_thread


class ToolDispatcher(Protocol):
    """The part of the toolbox that a running tool may use, mainly to call other tools through the gate."""

    async def call(
        self, name: str, arguments: Mapping[str, Any], caller: Caller, client: ToolClient
    ) -> Answer: ...

    async def build_request(
        self, name: str, arguments: Mapping[str, Any], caller: Caller, client: ToolClient
    ) -> GateRequest: ...

    def request_for_tool(
        self,
        tool: "Tool",
        arguments: Mapping[str, Any],
        caller: Caller,
        client: ToolClient,
        kind: RequestKind,
    ) -> GateRequest: ...

    async def notify_list_changed(self) -> None: ...


@dataclass(slots=True)
class ToolCall:
    """The context of one tool call, which a planner gets with its arguments."""

    caller: Caller
    client: ToolClient
    workspace: Workspace
    toolbox: ToolDispatcher
    # Raises for what the policy would deny, so that a planner can check before it reads anything.
    check_policy: Callable[[Iterable[Touch]], None]
    # For a planner that computes its values once: finds those that a person has decided on.
    approved_list: ApprovedListLookup | None = None
    row_allowance: RowAllowance | None = None  # for a planner whose error shows rows


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool's definition: what clients see of it, and the planner that turns its arguments into a plan."""

    name: str
    description: str
    arguments: Sequence[Argument]
    plan: Callable[[ToolCall, Arguments], Awaitable[Plan]]
    writes: bool = False
    destructive: bool = False
    listed: bool = True
    meta: Mapping[str, Any] | None = None
    origin: str = "built-in"
    approval: ApprovalDefaults = NO_APPROVAL


@dataclass(frozen=True, slots=True)
class ToolView:
    """A tool of a tool mode that forwards to other tools: `route` gives the target's name and arguments."""

    name: str
    description: str
    arguments: Sequence[Argument]
    bases: tuple[str, ...]
    route: Callable[[Workspace, Caller, Arguments], Awaitable[tuple[str, dict[str, Any]]]]
    writes: bool = False
    destructive: bool = False
    meta: Mapping[str, Any] | None = None


# A tool mode's views by name, and the names of the tools that they replace in the list.
ModeViews = tuple[Mapping[str, ToolView], Collection[str]]


@dataclass(frozen=True, slots=True)
class McpResource:
    """An MCP resource or resource template, whose content is the answer of the tool `reader`."""

    uri: str  # a template's `{names}` are the reader's arguments
    name: str
    description: str
    reader: Tool
    media_type: str = "text/plain"
    meta: Mapping[str, Any] | None = None


@dataclass(slots=True)
class ToolRegistry:
    """The tools, resources and prompts that clients can ask for. A prompt is a tool that answers text."""

    tools: dict[str, Tool] = field(default_factory=dict)
    resources: dict[str, McpResource] = field(default_factory=dict)
    prompts: dict[str, Tool] = field(default_factory=dict)


def lazy_planner(module: str, name: str = "plan") -> Callable[[ToolCall, Arguments], Awaitable[Plan]]:
    """Return a planner that imports its module on the first call, so that listing the tools stays quick."""

    async def plan(call: ToolCall, arguments: Arguments) -> Plan:
        planned: Plan = await getattr(await import_in_thread(module), name)(call, arguments)
        return planned

    return plan
