"""Reads a web page. Private addresses are refused unless the manifest allows them."""

from mas_runtime import Cited, ToolContext, tool


@tool(effect="read")
async def scrape_webpage(
    url: str,
    context: ToolContext,
    *,
    allow_private: bool | list[str] = False,
    extract_links: bool = False,
    browser: bool = False,
    browser_wait: float = 5,
    max_bytes: int = 10_000_000,
) -> Cited:
    """Read the main text of a web page.

    Args:
        url: The page's address, starting with http:// or https://.
    """
    from mas_runtime.tools.web.address_guard import Guard
    from mas_runtime.tools.web.fetch import Fetcher
    from mas_runtime.tools.web.scrape import scrape
    from mas_runtime.tools.web.settings import number, switch

    fetcher = Fetcher(Guard(allow_private), context.env, int(number("max_bytes", max_bytes, 1, 100_000_000)))
    return await scrape(
        url,
        fetcher,
        extract_links=switch("extract_links", extract_links),
        browser=switch("browser", browser),
        wait_s=number("browser_wait", browser_wait, 0.1, 600),
    )
