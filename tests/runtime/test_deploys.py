"""A turn goes on under the manifests that it began with, whatever has been deployed since."""

import asyncio
import contextlib
import json

import pytest

from mas_runtime import Agent, SetupError
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.runtime import Runtime
from tests.server.served import ASKS_FIRST, Served
from tests.support.project import offered, system, texts
from tests.support.provider import call, say


def suspend(p):
    p.chat(call("note", {"text": "a"}), args=("--session", "s"), code=5)


def deploy(p):
    p.agent()
    p.write("agent.yaml", (p.root / "agent.yaml").read_text().replace("You are clerk.", "You are new."))


def by_command(p, decision):
    return p.run("resume", "s", f"--{decision}").stdout.strip()


def in_python(p, decision):
    with Agent.load("agent.yaml") as agent:
        return agent.resume_sync("s", decision).answer


def over_http(p, decision):
    server = Served(p)
    body = {"approval_id": server.http("/v1/sessions/s").json["approval_id"], "decision": decision}
    return server.http("/v1/sessions/s/approval", body).json["answer"]


@pytest.mark.parametrize("answer", [by_command, in_python, over_http])
def test_a_waiting_turn_keeps_its_manifests_and_the_next_has_todays(inside, answer):
    inside.with_note(ASKS_FIRST)
    suspend(inside)
    deploy(inside)
    inside.llm.script += [say("filed")]
    assert answer(inside, "approve") == "filed" and inside.lines() == ["a"]
    assert "You are clerk." in system(inside.last) and offered(inside.last) == ["note"]
    inside.chat(say("ok"), args=("--session", "s"))
    assert "You are new." in system(inside.last) and offered(inside.last) == []


@pytest.mark.parametrize("decision, told", [("deny", "not approved"), ("approve", "has been removed")])
def test_a_turn_whose_tool_was_deleted_can_be_finished(inside, decision, told):
    inside.with_note(ASKS_FIRST)
    suspend(inside)
    deploy(inside)
    (inside.root / "tools/note.py").unlink()
    inside.llm.script += [say("sorry")]
    assert in_python(inside, decision) == "sorry" and told in texts(inside.last, "tool")[0]


def test_a_key_that_only_the_earlier_manifests_name_stays_secret(inside, monkeypatch):
    inside.env["DOOR"] = secret = "open-sesame-4471"
    monkeypatch.setenv("DOOR", secret)
    proxy = f"{{proxy: {{api_base: '{inside.llm.url}', api_key_env: DOOR}}}}"
    inside.write("old.yaml", f"apiVersion: infra/v1\nkind: LLMProxy\nmetadata: {{name: old}}\nspec: {proxy}\n")
    inside.with_note(f"{ASKS_FIRST}\ninfra_refs: [old.yaml]")
    suspend(inside)
    deploy(inside)
    inside.llm.script += [say(f"it is {secret}")]
    answer = in_python(inside, "deny")
    assert answer.startswith("it is ") and secret not in answer and secret.encode() not in inside.stored()


def test_an_agent_does_not_finish_another_agents_turn(inside):
    inside.with_note(ASKS_FIRST)
    suspend(inside)
    inside.agent(name="porter", path="porter.yaml")
    with Agent.load("porter.yaml") as porter, pytest.raises(SetupError, match="belongs to the agent clerk"):
        porter.resume_sync("s", "approve")
    assert inside.lines() == []


def test_a_journal_names_built_ins_without_their_modules(p):
    p.agent("design_pattern: {ref: 'mas_runtime.patterns.cot:cot'}\nplugins: [event-log]")
    p.chat(say("ok"), args=("--session", "s"))
    events = map(json.loads, next(p.home.rglob("s.jsonl")).read_bytes().splitlines())
    plan = next(event["plan"] for event in events if "plan" in event)
    codes = [plan["agents"]["clerk"]["pattern"]["code"], plan["listeners"][0]["code"]]
    assert [(each["module"], each["attribute"]) for each in codes] == [
        ("mas_runtime.built_in", "cot"),
        ("mas_runtime.built_in", "EventLogPlugin"),
    ]


def test_an_open_conversation_finishes_the_earlier_turn_and_then_uses_todays_manifests(inside):
    inside.with_note(ASKS_FIRST)
    suspend(inside)
    deploy(inside)
    inside.llm.script += [say("filed"), say("next")]

    async def converse():
        runtime = Runtime(compile_manifest(Request("agent.yaml")).plan)
        async with contextlib.aclosing(runtime), Conversation(runtime, "s") as conversation:
            assert (await conversation.resume({"decision": "approve", "reason": ""})).answer == "filed"
            assert offered(inside.last) == ["note"]
            assert (await conversation.run("and now?")).answer == "next"

    asyncio.run(converse())
    assert len(inside.lines()) == 1 and "note" not in offered(inside.last)
