"""`tools list` and `skills list`: finds the available tools and skills by reading files, without running them."""

from __future__ import annotations

import ast
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mas_runtime.compiler.builtin_tools import BUILTINS
from mas_runtime.compiler.code import parse_python
from mas_runtime.compiler.compilation import Binding
from mas_runtime.compiler.files import Files, absolute, is_file
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.planning import Compiled, compile_as_far_as_possible
from mas_runtime.compiler.proximity import Found, Search
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.skills import read_skill
from mas_runtime.compiler.workspace import find_workspace
from mas_runtime.core.bundled import LIBRARY
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Problem, display_path
from mas_runtime.core.tools import any_name_matches, normalize_name
from mas_runtime.core.xdg import user_folder
from mas_runtime.spec.tool_sources import ToolServer

Kind = Literal["tools", "skills"]


@dataclass(frozen=True, slots=True)
class Entry:
    """One row of the list."""

    name: str
    origin: Literal["workspace", "user", "plugin", "bundled", "server", "manifest"]
    location: str
    description: str = ""
    shadowed_by: str | None = None
    """The location of a nearer tool or skill of the same name, which is used instead of this one."""
    used_by: tuple[str, ...] = ()
    problem: str | None = None


def catalogue(kind: Kind, request: Request | None) -> tuple[list[Entry], list[Problem]]:
    """Lists the tools or skills nearest first, from the manifest's folder or else the working folder.

    Errors in the manifest are returned beside the list, since an unknown name is a usual reason to ask for it.
    """
    files, findings, compiled = Files(), Findings(), None
    target = absolute(request.manifest) if request else Path.cwd()
    if request:
        try:
            compiled = compile_as_far_as_possible(request, files)
            findings.extend(compiled.warnings)
        except ManifestError as error:
            if not target.exists():
                raise
            findings.extend(error.problems)
    folder = target.parent if is_file(target) else target
    workspace = find_workspace(folder, files, findings)
    own_folders = [each / kind for each in workspace.folders_from(folder)]
    entries: list[tuple[Found, Entry]] = []
    nearest: dict[str, str] = {}
    for found in Search(folder, workspace, files).everything(kind):
        entry, is_helper = _entry(kind, found, own_folders, files)
        winner = nearest.get(normalize_name(found.name))
        nearest.setdefault(normalize_name(found.name), entry.location)
        if not is_helper:
            entries.append((found, dataclasses.replace(entry, shadowed_by=winner)))
    for name, (description, _) in BUILTINS.items() if kind == "tools" else ():
        entries.append((Found(name, None), Entry(name, "bundled", "the runtime", description, nearest.get(name))))
    if compiled is None:
        return [entry for _, entry in entries], findings.problems
    return _with_uses(kind, entries, compiled) + (
        _server_entries(compiled) if kind == "tools" else []
    ), findings.problems


def _with_uses(kind: Kind, entries: list[tuple[Found, Entry]], compiled: Compiled) -> list[Entry]:
    """Fills in `used_by`, and adds rows for what the manifest names by path or finds in a member's own folder."""
    users: dict[Entry, list[str]] = {entry: [] for _, entry in entries}
    for binding in compiled.bindings:
        if f"{binding.kind}s" == kind and not binding.name.startswith("mcp:"):
            matches = [entry for found, entry in entries if _is_bound_to(binding, found, entry, compiled)]
            users.setdefault(next(iter(matches), Entry(binding.name, "manifest", binding.target)), []).append(
                binding.agent
            )
    return [dataclasses.replace(entry, used_by=tuple(dict.fromkeys(agents))) for entry, agents in users.items()]


def _is_bound_to(binding: Binding, found: Found, entry: Entry, compiled: Compiled) -> bool:
    if binding.kind == "skill":
        return binding.target == display_path(found.path or "")
    plan = compiled.plan
    source = next((each for each in plan.agents[binding.agent].tools if each.listed_name == binding.name), None)
    if found.path and found.path.suffix == ".py":
        return bool(source and source.code and plan.path(source.code.file) == found.path)
    names = [binding.name, *(name for tool in (source.list_tools() if source else ()) for name in tool.names)]
    return not entry.shadowed_by and normalize_name(found.name) in map(normalize_name, names)


def _server_entries(compiled: Compiled) -> list[Entry]:
    """Rows for the MCP servers. None is started, so only the tools that infra declares get rows of their own."""
    bound = [(key, t) for key, agent in compiled.plan.agents.items() for t in agent.tools if t.server]
    entries = []
    for server in compiled.servers.values():
        uses = [(key, tool.select) for key, tool in bound if tool.server.id == server.id]
        entries.append(_server_entry(server, "", [key for key, _ in uses]))
        for name in server.tools or ():
            entries.append(_server_entry(server, name, [key for key, glob in uses if any_name_matches([name], [glob])]))
    return entries


def _server_entry(server: ToolServer, tool: str, agents: list[str]) -> Entry:
    name, description = (f"mcp:{server.id}/{tool}", "") if tool else (f"mcp:{server.id}", "The tools of an MCP server.")
    return Entry(name, "server", server.transport, description, used_by=tuple(dict.fromkeys(agents)))


def _entry(kind: Kind, found: Found, own_folders: list[Path], files: Files) -> tuple[Entry, bool]:
    """The row for a search hit, and whether the hit is only a helper module in a `tools/` folder."""
    path, findings = found.path, Findings()
    if path is None:
        return Entry(found.name, "plugin", found.entry_point), False
    description: str | None
    if kind == "skills":
        skill = read_skill(path, files, findings)
        description = skill.description if skill else ""
    elif path.suffix == ".py":
        description = _docstring(path, files, findings)
    else:
        document = files.checked(path, "tool", findings)
        description = (document["spec"]["description"] or document["metadata"]["description"]).text if document else ""
    errors = (f"{each.place.short}: {each.cause}" for each in findings.problems if each.severity == "error")
    summary = " ".join((description or "").strip().partition("\n\n")[0].split())
    entry = Entry(found.name, "plugin", display_path(path), summary, problem=next(errors, None))
    if path.is_relative_to(LIBRARY):
        entry = dataclasses.replace(entry, origin="bundled", location=path.relative_to(LIBRARY).as_posix())
    elif any(path.is_relative_to(each) for each in own_folders):
        entry = dataclasses.replace(entry, origin="workspace")
    elif path.is_relative_to(user_folder("config")):
        entry = dataclasses.replace(entry, origin="user")
    return entry, description is None


def _docstring(path: Path, files: Files, findings: Findings) -> str | None:
    """The docstring of the tool that a Python file defines, or None if it defines nothing with the file's name."""
    name = normalize_name(path.stem)
    if (parsed := parse_python(path, files, findings)) is None:
        return ""
    module = parsed[1]
    pending: list[ast.AST] = list(module.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if node.name == name:
                return ast.get_docstring(node) or ""
        elif (isinstance(node, ast.alias) and (node.asname or node.name) == name) or (
            isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name
        ):
            return ast.get_docstring(module) or ""
        else:
            pending += ast.iter_child_nodes(node)
    return None
