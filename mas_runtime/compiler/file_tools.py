"""Compiles the `files` and `shell` entries, and lists the files that they must not write."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from mas_runtime.compiler.compilation import AgentContext, Compilation
from mas_runtime.compiler.folders import stored_folder
from mas_runtime.compiler.infra import keep_out_of_plan
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.proximity import ResourceKind
from mas_runtime.core.xdg import user_folder
from mas_runtime.spec.file_tools import FileTools, ShellTool, split_command
from mas_runtime.spec.plan import AgentPlan


def bind_files(context: AgentContext, params: Node) -> FileTools:
    return FileTools("files", _root(context, params), **params.pick("write"))


def bind_shell(context: AgentContext, params: Node) -> ShellTool:
    compilation, findings = context.compilation, context.findings
    for key in () if params.get("sandbox", True) else ("write", "network", "read"):
        if params[key] and params[key].value is not True:
            findings.warn(params[key], f"{key} has no effect with `sandbox: false`", "Nothing confines the commands.")
    for name, value in params["env"].items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            findings.error(value, f"'{name}' cannot be a variable's name", "Use letters, digits and `_`.")
    return ShellTool(
        "shell",
        _root(context, params),
        read=tuple(stored_folder(compilation, each) for each in params["read"]),
        env={name: keep_out_of_plan(compilation, value, name) for name, value in params["env"].items()},
        allowed=_allowed(context, params["allowed"]) if params["allowed"] else None,
        **params.pick("write", "network", "sandbox"),
    )


def _root(context: AgentContext, params: Node) -> str:
    return stored_folder(context.compilation, params["root"] or Node(".", params.place), in_project=True)


def _allowed(context: AgentContext, entries: Node) -> tuple[str, ...]:
    if not entries.value:
        context.findings.warn(entries, "no command is allowed", "List some, or remove `allowed` to allow any.")
    patterns = []
    for entry in entries:
        try:
            split_command(entry.text)
            patterns.append(entry.text.strip())
        except ValueError as error:
            remedy = "Allowed commands run without a shell. List each one by itself, as in `pytest *`."
            context.findings.error(entry, f"this command cannot be allowed: {error}", remedy)
    return tuple(patterns)


def source_paths(compilation: Compilation, agents: Iterable[AgentPlan], folders: Iterable[Path]) -> tuple[str, ...]:
    """The value of `Plan.sources`. `folders` are those of the manifests.

    Besides the files that were read, it has the places where a new file would be found first the next time.
    """
    tools = [tool for agent in agents for tool in agent.tools]
    if not any(isinstance(each, FileTools | ShellTool) or (each.server and each.server.sandbox) for each in tools):
        return ()
    searched = {each for folder in folders for each in compilation.workspace.folders_from(folder)}
    paths = {folder / kind for folder in searched for kind in get_args(ResourceKind)}
    paths |= {*compilation.files.digests(), *compilation.named_env_files, user_folder("config")}
    paths |= {compilation.manifest.with_name("agent.yaml")} if compilation.manifest.name == "mas.yaml" else set()
    return tuple(sorted(map(compilation.stored, paths)))
