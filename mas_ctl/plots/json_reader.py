"""Streams the JSON values in a log file: JSON Lines, pretty-printed objects or one array, gzipped or not."""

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

Record = tuple[int, Any]
"""A line number, and a JSON value that starts on that line."""
TORN = object()
"""Stands for a value that is cut off or is not JSON."""
_LONGEST_LINE = 100_000_000
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff\0\x1a\x1e]*")
_EVENT_OPENING = re.compile(r'\{\s*"v":\s*\d+,\s*"event":')
_UNDECODED = re.compile(r"[\udc80-\udcff]")
_DOCUMENT_OPENING = re.compile(r"\s*(\[|\{[ \t]*\n\s*\"[^\"\n]*\"\s*:)")
_decoder = json.JSONDecoder(strict=False)


@contextlib.contextmanager
def open_log(path: Path) -> Iterator[TextIO]:
    """Opens a log as seekable text, since it is read twice. A pipe, or `-` for stdin, is first copied to a file."""
    with contextlib.ExitStack() as stack:
        raw: IO[bytes] = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        if str(path) == "-" or not raw.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(raw, copy)
            raw = copy
        if _first_bytes(raw).startswith(b"\x1f\x8b"):
            raw = stack.enter_context(gzip.open(raw))  # type: ignore[arg-type]
        # A log that was truncated while a program wrote to it starts with zeros, which are not UTF-32.
        encoding = json.detect_encoding(start) if any(start := _first_bytes(raw)) else "utf-8"
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        yield stack.enter_context(io.TextIOWrapper(raw, encoding, errors))


class JsonReader:
    """Reads line by line. Only a pretty-printed log or an array is loaded whole."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._is_document = bool(_DOCUMENT_OPENING.match(file.read(4096).lstrip("\ufeff")))
        self.not_utf8: list[int] = []
        """The lines that were read as Windows-1252."""

    def between(self, first: int = 1, last: int | None = None) -> Iterator[Record]:
        """Yields the values that start on these lines, both included."""
        self._file.seek(0)
        self.not_utf8 = []
        if self._is_document:
            # An array, or events spread over lines, as jq and editors write them.
            whole = _values("".join(self._decode_stray_bytes(*each) for each in enumerate(self._lines(), 1)), 1)
            yield from (record for record in whole if first <= record[0] <= (last or record[0]))
            return
        for number, line in enumerate(islice(self._lines(), first - 1, last), first):
            yield from _values(line if line.isascii() else self._decode_stray_bytes(number, line), number)

    def _lines(self) -> Iterator[str]:
        while line := self._file.readline(_LONGEST_LINE + 1):
            if len(line) > _LONGEST_LINE:
                raise OSError(f"a line is over the limit of {_LONGEST_LINE:,} characters")
            yield line

    def _decode_stray_bytes(self, number: int, line: str) -> str:
        """Reads the bytes that were not valid UTF-8 as Windows-1252, and records the line for a warning."""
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
