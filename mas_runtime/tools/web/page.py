"""Extracts the title, main text and links from a fetched HTML page, PDF or text file."""

from __future__ import annotations

import contextlib
import itertools
import re
import warnings
from typing import Any, NamedTuple
from urllib.parse import urldefrag, urljoin

from mas_runtime.core.errors import import_extra
from mas_runtime.core.secrets import shorten
from mas_runtime.documents.extraction import DocumentError, decode_text, is_pdf, pdf_text
from mas_runtime.documents.html_outline import declared_charset
from mas_runtime.tools.web.address_guard import WebError
from mas_runtime.tools.web.fetch import FetchedResponse

MAX_LINKS = 50
# trafilatura copies the tree several times: a million elements take over a gigabyte.
_MAX_TAGS = 100_000
_TAG = re.compile(r"<[A-Za-z]")
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.I)
_LOOKS_LIKE_HTML = re.compile(rb"<(!doctype\s+html|html|head|body)\b", re.I)
_MEDIA = ("image/", "audio/", "video/", "font/")
# Two kinds of hidden element are kept: collapsed sections, and content that React streams in for a script to show.
_INVISIBLE = (
    "//script|//style|//template|//noscript|//*[@hidden][@hidden != 'until-found'][not(starts-with(@id, 'S:'))]"
)
_NAVIGATION = "self::nav or self::footer or self::header or self::aside or @role='navigation'"


class PageContent(NamedTuple):
    title: str
    text: str
    links: list[dict[str, str]]


def media_type(reply: FetchedResponse) -> str:
    return reply.header("content-type").partition(";")[0].strip().lower()


def is_html(reply: FetchedResponse) -> bool:
    kind = media_type(reply)
    untyped = kind in ("", "application/octet-stream")
    return kind in ("text/html", "application/xhtml+xml") or bool(
        untyped and _LOOKS_LIKE_HTML.search(reply.body[:1024])
    )


def read_page(reply: FetchedResponse) -> PageContent:
    """Extracts the content by its type. This is slow, so call it in a thread. Raises WebError."""
    try:
        if is_pdf(reply.body):
            return PageContent("", pdf_text(reply.body), [])
        if media_type(reply).startswith(_MEDIA):
            raise DocumentError("is not text")
        text = text_of(reply)
    except DocumentError as error:
        raise WebError(f"{reply.url} ({media_type(reply) or 'of no stated type'}) {error}") from error
    return read_html(text, reply.url.with_query) if is_html(reply) else PageContent("", text.strip(), [])


def text_of(reply: FetchedResponse) -> str:
    """Decodes the body with the charset that its header or its meta tag declares."""
    if in_header := _CHARSET.search(reply.header("content-type")):
        return decode_text(reply.body, in_header[1]).text
    return decode_text(reply.body, declared_charset(reply.body) if is_html(reply) else "").text


def read_html(html: str, url: str) -> PageContent:
    """Extracts the title, the main text as Markdown, and the links."""
    # Importing trafilatura looks for SOCKS support, for a downloader that is not used here.
    warnings.filterwarnings("ignore", "SOCKS support in urllib3")
    trafilatura = import_extra("trafilatura", "web", "Reading a web page")
    one_too_many = next(itertools.islice(_TAG.finditer(html), _MAX_TAGS, None), None)
    html = html[: one_too_many.start()] if one_too_many else html
    # trafilatura takes a fragment for something other than HTML.
    tree = trafilatura.load_html(html if re.search(r"<html\b", html[:50], re.I) else f"<html>{_body_of(html)}</html>")
    if tree is None:
        return PageContent("", "", [])
    title = " ".join((tree.findtext(".//title") or tree.findtext(".//h1") or "").split())
    for element in tree.xpath(_INVISIBLE):
        if element.getparent() is not None:
            element.drop_tree()
    links = _links(tree, url)
    # Without favor_recall, pages made of lists, such as release notes, lose half their text.
    text = trafilatura.extract(tree, url=url, output_format="markdown", include_comments=False, favor_recall=True)
    note = f"[Only the page's first {_MAX_TAGS:,} elements were read.]\n" if one_too_many else ""
    return PageContent(shorten(title, 300), note + (text or trafilatura.html2txt(tree)).strip(), links)


def _body_of(html: str) -> str:
    return re.sub(r"\A\s*(<\?xml[^>]*>\s*)?(<!doctype[^>]*>)?", "", html, flags=re.I)


def _links(tree: Any, url: str) -> list[dict[str, str]]:
    """The page's links. Those in the main text come first, since menus would otherwise use up the limit."""
    base = url
    with contextlib.suppress(ValueError):
        base = urljoin(url, tree.xpath("string(//base/@href)"))
    links: dict[str, str] = {}
    for anchor in (*tree.xpath(f"//a[@href][not(ancestor::*[{_NAVIGATION}])]"), *tree.xpath("//a[@href]")):
        with contextlib.suppress(ValueError):
            target = urldefrag(urljoin(base, anchor.get("href").strip())).url
            if target.startswith(("http://", "https://")) and target != url and len(target) <= 500:
                links[target] = links.get(target) or shorten(" ".join(anchor.text_content().split()), 100)
        if len(links) == MAX_LINKS:
            break
    return [{"text": text, "url": target} for target, text in links.items()]
