"""Signed-in users are kept apart on every route, and approvers answer from the inbox."""

import asyncio
import contextlib
import json
import re
from types import SimpleNamespace

import pytest
from fastapi.routing import iter_route_contexts

from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.server.app import make_app
from mas_runtime.server.logs import JsonLog
from mas_runtime.server.process import open_server
from mas_runtime.server.settings import ServerSettings
from tests.server.issuer import Issuer
from tests.server.served import API_KEY, APPROVER_KEY, ASKS_FIRST, Served, bearer, echo, events_in
from tests.server.test_a2a_users import message
from tests.support.project import Project, texts
from tests.support.provider import call, say

ISSUER = Issuer()
ANA, BOB, MIA = ISSUER.user("ana"), ISSUER.user("bob"), ISSUER.manager("mia")
PUBLIC = re.compile(r"/v1/health|/\.well-known/.*|/console.*")
APPROVE = {"decision": "approve"}


@pytest.fixture(scope="module")
def _company(tmp_path_factory):
    p = Project(tmp_path_factory.mktemp("company"))
    p.with_note()
    p.agent(f"tools: [note, ask_user]\n{ASKS_FIRST}")
    p.write("audited.yaml", "spec: {observability: {trace_content: false, trace_identity: true, journal: true}}")
    p.env |= {"MAS_API_KEY": API_KEY, "MAS_APPROVER_KEY": APPROVER_KEY}
    try:
        p.chat(say("ok"), query="from before", args=("--session", "old", "--user", "ana"))
        yield p, Served(p, *ISSUER.flags(p), "--cache-ttl", "600", "--flavour", "audited.yaml")
    finally:
        p.close()


@pytest.fixture
def company(_company):
    p = _company[0]
    p.llm.script, p.llm.policy = [], echo
    (p.root / "notes.txt").unlink(missing_ok=True)
    return _company


