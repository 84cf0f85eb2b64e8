"""The Plan, which is the compiler's result: everything that a run needs, frozen, serialisable and free of secrets."""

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
from mas_runtime.core.xdg import library_cache
from mas_runtime.spec.code import Code
from mas_runtime.spec.earlier_releases import in_first_form, upgraded
from mas_runtime.spec.endpoint import Endpoint
from mas_runtime.spec.file_tools import FileTools, ShellTool
from mas_runtime.spec.knowledge import KnowledgeBase, KnowledgeTool
from mas_runtime.spec.openapi_tools import ApiOperation
from mas_runtime.spec.resources import ContextProvider, Embedder, Listener, MemorySpec, Skill
from mas_runtime.spec.rules import Budget, Controls, Governance
from mas_runtime.spec.sql_tools import SqlTools
from mas_runtime.spec.teams import MemberMemory, Peer, Remote
from mas_runtime.spec.tool_sources import MemoryTools, PythonTool, ServerTools, ToolSource

DEFAULT_MAX_TURNS = 20
_BUNDLED_MARK = "@bundled/"
_BUNDLED_FOLDERS = tuple(f"{BUNDLED / folder}/" for folder in ("library", "flavours", "overlays"))
_LIBRARY_MARK = "git:"

StoredToolSource = PythonTool | ServerTools | FileTools | ShellTool | SqlTools | ApiOperation
"""The kinds that `AgentPlan.tools` holds. Their JSON has no tag, so each needs a required field of its own."""


@dataclass(frozen=True, slots=True)
class ModelChoice:
    """The model for one phase of a pattern, with its settings."""

    name: str = ""
    """The model's name. Empty for infra's default model."""
    params: Json = field(default_factory=dict)
    tool_calling: ToolCalling = "auto"
    context_window: int | None = None
    fallback: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Pattern:
    """The design pattern that drives an agent, with its params."""

    name: str
    code: Code
    params: Json = field(default_factory=dict)
    max_steps: int = 25


@dataclass(frozen=True, slots=True)
class Window:
    """How much of the conversation's history the model sees."""

    max_turns: int | None = DEFAULT_MAX_TURNS
    max_messages: int | None = None
    token_budget: int | None = None
    reserve_tokens: int = 512
    summary_threshold: int | None = None
    """The turns before the last `keep_turns` are summarised once they have this many tokens. None for never."""
    keep_turns: int = 10
    pinned: bool = False
    """The manifest itself asks for the default number of turns, and so gets exactly that many."""

    @property
    def is_default(self) -> bool:
        return self.max_turns == DEFAULT_MAX_TURNS and not self.pinned


@dataclass(frozen=True, slots=True)
class AgentPlan:
    """One compiled agent, team or remote member."""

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
    memory: MemorySpec | None = None
    embedder: Embedder = field(default_factory=Embedder)
    knowledge: tuple[KnowledgeBase, ...] = ()
    output_schema: Json | None = None
    prompts: dict[str, str] = field(default_factory=dict)
    window: Window = Window()
    max_tool_output_words: int = 3000
    governance: Governance = field(default_factory=Governance)
    budget: Budget = field(default_factory=Budget)
    controls: Controls = field(default_factory=Controls)
    peers: tuple[Peer, ...] = ()
    is_team: bool = False
    """True for a team, which calls no model itself: its pattern only passes tasks to its peers."""
    remote: Remote | None = None
    pool: str = ""
    """The key of the team whose shared memory this agent reads and writes. Empty if it has none."""
    member_memory: MemberMemory | None = None

    @property
    def model_names(self) -> list[str]:
        """Every model that the agent may call, fallbacks included, as the manifest names it."""
        return [name for choice in self.models.values() for name in (choice.name, *choice.fallback)]

    @property
    def tool_sources(self) -> list[ToolSource]:
        """Every entry under `tools` and `tool_registry`, and the tools that `memory` and `knowledge` store."""
        sources: list[ToolSource] = [*self.tools, *([KnowledgeTool(self.knowledge)] if self.knowledge else [])]
        if not self.memory or not self.memory.tools:
            return sources
        return [*sources, MemoryTools(options=self.memory.tools, deduplicates=self.memory.dedup != "none")]


@dataclass(frozen=True, slots=True)
class Telemetry:
    """Where a run's events go, and what they hold."""

    events_file: str | None = "logs/events.jsonl"
    """The event log's path, relative to the working folder. None for no log."""
    trace_content: bool = True
    journal: bool = True
    """Whether sessions that have no name are journalled."""
    otlp: bool = False
    keep_days: float | None = None
    """How long the agent's sessions are kept without use. None keeps the named ones for good."""
    trace_identity: bool = False
    """Whether events without content still name the user and the approver."""


