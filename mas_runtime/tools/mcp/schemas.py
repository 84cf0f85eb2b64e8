"""The rewrite that makes an MCP tool's schema valid. It is shared with all other tools."""

from mas_runtime.llm.tool_schemas import portable

__all__ = ["portable"]
