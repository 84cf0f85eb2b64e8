"""Reflexion: act, critique the answer against the tools' results, and revise it with tools."""

from __future__ import annotations

import re

from mas_runtime.core.messages import assistant, user
from mas_runtime.kernel.context import Context
from mas_runtime.patterns.prompting import ask_for_verdict, tool_results, with_prompt
from mas_runtime.patterns.react import respond


async def reflexion(ctx: Context, task: str, critique_turns: int = 2, draft: str = "model") -> str:
    return await revise_until_accepted(ctx, task, critique_turns, draft, prompts="reflexion", use_tools=True)


async def revise_until_accepted(
    ctx: Context, task: str, rounds: int, drafted_by: str, *, prompts: str, use_tools: bool
) -> str:
    """Drafts, critiques and revises. A revision continues the draft's conversation, so it sees the earlier calls."""
    task, draft = _split_off_draft(task) if drafted_by == "message" else (task, "")
    messages = ctx.conversation(task)
    start = len(messages)
    draft = draft or await respond(ctx, messages, use_tools=use_tools, phase="draft")
    for number in range(1, rounds + 1):
        ctx.fall_back_on(draft)
        question = with_prompt(
            ctx, f"{prompts}-critique", task, answer=draft, evidence=tool_results(ctx, messages[start:])
        )
        verdict, critique = await ask_for_verdict(ctx, question, ("ACCEPT", "REVISE"), phase="critique")
        ctx.note("critique", round=number, verdict=verdict)
        if verdict == "ACCEPT":
            break
        messages += [assistant(draft or "-"), user(ctx.prompt(f"{prompts}-revise", task=task, critique=critique))]
        draft = await respond(ctx, messages, use_tools=use_tools, phase="revise", answer=number == rounds)
    return draft


def _split_off_draft(message: str) -> tuple[str, str]:
    """The task, and the draft that follows a `Draft:` at the start of a line. With no such label, all is the draft."""
    *before, draft = re.split(r"^[ \t]*draft:", message, maxsplit=1, flags=re.I | re.M)
    return "".join(before).strip() or "Write this text as correctly and clearly as you can.", draft.strip()
