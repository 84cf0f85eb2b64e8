"""Loopback servers stand for the services, and a stand-in module for ddgs: no test searches the web."""

import json
import sys
from types import SimpleNamespace

import pytest

from tests.support.provider import call, say
from tests.support.web import HANG, data, page, use, value_of

KEY = "search-key/4471+abcdefgh"
TIDES = {"title": "Tides & more", "url": "https://tides.example/a", "snippet": "High water at noon."}
HITS = {
    "tavily": ("/search", {"answer": None, "results": [{"title": "Tides & more", "url": TIDES["url"], "content": "High water\nat noon.", "score": 0.9}]}),
    "serpapi": ("/search.json", {"search_metadata": {"status": "Success"}, "organic_results": [{"position": 1, "title": "Tides & more", "link": TIDES["url"], "snippet": "High water at noon."}]}),
    "brave": ("/res/v1/web/search", {"web": {"results": [{"title": "Tides &amp; more", "url": TIDES["url"], "description": "<strong>High water</strong> at noon."}]}}),
    "searxng": ("/search", {"results": [{"title": "Tides & more", "url": TIDES["url"], "content": "High water at noon."}], "unresponsive_engines": [["bing", "timeout"]]}),
}  # fmt: skip


@pytest.fixture(autouse=True)
def keyless(monkeypatch):
    class SearchError(Exception):
        pass

    def text(query, max_results):
        module.queries.append(query)
        if isinstance(module.outcome, str):
            raise SearchError(module.outcome)
        return module.outcome

    module = SimpleNamespace(
        DDGS=lambda proxy, timeout: SimpleNamespace(text=text),
        exceptions=SimpleNamespace(DDGSException=SearchError),
        queries=[],
        outcome=[{"title": TIDES["title"], "href": TIDES["url"], "body": TIDES["snippet"]}],
    )
    monkeypatch.setitem(sys.modules, "ddgs", module)
    return module


def set_up(p, site, name, reply=None):
    path, hit = HITS[name]
    site.routes[f"/{name}{path}"] = reply or data(hit)
    lines = [f"{name.upper()}_API_KEY={KEY}", f"{name.upper()}_BASE_URL={site.url}/{name}"]
    lines = [f"SEARXNG_URL={site.url}/{name}/"] if name == "searxng" else lines
    p.write(".env", "\n".join(p.lines(".env") + lines))


def search(p, query="tides", **params):
    return use(p, {"name": "web_search", "params": params}, {"query": query})[0]


@pytest.mark.parametrize("name", HITS)
def test_each_service_gives_the_same_results(inside, site, name):
    set_up(inside, site, name)
    query = "marée & q=1 #2"
    assert value_of(search(inside, query, num_results=3, search_depth="advanced")) == {
        "provider": name,
        "results": [TIDES],
    }
    [sent] = site.requests
    assert (json.loads(sent.body) if sent.body else sent.query) == {
        "tavily": {"query": query, "max_results": 3, "search_depth": "advanced"},
        "serpapi": {"engine": "google", "q": query, "api_key": KEY},
        "brave": {"q": query, "count": "3"},
        "searxng": {"q": query, "format": "json"},
    }[name]
    assert sent.headers["authorization"] == (f"Bearer {KEY}" if name == "tavily" else None)
    assert sent.headers["x-subscription-token"] == (KEY if name == "brave" else None)


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("tavily", {"results": []}),
        ("serpapi", {"search_metadata": {"status": "Success"}, "error": "Google hasn't returned any results."}),
        ("brave", {"type": "search"}),
        ("searxng", {"results": [], "unresponsive_engines": []}),
    ],
)
def test_finding_nothing_is_no_error(inside, site, name, reply):
    set_up(inside, site, name, data(reply))
    assert "Nothing was found" in search(inside) and inside.events("tool_call_end")[0]["status"] == "ok"


