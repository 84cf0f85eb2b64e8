"""Users are kept apart over A2A."""

import json

from tests.server.served import API_KEY, APPROVER_KEY, ASKS_FIRST, Served, bearer
from tests.support.provider import call, say

NOT_FOUND, INVALID = -32001, -32602


def rpc(server, method, params, query="", headers=()):
    return server.http(f"/a2a{query}", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers).json


def message(text, user=None, **ids):
    metadata = {"metadata": {"user": user}} if user else {}
    return {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": text}], **metadata, **ids}}


def test_a_task_is_its_users_alone(p):
    p.with_note(ASKS_FIRST)
    server = Served(p)
    p.llm.script += [call("note", {"text": "for ana"}), say("ok")]
    task = rpc(server, "SendMessage", message("write", "ana", contextId="order"))["result"]["task"]["id"]
    older = {"kind": "message", "messageId": "1", "role": "user", "parts": [{"kind": "text", "text": "approve"}]}
    for code, method, params, query in (
        (NOT_FOUND, "SendMessage", message("approve", "bob", taskId=task), ""),
        (NOT_FOUND, "SendMessage", message("deny", taskId=task), "?user=bob"),
        (INVALID, "SendMessage", message("approve", taskId=task), ""),
        (INVALID, "SendMessage", message("approve", "ana", taskId=task), "?user=bob"),
        (INVALID, "SendMessage", message("and then?", "bob", contextId="order"), ""),
        (NOT_FOUND, "GetTask", {"id": task}, "?user=bob"),
        (NOT_FOUND, "SubscribeToTask", {"id": task}, "?user=bob"),
        (NOT_FOUND, "CancelTask", {"id": task, "metadata": {"user": "bob"}}, ""),
    ):
        assert rpc(server, method, params, query)["error"]["code"] == code, (method, params)
    for method, params in (
        ("message/send", {"message": older | {"taskId": task, "metadata": {"user": "bob"}}}),
        ("tasks/get", {"id": task, "metadata": {"user": "bob"}}),
        ("tasks/cancel", {"id": task, "metadata": {"user": "bob"}}),
    ):
        assert "not found" in rpc(server, method, params)["error"]["message"].lower()
    for user, count in (("bob", 0), ("ana", 1)):
        assert (
            len(rpc(server, "ListTasks", {"contextId": "order"}, f"?user={user}")["result"].get("tasks", [])) == count
        )
    assert rpc(server, "GetTask", {"id": task})["result"]["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
    assert p.lines() == []
    rpc(server, "SendMessage", message("approve", "ana", taskId=task))
    assert p.lines() == ["for ana"]


def test_the_approver_answers_for_any_user(p):
    p.with_note(ASKS_FIRST)
    p.env |= {"MAS_API_KEY": API_KEY, "MAS_APPROVER_KEY": APPROVER_KEY}
    server = Served(p)
    p.llm.script += [call("note", {"text": "for ana"}), say("ok")]
    task = rpc(server, "SendMessage", message("write", "ana"), headers=bearer(API_KEY))["result"]["task"]["id"]
    rpc(server, "SendMessage", message("approve", "boss", taskId=task), headers=bearer(APPROVER_KEY))
    assert p.lines() == ["for ana"]


def test_a_remote_member_keeps_each_users_memories(p):
    p.agent("memory: {type: semantic, embedder: {type: none}}\ntools: [memory-search]")
    members = [{"id": "lead", "ref": "lead.yaml"}, {"id": "clerk", "url": Served(p).url, "description": "Remembers."}]
    p.agent(name="lead", path="lead.yaml")
    spec = {"agency": {"agents": members}, "workflow": {"entry": "lead"}}
    p.write("mas.yaml", json.dumps({"apiVersion": "mas/v1", "kind": "MAS", "metadata": {"name": "desk"}, "spec": spec}))

    def ask(user, *replies):
        before = len(p.llm.requests)
        script = (call("delegate_to_clerk", {"task": "salary"}), *replies, say("ok"), say("ok"))
        p.chat(*script, manifest="mas.yaml", args=("--user", user))
        return json.dumps(p.llm.requests[before:])

    ask("ana", call("memory_store", {"content": "My salary is 90417."}))
    assert "90417" not in ask("bob")
    assert "90417" in ask("ana")
