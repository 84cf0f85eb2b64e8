"""What the model is offered for a `files` entry, and what each call returns."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Iterator

import regex
from pathspec import GitIgnoreSpec

from mas_runtime.core.messages import Json
from mas_runtime.core.problems import closest
from mas_runtime.core.secrets import shorten
from mas_runtime.core.threads import in_thread
from mas_runtime.core.tools import DEFAULT_TIMEOUT_S, Tool, ToolResult
from mas_runtime.spec.file_tools import FileTools
from mas_runtime.spec.plan import Plan
from mas_runtime.tools.builtin import BuiltinTool, object_schema, spec_of
from mas_runtime.tools.files.root import FileError, Root
from mas_runtime.tools.files.text import TextFile, text_in
from mas_runtime.tools.files.walk import walk
from mas_runtime.tools.protected_paths import protection_for, real_path

MAX_RESULTS = 2000
MAX_MATCH_CHARACTERS = 300
_NOTE_WORDS = 20
# An edit reads and then writes, and other sessions may work on the same file.
_WRITING = threading.Lock()
# By tool: its description, and its parameters. A `?` marks an optional one.
_OFFERS = {
    "list_files": (
        "List the files in the root folder and below, except those that git ignores. `pattern` is written as in "
        ".gitignore: `*.py` matches at any depth, `src/` a folder, and `src/**/test_*.py` files in it.",
        "pattern?",
    ),
    "read_file": (
        "Read a text file. Paths start from the root folder. `offset` is the first line to read, counted from 1, and "
        "`limit` the number of lines.",
        "path offset? limit?",
    ),
    "search_files": (
        "Find the lines that match a regular expression, in all text files that git does not ignore. Gives "
        "PATH:LINE:TEXT. Start `pattern` with (?i) to ignore case.",
        "pattern",
    ),
    "write_file": ("Create a file, with its folders, or replace all of its content.", "path content"),
    "edit_file": ("Replace the text `old` with `new` in a file. `old` must occur in it exactly once.", "path old new"),
}
_NUMBERS = {"offset": {"type": "integer", "minimum": 0}, "limit": {"type": "integer", "minimum": 1}}


def file_tools(plan: Plan, key: str, entry: FileTools) -> list[Tool]:
    timeout = entry.options.timeout or DEFAULT_TIMEOUT_S
    calls = _Calls(plan, entry, plan.agents[key].max_tool_output_words, timeout)
    tools: list[Tool] = []
    for listed in entry.list_tools():
        description, words = _OFFERS[listed.names[0]]
        properties = {name: _NUMBERS.get(name, {"type": "string"}) for name in re.findall(r"\w+", words)}
        parameters = object_schema(properties, optional=re.findall(r"(\w+)\?", words))
        spec = spec_of(listed, entry.options, description, parameters, timeout)
        tools.append(BuiltinTool(spec, functools.partial(_call, getattr(calls, spec["name"]))))
    return tools


async def _call(work: Callable[..., str], arguments: Json) -> ToolResult:
    try:
        return {"status": "ok", "content": await in_thread(lambda: work(**arguments))}
    except FileError as error:
        return {"status": "error", "content": f"Error: {error}"}
    except OSError as error:
        return {"status": "error", "content": f"Error: '{arguments.get('path')}' cannot be used: {error.strerror}."}


class _Calls:
    """One method for each tool. They block, and raise FileError or OSError."""

    def __init__(self, plan: Plan, entry: FileTools, max_words: int, timeout: float) -> None:
        self._plan, self._path = plan, real_path(plan, entry.root)
        self._max_words, self._timeout = max_words, timeout

    @functools.cached_property
    def _root(self) -> Root:
        if not os.path.isdir(self._path):
            raise FileError("The root folder does not exist any more.")
        return Root(self._path, protection_for(self._plan, self._path).follow_links(self._path))

    def list_files(self, pattern: str = "") -> str:
        matches = self._matcher(_glob_as_regex(pattern.removeprefix(self._path).removeprefix("./").strip()))
        return _first_results(path for path, _ in walk(self._root) if matches(path)) or "No file matches."

    def search_files(self, pattern: str) -> str:
        matches, unread = self._matcher(pattern), []

        def lines() -> Iterator[str]:
            for path, real in walk(self._root):
                try:
                    decoded = text_in(self._root.read(real))
                except OSError as error:
                    unread.append(f"{path} ({error.strerror})")
                    continue
                for number, line in enumerate(_lines(decoded.text) if decoded else (), 1):
                    if found := matches(line):
                        yield f"{path}:{number}:{_around(line, found.start())}"

        results = _first_results(lines()) or "No line matches."
        more = f", and {len(unread) - 5:,} more" if len(unread) > 5 else ""
        return f"{results}\n[Not searched: {', '.join(unread[:5])}{more}.]" if unread else results

    def read_file(self, path: str, offset: float = 1, limit: float | None = None) -> str:
        data = self._existing(path, self._root.resolve(path))
        if (decoded := text_in(data)) is None:
            raise FileError(f"'{path}' is a binary file of {len(data):,} bytes, and cannot be shown as text.")
        lines, start = _lines(decoded.text), max(int(offset), 1) - 1
        if start >= len(lines):
            return f"(The file ends at line {len(lines)}.)" if lines else "(The file is empty.)"
        wanted = lines[start : start + int(limit) if limit else None]
        # End on a whole line within the limit on a result, so that the model can go on from a known line.
        sizes = itertools.accumulate(max(len(line.split()), (len(line) + 1) / 10) for line in wanted)
        count = max(sum(1 for _ in itertools.takewhile(lambda size: size <= self._max_words - _NOTE_WORDS, sizes)), 1)
        end = start + count
        notes = [f"[Lines {start + 1}-{end} of {len(lines)}. Next offset: {end + 1}.]"] if end < len(lines) else []
        notes += [f"[Not UTF-8: read as {guess}, by a guess.]"] if (guess := decoded.guessed_encoding) else []
        return "\n".join([*wanted[:count], *notes]) + "\n" * (not notes and decoded.text.endswith("\n"))

    def write_file(self, path: str, content: str) -> str:
        real, before = self._root.resolve(path, writing=True), None
        if path.endswith("/"):
            raise FileError(f"'{path}' names a folder. Give a file's path; its folders are made with it.")
        with _WRITING:
            with contextlib.suppress(FileNotFoundError):
                before = self._root.read(real)
            self._root.write(real, (TextFile.of(before or b"") or TextFile()).rewritten(content))
        return f"{'Created' if before is None else 'Replaced'} {path}."

    def edit_file(self, path: str, old: str, new: str) -> str:
        real = self._root.resolve(path, writing=True)
        with _WRITING:
            if (file := TextFile.of(self._existing(path, real))) is None:
                raise FileError(f"'{path}' is a binary file, or its encoding is damaged, so it cannot be edited.")
            self._root.write(real, file.edited(old, new))
        return f"Edited {path}."

    def _existing(self, path: str, real: str) -> bytes:
        try:
            return self._root.read(real)
        except FileNotFoundError:
            match = closest(path, [each for each, _ in itertools.islice(walk(self._root), MAX_RESULTS)])
            hint = f"Did you mean '{match}'?" if match else "list_files shows what there is."
            raise FileError(f"There is no file '{path}'. {hint}") from None

    def _matcher(self, pattern: str) -> Callable[[str], regex.Match[str] | None]:
        """A search that stops at the call's time-out. A thread cannot be stopped from outside."""
        try:
            compiled = regex.compile(pattern)
        except regex.error as error:
            raise FileError(f"The pattern is not a regular expression: {error}. Put \\ before ( [ * + and ?.") from None
        deadline = time.monotonic() + self._timeout

        def search(text: str) -> regex.Match[str] | None:
            with contextlib.suppress(TimeoutError):
                if (left := deadline - time.monotonic()) > 0:
                    return compiled.search(text, timeout=left)
            raise FileError("The search timed out. Use a simpler pattern.")

        return search


