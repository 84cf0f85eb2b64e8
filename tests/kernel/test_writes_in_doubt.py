"""A write whose outcome nobody knows never runs again unasked, and an orderly stop leaves none."""

import json
import resource
import shlex
import signal
import subprocess

import pytest

from mas_runtime import Agent
from tests.compiler.helpers import team
from tests.server.served import Served
from tests.support.in_process import ask, resume
from tests.support.project import offered, texts, wait_for
from tests.support.provider import call, calls, say, tool_call
from tests.tools.mcp.scripted import heard, scripted, with_servers

PAY = """
    import os, time

    def pay({name}: int, memo: str = ""):
        with open("notes.txt", "a", buffering=1) as book:
            print("debit", {name}, file=book)
            while not os.path.exists("open"):
                time.sleep(0.02)
            print("credit", {name}, file=book)
        return "paid"
"""
CHAT = ("chat", "agent.yaml", "--session", "s", "-q", "pay")


def paying(p, *replies, spec="tools: [pay]"):
    """A command that is in the middle of a payment, and stays there until the file `open` exists."""
    p.write("tools/pay.py", PAY.format(name="eur"))
    p.agent(spec)
    p.llm.script += replies or [call("pay", {"eur": 5})]
    child = p.start(*CHAT)
    wait_for(p.lines)
    return child


def killed(p, spec="tools: [pay]"):
    p.kill(paying(p, spec=spec))
    p.write("open", "")


@pytest.mark.parametrize("arguments", [{"eur": 5}, {"eur": 5.0, "memo": "again"}, {"euros": 5}])
def test_a_later_turn_cannot_repeat_a_killed_write_unasked(inside, arguments):
    killed(inside, "tools: [pay]\ngovernance: {hitl_mode: auto-approve}")
    inside.write("tools/pay.py", PAY.format(name=next(iter(arguments))))
    [asked] = ask(inside, call("pay", arguments), session="s").pending
    assert asked["rule"] == "in_doubt" and inside.lines() == ["debit 5"]


def test_approving_the_same_call_settles_the_doubt(inside):
    killed(inside)
    answers = [True]
    result = ask(inside, *[call("pay", {"eur": 5})] * 2, say("ok"), session="s", approve=lambda _: answers.pop())
    assert result.answer == "ok" and inside.lines().count("credit 5") == 2


def test_another_call_of_the_tool_is_not_in_doubt(inside):
    killed(inside)
    assert ask(inside, call("pay", {"eur": 6}), say("ok"), session="s").answer == "ok"


def test_the_killed_query_asked_again_needs_a_person_however_the_model_words_the_call(inside):
    killed(inside)
    assert ask(inside, call("pay", {"eur": 6}), query="pay", session="s").pending[0]["rule"] == "in_doubt"


def test_approving_a_similar_call_does_not_settle_the_doubt(inside):
    killed(inside)
    answers, replies = [True, None], [call("pay", {"eur": 5, "memo": "tip"}), call("pay", {"eur": 5})]
    assert ask(inside, *replies, session="s", approve=lambda _: answers.pop(0)).pending[0]["args"] == {"eur": 5}


def test_a_skipped_write_stays_in_doubt(inside):
    killed(inside)
    inside.llm.script.append(call("pay", {"eur": 5}))
    assert resume(inside, "s", "skip").pending[0]["rule"] == "in_doubt" and inside.lines() == ["debit 5"]


@pytest.mark.parametrize(
    "before, after, name", [("write", "write", "euros"), ("write", "read", "eur"), ("idempotent", "write", "eur")]
)
def test_a_resume_asks_although_the_tool_has_changed(inside, before, after, name):
    def source(effect, name):
        return PAY.format(name=name).replace(
            "def", f"from mas_runtime import tool\n    @tool(effect={effect!r})\n    def"
        )

    inside.write("tools/pay.py", source(before, "eur"))
    inside.agent("tools: [pay]")
    inside.llm.script.append(call("pay", {"eur": 5}))
    child = inside.start(*CHAT)
    wait_for(inside.lines)
    inside.kill(child)
    inside.write("open", "")
    inside.write("tools/pay.py", source(after, name))
    [asked] = json.loads(inside.run("resume", "s", "--json", code=5).stdout)["pending"]
    assert (asked["about"], asked["args"]) == ("interrupted_write", {"eur": 5}) and inside.lines() == ["debit 5"]


def test_a_write_whose_server_died_is_in_doubt_and_one_that_it_refused_is_not(inside):
    with_servers(inside, shop=scripted(inside, "shop", "die", "give"))
    refused = call("give", {"error": {"code": -32602, "message": "no"}})
    together = calls(tool_call("die", {}), tool_call("give", {"result": {"content": []}}))
    result = ask(inside, refused, refused, together, call("die", {}), infra_refs=["mcp.json"])
    assert result.pending[0]["rule"] == "in_doubt" and "not run" in texts(inside.last, "tool")[-1]
    assert [each["params"]["name"] for each in heard(inside, "shop", "tools/call")] == ["give", "give", "die"]


