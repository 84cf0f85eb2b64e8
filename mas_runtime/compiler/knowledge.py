"""Compiles `knowledge`. It checks that the paths exist, and reads none of the documents."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from mas_runtime.compiler.compilation import AgentContext
from mas_runtime.compiler.files import absolute, is_file, is_folder
from mas_runtime.compiler.flavour import Flavour
from mas_runtime.compiler.folders import data_base
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.tools import check_allowed
from mas_runtime.core.problems import closest, display_path
from mas_runtime.core.tools import normalize_name
from mas_runtime.spec.knowledge import SEARCH_TOOL, DocumentPath, KnowledgeBase, KnowledgeTool
from mas_runtime.spec.tool_sources import ToolSource, is_glob


def read_knowledge(
    context: AgentContext, entries: Node, flavour: Flavour, tools: Sequence[ToolSource]
) -> tuple[KnowledgeBase, ...]:
    """The agent's knowledge bases. `tools` are its other tools, none of which may have the search tool's name."""
    bases: dict[str, KnowledgeBase] = {}
    for entry in entries:
        name = entry["name"].text
        if name in bases:
            context.findings.error(entry, f"two knowledge entries are named '{name}'", "Rename or remove one.")
        if entry["paths"].value == []:
            context.findings.error(entry["paths"], f"'{name}' has no paths", "List a folder, a file or a glob.")
        paths = filter(None, [_read_path(context, name, each) for each in entry["paths"]])
        exclude = tuple(_read_pattern(context, each, each.text) for each in entry["exclude"])
        description = entry["description"].text.strip()
        settings = entry.pick("top_k", "trusted")
        bases[name] = KnowledgeBase(name, tuple(dict.fromkeys(paths)), description, exclude, **settings)
        context.record_origin(entry, "knowledge", name)
        for key, value in entry.items():
            # An overlay appends to a list, so its last entry is the likeliest to be what changed.
            context.record_origin([value, *value][-1], "knowledge", name, key)
    if bases:
        tool = KnowledgeTool(tuple(bases.values()))
        for entry in (each for each in entries if each.get("trusted") and not tool.options.trusted):
            remedy = "One search covers all entries, and another is not trusted."
            context.findings.warn(entry["trusted"], "trusted has no effect here", remedy)
        context.record_origin(entries, tool.origin)
        context.record_binding("tool", SEARCH_TOOL, tool.describe(str), entries)
        check_allowed(context, flavour, tool, entries)
        if any(normalize_name(each.listed_name) == SEARCH_TOOL for each in tools):
            context.findings.error(entries, f"two different tools are named '{SEARCH_TOOL}'", "Rename yours.")
    return tuple(bases.values())


def _read_path(context: AgentContext, name: str, written: Node) -> DocumentPath | None:
    if "://" in written.text or written.text.startswith(("env:", "${")):
        remedy = "Put the documents in a folder, and write its path out."
        context.findings.error(written, "knowledge paths take no URLs or variables", remedy)
        return None
    path, glob = _split_glob(absolute(written.text, data_base(context.compilation, written)))
    if not (is_folder(path) or (is_file(path) and not glob)):
        match = closest(path.name, context.compilation.files.listing(path.parent))
        remedy = f"Did you mean '{match}'?" if match else "A path starts from the file that names it."
        context.findings.error(written, f"there is no file or folder {display_path(path)}", remedy)
        return None
    if path.name.startswith(".env"):
        context.findings.error(written, f"{path.name} holds secrets, and is never indexed", "Remove it from paths.")
    context.record_binding("knowledge", name, display_path(path / glob), written)
    # A path that is written from the top of the file system stays the same when the project moves.
    stored = str(path) if written.text[0] in "/~" else context.compilation.stored(path)
    return DocumentPath(stored, glob and _read_pattern(context, written, glob))


def _split_glob(path: Path) -> tuple[Path, str]:
    """Returns the folder ahead of a path's first wildcard, and the rest. A name that exists is not a wildcard."""
    for at, part in enumerate(path.parts):
        if is_glob(part) and not os.path.exists(Path(*path.parts[: at + 1])):
            return Path(*path.parts[:at]), "/".join(path.parts[at:])
    return path, ""


def _read_pattern(context: AgentContext, written: Node, pattern: str) -> str:
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):
        context.findings.error(written, f"'{pattern}' is not a valid pattern", "Write it as in a .gitignore.")
    return pattern
