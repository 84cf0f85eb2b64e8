"""`mas-ctl lock`: resolves each library's `rev`, asks each MCP server for its tools, and writes mas.lock."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.files import Files, is_file
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.libraries import declared, pin, resolve
from mas_runtime.compiler.lock import LOCK, Lock, NewerLockError, read_lock, repository_around
from mas_runtime.compiler.lock_check import digest_of, outside_files
from mas_runtime.compiler.locked_tools import without_machine
from mas_runtime.compiler.planning import Compiled, compile_as_far_as_possible
from mas_runtime.compiler.stacks import Stack, find_config, read_stacks
from mas_runtime.compiler.variables import variables_for
from mas_runtime.compiler.workspace import find_workspace
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.files import replace_file
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.secrets import Secrets, credentials_in_url
from mas_runtime.review.git import GitIndex, Tree
from mas_runtime.review.source_files import SourceReader
from mas_runtime.spec.tool_sources import ToolServer

_QUOTED_KINDS = (".yaml", ".yml", ".md", ".py")
_LONGEST_QUOTED = 100_000
_MAY_BE_PRIVATE = re.compile(
    r"(key|token|secret|password|credentials?|authorization|cookie)[\"']?\s*[:=]|bearer |PRIVATE KEY"  # A secret.
    r"|(?<![\w.:/<}~*-])/[\w.-]+/|file:/",  # An absolute path.
    re.IGNORECASE,
)


class Written(NamedTuple):
    """The new lock, and the one that it replaced, if that could be read."""

    lock: Lock
    before: Lock | None


async def write_lock(path: Path | None, warn: Callable[[str], None]) -> Written:
    """Writes mas.lock beside config.yaml. On any error the old one stays as it is."""
    files = Files()
    config = find_config(path, files)
    stacks, before = _stacks(config, files), _existing(config.parent / LOCK)
    repository = os.path.relpath(repository_around(config.parent), config.parent)
    lock = Lock(config.parent, repository, _resolve_libraries(config, stacks, files))
    compiled = [compile_as_far_as_possible(dataclasses.replace(each.request, lock=lock), files) for each in stacks]
    problems = dict.fromkeys(problem for each in compiled for problem in each.warnings)
    if any(each.compilation.findings.failed for each in compiled):
        raise ManifestError(problems)
    for problem in problems:
        warn(f"{problem.place}: {problem.message}")
    listings: dict[str, Json] = {}
    for each in compiled:
        for name, commit in each.plan.libraries.items():
            lock.libraries.setdefault(name, pin(declared(each.workspace)[name], commit))
        _add_files(lock, each, files)
        await _add_servers(lock, each, listings, warn)
    replace_file(lock.path, lock.as_text().encode())
    return Written(lock, before)


def _stacks(config: Path, files: Files) -> list[Stack]:
    """The stacks in order of name. A config.yaml with libraries needs none."""
    findings = Findings()
    document = files.checked(config, "config", findings) if is_file(config) else None
    only_libraries = document and document["manifest_libraries"] and not document["stacks"].items()
    stacks = {} if only_libraries else read_stacks(config, files, findings)
    if findings.failed:
        raise ManifestError(findings.problems)
    return [stacks[name] for name in sorted(stacks)]


def _existing(path: Path) -> Lock | None:
    try:
        return read_lock(path, Files())
    except NewerLockError:
        raise
    except ManifestError:
        return None


def _resolve_libraries(config: Path, stacks: list[Stack], files: Files) -> dict[str, Json]:
    """Resolves the git libraries of config.yaml, and of any nested workspace that holds a stack's manifest."""
    folders = dict.fromkeys(Path(each.request.manifest).parent for each in stacks)
    configs = [find_workspace(folder, files, Findings()).config for folder in folders]
    configs += filter(None, [files.checked(config, "config", Findings())])
    entries = {name: entry for each in configs for name, entry in each["manifest_libraries"].items()}
    return {name: resolve(name, entry) for name, entry in entries.items() if entry.is_map}


def _add_files(lock: Lock, compiled: Compiled, files: Files) -> None:
    for path in outside_files(lock, compiled.plan, compiled.sources):
        # What an installed module imports is for the package manager to pin.
        is_loose_code = path.suffix == ".py" and not lock.name_of(path).startswith("pkg://")
        imported = list(_imports_of(path, lock, files)) if is_loose_code else []
        for each in (path, *imported):
            entry = lock.files.setdefault(lock.name_of(each), _file_entry(each, files, each in compiled.sources))
            # Each stack has secrets of its own, and any of them may be in the file.
            if "text" in entry and not _is_safe_to_commit("\n".join(entry["text"]), compiled.secrets()):
                del entry["text"]
        if imported:
            lock.files[lock.name_of(path)]["imports"] = sorted(os.path.relpath(each, path.parent) for each in imported)


def _imports_of(path: Path, lock: Lock, files: Files) -> Iterator[Path]:
    """The modules that a file imports, directly or not, from its folder and the one above, as a tool can."""
    top = path.parent.parent
    reader = SourceReader(Tree(top, top, GitIndex(frozenset(), frozenset())), files)
    reader.of_file(path)
    return (each for each in reader.local if each != path and lock.is_outside(each))


def _file_entry(path: Path, files: Files, is_compiled: bool) -> Json:
    # A `.txt` that the compiler read is a prompt. One that only lies in a skill's folder may be anything, even a key.
    is_source = path.suffix in _QUOTED_KINDS or (is_compiled and path.suffix == ".txt")
    is_quoted = is_source and path.stat().st_size <= _LONGEST_QUOTED
    text = files.text(path, Findings()) if is_quoted else None
    return {"sha256": digest_of(path, files)} | ({} if text is None else {"text": text.split("\n")})


def _is_safe_to_commit(text: str, secrets: Secrets) -> bool:
    return not (_MAY_BE_PRIVATE.search(text) or credentials_in_url(text) or secrets.redact(text) != text)


async def _add_servers(lock: Lock, compiled: Compiled, listings: dict[str, Json], warn: Callable[[str], None]) -> None:
    """Adds a stack's servers. `listings` remembers their tools, so that stacks that share one start it once."""
    plan = compiled.plan
    servers = {
        _key(tool.server, plan.root): tool.server for each in plan.agents.values() for tool in each.tools if tool.server
    }
    if missing := {key: server for key, server in servers.items() if key not in listings}:
        from mas_runtime.tools.mcp import ToolServers

        env, secrets, _ = variables_for(plan)
        async with contextlib.aclosing(ToolServers(plan, env, secrets, warn)) as running:
            for key, server in missing.items():
                tools = await running.listing(server)
                listings[key] = {name: without_machine(tool, plan.root, secrets) for name, tool in tools.items()}
    for key, server in servers.items():
        known = lock.servers.setdefault(server.id, [])
        if not any(each["tools"] == listings[key] for each in known):
            known.append({"stacks": [], "tools": listings[key]})
        entry = next(each for each in known if each["tools"] == listings[key])
        entry["stacks"] = sorted({*entry["stacks"], plan.stack})


def _key(server: ToolServer, root: str) -> str:
    return digest([root, dataclasses.asdict(server)])
