"""Cuts the middle out of a long tool result, and runs `read_result`, which gives the model the rest.

The session keeps the uncut text: see kernel/long_results.py.
"""

from __future__ import annotations

import asyncio
import json
import sys

from mas_runtime.core.cutting import CHARACTERS_PER_WORD, first_words, last_words, safe_position, without_middle
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.tools import ToolResult

CUT_NOTE = "\n[Output cut: "
MAX_KEPT_CHARACTERS = 1_000_000
_SEARCH_S = 2
_MAX_MATCHES = 100
_AROUND_A_MATCH = 200
# A model's pattern can take days to match. In a process of its own it cannot hold the GIL, and its alarm ends it.
_SEARCH = """
import itertools, json, re, signal, sys
pattern, text, offset, count, seconds = json.load(sys.stdin)
signal.signal(signal.SIGALRM, signal.SIG_DFL)
signal.alarm(seconds)
try:
    compiled = re.compile(pattern, re.IGNORECASE | re.MULTILINE)
except (re.error, RecursionError, OverflowError, ValueError) as error:
    print(json.dumps(str(error)))
else:
    print([list(match.span()) for match in itertools.islice(compiled.finditer(text, offset), count)])
"""


def cut_middle(result: ToolResult, max_words: int, *, readable: bool) -> ToolResult:
    """Keeps `max_words` words of the result's two ends. If `readable`, a cut result also carries its uncut text."""
    text = result["content"]
    if len(text) <= max_words or len(first_words(text, max_words)) >= len(text.rstrip()):
        return result
    head = first_words(text, words_at_start(max_words))
    tail = last_words(text, max_words // 2)
    note = f"{CUT_NOTE}{len(text) - len(head) - len(tail):,} of {len(text):,} characters are left out here."
    if not readable:
        return result | {"content": f"{head}{note}]\n{tail}"}
    # A digest, so that an id in a history that a caller passes in can never name another result.
    name = digest(text)[:8]
    note += f' To see them, call read_result with id "{name}", and offset {len(head)} or a pattern.]\n'
    return result | {
        "content": head + note + tail,
        "uncut": {"id": name, "text": without_middle(text, MAX_KEPT_CHARACTERS)},
    }


def words_at_start(max_words: int) -> int:
    return max_words - max_words // 2


async def read_result(text: str | None, arguments: Json, max_words: int) -> ToolResult:
    """A part of a kept result, or its lines that match a pattern. `text` is None for an unknown id."""
    if text is None:
        return _error("no result has this id. Use the id from a note that starts with [Output cut.")
    if not text:
        return _error("this result is no longer kept, since later ones took its place.")
    offset = int(arguments.get("offset") or 0)
    if offset >= len(text):
        return _error(f"the offset is past the end. The result has {len(text)} characters.")
    if arguments.get("pattern"):
        return await _search(text, arguments["pattern"], offset, max_words)
    start = safe_position(text, offset)
    # At least one character or one whole secret, so that following the notes always reaches the end.
    end = next(
        safe
        for at in range(offset + len(first_words(text[offset:], max_words)), len(text) + 1)
        if (safe := safe_position(text, at)) > offset
    )
    note = f"\n[{len(text) - end:,} characters follow. Go on with offset {end}.]" if text[end:].strip() else ""
    return {"status": "ok", "content": text[start:end] + note}


async def _search(text: str, pattern: str, offset: int, max_words: int) -> ToolResult:
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-ISc", _SEARCH, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
    )
    try:
        output, _ = await child.communicate(json.dumps([pattern, text, offset, _MAX_MATCHES + 1, _SEARCH_S]).encode())
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        return _error(f"the search did not finish in {_SEARCH_S} seconds. Use a simpler pattern.")
    if isinstance(spans := json.loads(output), str):
        return _error(f"the pattern is not a regular expression: {spans}.")
    return {"status": "ok", "content": _matching_lines(text, spans, max_words) or "Nothing matches."}


def _matching_lines(text: str, spans: list[list[int]], max_words: int) -> str:
    """The line of each match after its offset, as many as fit. Of a long line, only the part around the match."""
    lines: list[str] = []
    shown_until = words = size = 0
    for number, (start, _) in enumerate(spans):
        if start < shown_until and number < _MAX_MATCHES:
            continue
        first = safe_position(text, max(text.rfind("\n", 0, start) + 1, start - _AROUND_A_MATCH))
        rest_of_line = text[start : start + 2 * _AROUND_A_MATCH].partition("\n")[0]
        shown_until = safe_position(text, start + len(rest_of_line))
        line = f"{first}: {text[first:shown_until]}"
        words, size = words + len(line.split()), size + len(line)
        if lines and (number == _MAX_MATCHES or words > max_words or size > max_words * CHARACTERS_PER_WORD):
            return "\n".join([*lines, f"[More matches follow. Go on with the same pattern and offset {start}.]"])
        lines.append(line)
    return "\n".join(lines)


def _error(cause: str) -> ToolResult:
    return {"status": "error", "content": f"Error: {cause}"}
