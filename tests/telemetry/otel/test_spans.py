import asyncio
import contextlib
import functools
import gc
import json
import socket
from pathlib import Path

import pytest
from opentelemetry import metrics, trace

from mas_runtime import MasError
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.variants import Choice, Variants
from mas_runtime.telemetry.otel.operations import Operation
from tests.support import in_process
from tests.support.project import KEY, NOTE, texts
from tests.support.provider import call, calls, error, say, tool_call

CHAT = "chat gpt-4o-mini"
CALLER = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
LEAD = "{entry: lead, nodes: [{id: lead, delegates_to: [clerk]}, {id: clerk}]}"
traced = functools.partial(in_process.ask, flavour="traced")


def team(p, workflow, **members):
    p.write("tools/note.py", NOTE)
    for name, spec in members.items():
        p.agent(spec, name=name, path=f"agents/{name}.yaml")
    refs = ", ".join(f"{{id: {name}, ref: agents/{name}.yaml}}" for name in members)
    spec = f"{{agency: {{agents: [{refs}]}}, workflow: {workflow}}}"
    p.write("agent.yaml", f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: desk}}\nspec: {spec}\n")


def with_runtime(work):
    async def run():
        plan = compile_manifest(Request(Path("agent.yaml"), flavour="traced")).plan
        async with contextlib.aclosing(Runtime(plan, warn=pytest.fail)) as runtime:
            await work(runtime)

    asyncio.run(run())


def test_a_turn_gives_nested_spans_and_metrics_by_the_conventions(p, collector):
    p.with_note("models: [{model: gpt-4o-mini, temperature: 0.2}]")
    traced(p, calls(tool_call("note", {"text": "a"}, "call_x")), say("done"), query="file it")
    assert collector.outline() == ["invoke_agent clerk", f"  {CHAT}", "  execute_tool note", f"  {CHAT}"]
    [agent], [tool], chat = map(collector.named, ("invoke_agent clerk", "execute_tool note", CHAT))
    assert {span.trace for span in collector.spans} == {p.events("turn_start")[0]["trace_id"]}
    assert all(agent.start <= span.start <= span.end <= agent.end for span in collector.spans)
    assert chat[0].end - chat[0].start == p.events("llm_call_end")[0]["duration_ms"] * 10**6
    assert (agent.raw.kind, chat[0].raw.kind) == (agent.raw.SPAN_KIND_INTERNAL, agent.raw.SPAN_KIND_CLIENT)
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.request.temperature": 0.2,
        "gen_ai.response.finish_reasons": ["tool_calls"],
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.conversation.id": p.events()[0]["session"],
        "server.address": "127.0.0.1",
    }
    assert {key: chat[0].attributes.get(key) for key in expected} == expected
    assert agent.attributes["gen_ai.usage.input_tokens"] == 200 and agent.resource["service.name"] == "clerk"
    assert json.loads(agent.attributes["gen_ai.input.messages"])[0]["parts"][0]["content"] == "file it"
    assert json.loads(agent.attributes["gen_ai.output.messages"])[0]["parts"][0]["content"] == "done"
    said = [tool.attributes[f"gen_ai.tool.call.{each}"] for each in ("id", "arguments", "result")]
    assert said == ["call_x", '{"text":"a"}', "noted a"]

    [tokens] = collector.metric("gen_ai.client.token.usage", gen_ai__token__type="input")
    assert (tokens.count, tokens.sum) == (2, 200)
    assert [each.count for each in collector.metric("gen_ai.client.operation.duration", gen_ai__tool__name="note")] == [
        1
    ]
    assert collector.metric("mas.cost")[0].as_double == pytest.approx(p.events("turn_end")[0]["usage"]["cost_usd"])
    assert (
        "Proxy" in type(trace.get_tracer_provider()).__name__ and "Proxy" in type(metrics.get_meter_provider()).__name__
    )


@pytest.mark.parametrize("by", ["flavour", "variable"])
def test_content_can_be_kept_out(p, collector, monkeypatch, by):
    p.write("tools/note.py", 'def note(text: str) -> str:\n    """Note."""\n    raise ValueError("quince " + text)')
    p.agent("tools: [note]")
    if by == "variable":
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "NO_CONTENT")
    replies = error(500, "quince", headers={"Retry-After": "0"}), call("note", {"text": "quince"}), say("quince")
    traced(p, *replies, query="quince", flavour="prod" if by == "flavour" else "traced")
    assert collector.named("execute_tool note")[0].attributes["error.type"] == "tool_error"
    assert [each.name for each in collector.named(CHAT)[0].raw.events] == ["mas.llm_retry"]
    assert not any(b"quince" in request.body for request in collector.requests)


