"""A request that is sent again joins the first one's turn, so that no write is repeated."""

import openai
import pytest

from tests.server.clerk import model_has, prepare
from tests.server.served import ASKS_FIRST, Served, events_in, finish, text_in
from tests.server.test_a2a_users import message, rpc
from tests.server.test_sign_in import mcp_call
from tests.support.project import wait_for
from tests.support.provider import call, error, say


def key(text):
    return {"Idempotency-Key": text}


def test_a_repeat_joins_the_running_turn_on_any_replica(replicas):
    p, first, second = replicas
    p.write("joined", "")
    request = "/v1/ask", {"query": "joined", "user": "ana"}, key("order-1")
    dropped = first.send(*request)
    wait_for(lambda: "joined" in p.lines())
    dropped.close()
    repeats = [server.send(*request) for server in (first, second)]
    for server in (first, second):
        for body in ({"query": "other", "user": "ana"}, {"query": "joined", "user": "ana", "session": "s"}):
            reply = server.http("/v1/ask", body, key("order-1"))
            assert (reply.status, reply.error["code"]) == (422, "idempotency_key_reused")
    (p.root / "joined").unlink()
    replies = [finish(each).json for each in repeats]
    name = replies[0]["session"]
    assert second.ask("next", session=name, user="ana").json["answer"] == "filed next"
    replies.append(second.http("/v1/ask", b'{"user": "ana",   "query": "joined"}', key("order-1")).json)
    assert {(each["session"], each["answer"]) for each in replies} == {(name, "filed joined")}
    assert p.lines().count("joined") == 1

    assert first.ask("joined", key("order-1"), user="bob").json["session"] != name
    assert p.lines().count("joined") == 2
    assert first.http(f"/v1/sessions/{name}?user=ana", method="DELETE").status == 204
    assert first.http(*request).error["code"] == "answer_not_kept" and p.lines().count("joined") == 2


def test_repeats_that_reach_two_replicas_at_once_share_a_turn(replicas):
    p, *servers = replicas
    for name in ("twin1", "twin2", "twin3"):
        p.write(name, "")
        body = {"query": name, "session": name, "background": True}
        sent = [server.send("/v1/ask", body, key(name)) for server in servers]
        assert [finish(each).status for each in sent] == [202, 202]
        (p.root / name).unlink()
        assert servers[0].wait_for_end(name)["answer"] == f"filed {name}" and p.lines().count(name) == 1


def test_keys_work_over_a2a_and_mcp(replicas):
    p, first, second = replicas
    p.write("tasked", "")
    submitted = [each.http("/a2a/tasks", {"query": "tasked"}, key("task")).json for each in (first, first, second)]
    assert len({(each["id"], each["contextId"], len(each["history"])) for each in submitted}) == 1
    (p.root / "tasked").unlink()
    wait_for(lambda: "filed tasked" in second.http(f"/a2a/tasks/{submitted[0]['id']}").text)

    sent = [rpc(first, "SendMessage", message("sent", messageId=each), headers=key("a2a")) for each in "12"]
    assert len({each["result"]["task"]["id"] for each in sent}) == 1 and "filed sent" in str(sent[1])
    assert "another request" in rpc(first, "SendMessage", message("other"), headers=key("a2a"))["error"]["message"]
    for number in (1, 2):
        assert "filed called" in first.http("/mcp", mcp_call(query="called") | {"id": number}, key("mcp")).text
    assert [p.lines().count(each) for each in ("tasked", "sent", "called")] == [1, 1, 1]


def test_a_repeat_is_answered_in_the_form_that_it_asks_for(replicas):
    p, *servers = replicas
    started = [server.ask("unattended", key("order-2"), background=True) for server in servers]
    assert {(each.status, each.json["session"]) for each in started} == {(202, started[0].json["session"])}
    for server in servers:
        events = events_in(server.http("/v1/ask/stream", {"query": "streamed"}, key("order-3")).text)
        assert text_in(events) == events[-1]["answer"] == "filed streamed"
    servers[0].wait_for_end(started[0].json["session"])
    assert p.lines().count("unattended") == p.lines().count("streamed") == 1
    assert servers[0].ask("hi", key("x" * 256)).status == 422


def test_a_repeat_finishes_a_failed_turn_but_not_a_cancelled_one(replicas):
    p, first, second = replicas
    p.llm.script += [call("note", {"text": "failing"}), error(403, "not now")]
    assert first.ask("failing", key("order-4")).status == 502
    assert second.ask("failing", key("order-4")).json["answer"] == "filed failing"

    request = "/v1/ask", {"query": "slow-keyed", "session": "keyed"}, key("order-5")
    waiting = first.send(*request)
    model_has(p, "slow-keyed")
    assert first.http("/v1/sessions/keyed/cancel", {}).status == 200
    assert finish(waiting).error["code"] == second.http(*request).error["code"] == "interrupted"
    assert p.lines().count("failing") == p.lines().count("slow-keyed") == 1


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_client_writes_once_through_its_own_retries(replicas, stream):
    p, server, _ = replicas
    query = f"impatient-{stream}"

    def ask(timeout):
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", timeout=timeout) as client:
            messages = [{"role": "user", "content": query}]
            reply = client.chat.completions.create(model="clerk", messages=messages, stream=stream)
            parts = [each.choices[0].delta for each in reply] if stream else [reply.choices[0].message]
            return "".join(part.content or "" for part in parts)

    slow_call = call("note", {"text": query})
    slow_call.delay = 1.2
    p.llm.script += [slow_call, say("done")] if stream else [call("note", {"text": query}), say("done", delay=1.2)]
    timed_out = server.metric('mas_http_requests_total{route="/v1/chat/completions",status="499"}')
    assert ask(timeout=0.8) == "done" and p.lines().count(query) == 1
    assert server.metric('mas_http_requests_total{route="/v1/chat/completions",status="499"}') > timed_out
    assert ask(timeout=30) == f"filed {query}" and p.lines().count(query) == 2, "asking again is no retry"


def test_keys_outlast_a_restart(p):
    prepare(p, ASKS_FIRST)
    server = Served(p)
    asked = "/v1/ask", {"query": "slow", "session": "s"}, key("ask")
    answer = {"approval_id": server.http(*asked).json["approval_id"], "decision": "approve"}
    approved = "/v1/sessions/s/approval", answer, key("approve")
    waiting = server.send(*approved)
    model_has(p, "slow")
    p.kill(server.child)
    waiting.close()

    server = Served(p)
    p.llm.script.append(say("finished"))
    assert server.http(*approved).json["answer"] == server.http(*asked).json["answer"] == "finished"
    assert p.lines() == ["slow"]


def test_without_stored_turns_a_repeat_still_writes_nothing(p):
    prepare(p)
    p.write("flavours/quiet.yaml", "spec: {observability: {trace_content: false}}")
    server = Served(p, "--flavour", "quiet")
    assert [server.ask("marzipan", key("k")).json["answer"] for _ in range(2)] == ["filed marzipan"] * 2
    assert Served(p, "--flavour", "quiet").ask("marzipan", key("k")).error["code"] == "answer_not_kept"
    assert p.lines() == ["marzipan"] and b"marzipan" not in p.stored()
    assert server.wait_for_end(server.ask("kept", background=True).json["session"])["answer"] == "filed kept"
