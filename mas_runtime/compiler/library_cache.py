"""The cache of git libraries: one folder of plain files for each commit. With it warm, git is not needed."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from mas_runtime.core.errors import SetupError
from mas_runtime.core.xdg import library_cache

_INDEX = ".git/files.json"  # No commit can hold a file under `.git`.
_FOUND_BY_NAME = (".py", ".yaml", ".yml", ".md")
_NOT_THE_LIBRARYS = (".git", ".venv", "__pycache__", "node_modules")


def write_index(folder: Path) -> None:
    """Records each file's digest, size and time, for `verify`."""
    index = {name: [_digest(entry.path), *_stamp(entry)] for name, entry in _files(str(folder))}
    (folder / _INDEX).parent.mkdir()
    (folder / _INDEX).write_text(json.dumps(index), encoding="utf-8")


def verify(commit: str) -> None:
    """Raises SetupError if the cached files are not those that were fetched.

    As in git's own index, only a file whose size or time has changed is read, which keeps a start fast.
    """
    folder = library_cache() / commit
    try:
        damage = next(_damage(folder, json.loads((folder / _INDEX).read_bytes())), "")
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        damage = "it cannot be read"
    if damage:
        raise SetupError(f"its cached copy is damaged: {damage}. Delete {folder}, and it is fetched again.")


def _damage(folder: Path, index: dict[str, list[object]]) -> Iterator[str]:
    for name, entry in _files(str(folder)):
        if known := index.pop(name, None):
            if _stamp(entry) != known[1:] and _digest(entry.path) != known[0]:
                yield f"{name} has changed"
        elif name.endswith(_FOUND_BY_NAME):
            yield f"{name} is not in the commit"
    yield from (f"{name} is missing" for name in index)


def _files(folder: str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Every file and link, except in the folders that running a tool or a server makes, such as `.venv`."""
    with os.scandir(folder) as entries:
        for entry in list(entries):
            if not entry.is_dir(follow_symlinks=False):
                yield prefix + entry.name, entry
            elif entry.name not in _NOT_THE_LIBRARYS:
                yield from _files(entry.path, f"{prefix}{entry.name}/")


def _stamp(entry: os.DirEntry[str]) -> list[int]:
    status = entry.stat(follow_symlinks=False)
    return [status.st_size, status.st_mtime_ns]


def _digest(path: str) -> str:
    if os.path.islink(path):
        return os.readlink(path)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
