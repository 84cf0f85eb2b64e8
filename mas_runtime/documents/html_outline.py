"""Reads the headings and the visible text of an HTML file.

The web tools guess at a page's main text, and may drop some. A user's own documents must be searchable in full.
"""

from __future__ import annotations

import re
from html.parser import HTMLParser

from mas_runtime.documents.extraction import DocumentError

Outline = list[tuple[int, str, str]]
"""Each heading's level and text, with the text up to the next heading. Level 0 is the document's own title."""

_CHARSET = re.compile(rb"""<meta\b[^>]{0,200}charset\s*=\s*["']?([\w.:-]+)""", re.I)
_NOT_CONTENT = ("script", "style", "template", "noscript", "nav", "svg")
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_BREAKS = {
    **dict.fromkeys(("p", "pre", "table", "ul", "ol", "dl", "blockquote", "section", "article", "hr"), "\n\n"),
    **dict.fromkeys(("div", "br", "tr", "li", "dt", "dd", "summary", "caption", "figcaption", "option"), "\n"),
    **dict.fromkeys(("header", "footer", "main", "aside", "address"), "\n"),
}


def declared_charset(data: bytes) -> str:
    return found[1].decode() if (found := _CHARSET.search(data[:4096])) else ""


def html_outline(html: str) -> Outline:
    """Raises DocumentError."""
    reader = _Reader()
    try:
        reader.feed(html)
        reader.close()
    except AssertionError as error:  # HTMLParser's way to refuse a malformed `<![`.
        raise DocumentError(f"is not valid HTML at line {reader.getpos()[0]}. Correct it") from error
    return [(level, "".join(title).replace("¶", ""), "".join(body)) for level, title, body in reader.parts]


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[tuple[int, list[str], list[str]]] = [(0, [], [])]
        self._in_heading = self._in_pre = False
        self._skipping: list[str] = []
        self._gap = ""
        """The white space that is owed ahead of the next text."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _NOT_CONTENT:
            self._skipping.append(tag)
        if self._skipping:
            return
        if tag in _HEADINGS:
            self.parts.append((int(tag[1]), [], []))
        elif tag in ("td", "th"):
            self.parts[-1][2].append(f"{self._gap or ' '}|")
            self._gap = " "
        self._change_state(tag, opens=True)

    def handle_endtag(self, tag: str) -> None:
        if tag in self._skipping:
            del self._skipping[self._skipping.index(tag) :]
        elif not self._skipping:
            self._change_state(tag, opens=False)

    def _change_state(self, tag: str, *, opens: bool) -> None:
        if tag in (*_HEADINGS, "title"):
            self._in_heading = opens
        elif tag == "pre":
            self._in_pre = opens
        self._owe(_BREAKS.get(tag, ""))

    def _owe(self, gap: str) -> None:
        self._gap = max(self._gap, gap, key=("", " ", "\n", "\n\n").index)

    def handle_data(self, data: str) -> None:
        if self._skipping:
            return
        text = data if self._in_pre else " ".join(data.split())
        self._owe(" " if data[:1].isspace() and not self._in_pre else "")
        if text:
            _, title, body = self.parts[-1]
            (title if self._in_heading else body).append(self._gap + text)
            self._gap = " " if data[-1].isspace() and not self._in_pre else ""
