"""Turns on a real Temporal server. The caps are on the client and the workers, not on that server."""

import contextlib
import os
import signal

from tests.benchmarks.limits.caps import case, expect, lasting, running
from tests.benchmarks.limits.parts import CHAT, at_once, chat, own_pattern, told, with_tools
from tests.support.provider import call, say
from tests.support.temporal import temporal_server

_DISTRIBUTED = ("--flavour", "distributed")
_WORKER = ("worker", "agent.yaml")
_UNCUT = "max_tool_output_words: 1000000"


@contextlib.contextmanager
def cluster(p):
    with temporal_server() as address:
        p.env |= {"TEMPORAL_ADDRESS": address, "MAS_WORKER_WAIT": "150"}
        yield


@contextlib.contextmanager
def worker(p, *arguments):
    with cluster(p), running(p, (*_WORKER, *arguments), 143) as child:
        yield
        os.kill(child.pid, signal.SIGTERM)


def hold_many(p, count, most, *arguments):
    own_pattern(p, f"await ctx.gather(*[lambda each: each.tool('hold', {{}})] * {count})")
    with worker(p, *arguments), running(p, (*CHAT, *_DISTRIBUTED)):
        at_once(p, most)
    assert len(p.lines("holding")) == count


@case
def payload_size(p):
    with_tools(p, _UNCUT)
    with worker(p):
        assert 1_500_000 < len(told(p, "page", {"size": 9_000_000}, "cut to fit Temporal", _DISTRIBUTED)) < 1_800_000
        chat(p, [say("a" * 1_900_000)], 3, "limit on Temporal is 1.8 MB", _DISTRIBUTED)


@case
def turn_start_size(p):
    p.write("a.txt", "a" * 15_500_000)
    p.write("b.txt", "b" * 15_500_000)
    with cluster(p):
        chat(p, [], 3, "limit on Temporal is 30 MB", (*_DISTRIBUTED, "--attach", "a.txt", "--attach", "b.txt"))


@case
def history_size(p):
    own_pattern(p, "while True: await ctx.tool('page', {'size': 1_500_000})", spec=_UNCUT)
    with worker(p):
        chat(p, [], 3, "limit on Temporal is 45 MB", _DISTRIBUTED)


@case(cpu=120)
def history_events(p):
    """Timers fill the history far faster than the 8,000 calls that it would take."""
    sleeps = "await asyncio.gather(*(asyncio.sleep(0.001) for _ in range(500)))"
    own_pattern(p, f"while True: {sleeps}; await ctx.tool('page', {{'size': 1}})")
    with worker(p):
        chat(p, [], 3, "as many calls as one Temporal run can hold", _DISTRIBUTED)
    assert 40 <= len(p.events("tool_call_end")) <= 48


@case
def worker_calls(p):
    hold_many(p, 150, 100)


@case(cpu=60)
def turn_calls(p):
    hold_many(p, 550, 500, "--concurrency", "1000")


@case(waits=30)
def worker_wait(p):
    with cluster(p):
        del p.env["MAS_WORKER_WAIT"]
        with lasting(30):
            chat(p, [], 3, "no worker", _DISTRIBUTED)


@case(waits=150)
def worker_attempts(p):
    source = 'def crash() -> str:\n    """Ends its worker."""\n    os._exit(9)\n'
    p.write("tools/crash.py", 'import os, mas_runtime\n@mas_runtime.tool(effect="read")\n' + source)
    p.agent("tools: [crash]")
    p.llm.script.append(call("crash", {}))
    with cluster(p), contextlib.ExitStack() as later:
        with running(p, (*CHAT, *_DISTRIBUTED), 3, "5 workers in a row"):
            for _ in range(5):
                expect(p, _WORKER, 9)
            survivor = later.enter_context(running(p, _WORKER, 143))
        os.kill(survivor.pid, signal.SIGTERM)
