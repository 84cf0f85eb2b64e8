"""Seeing requests afterwards, comparing sessions, and going on with the latest."""

import json

import pytest

from mas_runtime import Agent
from mas_runtime.sessions.comparison import partings
from mas_runtime.sessions.file_store import find_session
from mas_runtime.sessions.requests import request_as_sent
from tests.review.checkout import edit
from tests.support.in_process import ask, resume
from tests.support.project import KEY, system, texts
from tests.support.provider import call, calls, error, say, tool_call

LONG = "A long line of text. " * 20


def shown_requests(p, session="s"):
    stored = find_session(session)
    return [request_as_sent(stored, each["id"]) for each in p.events("llm_call_start")]


def essentials(requests):
    return [{"tools": [], **each} for each in requests]


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "models: [{temperature: 0.5}]\ncontext_manager: {type: sliding-window, params: {max_turns: 2}}",
        "models: [{context_window: 1200}]",
        "memory: {type: semantic, embedder: {type: none}}",
        "design_pattern: {type: reflexion}",
    ],
)
def test_every_request_is_shown_as_it_was_sent(inside, p, spec):
    p.with_note(spec)
    p.llm.policy = lambda request: (
        call("note", {"text": LONG})
        if request.get("tools") and request["messages"][-1]["role"] == "user"
        else say(f"{len(p.llm.requests)} {LONG}\nVerdict: ACCEPT")
    )
    for turn in range(4):  # Each in a runtime of its own, which has to read the journal again.
        ask(p, query=f"{turn} {LONG}", session="s")
    assert shown_requests(p) == essentials(p.llm.requests)


def test_so_is_one_in_the_text_protocol_one_after_a_resume_and_one_that_was_shortened(inside, p):
    p.with_note("models: [{tool_calling: text}]\ngovernance: {hitl_on_tool: [note]}")
    ask(p, say('Action: note\nAction Input: {"text": "a"}'), session="s", query=LONG * 9)
    p.llm.script.append(say("Final Answer: ok"))
    resume(p, "s", "approve")
    ask(p, error(400, "too long", "context_length_exceeded"), say("Final Answer: ok"), session="s")
    first, second, too_long, shortened = essentials(p.llm.requests)
    assert shown_requests(p) == [first, second, shortened] and shortened != too_long


def test_texts_are_stored_once_and_secrets_never(inside, p):
    p.agent()
    for turn in range(3):
        p.llm.script.append(say("ok"))
        with Agent.load("agent.yaml") as agent:
            agent.run_sync(f"{KEY} {LONG}{turn}", "s", attachments=[("a.txt", f"ticket-{turn} {LONG}".encode())])
    journal = next(p.home.rglob("s.jsonl")).read_text()
    assert journal.count("ticket-0") == 1 and KEY not in journal
    assert shown_requests(p)[2] == json.loads(json.dumps(essentials(p.llm.requests)[2]).replace(KEY, "[redacted]"))
    assert "You are clerk" not in (p.root / "logs/events.jsonl").read_text()


def test_the_commands(p):
    p.with_note()
    p.chat(call("note", {"text": "a"}), say("ok"), args=("--session", "s"))
    sent = p.last
    p.agent()
    assert "turn1/3 [clerk] AGENT -> LLM" in p.run("sessions", "show", "s").stdout
    assert json.loads(p.run("sessions", "show", "s", "--request", "turn1/3").stdout) == sent
    assert "are: turn1/1, turn1/3" in p.run("sessions", "show", "s", "--request", "3", code=1).stderr
    assert "You are clerk." in p.run("plot", "trajectory", "-f", "html", program="mas-lab").stdout
    p.chat(say("no"), args=("--session", "t"))
    said = p.run("sessions", "diff", "s", "t").stdout
    assert "--- s: the request of turn1/1" in said and '-tool: {"description"' in said
    assert '+++ t: the reply of turn1/1\n@@ -1 +1 @@\n-calls note {"text": "a"}\n+no' in said


