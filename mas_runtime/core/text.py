"""Reads the text files of a project: UTF-8 or UTF-16, with any line ends."""

from __future__ import annotations

import codecs
import hashlib
from pathlib import Path

from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Place, Problem

MAX_FILE_BYTES = 10_000_000
_BY_MARK = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """Reads UTF-8, or UTF-16 with a byte order mark, and normalises line ends. Raises ManifestError."""
    return decode(read_bytes(path), str(path))


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Reads a file of at most `limit` bytes. Raises ManifestError."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        cause = f"cannot read this file ({error.strerror})"
        raise ManifestError([Problem(Place(str(path)), cause, "Check its path and permissions.")]) from None
    if len(data) > limit:
        cause = f"the file is over the limit of {limit // 10**6} MB"
        raise ManifestError([Problem(Place(str(path), 1, 1), cause, "Split it.")])
    return data


def marked_encoding(data: bytes) -> str | None:
    """The encoding that a byte order mark names."""
    return next((encoding for mark, encoding in _BY_MARK if data.startswith(mark)), None)


def decode(data: bytes, name: str) -> str:
    encoding = marked_encoding(data) or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding, "replace")
        cause = f"this is not {encoding.upper()} text (byte 0x{data[error.start]:02x})"
        raise ManifestError([Problem(place_after(before, name), cause, "Save the file as UTF-8.")]) from None
    if "\0" in text:
        cause = "this is binary data, or UTF-16 without a byte order mark"
        place = place_after(text[: text.index("\0")], name)
        raise ManifestError([Problem(place, cause, "Save the file as UTF-8.")])
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def place_after(before: str, name: str) -> Place:
    """The line and column in the file `name` that follow the text `before`."""
    return Place(name, before.count("\n") + 1, len(before) - before.rfind("\n"))


def fingerprint(source: bytes) -> str:
    """A digest of source code that ignores CRLF line ends, so that a Windows checkout has the same Plan."""
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()
