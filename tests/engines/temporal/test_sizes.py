"""A turn stays within what a Temporal server takes, or says what it has outgrown."""

import pytest

from mas_runtime.core.errors import RunError
from tests.engines.temporal.parts import PAGE, kinds, on_a_loop, served
from tests.support.provider import call, say

WORKFLOW = "mas_runtime.engines.temporal.workflow"


@on_a_loop
async def test_members_that_start_at_once_may_send_more_than_one_message_holds(t):
    for name in "abcde":
        t.agent(name=name, path=f"agents/{name}.yaml")
    members = ", ".join(f"{{id: {name}, ref: agents/{name}.yaml}}" for name in "abcde")
    edges = ", ".join(f"{{from: {name}, to: e}}" for name in "abcd")
    spec = f"{{agency: {{agents: [{members}]}}, workflow: {{type: sequential, edges: [{edges}]}}}}"
    t.write("agent.yaml", f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: desk}}\nspec: {spec}\n")
    t.llm.policy = lambda _: say("ok")
    async with served() as agent:
        assert (await agent.run("x" * 1_200_000, "s")).answer == "ok"
    assert len(t.llm.requests) == kinds(t, "s").count("delegation_start") == 5


# Lowered: to reach the real ones takes 45 MB, or a quarter of an hour.
@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [("MAX_HISTORY", 150_000, r"history takes 0\.2 MB"), ("_MAX_HISTORY_EVENTS", 24, "resume` goes on")],
)
@on_a_loop
async def test_a_history_that_is_full_ends_the_run_and_a_new_one_repeats_nothing(t, monkeypatch, limit, value, words):
    t.write("tools/page.py", PAGE)
    t.agent("tools: [page]")
    t.llm.script += [*(call("page", {"letter": letter, "size": 29_000}) for letter in "abcdef"), say("ok")]
    async with served() as agent:
        with monkeypatch.context() as patch, pytest.raises(RunError, match=words):
            patch.setattr(f"{WORKFLOW}.{limit}", value)
            await agent.run("go", "s")
        assert (await agent.resume("s")).answer == "ok"
    assert len(t.llm.requests) == 7 and kinds(t, "s").count("tool_call_end") == 6


@on_a_loop
async def test_last_events_that_need_more_than_one_batch_all_arrive(t):
    t.agent()
    t.llm.script.append(say("x" * 1_200_000))
    async with served() as agent:
        events = [event async for event in agent.stream("go")]
    streamed = "".join(event["text"] for event in events if event["event"] == "text_delta")
    [answer] = [event["answer"] for event in events if event["event"] == "turn_end"]
    assert [(len(text), set(text)) for text in (streamed, answer)] == [(1_200_000, {"x"})] * 2
