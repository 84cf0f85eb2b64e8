"""Patterns that start from what the user or the manifest gives, and that shape what they pass on."""

import asyncio
import json

import pytest

from mas_runtime import Agent, StoppedError
from tests.patterns.scripting import Scripted


@pytest.mark.parametrize(
    ("subtasks", "query"), [(["Lyon?", "Turin?"], "Compare"), ("message", "Compare:\n- Lyon?\n- Turin?")]
)
def test_given_subtasks_need_no_plan(inside, subtasks, query):
    agent = Scripted(inside, "orchestrator", {"subtasks": subtasks}, worker="found", answer="joined")
    assert agent.answer(query) == "joined" and agent.order == ["worker", "worker", "answer"]
    assert agent.notes("subtasks") == [{"subtasks": ["Lyon?", "Turin?"]}]


def test_a_message_with_too_many_subtasks_is_refused(inside):
    with pytest.raises(StoppedError, match="lists 2 parts, and the limit is 1"):
        Scripted(inside, "orchestrator", {"subtasks": "message", "max_subtasks": 1}).run("- a\n- b")


@pytest.mark.parametrize("pattern", ["reflection", "reflexion"])
@pytest.mark.parametrize("query", ["Capital of Peru?\nDraft: It is Cusco.", "It is Cusco."])
def test_a_supplied_draft_is_critiqued_and_revised(inside, pattern, query):
    agent = Scripted(
        inside, pattern, {"draft": "message"}, critique=["Verdict: REVISE", "Verdict: ACCEPT"], revise="Lima."
    )
    assert agent.answer(query) == "Lima." and agent.order == ["critique", "revise", "critique"]
    assert {"role": "assistant", "content": "It is Cusco."} in agent.requests("revise")[0]["messages"]
    assert ("Peru" in agent.prompts("critique")[0]) == ("Peru" in query)


@pytest.mark.parametrize(
    ("transform", "replies", "kept"),
    [
        ("first_line", ["\n a \nb"], "a"),
        ("last_line", ["```\na\nb\n```"], "b"),
        ("list", ["Queries:\n1. a\n2. b"], '["a", "b"]'),
        ("list", ["a\nb"], '["a", "b"]'),
        ("json", ["No idea.", 'Here: {"a": 1}. Done.'], '{"a": 1}'),
    ],
)
def test_a_transform_shapes_what_the_next_step_gets(inside, transform, replies, kept):
    steps = [{"name": "one", "prompt": "{task}", "transform": transform}, {"name": "two", "prompt": "Use {one}"}]
    agent = Scripted(inside, "chain", {"steps": steps}, one=list(replies), two="done")
    assert agent.answer() == "done" and agent.prompts("two") == [f"Use {kept}"]


def test_verify_gives_its_confidence_as_a_number(inside):
    votes = ["Verdict: TRUE", "Too tall.\nVerdict: FALSE", "Too tall.\nVerdict: FALSE"]
    answer = json.loads(Scripted(inside, "verify", {"answer_format": "json"}, vote=votes).answer())
    assert answer == {
        "verdict": "FALSE",
        "confidence": 0.6667,
        "distribution": {"FALSE": 2, "TRUE": 1},
        "reason": "Too tall.",
    }


def test_a_stream_has_each_step_with_its_phase(inside):
    Scripted(inside, "reflection", draft="Lima.", critique="Verdict: ACCEPT")

    async def steps():
        async with Agent.load("agent.yaml") as agent:
            events = [each async for each in agent.stream("Capital?") if isinstance(each, dict)]
        return [
            (each["dp_state"]["phase"], each["message"]["content"])
            for each in events
            if each["event"] == "llm_call_end"
        ]

    assert asyncio.run(steps()) == [("draft", "Lima."), ("critique", "Verdict: ACCEPT")]
