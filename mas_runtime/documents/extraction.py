"""Extracts the text of a document: plain text in any common encoding, or a PDF."""

from __future__ import annotations

import codecs
import contextlib
import io
import logging
import re
import time
from typing import Any, NamedTuple

from mas_runtime.core.errors import import_extra
from mas_runtime.core.text import marked_encoding

MAX_TEXT_CHARACTERS = 10_000_000
MAX_PAGE_BYTES = 5_000_000
"""The limit on one PDF page's decompressed content stream. Parsing takes about a hundred times that in memory."""
MAX_PDF_SECONDS = 60
# Browsers read each of these charset labels as a larger encoding, and web pages rely on that.
_SUPERSETS = {"iso8859-1": "cp1252", "ascii": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
# What desktop programs save. Given all the encodings it knows, chardet takes short Western text for rarer ones.
_LIKELY_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "mac-roman", "cp850", "koi8-r"),
    *("cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949"),
)
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19]")


class DocumentError(Exception):
    """A document cannot be read. The message is a predicate, such as "is not text", to put after its name."""


class _OverLimit(BaseException):
    """A PDF is over a limit. Not an Exception, since pypdf swallows those while it reads a page."""


class DecodedText(NamedTuple):
    text: str
    guessed_encoding: str = ""
    """The legacy code page that was detected. Empty for Unicode, and for an encoding that was declared."""


def decode_text(data: bytes, declared: str = "") -> DecodedText:
    """Decodes a document and normalises its line ends. `declared` is a web page's charset label.

    Raises DocumentError for binary data.
    """
    text, guess = _decode(data, declared)
    text = text.lstrip("\ufeff").rstrip("\0\x1a")
    if len(_CONTROL.findall(text, 0, 100_000)) > min(len(text), 100_000) / 50:
        raise DocumentError("is not text")
    return DecodedText(text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd"), guess)


def _decode(data: bytes, declared: str) -> DecodedText:
    if marked := marked_encoding(data):
        return DecodedText(data.decode(marked, "replace"))
    # Servers often label UTF-8 wrongly, and other text is seldom valid UTF-8 by chance. Zero bytes suggest UTF-16.
    if b"\0" not in data.rstrip(b"\0") and not (declared and data.isascii()):
        with contextlib.suppress(UnicodeDecodeError):
            return DecodedText(data.decode())
    with contextlib.suppress(LookupError, ValueError):
        name = codecs.lookup(declared).name
        if name.startswith(("utf-8", "iso", "cp", "gb", "euc", "big5", "koi8", "mac", "shift", "tis", "ascii")):
            return DecodedText(data.decode(_SUPERSETS.get(name, name), "replace"))
    if not (detected := detect_and_decode(data)):
        raise DocumentError("is not text")
    text, encoding = detected
    return DecodedText(text, "" if encoding.startswith("utf") else encoding)


def detect_and_decode(data: bytes) -> tuple[str, str] | None:
    """Returns the text and the name of the detected encoding, or None for binary data."""
    import chardet

    # All of the data is examined, since its first accented letter may come late.
    found = chardet.detect(data, include_encodings=_LIKELY_ENCODINGS, compat_names=False, max_bytes=len(data) or 1)
    encoding = found["encoding"]
    return (data.decode(encoding, "replace"), encoding) if encoding else None


def strip_code_fence(text: str) -> str:
    """Removes the Markdown fence around a file that was copied from a chat assistant, keeping its line numbers."""
    return re.sub(r"\A(\s*)```\w*(\n.*\n)```\s*\Z", r"\1\2", text, flags=re.DOTALL)


def is_pdf(data: bytes) -> bool:
    return data[:1024].lstrip(b"\xef\xbb\xbf \t\r\n\0").startswith(b"%PDF-")


def pdf_text(data: bytes) -> str:
    """Returns a PDF's text with a marker for each page, or "" if no page has text. Raises DocumentError."""
    pages = pdf_pages(data)
    marked = (f"[page {n}]\n{text or '(no text: blank, or a picture)'}" for n, text in enumerate(pages, 1))
    return "\n\n".join(marked) if any(pages) else ""


def pdf_pages(data: bytes) -> list[str]:
    """Returns the text of each page of a PDF. Raises DocumentError."""
    pypdf = import_extra("pypdf", "pdf", "Reading a PDF")
    # pypdf logs every flaw that it recovers from, and with no handler those messages would go to stderr.
    if not (log := logging.getLogger("pypdf")).handlers:
        log.addHandler(logging.NullHandler())
    pages: list[str] = []
    size, deadline = 0, time.thread_time() + MAX_PDF_SECONDS

    def check_time(*_: object) -> None:
        if time.thread_time() > deadline:
            raise _OverLimit(f"takes longer to read than the limit of {MAX_PDF_SECONDS} seconds")

    try:
        for number, page in enumerate(pypdf.PdfReader(io.BytesIO(data)).pages, 1):
            check_time()
            if _is_too_large(page):
                raise _OverLimit(f"draws more on page {number} than the limit of {MAX_PAGE_BYTES:,} bytes")
            pages.append(page.extract_text(visitor_operand_before=check_time).strip())
            if (size := size + len(pages[-1])) > MAX_TEXT_CHARACTERS:
                break
    except _OverLimit as limit:
        raise DocumentError(str(limit)) from None
    except pypdf.errors.FileNotDecryptedError:
        raise DocumentError("is locked with a password") from None
    except Exception as error:  # A damaged file raises errors of every kind.
        raise DocumentError(f"is a PDF that cannot be read ({error})") from error
    if size > MAX_TEXT_CHARACTERS:
        raise DocumentError(f"holds more than the limit of {MAX_TEXT_CHARACTERS:,} characters")
    return [text.encode("utf-8", "replace").decode() for text in pages]


def _is_too_large(page: Any) -> bool:
    """Whether the page's content stream, or that of any form it embeds, is over MAX_PAGE_BYTES."""
    contents = page.get_contents()
    if contents is not None and len(contents.get_data()) > MAX_PAGE_BYTES:
        return True
    pending, seen = [page], set()
    while pending:
        for part in _entry(_entry(pending.pop(), "/Resources"), "/XObject").values():
            form = part.get_object()
            if id(form) not in seen and hasattr(form, "get_data") and _entry(form, "/Subtype") != "/Image":
                seen.add(id(form))
                pending.append(form)
                with contextlib.suppress(Exception):  # pypdf skips a damaged form, too.
                    if len(form.get_data()) > MAX_PAGE_BYTES:
                        return True
    return False


def _entry(holder: Any, key: str) -> Any:
    value = holder[key] if key in holder else None  # noqa: SIM401 (only indexing follows a reference)
    return value if isinstance(value, dict | str) else {}
