"""The baseline: the SDK's low-level server with one tool that does nothing."""

import gc
import socket
import sys
from typing import Any

import anyio
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.types import CallToolResult, ListToolsResult, TextContent, Tool


async def list_tools(context: Any, params: Any) -> ListToolsResult:
    return ListToolsResult(tools=[Tool(name="nothing", input_schema={"type": "object"})])


async def call_tool(context: Any, params: Any) -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text="{}")])


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


def serve_http(server: Server[Any]) -> None:
    """Serve on loopback, as cheaply as Spile sets the SDK up, so that its share is not overstated."""
    import uvicorn

    server.middleware.clear()
    app = server.streamable_http_app(json_response=True)
    gc.freeze()
    gc.set_threshold(50_000)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", file=sys.stderr)
        config = uvicorn.Config(app, log_config=None, access_log=False, proxy_headers=False)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    bare = Server("bare", on_list_tools=list_tools, on_call_tool=call_tool)
    if "http" in sys.argv:
        serve_http(bare)
    else:
        anyio.run(serve_stdio, bare)