def test_a_plot_shows_no_request_if_the_log_has_no_content(p):
    p.agent()
    p.write("quiet.yaml", "spec: {observability: {trace_content: false}}")
    p.chat(say("ok"), args=("--session", "s", "--flavour", "quiet.yaml"))
    assert "You are clerk." not in p.run("plot", "trajectory", "-f", "html", program="mas-lab").stdout


def test_runs_are_alike_whatever_their_call_ids_and_timing(inside, p):
    p.write("tools/wait.py", "import os, time\ndef wait(n: int):\n    time.sleep(0.1 * (os.environ['SLOW'] == str(n)))")
    p.agent("tools: [{name: wait, effect: read}]")
    with pytest.MonkeyPatch.context() as patch:
        for slow in "12":
            patch.setenv("SLOW", slow)
            ask(p, calls(tool_call("wait", {"n": 1}), tool_call("wait", {"n": 2})), say("ok"), session=slow)
    assert partings(find_session("1"), find_session("2")) == []
    ask(p, say("more"), session="2")
    [parting] = partings(find_session("1"), find_session("2"))
    assert (parting.first, parting.second.id, parting.second.what) == (None, "turn2", "query")


def test_continue_takes_the_latest_session_of_this_agent_and_user(inside, p):
    p.agent()
    p.agent(name="other", path="other.yaml")
    assert "no session of 'clerk'" in p.chat(args=("--continue",), code=1).stderr
    p.llm.policy = lambda _: say("ok")
    ask(p, query="older")
    ask(p, query="mine")
    ask(p, query="theirs", user="ana")
    ask(p, query="another agent's", manifest="other.yaml")
    p.chat(query="second", args=("--continue", "--attach", "-"), stdin="ticket 88213")
    first, second = texts(p.last, "user")
    assert first == "mine" and "ticket 88213" in second
    assert "Use -q" in p.run("chat", "agent.yaml", "--attach", "-", stdin="x", code=2).stderr


def test_a_fork_goes_on_from_a_step_with_todays_files_and_the_same_overlays(inside, p):
    p.with_note()
    p.write(
        "brief.yaml", "apiVersion: mas/v1\nkind: Overlay\nmetadata: {name: b}\nspec: {patch: {context: {tone: Old.}}}"
    )
    script = call("note", {"text": "a"}), call("note", {"text": "b"}), say("ok")
    ask(p, *script, session="s", overlays=["brief.yaml"])
    ask(p, say("later"), session="s", overlays=["brief.yaml"])
    edit(p, "brief.yaml", "Old.", "New.")
    assert "mas-ctl resume t" in p.run("sessions", "fork", "s", "t", "--at", "turn1/3").stderr
    p.llm.script += [call("note", {"text": "reworded"}), say("otherwise")]
    assert "made in the original" in p.run("resume", "t", code=5).stderr
    assert "New." in system(p.last) and texts(p.last, "tool") == ["noted a"] and p.lines() == ["a", "b"]
    assert p.run("resume", "t", "--approve").stdout == "otherwise\n" and p.lines() == ["a", "b", "reworded"]
    assert partings(find_session("s"), find_session("t"))[0].first[:2] == ("turn1/3", "request")
    assert "no model or tool call '3'" in p.run("sessions", "fork", "s", "u", "--at", "3", code=1).stderr
    p.with_note("design_pattern: {type: plan_execute}")
    assert "Fork at its first, turn1/1" in p.run("sessions", "fork", "s", "u", "--at", "turn1/3", code=1).stderr
    p.run("sessions", "fork", "s", "u", "--at", "turn1/1", "--manifest", "agent.yaml", "--pattern", "single_pass")
    p.llm.script.append(say("at once"))
    assert p.run("resume", "u").stdout == "at once\n" and "New." not in system(p.last)


def test_a_fork_at_a_call_does_not_inherit_its_approval(inside, p):
    p.with_note("governance: {hitl_on_tool: [note]}")
    ask(p, call("note", {"text": "a"}), say("ok"), session="s")
    resume(p, "s", "approve")
    p.run("sessions", "fork", "s", "t", "--at", p.events("tool_call_start")[0]["id"])
    assert resume(p, "t").status == "suspended" and p.lines() == ["a"]
