"""The patterns of teams, which call no model. Delegation between members happens through the members' tools."""

from __future__ import annotations

import asyncio
from functools import partial

from mas_runtime.core.errors import MemberError
from mas_runtime.core.messages import Json
from mas_runtime.kernel.context import Context, answer_as_team


async def lead(ctx: Context, task: str, entry: str) -> str:
    """Gives the task to the team's entry member."""
    return await answer_as_team(ctx, entry)


async def pipeline(ctx: Context, task: str, steps: list[Json]) -> str:
    """Runs a graph of members. A step starts once those before it have answered, and the last ones give the answer."""
    needed = {name for step in steps for name in step["after"]}
    last = [step for step in steps if step["id"] not in needed]
    answers: dict[str, str] = {}
    branches: dict[str, Context] = {}
    finished = {step["id"]: asyncio.Event() for step in steps}

    def task_for(step: Json) -> str | None:
        received = [f"[workflow:{name}] {answers[name]}" for name in step["after"]]
        return "\n\n".join([task, *received]) if received else None

    async def run(step: Json, branch: Context) -> None:
        branches[step["id"]] = branch
        try:
            for name in step["after"]:
                await finished[name].wait()
                branch.follow(branches[name])
            # A step that failed or suspended leaves no answer, and `gather` raises for it.
            if all(name in answers for name in step["after"]):
                answers[step["id"]] = await branch.delegate(step["member"], task_for(step))
        finally:
            finished[step["id"]].set()

    await ctx.gather(*(partial(run, step) for step in steps if [step] != last))
    if len(last) == 1:
        return await ctx.delegate(last[0]["member"], task_for(last[0]), answer=True)
    return "\n\n".join(f"[{step['id']}] {answers[step['id']]}" for step in last)


async def remote(ctx: Context, task: str) -> str:
    """Sends the task to a member that is served elsewhere, over A2A."""
    outcome = await ctx.tool("ask_remote", {"task": task})
    if not outcome.ok:
        raise MemberError(f"the remote member {ctx.agent} gave no answer: {outcome.text.removeprefix('Error: ')}")
    return outcome.text
