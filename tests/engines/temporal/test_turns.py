"""A turn on Temporal is the turn that it would be here."""

import asyncio
import contextlib
import ssl

import pytest
import trustme

from mas_runtime import Agent, RunError, SetupError, StoppedError
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.core.events import RESETS_STREAMED_TEXT
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.variants import Choice, Variants
from tests.engines.temporal.parts import PAGE, history_of, on_a_loop, served, until, worker, write_gate
from tests.kernel.test_governance import backdate
from tests.support.project import KEY, texts
from tests.support.provider import call, calls, error, say, tool_call

OF_THE_MOMENT = ("timestamp", "session", "trace_id", "duration_ms", "plan_digest")


def steps(p, session):
    events = (each for each in p.events() if each["session"] == session)
    return [{key: value for key, value in each.items() if key not in OF_THE_MOMENT} for each in events]


@on_a_loop
async def test_events_requests_and_results_are_those_of_a_local_run(t):
    t.write("orders.py", "def orders(query: str) -> str:\n    return 'Orders for ' + query")
    t.with_note("""
        context_providers: [{ref: 'orders.py:orders'}]
        governance:
          policies:
            - {name: tidy, trigger: {on: tool_input, tool: note, condition: "arguments.text == 'no'"}, action: block}
    """)
    script = [calls(tool_call("note", {"text": "zß\u2028"}, "a"), tool_call("note", {"text": "no"}, "b"))]
    script += [error(429, "slow down", headers={"Retry-After": "0"}), say("first"), say("second")]
    t.llm.script += script * 2
    async with Agent.load("agent.yaml") as here, served() as there:
        results = [[await agent.run(query, name) for query in "ab"] for agent, name in ((here, "l"), (there, "t"))]
    assert [(each.answer, each.used_tools, each.usage) for each in results[1]] == [
        (each.answer, each.used_tools, each.usage) for each in results[0]
    ]
    assert str(t.llm.requests[4:]) == str(t.llm.requests[:4]) and "Orders for b" in texts(t.last, "user")[-1]
    assert steps(t, "t") == steps(t, "l")
    assert {"llm_retry", "governance_decision", "context_provided"} <= {each["event"] for each in steps(t, "t")}


@on_a_loop
async def test_a_stream_gets_the_answer_as_it_is_written(t):
    t.with_note()
    answer = f"The key is {KEY}, and that is the whole answer."
    t.llm.script += [
        call("note", {"text": "a"}),
        say("at once"),
        say(answer, pace=0.1, cut=True),
        say(answer, pace=0.1),
    ]
    t.llm.script += [say(answer, pace=0.1)]
    async with served() as agent:
        turns = [[each async for each in agent.stream("go", "s")] for _ in range(3)]
    for events, whole in zip(turns, ["at once", *[answer.replace(KEY, "[redacted]")] * 2], strict=True):
        last_reset = max(at for at, each in enumerate(events) if each["event"] in RESETS_STREAMED_TEXT)
        pieces = [each["text"] for each in events[last_reset:] if each["event"] == "text_delta"]
        assert "".join(pieces) == whole
    assert len(pieces) > 2 and KEY.encode() not in await history_of(t, "s")


@on_a_loop
async def test_errors_keep_their_type_and_a_failed_turn_resumes(t):
    t.with_note("budget: {max_tool_calls: 2}")
    t.llm.script += [call("note", {"text": "a"}), error(400, f"bad key {KEY}"), say("ok")]
    async with served() as agent:
        with pytest.raises(RunError, match="bad key") as failure:
            await agent.run("go", "s")
        assert KEY not in str(failure.value) and KEY.encode() not in await history_of(t, "s")
        assert (await agent.resume("s")).answer == "ok" and t.lines() == ["a"]
        t.llm.script += [call("note", {"text": "b"})] * 3
        with pytest.raises(StoppedError, match="max_tool_calls"):
            await agent.run("again", "s")
    assert [each["status"] for each in t.events("turn_end")] == ["failed", "ok", "stopped"]


@on_a_loop
async def test_secrets_reach_the_model_and_the_tool_but_not_the_history(t):
    t.with_note("governance: {hitl_on_tool: true}")
    t.llm.script += [call("note", {"text": KEY}), say(f"I noted {KEY}")]
    async with served(approve=lambda _: ("approve", f"since {KEY}")) as agent:
        assert (await agent.run(f"note {KEY}", "s")).answer == "I noted [redacted]"
    assert t.lines() == [KEY] and texts(t.last, "user") == [f"note {KEY}"] and texts(t.last, "tool") == [f"noted {KEY}"]
    history = await history_of(t, "s")
    assert b"I noted [secret:" in history and KEY.encode() not in history + t.stored()


