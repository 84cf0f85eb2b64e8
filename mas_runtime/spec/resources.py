"""The parts of a Plan that say what an agent knows and can reach."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from mas_runtime.core.messages import Json
from mas_runtime.core.tools import ToolEffect

BUILT_IN = "mas_runtime.built_in"
"""The `module` of all Code that is the runtime's own."""


@dataclass(frozen=True, slots=True)
class Code:
    """A Python object, in a file or in an importable module."""

    attribute: str = ""
    """Empty for the module's only tool class."""
    file: str = ""
    module: str = ""
    sha256: str = ""


@dataclass(frozen=True, slots=True)
class ToolOptions:
    """What is None here, the tool says of itself."""

    effect: ToolEffect | None = None
    timeout: float | None = None
    hidden: bool = False
    cache_ttl: float | None = None
    cache_url: str | None = None


@dataclass(frozen=True, slots=True)
class PythonTool:
    name: str
    code: Code
    aliases: tuple[str, ...] = ()
    params: Json = field(default_factory=dict)
    description: str | None = None
    parameters: Json | None = None
    options: ToolOptions = ToolOptions()


@dataclass(frozen=True, slots=True)
class ToolServer:
    """Its text values may hold `env:VAR` and `${VAR}` references."""

    id: str
    transport: Literal["stdio", "streamable-http", "sse"]
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = "."
    timeout: float = 30.0
    tools: tuple[str, ...] | None = None
    """The only tools that agents may use; None for all."""


@dataclass(frozen=True, slots=True)
class ServerTools:
    server: ToolServer
    select: str = "*"
    """A tool's name, or a glob."""
    options: ToolOptions = ToolOptions()


@dataclass(frozen=True, slots=True)
class Skill:
    """One that loads on demand. The others are part of the instructions."""

    name: str
    description: str
    body: str
    folder: str
    """Empty for a skill that is a single file."""


@dataclass(frozen=True, slots=True)
class ContextProvider:
    name: str
    code: Code
    phases: tuple[str, ...] = ()
    timeout: float = 10.0
    params: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Embedder:
    type: Literal["local", "provider", "python", "none"] = "local"
    model: str = ""
    code: Code | None = None


@dataclass(frozen=True, slots=True)
class MemorySeed:
    content: str
    id: str = ""
    source: str = ""
    user: str = ""
    category: str = ""
    metadata: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Memory:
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


@dataclass(frozen=True, slots=True)
class Listener:
    code: Code
    params: Json = field(default_factory=dict)
