"""Draft, critique and revise, with no tools."""

from __future__ import annotations

from mas_runtime.kernel.context import Context
from mas_runtime.patterns.reflexion import revise_until_accepted


async def reflection(ctx: Context, task: str, critique_turns: int = 2, draft: str = "model") -> str:
    return await revise_until_accepted(ctx, task, critique_turns, draft, prompts="reflection", use_tools=False)
