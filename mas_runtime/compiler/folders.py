"""Compiles the folders that confine a tool: a `root`, and those under `read` and in a tool server's `sandbox`."""

from __future__ import annotations

import glob
import os
from pathlib import Path

from mas_runtime.compiler.compilation import Compilation, folder_of
from mas_runtime.compiler.files import absolute, is_file, is_folder
from mas_runtime.compiler.libraries import git_library_around
from mas_runtime.compiler.nodes import Node
from mas_runtime.core.problems import closest, display_path
from mas_runtime.spec.tool_sources import ServerSandbox

MISSING_FOLDER = "there is no folder at"


def read_server_sandbox(compilation: Compilation, block: Node) -> ServerSandbox | None:
    if block.value in (None, False):
        return None
    read = tuple(stored_folder(compilation, each) for each in block["read"])
    write = tuple(stored_folder(compilation, each, in_project=True) for each in block["write"])
    return ServerSandbox(read, write, block.get("network", False))


def data_base(compilation: Compilation, value: Node, *, in_project: bool = False) -> Path:
    """The folder that a path to a tool's data starts from: that of the file that names it.

    A git library's path starts from the manifest if the library has no such data, or with `in_project`. That is set for
    a root and whatever gets written, since a library is a cached copy that other projects share.
    """
    base = folder_of(value)
    if not (library := git_library_around(base)):
        return base
    path = absolute(value.text, base)
    if in_project or not path.is_relative_to(library):
        return compilation.manifest.parent
    exists = os.path.exists(path) or any(glob.iglob(os.path.relpath(path, library), root_dir=library, recursive=True))
    return base if exists else compilation.manifest.parent


def stored_folder(compilation: Compilation, value: Node, *, in_project: bool = False) -> str:
    """A folder as the Plan stores it. Links are resolved, so that `diff` sees where one leads."""
    base = data_base(compilation, value, in_project=in_project)
    path = absolute(value.text, base)
    if not is_folder(path):
        match = closest(path.name, compilation.files.listing(path.parent))
        start = "this file" if base == folder_of(value) else "the manifest"
        remedy = f"Did you mean '{match}'?" if match else f"Create it, or correct the path. It starts from {start}."
        if "${" in value.text or value.text.startswith("env:"):
            remedy = "Write the path out: it takes no variables, so that a reviewer can see it."
        elif is_file(path):
            remedy = "Name the folder that holds this file."
        compilation.findings.error(value, f"{MISSING_FOLDER} {display_path(path)}", remedy)
    if git_library_around(path):
        return compilation.stored(path)
    real = os.path.realpath(path)
    is_absolute = value.text.startswith(("/", "~"))
    return real if is_absolute else os.path.relpath(real, os.path.realpath(compilation.workspace.root))
