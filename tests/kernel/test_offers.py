import json

from mas_runtime import Agent
from tests.compiler.helpers import function
from tests.support.project import offered, texts
from tests.support.provider import call, say


def test_found_tools_make_way_for_later_ones_and_one_in_use_stays(inside):
    groups = ["apple", "birch", "cedar", "daisy", "elder", "fern"]
    for name in (f"{group}_{number}" for group in groups for number in range(25)):
        function(inside, name)
    inside.write("alike.py", "def embed(texts):\n    return [[1.0] for _ in texts]\n")
    inside.agent("tool_registry: ['*_[0-9]*']\nmemory: {enabled: false, embedder: {ref: 'alike.py:embed'}}")
    with Agent.load("agent.yaml") as agent:
        for group in groups:
            inside.llm.script += [call("discover_tools", {"query": group, "top_k": 25})]
            inside.llm.script += [call("apple_24", {"text": "a"}), say("ok")]
            agent.run_sync("hi", "s")
    found = {tool["name"] for tool in json.loads(texts(inside.last, "tool")[-2])["tools"]}
    last = set(offered(inside.last))
    assert len(found) == 25 and len(last) == 128 and last > found | {"discover_tools", "apple_24"}
    assert "apple_23" not in last and not inside.llm.objections
