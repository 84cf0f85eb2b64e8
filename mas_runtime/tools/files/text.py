"""Changes a text file's content, and keeps its encoding, byte order mark and line ends."""

from __future__ import annotations

import codecs
import re
from collections import Counter
from typing import NamedTuple

from mas_runtime.core.text import marked_encoding
from mas_runtime.documents.extraction import DecodedText, DocumentError, decode_text, is_pdf
from mas_runtime.tools.files.root import FileError

_LINE_END = re.compile(r"\r\n|\r|\n")
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def text_in(data: bytes) -> DecodedText | None:
    """The text with its line ends normalised, or None for binary data."""
    if (b"\0" in data and not marked_encoding(data)) or is_pdf(data):
        return None
    try:
        return decode_text(data)
    except DocumentError:
        return None


class TextFile(NamedTuple):
    """A file's text with its own line ends, and how it is encoded."""

    text: str = ""
    encoding: str = "utf-8"
    mark: bytes = b""

    @classmethod
    def of(cls, data: bytes) -> TextFile | None:
        """None for binary data, and for text that would not be encoded to the same bytes again."""
        if (decoded := text_in(data)) is None:
            return None
        unmarked = b"", decoded.guessed_encoding or "utf-8"
        mark, encoding = next((each for each in _MARKS if data.startswith(each[0])), unmarked)
        file = cls(data[len(mark) :].decode(encoding, "replace"), encoding, mark)
        return file if mark + file.text.encode(encoding, "replace") == data else None

    def rewritten(self, content: str) -> bytes:
        return self._encoded(_with_line_ends(content, self.text))

    def edited(self, old: str, new: str) -> bytes:
        """Replaces the one place that holds `old`, whatever its line ends. Raises FileError unless there is one."""
        text, old = _LINE_END.sub("\n", self.text), _LINE_END.sub("\n", old)
        if not old:
            raise FileError("`old` is empty. Give the text to replace, or use write_file.")
        if (start := text.find(old)) < 0:
            raise FileError("`old` is not in the file. Read the file, and copy the text exactly, with its white space.")
        if (again := text.find(old, start + 1)) >= 0:
            first, second = (text.count("\n", 0, at) + 1 for at in (start, again))
            raise FileError(
                f"`old` is in the file {max(text.count(old), 2)} times, first on lines {first} and {second}. "
                "Add the text around it, so that it occurs exactly once."
            )
        start, end = self._offset(start), self._offset(start + len(old))
        replacement = _with_line_ends(new, self.text[start:end] if "\n" in old else self.text)
        return self._encoded(self.text[:start] + replacement + self.text[end:])

    def _offset(self, normalised: int) -> int:
        """Turns an offset in the text with one character for each line end into one in the file's own text."""
        for pair in re.finditer("\r\n", self.text):
            if pair.start() >= normalised:
                break
            normalised += 1
        return normalised

    def _encoded(self, text: str) -> bytes:
        try:
            return self.mark + text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise FileError(f"The file is in {self.encoding}, which cannot hold {text[error.start]!a}.") from None


def _with_line_ends(text: str, like: str) -> str:
    """`text` with the line end that is most common in `like`. It is unchanged if that has none."""
    common = Counter(_LINE_END.findall(like)).most_common(1)
    return _LINE_END.sub(common[0][0], text) if common else text
