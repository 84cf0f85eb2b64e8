"""Turns that began on workers with other manifests than those of the workers that are up now."""

import asyncio
import contextlib
import shutil

import pytest

from mas_runtime import SetupError
from tests.engines.temporal.parts import distributed, on_a_loop, run_of, served, until, worker, write_gate
from tests.support.project import offered, system
from tests.support.provider import call, say
from tests.support.temporal import start_worker

ASKS_FIRST = "governance: {hitl_on_tool: [note]}"


async def suspend(t):
    t.llm.script += [call("note", {"text": "a"}), say("filed")]
    async with served() as agent:
        assert (await agent.run("go", "s")).status == "suspended"


def copy_elsewhere(t):
    """Its workers do not have the project's sessions."""
    shutil.copytree(t.root, t.home / "elsewhere")
    return t.home / "elsewhere/agent.yaml"


@on_a_loop
async def test_todays_worker_finishes_a_waiting_turn_under_its_own_manifests_and_starts_none(t):
    t.with_note(ASKS_FIRST)
    await suspend(t)
    async with distributed() as outdated:
        t.agent()
        async with served() as agent:
            assert (await agent.resume("s", "approve")).answer == "filed"
            assert t.lines() == ["a"] and offered(t.last) == ["note"]
            with pytest.raises(SetupError, match="different Plan"):
                await outdated.run("again")


@on_a_loop
async def test_a_run_whose_workers_were_replaced_goes_on(t):
    write_gate(t)
    t.with_note()
    t.write("more.yaml", "spec: {tools: [gate], context: {role: Earlier.}}")
    t.llm.script += [call("note", {"text": "a"}), call("gate", {}), say("ok")]
    chat = ("chat", "agent.yaml", "-o", "more.yaml", "--flavour", "distributed", "--session", "s", "-q", "go")
    earlier = start_worker(t, t.env["TEMPORAL_ADDRESS"], "-o", "more.yaml")
    client = t.start(*chat)
    await until(lambda: t.lines("gate.txt") and t.events("tool_call_end"))
    t.kill(client)
    t.kill(earlier)
    t.write("open", "")
    async with served() as agent:
        assert (await agent.resume("s")).answer == "ok"
    assert t.lines() == ["a"] and "Earlier." in system(t.last)


@on_a_loop
async def test_another_worker_takes_over_an_earlier_plan(t):
    t.with_note(ASKS_FIRST)
    await suspend(t)
    t.llm.script.insert(0, call("note", {"text": "b"}))
    t.agent()

    async def approve(question):
        await workers.aclose()
        await workers.enter_async_context(worker())
        return True

    async with contextlib.AsyncExitStack() as workers, distributed(approve=approve) as agent:
        await workers.enter_async_context(worker())
        assert (await agent.resume("s", "approve")).answer == "filed"
    assert t.lines() == ["a", "b"]


@on_a_loop
async def test_a_worker_without_the_journal_runs_earlier_prompts_and_models_but_no_other_tools(t):
    t.with_note(f"{ASKS_FIRST}\nmodels: [{{model: earlier}}]")
    await suspend(t)
    t.agent()
    async with worker(copy_elsewhere(t)), distributed() as agent:
        with pytest.raises(SetupError, match=r"They differ in: .*clerk\.tools"):
            await agent.resume("s", "approve")
    t.with_note(f"{ASKS_FIRST}\nmodels: [{{model: later}}]")
    t.write("prompts/text-tools.md", "Reworded.")
    shutil.rmtree(t.home / "elsewhere")
    async with worker(copy_elsewhere(t)), distributed() as agent:
        assert (await agent.resume("s", "approve")).answer == "filed"
    assert t.lines() == ["a"] and t.last["model"] == "earlier"


@pytest.mark.parametrize("run", ["running", "cancelled", "unchanged"])
@on_a_loop
async def test_a_run_that_outlived_its_client_is_held_to_todays_require(t, run):
    write_gate(t)
    t.with_note()
    t.agent("tools: [gate, note]")
    t.write("config.yaml", "require: {forbid_tools: [shell]}")
    t.llm.script += [call("gate", {}), call("note", {"text": "a"}), say("ok")]
    async with served() as agent:
        client = t.start("chat", "agent.yaml", "--flavour", "distributed", "--session", "s", "-q", "go")
        await until(lambda: t.lines("gate.txt"))
        client.kill()
        client.wait()
        if run == "cancelled":
            handle = await run_of(t, "s")
            await handle.cancel()
            await handle.result()
        if run != "unchanged":
            t.write("config.yaml", "require: {forbid_tools: [note]}")
        resuming = asyncio.create_task(agent.resume("s"))
        if run == "unchanged":
            await until(lambda: t.events("turn_resume"))
            await asyncio.sleep(2)
        else:
            await until(lambda: len(t.lines("gate.txt")) == 2)
        t.write("open", "")
        assert (await resuming).answer == "ok"
    assert (t.lines(), len(t.lines("gate.txt"))) == ((["a"], 1) if run == "unchanged" else ([], 2))
