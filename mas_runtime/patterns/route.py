"""Classify the message, by keywords or else by asking a model, and answer it as its route says."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from mas_runtime.core.messages import Json
from mas_runtime.kernel.context import Context
from mas_runtime.patterns.nested import NESTED
from mas_runtime.patterns.parsing import mentions, parse_choice
from mas_runtime.patterns.prompting import ask_and_parse, with_prompt
from mas_runtime.patterns.react import act


async def route(ctx: Context, task: str, routes: Sequence[Json], default: str | None = None) -> str:
    by_name = {way["name"]: way for way in routes}
    choice, by = next((way["name"] for way in routes if mentions(task, way.get("keywords", ()))), ""), "rule"
    if not choice:
        listing = "\n".join(f"{name}: {way['description']}" for name, way in by_name.items())
        question, read = (
            with_prompt(ctx, "route-choose", task, routes=listing),
            partial(parse_choice, options=list(by_name)),
        )
        choice = await ask_and_parse(ctx, "route", question, read, phase="choose", fallback="" if default else None)
        choice, by = (choice, "model") if choice else (str(default), "default")
    ctx.note("choose", choice=choice, by=by)
    instructions = by_name[choice].get("instructions", "")
    if pattern := by_name[choice].get("pattern"):
        return await NESTED[pattern](ctx, f"{task}\n\n{instructions}" if instructions else task)
    return (await act(ctx, ctx.conversation(task, instructions=instructions), phase=choice, answer=True)).text