@on_a_loop
async def test_approval_by_callback_and_by_suspension(t):
    t.with_note("governance: {hitl_on_tool: true}")
    t.llm.script += [calls(*(tool_call("note", {"text": text}) for text in "abc")), say("ok")]
    answers = {"a": True, "b": None, "c": ("deny", "enough")}
    async with served(approve=lambda asked: answers[asked["args"]["text"]]) as agent:
        waiting = await agent.run("go", "s")
        assert waiting.status == "suspended" and [each["args"] for each in waiting.pending] == [{"text": "b"}]
        assert (await agent.resume("s", "approve")).answer == "ok"
    assert t.lines() == ["a", "b"] and "enough" in texts(t.last, "tool")[2]
    assert len(t.events("approval_request")) == 3 and len(t.llm.requests) == 2


@on_a_loop
async def test_a_failing_approver_ends_the_run(t):
    t.with_note("governance: {hitl_on_tool: true}")
    t.llm.script += [call("note", {"text": "a"})]
    async with served(approve=lambda _: 1 / 0) as agent:
        with pytest.raises(SetupError, match="ZeroDivisionError"):
            await agent.run("go")
    assert t.lines() == [] and len(t.events("turn_end")) == 1


@on_a_loop
async def test_steering_from_this_process_and_from_another(t):
    write_gate(t)
    t.agent("tools: [gate]")
    t.llm.script += [call("gate", {}), say("ok", delay=1.5), say("next")]
    async with served() as agent:
        turn = asyncio.create_task(agent.run("go", "s"))
        await until(lambda: t.lines("gate.txt"))
        agent.steer("s", "be brief")
        await asyncio.to_thread(t.run, "steer", "s", "in French")
        t.write("open", "")
        assert (await turn).answer == "ok"
    assert [each["role"] for each in t.last["messages"]][-3:] == ["tool", "user", "user"]
    assert texts(t.last, "user") == ["go", "be brief", "in French"]
    assert "no turn of 's' is running" in t.run("steer", "s", "late", code=1).stderr


@on_a_loop
async def test_cancelling_stops_the_call_on_the_worker_and_leaves_the_write_in_doubt(t):
    write_gate(t, "write")
    t.agent("tools: [gate]")
    t.llm.script += [call("gate", {}), say("ok")]
    async with served() as agent:
        turn = asyncio.create_task(agent.run("go", "s"))
        await until(lambda: t.lines("gate.txt"))
        turn.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await turn
        assert turn.cancelled() and t.events("turn_end")[0]["status"] == "interrupted"
        await until((t.root / "cancelled").exists)
        assert (await agent.resume("s")).pending[0]["about"] == "interrupted_write"
        assert (await agent.resume("s", "skip")).answer == "ok"
    assert t.lines("gate.txt") == ["in"]


@on_a_loop
async def test_the_time_budget_lets_a_write_finish(t):
    t.write("tools/slow.py", "import asyncio\nasync def slow():\n    await asyncio.sleep(5)\n    return 'done'\n")
    t.agent("tools: [slow]\nbudget: {max_seconds: 3}")
    t.llm.script += [call("slow", {})]
    async with served() as agent:
        with pytest.raises(StoppedError, match="max_seconds"):
            await agent.run("go")
    assert [event["result"] for event in t.events("tool_call_end")] == ["done"]


@on_a_loop
async def test_the_time_budget_stops_a_call_that_is_under_way(t):
    write_gate(t)
    t.agent("tools: [gate]\nbudget: {max_seconds: 2}")
    t.llm.script += [call("gate", {})]
    async with served() as agent:
        with pytest.raises(StoppedError, match="max_seconds"):
            await agent.run("go")


@on_a_loop
async def test_time_spent_before_a_resume_counts(t):
    t.with_note("governance: {hitl_on_tool: true}\nbudget: {max_seconds: 600}")
    t.llm.script += [call("note", {"text": "a"}), say("ok")]
    async with served() as agent:
        assert (await agent.run("go", "s")).status == "suspended"
    backdate(t, {"llm_call_end": 700})
    async with served() as agent:
        with pytest.raises(StoppedError, match="max_seconds"):
            await agent.resume("s", "approve")


@on_a_loop
async def test_the_history_holds_each_result_once_and_no_long_prompt(t):
    t.write("tools/page.py", PAGE)
    t.agent("tools: [page]")
    t.llm.script += [*(call("page", {"letter": letter, "size": 20_000}) for letter in "abcdefgh"), say("ok")]
    async with served() as agent, worker():
        await agent.run("go", "s")
    assert texts(t.last, "tool") == [letter * 20_000 for letter in "abcdefgh"]
    assert [each["result"] for each in t.events("tool_call_end")] == texts(t.last, "tool")
    history = await history_of(t, "s")
    assert history.count(b"a" * 20_000) == 1 and len(history) < 8 * 20_000 + 60_000


