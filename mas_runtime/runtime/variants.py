"""Variants of a served agent: a caller may choose another pattern, another model or fewer steps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import get_args

from mas_runtime.compiler.patterns import pattern_name
from mas_runtime.compiler.planning import Compiled, compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.core.errors import ManifestError, SetupError
from mas_runtime.core.problems import suggest
from mas_runtime.engines.resources import check_prices
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.spec.endpoint import DEFAULT_MODEL
from mas_runtime.spec.plan import AgentPlan, Plan

_MAX_CACHED = 64


@dataclass(frozen=True, slots=True)
class Choice:
    """What a caller asks to change. None keeps the manifest's setting."""

    pattern: str | None = None
    model: str | None = None
    max_steps: int | None = None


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
        """Raises SetupError if the choice names a pattern or a model that is not allowed."""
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
        return plan

    def _with_pattern(self, name: str) -> Plan:
        # From the files as they were read at the start, whatever has been edited since.
        return compile_manifest(replace(self._request, pattern=name), self._files).plan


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
