"""Reads queries, commands and approval answers from stdin, whether a person types them or a script pipes them."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Callable

from mas_ctl.terminal.output import err, warn
from mas_runtime.core.display import question_text
from mas_runtime.core.effects import Answer, Decision, Question, decisions_for

COMMAND = re.compile(r"/([a-z]+)(?=\s|$)")
TO_LEAVE = ("quit", "exit", "/quit", "/exit")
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
        """Asks an approval question until it gets a valid answer. Returns None if the person quits or input ends."""
        err(question_text(question), style="bold")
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
