"""`ask_user`, from the command line and from Python."""

import json
import shlex

import pytest

from mas_runtime import Agent, SetupError, assert_replays
from tests.support.in_process import ask, resume
from tests.support.project import KEY, offered, texts
from tests.support.provider import call, calls, say, tool_call
from tests.tools.mcp.scripted import scripted, with_registry

WHICH = {"question": "Which size?", "options": ["Small", "Large"]}


def answer(text, **options):
    with Agent.load("agent.yaml") as agent:
        return agent.resume_sync("s", answer=text, **options)


def test_the_printed_commands_answer_parallel_questions_one_at_a_time(p):
    p.with_note("governance: {hitl_on_tool: [note]}")
    asks = [tool_call("ask_user", WHICH), tool_call("ask_user", {"question": "Who\x1b[2J?"})]
    script = calls(*asks, tool_call("note", {"text": "a"})), say("done")
    shown = p.chat(*script, args=("--session", "s", "--tool", "ask_user"), code=5).stderr
    assert "| Which size?\n  1. Small\n  2. Large" in shown and "\x1b" not in shown
    assert "2 questions are open" in p.run("resume", "s", "--answer", "x", code=1).stderr
    first, second = (shlex.split(line)[1:-1] for line in shown.splitlines() if line.endswith("--answer TEXT"))
    p.run(*first, "2", code=5)
    assert "Who" in p.run("resume", "s", "--approve", code=5).stderr and p.lines() == ["a"]
    assert p.run(*second, "Ana").stdout == "done\n"
    assert texts(p.last, "tool") == ["The user answered: Large", "The user answered: Ana", "noted a"]
    assert len(p.llm.requests) == 2 and p.lines() == ["a"]


@pytest.mark.parametrize(
    ("options", "given", "heard"),
    [
        (["Small", "Large"], " large ", "Large"),
        (["Small", "Large"], "3", "3"),
        (["Small", "Large"], "neither", "neither"),
        (["2 days", "1 week"], "1", "1"),
        ([], "approve", "approve"),
        (None, "x", "x"),
    ],
)
def test_options_are_suggestions(inside, options, given, heard):
    inside.agent("tools: [ask_user]")
    waiting = ask(inside, call("ask_user", {"question": "Which?", "options": options}), say("ok"), session="s")
    assert (waiting.pending[0]["text"], waiting.pending[0].get("options", [])) == ("Which?", options or [])
    assert answer(given).answer == "ok" and texts(inside.last, "tool") == [f"The user answered: {heard}"]


def test_only_a_person_answers_and_only_with_text(inside):
    inside.agent("tools: [ask_user]\ngovernance: {hitl_on_tool: true, hitl_mode: auto-approve}")
    assert ask(inside, call("ask_user", WHICH), say("ok"), session="s", approve=lambda _: True).status == "suspended"
    assert resume(inside, "s", "approve").status == "suspended"
    with pytest.raises(SetupError, match="empty"):
        answer("  ")
    assert resume(inside, "s", "deny", "ask my manager").answer == "ok"
    assert texts(inside.last, "tool") == ["The user declined to answer: ask my manager"]


def test_an_answer_approves_nothing(inside):
    inside.with_note("governance: {hitl_on_tool: true}")
    ask(inside, call("note", {"text": "a"}), session="s")
    assert answer("yes").status == "suspended" and inside.lines() == []


def test_the_callback_answers_and_later_turns_remember(inside):
    inside.agent("tools: [{name: ask_user, cache: {ttl_seconds: 60}}]")
    replies = iter(["1", "Large"])
    for _ in range(2):
        done = ask(inside, call("ask_user", WHICH), say("ok"), session="s", approve=lambda _: next(replies))
    assert texts(inside.last, "tool") == ["The user answered: Small", "The user answered: Large"]
    assert (done.used_tools, done.usage["tool_calls"]) == (["ask_user"], 1)


def test_rules_apply_to_the_question_and_an_empty_one_is_not_asked(inside):
    rule = "{name: no-pins, trigger: {on: tool_input, condition: \"arguments.question contains 'PIN'\"}, action: block}"
    inside.agent(f"tools: [ask_user]\ngovernance: {{policies: [{rule}]}}")
    both = calls(tool_call("ask_user", {"question": "Your PIN?"}), tool_call("ask_user", {"question": " "}))
    assert ask(inside, both, say("ok")).status == "ok"
    blocked, empty = texts(inside.last, "tool")
    assert "blocked by policy" in blocked and "empty" in empty


def test_a_secret_in_an_answer_is_not_stored(inside):
    inside.agent("tools: [ask_user]")
    ask(inside, call("ask_user", WHICH), say("ok"), session="s")
    assert answer(f"it is {KEY}").answer == "ok" and KEY.encode() not in inside.stored()


def test_a_member_asks_and_its_team_goes_on(inside):
    inside.agent("tools: [ask_user]", name="helper", path="helper.yaml")
    inside.agent()
    members = "[{id: clerk, ref: agent.yaml}, {id: helper, ref: helper.yaml}]"
    flow = "{entry: clerk, nodes: [{id: clerk, delegates_to: [helper]}, {id: helper}]}"
    head = "apiVersion: mas/v1\nkind: MAS\nmetadata: {name: team}"
    inside.write("mas.yaml", f"{head}\nspec: {{agency: {{agents: {members}}}, workflow: {flow}}}")
    script = call("delegate_to_helper", {"task": "find out"}), call("ask_user", WHICH), say("large"), say("done")
    assert ask(inside, *script, manifest="mas.yaml", session="s").pending[0]["agent"] == "helper"
    assert resume(inside, "s", "answer", "2", manifest="mas.yaml").answer == "done"
    assert texts(inside.llm.requests[2], "tool") == ["The user answered: Large"] and len(inside.llm.requests) == 4


def test_piped_answers_are_recorded_and_replayed(inside):
    inside.agent("tools: [ask_user]")
    inside.llm.script += [call("ask_user", WHICH), call("ask_user", {"question": "Why?"}), say("done")]
    done = inside.run("chat", "agent.yaml", "-i", "--record", "r.jsonl", stdin="go\n\n2\n/skip private\n")
    assert done.stdout == "done\n" and "the answer is empty" in done.stderr
    assert texts(inside.last, "tool") == ["The user answered: Large", "The user declined to answer: private"]
    assert_replays("r.jsonl")
    steps = [json.loads(line) for line in inside.lines("r.jsonl")]
    assert [each["outcome"].get("text") for each in steps if "ask" in each] == ["2", None]
    inside.agent()
    with pytest.raises(AssertionError, match="ask_user"):
        assert_replays("r.jsonl")


def test_a_users_own_tool_keeps_the_name(inside):
    with_registry(inside, "tools: [ask_user]", east=scripted(inside, "east", "ask_user") | {"tools": ["ask_user"]})
    ask(inside, call("ask_user", {}), say("ok"), infra_refs=["mcp.json"])
    assert texts(inside.last, "tool") == ["east ran <ask_user> with {}"]

    inside.write("tools/ask_bot.py", "def ask_bot() -> str:\n    return 'beep'")
    inside.agent("tool_registry: ['ask_*']")
    ask(inside, call("ask_user", WHICH), say("ok"))
    assert "no tool named" in texts(inside.last, "tool")[0]

    inside.write("tools/ask_user.py", "def ask_user(question: str) -> str:\n    return 'mine'")
    inside.agent("tools: [ask_user]")
    assert ask(inside, call("ask_user", {"question": "x"}), say("ok")).status == "ok"
    assert (offered(inside.last), texts(inside.last, "tool")) == (["ask_user"], ["mine"])
