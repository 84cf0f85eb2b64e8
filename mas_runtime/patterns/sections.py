"""Do the same work for each of several items in parallel, and join the results."""

from __future__ import annotations

import re
from collections.abc import Sequence

from mas_runtime.core.errors import StoppedError
from mas_runtime.kernel.context import Context
from mas_runtime.patterns.parsing import list_entries
from mas_runtime.patterns.workers import numbered_results, run_workers
from mas_runtime.spec.placeholders import filled


async def sections(
    ctx: Context,
    task: str,
    items: Sequence[str] = (),
    prompt: str = "",
    combine: str = "",
    max_items: int = 20,
    max_concurrency: int = 5,
    max_iterations: int = 4,
) -> str:
    prompt = prompt or ctx.prompt("sections-aspect" if items else "sections-item")
    if not items:
        items, task = _split(task)
        if len(items) > max_items:
            raise StoppedError(
                f"{ctx.agent} was stopped by max_items: the message has {len(items)} items, and the limit is "
                f"{max_items}. Send fewer, or raise design_pattern.params.max_items."
            )
    ctx.note("section", count=len(items))
    conversations = [ctx.conversation(filled(prompt, task, {"item": item}).strip()) for item in items]
    results = await run_workers(
        ctx, conversations, phase="section", at_once=max_concurrency, max_iterations=max_iterations
    )
    if not combine:
        return "\n\n".join(results)
    messages = ctx.conversation(filled(combine, task, {"results": numbered_results(items, results)}))
    return (await ctx.llm(messages, phase="answer", answer=True)).text


def _split(message: str) -> tuple[list[str], str]:
    """Splits the user's message into the items, and the text that says what to do with them."""
    entries, around = list_entries(message)
    if entries:
        return entries, around
    first, _, rest = message.strip().partition("\n")
    request, body = (first.strip(), rest) if rest.strip() and first.rstrip().endswith((":", "：")) else ("", message)
    paragraphs = re.split(r"\n[ \t\r]*\n", body.strip())
    parts = paragraphs if len(paragraphs) > 1 else body.splitlines()
    return [part.strip() for part in parts if part.strip()] or [message], request
