"""Lists the files in a root, without those that `.gitignore` files name."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from mas_runtime.core.text import MAX_FILE_BYTES
from mas_runtime.documents.extraction import DocumentError, decode_text
from mas_runtime.tools.files.root import FileError, Root

_Ignores = tuple[tuple[str, GitIgnoreSpec], ...]
"""The rules in force, outermost first, each with the folder that they start from."""


def walk(root: Root) -> Iterator[tuple[str, str]]:
    """Yields each readable file's path from the root, and its real path. Links to folders are not followed."""
    pending = [(root.path, _ignores_above(root.path))]
    while pending:
        folder, ignores = pending.pop()
        ignores += _ignores_in(folder, ".gitignore")
        try:
            with os.scandir(folder) as listing:
                entries = sorted((each for each in listing if each.name != ".git"), key=lambda each: each.name)
        except OSError:
            continue
        folders = []
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if _is_ignored(entry.path + "/" * is_folder, ignores):
                continue
            if root.protection.rule_for(entry.path, root.path) == "hidden":
                continue
            if is_folder:
                folders.append((entry.path, ignores))
            elif os.path.isfile(entry.path):
                with contextlib.suppress(FileError):
                    real = root.resolve(entry.path) if entry.is_symlink() else entry.path
                    yield entry.path[len(root.path) :].lstrip("/"), real
        pending += reversed(folders)


def _ignores_above(root: str) -> _Ignores:
    """The rules of the repository that holds the root. If they ignore the root itself, none applies."""
    folders = [Path(root), *Path(root).parents]
    top = next((at for at, each in enumerate(folders) if os.path.lexists(each / ".git")), 0)
    ignores = _ignores_in(str(folders[top]), ".git/info/exclude")
    for folder in folders[top:0:-1]:
        ignores += _ignores_in(str(folder), ".gitignore")
    return () if top and _is_ignored(f"{root}/", ignores) else ignores


def _ignores_in(folder: str, name: str) -> _Ignores:
    path = Path(folder, name)
    try:
        if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            return ()
        lines = decode_text(path.read_bytes()).text.split("\n")
    except (OSError, DocumentError):
        return ()
    patterns: list[GitIgnoreSpecPattern] = []
    for line in lines:
        with contextlib.suppress(ValueError, re.error):  # Git skips a malformed line too.
            patterns.append(GitIgnoreSpecPattern(line))
    return ((folder.rstrip("/") + "/", GitIgnoreSpec(patterns)),)


def _is_ignored(path: str, ignores: _Ignores) -> bool:
    verdicts = (spec.check_file(path.removeprefix(folder)).include for folder, spec in reversed(ignores))
    return next((each for each in verdicts if each is not None), False)
