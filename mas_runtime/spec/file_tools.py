"""The `files` and `shell` entries of a Plan. Both are a `ToolSource`."""

from __future__ import annotations

import fnmatch
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from mas_runtime.core.messages import Json
from mas_runtime.core.tools import ToolEffect
from mas_runtime.spec.code import Code
from mas_runtime.spec.tool_sources import ListedTool, ToolOptions

_READS = ("list_files", "read_file", "search_files")
_WRITES = ("write_file", "edit_file")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.S)
_SHELL_SYNTAX = re.compile(r"[;&|<>`()\n]")


@dataclass(frozen=True, slots=True)
class FileTools:
    """Tools that list, read and search the files under `root`, and with `write` change them."""

    kind: Literal["files"]
    root: str
    write: bool = False
    options: ToolOptions = field(default_factory=ToolOptions)

    code: ClassVar[None] = None
    params: ClassVar[Json] = {}
    server: ClassVar[None] = None
    listed_name: ClassVar[str] = "files"
    origin: ClassVar[str] = "tool/files"

    def list_tools(self) -> list[ListedTool]:
        reads = [ListedTool((name, "files"), ("read",)) for name in _READS]
        return reads + [ListedTool((name, "files"), ("write",)) for name in _WRITES if self.write]

    def allowlist_names(self) -> list[tuple[str, ...]]:
        return [tool.names for tool in self.list_tools()]

    def identity(self) -> list[object]:
        return [self.kind, self.root]

    def describe(self, name_code: Callable[[Code], str]) -> str:
        return f"the files in {self.root}, {'writable' if self.write else 'read-only'}"

    def diff_settings(self) -> FileTools:
        return self


@dataclass(frozen=True, slots=True)
class ShellTool:
    """A tool that runs commands in `root`."""

    kind: Literal["shell"]
    root: str
    write: bool = False
    network: bool = False
    read: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    allowed: tuple[str, ...] | None = None
    """Patterns of the only commands that may run; None for any command."""
    sandbox: bool = True
    options: ToolOptions = field(default_factory=ToolOptions)

    code: ClassVar[None] = None
    params: ClassVar[Json] = {}
    server: ClassVar[None] = None
    listed_name: ClassVar[str] = "shell"
    origin: ClassVar[str] = "tool/shell"

    def list_tools(self) -> list[ListedTool]:
        effect: ToolEffect = "write" if self.write or self.network or not self.sandbox else "read"
        return [ListedTool(("shell",), (effect,))]

    def allowlist_names(self) -> list[tuple[str, ...]]:
        return [("shell",)]

    def identity(self) -> list[object]:
        return [self.kind, self.root, self.write, self.network, self.read, self.env, self.allowed, self.sandbox]

    def describe(self, name_code: Callable[[Code], str]) -> str:
        commands = "any command" if self.allowed is None else ", ".join(f"`{each}`" for each in self.allowed)
        bounds = f"{'writable' if self.write else 'read-only'}, with {'a' if self.network else 'no'} network"
        return f"{commands or 'no command'} in {self.root}, {bounds if self.sandbox else 'with no sandbox'}"

    def diff_settings(self) -> ShellTool:
        return self


def split_command(command: str) -> list[str]:
    """The words of a command that runs without a shell. Raises ValueError if it is empty or needs a shell."""
    try:
        words = shlex.split(command)
    except ValueError:
        raise ValueError("it has an unclosed quote, or ends in a backslash") from None
    if syntax := _SHELL_SYNTAX.search(_QUOTED.sub("", command.strip())):
        raise ValueError(f"it has an unquoted {syntax[0]!r}, which only a shell would understand")
    if not words:
        raise ValueError("it is empty")
    return words


def is_allowed(words: list[str], patterns: Iterable[str]) -> bool:
    """Whether a command matches a pattern word by word. A `*` as a pattern's last word stands for any further words."""
    for pattern in map(shlex.split, patterns):
        globs, given = (pattern[:-1], words[: len(pattern) - 1]) if pattern[-1] == "*" else (pattern, words)
        if len(globs) == len(given) and all(map(_word_matches, given, globs)):
            return True
    return False


def _word_matches(word: str, glob: str) -> bool:
    # `scripts/*` must not match `scripts/../other`.
    return word == glob or (fnmatch.fnmatchcase(word, glob) and (glob == "*" or ".." not in word.split("/")))
