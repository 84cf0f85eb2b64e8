"""The `diff` rules for the bounds of `files`, `shell` and sandboxed servers, in the form of those in widening.py."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable

from mas_runtime.review.widening import Edit
from mas_runtime.spec.file_tools import is_allowed
from mas_runtime.spec.tool_sources import is_glob

WRITE = "files can be written"
NETWORK = "access to the network"


def root(edit: Edit) -> str:
    return "" if _is_covered(edit.new, [edit.old]) else "a wider root"


def read(edit: Edit) -> str:
    return "" if all(_is_covered(each, edit.old) for each in edit.new) else "more folders can be read"


def write(edit: Edit) -> str:
    return "" if all(_is_covered(each, edit.old) for each in edit.new) else WRITE


def env(edit: Edit) -> str:
    only_fewer = len(edit.new) < len(edit.old) and edit.new.items() <= edit.old.items()
    return "" if only_fewer else "other variables for commands"


def allowed(edit: Edit) -> str:
    if edit.old is None:
        return ""
    if edit.new is None:
        return "any command is allowed"
    return "" if all(_was_allowed(each, edit.old) for each in edit.new) else "a new allowed command"


def sandbox(edit: Edit) -> str:
    return "" if edit.new else "a lost sandbox"


def _is_covered(folder: str, others: Iterable[str]) -> bool:
    """Whether a folder is one of the others, or inside one."""
    # Under a deep enough base, `..` can be compared like any other step.
    base = "/base" * 64
    inner, outers = (os.path.normpath(os.path.join(base, folder)), (os.path.join(base, each) for each in others))
    return any(os.path.commonpath([inner, outer]) == outer for outer in map(os.path.normpath, outers))


def _was_allowed(pattern: str, patterns: tuple[str, ...]) -> bool:
    """Whether every command that `pattern` matches is sure to match one of `patterns`."""
    words = shlex.split(pattern)
    if pattern in patterns or not any(map(is_glob, words)):
        return pattern in patterns or is_allowed(words, patterns)
    plain = words[: next(at for at, word in enumerate(words) if is_glob(word))]
    return is_allowed(plain, [each for each in patterns if shlex.split(each)[-1] == "*"])
