"""`kind: Agent`."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import ConfigDict

from mas_runtime.core.models import ToolCalling
from mas_runtime.core.tools import ToolEffect
from mas_runtime.spec.format.base import (
    REMOVE_IT,
    Anything,
    Block,
    Count,
    CountOrZero,
    FileReference,
    Metadata,
    NotNegative,
    Positive,
    Text,
    ignored,
)
from mas_runtime.spec.format.governance import BudgetBlock, ControlBlock, GovernanceBlock
from mas_runtime.spec.format.knowledge import KnowledgeBlock
from mas_runtime.spec.format.memory import MemoryBlock, MemorySeedBlock, MemoryType


class ModelBlock(Block):
    id: Text = "main"
    """`main`, or the phase of a pattern that this model serves."""
    model: Text | None = None
    """The model's name, which infra may map to another. By default, or with `any`, infra's default."""
    fallback: list[Text] | None = None
    """Models to try in order, with the same settings, if this one is down, overloaded, out of quota or unknown."""
    temperature: NotNegative | None = None
    """Sent only when set."""
    max_tokens: Count | None = None
    """The longest reply. Sent only when set."""
    context_window: Count | None = None
    """Requests are trimmed to this many tokens."""
    tool_calling: ToolCalling = "auto"
    """`native` uses function calling, and `text` uses Thought/Action/Observation text. `auto` is `native`, unless the
    model is known to lack it."""
    params: Anything | None = None
    """Anything else for the provider, such as `top_p` or `reasoning_effort`."""


class Llm(Block):
    model: Text | None = None
    """The model's name."""
    provider: Text | None = None
    """`mock` answers from the cache. Any other provider is chosen in infra."""
    temperature: NotNegative | None = None
    """Sent only when set."""
    max_tokens: Count | None = None
    """The longest reply."""


class PatternParams(Block):
    model_config = ConfigDict(extra="allow")

    max_steps: Count | None = None
    """Model calls per turn. For `react`, 25 by default."""


class DesignPattern(Block):
    type: Text | None = None
    """A built-in or installed pattern. By default `react`."""
    ref: Text | None = None
    """A pattern of your own, as `FILE.py:FUNCTION` or `MODULE:FUNCTION`."""
    params: PatternParams | None = None
    """The pattern's parameters."""
    config: PatternParams | None = None
    """Another name for `params`."""


class SkillBlock(Block):
    name: Text
    """Finds `skills/NAME/SKILL.md` by proximity."""
    load: Literal["always", "on-demand"] = "always"
    """With `on-demand`, the prompt holds only the description until the model activates the skill."""


class WindowParams(Block):
    max_turns: CountOrZero | None = None
    """Earlier turns to keep. For `sliding-window`, by default between 20 and 39."""
    window_size: CountOrZero | None = None
    """Another name for `max_turns`."""
    max_messages: CountOrZero | None = None
    """Messages of earlier turns to keep, in whole turns."""
    token_budget: Count | None = None
    """Requests are trimmed to this many tokens, oldest first."""
    max_tokens: Count | None = None
    """Another name for `token_budget`."""
    reserve_tokens: CountOrZero = 512
    """The part of the token budget that is left for the reply."""
    summary_threshold: Count = 4000
    """For `summarising`: the tokens of history above which old turns are folded into a summary."""
    keep_turns: CountOrZero = 10
    """For `summarising`: the latest turns, which are never folded."""


WindowType = Literal[
    "sliding-window", "sliding_window", "full-history", "full_history", "stack", "summarising", "summarizing"
]


class ContextManager(Block):
    type: WindowType = "sliding-window"
    """What the model sees of earlier turns. `stack` is `full-history`."""
    params: WindowParams | None = None
    """Its limits."""
    config: WindowParams | None = None
    """Another name for `params`."""
    skills: list[Text | SkillBlock] | None = None
    """More skills, as in `spec.skills`."""
    ref: Any = ignored("Choose a type instead.")
    memory: Any = ignored("Set spec.memory instead.")


class ToolCache(Block):
    ttl_seconds: Positive
    """How long a result is served again for the same arguments."""
    redis_url: Text | None = None
    """Keep results in Redis instead of on this machine. May be `env:VAR`."""


class ToolEntryBlock(Block):
    name: Text | None = None
    """A tool to find by proximity, or `mcp:SERVER[/TOOL]`, or `openapi:SERVER[/GLOB]`."""
    ref: Text | None = None
    """A `NAME.tool.yaml` or `NAME.py` file, relative to the agent."""
    module_path: Text | None = None
    """A Python file or module that holds the tool."""
    class_name: Text | None = None
    """With `module_path`: the tool's class."""
    function: Text | None = None
    """With `module_path`: the tool's function."""
    kind: Literal["python"] = "python"
    """With `module_path`: the kind of implementation."""
    params: Anything | None = None
    """Keywords for the tool's class, or fixed arguments of its function. The model does not see them."""
    effect: ToolEffect | None = None
    """Overrides what the tool says of itself."""
    trusted: bool | None = None
    """For `on_untrusted`: its results cannot hold a stranger's words. By default, most results can."""
    outbound: bool | None = None
    """For `on_untrusted`: it sends its arguments to another system. By default, web tools and servers' tools do."""
    timeout_seconds: Positive | None = None
    """Overrides the tool's time-out."""
    cache: ToolCache | None = None
    """Serve a repeated call from a cache. Not for `write` tools."""
    priority: Any = ignored("Tools are offered in the order listed.")


