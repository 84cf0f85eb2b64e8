"""Works out which paths of a running stack `files`, `shell` and sandboxed servers must leave alone."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

from mas_runtime.core.xdg import user_folder
from mas_runtime.spec.plan import Plan
from mas_runtime.tools.protection import Protection, is_within, rule_for_name

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")


def real_path(plan: Plan, stored: str) -> str:
    """The absolute path of a folder that a Plan stores with its links resolved."""
    return os.path.realpath(os.path.join(plan.root, stored))


def protection_for(plan: Plan, root: str) -> Protection:
    """The Protection for tools that work in `root`."""
    state = [user_folder(kind) for kind in ("state", "data", "cache")]
    log = plan.telemetry.events_file
    logs = [Path(log).expanduser().absolute()] if log else []
    # A sandbox can hide only what exists, and the runtime makes these on first use.
    for path in (each for each in (*state, *logs) if is_within(os.path.realpath(each), root) and not each.exists()):
        with contextlib.suppress(OSError):
            (path.parent if path in logs else path).mkdir(0o777 if path in logs else 0o700, True, True)
            path.touch(0o600)
    for agent in plan.agents.values():
        if agent.memory and agent.memory.path:
            store = plan.path(os.path.expanduser(agent.memory.path))
            state += [Path(f"{store}{ending}") for ending in ("", "-wal", "-shm", "-journal")]
    sources = [plan.path(each) for each in plan.sources]
    with_keys = [name[1:].rpartition("#")[0] for name in plan.credentials if name.startswith("@")]
    secret = [*map(plan.path, (*plan.env_files, *with_keys)), *(p for p in sources if p.name.startswith(".env"))]
    # These have their rule by name. As paths, they also protect what they link to.
    links = [path for path in _listing(root) if path.is_symlink() and rule_for_name(path.name)]
    hidden = [*secret, *(each for each in links if rule_for_name(each.name) == "hidden")]
    mock_cache = plan.path(plan.manifest).parent / "artifacts" / "llm_cache.json"
    hidden += [mock_cache] if mock_cache.exists() else []
    read_only = [*sources, *links, mock_cache, *_running_code(plan, root)]
    return Protection(map(str, hidden), map(str, read_only), map(str, [*state, *logs]))


def _listing(folder: str) -> list[Path]:
    try:
        return list(Path(folder).iterdir())
    except OSError:
        return []


def _running_code(plan: Plan, root: str) -> list[Path]:
    """Code that runs outside any sandbox: the runtime's own, the modules that it has imported, and servers' scripts."""
    installed = [Path(__file__).parents[1], *([Path(sys.prefix)] if sys.prefix != sys.base_prefix else [])]
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    inside, covered = (root, plan.root), tuple(f"{each}/" for each in installed)
    code = [Path(f) for f in files if isinstance(f, str) and f.startswith(inside) and not f.startswith(covered)]
    for agent in plan.agents.values():
        code += [plan.path(skill.folder) for skill in agent.skills if skill.folder]
        for server in (tool.server for tool in agent.tools if tool.server and tool.server.command):
            words = [server.command, *(word for word in server.args if word.endswith(_SCRIPTS))]
            code += [path for word in words if os.path.isfile(path := plan.path(server.cwd) / word)]
    return installed + code
