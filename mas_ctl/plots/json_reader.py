"""The JSON values in a log, however the file was saved, without holding the file in memory."""

from __future__ import annotations

import contextlib
import gzip
import io
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any, TextIO

from mas_runtime.core.text import marked_encoding

Record = tuple[int, Any]
"""A line's number, and a value that starts on it."""
TORN = object()
"""In place of a value that is not whole."""
_LONGEST_LINE = 100_000_000
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff\0\x1a\x1e]*")
_EVENT_OPENING = re.compile(r'\{\s*"v":\s*\d+,\s*"event":')
_UNDECODED = re.compile(r"[\udc80-\udcff]")
_DOCUMENT_OPENING = re.compile(r"\s*(\[|\{[ \t]*\n\s*\"[^\"\n]*\"\s*:)")
_decoder = json.JSONDecoder(strict=False)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    """Text that can be read twice, even from a pipe. `-` is stdin."""
    with contextlib.ExitStack() as stack:
        raw: IO[bytes] = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        if str(path) == "-" or not raw.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(raw, copy)
            raw = copy
        if _first_bytes(raw).startswith(b"\x1f\x8b"):
            raw = stack.enter_context(gzip.open(raw))  # type: ignore[arg-type]
        encoding = _encoding(_first_bytes(raw))
        errors = "surrogateescape" if encoding == "utf-8" else "replace"
        yield stack.enter_context(io.TextIOWrapper(raw, encoding, errors))


class Records:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._is_document = bool(_DOCUMENT_OPENING.match(file.read(4096).lstrip("\ufeff")))
        self.not_utf8: list[int] = []
        """The lines that were read as Windows-1252."""

    def between(self, first: int = 1, last: int | None = None) -> Iterator[Record]:
        self._file.seek(0)
        self.not_utf8 = []
        if self._is_document:
            # An array, or events spread over lines, as jq and editors write them.
            whole = _values("".join(self._mended(*each) for each in enumerate(self._lines(), 1)), 1)
            yield from (record for record in whole if first <= record[0] <= (last or record[0]))
            return
        for number, line in enumerate(islice(self._lines(), first - 1, last), first):
            yield from _values(line if line.isascii() else self._mended(number, line), number)

    def _lines(self) -> Iterator[str]:
        while line := self._file.readline(_LONGEST_LINE + 1):
            if len(line) > _LONGEST_LINE:
                raise OSError(f"a line is over the limit of {_LONGEST_LINE:,} characters")
            yield line

    def _mended(self, number: int, line: str) -> str:
        if not _UNDECODED.search(line):
            return line
        self.not_utf8.append(number)
        return _UNDECODED.sub(lambda found: bytes([ord(found[0]) & 0xFF]).decode("cp1252", "replace"), line)


def _values(text: str, line: int) -> Iterator[Record]:
    position = counted_to = 0
    while (position := _BETWEEN_VALUES.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line, counted_to = line + text.count("\n", counted_to, position), position
        try:
            value, position = _decoder.raw_decode(text, position)
        except (ValueError, RecursionError):
            # After a crash in mid-line, another process's next event lands on the same line.
            following = _EVENT_OPENING.search(text, position + 1)
            value, position = TORN, following.start() if following else len(text)
        yield line, value


def _first_bytes(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(4)
    file.seek(0)
    return start


def _encoding(start: bytes) -> str:
    """JSON starts with ASCII, so zero bytes give away UTF-16 that has no mark."""
    unmarked = {(False, True, False, True): "utf-16-le", (True, False, True, False): "utf-16-be"}
    zeros: Any = tuple(byte == 0 for byte in start)
    return marked_encoding(start) or unmarked.get(zeros, "utf-8")
