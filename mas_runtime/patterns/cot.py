"""Chain of thought: the model reasons in writing before it answers, and the user gets the conclusion."""

from __future__ import annotations

from mas_runtime.kernel.context import Context
from mas_runtime.patterns.parsing import split_final
from mas_runtime.patterns.prompting import with_prompt
from mas_runtime.patterns.react import act


async def cot(ctx: Context, task: str, show_reasoning: bool = False) -> str:
    reply = await act(ctx, with_prompt(ctx, "cot", task), phase="think")
    reasoning, answer = split_final(reply.text)
    if answer is None:  # The text protocol has already split the reasoning from the answer.
        reasoning, answer = reply.reasoning, reply.text
    ctx.note("think", reasoning=reasoning)
    return f"{reasoning}\n\n{answer}" if show_reasoning and reasoning else answer
