"""What only the agent's author can mend is said to them, and not to the model alone."""

import json

from tests.support.provider import call, say
from tests.support.web import data, page

KEY = "search-key-4471-abcdefgh"


def test_a_missing_extra_and_a_refused_key_reach_stderr_once(p, site):
    for module in ("ddgs", "trafilatura"):
        p.write(f"absent/{module}.py", f"raise ModuleNotFoundError(name='{module}')")
    site.routes |= {"/page": page("<p>Tides</p>"), "/search": data({"detail": {"error": f"Bad {KEY}"}}, status=401)}
    p.env |= {"PYTHONPATH": str(p.root / "absent"), "TAVILY_API_KEY": KEY, "TAVILY_BASE_URL": site.url}
    tools = [
        {"name": "web_search", "params": {"provider": ["tavily", "ddgs"]}},
        {"name": "scrape_webpage", "params": {"allow_private": True}},
    ]
    p.agent(f"tools: {json.dumps(tools)}")
    done = p.chat(
        *[call("web_search", {"query": "tides"}), call("scrape_webpage", {"url": f"{site.url}/page"})] * 2, say("ok")
    )
    key, search, scrape = done.stderr.splitlines()
    assert "check TAVILY_API_KEY" in key and '".[web]"' in search and '".[web]"' in scrape
    assert done.stdout == "ok\n" and KEY not in done.stderr


def test_a_wrong_setting_reaches_stderr(p):
    p.agent("tools: [{name: web_search, params: {provider: searxng, num_results: lots}}]")
    assert "params.num_results" in p.chat(call("web_search", {"query": "tides"}), say("ok")).stderr
