"""The contract of `Engine`, through `Agent`. To test another engine, add it to the `open_agent` fixture."""

import asyncio

import pytest

from mas_runtime import Agent, RunError, StoppedError
from tests.engines.temporal.parts import on_a_loop, served, until, write_gate
from tests.support.project import texts
from tests.support.provider import call, error, say


@pytest.fixture(params=["local", "temporal"])
def open_agent(request, inside):
    if request.param == "local":
        return lambda: Agent.load("agent.yaml")
    request.getfixturevalue("t")
    return served


def endings(p):
    return [event["status"] for event in p.events("turn_end")]


@on_a_loop
async def test_a_turn_publishes_its_events_in_order_and_the_next_one_sees_it(inside, open_agent):
    inside.with_note()
    inside.llm.script += [call("note", {"text": "a"}), say("filed"), say("yes")]
    async with open_agent() as agent:
        events = [event["event"] async for event in agent.stream("go", "s") if event["event"] != "text_delta"]
        assert (await agent.run("done?", "s")).answer == "yes"
    llm, tool = ["llm_call_start", "llm_call_end"], ["tool_call_start", "tool_call_end"]
    assert events == ["session_start", "turn_start", *llm, *tool, *llm, "turn_end", "session_end"]
    assert texts(inside.last, "user") == ["go", "done?"] and inside.lines() == ["a"]


@on_a_loop
async def test_a_turn_that_suspends_and_then_fails_repeats_nothing(inside, open_agent):
    inside.with_note("governance: {hitl_on_tool: [note]}")
    inside.llm.script += [call("note", {"text": "a"}), error(400, "no"), say("filed")]
    async with open_agent() as agent:
        assert [asked["tool"] for asked in (await agent.run("go", "s")).pending] == ["note"]
        with pytest.raises(RunError):
            await agent.resume("s", "approve")
        assert (await agent.resume("s")).answer == "filed"
    assert endings(inside) == ["suspended", "failed", "ok"]
    assert inside.lines() == ["a"] and len(inside.llm.requests) == 3


@on_a_loop
async def test_a_limit_stops_the_turn(inside, open_agent):
    inside.with_note("budget: {max_llm_calls: 1}")
    inside.llm.script += [call("note", {"text": "a"})]
    async with open_agent() as agent:
        with pytest.raises(StoppedError, match="max_llm_calls"):
            await agent.run("go")
    assert endings(inside) == ["stopped"]


@on_a_loop
async def test_cancelling_interrupts_the_turn(inside, open_agent):
    write_gate(inside)
    inside.agent("tools: [gate]")
    inside.llm.script += [call("gate", {})]
    async with open_agent() as agent:
        turn = asyncio.create_task(agent.run("go", "s"))
        await until(lambda: inside.lines("gate.txt"))
        turn.cancel()
        await asyncio.wait([turn])
        inside.write("open", "")
    assert turn.cancelled() and endings(inside) == ["interrupted"]
