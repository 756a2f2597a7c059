"""MCP over Streamable HTTP, with routes for health, reloading and metrics."""
