"""What the first release stored still passes, although the web and memory tools now take more arguments."""

import json

import pytest

from tests.support.provider import call, say
from tests.support.web import Site, data
from tests.upgrades.releases import RELEASES, install, unpack, using

SPEC = """
    design_pattern: PATTERN
    tools: [web_search, scrape_webpage, memory-search]
    memory: {type: semantic, embedder: {type: none}, categories: [home, work]}
    memory_seed: [{source: manual.pdf, content: The kettle warranty lasts 24 months.}]
"""
REPLIES = {
    "react": [call("web_search", {"query": "a", "num_results": 2}), call("web_search", {"query": "a"})],
    "rewoo": [say('#E1 = web_search({"query": "a"})')],
}


@pytest.mark.parametrize("pattern", REPLIES)
def test_a_recording_and_a_cache_with_web_tools_and_recalled_memories(p, tmp_path_factory, pattern):
    unpack(RELEASES[0], folder := tmp_path_factory.mktemp("release"))
    p.agent(SPEC.replace("PATTERN", pattern))
    with Site() as site, using(install(folder), p):
        site.routes["/search"] = data({"results": [{"title": "A", "url": "https://a.example", "content": "a"}]})
        p.write(".env", f"SEARXNG_URL={site.url}\n")
        p.chat(*REPLIES[pattern], say("done"), query="kettle warranty", args=("--record", "r.jsonl", "--cache-write"))
    assert "24 months" in json.dumps(p.last) and "manual.pdf" not in json.dumps(p.last)
    p.run("replay", "r.jsonl")
    assert p.chat(query="kettle warranty", args=("--flavour", "mock")).stdout.startswith("done\n")
