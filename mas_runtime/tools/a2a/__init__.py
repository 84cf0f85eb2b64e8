"""Team members that are served elsewhere, over A2A."""

from mas_runtime.tools.a2a.tool import RemoteTool, remote_tool

__all__ = ["RemoteTool", "remote_tool"]
