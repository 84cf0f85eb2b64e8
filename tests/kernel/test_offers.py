import json

from mas_runtime import Agent
from tests.compiler.helpers import function
from tests.support.in_process import ask
from tests.support.project import offered, texts
from tests.support.provider import call, calls, say, tool_call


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


def test_what_stays_on_offer_does_not_depend_on_which_call_is_quicker(inside):
    waits = "import asyncio\nasync def slow():\n    await asyncio.sleep(0.05)\nasync def quick(): ..."
    inside.write("tools/slow.py", waits)
    inside.write("tools/quick.py", waits)
    for number in range(126):
        function(inside, f"listed_{number}")
    inside.write("alike.py", "def embed(texts):\n    return [[1.0] for _ in texts]\n")
    inside.agent(f"""
        tools: {[f"listed_{number}" for number in range(126)]}
        tool_registry: [{{name: slow, effect: read}}, {{name: quick, effect: read}}]
        memory: {{enabled: false, embedder: {{ref: 'alike.py:embed'}}}}
    """)
    both = calls(tool_call("slow", {}), tool_call("quick", {}))
    ask(inside, call("discover_tools", {"query": "slow quick"}), both, say("ok"))
    assert {"slow", "quick"}.intersection(offered(inside.last)) == {"quick"}
