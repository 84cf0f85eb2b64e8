"""A progress bar on stderr. When stderr is not a terminal, it prints a plain line for each tenth of the work."""

from __future__ import annotations

import shutil
import sys

_WIDTH = 20


class ProgressBar:
    def __init__(self) -> None:
        self._drawn = False

    def update(self, before: int, done: int, total: int, text: str) -> None:
        """Shows that the work has gone from `before` to `done`, out of `total`."""
        total = max(total, 1)
        if sys.stderr.isatty():
            bar = ("#" * min(done * _WIDTH // total, _WIDTH)).ljust(_WIDTH, "-")
            self.clear()
            print(f"[{bar}] {text}"[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
            self._drawn = True
        elif done * 10 // total > before * 10 // total:
            print(text, file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Erases the bar, so that other output starts on a clean line."""
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        self._drawn = False


def size_text(size: int) -> str:
    """A number of bytes as people read it, such as `3.4 GB`."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
