"""`kind: MAS`."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field

from mas_runtime.spec.format.agent import AgentSpec, CommonSpec, ModelBlock
from mas_runtime.spec.format.base import (
    REMOVE_IT,
    Block,
    Count,
    CountOrZero,
    Metadata,
    Positive,
    Text,
    VariableName,
    ignored,
    matching,
)

MemberId = Annotated[str, matching(r"^[A-Za-z0-9_-]{1,52}$", "up to 52 letters, digits, `_` and `-`")]


class Member(Block):
    id: MemberId | None = None
    """The member's name in the team. For an inline Agent, its `metadata.name` by default."""
    ref: Text | None = None
    """An Agent or another MAS, relative to this file."""
    url: Text | None = None
    """An A2A agent. May be `env:VAR`."""
    api_key_env: VariableName | None = None
    """With `url`: the variable that holds its bearer token."""
    timeout_seconds: Positive = 300
    """With `url`: how long a task may take."""
    trusted: bool = False
    """For a remote member and `on_untrusted`: its answers cannot hold a stranger's words."""
    outbound: bool = True
    """For a remote member and `on_untrusted`: with `false`, giving it a task is as free as a local delegation."""
    description: str | None = None
    """What the others are told that it is for. By default, its own description."""
    apiVersion: Literal["mas/v1"] | None = None
    """For an inline Agent."""
    kind: Literal["Agent"] | None = None
    """For an inline Agent."""
    metadata: Metadata | None = None
    """For an inline Agent."""
    spec: AgentSpec | None = None
    """An inline Agent."""


class Agency(Block):
    agents: list[Member]
    """The members."""


class WorkflowNode(Block):
    id: Text
    """A member's id, or with `agent` a name for this step."""
    agent: Text | None = None
    """The member that does this step, if `id` is not one."""
    delegates_to: list[Text] | None = None
    """The members that it may delegate to, or in a `peer` team hand off to."""
    description: str | None = None
    """What the others are told that it is for."""
    role: Any = ignored("Give the member a spec.context.role.")
    dispatch: Any = ignored("Delegations in one reply always run side by side.")
    config: Any = ignored(REMOVE_IT)


class Edge(Block):
    source: Text = Field(alias="from")
    """The node whose answer is passed on."""
    to: Text | list[Text]
    """The nodes that get it."""


class Workflow(Block):
    type: Literal["dynamic", "sequential", "peer", "single"] = "dynamic"
    """`dynamic` delegates through tools, `sequential` follows `edges`, `peer` hands off, and `single` is one member."""
    entry: Text | None = None
    """The member that gets the user's message. By default, the first."""
    nodes: list[WorkflowNode] | None = None
    """Who may turn to whom. With none, the entry may delegate to all, and peers may hand off to all."""
    edges: list[Edge] | None = None
    """For `sequential`: any graph without a cycle."""
    max_rounds: Any = ignored("Set spec.budget instead.")
    dispatch: Any = ignored("Delegations in one reply always run side by side.")
    plugin: Any = ignored(REMOVE_IT)


class MemberMemoryBlock(Block):
    working_max_entries: Count = 10
    """The latest entries that a member keeps. Older ones move to its long-term memory."""
    long_term_max_entries: CountOrZero = 50
    """The older entries that it keeps."""
    context_limit: CountOrZero = 5
    """The entries that are put ahead of its task."""


class Intent(Block):
    summary: str | None = None
    """What the team is for."""


class TeamSpec(CommonSpec):
    description: str | None = None
    """What the team is for, as other agents and its card tell it."""
    agency: Agency | None = None
    """The members."""
    agents: list[Member] | None = None
    """Another place for `agency.agents`."""
    workflow: Workflow | None = None
    """How the members work together."""
    models: list[ModelBlock] | None = None
    """The models of members that name none."""
    shared_memory: bool = False
    """Gives every member `shared_write` and `shared_read`."""
    member_memory: bool | MemberMemoryBlock = False
    """Lets each member remember what it was told and what it answered, for the length of the session."""
    intent: Intent | None = None
    """Another place for the description."""
    transport: Any = ignored("Give a remote member a url.")
    framework: Any = ignored(REMOVE_IT)
    memory_stores: Any = ignored("Set spec.memory in a member.")
    middleware: Any = ignored(REMOVE_IT)


class TeamMetadata(Metadata):
    default_flavour: Text | None = None
    """The flavour, when neither a flag nor the workspace names one."""


class Team(Block):
    """Several agents, and how they work together."""

    apiVersion: Literal["mas/v1"]
    """The version of the format."""
    kind: Literal["MAS"]
    """The kind of file."""
    metadata: TeamMetadata
    """The team's name and labels."""
    intent: Intent | None = None
    """What the team is for."""
    spec: TeamSpec
    """The team."""