@dataclass(frozen=True)
class Plan:
    """A compiled manifest. `agents` is keyed by path, such as `desk/clerk`, and `entry` is the top agent's key."""

    entry: str
    agents: dict[str, AgentPlan]
    manifest: str
    """The manifest's path. Every path in a Plan is relative to `root`, so a moved project keeps its digest."""
    root: str
    flavour: str = "local"
    engine: Literal["local", "temporal"] = "local"
    telemetry: Telemetry = Telemetry()
    listeners: tuple[Listener, ...] = ()
    env_files: tuple[str, ...] = ()
    """Further `.env` files that the workspace names."""
    credentials: tuple[str, ...] = ()
    """The variables that hold secrets. `@FILE#LINE:COLUMN` stands for a value that is written out in a file."""
    stack: str = ""
    """The stack's name, if this was compiled as one."""
    listed_in: str = ""
    """The folder of the config.yaml that lists the stack."""
    libraries: dict[str, str] = field(default_factory=dict)
    """The commit of each git library in use, by name."""
    origins: dict[str, Place] = field(default_factory=dict)
    """The line that set each part, by keys such as `clerk/tool/note`. It is not part of the digest."""
    sources: tuple[str, ...] = ()
    """The files and search folders that it was compiled from, if a tool must not write them. Not in the digest."""
    flags: Json | None = None
    """The overlays and other flags that it was compiled with, by their names in `Request`. Not in the digest."""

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
        """A hash of the Plan's meaning. A release that only adds fields with defaults, or moves code, keeps it."""
        meaning = in_first_form(dataclasses.replace(self, origins={}, sources=(), flags=None))
        del meaning["root"], meaning["origins"]
        # The digest ignores the order of keys, but the order of a prompt's parts matters.
        return digest([meaning, [list(agent.instructions) for agent in self.agents.values()]])

    def with_digest(self, stored: str) -> Plan:
        """A copy with the given digest, for a stored Plan that was upgraded but is journalled under its old digest."""
        plan = dataclasses.replace(self)
        plan.__dict__["digest"] = stored
        return plan

    def without_listeners(self) -> Plan:
        """A copy for a Temporal worker. The client process, not the worker, logs and exports the events."""
        telemetry = dataclasses.replace(self.telemetry, events_file=None, otlp=False)
        return dataclasses.replace(self, listeners=(), telemetry=telemetry)

    @cached_property
    def is_mocked(self) -> bool:
        """Whether any agent answers from the mock flavour's cache."""
        return any(agent.endpoint.client == "mock" for agent in self.agents.values())

    @cached_property
    def keeps_marks(self) -> bool:
        """Whether untrusted text is marked. One agent's guard needs that of all, since text passes between them."""
        return any(each.governance.on_untrusted or each.governance.guard_required for each in self.agents.values())

    def reached_from(self, key: str) -> set[str]:
        """The keys of an agent and of all that it can delegate to, directly or through others."""
        found, unvisited = {key}, [key]
        while unvisited:
            peers = {peer.key for peer in self.agents[unvisited.pop()].peers} - found
            found, unvisited = found | peers, [*unvisited, *peers]
        return found

    def path(self, stored: str) -> Path:
        return path_of(stored, self.root)

    def origin(self, *key: str) -> Place:
        """The line that set a part of the Plan, or the manifest if none is recorded."""
        return self.origins.get("/".join(key)) or Place(str(self.path(self.manifest)))


def path_of(stored: str, root: str | Path) -> Path:
    """The absolute path for a path stored in a Plan."""
    if stored.startswith(_BUNDLED_MARK):
        return BUNDLED / stored.removeprefix(_BUNDLED_MARK)
    if stored.startswith(_LIBRARY_MARK):
        return library_cache() / stored.removeprefix(_LIBRARY_MARK)
    return Path(os.path.normpath(Path(root, stored)))


def stored_path(path: Path, root: Path) -> str:
    """A path as a Plan stores it: relative to `root`, or starting with `@bundled/` or `git:COMMIT/`."""
    if f"{path}/".startswith(_BUNDLED_FOLDERS):
        return _BUNDLED_MARK + path.relative_to(BUNDLED).as_posix()
    if str(path).startswith(cache := f"{library_cache()}/"):
        return _LIBRARY_MARK + str(path).removeprefix(cache)
    return Path(os.path.relpath(path, root)).as_posix()