def _glob_as_regex(glob: str) -> str:
    if glob in ("", "."):
        return ""
    with contextlib.suppress(ValueError, re.error):
        if compiled := getattr(GitIgnoreSpec.from_lines([glob]).patterns[0], "regex", None):
            return str(compiled.pattern)
    raise FileError(f"'{glob}' is not a pattern. Write one such as *.py or src/.")


def _lines(text: str) -> list[str]:
    """Splits at line feeds only, as editors and compilers count lines."""
    return text.removesuffix("\n").split("\n") if text else []


def _around(line: str, match: int) -> str:
    """A line, or the part of a long one that is around the match. No cut falls inside a secret."""
    if len(line) <= MAX_MATCH_CHARACTERS:
        return line
    start = len(shorten(line, max(match - MAX_MATCH_CHARACTERS // 3, 0)))
    kept = shorten(line, start + MAX_MATCH_CHARACTERS)
    return "…" * bool(start) + kept[start:] + "…" * (len(kept) < len(line))


def _first_results(results: Iterator[str]) -> str:
    first = list(itertools.islice(results, MAX_RESULTS + 1))
    if len(first) > MAX_RESULTS:
        first[-1] = f"[These are the first {MAX_RESULTS:,}. Use a narrower pattern.]"
    return "\n".join(first)