def test_settings_and_calls_have_the_types_that_the_conventions_give(p, collector):
    p.with_note("models: [{model: gpt-4o-mini, temperature: 1, params: {max_completion_tokens: 9, stop: END}}]")
    traced(p, calls(tool_call("note", {"text": "a"}, "x"), tool_call("note", '{"text": "ha', "y")), say("done"))
    asking = collector.named(CHAT)[0].attributes
    sent = [asking[f"gen_ai.request.{name}"] for name in ("temperature", "max_tokens", "stop_sequences")]
    assert repr(sent) == "[1.0, 9, ['END']]"
    (reply,) = json.loads(asking["gen_ai.output.messages"])
    assert [part["arguments"] for part in reply["parts"]] == [{"text": "a"}, '{"text": "ha']
    assert reply["finish_reason"] == "tool_call"


def test_secrets_and_broken_text_are_safe(p, collector):
    p.with_note()
    traced(p, call("made_up", '{"text": "\\ud83d"}'), say(f"the key is {KEY} \ud83d"))
    assert "[redacted]" in collector.named("invoke_agent clerk")[0].attributes["gen_ai.output.messages"]
    assert len(collector.spans) == 4 and not any(KEY.encode() in request.body for request in collector.requests)
    assert not any("made_up" in each.labels.values() for each in collector.points)


def test_a_failure_marks_the_call_and_the_turn(p, collector):
    p.agent()
    with pytest.raises(MasError):
        traced(p, error(400, "no such model"))
    assert [span.attributes["error.type"] for span in collector.spans] == ["llm_error", "RunError"]
    assert all(span.raw.status.code == 2 and "no such model" in span.raw.status.message for span in collector.spans)
    assert not collector.metric("gen_ai.client.token.usage")


def test_delegates_nest_also_side_by_side(p, collector):
    team(p, LEAD, lead="", clerk="")
    p.llm.policy = lambda request: say("done", delay=0.02)
    traced(p, calls(*(tool_call("delegate_to_clerk", {"task": task}) for task in "ab")))
    delegation = ["    execute_tool delegate_to_clerk", "      invoke_agent clerk", f"        {CHAT}"]
    assert collector.outline() == [
        "invoke_workflow desk",
        "  invoke_agent lead",
        f"    {CHAT}",
        *delegation * 2,
        f"    {CHAT}",
    ]
    assert collector.named("invoke_workflow desk")[0].attributes["gen_ai.usage.output_tokens"] == 40


@pytest.mark.parametrize("by_tool", [True, False])
def test_a_resumed_turn_stays_in_its_trace_and_its_delegate(p, collector, by_tool):
    workflow = (
        LEAD if by_tool else "{type: sequential, nodes: [{id: lead}, {id: clerk}], edges: [{from: lead, to: clerk}]}"
    )
    team(p, workflow, lead="", clerk="tools: [note]\ngovernance: {hitl_on_tool: true}")
    first = call("delegate_to_clerk", {"task": "a"}) if by_tool else say("a")
    assert traced(p, first, call("note", {"text": "a"}), session="s").status == "suspended"
    [before], [clerk] = collector.named("invoke_workflow desk"), collector.named("invoke_agent clerk")
    assert before.attributes["mas.status"] == "suspended" and not any(span.raw.status.code for span in collector.spans)
    assert [each.name for each in clerk.raw.events] == ["mas.approval_request"]
    collector.spans.clear()

    p.llm.script += [say("filed"), say("done")]
    in_process.resume(p, "s", "approve", flavour="traced")
    [after], [clerk], [note] = map(collector.named, ("invoke_workflow desk", "invoke_agent clerk", "execute_tool note"))
    assert after.trace == before.trace and [link.span_id.hex() for link in after.raw.links] == [before.id] != [after.id]
    assert note.parent == clerk.id and clerk.attributes["mas.status"] == "ok"
    assert clerk.parent == (collector.named("execute_tool delegate_to_clerk")[0] if by_tool else after).id


def test_a_question_withdrawn_after_its_turn_ended_joins_that_turns_trace(p, collector):
    p.with_note("governance: {hitl_on_tool: true}")
    traced(p, call("note", {"text": "a"}), session="s")
    [suspended] = collector.named("invoke_agent clerk")
    traced(p, say("no news"), session="s")
    [withdrawal] = collector.named("governance_decision")
    assert (withdrawal.trace, withdrawal.parent) == (suspended.trace, suspended.id)
    assert withdrawal.attributes["mas.status"] == "withdrawn" and not withdrawal.raw.status.code
    [event] = withdrawal.raw.events
    fields = {each.key: each.value.string_value for each in event.attributes}
    assert (fields["mas.tool"], fields["mas.by"]) == ("note", "new_turn")


def test_a_caller_is_the_parent_and_decides_on_sampling(p, collector):
    p.agent()
    p.llm.policy = lambda _: say("ok")

    async def work(runtime):
        for caller in (CALLER, "00-" + "1" * 32 + "-" + "2" * 16 + "-00"):
            async with Conversation(runtime) as conversation:
                await conversation.run("hi", traceparent=caller)

    with_runtime(work)
    [agent] = collector.named("invoke_agent clerk")
    assert f"00-{agent.trace}-{agent.parent}-01" == CALLER
    assert collector.metric("gen_ai.client.operation.duration", gen_ai__operation__name="chat")[0].count == 2


