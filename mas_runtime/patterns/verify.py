"""Check a claim: gather evidence once, then take several verdicts on it."""

from __future__ import annotations

import json
import re
from collections import Counter

from mas_runtime.kernel.context import Context
from mas_runtime.patterns.prompting import ask_for_verdict, sampling_params, tool_results, with_prompt
from mas_runtime.patterns.react import act

_VERDICTS = ("TRUE", "FALSE", "UNCERTAIN")
_RULING = re.compile(r"(?:^\**|(?<!\*)\**verdict:[* ]*)(?:true|false|uncertain)[*.]*[ \t]*$", re.I | re.M)


async def verify(
    ctx: Context,
    task: str,
    votes: int = 3,
    max_iterations: int = 5,
    temperature: float | None = None,
    max_concurrency: int = 5,
    answer_format: str = "text",
) -> str:
    evidence = ""
    if ctx.tools:
        messages = with_prompt(ctx, "verify-research", task)
        start = len(messages)
        await act(ctx, messages, limit=max_iterations, phase="research")
        # The voters get the results themselves: the researcher's reading of them would sway every vote alike.
        evidence = tool_results(ctx, messages[start:])

    async def cast(branch: Context) -> tuple[str, str]:
        question = with_prompt(ctx, "verify-vote", task, evidence=evidence)
        return await ask_for_verdict(branch, question, _VERDICTS, phase="vote", **sampling_params(temperature))

    ballots = await ctx.gather(*[cast] * votes, limit=max_concurrency)
    tally = dict(Counter(verdict for verdict, _ in ballots).most_common())
    verdict = next((each for each, count in tally.items() if count * 2 > votes), "UNCERTAIN")
    outcome = {"verdict": verdict, "distribution": tally, "confidence": round(tally.get(verdict, 0) / votes, 4)}
    ctx.note("vote", **outcome)
    reasons = (_RULING.sub("", replies).strip() for each, replies in ballots if each == verdict)
    outcome["reason"] = next(filter(None, reasons), "")
    if answer_format == "json":
        return json.dumps(outcome, ensure_ascii=False)
    counts = ", ".join(f"{count} {each.lower()}" for each, count in tally.items())
    return ctx.prompt("verify-answer", votes=counts, **outcome).strip()
