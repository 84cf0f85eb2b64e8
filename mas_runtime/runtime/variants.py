"""Variants of a served agent: a caller may choose another pattern, another model, fewer steps or an output schema."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import get_args

from mas_runtime.compiler.agents import unresolved_references
from mas_runtime.compiler.patterns import pattern_name
from mas_runtime.compiler.planning import Compiled, compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.core.errors import ManifestError, SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import suggest
from mas_runtime.engines.resources import check_prices
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.spec.endpoint import DEFAULT_MODEL
from mas_runtime.spec.plan import AgentPlan, Plan

_MAX_CACHED = 64
ANY_OBJECT = {"type": "object"}
"""An output schema that asks only for JSON, and so leaves the manifest's own schema in force."""


@dataclass(frozen=True, slots=True)
class Choice:
    """What a caller asks to change. None keeps the manifest's setting."""

    pattern: str | None = None
    model: str | None = None
    max_steps: int | None = None
    output_schema: str | None = None
    """As JSON text, since a choice is used as a key."""


class Variants:
    """Gives a Runtime for each allowed `Choice`.

    Tools, governance, budgets and the upper limit on steps always come from the base, so no choice can lift them.
    In a team, a choice applies to every member that calls a model.
    """

    def __init__(
        self, base: Runtime, request: Request, compiled: Compiled, patterns: list[str], more_models: list[str]
    ) -> None:
        """With no `patterns`, the choice is among the built-in ones that need no params."""
        self.base, self._request, self._files = base, request, compiled.compilation.files
        self._agents = {key: agent for key, agent in base.plan.agents.items() if not agent.is_team}
        own = [agent.pattern.name for agent in self._agents.values()]
        offered = [*own, *(map(pattern_name, patterns) if patterns else _patterns_without_params())]
        named = [name for agent in self._agents.values() for name in _models_named_for(agent)]
        self.patterns = list(dict.fromkeys(offered)) if own else []
        self.models = list(dict.fromkeys([*named, *more_models])) if own else []
        self._runtimes: dict[Choice, Runtime] = {Choice(): base}
        for name in patterns:
            self._with_pattern(name)

    def runtime_for(self, choice: Choice) -> Runtime:
        """Raises SetupError if the choice names a pattern or a model that is not allowed, or a bad schema."""
        if choice not in self._runtimes:
            runtime = self.base.with_plan(self._plan_for(choice))
            if len(self._runtimes) >= _MAX_CACHED:
                self._runtimes = {Choice(): self.base}
            self._runtimes[choice] = runtime
        return self._runtimes[choice]

    def _plan_for(self, choice: Choice) -> Plan:
        pattern, agents = choice.pattern and pattern_name(choice.pattern), dict(self._agents)
        for what, name, offered in (("pattern", pattern, self.patterns), ("model", choice.model, self.models)):
            if name is not None and name not in offered:
                remedy = f"{suggest(name, offered)} `serve --allow-{what}` adds one.".strip()
                raise SetupError(f"the {what} {name[:80]!r} is not on offer. {remedy}")
        if pattern and any(agent.pattern.name != pattern for agent in agents.values()):
            try:
                theirs = self._with_pattern(pattern).agents
            except ManifestError as error:
                cause = next(each.message for each in error.problems if each.severity == "error")
                raise SetupError(f"the pattern '{pattern}' does not fit this agent: {cause}") from None
            for key, agent in agents.items():
                if agent.pattern.name != pattern:
                    limited = replace(theirs[key].pattern, max_steps=agent.pattern.max_steps)
                    agents[key] = replace(agent, pattern=limited, prompts=theirs[key].prompts)
        changed = {key: _with_model_and_steps(agent, choice) for key, agent in agents.items()}
        plan = replace(self.base.plan, agents=self.base.plan.agents | changed)
        if choice.model:
            check_prices(plan, self.base.variables.env)
        return with_output_schema(plan, json.loads(choice.output_schema)) if choice.output_schema else plan

    def _with_pattern(self, name: str) -> Plan:
        # From the files as they were read at the start, whatever has been edited since.
        return compile_manifest(replace(self._request, pattern=name), self._files).plan


def with_output_schema(plan: Plan, schema: Json) -> Plan:
    """The Plan with `schema` as the `output_schema` of each agent that may write the answer. Raises SetupError."""
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise SetupError(f"the output schema is not valid at {error.json_path}: {error.message[:300]}.") from None
    for target in unresolved_references(schema):
        raise SetupError(f"the output schema refers to {target[:80]!r}, which is not in it. Put that part under $defs.")
    agents, pending, seen = dict(plan.agents), [plan.entry], set()
    while pending:
        seen.add(key := pending.pop())
        agent = agents[key]
        if agent.is_team:
            pending.append(_answering_member(agent))
            continue
        if schema != ANY_OBJECT or agent.output_schema is None:
            agents[key] = replace(agent, output_schema=schema)
        pending += [peer.key for peer in agent.peers if peer.takes_over and peer.key not in seen]
    return replace(plan, agents=agents)


def _answering_member(team: AgentPlan) -> str:
    """The key of a team's entry member, or of the member that runs its last step."""
    params = team.pattern.params
    steps = params.get("steps", ())
    needed = {name for step in steps for name in step["after"]}
    last = [step["member"] for step in steps if step["id"] not in needed] or [params.get("entry")]
    if team.remote or len(last) > 1:
        cause = "is a remote agent" if team.remote else "joins the answers of several last steps"
        raise SetupError(f"'{team.name}' {cause}, so it cannot be given an output schema. Ask without one.")
    return next(peer.key for peer in team.peers if peer.id == last[0])


def main_model(agent: AgentPlan) -> str:
    return agent.models["main"].name or agent.endpoint.default_model


def _with_model_and_steps(agent: AgentPlan, choice: Choice) -> AgentPlan:
    if choice.max_steps and choice.max_steps < agent.pattern.max_steps:
        agent = replace(agent, pattern=replace(agent.pattern, max_steps=choice.max_steps))
    if choice.model and choice.model != main_model(agent):
        main = agent.models["main"].name
        moved = {key: replace(each, name=choice.model) for key, each in agent.models.items() if each.name == main}
        agent = replace(agent, models=agent.models | moved)
    return agent


def _models_named_for(agent: AgentPlan) -> list[str]:
    endpoint = agent.endpoint
    default = [] if endpoint.default_model == DEFAULT_MODEL else [endpoint.default_model]
    own = [each.name or endpoint.default_model for each in agent.models.values()]
    return [main_model(agent), *own, *default, *endpoint.mappings, *endpoint.prices]


def _patterns_without_params() -> list[str]:
    from mas_runtime.spec.format.patterns import Nested

    return ["auto", *get_args(Nested)]
