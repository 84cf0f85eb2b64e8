"""The supported search APIs: how to build each one's request, and where its reply holds the results."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from mas_runtime.core.messages import Json


class Query(NamedTuple):
    """The words to search for, the number of results wanted, and the search depth (for Tavily)."""

    text: str
    limit: int
    depth: str


class SearchRequest(NamedTuple):
    """An API request. `fields` go in the query string of a GET, or the JSON body of a POST."""

    path: str
    fields: Json
    headers: dict[str, str]
    method: str = "GET"


class SearchService(NamedTuple):
    key_variable: str
    """The environment variable that holds the API key. Empty if the service needs none."""
    url_variable: str
    default_url: str
    request: Callable[[Query, str], SearchRequest]
    results_at: tuple[str, ...]
    """The path of keys to the list of results in the reply."""
    link_field: str
    snippet_field: str

    @property
    def enabled_by(self) -> str:
        """The environment variable that must be set for this service to be used."""
        return self.key_variable or self.url_variable


def _tavily(query: Query, key: str) -> SearchRequest:
    fields = {"query": query.text, "max_results": query.limit, "search_depth": query.depth}
    return SearchRequest("/search", fields, {"authorization": f"Bearer {key}"}, "POST")


def _serpapi(query: Query, key: str) -> SearchRequest:
    return SearchRequest("/search.json", {"engine": "google", "q": query.text, "api_key": key}, {})


def _brave(query: Query, key: str) -> SearchRequest:
    fields = {"q": " ".join(query.text.split()[:50]), "count": query.limit}
    return SearchRequest("/res/v1/web/search", fields, {"x-subscription-token": key})


def _searxng(query: Query, _: str) -> SearchRequest:
    return SearchRequest("/search", {"q": query.text, "format": "json"}, {})


# In the order in which they are tried.
SERVICES = {
    "tavily": SearchService(
        "TAVILY_API_KEY", "TAVILY_BASE_URL", "https://api.tavily.com", _tavily, ("results",), "url", "content"
    ),
    "serpapi": SearchService(
        "SERPAPI_API_KEY", "SERPAPI_BASE_URL", "https://serpapi.com", _serpapi, ("organic_results",), "link", "snippet"
    ),
    "brave": SearchService(
        "BRAVE_API_KEY",
        "BRAVE_BASE_URL",
        "https://api.search.brave.com",
        _brave,
        ("web", "results"),
        "url",
        "description",
    ),
    "searxng": SearchService("", "SEARXNG_URL", "", _searxng, ("results",), "url", "content"),
}
