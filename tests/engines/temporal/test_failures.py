"""Dead workers, dead clients, faulty patterns, and nobody at the other end."""

import asyncio
import contextlib
import json
import shutil
import signal
import socket
from collections import Counter
from pathlib import Path

import pytest
from temporalio.client import Client, WorkflowHistory

from mas_runtime import Agent, RunError, SetupError
from mas_runtime.core.secrets import Secrets
from mas_runtime.engines.temporal.codec import HISTORY_FORMAT, Codec
from mas_runtime.engines.temporal.event_transport import Inbox
from tests.engines.temporal.parts import PAGE, distributed, on_a_loop, run_of, served, until, worker, write_gate
from tests.support.project import texts, wait_for
from tests.support.provider import call, calls, say, tool_call
from tests.support.temporal import start_worker, temporal_server

CHAT = ("chat", "agent.yaml", "--flavour", "distributed", "--session", "s", "-q", "go")
SAMPLE = Path(__file__).parents[2] / "samples/temporal-history-1.json"


def doubled(p):
    counts = Counter((each["event"], each["id"]) for each in p.events() if "_call_" in each["event"])
    return [key for key, count in counts.items() if count > 1]


def test_a_dead_workers_read_runs_again_and_its_write_goes_to_a_person(t):
    write_gate(t, "read", "look")
    write_gate(t, "write", "pay")
    t.write("tools/page.py", PAGE)
    t.agent("tools: [look, pay, page]")
    t.llm.script += [call("page", {"letter": "a", "size": 20_000}), calls(tool_call("look", {}), tool_call("pay", {}))]
    t.llm.script += [say("ok")]
    first, client = start_worker(t, t.env["TEMPORAL_ADDRESS"]), t.start(*CHAT)
    wait_for(lambda: t.lines("look.txt") and t.lines("pay.txt"), 90)
    t.kill(first)
    t.write("open", "")
    second = start_worker(t, t.env["TEMPORAL_ADDRESS"], "-v")
    assert "--retry" in client.communicate(timeout=120)[1] and client.returncode == 5
    assert (len(t.lines("look.txt")), len(t.lines("pay.txt"))) == (2, 1)
    assert t.run("resume", "s", "--retry").stdout == "ok\n"
    assert (len(t.lines("look.txt")), len(t.lines("pay.txt"))) == (2, 2)
    assert texts(t.last, "tool") == ["a" * 20_000, "through", "through"] and len(t.llm.requests) == 3
    second.send_signal(signal.SIGTERM)
    assert second.wait(60) == 143 and "tool pay" in second.log() and "Traceback" not in second.log()


@on_a_loop
async def test_a_killed_client_picks_its_turn_up_again(t):
    write_gate(t, "write")
    t.with_note()
    t.write("more.yaml", "spec: {tools: [gate], governance: {hitl_on_tool: [note]}}")
    t.llm.script += [call("gate", {}), call("note", {"text": "a"}), say("ok")]
    async with served(overlays=["more.yaml"], approve=lambda _: True) as agent:
        client = t.start(*CHAT, "-o", "more.yaml")
        await until(lambda: t.lines("gate.txt") and t.events("tool_call_start"))
        t.kill(client)
        t.write("open", "")
        await until(lambda: len(t.llm.requests) == 2)  # It goes on alone, as far as the question.
        result = await agent.resume("s")
    assert (result.answer, result.usage["llm_calls"], result.used_tools) == ("ok", 3, ["gate", "note"])
    assert t.lines("gate.txt") == ["in"] and t.lines() == ["a"] and not doubled(t)
    assert [each["status"] for each in t.events("turn_end")] == ["ok"]


@on_a_loop
async def test_a_new_question_ends_the_run_that_a_killed_client_left(t):
    write_gate(t)
    t.agent("tools: [gate]")
    t.llm.script += [call("gate", {}), say("fresh")]
    async with served() as agent:
        client = t.start(*CHAT)
        await until(lambda: t.lines("gate.txt") and t.events("tool_call_start"))
        t.kill(client)
        assert (await agent.run("never mind", "s")).answer == "fresh"
        await until((t.root / "cancelled").exists)
    assert "interrupted" in texts(t.last, "tool")[0] and len(t.llm.requests) == 2


