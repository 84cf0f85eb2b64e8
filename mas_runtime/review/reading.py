"""Which files a compilation read, and the texts that they gave it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from mas_runtime.compiler.files import Files, is_file
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node

_T = TypeVar("_T")


class WatchedFiles(Files):
    def __init__(self) -> None:
        super().__init__()
        self._read: dict[Path, dict[str, object]] = {}

    def once(self, what: str, path: Path, findings: Findings, work: Callable[[Findings], _T]) -> _T | None:
        result = super().once(what, path, findings, work)
        self._read.setdefault(path, {})[what] = result
        return result

    def take_read(self) -> dict[Path, dict[str, object]]:
        """The files that were asked for since the last call, each with what it was parsed into."""
        read, self._read = self._read, {}
        return {path: parsed for path, parsed in read.items() if is_file(path)}


def lines_in(value: object) -> Iterator[str]:
    """Every line of every scalar, without the space around it."""
    if isinstance(value, Node):
        yield from lines_in([value.value, value.raw_text])
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from lines_in(each)
    elif isinstance(value, str | int | float):
        yield from filter(None, map(str.strip, str(value).splitlines()))
