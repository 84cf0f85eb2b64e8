"""A progress bar on stderr, or a plain line for each tenth when that is no terminal."""

from __future__ import annotations

import shutil
import sys
import time

from mas_ctl.program import switches
from mas_ctl.terminal.output import err, one_line, warn
from mas_runtime.evals.runner import Trial
from mas_runtime.evals.store import Run

_BAR = 20
_MOST_WARNINGS = 20


class Progress:
    def __init__(self, shown: bool) -> None:
        self._shown, self._line_is_open = shown, False
        self._said: set[str] = set()
        self.done = self.total = self._done_before = 0
        self._began = time.monotonic()

    def start(self, done: int, total: int) -> None:
        self.done, self._done_before, self.total, self._began = done, done, total, time.monotonic()
        if sys.stderr.isatty() and done < total:
            self._draw()

    def advance(self, trial: Trial, run: Run) -> None:
        self.done += 1
        which = one_line(f"{trial.scenario.name}, item {trial.item.id}, run {trial.number}")
        if switches.verbose:
            self.clear()
            err(f"{which}: {run.status} in {run.seconds:.1f} s: {one_line(run.cause or run.answer, 200)}", style="dim")
        elif run.status != "ok":  # At once, since a wrong key or a missing worker fails every run alike.
            self.warn(f"{which}: {run.status}: {run.cause}", run.cause.replace(run.session, ""))
        if problem := run.judgement.get("problem"):
            self.warn(f"{which}: {problem}", problem[:40])
        if sys.stderr.isatty() or self.done * 10 // self.total > (self.done - 1) * 10 // self.total:
            self._draw()

    def warn(self, message: str, kind: str = "") -> None:
        """Once for each kind: a hundred runs may meet the same thing."""
        if (kind or message) not in self._said and len(self._said) < _MOST_WARNINGS:
            self._said.add(kind or message)
            self.clear()
            warn(message)
            if len(self._said) == _MOST_WARNINGS:
                warn("any more of these are only in results.csv.")

    def clear(self) -> None:
        if self._line_is_open:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
        self._line_is_open = False

    def _draw(self) -> None:
        if not self._shown:
            return
        text, made = f"{self.done}/{self.total} runs", self.done - self._done_before
        if made and self.done < self.total:
            left = (time.monotonic() - self._began) / made * (self.total - self.done)
            text += f", about {left / 60:.0f} min left" if left > 90 else f", about {left:.0f} s left"
        if not sys.stderr.isatty():
            err(text)
            return
        self.clear()
        bar = ("#" * (self.done * _BAR // self.total)).ljust(_BAR, "-")
        err(f"[{bar}] {text}"[: shutil.get_terminal_size().columns - 1], end="")
        self._line_is_open = True
