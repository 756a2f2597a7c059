"""The registration and running of extension functions as tools, prompts and resources."""

import asyncio
import inspect
import logging
import re
from collections.abc import Callable
from itertools import groupby
from typing import Any

from spile.core.plan import Answer, Change, FieldChange, Plan
from spile.errors import ErrorCode, SetupError, SpileError
from spile.gate.request import COMPLETE_APPROVAL, NO_APPROVAL
from spile.tools.arguments import Arguments
from spile.tools.definition import McpResource, Tool, ToolCall, ToolRegistry
from spile.tools.extensions.context import Context, NestedCallClient, ReplacedTool, to_plain
from spile.tools.extensions.decorators import Declaration, declarations_of
from spile.tools.extensions.loader import ExtensionLoader, ExtensionModule, describe_error
from spile.tools.extensions.signature import ExtensionSignature
from spile.tools.workspace import Workspace
from spile.util import jsonio

log = logging.getLogger(__name__)


class ExtensionManager:
    """The loaded extensions of a workspace, and the tools that they replaced."""

    def __init__(self, workspace: Workspace) -> None:
        self._entries = workspace.settings.extensions
        self._loader = ExtensionLoader()
        self.replaced: dict[str, ReplacedTool] = {}

    def add_to(self, registry: ToolRegistry) -> None:
        """Load the extensions and register their functions. A later name replaces an earlier one."""
        added = [
            _register(registry, source, function, declaration)
            for source in self._loader.load(self._entries)
            for function in _functions(source)
            for declaration in declarations_of(function)
        ]
        self.replaced = {each.replaced.label: each.replaced for each in added if each.replaced}
        for origin, own in groupby(added, lambda each: each.tool.origin):
            log.info("Loaded from %s: %s", origin, ", ".join(each.tool.name for each in own))
        for each in added:
            if each.replaced:
                names = (each.declaration.kind, each.tool.name, each.tool.origin, each.replaced.tool.origin)
                log.info("The %s %s from %s replaces the one from %s", *names)


def _functions(source: ExtensionModule) -> list[Callable[..., Any]]:
    functions = source.functions()
    if not functions:
        log.warning("The extension %s marks no function with @tool, @prompt or @resource", source.origin)
    return functions


def _register(
    registry: ToolRegistry, source: ExtensionModule, function: Callable[..., Any], declaration: Declaration
) -> "ExtensionFunction":
    named = registry.tools if declaration.kind == "tool" else registry.prompts
    earlier = registry.resources.pop(declaration.uri, None)
    previous = (earlier and earlier.reader) if declaration.kind == "resource" else named.get(declaration.name)
    try:
        extension = ExtensionFunction(
            source, function, declaration, ReplacedTool(previous, declaration.kind) if previous else None
        )
    except Exception as error:
        line = inspect.unwrap(function).__code__.co_firstlineno
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise SetupError(
            f"The extension {source.origin} failed to load: {declaration.name}, line {line}: {cause}."
        ) from None
    if declaration.kind == "resource":
        textual = inspect.signature(function).return_annotation in (str, "str", inspect.Signature.empty)
        media_type = declaration.media_type or ("text/plain" if textual else "application/json")
        tool = extension.tool
        registry.resources[declaration.uri] = McpResource(
            declaration.uri, declaration.name, tool.description, tool, media_type
        )
    else:
        named[declaration.name] = extension.tool
    return extension


