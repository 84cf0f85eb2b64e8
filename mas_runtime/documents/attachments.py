"""Reads the files that are attached to a user's message."""

from __future__ import annotations

import base64
import contextlib
import os
import re
from pathlib import Path

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import closest
from mas_runtime.documents.extraction import DocumentError, decode_text, is_pdf, pdf_text

MAX_BYTES = 20_000_000
_IMAGE_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.S),
}
_BINARY_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")
_REMEDIES = {
    (".doc", ".docx", ".odt", ".pages", ".ppt", ".pptx", ".odp", ".key", ".epub"): "Export it as PDF or as text.",
    (".xls", ".xlsx", ".ods", ".numbers"): "Save it as CSV.",
    (".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif", ".ico"): "Convert it to PNG or JPEG.",
    (".zip", ".gz", ".tgz", ".tar", ".bz2", ".xz", ".7z"): "Unpack it, and attach the files.",
}
_ARCHIVE = re.compile(rb"PK\x03\x04|\x1f\x8b\x08|\xd0\xcf\x11\xe0")


def image_type(data: bytes) -> str | None:
    """The media type of an image in a format that models take, going by its content."""
    return next((kind for kind, start in _IMAGE_SIGNATURES.items() if start.match(data)), None)


def read_attachment(source: str | os.PathLike[str] | tuple[str, bytes]) -> list[Json]:
    """Returns Chat Completions content parts for a path, or for a `(name, bytes)` pair. Raises SetupError."""
    path = source[0] if isinstance(source, tuple) else os.fspath(source)
    name = " ".join(Path(path).name.encode("utf-8", "replace").decode().split())
    try:
        return _content_parts(name, source[1] if isinstance(source, tuple) else _read(path))
    except DocumentError as error:
        raise SetupError(f"the attachment {path} {error}") from None


def _content_parts(name: str, data: bytes) -> list[Json]:
    if len(data) > MAX_BYTES:
        raise DocumentError(f"is over the limit of {MAX_BYTES // 10**6} MB. Attach a part of it, or shrink it.")
    if not data:
        raise DocumentError("is empty. Check that it was saved.")
    if media_type := image_type(data):
        image = {"type": "image_url", "image_url": {"url": _data_url(media_type, data)}}
        return [{"type": "text", "text": f"Attached image {name}:"}, image]
    if is_pdf(data):
        return _from_pdf(name, data)
    suffix = Path(name).suffix.lower()
    if suffix in _BINARY_SUFFIXES:
        raise DocumentError(f"does not hold what its name says ({suffix}). Save or download it again.")
    with contextlib.suppress(DocumentError):
        if not _ARCHIVE.match(data):
            text, guess = decode_text(data)
            return [_fenced_part(f"{name} (its encoding was guessed to be {guess})" if guess else name, text)]
    remedy = next((remedy for suffixes, remedy in _REMEDIES.items() if suffix in suffixes), "Convert it to one.")
    raise DocumentError(f"is not text, a PDF, or a PNG, JPEG, GIF or WebP image. {remedy}")


def _read(written: str) -> bytes:
    path = Path(os.path.expanduser(written))
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        if re.match(r"https?://", written):
            raise DocumentError("is a URL. Download it, or give the agent the scrape_webpage tool.") from None
        match = closest(path.name, [each.name for each in path.parent.glob("*")])
        raise DocumentError("does not exist. " + (f"Did you mean '{match}'?" if match else "Check the path.")) from None
    except IsADirectoryError:
        raise DocumentError("is a folder. Attach the files in it one by one.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise DocumentError(f"cannot be read ({cause}). Check its path and permissions.") from None


def _from_pdf(name: str, data: bytes) -> list[Json]:
    """Sends a PDF as its text, which every model accepts. A scan has no text, and is sent as a file."""
    try:
        text = pdf_text(data)
    except DocumentError as error:
        raise DocumentError(f"{error}. Open it, and print the pages that you need to a new PDF.") from error
    if text:
        return [_fenced_part(name, text)]
    file = {"type": "file", "file": {"filename": name, "file_data": _data_url("application/pdf", data)}}
    return [{"type": "text", "text": f"Attached file {name}, a PDF with no text layer:"}, file]


def _fenced_part(label: str, text: str) -> Json:
    """Wraps text in a code fence longer than any inside it, so that the file cannot seem to end early."""
    fence = "`" * (max(map(len, re.findall(r"`{3,}", text)), default=2) + 1)
    body = text.strip("\n")
    return {"type": "text", "text": f"Attached file {label}:\n{fence}\n{body}\n{fence}"}


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
