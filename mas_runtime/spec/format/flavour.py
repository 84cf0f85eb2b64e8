"""`kind: Flavour` and `kind: Deployment`: how an agent runs."""

from __future__ import annotations

from typing import Any, Literal

from mas_runtime.spec.format.base import REMOVE_IT, Block, Metadata, OptionalMetadata, Positive, Text, ignored


class AgentComm(Block):
    mode: Literal["local", "remote"] = "local"
    """With `remote`, a member that infra gives an A2A endpoint is reached there."""
    protocol: Text = "local"
    """`local` or `a2a`. Whichever it is, `mode` decides, and remote members speak A2A."""
    emulation: Any = ignored(REMOVE_IT)


class Protocol(Block):
    mode: Literal["local", "remote"] = "local"
    """The same as `agent_comm.mode`."""


class Tools(Block):
    allowed: list[Text] | None = None
    """The only tools that an agent may list, as names or globs."""
    remote_tools_enabled: bool = False
    """Bind a name to a tool server that declares it, ahead of a local tool."""


class TelemetryBlock(Block):
    backend: Literal["file", "otlp", "none"] = "file"
    """`file` writes events.jsonl. `otlp` exports spans and metrics, and writes the file only if `path` is set."""
    path: Text | None = None
    """The folder of events.jsonl, or the file itself, from the working folder. By default `logs/`."""


class Observability(Block):
    trace_content: bool = True
    """With `false`, no prompt, argument or result reaches events or spans."""
    trace_identity: bool | None = None
    """With `trace_content: false`, whether events still name the `user` and the `approver`. By default they do not."""
    journal: bool | None = None
    """Whether sessions without a name are journalled on disk. By default, as `trace_content`."""


class Sessions(Block):
    keep_days: Positive | None = None
    """Delete this agent's sessions, named ones too, after so many days without use. Waiting ones stay."""


class FlavourSpec(Block):
    engine: Literal["local", "temporal"] = "local"
    """Where turns run."""
    mock: bool = False
    """Answer from `artifacts/llm_cache.json`, with no model."""
    agent_comm: AgentComm | None = None
    """How members of a team reach each other."""
    protocol: Protocol | None = None
    """An older spelling of `agent_comm`."""
    tools: Tools | None = None
    """Which tools may be bound, and from where."""
    telemetry: TelemetryBlock | None = None
    """Where events go."""
    observability: Observability | list[Any] | None = None
    """What events hold."""
    sessions: Sessions | None = None
    """How long sessions are kept."""
    control: Any = ignored("Set spec.control in the agent.")
    capabilities: Any = ignored(REMOVE_IT)
    config: Any = ignored(REMOVE_IT)
    operator: Any = ignored(REMOVE_IT)


class FlavourBlock(Block):
    """A way to run any agent. The file may also be a bare `spec:`."""

    apiVersion: Literal["flavour/v1", "mas/v1"] | None = None
    """The version of the format."""
    kind: Literal["Flavour"] | None = None
    """The kind of file."""
    metadata: OptionalMetadata | None = None
    """The flavour's name and labels."""
    spec: FlavourSpec | None = None
    """The flavour."""


class Framework(Block):
    default_adapter: Literal["native"] = "native"
    """Agents run on this runtime's own kernel."""


class Bus(Block):
    kind: Literal["inproc"] = "inproc"
    """Members talk within the process."""


class Shared(Block):
    observability_ref: Literal["native"] = "native"
    """Events go where the flavour says."""


class DeploymentSpec(Block):
    runtime_id: Literal["mas-runtime-py"]
    """The runtime."""
    strategy: Literal["local-inproc"]
    """One process. For several, use the `distributed` flavour."""
    framework: Framework | None = None
    """The agent framework."""
    bus: Bus | None = None
    """The message bus."""
    shared: Shared | None = None
    """Shared services."""
    agents: Any = ignored("Members are listed in the MAS.")


class Deployment(Block):
    """Describes the default runtime. The flavour is what changes how an agent runs."""

    apiVersion: Literal["deployment/v1"]
    """The version of the format."""
    kind: Literal["Deployment"]
    """The kind of file."""
    metadata: Metadata
    """The deployment's name and labels."""
    spec: DeploymentSpec
    """The deployment."""
