"""Runs a page's scripts in Chromium.

The browser has no network of its own. Each request that it makes is answered through the guarded fetcher, and
whatever cannot be answered that way (WebSockets, WebRTC, prefetching) is blocked.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import shutil
from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING

from mas_runtime.core.errors import SetupError, import_extra
from mas_runtime.core.secrets import shorten
from mas_runtime.tools.web.address_guard import WebError
from mas_runtime.tools.web.fetch import USER_AGENT, FetchedResponse, Fetcher, web_url

if TYPE_CHECKING:
    from playwright.async_api import Browser, Playwright, Route

MAX_REQUESTS = 200
_NO_NETWORK = (
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--proxy-server=http://no-network.invalid",
    "--proxy-bypass-list=<-loopback>",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
)
_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "TZ", "LD_LIBRARY_PATH")
_TRANSFER_HEADERS = ("content-encoding", "content-length", "transfer-encoding", "connection")


async def render(first: FetchedResponse, fetcher: Fetcher, wait_s: float) -> tuple[str, str]:
    """Loads an already fetched page in the browser. Returns its final URL, and its HTML after its scripts have run."""
    playwright = import_extra("playwright.async_api", "browser", "Running a page's scripts")
    relay = _RequestRelay(first, fetcher)
    async with playwright.async_playwright() as driver:
        browser = await _launch(driver, fetcher.env)
        try:
            context = await browser.new_context(service_workers="block", accept_downloads=False, user_agent=USER_AGENT)
            await context.route("**/*", relay.answer)
            page = await context.new_page()
            await page.goto(first.url.with_query, wait_until="domcontentloaded", timeout=0)
            with contextlib.suppress(playwright.TimeoutError):  # A page that polls is never idle.
                await page.wait_for_load_state("networkidle", timeout=wait_s * 1000)
            if not page.url.startswith(("http://", "https://")):
                raise relay.failed_navigation or WebError(f"{first.url} went on to something other than a web page")
            return web_url(page.url).with_query, shorten(await page.content(), fetcher.max_bytes)
        except playwright.Error as error:
            cause = f"the browser could not show {first.url}: {error.message.splitlines()[0]}"
            raise relay.failed_navigation or WebError(cause) from error
        finally:
            await relay.stop()
            await browser.close()


async def _launch(driver: Playwright, env: Mapping[str, str]) -> Browser:
    from playwright.async_api import Error

    own = driver.chromium.executable_path
    program = env.get("MAS_BROWSER") or (own if os.path.exists(own) else next(filter(shutil.which, _PROGRAMS), ""))
    remedy = "Install Chromium, run `playwright install chromium`, or set MAS_BROWSER to a Chromium's path."
    if not (path := shutil.which(program)):
        raise SetupError(f"there is no browser{f' at {program}' if program else ''}. {remedy}")
    bare = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    # Chromium's sandbox starts neither as root nor in most containers.
    for sandbox in (True, False) if os.geteuid() else (False,):
        try:
            return await driver.chromium.launch(
                executable_path=path, args=_NO_NETWORK, env={**bare}, chromium_sandbox=sandbox, handle_sigint=False
            )
        except Error as error:
            cause = error.message.splitlines()[0]
    raise SetupError(f"{path} did not start ({cause}). {remedy}")


class _RequestRelay:
    """Answers the browser's requests through the guarded fetcher, up to MAX_REQUESTS of them."""

    def __init__(self, first: FetchedResponse, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._fetched: FetchedResponse | None = first
        """The page that was already fetched, kept to answer the browser's first navigation."""
        self._requests_left = MAX_REQUESTS
        self._slots = asyncio.Semaphore(8)
        self._running: set[asyncio.Task[None]] = set()
        self.failed_navigation: WebError | None = None

    def answer(self, route: Route) -> None:
        task = asyncio.create_task(self._answer(route))
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def stop(self) -> None:
        self._requests_left = 0
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _answer(self, route: Route) -> None:
        from playwright.async_api import Error

        with contextlib.suppress(Error):  # The page no longer waits for this request.
            try:
                await self._fulfil(route)
            except Exception as error:
                if isinstance(error, WebError) and route.request.is_navigation_request():
                    self.failed_navigation = error
                await route.abort()

    async def _fulfil(self, route: Route) -> None:
        request = route.request
        self._requests_left -= 1
        if self._requests_left < 0 or request.resource_type in ("image", "media", "font"):
            return await route.abort()
        url, navigates = web_url(request.url), request.is_navigation_request()
        if navigates and self._fetched:
            reply, self._fetched = self._fetched, None
            if reply.url.origin == url.origin:
                return await _fulfil_with(route, reply)
        headers = [each for each in (await request.all_headers()).items() if not each[0].startswith(":")]
        async with self._slots:
            reply = await self._fetcher.fetch(url, request.method, headers, request.post_data_buffer or b"")
        if navigates and reply.url.with_query != url.with_query:
            # Playwright does not intercept the target of an HTTP redirect, so redirect with a meta refresh.
            refresh = f'<meta http-equiv="refresh" content="0;url={escape(reply.url.with_query)}">'
            return await route.fulfill(content_type="text/html", body=refresh)
        return await _fulfil_with(route, reply)


async def _fulfil_with(route: Route, reply: FetchedResponse) -> None:
    headers: dict[str, str] = {}
    for name, value in reply.headers:
        if name not in _TRANSFER_HEADERS:
            separator = "\n" if name == "set-cookie" else ", "
            headers[name] = headers[name] + separator + value if name in headers else value
    await route.fulfill(status=reply.status, headers=headers, body=reply.body)
