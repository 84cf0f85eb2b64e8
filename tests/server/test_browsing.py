"""Listing sessions and approvals, and looking into a session, on a server without sign-in."""

from tests.server.served import API_KEY, APPROVER_KEY, ASKS_FIRST, Served, bearer, echo
from tests.support.project import system
from tests.support.provider import call, error, say


def test_sessions_come_in_pages(shared):
    p, server = shared
    p.llm.policy = echo
    for name in ("p/request", "p/trajectory", "p3"):
        server.ask(name, session=name, user="pam")
    p.llm.script += [error(400, "no")]
    server.ask(session="p4", user="pam")
    first = server.http("/v1/sessions?user=pam&limit=3").json
    last = server.http(f"/v1/sessions?user=pam&limit=3&cursor={first['next_cursor']}").json
    assert [each["session"] for each in first["sessions"] + last["sessions"]] == [
        "p4",
        "p3",
        "p/trajectory",
        "p/request",
    ]
    assert last["next_cursor"] is None and "pam" not in server.http("/v1/sessions").text
    assert [each["session"] for each in server.http("/v1/sessions?user=pam&status=failed").json["sessions"]] == ["p4"]
    for query in ("cursor=x", "limit=0", "limit=201", "status=late"):
        assert server.http(f"/v1/sessions?{query}").status == 422
    for name in ("request", "trajectory"):
        assert server.http(f"/v1/sessions/p%2F{name}?user=pam").json["answer"] == f"re: p/{name}"


def test_on_loopback_a_session_can_be_inspected(shared):
    p, server = shared
    p.llm.script += [call("note", {"text": "seen"}), say("ok")]
    server.ask(session="inspected")
    me = {"user": None, "approver": True, "may_inspect": True, "sign_in": "none", "agent": "clerk"}
    assert server.http("/v1/me").json == me
    events = server.http("/v1/sessions/inspected/trajectory").json["events"]
    assert [each["result"] for each in events if each["event"] == "tool_call_end"] == ["noted seen"]
    start = [each for each in events if each["event"] == "llm_call_start"][-1]
    assert (
        server.http(f"/v1/sessions/inspected/trajectory?after={start['seq']}").json["events"] == events[start["seq"] :]
    )
    assert server.http(f"/v1/sessions/inspected/request?id={start['id']}").json["messages"] == p.last["messages"]
    assert server.http("/v1/sessions/inspected/request?id=other").error["code"] == "no_such_request"


def test_turns_before_a_reset_are_hidden_since_they_may_be_another_users(shared):
    p, server = shared
    p.llm.script += [say("ok"), say("ok")]
    p.run("chat", "-i", "--session", "desk", "--user", "ana", stdin="marzipan\n/reset\n")
    earlier = p.events("llm_call_start")[-1]["id"]
    server.ask("liquorice", session="desk", user="rob")
    later = p.events("llm_call_start")[-1]["id"]
    for path in ("?", "/desk/trajectory?", f"/desk/request?id={later}&"):
        shown = server.http(f"/v1/sessions{path}user=rob").text
        assert "liquorice" in shown and "marzipan" not in shown
    assert server.http(f"/v1/sessions/desk/request?id={earlier}&user=rob").error["code"] == "no_such_request"


def test_with_keys_only_the_approver_has_the_inbox_and_the_prompts(p):
    p.with_note(ASKS_FIRST)
    p.env |= {"MAS_API_KEY": API_KEY, "MAS_APPROVER_KEY": APPROVER_KEY}
    server, caller, approver = Served(p), bearer(API_KEY), bearer(APPROVER_KEY)
    p.llm.script += [call("note", {"text": "sensitive"}), call("note", {"text": "b"}), say("ok")]
    for user in ("ann", "bob"):
        server.ask("go", caller, user=user, session=user)
    first = server.http("/v1/approvals?limit=1", headers=approver).json
    [waiting] = server.http(f"/v1/approvals?cursor={first['next_cursor']}", headers=approver).json["approvals"]
    assert (first["approvals"][0]["user"], waiting["user"]) == ("bob", "ann")
    assert len(server.http("/v1/sessions?status=suspended", headers=approver).json["sessions"]) == 2

    by_id, request = (
        f"/v1/approvals/{waiting['approval_id']}",
        f"/v1/sessions/ann/request?user=ann&id={p.events('llm_call_start')[0]['id']}",
    )
    for path, body in (("/v1/approvals", None), (by_id, {"decision": "approve", "user": "ann"}), (request, None)):
        assert server.http(path, body, caller).status == 403
    outline = server.http("/v1/sessions/ann/trajectory?user=ann", headers=caller)
    assert "sensitive" not in outline.text and outline.json["events"][1]["query"] == "go"
    assert system(server.http(request, headers=approver).json) == system(p.last)
    assert server.http(by_id, {"decision": "approve"}, approver).json["answer"] == "ok" and p.lines() == ["sensitive"]


def test_without_an_approvers_key_any_caller_has_the_inbox(p):
    p.with_note(ASKS_FIRST)
    server = Served(p, "--allow-host", "agents.example.com")
    p.llm.script += [call("note", {"text": "a"}), say("ok")]
    server.ask(user="ann")
    [waiting] = server.http("/v1/approvals").json["approvals"]
    by_id = f"/v1/approvals/{waiting['approval_id']}"
    assert server.http(by_id, {"decision": "approve", "user": "bob"}).status == 409
    assert server.http(by_id, {"decision": "approve"}).json["answer"] == "ok" and p.lines() == ["a"]
    assert server.http("/v1/me").json["may_inspect"] is False