def two_writes_in_doubt(p):
    p.write("tools/pay.py", PAY.format(name="eur"))
    p.agent(name="lead", path="lead.yaml")
    p.agent("tools: [pay]", path="clerk.yaml")
    team(p, "workflow: {entry: lead}")

    def model(request):
        if texts(request, "tool"):
            return say("ok")
        if offered(request) == ["pay"]:
            return call("pay", {"eur": int(texts(request, "user")[-1])})
        return calls(*[tool_call("delegate_to_clerk", {"task": amount}) for amount in "12"])

    p.llm.policy = model
    child = p.start("chat", "mas.yaml", "--session", "s", "-q", "pay both")
    wait_for(lambda: len(p.lines()) == 2)
    p.kill(child)
    p.write("open", "")


def test_the_printed_commands_answer_writes_in_doubt_one_by_one(inside):
    two_writes_in_doubt(inside)
    said = inside.run("resume", "s", code=5).stderr
    one_by_one = [shlex.split(line)[1:6] for line in said.splitlines() if "--only" in line]
    assert [words[-1] for words in one_by_one] == ["--retry", "--skip"] * 2
    assert "The open ones are" in inside.run("resume", "s", "--only", "nope", "--skip", code=1).stderr
    assert "retry, skip" in inside.run(*one_by_one[0][:-1], "--approve", code=1).stderr
    inside.run(*one_by_one[1], code=5)
    inside.run(*one_by_one[2])
    assert [line for line in inside.lines() if "credit" in line] == ["credit 2"]


def test_python_answers_only_one(inside):
    two_writes_in_doubt(inside)
    with Agent.load("mas.yaml") as agent:
        first, second = agent.resume_sync("s").pending
        assert agent.resume_sync("s", "retry", only=first["id"]).pending == [second]
        assert agent.resume_sync("s", "skip", only=second["id"]).answer == "ok"
    assert [line for line in inside.lines() if "credit" in line] == ["credit 1"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_running_write_finish_and_starts_no_other(p, number):
    beside = [tool_call("pay", {"eur": 5}), tool_call("pay", {"eur": 6}), tool_call("wait", {})]
    p.write("tools/wait.py", "import asyncio\nasync def wait():\n    await asyncio.sleep(60)\n")
    child = paying(p, calls(*beside), spec="tools: [pay, {name: wait, effect: read}]")
    child.send_signal(number)
    assert "mas-ctl resume s" in child.stderr.readline()
    p.write("open", "")
    assert child.wait(30) == 128 + number and p.lines() == ["debit 5", "credit 5"]
    assert [event["result"] for event in p.events("tool_call_end")] == ["paid"]


def test_a_write_that_outlasts_its_time_out_during_a_stop_is_named(p):
    child = paying(p, spec="tools: [{name: pay, timeout_seconds: 2}]")
    child.send_signal(signal.SIGTERM)
    said = child.communicate(timeout=30)[1]
    assert "the write pay is in doubt" in said and "mas-ctl resume s" in said


def test_max_seconds_lets_the_running_write_finish(p):
    child = paying(p, spec="tools: [pay]\nbudget: {max_seconds: 2}")
    assert "stopping once pay has finished" in child.stderr.readline()
    p.write("open", "")
    assert child.wait(30) == 4 and p.lines() == ["debit 5", "credit 5"]


def test_a_recording_holds_the_write_that_finished_during_a_stop(p):
    p.write("tools/pay.py", PAY.format(name="eur"))
    p.agent("tools: [pay]\nbudget: {max_seconds: 2}")
    p.llm.script += [call("pay", {"eur": 5}), say("it was paid")]
    child = p.start("chat", "agent.yaml", "-i", "--record", "r.jsonl", stdin=subprocess.PIPE)
    child.stdin.write("pay\ndid it work?\n")
    child.stdin.close()
    next(line for line in child.stderr if "stopping once" in line)
    p.write("open", "")
    assert child.wait(30) == 0 and texts(p.last, "tool") == ["paid"]
    p.run("replay", "r.jsonl")


def test_the_server_answers_only_one_and_its_drain_waits_for_a_write(p):
    two_writes_in_doubt(p)
    (p.root / "open").unlink()
    server = Served(p, manifest="mas.yaml")
    waiting = server.http("/v1/sessions/s/resume", {}).json
    first, second = (asked["id"] for asked in waiting["pending"])
    answer = {"approval_id": waiting["approval_id"], "decision": "skip"}
    assert server.http("/v1/sessions/s/approval", answer | {"only": "nope"}).status == 422
    waiting = server.http("/v1/sessions/s/approval", answer | {"only": first}).json
    assert [asked["id"] for asked in waiting["pending"]] == [second]
    client = server.send("/v1/sessions/s/approval", {"approval_id": waiting["approval_id"], "decision": "retry"})
    wait_for(lambda: len(p.lines()) == 3)
    client.close()
    server.child.send_signal(signal.SIGTERM)
    wait_for(lambda: server.logged("stopping"))
    p.write("open", "")
    assert server.child.wait(30) == 0 and p.lines()[2:] == ["debit 2", "credit 2"]


def test_on_a_full_disk_an_unnamed_run_makes_no_write(p):
    p.with_note()
    p.llm.script += [call("note", {"text": "a"}), say("ok")]
    child = p.start(
        "chat", "agent.yaml", "-q", "go", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    )
    assert "journal" in child.communicate(timeout=30)[1] and child.returncode == 3 and p.lines() == []
