"""The settings that the model may choose for each call."""

import json

import pytest

from mas_runtime import Agent
from tests.support.provider import say
from tests.support.web import data, page, use, value_of

PAGE = '<html><body><p>Starship flew four times.</p><a href="/next">Next</a></body></html>'


@pytest.fixture
def searches(inside, site):
    """The bodies of the requests that a Tavily stand-in has had."""
    site.routes["/search"] = data({"results": [{"title": "Flights", "url": f"{site.url}/page", "content": "Four."}]})
    site.routes["/page"] = page(PAGE)
    inside.write(".env", f"TAVILY_API_KEY=tvly-4471abcdefgh\nTAVILY_BASE_URL={site.url}\n")
    return lambda: [json.loads(each.body) for each in site.requests if each.body]


@pytest.mark.parametrize(
    ("params", "chosen", "sent"),
    [
        ({}, {}, (5, "basic")),
        ({}, {"num_results": 8, "search_depth": "advanced"}, (8, "advanced")),
        ({}, {"num_results": 500}, (20, "basic")),
        ({"num_results": 3, "search_depth": "basic"}, {"num_results": 8, "search_depth": "advanced"}, (3, "basic")),
        ({"num_results": 9, "search_depth": "Advanced"}, {"num_results": 2, "search_depth": "fast"}, (2, "fast")),
    ],
)
def test_the_model_chooses_within_the_manifests_limits(inside, searches, params, chosen, sent):
    use(inside, {"name": "web_search", "params": params}, {"query": "q", **chosen})
    assert [(each["max_results"], each["search_depth"]) for each in searches()] == [sent]


@pytest.mark.parametrize(("params", "has_links"), [({}, True), ({"extract_links": False}, False)])
def test_the_model_gets_links_unless_the_manifest_rules_them_out(inside, site, searches, params, has_links):
    entry = {"name": "scrape_webpage", "params": {"allow_private": True, **params}}
    (result,) = use(inside, entry, {"url": f"{site.url}/page", "extract_links": True})
    assert ("links" in value_of(result)) == has_links


def test_a_rewoo_plan_may_choose_the_number_of_results(inside, searches):
    inside.agent("design_pattern: rewoo\ntools: [web_search, {name: scrape_webpage, params: {allow_private: true}}]")
    steps = [
        ("web_search", {"query": "a", "num_results": 4}),
        ("scrape_webpage", {"url": "#E1"}),
        ("web_search", {"query": "b"}),
    ]
    plan = [
        f"Step {n}:\nThought: Next.\nTool: {tool}\nArgs: {json.dumps(args)}" for n, (tool, args) in enumerate(steps, 1)
    ]
    inside.llm.script += [say("\n\n".join(plan)), say("Four.")]
    with Agent.load("agent.yaml") as agent:
        assert agent.run_sync("Flights?").answer == "Four."
    assert {each["query"]: each["max_results"] for each in searches()} == {"a": 4, "b": 5}
    assert "Starship flew four times." in json.dumps(inside.last)
