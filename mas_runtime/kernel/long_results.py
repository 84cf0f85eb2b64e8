"""The uncut text of long tool results, which a session keeps so that the model can read it with `read_result`."""

from __future__ import annotations

from typing import NotRequired, TypedDict

from mas_runtime.core.events import ToolCallEnd, ToolCallStart
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import DEFAULT_TIMEOUT_S, ToolSpec

MAX_SESSION_CHARACTERS = 4_000_000
READ_RESULT: ToolSpec = {
    "name": "read_result",
    "description": "Read the part of a tool's result that was cut, or search that result.",
    "parameters": {
        "type": "object",
        "properties": {
            "id": {"type": "string", "description": "The id in the note where the result was cut."},
            "offset": {"type": "integer", "minimum": 0, "description": "The character to start from."},
            "pattern": {
                "type": "string",
                "description": "A regular expression; case is ignored. Gives the lines that match, with their offsets.",
            },
        },
        "required": ["id"],
    },
    "effect": "read",
    "timeout": DEFAULT_TIMEOUT_S,
    "aliases": [],
}


class LongResult(TypedDict):
    """A result that was cut, and the call that gave it."""

    agent: str
    """Only this agent may read it: another may be under other rules."""
    id: str
    tool: str
    args: Json
    text: str
    """Empty once later results have taken its place."""
    untrusted: NotRequired[list[str]]


def keep(results: list[LongResult], start: ToolCallStart, end: ToolCallEnd) -> None:
    """Adds a cut result, and drops the oldest texts that are over the session's limit."""
    agent, uncut = end["agent"], end["uncut"]
    if earlier := find(results, agent, uncut["id"]):
        results.remove(earlier)
    results.append(
        {"agent": agent, "id": uncut["id"], "tool": end["tool"], "args": start["args"], "text": uncut["text"]}
    )
    if "untrusted" in end:
        results[-1]["untrusted"] = end["untrusted"]
    size = 0
    for result in reversed(results):
        size += len(result["text"])
        if size > MAX_SESSION_CHARACTERS:
            result["text"] = ""


def find(results: list[LongResult], agent: str, name: object) -> LongResult | None:
    return next((each for each in results if (each["agent"], each["id"]) == (agent, name)), None)
