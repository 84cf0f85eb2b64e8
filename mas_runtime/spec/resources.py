"""The parts of a Plan that describe an agent's skills, context providers, memory and listeners."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from mas_runtime.core.messages import Json
from mas_runtime.spec.code import Code
from mas_runtime.spec.tool_sources import ToolOptions


@dataclass(frozen=True, slots=True)
class Skill:
    """A skill that loads on demand. Skills that are always loaded are part of `AgentPlan.instructions`."""

    name: str
    description: str
    body: str
    folder: str
    """The folder of the skill's other files. Empty for a skill that is a single file."""


@dataclass(frozen=True, slots=True)
class ContextProvider:
    """A function whose result is added to the prompt for each query."""

    name: str
    code: Code
    phases: tuple[str, ...] = ()
    timeout: float = 10.0
    params: Json = field(default_factory=dict)
    trusted: bool = False


@dataclass(frozen=True, slots=True)
class Embedder:
    """The model or function that turns text into vectors."""

    type: Literal["local", "provider", "python", "none"] = "local"
    model: str = ""
    code: Code | None = None


@dataclass(frozen=True, slots=True)
class MemorySeed:
    """A memory that the manifest loads into the store at the start."""

    content: str
    id: str = ""
    source: str = ""
    user: str = ""
    category: str = ""
    metadata: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class MemorySpec:
    """An agent's long-term memory: its store, and how it is searched."""

    type: Literal["semantic", "semantic-persistent", "redis", "qdrant"] = "semantic"
    path: str = ""
    url: str = ""
    api_key_env: str = ""
    collection: str = ""
    top_k: int = 5
    min_score: float | None = None
    dedup: Literal["none", "hash", "similarity"] = "hash"
    dedup_threshold: float = 0.92
    categories: tuple[str, ...] = ()
    seeds: tuple[MemorySeed, ...] = ()
    tools: ToolOptions | None = None
    """Set when the agent has `memory_search`, `memory_get` and `memory_store`."""
    distance: Literal["cosine", "dot", "euclid"] = "cosine"


@dataclass(frozen=True, slots=True)
class Listener:
    """A plugin that receives every event."""

    code: Code
    params: Json = field(default_factory=dict)
