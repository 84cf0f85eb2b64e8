"""A caller of `serve` may choose a pattern, a model or fewer steps. The workers of the served Plan run that too."""

from __future__ import annotations

from dataclasses import asdict, replace

from mas_runtime.compiler.code import registered_code
from mas_runtime.core.entry_points import entry_points
from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.engines.resources import load_patterns
from mas_runtime.kernel.turn import Program
from mas_runtime.spec.plan import ModelChoice, Pattern, Plan
from mas_runtime.spec.resources import Code


def choices_in(plan: Plan) -> Json:
    return {
        key: {name: asdict(agent)[name] for name in ("pattern", "models", "prompts")}
        for key, agent in plan.agents.items()
        if not agent.is_team
    }


def with_choices(program: Program, choices: Json) -> Program:
    """Tools, governance and budgets stay the worker's, and so does the say in what code it imports."""
    agents = dict(program.plan.agents)
    for key, chosen in choices.items():
        own, pattern = agents[key].pattern, chosen["pattern"]
        code = own.code if pattern["name"] == own.name else _installed(pattern["name"], Code(**pattern["code"]))
        agents[key] = replace(
            agents[key],
            pattern=Pattern(pattern["name"], code, pattern["params"], min(own.max_steps, pattern["max_steps"])),
            models={name: ModelChoice(**fields) for name, fields in chosen["models"].items()},
            prompts=chosen["prompts"],
        )
    plan = replace(program.plan, agents=agents)
    others = {
        key: agent for key, agent in agents.items() if agent.pattern.code != program.plan.agents[key].pattern.code
    }
    return Program(plan, {**program.patterns, **load_patterns(replace(plan, agents=others))}, program.toolsets)


def _installed(name: str, code: Code) -> Code:
    if code not in map(registered_code, entry_points("patterns").values()):
        raise SetupError(f"the worker has no pattern '{name}'. Install the package that registers it there, too.")
    return code