class ExtensionFunction:
    """One decorated function, wrapped as a tool whose plan runs it."""

    def __init__(
        self,
        source: ExtensionModule,
        function: Callable[..., Any],
        declaration: Declaration,
        replaced: ReplacedTool | None,
    ) -> None:
        self.declaration = declaration
        self.replaced = replaced
        self._source = source
        self._function = function
        previous = replaced.tool if replaced else None
        self._signature = ExtensionSignature(function, previous.arguments if previous else ())
        self._check_names()
        self.tool = Tool(
            declaration.name,
            declaration.description or inspect.getdoc(function) or (previous.description if previous else ""),
            self._signature.arguments,
            self._plan,
            writes=declaration.writes,
            destructive=declaration.destructive
            or (declaration.writes and previous is not None and previous.destructive),
            meta=previous.meta if previous and self._signature.inherits else None,
            origin=source.origin,
            approval=previous.approval if previous else NO_APPROVAL,
        )

    def _check_names(self) -> None:
        if self.declaration.kind == "tool" and self.declaration.name == COMPLETE_APPROVAL:
            raise ValueError(f"{COMPLETE_APPROVAL} cannot be replaced")
        if self.declaration.kind == "resource":
            parts = set(re.findall(r"\{(\w+)\}", self.declaration.uri))
            arguments = self._signature.arguments
            unmatched = (parts - {each.name for each in arguments}) | (
                {each.name for each in arguments if each.required} - parts
            )
            if unmatched:
                raise ValueError(
                    f"{min(unmatched)} must be both a parameter and a {{part}} of {self.declaration.uri}"
                )

    async def _plan(self, call: ToolCall, arguments: Arguments) -> Plan:
        values = self._signature.validate(arguments)
        if not self.declaration.writes:
            return Plan(lambda: self._run(call, values))
        shown = tuple(FieldChange(name, new=value) for name, value in arguments.items())
        change = Change(
            "run", "", self.declaration.name, shown, note=f"Runs code from {self._source.origin}."
        )
        return Plan(
            lambda: self._run(call, values),
            writes=True,
            changes=[change],
            state_fingerprint=self._source.version,
        )

    async def _run(self, call: ToolCall, values: dict[str, Any]) -> Answer:
        client = NestedCallClient(call.client)
        if name := self._signature.context_name:
            values = {**values, name: Context(call, self.declaration.name, self.replaced, client)}
        try:
            result = await _result_of(self._function, values)
        except (Exception, SystemExit, asyncio.CancelledError) as raised:
            # Unless the call itself is cancelled, the function has awaited a task that was.
            if (
                isinstance(raised, asyncio.CancelledError)
                and (task := asyncio.current_task())
                and task.cancelling()
            ):
                raise
            error: BaseException = raised
            while isinstance(error, BaseExceptionGroup):  # from a task group
                error = error.exceptions[0]
            if isinstance(error, SpileError) or error in client.raised:
                raise error from None
            raise SpileError(
                "backend_error", f"{self.declaration.name} failed: {describe_error(error)}"
            ) from None
        limit = call.workspace.settings.max_response_bytes
        return Answer(
            self._answer_value(result, limit),
            attachment=client.attachment,
            columns=client.columns,
            entity_set=client.entity_set,
        )

    def _answer_value(self, result: Any, limit: int) -> str | dict[str, Any]:
        try:
            value = to_plain(result)
            if not isinstance(value, str | dict):
                value = {"result": value} if self.declaration.kind == "tool" else jsonio.to_text(value)
            size = len(value.encode() if isinstance(value, str) else jsonio.encode(value))
        except (TypeError, ValueError, RecursionError) as error:
            return self._omit_answer("backend_error", str(error))
        if size > limit:
            return self._omit_answer("too_large", f"it has {size} bytes, and max_response_bytes is {limit}")
        answer_value: str | dict[str, Any] = value
        return answer_value

    def _omit_answer(self, code: ErrorCode, cause: str) -> dict[str, Any]:
        message = f"{self.declaration.name} ran to its end, but its answer is left out: {cause}."
        if not self.declaration.writes:
            raise SpileError(code, message)
        return {"notes": [message]}  # an error would invite the agent to write again


async def _result_of(function: Callable[..., Any], values: dict[str, Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(**values)
    result = await asyncio.to_thread(function, **values)
    return await result if inspect.isawaitable(result) else result
