"""The main text, the title and the links of what was fetched."""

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
from mas_runtime.tools.web.address_guard import WebError
from mas_runtime.tools.web.fetch import Reply

MAX_LINKS = 50
# trafilatura copies the tree several times: a million elements take over a gigabyte.
_MAX_TAGS = 100_000
_TAG = re.compile(r"<[A-Za-z]")
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.I)
_META_CHARSET = re.compile(rb"<meta\b[^>]{0,200}charset[^>]{0,100}>", re.I)
_LOOKS_LIKE_HTML = re.compile(rb"<(!doctype\s+html|html|head|body)\b", re.I)
_MEDIA = ("image/", "audio/", "video/", "font/")
# Kept, though hidden: folded sections, and the parts that React streams for its script to move into place.
_UNSEEN = "//script|//style|//template|//noscript|//*[@hidden][@hidden != 'until-found'][not(starts-with(@id, 'S:'))]"
_AROUND_THE_TEXT = "self::nav or self::footer or self::header or self::aside or @role='navigation'"


class Page(NamedTuple):
    title: str
    text: str
    links: list[dict[str, str]]


def media_type(reply: Reply) -> str:
    return reply.header("content-type").partition(";")[0].strip().lower()


def is_html(reply: Reply) -> bool:
    kind = media_type(reply)
    unsaid = kind in ("", "application/octet-stream")
    return kind in ("text/html", "application/xhtml+xml") or bool(unsaid and _LOOKS_LIKE_HTML.search(reply.body[:1024]))


def read_page(reply: Reply) -> Page:
    """Blocks. Raises WebError."""
    try:
        if is_pdf(reply.body):
            return Page("", pdf_text(reply.body), [])
        if media_type(reply).startswith(_MEDIA):
            raise DocumentError("is not text")
        text = text_of(reply)
    except DocumentError as error:
        raise WebError(f"{reply.url} ({media_type(reply) or 'of no stated type'}) {error}") from error
    return read_html(text, reply.url.with_query) if is_html(reply) else Page("", text.strip(), [])


def text_of(reply: Reply) -> str:
    meta = _META_CHARSET.search(reply.body[:4096]) if is_html(reply) else None
    declared = _CHARSET.search(reply.header("content-type")) or _CHARSET.search(
        meta[0].decode("latin-1") if meta else ""
    )
    return decode_text(reply.body, declared[1] if declared else "").text


def read_html(html: str, url: str) -> Page:
    # Importing trafilatura looks for SOCKS support, for a downloader that is not used here.
    warnings.filterwarnings("ignore", "SOCKS support in urllib3")
    trafilatura = import_extra("trafilatura", "web", "Reading a web page")
    one_too_many = next(itertools.islice(_TAG.finditer(html), _MAX_TAGS, None), None)
    html = html[: one_too_many.start()] if one_too_many else html
    # trafilatura takes a fragment for something other than HTML.
    tree = trafilatura.load_html(html if re.search(r"<html\b", html[:50], re.I) else f"<html>{_body_of(html)}</html>")
    if tree is None:
        return Page("", "", [])
    title = " ".join((tree.findtext(".//title") or tree.findtext(".//h1") or "").split())
    for element in tree.xpath(_UNSEEN):
        if element.getparent() is not None:
            element.drop_tree()
    links = _links(tree, url)
    # Without favor_recall, pages made of lists, such as release notes, lose half their text.
    text = trafilatura.extract(tree, url=url, output_format="markdown", include_comments=False, favor_recall=True)
    note = f"[Only the page's first {_MAX_TAGS:,} elements were read.]\n" if one_too_many else ""
    return Page(shorten(title, 300), note + (text or trafilatura.html2txt(tree)).strip(), links)


def _body_of(html: str) -> str:
    return re.sub(r"\A\s*(<\?xml[^>]*>\s*)?(<!doctype[^>]*>)?", "", html, flags=re.I)


def _links(tree: Any, url: str) -> list[dict[str, str]]:
    """Those in the text come before those in menus, which would otherwise use up the limit."""
    base = url
    with contextlib.suppress(ValueError):
        base = urljoin(url, tree.xpath("string(//base/@href)"))
    links: dict[str, str] = {}
    for anchor in (*tree.xpath(f"//a[@href][not(ancestor::*[{_AROUND_THE_TEXT}])]"), *tree.xpath("//a[@href]")):
        with contextlib.suppress(ValueError):
            target = urldefrag(urljoin(base, anchor.get("href").strip())).url
            if target.startswith(("http://", "https://")) and target != url and len(target) <= 500:
                links[target] = links.get(target) or shorten(" ".join(anchor.text_content().split()), 100)
        if len(links) == MAX_LINKS:
            break
    return [{"text": text, "url": target} for target, text in links.items()]
