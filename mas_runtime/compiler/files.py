"""The compiler's only way to read files. Each is read once, however many manifests share it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, cast

from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.validation import check
from mas_runtime.compiler.yaml_loader import parse_yaml
from mas_runtime.core.environment import parse_env
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Problem
from mas_runtime.core.text import decode, fingerprint, read_bytes

_T = TypeVar("_T")
_LOOSE_TEXT_BYTES = 1_000_000
_tracked: ContextVar[set[Path] | None] = ContextVar("tracked", default=None)


def absolute(path: str | os.PathLike[str], base: Path | None = None) -> Path:
    """An absolute path. Symbolic links are not resolved, so a linked manifest finds the files beside the link."""
    text = os.fspath(path).replace("\0", "\\0")
    return Path(os.path.abspath(os.path.join(base or "", os.path.expanduser(text))))


def is_file(path: Path) -> bool:
    """Like `Path.is_file`, but false instead of an error for a name that is too long or otherwise invalid."""
    return os.path.isfile(path)


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)


@contextlib.contextmanager
def tracking() -> Iterator[set[Path]]:
    """Collects the files that any Files is asked for in the block, cached or not. An inner block keeps its own."""
    paths: set[Path] = set()
    token = _tracked.set(paths)
    try:
        yield paths
    finally:
        _tracked.reset(token)


def _track(path: Path) -> None:
    if (paths := _tracked.get()) is not None:
        paths.add(path)


class Files:
    """Reads, parses and caches files, and lists those that it read. Make a new one to see changes on disk."""

    def __init__(self) -> None:
        self._contents: dict[Path, bytes] = {}
        self._results: dict[tuple[str, Path], tuple[Any, list[Problem]]] = {}
        self._used: dict[Path, dict[str, object]] = {}
        self._listings: dict[Path, list[str]] = {}
        self._remembered: dict[Hashable, Any] = {}

    def read(self, path: Path) -> bytes:
        """Raises ManifestError if the file cannot be read or is over the size limit."""
        _track(path)
        if path not in self._contents:
            self._contents[path] = read_bytes(path)
        return self._contents[path]

    def read_large(self, path: Path, limit: int) -> bytes:
        """Like `read`, for a kind of file that has a higher limit."""
        self._contents[path] = read_bytes(path, limit)
        return self._contents[path]

    def has_data_file(self, path: Path) -> bool:
        """Whether a file exists that only a run opens, such as a database."""
        return is_file(path)

    def digests(self) -> dict[Path, str]:
        """The SHA-256 of every file read so far, by path, with CRLF counted as LF. `.env` files are among them."""
        return {path: fingerprint(data) for path, data in sorted(self._contents.items())}

    def take_used(self) -> dict[Path, dict[str, object]]:
        """The files that `once` was asked about since the last call, each with its results by `what`.

        Cached answers count, so this tells which files one stack uses when several share these Files.
        """
        used, self._used = self._used, {}
        return {path: results for path, results in used.items() if is_file(path)}

    def once(self, what: str, path: Path, findings: Findings, work: Callable[[Findings], _T]) -> _T | None:
        """Runs `work` the first time that `what` is asked of `path`, and caches its result and its problems.

        Every caller gets the problems in `findings`. The result is None if `work` raised ManifestError.
        """
        if (what, path) not in self._results:
            own = Findings()
            try:
                result = work(own)
            except ManifestError as error:
                result = None
                own.extend(error.problems)
            self._results[what, path] = result, own.problems
        result, problems = self._results[what, path]
        self._used.setdefault(path, {})[what] = result
        _track(path)
        if problems:
            findings.extend(problems)
        return cast("_T | None", result)

    def remember(self, key: Hashable, work: Callable[[], _T]) -> _T:
        """Caches what many manifests would each work out alike. Unlike `once`, it counts as no use of a file."""
        if key not in self._remembered:
            self._remembered[key] = work()
        return cast("_T", self._remembered[key])

    def text(self, path: Path, findings: Findings) -> str | None:
        return self.once("text", path, findings, lambda _: decode(self.read(path), str(path)))

    def loose_text(self, path: Path) -> str:
        """The start of a file that may be malformed or too large, to search for signs that it is one of ours."""
        try:
            data = self.read(path)
        except ManifestError:
            # A config.yaml over the size limit must still be recognised and reported, or its rules would be lost.
            try:
                with path.open("rb") as file:
                    data = file.read(_LOOSE_TEXT_BYTES)
            except OSError:
                return ""
        return data[:_LOOSE_TEXT_BYTES].replace(b"\0", b"").decode("utf-8", "ignore")

    def env(self, path: Path, findings: Findings) -> dict[str, str]:
        """The variables in a `.env` file."""

        def work(own: Findings) -> dict[str, str]:
            values, warnings = parse_env(decode(self.read(path), str(path)), path)
            own.extend(warnings)
            return values

        with tracking():  # Variables belong to the machine, and are no part of an agent's sources.
            return self.once("env", path, findings, work) or {}

    def yaml(self, path: Path, findings: Findings) -> Node | None:
        return self.once(
            "yaml", path, findings, lambda own: parse_yaml(decode(self.read(path), str(path)), str(path), own)
        )

    def supply(self, path: Path, document: Node) -> None:
        """Makes `yaml(path)` give a document that is not on disk."""
        self._results["yaml", path] = document, []

    def checked(self, path: Path, schema: str, findings: Findings) -> Node | None:
        """A YAML file validated against a schema, without its invalid parts. None if it cannot be parsed."""

        def work(own: Findings) -> Node | None:
            document = self.yaml(path, own)
            return None if document is None else check(document or document.with_value({}), schema, own)

        return self.once(schema, path, findings, work)

    def listing(self, folder: Path) -> list[str]:
        """The sorted names in a folder. Empty if it cannot be listed."""
        if folder not in self._listings:
            try:
                self._listings[folder] = sorted(os.listdir(folder))
            except (OSError, ValueError):
                self._listings[folder] = []
        return self._listings[folder]
