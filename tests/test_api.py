import asyncio
import contextlib
import threading
import uuid

import pytest

import mas_runtime
from mas_runtime import Agent, ManifestError, RunError, SetupError
from tests.support.in_process import ask
from tests.support.project import KEY, texts, wait_for
from tests.support.provider import call, error, say


def test_every_public_name_is_there():
    assert all(getattr(mas_runtime, name) for name in mas_runtime.__all__)


def test_a_result(inside):
    inside.with_note()
    result = ask(inside, call("note", {"text": "a"}), say("ok"))
    assert (result.status, result.answer, result.used_tools, result.citations) == ("ok", "ok", ["note"], [])
    assert result.usage | {"cost_usd": 0} == {
        "input_tokens": 200,
        "cached_input_tokens": 0,
        "output_tokens": 20,
        "total_tokens": 220,
        "llm_calls": 2,
        "tool_calls": 1,
        "cost_usd": 0,
    }
    assert result.usage["cost_usd"] == pytest.approx((200 * 0.15 + 20 * 0.6) / 1e6)


def test_errors_have_types_and_no_secret(inside):
    inside.agent("tols: []")
    with pytest.raises(ManifestError, match=r"agent\.yaml:9"):
        Agent.load("agent.yaml")
    inside.agent()
    with pytest.raises(RunError, match="bad key") as caught:
        ask(inside, error(401, f"bad key {KEY}"))
    assert KEY not in str(caught.value)


def test_many_runs_at_once_keep_apart_and_one_session_takes_turns(inside):
    inside.agent()
    inside.llm.policy = lambda request: say("|".join(texts(request, "user")), delay=0.05)

    async def main():
        async with Agent.load("agent.yaml") as agent:
            apart = await asyncio.gather(*(agent.run(f"q{n}") for n in range(20)))
            return apart, await asyncio.gather(*(agent.run(query, session="s") for query in "abc"))

    apart, together = asyncio.run(main())
    assert [each.answer for each in apart] == [f"q{n}" for n in range(20)]
    assert [each.answer for each in together] == ["a", "a|b", "a|b|c"]


def test_a_session_sees_what_another_process_added_meanwhile(inside):
    inside.agent()
    inside.llm.policy = lambda request: say("|".join(texts(request, "user")))
    with Agent.load("agent.yaml") as agent:
        agent.run_sync("a", "s")
        inside.chat(query="b", args=("--session", "s"))
        assert agent.run_sync("c", "s").answer == "a|b|c"
        with pytest.raises(SetupError, match="user"):
            agent.run_sync("d", "s", user="somebody")


def test_stream_gives_the_events_and_the_answer_in_pieces_without_secrets(inside):
    inside.with_note()
    inside.llm.script += [call("note", {"text": "a"}), say(f"the key is {KEY}, they say")]

    async def main():
        async with Agent.load("agent.yaml") as agent:
            return [event async for event in agent.stream("hi")]

    events = asyncio.run(main())
    pieces = [event["text"] for event in events if event["event"] == "text_delta"]
    assert len(pieces) > 1 and "".join(pieces) == "the key is [redacted], they say"
    assert [event for event in events if event["event"] != "text_delta"] == inside.events()


def test_closing_a_stream_cancels_its_turn(inside):
    inside.agent()
    inside.llm.script.append(say("late", delay=5))

    async def main():
        async with Agent.load("agent.yaml") as agent, contextlib.aclosing(agent.stream("hi")) as events:
            async for event in events:
                if event["event"] == "llm_call_start":
                    break

    asyncio.run(main())
    assert inside.events("turn_end")[0]["status"] == "interrupted"


def test_run_sync_works_inside_a_running_loop_and_run_across_loops(inside):
    inside.agent()
    inside.llm.policy = lambda request: say("ok")
    agent = Agent.load("agent.yaml")

    async def notebook():
        return agent.run_sync("hi")

    async def last():
        async with agent:
            return await agent.run("hi")

    assert [asyncio.run(work()).answer for work in (notebook, last, last)] == ["ok"] * 3


def test_history_takes_the_place_of_earlier_turns(inside):
    inside.agent()
    inside.llm.script.append(say("ok"))
    with Agent.load("agent.yaml") as agent:
        agent.run_sync("now", history=[{"role": "user", "content": "then"}, {"role": "assistant", "content": "yes"}])
        for bad in ([{"role": "robot"}], ["text"], [{"role": "tool", "tool_call_id": "x", "content": ""}]):
            with pytest.raises(SetupError, match=r"history\[0\]"):
                agent.run_sync("now", history=bad)
    assert texts(inside.last, "user") == ["then", "now"] and texts(inside.last, "assistant") == ["yes"]


def test_steering_comes_after_the_result_and_stays_in_the_history(inside):
    inside.agent()
    entered, go_on = threading.Event(), threading.Event()

    def slow() -> str:
        entered.set()
        return str(go_on.wait(30))

    inside.llm.script += [call("slow", {}), say("one"), say("two")]
    with Agent.load("agent.yaml", tools=[slow]) as agent:
        turn = threading.Thread(target=agent.run_sync, args=("first", "s"))
        turn.start()
        wait_for(entered.is_set)
        agent.steer("s", "be brief")
        go_on.set()
        turn.join()
        agent.run_sync("second", "s")
    assert [each["role"] for each in inside.llm.requests[1]["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "user",
    ]
    assert texts(inside.last, "user") == ["first", "be brief", "second"]


def test_a_plugin_hears_events_and_cannot_break_the_run(inside, caplog):
    inside.write(
        "spy.py",
        "class Spy:\n    def __init__(self, to):\n        self.to = to\n    def on_event(self, event):\n        with open(self.to, 'a') as file:\n            print(event.pop('event'), file=file)\n        raise ValueError('oops')\n",
    )
    inside.agent("plugins: [{module_path: spy.py, class_name: Spy, config: {to: heard.txt}}]")
    assert ask(inside, say("ok")).answer == "ok"
    assert inside.lines("heard.txt") == [event["event"] for event in inside.events()]
    assert caplog.text.count("oops") == 1


def test_a_pattern_of_ones_own(inside):
    inside.write(
        "twice.py",
        "async def twice(ctx, task, glue):\n    replies = await ctx.gather(*[lambda each: each.llm(each.conversation())] * 2)\n    return glue.join(reply.text for reply in replies)\n",
    )
    inside.agent("design_pattern: {ref: 'twice.py:twice', params: {glue: +}}")
    assert ask(inside, say("a"), say("a")).answer == "a+a"
    inside.agent("design_pattern: {ref: 'twice.py:twice', params: {glu: +}}")
    with pytest.raises(SetupError, match=r"agent\.yaml:9.*glu"):
        ask(inside)


def test_ids_need_not_be_text_but_a_query_must(inside):
    inside.agent()
    inside.llm.script += [say("one"), say("two")]
    session = uuid.uuid4()
    with Agent.load("agent.yaml") as agent:
        agent.run_sync("first", session, 17)
        assert agent.run_sync("second", str(session), "17").session == str(session)
        with pytest.raises(SetupError, match="history="):
            agent.run_sync([{"role": "user", "content": "hi"}])
    assert texts(inside.last, "user") == ["first", "second"]
