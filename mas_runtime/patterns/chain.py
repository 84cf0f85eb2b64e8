"""Fixed steps, each of which can use the output of earlier ones by name."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial

from mas_runtime.core.messages import Json, assistant, user
from mas_runtime.kernel.context import Context
from mas_runtime.kernel.schemas import parse_output
from mas_runtime.patterns.parsing import ParseError, json_list, list_entries
from mas_runtime.patterns.prompting import ask_and_parse
from mas_runtime.patterns.react import respond
from mas_runtime.spec.placeholders import filled


async def chain(ctx: Context, task: str, steps: Sequence[Json]) -> str:
    outputs: dict[str, str] = {}
    for number, step in enumerate(steps, 1):
        messages = ctx.conversation(filled(step["prompt"], task, outputs))
        name, transform = step["name"], step.get("transform", "")
        is_answer = number == len(steps) and not transform
        reply = await respond(ctx, messages, use_tools=step.get("use_tools", False), phase=name, answer=is_answer)
        try:
            outputs[name] = _transformed(transform, reply) if transform else reply
        except ParseError as error:
            messages += [assistant(reply or "-"), user(ctx.prompt("patterns-unreadable", cause=str(error)))]
            outputs[name] = await ask_and_parse(ctx, "reply", messages, partial(_transformed, transform), phase=name)
    return outputs[steps[-1]["name"]]


def _transformed(transform: str, reply: str) -> str:
    """The part of a reply that a step's `transform` keeps. Raises ParseError if the reply has no such part."""
    lines = [line.strip() for line in reply.splitlines() if line.strip() and not line.lstrip().startswith("```")]
    if not lines:
        raise ParseError("The reply was empty.")
    if transform == "list":
        return json.dumps(list_entries(reply)[0] or json_list(reply) or lines, ensure_ascii=False)
    if transform == "json":
        found, faults = parse_output(reply, schema={"type": ["object", "array"]}, thorough=True)
        if faults:
            raise ParseError("Reply with one JSON object or array.")
        return found
    return lines[0 if transform == "first_line" else -1]
