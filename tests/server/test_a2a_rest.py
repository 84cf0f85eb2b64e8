"""The plain HTTP routes for A2A tasks."""

from tests.server.served import API_KEY, APPROVER_KEY, ASKS_FIRST, Served, bearer, echo, with_held_tool
from tests.support.project import wait_for
from tests.support.provider import call, say

TASKS = "/a2a/tasks"


def settled(server, task, query="", headers=()):
    def read():
        return server.http(f"{TASKS}/{task['id']}{query}", headers=headers).json

    wait_for(lambda: read()["status"]["state"] != "TASK_STATE_WORKING")
    return read()


def answer_of(task):
    assert task["status"]["state"] == "TASK_STATE_COMPLETED", task
    return task["artifacts"][0]["parts"][0]["text"]


def test_tasks_are_submitted_and_polled(shared):
    p, server = shared
    p.llm.policy = echo
    submitted = server.http(TASKS, {"query": "almond"})
    first = settled(server, submitted.json)
    assert submitted.status == 202 and answer_of(first) == "re: almond"
    second = server.http(TASKS, {"query": "two", "contextId": first["contextId"]}).json
    assert answer_of(settled(server, second)) == "re: almond|two"
    with_file = server.http(TASKS, {"query": "read", "attachments": [{"name": "a.txt", "data": "c2hlbGY="}]}).json
    assert "shelf" in answer_of(settled(server, with_file))

    over_rpc = server.http("/a2a", {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": first["id"]}})
    assert over_rpc.json["result"] == first
    assert server.http(f"{TASKS}/{first['id']}", method="DELETE").error["code"] == "not_cancelable"
    assert server.http(f"{TASKS}/none").error["code"] == "no_such_task"
    for body in ({"query": " "}, {"query": "x" * 2001}, {"query": "\ud800"}, {"query": "x", "context": "a"}):
        assert server.http(TASKS, body).status == 422
    paths = server.http("/openapi.json").json["paths"]
    assert (list(paths[TASKS]), list(paths[TASKS + "/{task}"])) == (["post"], ["get", "delete"])


def test_a_running_task_counts_against_the_limit_until_it_is_cancelled(p):
    with_held_tool(p)
    p.llm.policy = lambda _: call("hold", {})
    server = Served(p, "--max-runs", "1")
    task = server.http(TASKS, {"query": "go"}).json
    wait_for((p.root / "holding").exists)
    assert server.http(f"{TASKS}/{task['id']}").json["status"]["state"] == "TASK_STATE_WORKING"
    assert server.http(TASKS, {"query": "more"}).error["code"] == "busy"
    assert server.http(f"{TASKS}/{task['id']}", method="DELETE").json["status"]["state"] == "TASK_STATE_CANCELED"
    wait_for((p.root / "cancelled").exists)


def test_keys_users_and_approvals(p):
    p.with_note(ASKS_FIRST)
    p.env |= {"MAS_API_KEY": API_KEY, "MAS_APPROVER_KEY": APPROVER_KEY}
    p.llm.script += [call("note", {"text": "sensitive"}), say("noted")]
    server, key, approver = Served(p), bearer(API_KEY), bearer(APPROVER_KEY)
    assert server.http(TASKS, {"query": "go"}).status == 401
    task = settled(server, server.http(TASKS, {"query": "go", "user": "ann"}, key).json, "?user=ann", key)
    assert task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED" and "sensitive" not in str(task)

    path = f"{TASKS}/{task['id']}"
    for method in ("GET", "DELETE"):
        assert server.http(f"{path}?user=ann", method=method).status == 401
        assert [server.http(path + user, None, key, method).status for user in ("", "?user=bob")] == [404, 404]
    assert server.http(TASKS, {"query": "x", "user": "bob", "contextId": task["contextId"]}, key).status == 409

    session = f"/v1/sessions/{task['contextId']}"
    decision = {"approval_id": server.http(session, None, approver).json["approval_id"], "decision": "approve"}
    assert server.http(f"{session}/approval", decision, approver).status == 200
    assert answer_of(server.http(path, None, approver).json) == "noted"
