"""Split the task, give each part to a worker, and join their answers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from mas_runtime.core.errors import StoppedError
from mas_runtime.kernel.context import Context
from mas_runtime.patterns.parsing import list_entries, parse_list
from mas_runtime.patterns.prompting import ask_and_parse, tool_names, with_prompt
from mas_runtime.patterns.workers import numbered_results, run_workers


async def orchestrator(
    ctx: Context,
    task: str,
    max_subtasks: int = 6,
    max_workers: int = 4,
    max_iterations: int = 5,
    subtasks: Sequence[str] = (),
) -> str:
    if subtasks == "message":
        subtasks = list_entries(task)[0]
        if len(subtasks) > max_subtasks:
            raise StoppedError(
                f"{ctx.agent} was stopped by max_subtasks: the message lists {len(subtasks)} parts, and the limit is "
                f"{max_subtasks}. Send fewer, or raise design_pattern.params.max_subtasks."
            )
    if not subtasks:
        question = with_prompt(ctx, "orchestrator-plan", task, most=max_subtasks, tools=tool_names(ctx))
        subtasks = await ask_and_parse(
            ctx, "list of subtasks", question, partial(parse_list, most=max_subtasks), phase="plan"
        )
    subtasks = list(dict.fromkeys(subtasks))
    ctx.note("plan", subtasks=subtasks)
    conversations = [with_prompt(ctx, "orchestrator-worker", task, subtask=subtask) for subtask in subtasks]
    results = await run_workers(ctx, conversations, phase="worker", at_once=max_workers, max_iterations=max_iterations)
    messages = with_prompt(ctx, "orchestrator-answer", task, results=numbered_results(subtasks, results))
    return (await ctx.llm(messages, phase="answer", answer=True)).text
