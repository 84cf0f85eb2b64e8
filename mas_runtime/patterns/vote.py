"""Answer several times, and take the most frequent answer."""

from __future__ import annotations

import re
from collections import Counter

from mas_runtime.core.errors import RunError
from mas_runtime.kernel.context import Context
from mas_runtime.patterns.parsing import split_final
from mas_runtime.patterns.prompting import sampling_params, with_prompt
from mas_runtime.patterns.react import respond

_NUMBER = re.compile(r"(?<![\w.,])(\d{1,3}(?:,\d{3})+|\d+)(?:\.(\d*[^\D0])?0*)?(?![\w]|[.,]\d)")


async def vote(
    ctx: Context,
    task: str,
    votes: int = 5,
    use_tools: bool = False,
    show_distribution: bool = False,
    temperature: float | None = None,
    max_concurrency: int = 5,
) -> str:
    async def cast(branch: Context) -> str:
        messages = with_prompt(ctx, "vote", task)
        text = await respond(branch, messages, use_tools=use_tools, phase="vote", **sampling_params(temperature))
        return split_final(text)[1] or text.strip()

    answers = await ctx.gather(*[cast] * votes, limit=max_concurrency)
    first_wording: dict[str, str] = {}
    tally = Counter(first_wording.setdefault(_comparable(answer), answer) for answer in answers if answer).most_common()
    if not tally:
        raise RunError(f"All {votes} votes were empty. Give the phase 'vote' more max_tokens in spec.models.")
    (winner, count), others = tally[0], tally[1:]
    ctx.note("vote", distribution=dict(tally), confidence=round(count / votes, 4), tie=count in dict(others).values())
    lines = [f"{times} of {votes}: {answer}" for answer, times in tally]
    return "\n".join([winner, "", *lines]) if show_distribution else winner


def _comparable(answer: str) -> str:
    """The form in which votes are compared: without case, emphasis, a lead-in, a full stop or a number's notation."""
    text = " ".join(re.sub(r"\*\*|[`\"“”]", "", answer).casefold().split())
    text = re.sub(r"\A(?:the answer is|answer:|it is|it's) ", "", text).rstrip(". ")
    return _NUMBER.sub(lambda found: found[1].replace(",", "") + (f".{found[2]}" if found[2] else ""), text)
