"""ReWOO: one model call plans every tool call, they run with no model in between, and one more call answers."""

from __future__ import annotations

import json
from functools import partial

from mas_runtime.core.messages import Json
from mas_runtime.kernel.context import Context, Outcome, follow_only
from mas_runtime.patterns.prompting import ask_and_parse, quote_result, with_prompt
from mas_runtime.patterns.rewoo_plan import PlanStep, parse_plan, resolve_arguments


async def rewoo(ctx: Context, task: str, max_plan_steps: int = 10, max_concurrency: int = 8) -> str:
    schemas = {tool["name"]: tool["parameters"] for tool in ctx.tools}
    plan: list[PlanStep] = []
    if schemas:
        question = with_prompt(
            ctx, "rewoo-plan", task, tools="\n".join(map(_describe_tool, ctx.tools)), most=max_plan_steps
        )
        plan = await ask_and_parse(
            ctx, "plan", question, partial(parse_plan, schemas=schemas, most=max_plan_steps), phase="plan"
        )
        ctx.note("plan", steps=[_step_text(step) for step in plan])
    outcomes: dict[int, Outcome] = {}
    branches: dict[int, Context] = {}

    async def run(step: PlanStep, branch: Context) -> Outcome:
        branches[step.number] = branch
        follow_only(branch, [branches[number] for number in step.needs])
        if failed := [number for number in step.needs if not outcomes[number].ok]:
            return Outcome(False, f"Not run, because #E{failed[0]} failed.")
        in_doubt = [each.number for each in plan if _is_write_in_doubt(ctx, each, outcomes.get(each.number))]
        if in_doubt and ctx.writes(step.tool):
            return Outcome(False, f"Not run, because it had to follow #E{in_doubt[0]}, which may not be done.")
        try:
            arguments = resolve_arguments(
                step, schemas[step.tool], {number: outcomes[number].text for number in step.needs}
            )
        except LookupError as error:
            return Outcome(False, f"Not run, because {error}.")
        return await branch.tool(step.tool, arguments)

    for wave in _waves(ctx, plan):
        done = await ctx.gather(*(partial(run, step) for step in wave), limit=max_concurrency)
        outcomes |= {step.number: outcome for step, outcome in zip(wave, done, strict=True)}
    results = "\n\n".join(f"{_step_text(step)}\n{quote_result(outcomes[step.number].text)}" for step in plan)
    messages = with_prompt(ctx, "rewoo-solve", task, results=results) if plan else ctx.conversation(task)
    return (await ctx.llm(messages, phase="solve", answer=True)).text


def _is_write_in_doubt(ctx: Context, step: PlanStep, outcome: Outcome | None) -> bool:
    return outcome is not None and outcome.timed_out and ctx.writes(step.tool)


def _waves(ctx: Context, plan: list[PlanStep]) -> list[list[PlanStep]]:
    """Groups the steps that can run in parallel. A write runs alone, after all earlier steps and before later ones."""
    waves: list[list[PlanStep]] = []
    wave_of: dict[int, int] = {}
    after_writes = 0
    for step in plan:
        at = max([after_writes, *(wave_of[number] + 1 for number in step.needs)])
        if ctx.writes(step.tool):
            at, after_writes = len(waves), len(waves) + 1
        if at == len(waves):
            waves.append([])
        waves[at].append(step)
        wave_of[step.number] = at
    return waves


def _describe_tool(tool: Json) -> str:
    """An example call for the planner to copy, followed by whatever else the tool's schema says."""
    schema = tool["parameters"]
    parameters, required = schema.get("properties") or {}, schema.get("required") or ()
    form = ", ".join(f'"{name}": ...' for name in parameters if name in required)
    lines = [f"- {tool['name']}({{{form}}}): {' '.join(tool['description'].split())}"]
    for name, details in parameters.items():
        if name not in required or details != {"type": "string"}:
            lines.append(
                f"  {name}{'' if name in required else ' (optional)'}: {json.dumps(details, ensure_ascii=False)}"
            )
    if "$defs" in schema:
        lines.append(f"  $defs: {json.dumps(schema['$defs'], ensure_ascii=False)}")
    return "\n".join(lines)


def _step_text(step: PlanStep) -> str:
    return f"#E{step.number} = {step.tool}({json.dumps(step.arguments, ensure_ascii=False)})"
