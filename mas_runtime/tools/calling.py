"""Runs one tool call with a timeout, turns exceptions into error results, and truncates long output."""

from __future__ import annotations

import asyncio
import copy
import itertools
import re

from mas_runtime.core.messages import Json
from mas_runtime.core.secrets import shorten
from mas_runtime.core.tools import Tool, ToolContext, ToolResult
from mas_runtime.tools.abandoned_calls import wait_for_abandoned_calls

_WORD = re.compile(r"\S+")
_CUT_NOTE = "\n[Output cut: "


async def run_tool(tool: Tool, arguments: Json, context: ToolContext, max_words: int) -> ToolResult:
    if tool.spec["effect"] == "write" and (
        earlier := await wait_for_abandoned_calls(context.session, tool.spec["timeout"])
    ):
        cause = f"an earlier call of {earlier} is still running, and writes run one at a time"
        return {"status": "error", "content": f"Error: this call was not run: {cause}."}
    timer = asyncio.timeout(tool.spec["timeout"])
    result: ToolResult
    try:
        async with timer:
            # A copy, since the events that hold the arguments must stay as they were.
            result = await tool.call(copy.deepcopy(arguments), context)
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        result = {"status": "error", "content": "Error: the tool cancelled itself.", "no_reply": True}
    except (Exception, SystemExit) as error:
        if timer.expired():
            return _timed_out(tool)
        result = {"status": "error", "content": f"Error: {_describe(error)}"}
    return result | {"content": cut(result["content"], max_words)}


def _describe(error: BaseException) -> str:
    """An exception's type and message. A group's own message only counts its causes, so those are listed."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(dict.fromkeys(map(_describe, error.exceptions)))
    return f"{type(error).__name__}: {error}"


def cut(text: str, max_words: int, offset: int = 0) -> str:
    """Truncates text to `max_words` words, or ten characters for each, and says so at its end.

    The first `offset` characters are skipped.
    """
    size, text = len(text), text[offset:]
    if len(text) > max_words:
        head = text[: max_words * 10]
        one_too_many = next(itertools.islice(_WORD.finditer(head), max_words, None), None)
        kept = shorten(text, len(head[: one_too_many.start()].rstrip() if one_too_many else head))
        if len(kept) < len(text.rstrip()):
            part = "you have now read" if offset else "these are"
            text = f"{kept}{_CUT_NOTE}{part} the first {offset + len(kept):,} of {size:,} characters.]"
    # Half a surrogate pair, as in an undecodable file name, makes providers refuse the whole request.
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def cut_again(text: str, max_words: int) -> str:
    """Truncates a result that may have been truncated before. It changes only if the limit is lower now."""
    kept = text.rpartition(_CUT_NOTE)[0] or text
    return text if (shorter := cut(kept, max_words)) == kept else shorter


def _timed_out(tool: Tool) -> ToolResult:
    caution = " It may still take effect, so do not assume that it failed." if tool.spec["effect"] == "write" else ""
    seconds = "1 second" if tool.spec["timeout"] == 1 else f"{tool.spec['timeout']:g} seconds"
    content = f"Error: {tool.spec['name']} timed out after {seconds}.{caution}"
    return {"status": "error", "content": content, "timed_out": True}
