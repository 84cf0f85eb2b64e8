"""Turns that go on without their client: polling, following, cancelling, restarts and deploys."""

import signal
from contextlib import closing

import pytest

from mas_runtime.sessions.file_store import FileStore
from tests.server.clerk import STORY, model_has, prepare
from tests.server.issuer import Issuer
from tests.server.served import API_KEY, APPROVER_KEY, ASKS_FIRST, Served, bearer, finish, read_events, text_in
from tests.support.project import NOTE, system, wait_for
from tests.support.provider import error, say


def start(p, server, query, **fields):
    """Starts a background turn, and returns its session once the note is written."""
    reply = server.ask(query, background=True, **fields)
    assert (reply.status, reply.json["status"]) == (202, "running")
    wait_for(lambda: query in p.lines())
    return reply.json["session"]


def test_a_background_turn_is_polled_on_any_replica(replicas):
    p, first, second = replicas
    p.write("polled", "")
    name = start(p, first, "polled", user="ana")
    assert second.session(name, "ana")["status"] == "running"
    for server in (first, second):
        assert server.ask("more", session=name, user="ana", background=True).error["code"] == "session_busy"
        assert server.http(f"/v1/sessions/{name}/events?user=bob").status == 404
        assert server.http(f"/v1/sessions/{name}/cancel", {"user": "bob"}).status == 404
    assert first.http(f"/v1/sessions/{name}/resume", {"user": "ana", "background": True}).status == 409
    (p.root / "polled").unlink()
    assert second.wait_for_end(name, "ana")["answer"] == "filed polled"
    assert second.http(f"/v1/sessions/{name}/cancel", {"user": "ana"}).error["code"] == "not_cancelable"


def test_of_two_background_turns_that_wait_for_a_lease_one_is_refused(replicas):
    p, first, _ = replicas
    first.ask("before", session="leased")
    [journal] = p.home.rglob("leased.jsonl")
    p.write("twice", "")
    with closing(FileStore(journal.parent).open("leased")):
        sent = [first.send("/v1/ask", {"query": "twice", "session": "leased", "background": True}) for _ in range(2)]
        wait_for(lambda: any(each["status"] == "session_busy" for each in first.logged("turn")[-1:]))
    assert sorted(finish(each).status for each in sent) == [202, 409]
    (p.root / "twice").unlink()
    assert first.wait_for_end("leased")["answer"] == "filed twice" and p.lines().count("twice") == 1


def test_a_stream_goes_on_from_each_of_its_ids(replicas):
    _, first, second = replicas
    first.ask("earlier", session="a/events")
    path = "/v1/sessions/a%2Fevents"
    assert first.http(path).json["answer"] == "filed earlier"
    earlier = list(read_events(first.send(f"{path}/events")))
    first.ask("later", session="a/events")
    events = list(read_events(first.send(f"{path}/events", headers={"X-Request-ID": "r"})))
    assert [each["type"] for each in events] == ["start", "tool", "tool", "token", "done"]
    assert text_in(events) == events[-1]["answer"] == "filed later"

    def after(event):
        return second.send(f"{path}/events", headers={"Last-Event-ID": event["id"], "X-Request-ID": "r"})

    for at, event in enumerate(events[:-1]):
        assert list(read_events(after(event))) == events[at + 1 :]
    assert finish(after(events[-1])).status == 204
    assert text_in(read_events(after(earlier[0]))) == "filed earlier"
    assert list(read_events(after(earlier[-1]))) == events
    assert second.http(f"{path}/events", headers={"Last-Event-ID": "-1"}).status == 422


def test_text_is_followed_live_and_rejoined_on_another_replica(replicas):
    _, first, second = replicas
    path = f"/v1/sessions/{first.ask('story', background=True).json['session']}/events"
    seen = []
    for server in (first, second):
        for event in read_events(server.send(path, headers={"Last-Event-ID": seen[-1]["id"]} if seen else {})):
            seen.append(event)
            if event["type"] == "token":
                break
        assert STORY.startswith(text_in(seen)) and text_in(seen) != STORY
    seen += read_events(first.send(path, headers={"Last-Event-ID": seen[-1]["id"]}))
    assert "".join(each.get("text", "") for each in seen) == STORY and seen[-1]["type"] == "done"


@pytest.mark.parametrize("replica", [1, 2])
def test_a_cancelled_turn_stays_cancelled(replicas, replica):
    p, first, query = *replicas[:2], f"slow{replica}"
    name = start(p, first, query)
    model_has(p, query)
    following = first.send(f"/v1/sessions/{name}/events")
    for _ in range(2):
        reply = replicas[replica].http(f"/v1/sessions/{name}/cancel", {})
        assert (reply.status, reply.json["status"]) == (200, "interrupted")
    assert list(read_events(following))[-1]["error"]["code"] == "interrupted"
    first.wait_until_idle()
    assert first.session(name)["status"] == "interrupted"
    p.llm.script.append(say("after all"))
    assert first.http(f"/v1/sessions/{name}/resume", {}).json["answer"] == "after all"
    assert p.lines().count(query) == 1 and not first.logged("bug")