@on_a_loop
async def test_what_is_larger_than_one_payload(t):
    t.write("tools/page.py", PAGE)
    t.agent("tools: [page]\nmax_tool_output_words: 1000000")
    t.llm.script += [call("page", {"letter": "語", "size": 900_000}), say("ok"), say("x" * 2_200_000)]
    async with served() as agent:
        assert (await agent.run("q" * 2_500_000, "s")).answer == "ok"
        assert texts(t.last, "user") == ["q" * 2_500_000]
        assert texts(t.last, "tool")[0].endswith("of 900,000 characters.]")
        with pytest.raises(RunError, match=r"2\.2 MB, and the limit on Temporal is 1\.8 MB"):
            await agent.run("more")
        with pytest.raises(RunError, match="the limit on Temporal is 30 MB"):
            await agent.run("q" * 30_000_001)


@on_a_loop
async def test_only_the_turns_in_the_window_travel(t):
    t.agent("context_manager: {params: {max_turns: 2}}")
    earlier = [{"role": role, "content": f"<{role} {n}>"} for n in range(500) for role in ("user", "assistant")]
    t.llm.script += [say("ok")]
    async with served() as agent:
        await agent.run("go", "s", history=earlier)
    assert texts(t.last, "user") == ["<user 498>", "<user 499>", "go"]
    assert b"<user 497>" not in await history_of(t, "s")


@on_a_loop
async def test_a_sessions_memories_follow_it_to_another_worker(t):
    t.agent("tools: [memory-search]\nmemory: {type: semantic, dedup: none, embedder: {type: none}}")
    t.llm.script += [call("memory_store", {"content": "The heron is called Olga"}), say("kept"), say("a"), say("b")]
    async with served() as agent:
        await agent.run("keep it", "s", "ann")
    async with served() as agent:
        for _ in range(2):
            await agent.run("What is the heron called?", "s", "ann")
            assert texts(t.last, "user")[-1].count("The heron is called Olga") == 1


@on_a_loop
async def test_the_mock_cache_answers_on_a_worker(t):
    t.write("tools/page.py", PAGE)
    t.agent("tools: [page]")
    t.chat(call("page", {"letter": "a", "size": 3}), say("one"), say("two"), args=("-q", "more", "--cache-write"))
    async with served(overlays=["mock-llm"]) as agent:
        assert [(await agent.run(query, "s")).answer for query in ("hi", "more")] == ["one", "two"]
        with pytest.raises(RunError, match="holds no reply"):
            await agent.run("unknown")
    assert len(t.llm.requests) == 3 and t.events("tool_call_end")[-1]["cached"]


@on_a_loop
async def test_a_choice_that_a_server_offers_runs_on_the_same_workers(t):
    t.with_note("governance: {hitl_on_tool: true}")
    t.llm.script += [call("note", {"text": "a"}), say("ok")]
    request = Request("agent.yaml", flavour="distributed")
    compiled = compile_manifest(request)
    async with worker(), contextlib.aclosing(Runtime(compiled.plan)) as base:
        chosen = Variants(base, request, compiled, [], ["large"]).runtime_for(Choice("cot", "large", 5))
        async with Conversation(chosen, "s") as conversation:
            assert (await conversation.run("go")).status == "suspended"
        assert (await asyncio.to_thread(t.run, "resume", "s", "--approve")).stdout == "ok\n"
    assert [each["model"] for each in t.llm.requests] == ["large"] * 2
    assert {each["dp_state"]["pattern"] for each in t.events("llm_call_end")} == {"cot"}


@on_a_loop
async def test_tls_is_set_up_by_temporals_own_variables(t, temporal_address):
    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def decrypt(reader, writer):
        with contextlib.suppress(asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(*temporal_address.split(":"))
            links.append(writer)
            await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))

    authority, context, links = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(t.root / "ca.pem")
    context.set_alpn_protocols(["h2"])
    t.agent()
    t.llm.script += [say("ok")]
    proxy = await asyncio.start_server(decrypt, "127.0.0.1", 0, ssl=context)
    with contextlib.closing(proxy), pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        t.write(".env", "TEMPORAL_TLS=true\nTEMPORAL_TLS_SERVER_CA_CERT_PATH=ca.pem")
        async with served() as agent:
            assert (await agent.run("go")).answer == "ok" and links
        for each in links:
            each.transport.abort()


@on_a_loop
async def test_turns_that_queue_behind_a_busy_worker_are_not_given_up(t, monkeypatch):
    monkeypatch.setenv("MAS_WORKER_WAIT", "4")
    t.agent()
    first = iter(range(20))  # They keep the worker full for longer than the others are prepared to wait.
    t.llm.policy = lambda request: say(texts(request, "user")[-1], delay=0 if next(first, None) is None else 18)
    async with served() as agent:
        results = await asyncio.gather(*(agent.run(f"turn {n}") for n in range(30)))
    assert [each.answer for each in results] == [f"turn {n}" for n in range(30)]


@on_a_loop
async def test_a_second_cancellation_does_not_leave_the_run_going(t):
    write_gate(t)
    t.agent("tools: [gate]")
    t.llm.script.append(call("gate", {}))
    async with served() as agent:
        turn = asyncio.create_task(agent.run("go", "impatient"))
        await until(lambda: t.lines("gate.txt"))
        while turn.cancel():
            await asyncio.sleep(0)
        await until((t.root / "cancelled").exists)
