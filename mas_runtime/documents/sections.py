"""Divides a document into sections: Markdown and HTML at their headings, and a PDF at its pages."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from mas_runtime.documents.extraction import DocumentError, decode_text, is_pdf, pdf_pages
from mas_runtime.documents.html_outline import Outline, declared_charset, html_outline

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# reStructuredText underlines its headings as Markdown can.
_MARKDOWN = (".md", ".markdown", ".mdx", ".rst")
_HTML = (".html", ".htm", ".xhtml")
SUFFIXES = (*_MARKDOWN, *_HTML, ".pdf", ".txt", ".text", ".adoc")
_MAX_HEADING = 200
_FRONT_MATTER = re.compile(r"\A\s*(---|\+\+\+)[ \t]*\n(?=[\w-]+ ?[:=])(.*?)\n(?:\1|\.\.\.)[ \t]*$", re.S | re.M)
_TITLE = re.compile(r"""^title ?[:=][ \t]*["']?(.*?)["']?$""", re.M)
# Exports from word processors hold their pictures this way.
_EMBEDDED_DATA = re.compile(r"data:[\w/+.-]{1,100};base64,[A-Za-z0-9+/=]+")


class Section(NamedTuple):
    text: str
    heading: str = ""
    """The headings that it stands under, outermost first, as in `Kettle > Warranty`."""
    page: int | None = None


def read_sections(data: bytes, suffix: str) -> list[Section]:
    """Returns the sections that have text. An unknown suffix means plain text. Raises DocumentError."""
    if is_pdf(data):
        pages = [Section(text.replace("\0", ""), page=n) for n, text in enumerate(pdf_pages(data), 1) if text]
        if not pages:
            raise DocumentError("is a PDF with no text, such as a scan. Run OCR on it")
        return pages
    if suffix == ".pdf":
        raise DocumentError("is not a PDF, despite its name. Save or download it again")
    text = decode_text(data, declared_charset(data) if suffix in _HTML else "").text
    if text.startswith("{\\rtf"):
        raise DocumentError("is an RTF document, despite its name. Save it as plain text")
    if suffix in _HTML:
        return list(_sections(html_outline(text)))
    return list(_sections(_markdown_outline(text) if suffix in _MARKDOWN else [(0, "", text)]))


def _sections(outline: Outline) -> Iterator[Section]:
    trail: dict[int, str] = {}
    for (level, title, body), (next_level, _, _) in itertools.pairwise([*outline, (0, "", "")]):
        title = " ".join(title.split())
        # A very long heading is really a paragraph, so all of it must be searchable.
        text = (f"{title}\n\n{body}" if len(title) > _MAX_HEADING else body).strip()
        trail = {above: each for above, each in trail.items() if above < level} | {level: title[:_MAX_HEADING]}
        # A heading with nothing under it, not even another heading, would otherwise be lost.
        if text := text or (title if next_level <= level else ""):
            yield Section(text, " > ".join(dict.fromkeys(filter(None, trail.values()))))


def _markdown_outline(text: str) -> Outline:
    title = ""
    if front := _FRONT_MATTER.match(text):
        title, text = (found[1] if (found := _TITLE.search(front[2])) else ""), text[front.end() :]
    text = _EMBEDDED_DATA.sub("", text)
    lines, tokens = text.split("\n"), _block_parser().parse(text)
    outline, level, start = [], 0, 0
    for at, token in enumerate(tokens):
        first, after = token.map or (0, 0)
        if token.type == "html_block" and token.content.startswith("<!--"):
            # Readers never see a comment, so it is not part of the document.
            lines[first:after] = [token.content.partition("-->")[2].strip(), *[""] * (after - first - 1)]
        elif token.type == "heading_open" and token.level == 0:
            outline.append((level, title, "\n".join(lines[start:first])))
            level, title, start = int(token.tag[1]), tokens[at + 1].content.strip("*"), after
    return [*outline, (level, title, "\n".join(lines[start:]))]


@functools.cache
def _block_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt().disable("inline")