@pytest.mark.parametrize(
    ("name", "reply", "why"),
    [
        ("tavily", data({"detail": {"error": "Unauthorized"}}, 401), "HTTP 401 (Unauthorized); check TAVILY_API_KEY"),
        ("tavily", data({"detail": {"error": "Over the plan"}}, 432), "HTTP 432 (Over the plan)"),
        ("tavily", data({}, 429, retry_after="3600"), "HTTP 429"),
        ("serpapi", data({"error": f"Invalid key {KEY}"}, 401), "Invalid key [redacted]"),
        ("serpapi", data({"error": "Your account has run out of searches."}, 429), "run out of searches"),
        ("serpapi", data({"error": "Engine down", "search_metadata": {"status": "Error"}}), "Engine down"),
        ("brave", data({"error": {"code": "SUBSCRIPTION_TOKEN_INVALID", "detail": "No"}}, 422), "check BRAVE_API_KEY"),
        ("searxng", page("Forbidden", status=403), "add json to search.formats"),
        ("searxng", page("<html>Sign in</html>"), "not a JSON object; check SEARXNG_URL"),
        ("searxng", data({"results": [], "unresponsive_engines": [["bing", "CAPTCHA"]]}), "CAPTCHA"),
    ],
)
def test_a_failure_is_quoted_and_goes_to_nobody_else(inside, site, keyless, name, reply, why):
    set_up(inside, site, name, reply)
    result = search(inside)
    assert why in result and KEY not in result and inside.events("tool_call_end")[0]["status"] == "error"
    assert len(site.requests) == 1 and not keyless.queries


@pytest.mark.parametrize("reply", [data({}, 500), data({}, 401), HANG])
def test_tavily_falls_back_to_serpapi(inside, site, reply):
    set_up(inside, site, "tavily", reply)
    set_up(inside, site, "serpapi")
    got = value_of(search(inside, provider_timeout=1))
    assert (got["provider"], got["results"], len(site.requests)) == ("serpapi", [TIDES], 2)
    assert got["failed"][0].startswith("tavily: ")


def test_the_last_service_is_retried_three_times(inside, site):
    busy = data({}, 503, retry_after="0")
    set_up(inside, site, "tavily", [busy] * 7 + [data(HITS["tavily"][1])])
    assert "HTTP 503" in search(inside) and len(site.requests) == 4
    assert value_of(search(inside))["results"] == [TIDES]


def test_choosing_a_service(inside, site, monkeypatch):
    set_up(inside, site, "tavily")
    set_up(inside, site, "searxng")
    monkeypatch.setenv("SEARCH_PROVIDER", "SearXNG")
    assert value_of(search(inside))["provider"] == "searxng"
    assert value_of(search(inside, provider=["brave", "tavily"]))["failed"] == [
        "brave: set BRAVE_API_KEY, in the environment or in .env"
    ]
    assert "params.provider must be one of tavily, " in search(inside, provider="bing")
    assert "params.num_results must be a number from 1 to 20" in search(inside, num_results=0)
    assert "the query is empty" in search(inside, " \n")


def test_odd_results_are_dropped_and_the_count_is_kept(inside, site):
    odd = [None, {"title": "no link"}, {"url": "javascript:go()"}, {"url": "https://a.example/\n[9] x"}]
    odd.append({"url": "https://a.example/" + "x" * 2000})
    good = [{"url": f"https://a.example/{n}", "title": None} for n in (1, 1, 2, 3)]
    set_up(inside, site, "searxng", data({"results": odd + good}))
    titles = [each["title"] for each in value_of(search(inside, num_results=2))["results"]]
    assert titles == ["https://a.example/1", "https://a.example/2"]


def test_with_nothing_set_up_the_search_is_keyless(inside, keyless, monkeypatch):
    assert value_of(search(inside)) == {"provider": "ddgs", "results": [TIDES]}
    keyless.outcome = "No results found."
    assert "Nothing was found" in search(inside)
    keyless.outcome = "ConnectError"
    assert "ddgs: ConnectError; TAVILY_API_KEY" in search(inside)
    monkeypatch.setitem(sys.modules, "ddgs", None)
    assert 'pip install ".[web]"' in search(inside)


def test_sources_become_numbered_citations(p, site):
    found = [{"title": name, "url": f"{site.url}/{name}", "content": "..."} for name in ("a", "b")]
    set_up(p, site, "tavily", data({"results": found}))
    site.routes |= {f"/{name}": page(f"<title>{name}</title><p>Words.</p>") for name in ("b", "c")}
    p.agent("tools: [web-search, {name: scrape_webpage, params: {allow_private: true}}]")
    reads = [call("scrape_webpage", {"url": f"{site.url}/{name}"}) for name in ("c", "b")]
    done = p.chat(call("web_search", {"query": "tides"}), *reads, say("Noon [2]."), args=["--json"])
    assert json.loads(done.stdout)["citations"] == [
        {"n": n, "title": name, "url": f"{site.url}/{name}"} for n, name in enumerate("abc", 1)
    ]
    assert p.last["messages"][-1]["content"].endswith(f"[2] b {site.url}/b") and KEY.encode() not in p.stored()
