"""The toolbox as an MCP server, for every protocol revision of the SDK."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import mcp_types as types
from cachetools import LRUCache
from mcp import MCPError
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.apps import APP_MIME_TYPE, EXTENSION_ID, client_supports_apps
from mcp.server.models import InitializationOptions
from mcp.server.session import ServerSession
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ResourcesListChanged,
    ToolsListChanged,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from spile.core.caller import Caller, local_caller
from spile.core.plan import Answer
from spile.errors import SpileError
from spile.server import mcp_messages
from spile.server.elicitation import InputRequired, McpClient
from spile.server.garbage_collection import GcThreshold
from spile.server.instructions import instructions
from spile.server.logon_offer import LogonOffers
from spile.telemetry.tracing import trace_context
from spile.tools.toolbox import Toolbox
from spile.version import __version__

log = logging.getLogger(__name__)

_RequestContext = ServerRequestContext[Any, Any]
_RESOURCE_NOT_FOUND = -32002  # before 2026-07-28, which made it an invalid parameter


class McpServer(Server[Any]):
    """The MCP server, whose handlers pass each request on to the toolbox."""

    def __init__(
        self, toolbox: Toolbox, caller_of: Callable[[_RequestContext], Caller] | None = None
    ) -> None:
        settings = toolbox.workspace.settings
        self._toolbox = toolbox
        self._caller_of = caller_of or (lambda ctx: local_caller())
        self._logon_offers = LogonOffers()
        self._gc_threshold = GcThreshold()
        self._bus = InMemorySubscriptionBus()
        # Older clients do not subscribe: whoever has listed the tools is told when they change.
        self._listeners: LRUCache[object, ServerSession] = LRUCache(settings.max_sessions)
        toolbox.add_list_listener(self._notify_lists_changed)
        super().__init__(
            settings.server_name,
            version=settings.server_version or __version__,
            instructions=instructions(toolbox.workspace),
            get_tool_input_schema=lambda name: None,  # no argument travels as a header
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_templates,
            on_read_resource=self._read_resource,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_subscriptions_listen=ListenHandler(self._bus),
        )
        self.middleware.clear()  # the SDK's tracing span: Spile passes the trace context on itself
        if any(each.media_type == APP_MIME_TYPE for each in toolbox.registry.resources.values()):
            self.extensions |= {EXTENSION_ID: {}}

    def create_initialization_options(
        self, notification_options: NotificationOptions | None = None, *others: Any, **named: Any
    ) -> InitializationOptions:
        changing = NotificationOptions(tools_changed=True, resources_changed=True, prompts_changed=True)
        return super().create_initialization_options(changing, *others, **named)

    async def _notify_lists_changed(self) -> None:
        for event in (ToolsListChanged(), ResourcesListChanged(), PromptsListChanged()):
            await self._bus.publish(event)
        for session in list(self._listeners.values()):
            with anyio.move_on_after(1), suppress(Exception):  # a client that has left needs no notification
                await session.send_tool_list_changed()
                await session.send_resource_list_changed()
                await session.send_prompt_list_changed()

    async def _list_tools(self, ctx: _RequestContext, params: object) -> types.ListToolsResult:
        if ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._listeners[ctx.request and ctx.request.headers.get("mcp-session-id")] = ctx.session
        listed = await self._toolbox.list_tools(self._caller_of(ctx))
        with_app = client_supports_apps(ctx)
        return types.ListToolsResult(tools=[mcp_messages.tool(each, with_app=with_app) for each in listed])

    async def _call_tool(
        self, ctx: _RequestContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        carrier = dict(ctx.request.headers.items() if ctx.request else (), **(ctx.meta or {}))
        try:
            with self._gc_threshold, trace_context(carrier.get("traceparent"), carrier.get("tracestate")):
                answer = await self._call_offering_logon(ctx, params)
        except InputRequired as needed:
            return needed.result
        except SpileError as error:
            return mcp_messages.failure(error)
        except Exception:
            log.exception("A tool failed")
            return mcp_messages.failure(SpileError("internal_error", "Spile failed; its log says where."))
        return mcp_messages.result(answer, with_app=client_supports_apps(ctx))

    async def _call_offering_logon(self, ctx: _RequestContext, params: types.CallToolRequestParams) -> Answer:
        """Run a call. If it fails for want of a logon, offer one, after which only a read is run again."""
        caller, client = self._caller_of(ctx), McpClient(ctx, params)
        call = partial(self._toolbox.call, params.name, params.arguments or {}, caller, client)
        if not await self._logon_offers.is_completed_by(params):
            try:
                return await call()
            except SpileError as error:
                if not await self._logon_offers.offer(ctx, error, self._toolbox.workspace.settings):
                    raise
        if any(
            each.name == params.name and not each.writes for each in await self._toolbox.list_tools(caller)
        ):
            return await call()
        raise SpileError(
            "auth_failed", "The logon had ended, and the user has logged on again. The call was not repeated."
        )

    async def _list_resources(self, ctx: _RequestContext, params: object) -> types.ListResourcesResult:
        fixed = [each for each in self._toolbox.registry.resources.values() if "{" not in each.uri]
        # Only a client that says it can show an MCP App learns that there is one.
        shown = [each for each in fixed if each.media_type != APP_MIME_TYPE or client_supports_apps(ctx)]
        return types.ListResourcesResult(resources=[mcp_messages.resource(each) for each in shown])

    async def _list_templates(
        self, ctx: _RequestContext, params: object
    ) -> types.ListResourceTemplatesResult:
        templates = [each for each in self._toolbox.registry.resources.values() if "{" in each.uri]
        return types.ListResourceTemplatesResult(
            resource_templates=[mcp_messages.template(each) for each in templates]
        )

    async def _read_resource(
        self, ctx: _RequestContext, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        try:
            resource, answer = await self._toolbox.read_resource(params.uri, self._caller_of(ctx))
        except SpileError as error:
            older = ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS
            missing = older and error.code in ("not_found", "unknown_entity")
            code = _RESOURCE_NOT_FOUND if missing else types.INVALID_PARAMS
            raise MCPError(code, error.message, {"uri": params.uri, **error.to_json()}) from None
        return mcp_messages.contents(params.uri, resource, answer)

    async def _list_prompts(self, ctx: _RequestContext, params: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(
            prompts=[mcp_messages.prompt(each) for each in self._toolbox.registry.prompts.values()]
        )

    async def _get_prompt(
        self, ctx: _RequestContext, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        try:
            answer = await self._toolbox.get_prompt(params.name, params.arguments or {}, self._caller_of(ctx))
        except SpileError as error:
            raise MCPError(types.INVALID_PARAMS, error.message, error.to_json()) from None
        return mcp_messages.prompt_text(answer)
