import base64
import json

from tests.server.served import ASKS_FIRST, Served, echo, events_in
from tests.support.project import KEY, system, texts
from tests.support.provider import call, calls, error, say, tool_call
from tests.support.temporal import start_worker, temporal_server

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def text_of(events):
    text = ""
    for event in events:
        text = "" if event["type"] == "reset" else text + event.get("text", "")
    return text


def test_an_answer_with_its_trace_metrics_and_log(p):
    p.with_note()
    server = Served(p, "-v")
    p.llm.script += [call("note", {"text": "walnut"}), say("done \ud83d")]
    headers = {"X-Request-ID": "mine-1", "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    p.llm.script[-1].body = json.dumps({"choices": [{"message": p.llm.script[-1].message, "finish_reason": "stop"}]})
    reply = server.ask("almond", headers)
    assert reply.json["answer"].startswith("done ") and reply.headers["x-request-id"] == "mine-1"
    expected = {"request_id": "mine-1", "query": "almond", "sources": [], "agent_type": "react", "iterations": 2}
    expected |= {"tools_called": ["note"], "model": "gpt-4o-mini", "cached": False, "status": "ok"}
    assert expected.items() <= reply.json.items()
    assert p.events("turn_start")[0]["trace_id"] == TRACE
    assert server.metric('mas_turns_total{protocol="rest",status="ok"}') == 1
    assert server.metric('mas_tool_calls_total{status="ok",tool="note"}') == 1
    assert server.metric('mas_http_requests_total{route="/v1/ask",status="200"}') == 1
    assert server.http("/v1/health").json["providers"] == {"openai": True}
    assert [line["request_id"] for line in server.logged("turn") + server.logged("request")] == ["mine-1"] * 2
    assert (
        server.logged("tool_call_end")[0]["tool"] == "note" and server.http("/v1/health", method="HEAD").status == 200
    )
    assert "almond" not in server.stderr() and "walnut" not in server.stderr()
    assert server.http("/v1/health", headers={"X-Request-ID": "a b"}).headers["x-request-id"].isalnum()

    p.llm.script.append(say("read"))
    history = [{"role": "user", "content": "before"}, {"role": "assistant", "content": "yes"}]
    files = [{"name": "a.txt", "data": base64.b64encode("café".encode("utf-16")).decode()}]
    assert server.ask("now", history=history, attachments=files).status == 200
    assert texts(p.last, "user")[0] == "before" and "café" in texts(p.last, "user")[1]

    p.llm.script.append(error(401, f"bad key {KEY}"))
    failed = server.ask()
    assert (failed.status, failed.error["code"], failed.headers["x-should-retry"]) == (502, "run_failed", "false")
    assert server.http("/v1/health").json["providers"] == {"openai": False}
    assert "bad key" in failed.text and KEY not in failed.text + server.stderr()
    p.llm.script.append(say("second try"))
    assert server.http(f"/v1/sessions/{failed.json['session']}/resume", {}).json["answer"] == "second try"


def test_bad_requests_name_their_cause(shared):
    p, server = shared
    cases = [
        (b"{not json", "not JSON"),
        (b'{"query": "\xff"}', "UTF-8"),
        (b"[" * 100_000, "nested"),
        ([], "JSON object"),
        ({}, "query: Field required"),
        ({"query": " \n"}, "empty"),
        ({"query": "x" * 2001}, "--max-query-chars"),
        ({"query": "x", "sesion": "a"}, "Did you mean 'session'?"),
        ({"query": "x", "\ud800": 1}, "unknown field"),
        ({"query": "x", "agent_type": "reakt"}, "Did you mean 'react'?"),
        ({"query": "x", "agent_type": "os:system"}, "not on offer"),
        ({"query": "x", "model": "o9-pro"}, "Choose from: gpt-4o-mini"),
        ({"query": "x", "max_iterations": 0}, "max_iterations"),
        ({"query": "x", "session": "a\nb"}, "session's name"),
        ({"query": "x", "history": [{"role": "tool", "content": "a"}]}, "history[0]"),
        ({"query": "x", "attachments": [{"name": "a", "data": "%%"}]}, "base64"),
        ({"query": "x", "attachments": [{"name": "a.png", "data": "aGk="}]}, "a.png"),
    ]
    for route in ("/v1/ask", "/v1/ask/stream"):
        for body, cause in cases:
            reply = server.http(route, body)
            assert reply.status in (400, 422) and cause in reply.error["message"], (body, reply.text)
    as_form = server.http("/v1/ask", {"query": "x"}, {"Content-Type": "application/x-www-form-urlencoded"})
    assert "Content-Type" in as_form.error["message"]
    assert (server.http("/nothing").status, server.http("/v1/ask").status) == (404, 405)
    assert not p.llm.requests


def test_a_stream_shows_progress_and_nothing_private(shared):
    p, server = shared
    p.llm.script += [calls(tool_call("note", {"text": "private"}), content="Let me see."), say("on the second shelf")]
    events = server.stream()
    assert (events[0]["type"], events[-1]["type"]) == ("start", "done")
    assert text_of(events) == events[-1]["answer"] == "on the second shelf"
    assert [(each["tool"], each["status"]) for each in events if each["type"] == "tool"] == [
        ("note", "started"),
        ("note", "ok"),
    ]
    assert sum(each["type"] == "token" for each in events) > 3 and "private" not in json.dumps(events)

    p.llm.script += [say("broken off in the middle of it " * 9, cut=True), say("whole")]
    assert text_of(events_in(server.ask(stream=True).text)) == "whole"
    p.llm.script.append(error(400, "no"))
    assert server.stream()[-1]["error"]["code"] == "run_failed"


def test_what_a_policy_holds_back_is_never_streamed(p):
    p.agent("""
        governance:
          policies:
            - {name: quiet, trigger: {on: llm_output, condition: "output contains 'launch'"}, action: block}
    """)
    p.llm.script += [say("the launch code is 1234"), say("I cannot say")]
    events = Served(p).stream()
    assert text_of(events) == "I cannot say" and "1234" not in json.dumps(events)


def test_sessions_keep_people_and_agents_apart(shared):
    p, server = shared
    p.agent(name="other", path="other.yaml")
    p.chat(say("theirs"), manifest="other.yaml", args=["--session", "theirs"])
    p.llm.policy = echo
    started = server.ask("one", user="ann").json["session"]
    assert server.ask("two", user="ann", session=started).json["answer"] == "re: one|two"
    server.ask("mine", user="ann", session="a/b c")
    assert server.http("/v1/sessions/a%2Fb%20c?user=ann").json["messages"] == [
        {"role": "user", "content": "mine"},
        {"role": "assistant", "content": "re: mine"},
    ]
    for name, user in ((started, "bob"), (started, None), ("theirs", None)):
        assert server.ask(session=name, user=user).status == 409
        assert server.http("/v1/ask/stream", {"query": "x", "session": name, "user": user}).status == 409
        assert server.http(f"/v1/sessions/{name}/resume", {"user": user}).status == 404
        for method in ("GET", "DELETE"):
            assert server.http(f"/v1/sessions/{name}?user={user or ''}", method=method).status == 404
    assert server.http(f"/v1/sessions/{started}?user=ann", method="DELETE").status == 204
    assert server.ask("anew", user="ann", session=started).json["answer"] == "re: anew"
    assert server.ask("anew", user="ann", session="20200101-000000-0123456789").error["code"] == "no_such_session"
    assert server.http("/v1/sessions/a%2Fb%20c?user=ann", method="DELETE").status == 204
    assert server.ask("anew", user="ann", session="a/b c").json["answer"] == "re: anew"


def test_without_content_in_traces_nothing_said_is_written(p):
    p.agent()
    p.write("quiet.yaml", "spec: {observability: {trace_content: false}}")
    server = Served(p, "--flavour", "quiet.yaml")
    p.llm.script += [say("walnut"), error(400, "cannot say almond")]
    assert server.ask("almond").json["session"] is None
    assert "cannot say almond" in server.ask("almond").text
    # The SDK logs the version that it refuses.
    server.http("/a2a", {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {}}, {"A2A-Version": "almond"})
    assert server.logged("library")
    written = p.stored().decode() + server.stderr()
    assert "almond" not in written and "walnut" not in written


def test_a_choice_changes_the_pattern_or_model_and_lifts_nothing(p):
    p.with_note("""
        design_pattern: {type: react, params: {max_steps: 3}}
        models: [{model: small}, {id: critique, model: large}]
    """)
    server = Served(p, "--allow-model", "extra")
    p.agent("tools: [no_such_tool]")
    offered = server.http("/v1/models").json
    assert offered["models"] == ["small", "large", "extra"] and "rewoo" in offered["agent_types"]
    p.llm.policy = lambda _: say("fine")
    reply = server.ask(agent_type="single-pass", model="large", session="s").json
    assert (reply["agent_type"], reply["model"], p.last["model"]) == ("single_pass", "large", "large")
    assert "tools" not in p.last
    assert server.ask("hello", agent_type="auto", session="s").json["agent_type"] == "react"
    assert (p.last["model"], len(texts(p.last, "user"))) == ("small", 2)

    p.llm.policy = lambda _: call("note", {"text": str(len(p.llm.requests))})
    for fields, allowed in (({"max_iterations": 20}, 3), ({"agent_type": "cot"}, 3), ({"max_iterations": 1}, 1)):
        p.llm.requests.clear()
        stopped = server.ask(**fields)
        assert (stopped.status, stopped.error["code"], len(p.llm.requests)) == (422, "stopped", allowed)
        assert "max_steps" in stopped.text


def test_choices_share_the_circuit_breaker_and_can_be_narrowed(p):
    p.agent("control: {circuit_breaker: {failure_threshold: 1}}")
    server = Served(p, "--allow-pattern", "cot")
    assert server.http("/v1/models").json["agent_types"] == ["react", "cot"]
    assert server.ask(agent_type="rewoo").status == 422
    p.llm.script.append(error(400, "broken"))
    server.ask()
    assert "circuit_breaker is open" in server.ask(agent_type="cot").text and len(p.llm.requests) == 1


def test_choices_share_memory(p):
    p.agent("tools: [memory-search]\nmemory: {type: semantic, embedder: {type: none}}")
    server = Served(p)
    p.llm.script += [call("memory_store", {"content": "Ann grows walnuts"}), say("kept"), say("a"), say("b")]
    server.ask(user="ann", agent_type="cot")
    server.ask("Who grows walnuts?", user="ann", agent_type="single_pass")
    assert "Ann grows" in json.dumps(p.last)
    server.ask("Who grows walnuts?", user="bob")
    assert "Ann grows" not in json.dumps(p.last)


def test_a_team(p):
    p.agent(name="lead", path="lead.yaml")
    p.agent(name="aide", path="aide.yaml")
    p.write(
        "mas.yaml",
        """
        apiVersion: mas/v1
        kind: MAS
        metadata: {name: office}
        spec:
          agency: {agents: [{id: lead, ref: lead.yaml}, {id: aide, ref: aide.yaml}]}
          workflow: {type: dynamic, entry: lead, nodes: [{id: lead, delegates_to: [aide]}, {id: aide}]}
        """,
    )
    server = Served(p, "--allow-model", "large", manifest="mas.yaml")
    p.llm.script += [call("delegate_to_aide", {"task": "dig"}), say("a draft"), say("the report")]
    events = server.stream(model="large")
    assert text_of(events) == "the report" and "a draft" not in json.dumps(events)
    assert ("lead", "aide", "ok") in [
        (e["agent"], e["member"], e["status"]) for e in events if e["type"] == "delegation"
    ]
    assert {request["model"] for request in p.llm.requests} == {"large"}
    p.llm.script.append(say("alone"))
    assert server.ask(agent_type="single_pass").json["answer"] == "alone" and "lead" in system(p.last)


def test_evaluating_an_answer(shared):
    p, server = shared
    body = {"query": "Capital?", "answer": "Paris [1].", "sources": [{"title": "E", "url": "https://example.com"}]}
    free = server.http("/v1/evaluate", body | {"ground_truth": "Paris", "judge": False}).json
    assert free["scores"]["correct"] == 1 and not p.llm.requests
    names = ("factual_accuracy", "completeness", "clarity", "source_usage", "hallucination_risk")
    p.llm.script += [say(json.dumps({name: {"score": 0.5, "feedback": "so-so"} for name in names})), error(400, "no")]
    judged = server.http("/v1/evaluate", body).json
    assert (judged["scores"]["clarity"], judged["feedback"]["clarity"]) == (0.5, "so-so")
    assert "citation_coverage" in judged["scores"]
    assert [server.http("/v1/evaluate", each).status for each in (body, {"query": "x"})] == [502, 422]


def test_turns_on_workers(p):
    p.with_note(ASKS_FIRST)
    with temporal_server() as address:
        start_worker(p, address)
        server = Served(p, "--flavour", "distributed", "--allow-model", "large")
        p.llm.script += [say("from afar"), call("note", {"text": "a"}), say("noted")]
        assert text_of(server.stream()) == "from afar"
        waiting = server.ask(model="large").json
        body = {"approval_id": waiting["approval_id"], "decision": "approve"}
        assert server.http(f"/v1/sessions/{waiting['session']}/approval", body).json["answer"] == "noted"
        assert (p.lines(), p.last["model"]) == (["a"], "large")
