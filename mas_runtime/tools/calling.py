"""Runs one tool call with a timeout, turns exceptions into error results, and truncates long output."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable
from contextvars import ContextVar

from mas_runtime.core.cutting import first_words
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import Tool, ToolContext, ToolResult
from mas_runtime.tools.abandoned_calls import wait_for_abandoned_calls
from mas_runtime.tools.long_results import CUT_NOTE, cut_middle, words_at_start

MAX_TIMEOUTS = 10
"""However much progress a call reports, it ends after this many times its time-out."""
REPORT_PROGRESS: ContextVar[Callable[[], None]] = ContextVar("report_progress", default=lambda: None)
"""Inside a tool's call, the function that starts its time-out again."""


async def run_tool(
    tool: Tool,
    arguments: Json,
    context: ToolContext,
    max_words: int,
    *,
    start_only: bool = False,
    readable: bool = False,
) -> ToolResult:
    """`start_only` gives a result as the first release did. `readable` is as for `cut_middle`."""
    if tool.spec["effect"] == "write" and (
        earlier := await wait_for_abandoned_calls(context.session, tool.spec["timeout"])
    ):
        cause = f"an earlier call of {earlier} is still running, and writes run one at a time"
        return {"status": "error", "content": f"Error: this call was not run: {cause}."}
    timer = asyncio.timeout(tool.spec["timeout"])
    progress = _ProgressExtension(timer, tool.spec["timeout"])
    result: ToolResult
    try:
        async with timer:
            with progress:
                # A copy, since the events that hold the arguments must stay as they were.
                result = await tool.call(copy.deepcopy(arguments), context)
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        result = {"status": "error", "content": "Error: the tool cancelled itself.", "no_reply": True}
    except (Exception, SystemExit) as error:
        if timer.expired():
            return _timed_out(tool, progress.seconds_allowed)
        result = {"status": "error", "content": f"Error: {_describe(error)}"}
    if start_only:
        result = result | {"content": cut(result["content"], max_words)}
        result.pop("images", None)
        return result
    return cut_middle(result | {"content": _encodable(result["content"])}, max_words, readable=readable)


class _ProgressExtension:
    """While it is entered, `REPORT_PROGRESS` moves the timer's deadline."""

    def __init__(self, timer: asyncio.Timeout, seconds: float) -> None:
        self._timer, self._seconds, self._loop = timer, seconds, asyncio.get_running_loop()
        self._started, self._running = self._loop.time(), False
        self.seconds_allowed = seconds

    def __enter__(self) -> None:
        self._running, self._token = True, REPORT_PROGRESS.set(self._extend)

    def __exit__(self, *_: object) -> None:
        self._running = False
        REPORT_PROGRESS.reset(self._token)

    def _extend(self) -> None:
        if self._running and not self._timer.expired():
            allowed = min(self._loop.time() - self._started + self._seconds, MAX_TIMEOUTS * self._seconds)
            self._timer.reschedule(self._started + allowed)
            self.seconds_allowed = round(allowed, 1)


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
        kept = first_words(text, max_words)
        if len(kept) < len(text.rstrip()):
            part = "you have now read" if offset else "these are"
            text = f"{kept}{CUT_NOTE}{part} the first {offset + len(kept):,} of {size:,} characters.]"
    return _encodable(text)


def _encodable(text: str) -> str:
    """Half a surrogate pair, as in an undecodable file name, makes providers refuse the whole request."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def cut_again(text: str, max_words: int) -> str:
    """Truncates a result that may have been truncated before. It changes only if the limit is lower now."""
    kept, note, rest = text.rpartition(CUT_NOTE)
    if "left out here" in rest.partition("\n")[0] and note:
        max_words = words_at_start(max_words)
    kept = kept or text
    return text if (shorter := cut(kept, max_words)) == kept else shorter


def _timed_out(tool: Tool, allowed: float) -> ToolResult:
    caution = " It may still take effect, so do not assume that it failed." if tool.spec["effect"] == "write" else ""
    seconds = "1 second" if allowed == 1 else f"{allowed:g} seconds"
    content = f"Error: {tool.spec['name']} timed out after {seconds}.{caution}"
    return {"status": "error", "content": content, "timed_out": True}
