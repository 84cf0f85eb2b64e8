"""Sends a variant's choices (pattern, model, steps, schema) to the workers of the base Plan, and applies them there."""

from __future__ import annotations

from dataclasses import asdict, replace

from mas_runtime.compiler.code import registered_code
from mas_runtime.core.entry_points import entry_points
from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.engines.resources import load_patterns
from mas_runtime.kernel.turn import LoadedPlan
from mas_runtime.spec.code import Code
from mas_runtime.spec.plan import ModelChoice, Pattern, Plan

CHOSEN = ("pattern", "models", "prompts", "output_schema")


def choices_in(plan: Plan) -> Json:
    return {
        key: {name: asdict(agent)[name] for name in CHOSEN} for key, agent in plan.agents.items() if not agent.is_team
    }


def patterns_in(plan: Plan) -> Json:
    """Each agent's pattern without its params, as `can_run_patterns` takes them."""
    patterns = {key: agent.pattern for key, agent in plan.agents.items() if not agent.is_team}
    return {key: asdict(replace(pattern, params={})) for key, pattern in patterns.items()}


def can_run_patterns(plan: Plan, patterns: Json) -> bool:
    """Whether a worker of `plan` has the code of each pattern, and allows as many steps."""

    def can_run(own: Pattern, name: str, code: Code, max_steps: int) -> bool:
        return max_steps <= own.max_steps and (code == own.code if name == own.name else _is_installed(code))

    return all(
        can_run(plan.agents[key].pattern, each["name"], Code(**each["code"]), each["max_steps"])
        for key, each in patterns.items()
    )


def with_choices(program: LoadedPlan, choices: Json) -> LoadedPlan:
    """Applies the choices. The worker keeps its tools, governance and budgets, and imports only installed patterns."""
    agents = dict(program.plan.agents)
    for key, chosen in choices.items():
        own, pattern = agents[key].pattern, chosen["pattern"]
        code = own.code if pattern["name"] == own.name else _installed(pattern["name"], Code(**pattern["code"]))
        agents[key] = replace(
            agents[key],
            pattern=Pattern(pattern["name"], code, pattern["params"], min(own.max_steps, pattern["max_steps"])),
            models={name: ModelChoice(**fields) for name, fields in chosen["models"].items()},
            prompts=chosen["prompts"],
            output_schema=chosen.get("output_schema", agents[key].output_schema),
        )
    plan = replace(program.plan, agents=agents)
    others = {
        key: agent for key, agent in agents.items() if agent.pattern.code != program.plan.agents[key].pattern.code
    }
    return LoadedPlan(plan, {**program.patterns, **load_patterns(replace(plan, agents=others))}, program.toolsets)


def _is_installed(code: Code) -> bool:
    return code in map(registered_code, entry_points("patterns").values())


def _installed(name: str, code: Code) -> Code:
    if not _is_installed(code):
        raise SetupError(f"the worker has no pattern '{name}'. Install the package that registers it there, too.")
    return code
