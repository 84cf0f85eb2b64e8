"""The `files` tools: list, read, search, write and edit the files in one folder."""

from mas_runtime.tools.files.tools import file_tools

__all__ = ["file_tools"]
