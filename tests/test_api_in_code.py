"""What a program can give an agent in code, and what it gets back."""

import asyncio
import json

import pytest

from mas_runtime import Agent, ManifestError, Result, SetupError
from tests.support.in_process import ask
from tests.support.project import KEY, offered, texts
from tests.support.provider import call, say


def as_dict(**spec):
    return {
        "apiVersion": "mas/v1",
        "kind": "Agent",
        "metadata": {"name": "clerk"},
        "spec": {"description": "d", **spec},
    }


def forbid(p, name):
    p.write("config.yaml", f"require: {{forbid_tools: [{name}]}}")


def stock() -> int:
    """How many there are."""
    return 3


def test_an_agent_from_a_dict_finds_files_and_can_be_resumed(inside):
    inside.with_note()
    manifest = as_dict(tools=["note"], governance={"hitl_on_tool": True})
    assert ask(inside, call("note", {"text": "a"}), manifest=manifest, session="s").status == "suspended"
    inside.llm.script.append(say("noted"))
    assert inside.run("resume", "s", "--approve").stdout == "noted\n" and inside.lines() == ["a"]


def test_errors_in_a_dict_name_the_keys_and_require_applies(inside):
    inside.agent()
    endless = {}
    endless["a"] = endless
    forbid(inside, "calculator")
    for spec, message in (
        ({"tols": []}, r"<dict>\.spec\.tols.*tools"),
        ({"tools": ["nothing"]}, r"<dict>\.spec\.tools\[0\].*nothing"),
        ({"tools": [stock]}, r"<dict>\.spec\.tools\[0\].*function"),
        ({"context": endless}, "64 levels"),
        ({"tools": ["calculator"]}, "forbid_tools"),
    ):
        with pytest.raises(ManifestError, match=message):
            Agent.load(as_dict(**spec))


def test_a_secret_in_a_dict_is_refused_and_not_shown(inside):
    inside.agent()
    member = {"id": "far", "url": "http://ana:hunter2hunter2@127.0.0.1:1"}
    with pytest.raises(ManifestError, match=r"<dict>.spec.agency.agents\[0\].url.*cannot hold a secret") as caught:
        Agent.load(as_dict() | {"kind": "MAS", "spec": {"agency": {"agents": [member]}}})
    assert "hunter2" not in str(caught.value)


def test_an_added_tool_passes_the_gate_and_the_session_and_memory_stay(inside):
    inside.agent("governance: {hitl_on_tool: true}\nmemory: {type: semantic, embedder: {type: none}}")
    inside.llm.script += [say("one", delay=0.2), call("stock", {}), say("two")]

    async def main():
        async with Agent.load("agent.yaml") as agent:
            await agent.memory.save("Jugs are blue.")
            running = asyncio.create_task(agent.run("first", "s"))
            await asyncio.sleep(0)
            agent.add_tools([stock])
            waiting = await agent.run("second", "s")
            assert (await running).answer == "one" and waiting.pending[0]["tool"] == "stock"
            assert (await agent.resume("s", "approve")).used_tools == ["stock"]
            assert [each.content for each in await agent.memory.search("jugs")] == ["Jugs are blue."]

    asyncio.run(main())
    assert ["stock" in offered(request) for request in inside.llm.requests] == [False, True, True]
    assert texts(inside.last, "tool") == ["3"] and "one" in texts(inside.last, "assistant")


def test_a_search_can_cover_several_categories(inside):
    inside.agent("memory: {type: semantic, embedder: {type: none}}")

    async def main():
        async with Agent.load("agent.yaml") as agent:
            for category in ("red", "green", "blue"):
                await agent.memory.save(f"A {category} jug.", category=category)
            return await agent.memory.search("jug", category=["red", "blue"])

    assert sorted(each.category for each in asyncio.run(main())) == ["blue", "red"]


def test_a_refused_tool_changes_nothing(inside):
    inside.agent()
    forbid(inside, "calculator")
    inside.llm.script.append(say("ok"))
    with Agent.load("agent.yaml", tools=[stock]) as agent:
        with pytest.raises(ManifestError, match="forbid_tools"):
            agent.add_tools(["calculator"])
        with pytest.raises(SetupError, match="same name"):
            agent.add_tools([stock])
        agent.run_sync("hi")
    assert offered(inside.last) == ["stock"]


def test_the_result_has_the_final_message_and_the_reasoning_without_secrets(inside):
    inside.agent("design_pattern: {type: cot}")
    result = ask(inside, say(f"I know {KEY}.\nFinal Answer: 42"))
    assert (result.message, result.satisfied) == ({"role": "assistant", "content": "42"}, None)
    assert result.reasoning == "I know [redacted]."


@pytest.mark.parametrize(
    ("pattern", "replies", "satisfied"),
    [
        ("{type: reflexion}", ["a", "REVISE", "b", "ACCEPT"], True),
        ("{type: reflexion, params: {critique_turns: 1}}", ["a", "REVISE", "b"], False),
        ("{type: router-evaluator-reflector}", ["b", "DONE"], True),
        ("{type: router-evaluator-reflector, params: {max_iterations: 1}}", ["b", "STUCK"], False),
    ],
)
def test_satisfied_is_the_last_verdict(inside, pattern, replies, satisfied):
    inside.agent(f"design_pattern: {pattern}")
    result = ask(inside, *map(say, replies))
    assert (result.answer, result.satisfied) == ("b", satisfied)


def test_a_stream_ends_with_the_result_only_if_asked(inside):
    inside.agent()
    inside.llm.policy = lambda request: say("ok")

    async def items(**options):
        async with Agent.load("agent.yaml") as agent:
            return [each async for each in agent.stream("hi", **options)]

    assert json.loads(json.dumps(asyncio.run(items())))[-1]["event"] == "session_end"
    *events, result = asyncio.run(items(with_result=True))
    assert isinstance(result, Result) and (result.answer, events[-1]["event"]) == ("ok", "session_end")
