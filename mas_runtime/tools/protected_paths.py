"""Works out which paths of a running stack `files`, `shell` and sandboxed servers must leave alone."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from mas_runtime.compiler.files import absolute
from mas_runtime.compiler.lock_check import code_files
from mas_runtime.compiler.static_analysis import imported_names, syntax_nodes
from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.bundled import LIBRARY
from mas_runtime.core.problems import display_path
from mas_runtime.core.xdg import library_cache, user_folder
from mas_runtime.spec.endpoint import expand, variables_in
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.sql_tools import SqlTools
from mas_runtime.tools.protection import Protection, is_within

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")
_INSTALLED = (Path(__file__).parents[1], *([Path(sys.prefix)] if sys.prefix != sys.base_prefix else []))


def real_path(plan: Plan, stored: str) -> str:
    """The absolute path of a folder that a Plan stores with its links resolved."""
    return os.path.realpath(plan.path(stored) if stored.startswith("git:") else os.path.join(plan.root, stored))


def protection_for(plan: Plan, root: str) -> Protection:
    """The Protection for tools that work in `root`."""
    state = [user_folder(kind) for kind in ("state", "data", "cache")]
    log = plan.telemetry.events_file
    logs = [Path(log).expanduser().absolute()] if log else []
    code = _running_code(plan, root)
    bytecode = {path.parent / "__pycache__" for path in code if path.suffix == ".py" and os.path.isfile(path)}
    # A sandbox can protect only what exists, and these are made on first use.
    missing = (each for each in (*state, *logs, *bytecode) if not each.exists())
    for path in (each for each in missing if is_within(os.path.realpath(each), root)):
        with contextlib.suppress(OSError):
            (path.parent if path in logs else path).mkdir(0o777 if path in logs else 0o700, True, True)
            path.touch(0o600)
    for agent in plan.agents.values():
        if agent.memory and agent.memory.path:
            store = plan.path(os.path.expanduser(agent.memory.path))
            state += [Path(f"{store}{ending}") for ending in ("", "-wal", "-shm", "-journal")]
    sources = [plan.path(each) for each in plan.sources]
    with_keys = [name[1:].rpartition("#")[0] for name in plan.credentials if name.startswith("@")]
    hidden = [*map(plan.path, (*plan.env_files, *with_keys)), *(p for p in sources if p.name.startswith(".env"))]
    mock_cache = plan.path(plan.manifest).parent / "artifacts" / "llm_cache.json"
    hidden += [mock_cache] if mock_cache.exists() else []
    # A sandbox can pin a database or a folder of documents in its place, but not a link on the way to one.
    steps = (each for path in opened_outside(plan) for each in (path, *path.parents))
    links = [each for each in steps if each.is_symlink() and is_within(os.path.realpath(each.parent), root)]
    read_only = [*sources, *links, mock_cache, *code, *bytecode]
    libraries = (library_cache() / commit for commit in plan.libraries.values())
    return Protection(map(str, hidden), map(str, read_only), map(str, [*state, *logs]), map(str, libraries))


def opened_outside(plan: Plan) -> Iterator[Path]:
    """The databases and documents that are read with no sandbox, by tools that would follow a link in their place."""
    for agent in plan.agents.values():
        yield from (plan.path(each.path) for base in agent.knowledge for each in base.paths)
        for tool in agent.tools:
            if isinstance(tool, SqlTools) and tool.dialect == "SQLite":
                if not variables_in(tool.database):
                    yield plan.path(tool.database)
                elif value := expand(tool.database, variables_for(plan).env).strip():
                    yield absolute(value)


def warn_of_imports(plan: Plan, root: str, place: object, warn: Callable[[str], None]) -> None:
    """For a tool that writes in `root`. Libraries try to import optional modules, so any new name could be run."""
    folders = sorted({os.path.realpath(folder) for path in _users_code(plan) for folder in path.parents[:2]})
    if inside := [folder for folder in folders if is_within(folder, root)]:
        warn(
            f"{place}: your Python code imports from {display_path(inside[0])}, so a module that the model writes "
            "there could run with your rights. Give this tool a root that does not hold that folder."
        )


def _users_code(plan: Plan) -> list[Path]:
    return [path for path in code_files(plan) if not any(map(path.is_relative_to, (*_INSTALLED, LIBRARY)))]


def _imported_by(file: Path) -> set[Path]:
    """What `file` may import from its folder and the one above, also in a function that has not run yet."""
    found, pending = {file}, [file]
    while pending:
        path, text = pending.pop(), b""
        with contextlib.suppress(OSError):
            text = path.read_bytes()
        for level, name in set(imported_names(syntax_nodes(text.decode("utf-8-sig", "replace")))):
            parts = name.split(".") if name else []
            for folder in path.parents[level - 1 : level] if level else file.parents[:2]:
                for stem in (folder.joinpath(*parts[:size]) for size in range(1, len(parts) + 1)):
                    # Both forms, since a new package would be found ahead of a module of the same name.
                    forms = {stem / "__init__.py", Path(f"{stem}.py")}
                    if any(map(os.path.isfile, forms)) or (stem.is_dir() and stem != folder.joinpath(*parts)):
                        pending += forms - found
                        found |= forms
    return found


def _running_code(plan: Plan, root: str) -> list[Path]:
    """Code that runs outside any sandbox: the runtime's own, the stack's with its imports, and servers' scripts."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.copy().values())
    inside, covered = (root, plan.root), tuple(f"{each}/" for each in _INSTALLED)
    code = [Path(f) for f in files if isinstance(f, str) and f.startswith(inside) and not f.startswith(covered)]
    code += [path for file in set(_users_code(plan)) for path in _imported_by(file)]
    for agent in plan.agents.values():
        code += [plan.path(skill.folder) for skill in agent.skills if skill.folder]
        for server in (tool.server for tool in agent.tools if tool.server and tool.server.command):
            words = [server.command, *(word for word in server.args if word.endswith(_SCRIPTS))]
            code += [path for word in words if os.path.isfile(path := plan.path(server.cwd) / word)]
    return [*_INSTALLED, *code]
