"""Compiles the folders that confine a tool: a `root`, and those under `read` and in a tool server's `sandbox`."""

from __future__ import annotations

import os

from mas_runtime.compiler.compilation import Compilation, folder_of
from mas_runtime.compiler.files import absolute, is_file, is_folder
from mas_runtime.compiler.nodes import Node
from mas_runtime.core.problems import closest, display_path
from mas_runtime.spec.tool_sources import ServerSandbox

MISSING_FOLDER = "there is no folder at"


def read_server_sandbox(compilation: Compilation, block: Node) -> ServerSandbox | None:
    if block.value in (None, False):
        return None
    read, write = (tuple(stored_folder(compilation, each) for each in block[key]) for key in ("read", "write"))
    return ServerSandbox(read, write, block.get("network", False))


def stored_folder(compilation: Compilation, value: Node) -> str:
    """A folder as the Plan stores it. Links are resolved, so that `diff` sees where one leads."""
    path = absolute(value.text, folder_of(value))
    if not is_folder(path):
        match = closest(path.name, compilation.files.listing(path.parent))
        remedy = f"Did you mean '{match}'?" if match else "Create it, or correct the path. It starts from this file."
        if "${" in value.text or value.text.startswith("env:"):
            remedy = "Write the path out: it takes no variables, so that a reviewer can see it."
        elif is_file(path):
            remedy = "Name the folder that holds this file."
        compilation.findings.error(value, f"{MISSING_FOLDER} {display_path(path)}", remedy)
    real = os.path.realpath(path)
    is_absolute = value.text.startswith(("/", "~"))
    return real if is_absolute else os.path.relpath(real, os.path.realpath(compilation.workspace.root))
