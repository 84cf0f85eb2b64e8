"""The compiler's result: all that a run needs, frozen and serialisable, with no secret in it."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from mas_runtime.core.bundled import BUNDLED
from mas_runtime.core.event_json import as_text
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.models import ToolCalling
from mas_runtime.core.problems import Place
from mas_runtime.spec.code import Code
from mas_runtime.spec.earlier_releases import in_first_form, upgraded
from mas_runtime.spec.endpoint import Endpoint
from mas_runtime.spec.resources import ContextProvider, Embedder, Listener, Memory, Skill
from mas_runtime.spec.rules import Budget, Controls, Governance
from mas_runtime.spec.teams import MemberMemory, Peer, Remote
from mas_runtime.spec.tool_sources import MemoryTools, StoredToolSource, ToolSource

_BUNDLED_MARK = "@bundled/"


@dataclass(frozen=True, slots=True)
class ModelChoice:
    name: str = ""
    """Empty for infra's default."""
    params: Json = field(default_factory=dict)
    tool_calling: ToolCalling = "auto"
    context_window: int | None = None


@dataclass(frozen=True, slots=True)
class Pattern:
    name: str
    code: Code
    params: Json = field(default_factory=dict)
    max_steps: int = 25


@dataclass(frozen=True, slots=True)
class Window:
    max_turns: int | None = 20
    max_messages: int | None = None
    token_budget: int | None = None
    reserve_tokens: int = 512
    summary_threshold: int | None = None
    """Set when old turns are folded into a summary."""
    keep_turns: int = 10


@dataclass(frozen=True, slots=True)
class AgentPlan:
    name: str
    description: str
    pattern: Pattern
    endpoint: Endpoint
    version: str = ""
    instructions: dict[str, str] = field(default_factory=dict)
    """The parts of the system prompt, in order, by label."""
    models: dict[str, ModelChoice] = field(default_factory=lambda: {"main": ModelChoice()})
    tools: tuple[StoredToolSource, ...] = ()
    skills: tuple[Skill, ...] = ()
    context_providers: tuple[ContextProvider, ...] = ()
    memory: Memory | None = None
    embedder: Embedder = field(default_factory=Embedder)
    output_schema: Json | None = None
    prompts: dict[str, str] = field(default_factory=dict)
    window: Window = Window()
    max_tool_output_words: int = 3000
    governance: Governance = field(default_factory=Governance)
    budget: Budget = field(default_factory=Budget)
    controls: Controls = field(default_factory=Controls)
    peers: tuple[Peer, ...] = ()
    is_team: bool = False
    """A team calls no model itself: its pattern only passes tasks to its peers."""
    remote: Remote | None = None
    pool: str = ""
    """The key of the team whose shared pool it reads and writes."""
    member_memory: MemberMemory | None = None

    @property
    def tool_sources(self) -> list[ToolSource]:
        """Every entry under `tools` and `tool_registry`, including the memory tools, which `memory` stores."""
        if not self.memory or not self.memory.tools:
            return list(self.tools)
        return [*self.tools, MemoryTools(options=self.memory.tools, deduplicates=self.memory.dedup != "none")]


@dataclass(frozen=True, slots=True)
class Telemetry:
    events_file: str | None = "logs/events.jsonl"
    """Relative to the working folder."""
    trace_content: bool = True
    journal: bool = True
    """Whether sessions that have no name are journalled."""
    otlp: bool = False


@dataclass(frozen=True)
class Plan:
    entry: str
    agents: dict[str, AgentPlan]
    manifest: str
    """Like every path here, from `root`, so that a moved project has the same digest."""
    root: str
    flavour: str = "local"
    engine: Literal["local", "temporal"] = "local"
    telemetry: Telemetry = Telemetry()
    listeners: tuple[Listener, ...] = ()
    env_files: tuple[str, ...] = ()
    """Further `.env` files that the workspace names."""
    credentials: tuple[str, ...] = ()
    """The variables that hold secrets. `@FILE#LINE:COLUMN` stands for a value that is written out in a file."""
    origins: dict[str, Place] = field(default_factory=dict)
    """Where each part was set, by keys such as `clerk/tool/note`. Not in the digest: a comment changes nothing."""

    @cached_property
    def as_json(self) -> Json:
        return dataclasses.asdict(self)

    @cached_property
    def as_text(self) -> str:
        return as_text(self.as_json)

    @classmethod
    def from_json(cls, data: Json) -> Plan:
        from pydantic import TypeAdapter

        return upgraded(TypeAdapter(cls).validate_python(data))

    @cached_property
    def digest(self) -> str:
        """A release that only adds fields with defaults, or moves code, leaves it as it was."""
        meaning = in_first_form(dataclasses.replace(self, origins={}))
        del meaning["root"], meaning["origins"]
        # The digest ignores the order of keys, but the order of a prompt's parts matters.
        return digest([meaning, [list(agent.instructions) for agent in self.agents.values()]])

    def with_digest(self, stored: str) -> Plan:
        """For a stored Plan that was adapted to this release, and that its journal still knows by the old digest."""
        plan = dataclasses.replace(self)
        plan.__dict__["digest"] = stored
        return plan

    def without_listeners(self) -> Plan:
        """For a worker: events are heard, logged and exported by the process that asks."""
        telemetry = dataclasses.replace(self.telemetry, events_file=None, otlp=False)
        return dataclasses.replace(self, listeners=(), telemetry=telemetry)

    def path(self, stored: str) -> Path:
        return path_of(stored, self.root)

    def origin(self, *key: str) -> Place:
        return self.origins.get("/".join(key)) or Place(str(self.path(self.manifest)))


def path_of(stored: str, root: str | Path) -> Path:
    if stored.startswith(_BUNDLED_MARK):
        return BUNDLED / stored.removeprefix(_BUNDLED_MARK)
    return Path(os.path.normpath(Path(root, stored)))


def stored_path(path: Path, root: Path) -> str:
    """The inverse of `path_of`."""
    if any(path.is_relative_to(BUNDLED / folder) for folder in ("library", "flavours", "overlays")):
        return _BUNDLED_MARK + path.relative_to(BUNDLED).as_posix()
    return Path(os.path.relpath(path, root)).as_posix()
