"""Names on Temporal. A worker polls the queue of its own Plan, so it never gets another Plan's work."""

from __future__ import annotations

import dataclasses
import os
import re
from dataclasses import dataclass
from typing import Any

from mas_runtime.core.messages import digest
from mas_runtime.engines.temporal.codec import HISTORY_FORMAT, RELEASE
from mas_runtime.spec.code import Code
from mas_runtime.spec.endpoint import Endpoint
from mas_runtime.spec.file_tools import FileTools, ShellTool
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.resources import MemorySpec, Skill
from mas_runtime.spec.sql_tools import SqlTools
from mas_runtime.spec.tool_sources import ToolServer

_WRITTEN_CREDENTIAL = re.compile(r"(env:)?@.*#\d+:\d+")


@dataclass(frozen=True, slots=True)
class Identity:
    """Identifies a Plan across machines. File locations, the flavour's name and telemetry are left out."""

    agent: str
    parts: dict[str, str]
    """A digest of each setting of each agent, so that a refusal can say what differs."""
    queue: str

    @classmethod
    def of(cls, plan: Plan) -> Identity:
        parts = {"the version of mas-ctl": digest([RELEASE, HISTORY_FORMAT])}
        for key, agent in plan.agents.items():
            portable = _portable(agent, plan) | {"instructions": list(agent.instructions.items())}
            parts |= {f"{key}.{name}": digest(value)[:16] for name, value in portable.items()}
        return cls(plan.entry, parts, f"mas/{_safe_name(plan.entry)}/{digest(parts)[:16]}")

    @property
    def probe_queue(self) -> str:
        """The queue that all workers of agents with this name poll, whatever their Plan."""
        return f"mas/{_safe_name(self.agent)}"

    @property
    def routing_queue(self) -> str:
        """The queue for route requests, which all workers of this agent and this release poll."""
        return f"{self.probe_queue}/routes/{RELEASE}"

    def differing(self, other: dict[str, str]) -> list[str]:
        return [name for name in self.parts | other if self.parts.get(name) != other.get(name)]

    def differences(self, other: dict[str, str]) -> str:
        names = self.differing(other)
        return ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")


def workflow_id(session: str, session_seal: str) -> str:
    """A session's workflow id. It needs both parts: a fork keeps the seal, and `rm` frees the name for reuse."""
    return f"mas/{_safe_name(session)}/{digest([session, session_seal])[:16]}"


def _safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:60]


def _portable(value: Any, plan: Plan) -> Any:
    """A part of the Plan as JSON, without what differs between machines."""
    if isinstance(value, dict):
        return {key: _portable(each, plan) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [_portable(each, plan) for each in value]
    if not dataclasses.is_dataclass(value):
        return "@" if isinstance(value, str) and _WRITTEN_CREDENTIAL.fullmatch(value) else value
    fields = {each.name: _portable(getattr(value, each.name), plan) for each in dataclasses.fields(value)}
    if isinstance(value, Code) and value.file.startswith("@"):  # A stored Plan has an earlier release's hash.
        del fields["sha256"]
    elif isinstance(value, Code | Skill | Endpoint):  # Their content is there too.
        fields.pop({Code: "file", Skill: "folder", Endpoint: "name"}[type(value)])
    elif isinstance(value, SqlTools) and value.is_relative_file:
        fields["database"] = os.path.relpath(plan.path(value.database), plan.path(plan.manifest).parent)
    elif isinstance(value, ToolServer):
        fields["cwd"] = _from_manifest(value.cwd, plan)
    elif isinstance(value, FileTools | ShellTool):
        folder = plan.path(plan.manifest).parent
        for name in fields.keys() & {"root", "read"}:
            paths = [fields[name]] if name == "root" else fields[name]
            fields[name] = [path if path[0] == "/" else os.path.relpath(plan.path(path), folder) for path in paths]
    elif isinstance(value, MemorySpec) and value.path and value.path[0] not in "/~":
        fields["path"] = _from_manifest(value.path, plan)
    return fields


def _from_manifest(stored: str, plan: Plan) -> str:
    """A path relative to the manifest, since a worker's copy may have another root. Empty if outside the project."""
    outside = stored.startswith(("..", "@", "git:"))
    return "" if outside else os.path.relpath(plan.path(stored), plan.path(plan.manifest).parent)
