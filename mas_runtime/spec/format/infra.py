"""Where models, tool servers and other agents are. Text in these files may be `env:VAR` or `env:VAR|fallback`."""

from __future__ import annotations

from typing import Any, Literal

from mas_runtime.spec.format.base import (
    REMOVE_IT,
    Block,
    Count,
    CountOrZero,
    Metadata,
    NotNegative,
    Positive,
    Text,
    VariableName,
    ignored,
)
from mas_runtime.spec.format.file_tools import ServerSandboxBlock


class Proxy(Block):
    api_base: Text | None = None
    """The URL before `/chat/completions`."""
    api_key_env: VariableName | Literal[False] = "OPENAI_API_KEY"
    """The variable that holds the key, or `false` to send none."""
    headers: dict[str, str] | None = None
    """Further headers. Give secret ones as `env:VAR`."""
    timeout_seconds: Positive = 600
    """The longest wait for a reply, or for more of a stream."""
    max_retries: CountOrZero = 3
    """Further attempts after a fault that may pass."""


class ModelDefaults(Block):
    llm: Text | None = None
    """The model of an agent that names none."""
    embed: Text | None = None
    """The model of a `provider` embedder that names none."""


class PriceBlock(Block):
    input: NotNegative
    """US dollars for a million input tokens."""
    output: NotNegative
    """US dollars for a million output tokens."""
    cached_input: NotNegative | None = None
    """US dollars for a million input tokens that the provider had cached."""


class ModelRoute(Block):
    model: Text | None = None
    """The name on the wire. By default, the manifest's name."""
    endpoint: Text | None = None
    """The key under `endpoints` of the server that has this model. By default, `proxy` has it."""


class Models(Block):
    mappings: dict[str, Text | ModelRoute] | None = None
    """From names in manifests to names on the wire, and to the servers that have them."""
    defaults: ModelDefaults | None = None
    """The models to use where a manifest names none."""
    prices: dict[str, PriceBlock] | None = None
    """Prices by model, ahead of the bundled table."""
    allowed: Any = ignored("Models are not restricted.")
    available: Any = ignored("Models are not restricted.")


class EmbeddedBlock(Block):
    model: Text
    """A GGUF file, relative to this file, or a hub repository."""
    file: Text | None = None
    """The GGUF file to take from a repository that has several."""
    context_window: Count = 4096
    """In tokens."""
    threads: Count | None = None
    """By default, chosen from the machine's cores."""


class EndpointSpec(Block):
    client: Literal["direct", "litellm", "auto", "mock"] = "direct"
    """`direct` sends every model name to `api_base`. `auto` sends a `provider/model` name to that provider."""
    proxy: Proxy | None = None
    """The server."""
    server: Proxy | None = None
    """Another name for `proxy`."""
    endpoints: dict[str, Proxy] | None = None
    """Further servers, for `models.mappings` to name. Each is sent only its own key, and none unless it names one."""
    embedded: EmbeddedBlock | None = None
    """A model to run on this machine, in place of a server."""
    models: Models | None = None
    """Names, defaults and prices."""
    defaults: ModelDefaults | None = None
    """Another place for `models.defaults`."""


class InfraFile(Block):
    apiVersion: Literal["infra/v1"]
    """The version of the format."""
    metadata: Metadata
    """Its name and labels."""


class ModelEndpoint(InfraFile):
    """Where models are served."""

    kind: Literal["LLMProxy", "LLMLocal"]
    """The kind of file."""
    spec: EndpointSpec
    """The endpoint."""


class BundleEntry(Block):
    ref: Text
    """An infra file, a URL or `standard:NAME`."""
    id: Text | None = None
    """A label."""
    type: Text | None = None
    """A label; the file's own kind decides."""
    pipeline: Any = ignored(REMOVE_IT)
    applies_to: Any = ignored(REMOVE_IT)