def rpc(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def mcp_call(**arguments):
    return rpc("tools/call", {"name": "ask_clerk", "arguments": arguments})


def inbox(server, user, headers=MIA):
    return server.http(f"/v1/approvals?user={user}", headers=headers).json["approvals"]


async def every_route(manifest):
    """The method and path of each route that a server's app has, whether or not its OpenAPI document shows it."""
    compiled = compile_manifest(request := Request(manifest))
    async with (
        contextlib.aclosing(Runtime(compiled.plan)) as runtime,
        open_server(runtime, request, compiled, ServerSettings(port=0), JsonLog()) as server,
    ):
        routes = iter_route_contexts(make_app(server.service, on_loopback=True)._app.routes)
        return sorted(
            {(method, each.path_format) for each in routes for method in each.methods or ["POST"] if method != "HEAD"}
        )


def requests_for(method, path, target, user):
    """Requests to one route that aim at all that `target` names. A new route with a body has to be added here."""
    named, session = {"user": user} if user else {}, target.session
    url = path.format(**vars(target)) + f"?id={target.call}" + f"&user={user}" * bool(user)
    if method != "POST":
        return [(url, None)]
    ask, decision = {"query": "hi", "session": session, **named}, APPROVE | named
    reference = {"role": "assistant", "content": f"(Session {session}, question {target.approval_id})"}
    task = {"id": target.task}
    bodies = {
        "/v1/ask": [ask],
        "/v1/ask/stream": [ask],
        "/v1/evaluate": [{"query": "a", "answer": "b", "judge": False}],
        "/v1/chat/completions": [{"messages": [reference, {"role": "user", "content": "hi"}], **named}],
        "/v1/approvals/{approval_id}": [decision],
        "/v1/sessions/{session}/approval": [decision | {"approval_id": target.approval_id}],
        "/a2a/tasks": [{"query": "hi", "contextId": session, **named}],
        "/a2a": [
            *(rpc(name, task) for name in ("GetTask", "SubscribeToTask", "CancelTask", "tasks/get")),
            rpc("ListTasks", {"contextId": session}),
            rpc("SendMessage", message("approve", user, taskId=target.task)),
            rpc("SendMessage", message("approve", user, taskId=f"0{target.task[1:]}0", contextId=session)),
            rpc("SendStreamingMessage", message("hi", user, contextId=session)),
        ],
        "/mcp": [mcp_call(**ask)],
        "/mcp/": [mcp_call(**ask)],
    }
    return [(url, body) for body in ([named] if "{session}" in path and path not in bodies else bodies[path])]


def test_a_second_user_gets_nothing_from_any_route(company, inside):
    inside.agent()
    routes = asyncio.run(every_route(inside.root / "agent.yaml"))
    assert {("POST", "/mcp"), ("DELETE", "/a2a/tasks/{task}")} < set(routes)
    p, server = company
    p.llm.script += [call("note", {"text": "marzipan"})]
    body = rpc("SendMessage", message("marzipan", contextId="walk"))
    task = server.http("/a2a", body, ANA).json["result"]["task"]["id"]
    [waiting], start = inbox(server, "ana"), p.events("llm_call_start")[-1]
    before = server.http("/v1/sessions/walk/trajectory", headers=ANA).json
    assert "marzipan" in json.dumps(before) and start["session"] != "walk"

    p.llm.requests.clear()
    ids = {"task": task, "approval_id": waiting["approval_id"], "call": start["id"], "name": "clerk"}
    for method, path in (each for each in routes if not PUBLIC.fullmatch(each[1])):
        for session, user in (("walk", None), (start["session"], None), ("walk", "ana")):
            for url, body in requests_for(method, path, SimpleNamespace(session=session, **ids), user):
                reply = server.http(url, body, BOB, method)
                assert reply.status < 500 and reply.status != 422 and "marzipan" not in reply.text, (url, body)
                if user and (re.search(r"session|task", path) or '"ana"' in json.dumps(body)):
                    assert reply.status == 403, (url, body)
        assert server.http(url, body, method=method).status == 401, url
        for key in (API_KEY, APPROVER_KEY):
            assert server.http(url, body, bearer(key), method).status == (200 if path == "/metrics" else 401), url
        if method != "POST" and "{session}" in path:  # An approver has no more right to others' sessions.
            url = path.format(session=start["session"]) + f"?id={start['id']}"
            assert server.http(url, None, MIA, method).status == 404, url

    assert p.llm.requests and "marzipan" not in json.dumps(p.llm.requests) and p.lines() == []
    assert server.http("/v1/sessions/walk/trajectory", headers=ANA).json == before
    assert server.http(f"/a2a/tasks/{task}", headers=ANA).json["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
    assert server.http("/v1/sessions/walk", headers=ANA, method="DELETE").status == 204
    assert inbox(server, "ana") == []


def test_a_session_name_is_its_users_own_in_every_protocol(company):
    _, server = company
    for name in ("cy", "di"):
        user = ISSUER.user(name)
        assert server.ask(name, user, session="main", user=name).json["session"] == "main"
        server.http("/mcp", mcp_call(query="mcp", session="main"), user)
        server.http("/a2a", rpc("SendMessage", message("a2a", contextId="main")), user)
        events = server.stream("sse", user, session="main")
        assert (events[0]["session"], events[-1]["answer"]) == ("main", f"re: {name}|mcp|a2a|sse")
        [row] = server.http("/v1/sessions", headers=user).json["sessions"]
        assert (row["session"], row["user"], row["turns"], row["title"]) == ("main", name, 4, name)
    generated = server.ask("one", user).json["session"]
    assert server.ask("two", user, session=generated).json["answer"] == "re: one|two"
    assert server.ask("new", BOB, session="old").json["answer"] == "re: new"
    assert server.ask("more", ANA, session="old").json["answer"] == "re: from before|more"


def test_the_cache_and_the_audit_trail_follow_the_token(company):
    p, server = company
    assert [server.ask("same", each).json["cached"] for each in (ANA, BOB, ANA)] == [False, False, True]
    server.http("/v1/chat/completions", {"messages": [{"role": "user", "content": "hi"}]}, MIA)
    assert [(each["user"], "query" in each) for each in p.events("turn_start")[-3:]] == [
        (name, False) for name in ("ana", "bob", "mia")
    ]
    me = server.http("/v1/me", headers=MIA).json
    assert (me["user"], me["approver"], me["sign_in"]) == ("mia", True, "token")
    assert server.http("/v1/me").error["code"] == "invalid_token"
    assert "securitySchemes" in server.http("/.well-known/agent-card.json").json


def test_a_request_key_is_its_users_own(company):
    _, server = company
    for name in ("gil", "hal"):
        headers = ISSUER.user(name) | {"Idempotency-Key": "1"}
        server.ask(name, ISSUER.user(name), session="keyed")
        assert server.ask("same", headers, session="keyed").json["answer"] == f"re: {name}|same"


def test_only_another_approver_answers(company):
    p, server = company
    eve = ISSUER.manager("eve")
    p.llm.script += [call("note", {"text": "a"}), call("note", {"text": "b"}), say("filed")]
    task = server.http("/a2a", rpc("SendMessage", message("file it", contextId="s")), eve).json["result"]["task"]
    [waiting] = inbox(server, "eve")
    assert (waiting["session"], waiting["query"], waiting["pending"][0]["args"]) == ("s", "file it", {"text": "a"})
    assert (
        waiting["pending"][0]["rule"] == "hitl_on_tool"
        and "args" not in json.dumps(task)
        and inbox(server, "eve", eve) == []
    )
    assert server.http("/v1/approvals", headers=BOB).status == 403

    by_id = f"/v1/approvals/{waiting['approval_id']}"
    for decision in ("approve", "always", "deny"):
        in_session = {"approval_id": waiting["approval_id"], "decision": decision}
        assert server.http(by_id, {"decision": decision}, eve).error["code"] == "not_an_approver"
        assert server.http("/v1/sessions/s/approval", in_session, eve).error["code"] == "not_an_approver"
        assert "error" in server.http("/a2a", rpc("SendMessage", message(decision, taskId=task["id"])), eve).json
    assert p.lines() == []

    second = server.http(by_id, APPROVE, MIA).json
    assert server.http(by_id, APPROVE, MIA).status == 409 and p.lines() == ["a"]
    denial = {"approval_id": second["approval_id"], "decision": "deny", "stream": True}
    assert (
        events_in(server.http("/v1/sessions/s/approval", denial, ISSUER.manager("max")).text)[-1]["answer"] == "filed"
    )
    decisions = [(each["decision"], each["approver"]) for each in p.events("governance_decision")[-2:]]
    assert decisions == [("approve", "mia"), ("deny", "max")]
    assert server.http(f"/a2a/tasks/{task['id']}", headers=eve).json["status"]["state"] == "TASK_STATE_COMPLETED"


def test_equal_calls_in_one_trace_have_approvals_of_their_own(company):
    p, server = company
    p.llm.script += [call("note", {"text": "a"}), call("note", {"text": "a"})]
    for name in ("ida", "jon"):
        server.ask("go", ISSUER.user(name) | {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}, session="s")
    by_id = f"/v1/approvals/{inbox(server, 'ida')[0]['approval_id']}"
    assert [server.http(by_id, APPROVE, MIA).status for _ in range(2)] == [200, 409]
    assert (len(inbox(server, "ida")), len(inbox(server, "jon")), p.lines()) == (0, 1, ["a"])


def test_a_cancelled_task_leaves_the_inbox(company):
    p, server = company
    kim = ISSUER.user("kim")
    for cancel in (
        lambda task: server.http("/a2a", rpc("CancelTask", {"id": task}), kim),
        lambda task: server.http(f"/a2a/tasks/{task}", None, kim, "DELETE"),
        lambda task: server.http("/v1/sessions/s/cancel", {}, kim),
    ):
        p.llm.script += [call("note", {"text": "a"})]
        task = server.http("/a2a", rpc("SendMessage", message("go", contextId="s")), kim).json["result"]["task"]["id"]
        [waiting] = inbox(server, "kim")
        assert cancel(task).status == 200 and inbox(server, "kim") == []
        assert server.http(f"/a2a/tasks/{task}", headers=kim).json["status"]["state"] == "TASK_STATE_CANCELED"
        assert server.http(f"/v1/approvals/{waiting['approval_id']}", APPROVE, MIA).status == 409
    assert p.lines() == []


def test_a_repeated_answer_over_a2a_does_not_answer_the_next_question(company):
    p, server = company
    lee = ISSUER.user("lee")
    p.llm.script += [call("ask_user", {"question": "Which?"}), call("ask_user", {"question": "Sure?"}), say("ok")]
    task = server.http("/a2a", rpc("SendMessage", message("go")), lee).json["result"]["task"]["id"]
    for text, expected in (("red", "Sure?"), ("yes", "TASK_STATE_COMPLETED")):
        answer = "/a2a", rpc("SendMessage", message(text, taskId=task)), lee | {"Idempotency-Key": text}
        for _ in range(2):
            assert expected in str(server.http(*answer).json["result"]["task"]["status"])


def test_a_tools_question_is_for_the_user_alone(company):
    p, server = company
    fay = ISSUER.user("fay")
    p.llm.script += [call("ask_user", {"question": "Which?"}), say("ok")]
    by_id = f"/v1/approvals/{server.ask('go', fay, session='q').json['approval_id']}"
    answer = {"decision": "answer", "text": "the red one"}
    assert inbox(server, "fay") == []
    for body in (answer, {"decision": "deny"}):
        assert [server.http(by_id, body, each).status for each in (MIA, BOB)] == [403, 403]
    assert server.http(by_id, answer, fay).json["answer"] == "ok" and "the red one" in texts(p.last, "tool")[0]
    assert "approver" not in p.events("governance_decision")[-1]


def test_held_text_stays_hidden_and_each_user_has_a_rate_limit(p):
    p.with_note("governance: {hitl_on_tool_result: [note]}")
    p.write("quiet.yaml", "spec: {observability: {trace_content: false}}")
    server = Served(p, *ISSUER.flags(p), "--rate-limit", "8/hour", "--flavour", "quiet.yaml")
    p.llm.script += [say("ok"), say("ok"), call("note", {"text": "sensitive"}), say("ok")]
    for headers in (ANA, MIA):
        server.ask(headers=headers, session="s")
    request = f"/v1/sessions/s/request?id={p.events('llm_call_start')[0]['id']}"
    assert [server.http(request, headers=each).status for each in (ANA, MIA)] == [403, 200]
    server.ask(headers=MIA, session="s")
    assert server.http(request, headers=MIA).status == 403
    assert "sensitive" not in server.http("/v1/sessions/s/trajectory", headers=MIA).text

    eve = ISSUER.manager("eve")
    [waiting] = inbox(server, "mia", eve)
    assert waiting["pending"][0]["text"] == "noted sensitive"
    assert server.http(f"/v1/approvals/{waiting['approval_id']}", APPROVE, eve).status == 200
    assert not any(each.keys() & {"user", "approver"} for each in p.events())

    for headers, status in ((BOB, 200), ((), 401)):
        assert [server.http("/v1/me", headers=headers).status for _ in range(9)] == [status] * 8 + [429]
    assert [server.http("/v1/me", headers=each).status for each in (ISSUER.user("bob", jti="2"), ANA)] == [429, 200]
