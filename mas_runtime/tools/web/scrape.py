"""The `scrape_webpage` tool: fetches a URL, optionally runs its scripts, and returns its text."""

from __future__ import annotations

from http import HTTPStatus

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.threads import in_thread
from mas_runtime.core.tools import Cited
from mas_runtime.tools.web.address_guard import WebError
from mas_runtime.tools.web.fetch import Fetcher, web_url
from mas_runtime.tools.web.page import is_html, read_html, read_page
from mas_runtime.tools.web.settings import warn_misconfigured

_PHRASES = {status.value: f" ({status.phrase})" for status in HTTPStatus}


async def scrape(address: str, fetcher: Fetcher, *, extract_links: bool, browser: bool, wait_s: float) -> Cited:
    reply = await fetcher.fetch(web_url(address))
    if reply.status >= 300:
        raise WebError(f"{reply.url} answered with HTTP {reply.status}{_PHRASES.get(reply.status, '')}")
    try:
        if browser and is_html(reply):
            from mas_runtime.tools.web.browser import render

            url, html = await render(reply, fetcher, wait_s)
            page = await in_thread(lambda: read_html(html, url))
        else:
            url, page = reply.url.with_query, await in_thread(lambda: read_page(reply))
    except SetupError as error:
        warn_misconfigured(str(error))
        raise
    if not page.text and not (extract_links and page.links):
        scripted = not browser and b"<script" in reply.body.lower()
        hint = ". It may need scripts, which the agent's author can turn on with params.browser" if scripted else ""
        raise WebError(f"{reply.url} has no text{hint}")
    # The text comes last, because a result that is too long is truncated at its end.
    value: Json = {"url": url, "title": page.title, **({"links": page.links} if extract_links else {})}
    return Cited(value | {"text": page.text}, [{"title": page.title or url, "url": url}])
