"""The parameters of the built-in patterns."""

from __future__ import annotations

from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import ConfigDict, Field

from mas_runtime.spec.format.base import Block, Count, CountOrZero, FileReference, NotNegative, Text, ignored, matching

Name = Annotated[str, matching(r"^[A-Za-z_][A-Za-z0-9_]*$", "letters, digits and `_`, starting with a letter")]
RouteName = Annotated[
    str, matching(r"^[A-Za-z][A-Za-z0-9_-]*$", "letters, digits, `_` and `-`, starting with a letter")
]
Nested = Literal[
    "react",
    "single_pass",
    "cot",
    "plan_execute",
    "reflexion",
    "reflection",
    "rewoo",
    "orchestrator",
    "tree_search",
    "router_evaluator_reflector",
    "vote",
    "verify",
]


def _phases(*names: str) -> ConfigDict:
    return ConfigDict(json_schema_extra={"patternProperties": {"^x-": {}}, "x-phases": list(names)})


def _steps(default: int) -> Any:
    return Field(default, description="Model calls per turn, in all phases. The default grows to fit the other params.")


def _same_as(key: str) -> Any:
    return Field(None, description=f"Another name for `{key}`.", json_schema_extra={"x-same-as": key})


class Params(Block):
    max_steps: Count = 25
    """Model calls per turn."""
    max_cot_pass: Any = ignored("For a second pass over the answer, use `type: reflection`.")
    parallel: Any = ignored("The calls in one reply run side by side, except those of write tools.")


class React(Params):
    """Ask the model, run its tool calls, and repeat until it answers."""

    model_config = _phases("think")
    on_parse_error: Literal["raise", "retry"] = "retry"
    """With text tool calling: what to do about a reply that cannot be read."""
    stop_guard: bool = True
    """With text tool calling: send back a reply that stops before it has answered."""


class SinglePass(Params):
    """One model call, with no tools."""

    model_config = _phases("answer")


class Cot(Params):
    """Reason step by step, with tools, and give only the conclusion."""

    model_config = _phases("think")
    show_reasoning: bool = False
    """Keep the reasoning in the answer."""


class PlanExecute(Params):
    """Write a plan, carry out its steps in order with tools, and answer from their results."""

    model_config = _phases("plan", "execute", "answer")
    max_steps: Count = _steps(30)
    max_plan_steps: Count = 6
    """The longest plan."""
    max_iterations: Count = 4
    """Model calls for one step. The last of them gets no tools."""


class Reflection(Params):
    """Draft, critique and revise, with no tools."""

    model_config = _phases("draft", "critique", "revise")
    max_steps: Count = _steps(25)
    critique_turns: Count = 2
    """The most rounds of critique and revision."""
    draft: Literal["model", "message"] = "model"
    """Who writes the first draft. With `message`, it is what follows `Draft:` in the message, or else all of it."""
    rounds: Count | None = _same_as("critique_turns")


class Reflexion(Reflection):
    """Act with tools, critique the answer against their results, and revise it with tools."""


class Rewoo(Params):
    """Plan every tool call at once, run them with no model in between, and answer."""

    model_config = _phases("plan", "solve")
    max_plan_steps: Count = 10
    """The longest plan."""
    max_concurrency: Count = 8
    """Tool calls that run at once."""


class Orchestrator(Params):
    """Split the task, give each part to a worker with tools, and join their answers."""

    model_config = _phases("plan", "worker", "answer")
    max_steps: Count = _steps(40)
    max_subtasks: Count = 6
    """The most parts."""
    subtasks: Annotated[list[Text], Field(min_length=1)] | Literal["message"] | None = None
    """The parts, or `message` to take them from a list in the message. By default, the model plans them."""
    max_workers: Count = 4
    """Workers that run at once."""
    max_iterations: Count = 5
    """Model calls for one worker. The last of them gets no tools."""


class Sampling(Params):
    temperature: NotNegative | None = None
    """For the calls that should differ from each other. By default, the model's own."""
    max_concurrency: Count = 5
    """Model calls that run at once."""


class TreeSearch(Sampling):
    """Beam search over lines of reasoning."""

    model_config = _phases("expand", "score", "answer")
    max_steps: Count = _steps(50)
    branching: Count = 3
    """Next steps that are tried for each line."""
    width: Count = 2
    """Lines that are kept at each depth."""
    depth: Count = 3
    """The most steps in a line."""
    use_tools: bool = False
    """Let every step call tools, also in lines that are then dropped."""
    branching_factor: Count | None = _same_as("branching")
    breadth: Count | None = _same_as("branching")
    beam_width: Count | None = _same_as("width")
    max_depth: Count | None = _same_as("depth")


class RouterEvaluatorReflector(Params):
    """A router acts, an evaluator judges each move, and a reflector changes course when it is stuck."""

    model_config = _phases("planner", "router", "evaluator", "reflector", "answer")
    max_steps: Count = _steps(30)
    plan: bool = False
    """Start with a planner."""
    max_iterations: Count = 8
    """The router's moves, after which the agent answers with what it has."""
    max_reflections: CountOrZero = 2
    """Changes of course, after which the agent answers with what it has."""


class AutoRule(Block):
    keywords: Annotated[list[Text], Field(min_length=1)]
    """Words or phrases, any of which in the message picks the pattern."""
    pattern: Nested
    """The pattern, with its default params."""


