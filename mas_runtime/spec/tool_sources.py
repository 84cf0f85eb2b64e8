"""The kinds of entry that an agent's `tools` can hold: a Python tool, an MCP server's tools, and the memory tools.

Each kind is a `ToolSource`, and governance, `require`, `explain` and `diff` use only that protocol. A new kind is a
class here, a rule in compiler/tools.py that binds it, and a branch in tools/loader.py: those two need files and
connections, which a Plan may not depend on. tests/compiler/test_tool_sources.py holds every kind to the contract.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, NamedTuple, Protocol

from mas_runtime.core.messages import Json
from mas_runtime.core.tools import ToolEffect, any_name_matches
from mas_runtime.spec.code import Code

OFFERED_AS = "$tool"
"""The key in a PythonTool's `params` that says which of a MAS-Lab class's tools it is."""


@dataclass(frozen=True, slots=True)
class ToolOptions:
    """The settings that any entry under `tools` may have. Where one is None, the tool's own value applies."""

    effect: ToolEffect | None = None
    timeout: float | None = None
    hidden: bool = False
    """Set for an entry of `tool_registry`: the model has to find it with `discover_tools`."""
    cache_ttl: float | None = None
    cache_url: str | None = None
    trusted: bool | None = None
    outbound: bool | None = None
    """The defaults of these two are in spec/trust.py."""


@dataclass(frozen=True, slots=True)
class ServerSandbox:
    """What a sandboxed stdio server can reach, besides reading its working folder."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: bool = False


@dataclass(frozen=True, slots=True)
class OAuthClient:
    """How mas-ctl identifies itself to a server's authorization server. With no `client_id`, it registers itself."""

    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    issuer: str = ""
    client_id: str = ""
    client_secret: str = ""
    scopes: tuple[str, ...] = ()
    redirect_uri: str = ""


@dataclass(frozen=True, slots=True)
class ToolServer:
    """An MCP server, as infra declares it. Its text values may hold `env:VAR` and `${VAR}` references."""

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
    sandbox: ServerSandbox | None = None
    resources: bool = False
    """Whether `list_resources` and `read_resource` count among its tools."""
    oauth: OAuthClient | None = None


class ListedTool(NamedTuple):
    """A tool that a source offers, as far as that is known without running code or starting a server."""

    names: tuple[str, ...]
    """Every name that a rule can match it by. The first is the one to show."""
    effects: tuple[ToolEffect, ...]
    """The effects that it may have, unless its entry sets one."""
    unlisted: bool = False
    """True for a placeholder that stands for whatever tools a server turns out to offer."""


class ToolSource(Protocol):
    """One compiled entry under `tools` or `tool_registry`, which gives an agent one tool or several."""

    @property
    def options(self) -> ToolOptions: ...

    @property
    def code(self) -> Code | None:
        """The Python code that the entry runs in this process, if any."""

    @property
    def params(self) -> Json:
        """The fixed arguments of that code."""

    @property
    def server(self) -> ToolServer | None:
        """The MCP server that the entry needs, if any."""

    @property
    def listed_name(self) -> str:
        """The name under which a manifest lists the entry, such as `note` or `mcp:shop/find`."""

    @property
    def origin(self) -> str:
        """The entry's key in `Plan.origins`, after the agent's key."""

    def list_tools(self) -> list[ListedTool]: ...

    def allowlist_names(self) -> list[tuple[str, ...]]:
        """Groups of names. A flavour's `tools.allowed` has to match one name in each group."""

    def identity(self) -> list[object]:
        """What a call would run. An "always" approval lapses when this changes, and journals store its digest."""

    def describe(self, name_code: Callable[[Code], str]) -> str:
        """What the entry is bound to, for `explain` and `diff`. `name_code` gives the caller's name for a Code."""

    def diff_settings(self) -> ToolSource | None:
        """The dataclass whose fields `diff` compares, or None if another part of the Plan holds them."""


