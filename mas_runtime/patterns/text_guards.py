"""Catches garbled, repeated and unfinished replies from models that write their tool calls as text."""

from __future__ import annotations

import json
import re

from mas_runtime.core.errors import RunError
from mas_runtime.core.messages import digest
from mas_runtime.kernel.context import Context, Reply

_RETRIES = 2
_ANNOUNCEMENT = re.compile(
    r"(?:^|[.!,] )(?:(?:now|so|first|next),? )?"
    r"(?:I will|I['’]ll|I need to|I am going to|I['’]m going to|let me|let['’]s) "
    r"(?:now |first )?(?:use|call|run|check|look|search|calculate|compute|work out|find|fetch)\b"
    r"[^.!?:=]{0,500}+[.:…]{0,20}$",
    re.I,
)


class TextGuards:
    """Checks the replies of one tool loop. Such models are often small: they garble calls, loop, or stop too soon."""

    def __init__(self, ctx: Context, on_parse_error: str = "retry", stop_guard: bool = True) -> None:
        self._ctx = ctx
        self._retries = _RETRIES if on_parse_error == "retry" else 0
        self._guards_stop = stop_guard
        self._made: list[str] = []
        self._unreadable = self._repeats = 0

    @property
    def allow_tools(self) -> bool:
        return self._repeats < 2

    def correction(self, reply: Reply) -> str | None:
        """What to tell the model instead of acting on its reply, or None if the reply is fine."""
        self._unreadable = self._unreadable + 1 if reply.malformed else 0
        if self._unreadable > self._retries:
            raise RunError(
                f"The model's reply is neither a tool call nor an answer: {reply.text[:500]!r}. "
                "Use a stronger model, or one with function calling."
            )
        if reply.malformed:
            return self._note_guard("unreadable", reply.malformed)
        if reply.calls:
            return self._repeat_correction(reply)
        text = reply.text.strip()
        if self._guards_stop and (not text or (self._ctx.tools and _ANNOUNCEMENT.search(text))):
            self._guards_stop = False  # Once only: a model that says it again means it.
            return self._note_guard("early_stop", self._ctx.prompt("react-unfinished"))
        return None

    def _repeat_correction(self, reply: Reply) -> str | None:
        function = reply.calls[0]["function"]
        call = digest([function["name"], json.loads(function["arguments"])])
        # Once another call has run, the same call may have a new result; a third time, it is a loop.
        if self._made[-1:] != [call] and self._made.count(call) < 2:
            self._made.append(call)
            self._repeats = 0
            return None
        self._repeats += 1
        prompt = "react-repeated" if self.allow_tools else "react-no-tools"
        return self._note_guard("repeated_call", self._ctx.prompt(prompt, tool=function["name"]))

    def _note_guard(self, guard: str, correction: str) -> str:
        self._ctx.note("guard", guard=guard)
        return correction
