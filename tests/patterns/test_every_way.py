"""Every pattern and topology gives one answer: locally, replayed, killed and resumed, and on Temporal."""

import asyncio
import contextlib
import signal

import pytest

from mas_runtime import Agent, assert_replays
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.engines.temporal.worker import serve_turns
from mas_runtime.runtime.runtime import Runtime
from tests.patterns.model import PATTERNS, design, reply_to
from tests.patterns.scripting import LOOKUP, asked
from tests.support.in_process import resume
from tests.support.provider import error
from tests.support.temporal import temporal_server

MEMBERS = {"a": "", "b": design("orchestrator"), "c": design("react"), "d": design("rewoo")}
TOPOLOGIES = {
    "supervisor": ("ab", "{entry: a}"),
    "graph": ("abcd", "{type: sequential, edges: [{from: a, to: [b, c]}, {from: b, to: d}, {from: c, to: d}]}"),
    "peer": ("ac", "{type: peer, entry: a, nodes: [{id: a, delegates_to: [c]}, {id: c}]}"),
    "single": ("c", "{type: single}"),
    "network": (("a", "inner"), "{entry: a}"),
}
TRAP = """
    import os, signal

    class Trap:
        replies = 0

        def on_event(self, event):
            self.replies += event["event"] == "llm_call_end"
            if str(self.replies) == os.environ.get("DIE_AFTER"):
                os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope="module")
def temporal():
    with temporal_server() as address:
        yield address


def write_team(p, name, members, workflow):
    refs = ", ".join(f"{{id: {member}, ref: {member}.yaml}}" for member in members)
    spec = f"{{description: A team., agency: {{agents: [{refs}]}}, workflow: {workflow}}}"
    p.write(f"{name}.yaml", f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: {name}}}\nspec: {spec}\n")


def write_case(p, case):
    p.write("tools/lookup.py", LOOKUP)
    p.write("trap.py", TRAP)
    p.write("trap.yaml", "spec: {plugins: ['trap.py:Trap']}")
    p.llm.policy = reply_to
    if case in PATTERNS:
        return p.agent(design(case))
    for name, spec in MEMBERS.items():
        p.agent(spec, name, f"{name}.yaml")
    write_team(p, "inner", "cd", "{type: sequential, edges: [{from: c, to: d}]}")
    return write_team(p, "agent", *TOPOLOGIES[case])


async def on_temporal():
    """With the worker in this process, as starting one for each case would double the test's time."""
    async with contextlib.aclosing(Runtime(compile_manifest(Request("agent.yaml")).plan)) as runtime:
        ready = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            worker = tasks.create_task(serve_turns(runtime, concurrency=10, announce=lambda _: ready.set(), log=print))
            await ready.wait()
            async with Agent.load("agent.yaml", flavour="distributed") as agent:
                result = await agent.run("hi", "temporal")
            worker.cancel()
    return result.answer


def finished(p, session):
    """Where in the turn each call was made, and what it gave."""
    ends = [each for each in p.events() if each["session"] == session and each["event"].endswith("_call_end")]
    return sorted((each["id"], each["status"], each.get("result") or each["message"]["content"] or "") for each in ends)


@pytest.mark.parametrize("case", [*PATTERNS, *TOPOLOGIES])
def test_the_same_answer_every_way(inside, monkeypatch, request, case):
    p = inside
    write_case(p, case)
    answer = p.chat(args=("--session", "local", "--record", "run.jsonl")).stdout.removesuffix("\n")
    calls, steps = len(p.llm.requests), finished(p, "local")
    assert answer and {status for _, status, _ in steps} == {"ok"}

    assert_replays("run.jsonl")
    assert len(p.llm.requests) == calls

    p.env["DIE_AFTER"] = str(half := (calls + 1) // 2)
    p.chat(args=("--session", "killed", "-o", "trap.yaml"), code=-signal.SIGKILL)
    before = len(p.events("llm_call_start"))
    assert resume(p, "killed", overlays=["trap.yaml"]).answer == answer
    assert len(p.events("llm_call_start")) - before == calls - half

    monkeypatch.setenv("TEMPORAL_ADDRESS", request.getfixturevalue("temporal"))
    assert asyncio.run(on_temporal()) == answer
    assert finished(p, "temporal") == steps


def test_a_failed_worker_is_survived_every_way(inside, monkeypatch, temporal):
    p = inside
    write_case(p, "orchestrator")
    p.llm.policy = lambda each: error(400, "no") if asked(each).startswith("second part") else reply_to(each)
    answer = p.chat(args=("--record", "run.jsonl")).stdout.removesuffix("\n")
    assert "This part failed" in asked(p.last)
    assert_replays("run.jsonl")

    p.env["DIE_AFTER"] = str(len(p.llm.requests) - 1)
    p.chat(args=("--session", "killed", "-o", "trap.yaml"), code=-signal.SIGKILL)
    assert resume(p, "killed", overlays=["trap.yaml"]).answer == answer

    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal)
    assert asyncio.run(on_temporal()) == answer
