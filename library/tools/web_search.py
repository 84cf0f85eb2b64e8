"""Searches the web through whichever service is set up."""

from mas_runtime import Cited, ToolContext, tool


@tool(effect="read", timeout=60)
async def web_search(
    query: str,
    context: ToolContext,
    *,
    provider: str | list[str] = "",
    num_results: int = 5,
    search_depth: str = "basic",
    provider_timeout: float = 15,
) -> Cited:
    """Search the web for current information. Gives each result's title, URL and a snippet.

    Args:
        query: The words to search for.
    """
    from mas_runtime.tools.web.choices import MAX_RESULTS, SEARCH_DEPTHS
    from mas_runtime.tools.web.search import search
    from mas_runtime.tools.web.search_services import Query
    from mas_runtime.tools.web.settings import choice, number

    count = int(number("num_results", num_results, 1, MAX_RESULTS))
    depth = choice("params.search_depth", search_depth, SEARCH_DEPTHS)
    timeout = number("provider_timeout", provider_timeout, 0.1, 600)
    return await search(Query(query, count, depth), provider, timeout, context.env)