@pytest.mark.parametrize("flavour", ["distributed", "local"])
@on_a_loop
async def test_what_a_turn_wrote_after_its_client_died_is_on_record_before_the_next_turn(t, flavour):
    write_gate(t)
    t.with_note()
    t.write("more.yaml", "spec: {tools: [gate]}")
    t.llm.script += [call("gate", {}), call("note", {"text": "a"}), say("filed"), say("yes")]
    async with worker(overlays=["more.yaml"]), Agent.load("agent.yaml", ["more.yaml"], flavour=flavour) as agent:
        client = t.start(*CHAT, "-o", "more.yaml")
        await until(lambda: t.lines("gate.txt"))
        t.kill(client)
        t.write("open", "")
        await (await run_of(t, "s")).result()
        events = [event async for event in agent.stream("did that work?", "s")]
    assert texts(t.last, "tool") == ["through", "noted a"] and "filed" in texts(t.last, "assistant")
    assert [each["answer"] for each in events if each["event"] == "turn_end"] == ["yes"]
    assert [each["answer"] for each in t.events("turn_end")] == ["filed", "yes"] and not doubled(t)


@on_a_loop
async def test_a_new_question_waits_for_the_write_that_a_killed_client_left(t):
    write_gate(t, "write")
    t.agent("tools: [gate]")
    t.llm.policy = lambda request: say("ok") if texts(request, "tool") else call("gate", {})
    async with served() as agent:
        client = t.start(*CHAT)
        await until(lambda: t.lines("gate.txt"))
        t.kill(client)
        asyncio.get_running_loop().call_later(1.5, t.write, "open", "")
        await agent.run("and now?", "s")
    assert texts(t.last, "tool") == ["through"] and t.lines("gate.txt") == ["in"]


@on_a_loop
async def test_when_temporal_has_lost_the_run_no_write_is_repeated_unasked(t, monkeypatch):
    write_gate(t)
    t.with_note()
    t.write("more.yaml", "spec: {tools: [gate]}")
    t.llm.script += [call("gate", {}), call("note", {"text": "a"}), say("ok"), call("note", {"text": "a"}), say("ok")]
    async with worker(overlays=["more.yaml"]):
        client = t.start(*CHAT, "-o", "more.yaml")
        await until(lambda: t.lines("gate.txt") and t.events("tool_call_start"))
        t.kill(client)
        t.write("open", "")
        await until(lambda: len(t.llm.requests) == 3)
    with temporal_server("--namespace", "shop") as empty:
        monkeypatch.setenv("TEMPORAL_ADDRESS", empty)
        monkeypatch.setenv("TEMPORAL_NAMESPACE", "shop")
        async with served(overlays=["more.yaml"]) as agent:
            assert (await agent.resume("s")).pending[0]["about"] == "interrupted_write"
            assert (await agent.resume("s", "skip")).answer == "ok"
    assert t.lines() == ["a"] and "no longer has" in t.events("warning")[0]["message"]


@on_a_loop
async def test_a_run_that_an_operator_terminates_fails_and_resumes(t):
    write_gate(t)
    t.agent("tools: [gate]")
    t.llm.script += [call("gate", {}), say("ok")]
    async with served() as agent:
        turn = asyncio.create_task(agent.run("go", "s"))
        await until(lambda: t.lines("gate.txt"))
        await (await run_of(t, "s")).terminate(reason="maintenance")
        with pytest.raises(RunError, match=r"maintenance.*mas-ctl resume s"):
            await turn
        t.write("open", "")
        assert (await agent.resume("s")).answer == "ok" and len(t.llm.requests) == 2


@pytest.mark.parametrize(
    "body, cause",
    [
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("return 'x' * 2_000_000", "limit on Temporal"),
        ("await asyncio.to_thread(print)", "NotImplementedError"),
        ("while True: time.sleep(0.1)", "must not block"),
    ],
)
@on_a_loop
async def test_a_faulty_pattern_fails_the_turn(t, body, cause):
    t.write("own.py", f"import asyncio, time\n\nasync def own(ctx, task):\n    {body}\n")
    t.agent("design_pattern: {ref: 'own.py:own'}")
    async with served() as agent:
        with pytest.raises(RunError, match=cause):
            await agent.run("go", "s")
    assert [each["status"] for each in t.events("turn_end")] == ["failed"]
    assert (await (await run_of(t, "s")).describe()).close_time


@on_a_loop
async def test_a_turn_waits_on_temporal_while_there_is_no_worker(t, monkeypatch):
    monkeypatch.setenv("MAS_WORKER_WAIT", "3")
    t.with_note("governance: {hitl_on_tool: true}")
    t.llm.script += [call("note", {"text": "a"}), say("ok")]

    async def approve(question):
        await first.aclose()
        return True

    async with contextlib.AsyncExitStack() as first, distributed(approve=approve) as agent:
        await first.enter_async_context(worker())
        with pytest.raises(RunError, match=r"no worker .*mas-ctl resume s"):
            await agent.run("go", "s")
    async with served() as agent:
        await until(lambda: len(t.llm.requests) == 2)
        assert (await agent.resume("s")).answer == "ok"
    assert t.lines() == ["a"] and not doubled(t)


