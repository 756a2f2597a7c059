"""The `Context` that an extension gets: its caller, and calls to other tools through the gate."""

import inspect
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import msgspec

from spile.core.caller import Caller
from spile.core.plan import Attachment, ToolClient
from spile.core.result_set import Column
from spile.errors import SpileError
from spile.gate.request import GateRequest, RequestKind
from spile.tools.definition import Tool, ToolCall, ToolDispatcher
from spile.util import jsonio
from spile.util.context_values import ContextValue

MAX_CALL_DEPTH = 20
_depth: ContextVar[int] = ContextVar("extension_call_depth", default=0)


@dataclass(frozen=True, slots=True)
class ReplacedTool:
    """A tool, prompt or resource that an extension replaced, and that only the replacement can call."""

    tool: Tool
    kind: RequestKind

    @property
    def label(self) -> str:
        return f"{self.tool.name} ({self.tool.origin})"

    def request(
        self, toolbox: ToolDispatcher, arguments: Mapping[str, Any], caller: Caller, client: ToolClient
    ) -> GateRequest:
        request = toolbox.request_for_tool(self.tool, arguments, caller, client, self.kind)
        request.tool = self.label
        return request


class NestedCallClient(ToolClient):
    """The client for the calls that one extension makes. It also records what those calls did."""

    def __init__(self, client: ToolClient) -> None:
        self._client = client
        self.has_written = False
        self.attachment: Attachment | None = None
        self.columns: Sequence[Column] = ()
        self.entity_set = ""
        # Errors from the gate, which the server handles. They are not faults of the extension.
        self.raised: list[Exception] = []

    async def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        await self._client.progress(done, total, message)

    async def confirm(self, question: str, approval_id: str) -> bool | None:
        # Newer clients answer a question by sending the whole call again, which would repeat earlier writes.
        return None if self.has_written else await self._client.confirm(question, approval_id)

    def record_write(self) -> None:
        self.has_written = True
        if isinstance(self._client, NestedCallClient):
            self._client.record_write()


class Context:
    """The caller's identity and access to other tools, for an extension function that asks for it."""

    def __init__(
        self, call: ToolCall, name: str, replaced: ReplacedTool | None, client: NestedCallClient
    ) -> None:
        self._call = call
        self._name = name
        self._replaced = replaced
        self._client = client

    @property
    def user(self) -> str:
        """The name of the signed-in user, or else of the operating system's user."""
        return self._call.caller.name

    @property
    def scopes(self) -> frozenset[str]:
        return self._call.caller.scopes

    async def call(self, tool: str, /, **arguments: Any) -> Any:
        """Call a tool as the same caller. Return its answer, a dict or text, or raise SpileError."""
        call = self._call
        with _nested_call(tool):
            return await self._run(
                await call.toolbox.build_request(tool, to_plain(arguments), call.caller, self._client)
            )

    async def previous(self, /, **arguments: Any) -> Any:
        """Call what this function replaced."""
        if self._replaced is None:
            raise SpileError("unknown_tool", f"{self._name} replaced nothing, so it has no previous.")
        call = self._call
        return await self._run(
            self._replaced.request(call.toolbox, to_plain(arguments), call.caller, self._client)
        )

    async def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the client how far a long call has come."""
        await self._client.progress(done, total, message)

    async def _run(self, request: GateRequest) -> Any:
        try:
            answer = await self._call.workspace.gate.run(request)
        except Exception as error:
            self._client.raised.append(error)
            raise
        finally:
            if request.writes:  # a failure can leave the outcome unknown
                self._client.record_write()
        self._client.attachment = answer.attachment or self._client.attachment
        self._client.columns, self._client.entity_set = answer.columns, answer.entity_set
        return msgspec.json.decode(jsonio.encode(answer.value))


def to_plain(value: Any) -> Any:
    """Convert to plain JSON values: decimals to exact text, dates to ISO 8601, models to objects."""

    def dump_model(model: Any) -> Any:
        if inspect.iscoroutine(model):
            model.close()
            raise TypeError(f"{model.__name__}() needs `await`, in an `async def`")
        if not hasattr(model, "model_dump"):
            raise TypeError(f"a value of type {type(model).__name__} cannot be sent as JSON")
        return model.model_dump(mode="json")

    return msgspec.to_builtins(value, str_keys=True, enc_hook=dump_model)


def _nested_call(tool: str) -> ContextValue:
    if _depth.get() >= MAX_CALL_DEPTH:
        raise SpileError(
            "too_large",
            f"Extensions are {MAX_CALL_DEPTH} calls deep at {tool}. "
            "To run the tool that was replaced, use ctx.previous instead of ctx.call.",
        )
    return ContextValue(_depth, _depth.get() + 1)
