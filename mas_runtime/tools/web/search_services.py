"""What each search service is asked, and where its reply keeps the results."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from mas_runtime.core.messages import Json


class Query(NamedTuple):
    text: str
    limit: int
    depth: str


class Request(NamedTuple):
    path: str
    fields: Json
    headers: dict[str, str]
    method: str = "GET"


class Service(NamedTuple):
    key_variable: str
    """Empty for one that needs no key."""
    url_variable: str
    default_url: str
    request: Callable[[Query, str], Request]
    results_at: tuple[str, ...]
    link_field: str
    snippet_field: str

    @property
    def enabled_by(self) -> str:
        return self.key_variable or self.url_variable


def _tavily(query: Query, key: str) -> Request:
    fields = {"query": query.text, "max_results": query.limit, "search_depth": query.depth}
    return Request("/search", fields, {"authorization": f"Bearer {key}"}, "POST")


def _serpapi(query: Query, key: str) -> Request:
    return Request("/search.json", {"engine": "google", "q": query.text, "api_key": key}, {})


def _brave(query: Query, key: str) -> Request:
    fields = {"q": " ".join(query.text.split()[:50]), "count": query.limit}
    return Request("/res/v1/web/search", fields, {"x-subscription-token": key})


def _searxng(query: Query, _: str) -> Request:
    return Request("/search", {"q": query.text, "format": "json"}, {})


# In the order in which they are tried.
SERVICES = {
    "tavily": Service(
        "TAVILY_API_KEY", "TAVILY_BASE_URL", "https://api.tavily.com", _tavily, ("results",), "url", "content"
    ),
    "serpapi": Service(
        "SERPAPI_API_KEY", "SERPAPI_BASE_URL", "https://serpapi.com", _serpapi, ("organic_results",), "link", "snippet"
    ),
    "brave": Service(
        "BRAVE_API_KEY",
        "BRAVE_BASE_URL",
        "https://api.search.brave.com",
        _brave,
        ("web", "results"),
        "url",
        "description",
    ),
    "searxng": Service("", "SEARXNG_URL", "", _searxng, ("results",), "url", "content"),
}
