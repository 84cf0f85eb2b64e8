"""Runs several tool loops in parallel, so that one failure does not lose the others' answers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mas_runtime.core.errors import RunError
from mas_runtime.core.messages import Message
from mas_runtime.kernel.context import Context
from mas_runtime.patterns.react import act


class _WorkerResult(NamedTuple):
    text: str
    failed: bool = False


async def run_workers(
    ctx: Context, conversations: Sequence[list[Message]], *, phase: str, at_once: int, max_iterations: int
) -> list[str]:
    """Each worker's answer, or a line that says why it has none. Limits and policies still stop the whole turn."""

    async def work(number: int, messages: list[Message], branch: Context) -> _WorkerResult:
        try:
            return _WorkerResult((await act(branch, messages, limit=max_iterations, phase=phase)).text)
        except RunError as error:
            branch.note(phase, failed=number, error=str(error))
            return _WorkerResult(str(error), failed=True)

    done = await ctx.gather(*(partial(work, *each) for each in enumerate(conversations, 1)), limit=at_once)
    if all(each.failed for each in done):
        raise RunError(f"Every worker failed. The first: {done[0].text}")
    return [ctx.prompt("patterns-failed", error=each.text) if each.failed else each.text for each in done]


def numbered_results(headings: Sequence[str], results: Sequence[str]) -> str:
    """Each result under its numbered heading, for a prompt."""
    pairs = zip(headings, results, strict=False)
    return "\n\n".join(f"{number}. {heading}\n{result}" for number, (heading, result) in enumerate(pairs, 1))