@dataclass(frozen=True, slots=True)
class PythonTool:
    """A Python function, class or LangChain tool."""

    name: str
    code: Code
    aliases: tuple[str, ...] = ()
    params: Json = field(default_factory=dict)
    description: str | None = None
    parameters: Json | None = None
    options: ToolOptions = ToolOptions()

    server: ClassVar[None] = None

    @property
    def listed_name(self) -> str:
        return self.name

    @property
    def origin(self) -> str:
        return f"tool/{self.name}"

    def list_tools(self) -> list[ListedTool]:
        return [ListedTool((self.name, *self.aliases), ("write", "idempotent", "read"))]

    def allowlist_names(self) -> list[tuple[str, ...]]:
        return [(self.name, *self.aliases)]

    def identity(self) -> list[object]:
        return [self.code.file or self.code.module, self.code.attribute, self.params]

    def describe(self, name_code: Callable[[Code], str]) -> str:
        return name_code(self.code)

    def diff_settings(self) -> PythonTool:
        # Every bundled tool only reads, so adding `effect: read` to its entry is no change.
        if self.code.is_bundled and not self.options.effect:
            return replace(self, options=replace(self.options, effect="read"))
        return self


@dataclass(frozen=True, slots=True)
class ServerTools:
    """Some or all of an MCP server's tools."""

    server: ToolServer
    select: str = "*"
    """A tool's name, or a glob."""
    options: ToolOptions = ToolOptions()

    code: ClassVar[None] = None
    params: ClassVar[Json] = {}

    @property
    def listed_name(self) -> str:
        return f"mcp:{self.server.id}/{self.select}".removesuffix("/*")

    @property
    def origin(self) -> str:
        return f"tool/{self.listed_name}"

    def list_tools(self) -> list[ListedTool]:
        prefix, names = f"mcp:{self.server.id}", [self.select]
        if is_glob(self.select) and self.server.tools is not None:
            names = [name for name in self.server.tools if is_glob(name) or any_name_matches([name], [self.select])]
        listed = []
        for name in names:
            shown = f"{prefix}/{name}".removesuffix("/*") if is_glob(name) else name
            listed.append(ListedTool((shown, prefix, f"{prefix}/{name}"), ("write", "read"), is_glob(name)))
        return listed

    def allowlist_names(self) -> list[tuple[str, ...]]:
        prefix = f"mcp:{self.server.id}"
        declared = [name for name in self.server.tools or () if any_name_matches([name], [self.select])]
        return [(name, prefix, f"{prefix}/{name}") for name in declared or [self.select]]

    def identity(self) -> list[object]:
        return [self.server.id, self.server.url, self.server.command, self.server.args]

    def describe(self, name_code: Callable[[Code], str]) -> str:
        oauth = f", with OAuth ({self.server.oauth.grant})" if self.server.oauth else ""
        return f"the MCP server {self.server.id}{' and its resources' * self.server.resources}{oauth}"

    def diff_settings(self) -> ServerTools:
        return self


@dataclass(frozen=True, slots=True)
class MemoryTools:
    """`memory_search`, `memory_get` and `memory_store`. A Plan stores only their options, as `Memory.tools`."""

    listed_name: str = "memory-search"
    options: ToolOptions = ToolOptions()
    deduplicates: bool = True
    """Whether storing the same text twice keeps one copy, which makes `memory_store` idempotent."""

    code: ClassVar[None] = None
    params: ClassVar[Json] = {}
    server: ClassVar[None] = None
    origin: ClassVar[str] = "memory tools"

    def list_tools(self) -> list[ListedTool]:
        store = ListedTool(("memory_store",), ("idempotent" if self.deduplicates else "write",))
        return [ListedTool(("memory_search",), ("read",)), ListedTool(("memory_get",), ("read",)), store]

    def allowlist_names(self) -> list[tuple[str, ...]]:
        return [(self.listed_name,)]

    def identity(self) -> list[object]:
        return ["memory"]

    def describe(self, name_code: Callable[[Code], str]) -> str:
        return "the agent's memory"

    def diff_settings(self) -> None:
        return None


def implementation_of(sources: Iterable[ToolSource], tool: str) -> list[object]:
    """The identity of what a call of `tool` runs. If no Python tool has that name, any other source may serve it."""
    others: list[object] = []
    for source in sources:
        if source.code is None:
            others.append(source.identity())
        elif source.listed_name == tool:
            return source.identity()
    return others


def is_glob(name: str) -> bool:
    return any(sign in name for sign in "*?[")
