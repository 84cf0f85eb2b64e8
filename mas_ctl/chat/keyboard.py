"""Reads queries, commands and answers from stdin, whether a person types them or a script pipes them."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

from mas_ctl.terminal.output import err, warn
from mas_runtime import SetupError
from mas_runtime.core.answers import read_answer, read_field
from mas_runtime.core.display import one_line, question_text
from mas_runtime.core.effects import Answer, Decision, Question, decisions_for
from mas_runtime.core.messages import Json

COMMAND = re.compile(r"/([a-z]+)(?=\s|$)")
TO_LEAVE = ("quit", "exit", "/quit", "/exit")
_DECLINE = "/skip"
_DECISION_WORDS: dict[str, Decision] = {
    "y": "approve",
    "yes": "approve",
    "n": "deny",
    "no": "deny",
    "a": "always",
    "always": "always",
    "approve": "approve",
    "deny": "deny",
    "r": "retry",
    "retry": "retry",
    "s": "skip",
    "skip": "skip",
}


class Keyboard:
    """Reads plain lines from stdin. It does not touch stdin until the first line is needed."""

    def __init__(self) -> None:
        self.on_steer: Callable[[str], None] | None = None
        self.on_interrupt: Callable[[], None] = lambda: None
        self._lines: deque[str | None] = deque()
        self._arrived = asyncio.Event()
        self._is_tty = sys.stdin.isatty()
        self._started = False

    async def read(self, label: str, *, fresh: bool = False) -> str | None:
        """Shows the prompt `label` and returns the next line, or None at the end of input.

        With `fresh`, lines that a person typed before the prompt appeared are kept for later, and do not answer it.
        """
        typed_ahead = list(self._lines) if fresh and self._is_tty else []
        if typed_ahead and typed_ahead[-1] is not None:
            self._lines.clear()
        else:
            typed_ahead = []
        self._show(label)
        try:
            while not self._lines:
                self._arrived.clear()
                await self._arrived.wait()
            line = self._lines[0] if self._lines[0] is None else self._lines.popleft()
        finally:
            self._lines.extendleft(reversed(typed_ahead))
            self._show("")
        if label and not self._is_tty:
            err("")
        return line

    async def approve(self, question: Question) -> Answer | None:
        """Asks a question until it gets a valid answer. Returns None if the person quits or input ends."""
        err(question_text(question), style="bold")
        if question["about"] == "question":
            return await self._answer(question)
        allowed = decisions_for(question)
        label = "Run it again? [r]etry, [s]kip: " if "retry" in allowed else "Allow? [y]es, [n]o [REASON], [a]lways: "
        while (line := await self.read(label, fresh=True)) is not None:
            word, _, reason = line.strip().partition(" ")
            decision = _DECISION_WORDS.get(word.lower().rstrip(",.:!"))
            # "a moment, please" is no approval.
            if decision and decision in allowed and (not reason or decision in ("deny", "skip")):
                self.forward_steering()
                return {"decision": decision, "reason": reason.strip()}
            if word.lower() in TO_LEAVE:
                self._lines.appendleft("quit")
                break
            if line.strip() and not self._is_tty:
                warn("that line does not answer the question, so it was skipped.")
            self.forward_steering()
        return None

    async def _answer(self, question: Question) -> Answer | None:
        """Reads the answer to a tool's question. A form with several fields is asked field by field."""
        schema: Json = question.get("schema", {"properties": {}})
        is_form = len(schema["properties"]) > 1
        checks: dict[str, Callable[[str], object]] = {"Answer": partial(read_answer, question)}
        if is_form:
            checks = {
                name: partial(read_field, name, field, required=name in schema["required"])
                for name, field in schema["properties"].items()
            }
        err(f"{_DECLINE} gives no answer.", style="dim")
        given: dict[str, str] = {}
        for name, check in checks.items():
            line = await self._read_valid(f"{one_line(name)}: ", check, question.get("options", []))
            self.forward_steering()
            if line is None:
                return None
            if line.partition(" ")[0] == _DECLINE:
                return {"decision": "deny", "reason": line.partition(" ")[2].strip()}
            given[name] = line
        return {"decision": "answer", "text": json.dumps(given, ensure_ascii=False) if is_form else given["Answer"]}

    async def _read_valid(self, label: str, check: Callable[[str], object], options: list[str]) -> str | None:
        """Reads lines until one passes `check` or declines. Returns None if the person quits or input ends."""
        while (line := await self.read(label, fresh=True)) is not None:
            line = line.strip()
            if line.lower() in TO_LEAVE and line.lower() not in map(str.lower, options):
                self._lines.appendleft("quit")
                break
            try:
                if line in ("/help", "/reset"):
                    raise SetupError(f"a question is open. Answer it, or write {_DECLINE}.")
                if line.partition(" ")[0] != _DECLINE:
                    check(line)
            except SetupError as error:
                err(one_line(str(error)), style="warning")
                self.forward_steering()
            else:
                return line
        return None

    def forward_steering(self) -> None:
        """Sends queued `/steer` lines to the agent. Typed ones go at once; piped ones wait for earlier lines."""
        for line in list(self._lines):
            words = (line or "").split(None, 1)
            if self.on_steer and words[:1] == ["/steer"]:
                self._lines.remove(line)
                self.on_steer("".join(words[1:]).strip())
            elif not self._is_tty:
                break

    def interrupt_reading(self) -> None:
        """Handles Ctrl-C while no turn is running."""
        raise KeyboardInterrupt

    async def aclose(self) -> None:
        pass

    def _add_line(self, line: str | None) -> None:
        self._lines.append(line)
        self.forward_steering()
        self._arrived.set()

    def _show(self, label: str) -> None:
        if label:
            err(label, end="")
        if not self._started:
            self._started = True
            if self._is_tty:
                import termios

                termios.tcflush(0, termios.TCIFLUSH)
            threading.Thread(target=self._read_stdin, args=(asyncio.get_running_loop(),), daemon=True).start()

    def _read_stdin(self, loop: asyncio.AbstractEventLoop) -> None:
        # Not through sys.stdin, whose lock a blocked thread would still hold when Python exits.
        rest = b""
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            with contextlib.suppress(OSError):
                while chunk := os.read(0, 65536):
                    *whole, rest = (rest + chunk).split(b"\n")
                    for line in whole:
                        loop.call_soon_threadsafe(self._add_line, _decoded(line))
            for last in [_decoded(rest), None] if rest else [None]:
                loop.call_soon_threadsafe(self._add_line, last)


def _decoded(line: bytes) -> str:
    return line.decode("utf-8-sig", "replace").rstrip("\r")
