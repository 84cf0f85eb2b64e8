"""MCP tools as mas.lock holds them, and how a server's listing differs from that."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from mas_runtime.compiler.lock import LOCK, LOCK_AGAIN, Lock
from mas_runtime.core.display import one_line
from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.tools import any_name_matches
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.tool_sources import ServerTools, ToolServer, ToolSource

_MOST_NAMED = 10


def without_machine(tool: Json, root: str, secrets: Secrets) -> Json:
    """A tool without secrets and this machine's folders, which some servers put in their descriptions."""
    names = {str(Path.home()): "~", root: "${workspaceFolder}"}
    folders = "|".join(re.escape(each) for each in sorted(names, key=len, reverse=True) if each != "/")
    pattern = re.compile(rf"(?<![\w.-])(?:{folders or '(?!)'})(?![\w-])")

    def change(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: change(each) for key, each in value.items()}
        if isinstance(value, list):
            return [change(each) for each in value]
        return pattern.sub(lambda found: names[found[0]], value) if isinstance(value, str) else value

    return dict(change(secrets.redact(tool)))


def selected(sources: Iterable[ToolSource], server: str, names: Collection[str]) -> list[str]:
    """Those of a server's tools that these entries give to an agent."""
    entries = [each for each in sources if isinstance(each, ServerTools) and each.server.id == server]
    return [name for name in sorted(names) if any(_selects(entry, name, names) for entry in entries)]


def _selects(entry: ServerTools, name: str, names: Collection[str]) -> bool:
    def matches(glob: str) -> bool:
        # An exact name wins, since a server may have both `a-b` and `a_b`.
        return name == glob if glob in names and glob != "*" else any_name_matches([name], [glob])

    return matches(entry.select) and (entry.server.tools is None or any(map(matches, entry.server.tools)))


def check_listing(lock: Lock, plan: Plan, secrets: Secrets, server: ToolServer, listed: Mapping[str, Json]) -> None:
    """Raises SetupError if a tool that the Plan takes from this server differs from the lock, is new, or is gone."""
    listings = lock.listings(server.id, plan.stack)
    if listed in listings or (not listings and not plan.stack):
        return
    sources = [source for agent in plan.agents.values() for source in agent.tools if source.server == server]

    def differences(locked: Json) -> list[str]:
        found = []
        for name in selected(sources, server.id, locked.keys() | listed.keys()):
            if name not in listed or name not in locked:
                found.append(f"'{name}' is {'new' if name in listed else 'gone'}")
            elif (was := locked[name]) != listed[name]:
                now = without_machine(listed[name], plan.root, secrets)
                keys = [key for key in now | was if now.get(key) != was.get(key)]
                found += [f"'{name}' has another {' and '.join(keys)}"] if keys else []
        return found

    if found := min(map(differences, listings or [{}]), key=len):
        named = "; ".join(one_line(each, 200) for each in found[:_MOST_NAMED])
        more = f"; and {len(found) - _MOST_NAMED} more" if len(found) > _MOST_NAMED else ""
        cause = f"the tool server '{server.id}' differs from {LOCK}: {named}{more}"
        raise SetupError(secrets.redact(f"{cause}. {LOCK_AGAIN}"))
