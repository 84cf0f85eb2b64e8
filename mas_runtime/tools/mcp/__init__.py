"""Tools from MCP servers."""

from mas_runtime.tools.mcp.servers import ToolServers

__all__ = ["ToolServers"]
