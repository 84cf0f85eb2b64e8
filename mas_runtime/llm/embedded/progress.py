"""A progress bar on stderr, or a plain line for each tenth when that is no terminal."""

from __future__ import annotations

import sys

_BAR = 24


def size_text(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


class Progress:
    def __init__(self) -> None:
        self._line_is_open = False
        self._last: tuple[str, int] | None = None

    def say(self, text: str) -> None:
        self.end_line()
        print("".join(filter(str.isprintable, text)), file=sys.stderr, flush=True)

    def advance(self, stage: str, done: int, total: int) -> None:
        share = min(done / total, 1) if total else 1
        figures = f"{int(share * 100):3d}% of {size_text(total)}"
        if sys.stderr.isatty():
            bar = ("#" * int(share * _BAR)).ljust(_BAR, "-")
            print(f"\r{stage:<11} [{bar}] {figures}", end="", file=sys.stderr, flush=True)
            self._line_is_open = True
            if share == 1:
                self.end_line()
        elif (tenth := (stage, int(share * 10))) != self._last:
            self._last = tenth
            self.say(f"{stage} {figures}")

    def end_line(self) -> None:
        if self._line_is_open:
            print(file=sys.stderr, flush=True)
        self._line_is_open = False
