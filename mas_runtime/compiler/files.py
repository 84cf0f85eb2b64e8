"""The files that a compilation reads. Each is read once, however many manifests share it."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.validation import check
from mas_runtime.compiler.yaml_loader import parse_yaml
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Problem
from mas_runtime.core.text import read_text

_T = TypeVar("_T")


def absolute(path: str | os.PathLike[str], base: Path | None = None) -> Path:
    """Symbolic links are kept, so that a linked manifest finds what lies beside the link."""
    text = os.fspath(path).replace("\0", "\\0")
    return Path(os.path.abspath(os.path.join(base or "", os.path.expanduser(text))))


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, this takes any text for a name."""
    return os.path.isfile(path)


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)


def loose_text(path: Path) -> str:
    """The start of a file that could not be read properly: enough to tell whether it was meant for us."""
    try:
        with path.open("rb") as file:
            return file.read(1_000_000).replace(b"\0", b"").decode("utf-8", "ignore")
    except OSError:
        return ""


class Files:
    """A snapshot: make a new one to see changes on disk."""

    def __init__(self) -> None:
        self._results: dict[tuple[str, Path], tuple[Any, list[Problem]]] = {}
        self._listings: dict[Path, list[str]] = {}

    def once(self, what: str, path: Path, findings: Findings, work: Callable[[Findings], _T]) -> _T | None:
        """None if it failed. Everyone who asks gets the problems."""
        if (what, path) not in self._results:
            own = Findings()
            try:
                result = work(own)
            except ManifestError as error:
                result = None
                own.extend(error.problems)
            self._results[what, path] = result, own.problems
        result, problems = self._results[what, path]
        if problems:
            findings.extend(problems)
        return cast(_T | None, result)

    def text(self, path: Path, findings: Findings) -> str | None:
        return self.once("text", path, findings, lambda _: read_text(path))

    def yaml(self, path: Path, findings: Findings) -> Node | None:
        return self.once("yaml", path, findings, lambda own: parse_yaml(read_text(path), str(path), own))

    def checked(self, path: Path, schema: str, findings: Findings) -> Node | None:
        def work(own: Findings) -> Node | None:
            document = self.yaml(path, own)
            return None if document is None else check(document or document.with_value({}), schema, own)

        return self.once(schema, path, findings, work)

    def listing(self, folder: Path) -> list[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = sorted(os.listdir(folder))
            except (OSError, ValueError):
                self._listings[folder] = []
        return self._listings[folder]
