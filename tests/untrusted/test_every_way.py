"""Parallel branches get the same decisions locally, in a replay, after a kill, and on Temporal."""

import asyncio
import signal

from mas_runtime import assert_replays
from tests.compiler.helpers import team
from tests.patterns.test_every_way import TRAP, finished, on_temporal
from tests.support.in_process import resume
from tests.support.project import system, texts
from tests.support.provider import call, say
from tests.support.temporal import temporal_server
from tests.untrusted.desk import reader_and_writer


def reply_to(request):
    """The reader is done long before the early writer calls, so a mark that crossed branches would block it."""
    who = system(request).rpartition("You are ")[2].rstrip(".")
    if texts(request, "tool"):
        return say(f"{who}: {texts(request, 'tool')[0]}")
    reply = call("inbox", {}) if who == "reader" else call("note", {"text": who})
    reply.delay = 0.3 * (who == "early")
    return reply


def test_only_the_branch_that_read_the_text_is_stopped(inside, monkeypatch):
    p = inside
    p.llm.policy = reply_to
    reader_and_writer(p)
    p.agent("tools: [{name: note, trusted: true}]", "early", "early.yaml")
    workflow = (
        "{type: sequential, nodes: [{id: reader}, {id: early}, {id: writer}], edges: [{from: reader, to: writer}]}"
    )
    team(p, f"governance: {{on_untrusted: block}}\nworkflow: {workflow}", ("reader", "early", "writer"), "agent.yaml")
    answer = p.chat(args=("--session", "local", "--record", "run.jsonl")).stdout.removesuffix("\n")
    assert p.lines() == ["early"] and "writer: This call was blocked" in answer

    assert_replays("run.jsonl")

    p.write("trap.py", TRAP)
    p.write("trap.yaml", "spec: {plugins: ['trap.py:Trap']}")
    p.env["DIE_AFTER"] = "3"
    p.chat(args=("--session", "killed", "-o", "trap.yaml"), code=-signal.SIGKILL)
    assert resume(p, "killed", overlays=["trap.yaml"]).answer == answer

    with temporal_server() as address:
        monkeypatch.setenv("TEMPORAL_ADDRESS", address)
        assert asyncio.run(on_temporal()) == answer
    assert finished(p, "temporal") == finished(p, "local") and p.lines() == ["early"] * 3