class Auto(Params):
    """Choose a pattern for each message: by rules, or else by asking a model."""

    model_config = _phases("choose")
    max_steps: Count = 55
    """Model calls per turn, those of the chosen pattern included."""
    choices: Annotated[list[Nested], Field(min_length=1)] | None = None
    """By default react, reflexion, rewoo, orchestrator and tree_search. The first is taken if the model names none."""
    rules: list[AutoRule] | None = None
    """Tried in order, ahead of the built-in rules."""
    built_in_rules: bool = True
    """Settle greetings, sums, short questions, comparisons and fact checks with no model call."""


class ChainStep(Block):
    name: Name
    """Later prompts get this step's output as `{name}`. It is also the step's phase."""
    prompt: Text | FileReference
    """`{task}` is the user's message. Write `{{word}}` for braces that should stay."""
    use_tools: bool = False
    """Let this step call tools."""
    transform: Literal["first_line", "last_line", "list", "json"] | None = None
    """Keep only this part of the reply. `list` gives its entries or lines as a JSON array."""


class Chain(Params):
    """Fixed steps, each of which can use the output of earlier ones. The last one's output is the answer."""

    model_config = _phases()
    max_steps: Count = _steps(25)
    steps: Annotated[list[ChainStep], Field(min_length=1)]
    """A list of steps, each with a `name` and a `prompt`."""


class Way(Block):
    name: RouteName
    """What the model calls this route. Without `pattern`, it is also the route's phase."""
    description: Text
    """Which messages belong here."""
    keywords: list[Text] | None = None
    """Words or phrases, any of which in the message picks this route with no model call."""
    instructions: Text | FileReference | None = None
    """How to answer on this route."""
    pattern: Nested | None = None
    """The pattern that answers, with its default params. By default, ReAct."""


class RouteBlock(Params):
    """Classify the message, and answer it as its route says."""

    model_config = _phases("choose")
    max_steps: Count = 55
    """Model calls per turn, those of the chosen route included."""
    routes: Annotated[list[Way], Field(min_length=1)]
    """A list of routes, each with a `name` and a `description`."""
    default: Text | None = None
    """The route to take if the model names none. Without it, the run fails."""


class Sections(Params):
    """Do the same for each of several items, side by side."""

    model_config = _phases("section", "answer")
    max_steps: Count = _steps(85)
    items: Annotated[list[Text], Field(min_length=1)] | None = None
    """By default, the list entries, paragraphs or lines of the message."""
    prompt: Text | FileReference | None = None
    """What to do for each `{item}`. `{task}` is the message, less any items that came from it."""
    combine: Text | FileReference | None = None
    """A last prompt over the `{results}` and the `{task}`. Without it, the results are the answer, in order."""
    max_items: Count = 20
    """A message with more items is refused."""
    max_concurrency: Count = 5
    """Items that are worked on at once."""
    max_iterations: Count = 4
    """Model calls for one item. The last of them gets no tools."""


class Vote(Sampling):
    """Answer several times, and take the most frequent answer."""

    model_config = _phases("vote")
    max_steps: Count = _steps(25)
    votes: Count = 5
    """How many answers."""
    use_tools: bool = False
    """Let every voter call tools, so that each call may be made once for each vote."""
    show_distribution: bool = False
    """Add the count of each answer below the winner."""
    num_votes: Count | None = _same_as("votes")


class Verify(Sampling):
    """Gather evidence on a claim with the tools, if there are any, and vote on whether it is true."""

    model_config = _phases("research", "vote")
    max_steps: Count = _steps(25)
    votes: Count = 3
    """How many verdicts."""
    max_iterations: Count = 5
    """Model calls for gathering evidence. The last of them gets no tools."""
    answer_format: Literal["text", "json"] = "text"
    """`json` answers with the `verdict`, a `confidence` from 0 to 1, the votes' `distribution` and a `reason`."""
    num_votes: Count | None = _same_as("votes")


class BuiltIn(NamedTuple):
    """A built-in pattern's params model, aliases and prompts."""

    params: type[Block]
    aliases: tuple[str, ...] = ()
    prompts: tuple[str, ...] = ()
    """Globs of the prompts that it uses, besides those whose names start with its own."""


_SHARED = ("react-*", "patterns-*")
_ANY_NESTED = (*_SHARED, *(f"{name}*" for name in get_args(Nested)))

PATTERNS = {
    "react": BuiltIn(React, aliases=("analyst", "planner")),
    "single_pass": BuiltIn(SinglePass, aliases=("linear",)),
    "cot": BuiltIn(Cot, ("chain_of_thought", "cot_native"), _SHARED),
    "plan_execute": BuiltIn(PlanExecute, ("plan_and_execute",), _SHARED),
    "reflexion": BuiltIn(Reflexion, (), _SHARED),
    "reflection": BuiltIn(Reflection, ("introspection",), _SHARED),
    "rewoo": BuiltIn(Rewoo, (), _SHARED),
    "orchestrator": BuiltIn(Orchestrator, (), _SHARED),
    "tree_search": BuiltIn(TreeSearch, ("tree_of_thoughts", "tot"), _SHARED),
    "router_evaluator_reflector": BuiltIn(RouterEvaluatorReflector, (), _SHARED),
    "auto": BuiltIn(Auto, (), _ANY_NESTED),
    "chain": BuiltIn(Chain, (), _SHARED),
    "route": BuiltIn(RouteBlock, (), _ANY_NESTED),
    "sections": BuiltIn(Sections, (), _SHARED),
    "vote": BuiltIn(Vote, (), _SHARED),
    "verify": BuiltIn(Verify, (), _SHARED),
}