def test_many_at_once_stay_apart_and_leave_nothing_behind(p, collector):
    p.agent()
    p.llm.policy = lambda request: say(texts(request, "user")[0], delay=5 if "slow" in str(request) else 0)

    async def work(runtime):
        async def one(query):
            async with Conversation(runtime) as conversation:
                await conversation.run(query)

        slow = asyncio.create_task(one("slow"))
        await asyncio.gather(*(one(f"q{number}") for number in range(30)))
        slow.cancel()
        await asyncio.gather(slow, return_exceptions=True)
        gc.collect()
        assert not [each for each in gc.get_objects() if type(each) is Operation]

    with_runtime(work)
    agents = {span.id: span for span in collector.named("invoke_agent clerk")}
    assert len({span.trace for span in agents.values()}) == 31 == len(collector.named(CHAT))
    for chat in collector.named(CHAT):
        same = ("gen_ai.output.messages", "gen_ai.conversation.id", "error.type")
        assert [*map(chat.attributes.get, same)] == [*map(agents[chat.parent].attributes.get, same)]
    assert [span.attributes.get("error.type") for span in agents.values()].count("interrupted") == 1


def test_late_events_keep_their_own_times(p, collector):
    p.agent()

    async def work(runtime):
        async with Conversation(runtime) as conversation:
            for second, event in [
                (0, {"event": "turn_start", "turn": 1, "query": "q"}),
                (9, {"event": "llm_call_start", "id": "turn1/1", "model": "m"}),
                (
                    9,
                    {
                        "event": "llm_call_end",
                        "id": "turn1/1",
                        "status": "error",
                        "duration_ms": 7000,
                        "tokens": {"in": 0, "out": 0},
                    },
                ),
                (10, {"event": "turn_end", "id": "turn1", "status": "ok", "answer": "", "duration_ms": 10000}),
            ]:
                conversation.publish(event | {"agent": "clerk", "timestamp": f"1970-01-01T00:01:{second:02}.000Z"})

    with_runtime(work)
    assert [(span.start / 1e9, span.end / 1e9) for span in collector.spans] == [(62, 69), (60, 70)]


def test_a_resumed_turn_stays_under_its_caller(p, collector):
    p.with_note("governance: {hitl_on_tool: true}")
    p.llm.script += [call("note", {"text": "a"}), say("done")]

    async def work(runtime):
        async with Conversation(runtime, "s") as conversation:
            await conversation.run("hi", traceparent=CALLER)
        async with Conversation(runtime, "s") as conversation:
            await conversation.resume({"decision": "deny"})

    with_runtime(work)
    assert [f"00-{span.trace}-{span.parent}-01" for span in collector.named("invoke_agent clerk")] == [CALLER] * 2
    [denied] = collector.named("execute_tool note")
    assert denied.attributes["mas.status"] == "denied" and "error.type" not in denied.attributes


def test_memory_and_context_providers_are_retrievals(p, collector):
    p.write("providers.py", "def orders(query):\n    return 'none'")
    p.agent("memory: {type: semantic, embedder: {type: none}}\ncontext_providers: [{ref: 'providers.py:orders'}]")
    traced(p, say("ok"))
    assert sorted(collector.outline())[:3] == [f"  {CHAT}", "  retrieval memory", "  retrieval orders"]


def test_a_remote_member_is_a_client_span(p, collector):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        team(p, LEAD, lead="", clerk="")
        manifest = (p.root / "agent.yaml").read_text()
        p.write("agent.yaml", manifest.replace("ref: agents/clerk.yaml", f"url: 'http://127.0.0.1:{port}'"))
        p.llm.script += [call("delegate_to_clerk", {"task": "a"}), say("sorry")]
        p.run("chat", "agent.yaml", "-q", "hi", "--flavour", "traced")
    [remote] = collector.named("invoke_agent clerk")
    assert remote.raw.kind == remote.raw.SPAN_KIND_CLIENT and remote.attributes["server.port"] == port
    assert remote.attributes["error.type"] == "agent_error"


def test_spans_name_the_pattern_that_a_caller_picked(inside, collector):
    inside.with_note()
    inside.llm.script += [call("note", {"text": "a"}), say("Final Answer: done")]
    request = Request("agent.yaml", flavour="traced")
    compiled = compile_manifest(request)

    async def run():
        async with contextlib.aclosing(Runtime(compiled.plan)) as base:
            picked = Variants(base, request, compiled, [], []).runtime_for(Choice("cot"))
            async with Conversation(picked) as conversation:
                await conversation.run("hi")

    asyncio.run(run())
    assert [span.attributes["mas.pattern"] for span in collector.spans] == ["cot"] * 4