@on_a_loop
async def test_a_pattern_that_takes_another_path_on_a_new_worker_fails(t):
    fickle = """
        import os

        async def own(ctx, task):
            if os.path.exists("changed"):
                ctx.note("think")
            await ctx.llm(ctx.conversation(task))
            return str(await ctx.ask("Sure?"))
    """
    t.write("own.py", fickle)
    t.agent("design_pattern: {ref: 'own.py:own'}")
    t.llm.script += [say("ok")]

    async def approve(question):
        await workers.aclose()
        t.write("changed", "")
        await workers.enter_async_context(worker())
        return True

    async with contextlib.AsyncExitStack() as workers, distributed(approve=approve) as agent:
        await workers.enter_async_context(worker())
        with pytest.raises(RunError, match="did not make the same calls"):
            await agent.run("go")


@on_a_loop
async def test_a_worker_with_another_plan_refuses_and_a_copy_elsewhere_serves(t):
    t.write("tools/page.py", PAGE)
    t.agent("tools: [page]", name="picky")
    (t.home / "elsewhere/.git").mkdir(parents=True)
    shutil.copytree(t.root, t.home / "elsewhere/deeper", ignore=shutil.ignore_patterns(".git"))
    t.write("other.yaml", "spec: {context: {role: Another.}}")
    t.llm.script += [say("ok")]
    warnings = []
    async with distributed() as agent:
        async with worker(overlays=["other.yaml"], warn=warnings.append):
            with pytest.raises(SetupError, match=r"different Plan. They differ in: picky\.instructions\. "):
                await agent.run("go", "s")
        assert "refused a turn" in warnings[0] and not t.llm.requests
        async with worker(t.home / "elsewhere/deeper/agent.yaml"):
            assert (await agent.resume("s")).answer == "ok"


@on_a_loop
async def test_with_no_worker_the_turn_fails_and_does_not_run_later(t, monkeypatch):
    monkeypatch.setenv("MAS_WORKER_WAIT", "1")
    t.agent(name="lonely")
    async with distributed() as agent:
        with pytest.raises(RunError, match=r"no worker of lonely .*`mas-ctl worker`"):
            await agent.run("go", "s")
    assert (await (await run_of(t, "s")).describe()).status.name == "TERMINATED"


def test_with_no_server_both_commands_say_so(p):
    p.agent()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        p.env["TEMPORAL_ADDRESS"] = address = f"127.0.0.1:{deaf.getsockname()[1]}"
        asked = p.run(*CHAT, "--json", code=3)
        assert json.loads(asked.stdout)["status"] == "failed"
        for done in (asked, p.run("worker", "agent.yaml", code=3)):
            assert f"no Temporal server answers at {address} (Connection refused)" in done.stderr


@pytest.mark.parametrize(
    "variable, value, cause",
    [("TEMPORAL_NAMESPACE", "nowhere", "nowhere is not found"), ("MAS_WORKER_WAIT", "soon", "number of seconds")],
)
@on_a_loop
async def test_a_bad_setting_is_named(t, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    t.agent()
    async with distributed() as agent:
        with pytest.raises(SetupError, match=cause) as failure:
            await agent.run("go")
    assert variable in str(failure.value)


@on_a_loop
async def test_a_tool_that_is_an_object_here_is_refused(t):
    def local() -> str:
        """Only here."""

    t.agent()
    async with distributed(tools=[local]) as agent:
        with pytest.raises(SetupError, match="no worker can reach"):
            await agent.run("go")


@on_a_loop
async def test_a_run_in_a_newer_format_is_refused(t, monkeypatch):
    monkeypatch.setenv("MAS_WORKER_WAIT", "0.1")
    t.agent(name="early")
    async with distributed() as agent:
        with pytest.raises(RunError, match="no worker"):
            await agent.run("go", "s")
        client, name = await Client.connect(t.env["TEMPORAL_ADDRESS"]), (await run_of(t, "s")).id
        await client.start_workflow("mas-turn", id=name, task_queue="later", memo={"format": HISTORY_FORMAT + 1})
        with pytest.raises(SetupError, match="Upgrade mas-ctl"):
            await agent.resume("s")


def test_a_history_of_the_first_format_is_read():
    inbox = Inbox(Codec(Secrets(), "none"))
    entries = WorkflowHistory.from_json("sample", SAMPLE.read_text(encoding="utf-8")).events
    events = {item["event"]["event"]: item["event"] for entry in entries for item in inbox.read(entry)}
    assert events["tool_call_end"]["result"] == "noted a" and events["turn_end"]["answer"] == "ok"
