"""Beam search over lines of reasoning: extend each line several ways, score them all, and keep the best."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from mas_runtime.kernel.context import Context
from mas_runtime.patterns.parsing import parse_score, split_final
from mas_runtime.patterns.prompting import ask_and_parse, numbered, sampling_params, with_prompt
from mas_runtime.patterns.react import respond

_Steps = tuple[str, ...]


class _Candidate(NamedTuple):
    """One line of reasoning, and the model's score for it."""

    steps: _Steps
    score: float

    @property
    def answer(self) -> str | None:
        return split_final(self.steps[-1])[1] if self.steps else None


async def tree_search(
    ctx: Context,
    task: str,
    branching: int = 3,
    width: int = 2,
    depth: int = 3,
    use_tools: bool = False,
    temperature: float | None = None,
    max_concurrency: int = 5,
) -> str:
    async def extend(steps: _Steps, number: int, branch: Context) -> _Steps:
        messages = with_prompt(
            ctx, "tree-search-expand", task, steps=numbered(steps) or "-", number=number, count=branching
        )
        step = await respond(branch, messages, use_tools=use_tools, phase="expand", **sampling_params(temperature))
        return (*steps, step.strip())

    async def judge(steps: _Steps, branch: Context) -> _Candidate:
        messages = with_prompt(ctx, "tree-search-score", task, steps=numbered(steps))
        return _Candidate(steps, await ask_and_parse(branch, "score", messages, parse_score, phase="score"))

    beam = [_Candidate((), 0)]
    for level in range(1, depth + 1):
        ways = [partial(extend, line.steps, n) for line in beam if not line.answer for n in range(1, branching + 1)]
        distinct = dict.fromkeys(await ctx.gather(*ways, limit=max_concurrency))
        scored = await ctx.gather(*(partial(judge, steps) for steps in distinct), limit=max_concurrency)
        # A candidate that has reached an answer stays in the beam, and wins only if nothing scores higher.
        ranked = sorted(
            [line for line in beam if line.answer] + scored, key=lambda line: (-line.score, not line.answer)
        )
        beam = ranked[:width]
        ctx.note(
            "score", depth=level, kept=[line.score for line in beam], pruned=[line.score for line in ranked[width:]]
        )
        if answer := beam[0].answer:
            return answer
    messages = with_prompt(ctx, "tree-search-answer", task, steps=numbered(beam[0].steps))
    return (await ctx.llm(messages, phase="answer", answer=True)).text
