"""What the Temporal tests share."""

import asyncio
import contextlib
import functools
import json
import os
import time

from temporalio.client import Client

from mas_runtime import Agent
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.engines.temporal.worker import serve_turns
from mas_runtime.runtime.runtime import Runtime

GATE = '''
    import asyncio, os
    from mas_runtime import tool

    @tool(effect="{effect}", timeout=120)
    async def {name}() -> str:
        """Wait until the gate opens."""
        with open("{name}.txt", "a") as log:
            log.write("in\\n")
        try:
            while not os.path.exists("open"):
                await asyncio.sleep(0.05)
        except asyncio.CancelledError:
            open("cancelled", "w").close()
            raise
        return "through"
'''
PAGE = '''
    from mas_runtime import tool

    @tool(effect="read")
    def page(letter: str, size: int) -> str:
        """Read a page."""
        return letter * size
'''


def write_gate(p, effect="read", name="gate"):
    p.write(f"tools/{name}.py", GATE.format(effect=effect, name=name))


def on_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **keywords):
        asyncio.run(asyncio.wait_for(test(*arguments, **keywords), 180))

    return run


async def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        await asyncio.sleep(0.05)


@contextlib.asynccontextmanager
async def worker(manifest="agent.yaml", overlays=(), warn=None):
    """What `mas-ctl worker` runs, without the cost of a process."""
    async with contextlib.aclosing(Runtime(compile_manifest(Request(manifest, overlays)).plan, warn=warn)) as runtime:
        said = []
        serving = asyncio.create_task(serve_turns(runtime, concurrency=20, announce=said.append, log=said.append))
        try:
            await until(lambda: said or serving.done())
            assert not serving.done(), serving.exception()
            yield
        finally:
            serving.cancel()
            await asyncio.wait([serving])


def distributed(manifest="agent.yaml", overlays=(), **options):
    return Agent.load(manifest, overlays, flavour="distributed", **options)


@contextlib.asynccontextmanager
async def served(manifest="agent.yaml", overlays=(), **options):
    async with worker(manifest, overlays), distributed(manifest, overlays, **options) as agent:
        yield agent


async def run_of(p, session):
    """The session's latest run, as an operator would get at it."""
    from mas_runtime.engines.temporal.identity import workflow_id

    seal = json.loads(next(p.home.rglob(f"{session}.jsonl")).read_bytes().partition(b"\n")[0])["seal"]
    return (await Client.connect(os.environ["TEMPORAL_ADDRESS"])).get_workflow_handle(workflow_id(session, seal))


async def history_of(p, session):
    return b"".join(each.SerializeToString() for each in (await (await run_of(p, session)).fetch_history()).events)


def kinds(p, session):
    return [each["event"] for each in p.events() if each["session"] == session]
