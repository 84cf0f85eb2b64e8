import json

from tests.server.served import API_KEY, APPROVER_KEY, ASKS_FIRST, Served, bearer, events_in
from tests.support.project import system, texts
from tests.support.provider import call, say


def answer(server, waiting, decision, headers=(), **fields):
    body = {"approval_id": waiting["approval_id"], "decision": decision, **fields}
    return server.http(f"/v1/sessions/{waiting['session']}/approval", body, headers)


def test_an_approval_is_bound_to_what_was_shown(p):
    p.with_note(ASKS_FIRST)
    server = Served(p)
    p.llm.script += [call("note", {"text": "small"}), call("note", {"text": "large"})]
    reply = server.ask(session="s")
    first, second = reply.json, server.ask(session="s").json
    assert (reply.status, first["status"], first["pending"][0]["args"]) == (202, "suspended", {"text": "small"})
    assert answer(server, first, "approve").status == 409
    assert answer(server, second, "retry").status == 422
    assert server.http("/v1/sessions/s/resume", {}).json["approval_id"] == second["approval_id"]
    assert p.lines() == []

    p.llm.script += [call("note", {"text": "third"}), say("ok")]
    third = answer(server, second, "approve").json
    assert answer(server, second, "approve").status == 409
    done = events_in(answer(server, third, "deny", reason="enough", stream=True).text)[-1]
    assert (done["answer"], p.lines()) == ("ok", ["large"]) and "enough" in texts(p.last, "tool")[-1]


def test_only_the_approver_sees_and_answers(p):
    p.with_note("governance: {hitl_on_tool_result: [note]}")
    p.write(".env", f"MAS_API_KEY={API_KEY}\nMAS_APPROVER_KEY={APPROVER_KEY}")
    server, caller, approver = Served(p), bearer(API_KEY), bearer(APPROVER_KEY)
    p.llm.script += [call("note", {"text": "sensitive"}), say("ok")]
    events = server.stream(headers=caller, user="ann", session="s")
    seen = json.dumps(events) + server.http("/v1/sessions/s?user=ann", headers=caller).text
    assert events[-1]["pending"][0]["tool"] == "note" and "sensitive" not in seen

    waiting = server.http("/v1/sessions/s", headers=approver).json
    assert waiting["pending"][0]["text"] == "noted sensitive"
    assert answer(server, waiting, "approve", caller, user="ann").status == 403
    assert answer(server, waiting, "approve", approver).json["answer"] == "ok"
    assert server.http("/v1/sessions/s?user=ann", headers=caller).json["answer"] == "ok"


def test_a_waiting_turn_outlives_the_server_and_keeps_its_choice(p):
    p.with_note(ASKS_FIRST)
    server = Served(p, "--allow-model", "large")
    p.llm.script += [call("note", {"text": "a"}), call("note", {"text": "b"}), say("one"), say("two")]
    first, second = (server.ask(model="large", max_iterations=5).json for _ in range(2))
    p.kill(server.child)
    assert answer(Served(p), first, "approve").json["answer"] == "one" and p.last["model"] == "large"

    changed = answer(Served(p, "--set", "tone=curt"), second, "approve")
    assert changed.json["answer"] == "two" and p.last["model"] == "large" and "curt" not in system(p.last)
    assert p.lines() == ["a", "b"]