class BundleSpec(Block):
    includes: list[Text] | None = None
    """Infra files, URLs or `standard:NAME`. Later ones win."""
    entries: list[BundleEntry] | None = None
    """The same, with labels."""
    interceptors: Any = ignored(REMOVE_IT)


class InfraBundle(InfraFile):
    """Several infra files under one name."""

    kind: Literal["InfraBundle"]
    """The kind of file."""
    spec: BundleSpec
    """The bundle."""


class OAuth(Block):
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    """A person logs in with `mas-ctl mcp login`, or a service gets tokens with its own id and secret."""
    issuer: Text | None = None
    """The authorization server's URL. The client's id and secret are sent nowhere else."""
    client_id: Text | None = None
    """A registered client. Without it, mas-ctl registers itself."""
    client_secret: Text | None = None
    """That client's secret, as `env:VAR`."""
    scopes: list[Text] | None = None
    """The scopes to ask for. By default, those that the server suggests."""
    redirect_uri: Text | None = None
    """The loopback address that the client was registered with, such as `http://127.0.0.1:8765/callback`."""


class ToolServerBlock(Block):
    id: Text
    """The SERVER of `mcp:SERVER` or `openapi:SERVER`."""
    protocol: Literal["mcp", "openapi", "local"] = "mcp"
    """`local` stands for the tools that are found by proximity, and adds nothing."""
    spec: Text | None = None
    """With `protocol: openapi`: the OpenAPI document, as JSON or YAML, relative to this file."""
    name: str | None = None
    """A label."""
    description: str | None = None
    """A note for readers."""
    transport: Literal["stdio", "streamable-http", "http", "sse"] | None = None
    """By default `stdio` with a `command`, else `streamable-http`."""
    url: Text | None = None
    """The server's address."""
    endpoint: Text | None = None
    """Another name for `url`."""
    headers: dict[str, str] | None = None
    """A header whose variable is unset is left out."""
    oauth: OAuth | None = None
    """How to get tokens for a server with a `url`. A plain `mas-ctl mcp login` needs none of it."""
    command: Text | None = None
    """The program to start."""
    args: list[str] | None = None
    """Its arguments."""
    env: dict[str, str] | None = None
    """Its variables. It inherits no secret."""
    cwd: Text | None = None
    """Its working folder, relative to this file."""
    sandbox: bool | ServerSandboxBlock = False
    """Runs the program in the `shell` tool's sandbox, where it can only read its working folder."""
    timeout: Positive = 30
    """Seconds, for starting and for each call."""
    tools: Literal["*"] | list[Text] = "*"
    """The tools that agents may use, and may list by their plain names."""
    resources: bool = False
    """Add the tools `list_resources` and `read_resource`, which read the server's resources."""
    follow_pagination: Any = ignored("Every page of tools is read.")
    usage: Any = ignored("Servers are connected to; `mas-ctl serve` offers an agent as one.")


class RegistrySpec(Block):
    tool_servers: list[ToolServerBlock]
    """The servers. A later infra file wins for each id."""


class ToolServerRegistry(InfraFile):
    """MCP servers, and APIs that OpenAPI documents describe."""

    kind: Literal["ToolServerRegistry"]
    """The kind of file."""
    spec: RegistrySpec
    """The registry."""


class AgentEndpoint(Block):
    url: Text
    """The agent's address."""
    protocol: Literal["a2a"] = "a2a"
    """How it is reached."""
    api_key_env: VariableName | None = None
    """The variable that holds its bearer token."""
    timeout_seconds: Positive = 300
    """How long a task may take."""
    usage: Any = ignored("`mas-ctl serve` offers an agent over A2A.")


class ApplicationSpec(Block):
    endpoints: dict[str, AgentEndpoint]
    """By member id."""


class Application(InfraFile):
    """Where members of a team are served, for flavours with `agent_comm.mode: remote`."""

    kind: Literal["Application"]
    """The kind of file."""
    spec: ApplicationSpec
    """The endpoints."""
