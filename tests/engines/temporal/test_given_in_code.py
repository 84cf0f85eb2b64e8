"""What a program gives a turn reaches the workflow."""

import asyncio

from mas_runtime.sessions.file_store import find_session
from mas_runtime.sessions.requests import request_as_sent
from tests.engines.temporal.parts import on_a_loop, served
from tests.support.project import texts
from tests.support.provider import call, error, say
from tests.test_api_in_code import Order, remembering_team


@on_a_loop
async def test_team_memory_and_an_output_type_reach_the_workflow(t):
    await remembering_team(t).aclose()
    t.llm.script += [call("shared_read", {"key": "region"}), say("{}"), say('{"count": 2}')]
    async with served(manifest="mas.yaml") as team:
        await team.run("hi", "s", output_type=Order, shared={"region": "north"}, member_memory={"lead": ["Be brief."]})
        result = await team.resume("s", "approve", output_type=Order)
    assert result.output == Order(count=2) and texts(t.llm.requests[1], "tool") == ["north"]
    assert "note: Be brief." in texts(t.llm.requests[1], "user")[0]


@on_a_loop
async def test_an_output_type_holds_in_a_turn_that_never_waits(t):
    t.agent()
    t.llm.script += [say("{}"), say('{"count": 2}')]
    async with served() as agent:
        assert (await agent.run("hi", output_type=Order)).output == Order(count=2)


@on_a_loop
async def test_a_worker_falls_back_on_another_model(t):
    t.agent("models: [{model: big, fallback: [small]}]")
    t.llm.script += [error(404, "no such model"), say("ok")]
    async with served() as agent:
        assert (await agent.run("hi")).answer == "ok"
    assert t.last["model"] == "small" and [each["to"] for each in t.events("model_fallback")] == ["small"]


@on_a_loop
async def test_requests_can_be_seen_and_earlier_turns_are_not_stored_again(t):
    t.agent()
    t.llm.policy = lambda request: say(f"answer-{len(t.llm.requests)} " + "and so on " * 20)
    async with served() as agent:
        for turn in range(3):
            await agent.run(f"query-{turn} " + "and so on " * 20, "s")
    assert request_as_sent(find_session("s"), "turn3/1")["messages"] == t.last["messages"]
    assert next(t.home.rglob("s.jsonl")).read_text().count("query-0") == 1


@on_a_loop
async def test_a_fork_at_a_step_goes_on_in_a_workflow_of_its_own(t):
    t.with_note()
    t.llm.script += [call("note", {"text": "a"}), say("first"), say("second")]
    async with served() as agent:
        await agent.run("hi", "s")
        await asyncio.to_thread(t.run, "sessions", "fork", "s", "t", "--at", "turn1/3")
        assert (await agent.resume("t")).answer == "second" and t.lines() == ["a"] and not t.events("warning")
