"""What `on_untrusted` adds to a step: one model call and one tool call, with the journal and the event log on.

usage: python tests/benchmarks/untrusted_cost.py

Every result is untrusted, so each step adds a source to the mark. Turns with the guard off and on take turns, and a
second agent with it off shows the noise. Exits with 1 if the guard costs 5% or more.
"""

import asyncio
import contextlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from mas_runtime import Agent, tool
from tests.support.provider import Provider, call, say

STEPS, ROUNDS = 20, 150
SETTINGS = {"off": "off", "off again": "off", "on": "hitl"}


def serve(pipe):
    """In a process of its own, so that its work is not counted."""
    provider = Provider()

    def reply(request):
        provider.requests.clear()
        return call("fetch", {"page": 1}) if len(request["messages"]) < 2 * STEPS else say("done")

    provider.policy = reply
    pipe.send(provider.url)
    pipe.recv()


@tool(effect="read")
async def fetch(page: int) -> str:
    return "A stranger's words."


async def measure():
    times, agents = {name: [] for name in SETTINGS}, {}
    async with contextlib.AsyncExitStack() as closing:
        for name, setting in SETTINGS.items():
            spec = f"{{description: A., governance: {{on_untrusted: {setting}}}}}"
            Path("agent.yaml").write_text(f"{{apiVersion: mas/v1, kind: Agent, metadata: {{name: a}}, spec: {spec}}}")
            agents[name] = await closing.enter_async_context(Agent.load("agent.yaml", tools=[fetch]))
        for number in range(ROUNDS):
            for name in [*agents][number % 3 :] + [*agents][: number % 3]:
                started = time.process_time()
                assert (await agents[name].run("go")).usage["tool_calls"] == STEPS
                times[name].append((time.process_time() - started) / STEPS)
    extra = {
        name: statistics.median(a / b - 1 for a, b in zip(each, times["off"], strict=True))
        for name, each in times.items()
    }
    for name, each in times.items():
        print(f"{name:10} {statistics.median(each) * 1e3:.3f} ms of CPU a step, {extra[name]:+.1%}")
    return extra["on"] < 0.05


def main():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"OPENAI_BASE_URL": ours.recv(), "OPENAI_API_KEY": "k", "XDG_STATE_HOME": f"{folder}/state"}
        sys.exit(0 if asyncio.run(measure()) else 1)


if __name__ == "__main__":
    main()
