"""SIGKILL at every boundary of a run, then `resume`."""

import itertools
import signal

from tests.support.project import texts
from tests.support.provider import call, calls, say, tool_call

# Each event is a boundary, and so are the two moments around a tool's side effect, where there is none.
TRAP = """
    import os, signal
    from mas_runtime import tool

    passed = 0

    def boundary(label):
        global passed
        passed += 1
        if str(passed) == os.environ.get("DIE_AT"):
            with open("died.txt", "w") as file:
                file.write(label)
            os.kill(os.getpid(), signal.SIGKILL)

    class Trap:
        def on_event(self, event):
            boundary(event["event"])

    async def pay(to: str) -> str:
        boundary("before paying")
        with open("paid.txt", "a") as file:
            print(to, file=file)
        boundary("after paying")
        return "paid"

    @tool(effect="read")
    async def look(at: str) -> str:
        return "saw " + at
"""
SPEC = """
    tools: [{module_path: trap.py, function: pay}, {module_path: trap.py, function: look}]
    plugins: ['trap.py:Trap']
    governance: {policies: [{name: big, trigger: {on: tool_input, tool: pay, condition: "arguments.to == 'c'"}, action: hitl}]}
"""


def model(request):
    results = texts(request, "tool")
    if not results:
        return calls(
            tool_call("look", {"at": "x"}),
            tool_call("pay", {"to": "a"}),
            tool_call("look", {"at": "y"}),
            tool_call("pay", {"to": "b"}),
        )
    return call("pay", {"to": "c"}) if len(results) == 4 else say(f"{results[0]}, {results[2]}, {len(results)} results")


def finish(p, session):
    """As a careful person would: an interrupted payment is made again only if it is not in the books."""
    flags = []
    for _ in range(4):
        child = p.start("resume", session, *flags)
        answer, said = child.communicate(timeout=60)
        if child.returncode == 0:
            return answer
        assert child.returncode == 5, said
        in_doubt = [to for to in "abc" if f'was calling pay {{"to": "{to}"}}' in said]
        flags = ["--approve"] if not in_doubt else ["--skip" if in_doubt[0] in p.lines("paid.txt") else "--retry"]
    raise AssertionError("it never finished")


def test_a_run_killed_anywhere_gives_the_same_answer_and_repeats_no_write(p):
    p.write("trap.py", TRAP)
    p.agent(SPEC)
    p.llm.policy = model
    died_at = []
    for point in itertools.count(2):  # The first is the session's start, when there is no turn yet.
        p.write("paid.txt", "")
        p.llm.requests.clear()
        p.write("typed.txt", "y\nquit\n")
        p.env["DIE_AT"] = str(point)
        with open(p.root / "typed.txt") as typed:
            child = p.start("chat", "agent.yaml", "-i", "-q", "go", "--session", f"s{point}", stdin=typed)
            child.communicate(timeout=60)
        if child.returncode != -signal.SIGKILL:
            break
        del p.env["DIE_AT"]
        died_at += p.lines("died.txt")
        assert finish(p, f"s{point}") == "saw x, saw y, 5 results\n", died_at
        assert p.lines("paid.txt") == ["a", "b", "c"] and len(p.llm.requests) == 3, died_at
    assert child.returncode == 0 and not p.llm.objections
    assert {
        "llm_call_end",
        "tool_call_start",
        "after paying",
        "approval_request",
        "governance_decision",
        "turn_end",
    } <= set(died_at)