def test_a_cancellation_spares_the_resume_that_follows_it_at_once(replicas):
    p, first, _ = replicas
    name = start(p, first, "slow again")
    model_has(p, "slow again")
    following = first.send(f"/v1/sessions/{name}/events")
    cancelling = first.send(f"/v1/sessions/{name}/cancel", {})
    assert list(read_events(following))[-1]["error"]["code"] == "interrupted"
    p.llm.script.append(say("after all", delay=0.6))
    assert first.http(f"/v1/sessions/{name}/resume", {}).json["answer"] == "after all"
    cancelling.close()


def test_a_failed_background_turn_says_why(replicas):
    p, first, second = replicas
    p.llm.script.append(error(403, "no such account", delay=0.1))
    session = second.wait_for_end(first.ask(background=True).json["session"])
    assert session["status"] == "failed" and "no such account" in session["error"]["message"]


def test_a_restarted_server_takes_up_its_background_turns_and_no_others(p):
    prepare(p)
    server = Served(p, "--shutdown-timeout", "0")
    stopped = start(p, server, "slow-stopped")
    model_has(p, "slow-stopped")
    server.child.send_signal(signal.SIGTERM)
    assert server.child.wait(30) == 0

    server = Served(p)
    p.write("doubtful", "")
    killed, doubtful = start(p, server, "slow-killed"), start(p, server, "doubtful")
    waiting = server.send("/v1/ask", {"query": "slow-attended", "session": "attended"})
    for query in ("slow-killed", "slow-attended"):
        model_has(p, query)
    p.kill(server.child)
    waiting.close()

    p.llm.policy = lambda request: say("finished")
    server = Served(p)
    wait_for(lambda: len(server.logged("turn")) == 3)  # Without being asked about them.
    assert [server.session(name)["answer"] for name in (stopped, killed)] == ["finished"] * 2
    [question] = server.session(doubtful)["pending"]
    assert question["decisions"] == ["retry", "skip"]
    assert server.session("attended")["status"] == "interrupted"
    assert list(read_events(server.send("/v1/sessions/attended/events")))[-1]["error"]["code"] == "interrupted"
    assert sorted(p.lines()) == ["doubtful", "slow-attended", "slow-killed", "slow-stopped"]


def test_approvals_are_seen_through_after_a_deploy(p):
    prepare(p, ASKS_FIRST)
    p.env |= {"MAS_API_KEY": API_KEY, "MAS_APPROVER_KEY": APPROVER_KEY}
    user, approver = bearer(API_KEY), bearer(APPROVER_KEY)
    server = Served(p)
    for name in ("dropped", "background", "cancelled"):
        assert server.ask(f"private-{name}", user, session=name).json["approval_id"] is None
    p.kill(server.child)
    p.write("agent.yaml", (p.root / "agent.yaml").read_text().replace("You are clerk.", "You are new."))
    server = Served(p)

    def approval(name, **fields):
        shown = server.http(f"/v1/sessions/{name}", headers=approver).json
        body = {"approval_id": shown["approval_id"], "decision": "approve", **fields}
        return f"/v1/sessions/{name}/approval", body, approver

    def ending(name, key):
        return list(read_events(server.send(f"/v1/sessions/{name}/events", headers=key)))[-1]

    assert ending("dropped", user)["pending"] == server.http("/v1/sessions/dropped", headers=user).json["pending"]
    assert "args" not in ending("dropped", user)["pending"][0] and "args" in ending("dropped", approver)["pending"][0]

    p.write("private-dropped", "")
    connection = server.send(*approval("dropped"))
    wait_for(p.lines)
    connection.close()
    assert server.http("/v1/sessions/dropped", headers=user).json["status"] == "running"
    (p.root / "private-dropped").unlink()
    assert ending("dropped", user)["answer"] == "filed private-dropped" and "You are clerk." in system(p.last)

    assert server.http(*approval("background", background=True)).status == 202
    assert ending("background", user)["answer"] == "filed private-background"

    late = approval("cancelled")
    assert server.http("/v1/sessions/cancelled/cancel", {}, user).json["pending"] == []
    assert server.http(*late).error["code"] == "not_pending"
    assert p.lines() == ["private-dropped", "private-background"]


def test_with_tokens_keys_are_each_users_own_and_held_text_is_never_streamed(p):
    prepare(p, "governance: {hitl_on_tool_result: [note]}")
    p.write("tools/note.py", NOTE.replace('"noted " + text', '"a walnut"'))
    issuer, key = Issuer(), {"Idempotency-Key": "the same"}
    server, ana, mia = Served(p, *issuer.flags(p)), issuer.user("ana"), issuer.manager("mia")
    for user in (ana, issuer.user("bob"), ana):
        assert server.ask("a", user | key, session="main", background=True).json["session"] == "main"
        events = list(read_events(server.send("/v1/sessions/main/events", headers=user)))
        assert [each["status"] for each in events[1:]] == ["started", "held", "suspended"]
        assert "walnut" not in str(events) and events[0]["session"] == "main"
    assert p.lines() == ["a", "a"]

    [waiting] = server.http("/v1/approvals?user=ana", headers=mia).json["approvals"]
    approval = f"/v1/approvals/{waiting['approval_id']}", {"decision": "approve", "background": True}
    assert [server.http(*approval, mia | key).status for _ in range(2)] == [202, 202]
    events = list(read_events(server.send("/v1/sessions/main/events", headers=ana)))
    assert events[-1]["answer"] == "filed a" and "walnut" not in str(events)
    assert [server.http(*approval, headers).status for headers in (mia | key, mia)] == [202, 409]
    assert server.http(*approval, issuer.user("eve") | key).status == 403