class PluginBlock(Block):
    name: Text | None = None
    """An installed listener, or `MODULE:CLASS`; with `module_path`, only a label."""
    module_path: Text | None = None
    """A Python file or module."""
    class_name: Text | None = None
    """With `module_path`: a class with an `on_event(event)` method."""
    config: Anything | None = None
    """Keywords for the class."""
    params: Anything | None = None
    """Another name for `config`."""
    priority: int = 100
    """Lower numbers hear of an event first."""
    enabled: bool = True
    """Lets an overlay switch the plugin off."""


class ContextProviderBlock(Block):
    name: Text | None = None
    """The label of its text in the prompt. By default, the function's name."""
    ref: Text
    """A function that takes the user's query and returns text, as `FILE.py:FUNCTION` or `MODULE:FUNCTION`."""
    phases: list[Text] | None = None
    """The phases of the pattern that see its text. By default, all."""
    timeout_seconds: Positive = 10
    """After this, the turn goes on without it, with a warning."""
    trusted: bool = False
    """For `on_untrusted`: its text cannot hold a stranger's words."""
    params: Anything | None = None
    """Further keywords for the function."""


class Switch(Block):
    enabled: bool = True
    """Whether it is on."""


class Execution(Block):
    mocking: Switch | None = None
    """Answer from `artifacts/llm_cache.json`, as the `mock` flavour does."""
    cache: Any = ignored("Replies are cached only with --cache-write.")
    parallel: Any = ignored("Calls run side by side unless their tool's effect is write.")
    live: Any = ignored(REMOVE_IT)
    timeout: Any = ignored("Set spec.budget.max_seconds instead.")


class CommonSpec(Block):
    """What an agent and a team both have."""

    governance: GovernanceBlock | list[Any] | None = None
    """Approval and policies. They also bind everything that this delegates to."""
    budget: BudgetBlock | None = None
    """Limits on one turn, with everything that it delegates."""
    control: ControlBlock | None = None
    """A rate limit and a circuit breaker."""
    infra_refs: list[Text] | None = None
    """Infra files, URLs or `standard:NAME`."""
    execution: Execution | None = None
    """Older switches for offline runs."""
    plugins: list[Text | PluginBlock] | None = None
    """Listeners, which hear of every event."""
    observability: Any = ignored("Set telemetry in the flavour.")
    telemetry: Any = ignored("Set telemetry in the flavour.")
    infra_interceptors: Any = ignored(REMOVE_IT)
    tools_ref: Any = ignored("List the tools under an agent's spec.tools.")
    params: Any = ignored("Manifests have no templating.")


class AgentSpec(CommonSpec):
    description: str
    """What the agent is for, as other agents and its card tell it. It is not part of its own prompt."""
    context: dict[str, str | FileReference | list[str | FileReference]] | None = None
    """The system prompt: these texts or files, in order and unchanged, each after its key in brackets."""
    models: list[ModelBlock] | None = None
    """The main model, and others for single phases of the pattern."""
    llm: Llm | None = None
    """An older way to set the main model. It wins over `models`."""
    design_pattern: Text | DesignPattern | None = None
    """How the agent reasons. By default `react`."""
    context_manager: WindowType | ContextManager | None = None
    """What the model sees of earlier turns. By default, the last 20 to 39."""
    context_providers: list[Text | ContextProviderBlock] | None = None
    """Python functions whose text joins the prompt for each query."""
    tools: list[Text | ToolEntryBlock] | None = None
    """The tools on offer: names found by proximity, `mcp:SERVER[/TOOL]`, `openapi:SERVER[/GLOB]`, or `{ref: FILE}`."""
    tools_remove: list[Text] | None = None
    """An older spelling of `tools: {$op: {remove: [...]}}`."""
    tool_registry: list[Text | ToolEntryBlock] | None = None
    """Tools, or globs of them, that stay out of the prompt until the model finds them with `discover_tools`."""
    max_tool_output_words: Count = 3000
    """A tool's output is cut after this many words, or ten times as many characters."""
    skills: list[Text | SkillBlock] | None = None
    """Markdown that joins the system prompt."""
    memory: MemoryType | MemoryBlock | list[MemoryType | MemoryBlock] | None = None
    """Long-term memory, searched for every query."""
    memory_seed: list[Text | MemorySeedBlock] | None = None
    """Memories to load at the start."""
    knowledge: list[KnowledgeBlock] | None = None
    """Documents that the model searches with `search_knowledge`, and cites."""
    output_schema: Anything | None = None
    """A JSON Schema that the answer must fit, or `{ref: FILE}` for one in a JSON or YAML file."""
    collaboration: Any = ignored("Teams are written as kind: MAS.")
    behavior: Any = ignored(REMOVE_IT)
    assembler: Any = ignored(REMOVE_IT)
    context_sources: Any = ignored("Use context_providers instead.")
    context_policy: Any = ignored(REMOVE_IT)
    system_plugins: Any = ignored(REMOVE_IT)
    working_memory: Any = ignored("Use context_manager, or a team's member_memory.")
    checkpoint: Any = ignored("Every step is journalled; name the session with --session.")


class AgentBlock(Block):
    """One agent: what it does, not where or how it runs."""

    apiVersion: Literal["mas/v1"]
    """The version of the format."""
    kind: Literal["Agent"]
    """The kind of file."""
    metadata: Metadata
    """The agent's name and labels."""
    spec: AgentSpec
    """The agent."""
