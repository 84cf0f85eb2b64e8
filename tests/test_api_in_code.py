"""What a program can give an agent in code, and what it gets back."""

import asyncio
import json

import pytest
from pydantic import BaseModel, field_validator

from mas_runtime import Agent, ManifestError, Result, RunError, SetupError, assert_replays
from tests.support.in_process import ask, resume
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


def profile(query):
    return f"Ana asked {query} with {KEY}."


def test_functions_provide_context_to_the_phases_that_they_name(inside):
    inside.agent("design_pattern: {type: reflexion}")
    providers = [profile, {"ref": lambda query: "Be strict.", "phases": ["critique"]}]
    ask(inside, say("a"), say("ACCEPT"), context_providers=providers)
    sent = [json.dumps(request) for request in inside.llm.requests]
    assert [("Ana asked hi" in each, "Be strict." in each) for each in sent] == [(True, False), (True, True)]
    assert [each["text"] for each in inside.events("context_provided")] == [
        "Ana asked hi with [redacted].",
        "Be strict.",
    ]


def test_a_passed_provider_is_checked_and_must_be_passed_again(inside):
    inside.with_note("governance: {hitl_on_tool: true}")
    ask(inside, call("note", {"text": "a"}), session="s", context_providers=[profile])
    with pytest.raises(SetupError, match="Pass it there again"):
        resume(inside, "s", "approve")
    inside.llm.script.append(say("ok"))
    assert resume(inside, "s", "approve", context_providers=[profile]).answer == "ok"
    with pytest.raises(ManifestError, match=r"context_providers=.*phasez"):
        Agent.load("agent.yaml", context_providers=[{"ref": profile, "phasez": []}])
    forbid(inside, "profile")
    with pytest.raises(ManifestError, match="as a context provider"):
        Agent.load("agent.yaml", context_providers=[{"ref": profile, "name": "other"}])


class Order(BaseModel):
    count: int

    @field_validator("count")
    @classmethod
    def even(cls, count):
        assert count % 2 == 0, "jugs come in pairs"
        return count


def test_output_type_is_the_schema_of_that_turn_also_after_an_approval(inside):
    inside.with_note("governance: {hitl_on_tool: true}")
    inside.llm.script += [
        call("note", {"text": "a"}),
        say("{}"),
        say('{"count": 2}'),
        say("plain"),
        say('{"count": 3}'),
    ]
    with Agent.load("agent.yaml") as agent:
        assert agent.run_sync("hi", "s", output_type=Order).output is None
    with Agent.load("agent.yaml") as agent:
        assert agent.resume_sync("s", "approve", output_type=Order).output == Order(count=2)
        assert agent.run_sync("hi", "s").answer == "plain"
        with pytest.raises(RunError, match="in pairs"):
            agent.run_sync("hi", output_type=Order)
        with pytest.raises(SetupError, match="BaseModel"):
            agent.run_sync("hi", output_type=dict)


def remembering_team(p):
    p.agent("governance: {hitl_on_tool: [shared_read]}", "lead", "lead.yaml")
    memory = {"working_max_entries": 2, "long_term_max_entries": 2}
    spec = {"agency": {"agents": [{"id": "lead", "ref": "lead.yaml"}]}, "shared_memory": True, "member_memory": memory}
    p.write("mas.yaml", json.dumps(as_dict() | {"kind": "MAS", "spec": spec}))
    return Agent.load("mas.yaml")


def test_what_a_program_writes_to_a_team_is_there_in_another_process(inside):
    inside.llm.script += [call("shared_read", {"key": "region"}), say("ok"), say("again")]
    with remembering_team(inside) as team:
        notes = ["dropped", "b", "c", f"d {KEY}", {"kind": "rule", "text": "Be brief."}]
        waiting = team.run_sync("hi", "s", shared={"region": "north", "key": KEY}, member_memory={"lead": notes})
    assert waiting.shared == {"region": "north", "key": "[redacted]"}
    inside.run("resume", "s", "--approve")
    [told] = texts(inside.last, "user")
    assert texts(inside.last, "tool") == ["north"] and "rule: Be brief." in told and "dropped" not in told
    [journal] = inside.home.rglob("sessions/*/*.jsonl")
    assert KEY not in journal.read_text() and "pools" not in inside.events("turn_start")[0]
    with Agent.load("mas.yaml") as team:
        result = team.run_sync("more", "s", shared={"key": "none"}, member_memory={"lead": []})
    assert result.shared == {"region": "north", "key": "none"} and result.member_memory["lead"]["long_term"] == []


def test_a_bad_write_to_a_team_is_refused_before_the_turn(inside):
    with remembering_team(inside) as team, Agent.load("lead.yaml") as alone:
        for agent, written, message in (
            (alone, {"shared": {"a": "b"}}, "shared_memory"),
            (alone, {"member_memory": {"lead": []}}, "spec.member_memory"),
            (team, {"shared": {"a": 1}}, "are text"),
            (team, {"member_memory": {"laed": []}}, "no member 'laed'.*lead"),
            (team, {"member_memory": {"lead": "note"}}, "list of entries"),
            (team, {"member_memory": {"lead": [3]}}, "must be text"),
        ):
            with pytest.raises(SetupError, match=message):
                agent.run_sync("hi", **written)
    assert not inside.llm.requests


def test_a_recording_of_a_later_turn_has_what_the_program_wrote(inside):
    inside.llm.script += [say("one"), say("two")]
    with remembering_team(inside) as team:
        team.run_sync("hi", "s", member_memory={"lead": ["Be brief."]})
    inside.run("chat", "mas.yaml", "--session", "s", "-q", "more", "--record", "turn.jsonl")
    assert "note: Be brief." in texts(inside.last, "user")[-1]
    assert_replays("turn.jsonl")
