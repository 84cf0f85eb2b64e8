"""Shows an experiment's progress and its failed runs on stderr."""

from __future__ import annotations

import time

from mas_ctl.program import switches
from mas_ctl.terminal.output import err, warn
from mas_runtime.core.display import one_line
from mas_runtime.core.progress_bar import ProgressBar
from mas_runtime.evals.runner import Trial
from mas_runtime.evals.store import StoredRun

_MAX_WARNINGS = 20


class Progress:
    def __init__(self, shown: bool) -> None:
        self._shown, self._bar = shown, ProgressBar()
        self._warned: set[str] = set()
        self.done = self.total = self._done_before = 0
        self._began = time.monotonic()

    def start(self, done: int, total: int) -> None:
        self.done, self._done_before, self.total, self._began = done, done, total, time.monotonic()
        if done < total:
            self._draw(done)

    def advance(self, trial: Trial, run: StoredRun) -> None:
        self.done += 1
        which = one_line(f"{trial.scenario.name}, item {trial.item.id}, run {trial.number}")
        if switches.verbose:
            self.clear()
            err(f"{which}: {run.status} in {run.seconds:.1f} s: {one_line(run.cause or run.answer, 200)}", style="dim")
        elif run.status != "ok":  # At once, since a wrong key or a missing worker fails every run alike.
            self.warn(f"{which}: {run.status}: {run.cause}", run.cause.replace(run.session, ""))
        if problem := run.judgement.get("problem"):
            self.warn(f"{which}: {problem}", problem[:40])
        self._draw(self.done - 1)

    def warn(self, message: str, kind: str = "") -> None:
        """Prints a warning once for each `kind`, since a hundred runs may hit the same problem."""
        if (kind or message) not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(kind or message)
            self.clear()
            warn(message)
            if len(self._warned) == _MAX_WARNINGS:
                warn("any more of these are only in results.csv.")

    def clear(self) -> None:
        self._bar.clear()

    def _draw(self, before: int) -> None:
        if not self._shown:
            return
        text, made = f"{self.done}/{self.total} runs", self.done - self._done_before
        if made and self.done < self.total:
            left = (time.monotonic() - self._began) / made * (self.total - self.done)
            text += f", about {left / 60:.0f} min left" if left > 90 else f", about {left:.0f} s left"
        self._bar.update(before, self.done, self.total, text)
