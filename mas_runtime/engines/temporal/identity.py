"""Names on Temporal. A worker polls the queue of its own Plan, so it never gets another Plan's work."""

from __future__ import annotations

import dataclasses
import os
import re
from dataclasses import dataclass
from typing import Any

from mas_runtime.core.messages import digest
from mas_runtime.engines.temporal.codec import HISTORY_FORMAT, RELEASE
from mas_runtime.spec.endpoint import Endpoint
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.resources import Code, Memory, Skill, ToolServer

_WRITTEN_CREDENTIAL = re.compile(r"(env:)?@.*#\d+:\d+")


@dataclass(frozen=True, slots=True)
class Identity:
    """What the agents of a Plan are. Where its files lie, its flavour's name and its telemetry are no part of that."""

    agent: str
    parts: dict[str, str]
    """A digest for each, so that a refusal can say what differs."""
    queue: str

    @classmethod
    def of(cls, plan: Plan) -> Identity:
        parts = {"the version of mas-ctl": digest([RELEASE, HISTORY_FORMAT])}
        for key, agent in plan.agents.items():
            portable = _portable(agent, plan) | {"instructions": list(agent.instructions.items())}
            parts |= {f"{key}.{name}": digest(value)[:16] for name, value in portable.items()}
        return cls(plan.entry, parts, f"mas/{_tame(plan.entry)}/{digest(parts)[:16]}")

    @property
    def roll_call_queue(self) -> str:
        """Shared by all workers of agents with this name, whatever their Plan."""
        return f"mas/{_tame(self.agent)}"

    @property
    def routing_queue(self) -> str:
        """Shared by those among them that are of this release."""
        return f"{self.roll_call_queue}/routes/{RELEASE}"

    def differing(self, other: dict[str, str]) -> list[str]:
        return [name for name in self.parts | other if self.parts.get(name) != other.get(name)]

    def differences(self, other: dict[str, str]) -> str:
        names = self.differing(other)
        return ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")


def seal_for(session_seal: str) -> str:
    """Whoever reads Temporal's history learns nothing about the journal."""
    return digest(["seal", session_seal])[:16]


def workflow_id(session: str, session_seal: str) -> str:
    """One for a session, whose turns are its runs. A fork keeps the seal, and a name is free again after `rm`."""
    return f"mas/{_tame(session)}/{digest([session, session_seal])[:16]}"


def _tame(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:60]


def _portable(value: Any, plan: Plan) -> Any:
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
    elif isinstance(value, ToolServer):
        fields["cwd"] = _from_manifest(value.cwd, plan)
    elif isinstance(value, Memory) and value.path and value.path[0] not in "/~":
        fields["path"] = _from_manifest(value.path, plan)
    return fields


def _from_manifest(stored: str, plan: Plan) -> str:
    """A copy of a project may have another root, and what lies outside it is each machine's own."""
    outside = stored.startswith(("..", "@"))
    return "" if outside else os.path.relpath(plan.path(stored), plan.path(plan.manifest).parent)
