import json
import time
from pathlib import Path

import redis

from tests.server.served import API_KEY, ASKS_FIRST, Served, bearer, echo
from tests.support.project import NOTE, wait_for
from tests.support.provider import call, error, say
from tests.support.redis import redis_server

SAMPLE = Path(__file__).parents[1] / "samples/answer-cache-v1.json"


def test_only_the_same_question_gets_the_same_answer(p):
    p.with_note()
    p.llm.policy = echo
    server = Served(p, "--cache-ttl", "600", "--allow-model", "large")
    others = [{}, {"user": "ann"}, {"model": "large"}, {"agent_type": "single_pass"}, {"max_iterations": 2}]
    others += [{"history": [{"role": "user", "content": "a"}]}, {"attachments": [{"name": "a", "data": "aGk="}]}]
    for cached in (False, True):
        assert [server.ask(**fields).json["cached"] for fields in others] == [cached] * len(others)
    assert len(p.llm.requests) == len(others)
    hit = server.stream()
    assert [hit[1]["text"], hit[-1]["cached"], hit[-1]["session"]] == ["re: hi", True, None]
    assert not server.ask(headers={"Cache-Control": "no-cache"}).json["cached"]
    assert [server.ask(session="s").json["answer"] for _ in range(2)] == ["re: hi", "re: hi|hi"]

    p.llm.script += [call("no_such_tool", {}), say("sorry")]
    assert [server.ask("fail").json["answer"] for _ in range(2)] == ["sorry", "re: fail"]
    p.llm.script += [call("note", {"text": "a"}), say("noted")] * 2
    assert [server.ask("write", user="ann").json["cached"] for _ in range(2)] == [False] * 2 and p.lines() == ["a"] * 2
    assert [server.ask(user=user).json["cached"] for user in ("ann", None)] == [False, True]


def test_neither_a_write_by_any_name_nor_a_partial_answer_is_cached(p):
    p.write("tools/shared_write.py", NOTE.replace("def note(", "def shared_write("))
    p.agent("tools: [shared_write]")
    server = Served(p, "--cache-ttl", "600")
    p.llm.script += [call("shared_write", {"text": "a"}), say("noted")] * 2
    assert [server.ask().json["cached"] for _ in range(2)] == [False] * 2 and p.lines() == ["a"] * 2

    p.llm.script += [say("1. Lyon\n2. Turin"), error(400, "broken"), say("one city"), say("half an answer")] * 2
    replies = [server.ask(agent_type="orchestrator").json for _ in range(2)]
    assert [(each["answer"], each["cached"]) for each in replies] == [("half an answer", False)] * 2


def test_an_approved_turn_is_not_cached(p):
    p.with_note(ASKS_FIRST)
    server = Served(p, "--cache-ttl", "600")
    p.llm.script += [call("note", {"text": "a"}), say("noted"), call("note", {"text": "a"})]
    waiting = server.ask().json
    body = {"approval_id": waiting["approval_id"], "decision": "deny"}
    assert server.http(f"/v1/sessions/{waiting['session']}/approval", body).status == 200
    assert server.ask().status == 202


def test_answers_expire_and_the_window_slides(p):
    p.agent()
    p.llm.policy = echo
    server = Served(p, "--cache-ttl", "1", "--rate-limit", "2/2s")
    server.ask()
    refused = next(reply for reply in (server.http("/v1/models") for _ in range(100)) if reply.status == 429)
    assert refused.headers["retry-after"] in ("1", "2")
    time.sleep(2)
    assert server.ask().json["cached"] is False


def test_who_shares_a_limit(p):
    p.agent()
    p.env["MAS_API_KEY"] = API_KEY
    server, key = Served(p, "--rate-limit", "2/hour"), bearer(API_KEY)
    assert [server.http("/v1/models").status for _ in range(3)] == [401, 401, 429]
    claims = [key | {"X-Forwarded-For": f"192.0.2.{n}"} for n in range(3)]
    assert [server.http("/v1/models", headers=each).status for each in claims] == [200, 200, 429]
    assert {server.http(path, {}, key).status for path in ("/mcp", "/a2a", "/v1/evaluate", "/v1/chat/completions")} == {
        429
    }
    assert {server.http(path, headers=key).status for path in ("/v1/health", "/metrics")} == {200}

    behind = Served(p, "--rate-limit", "1/hour", "--trusted-proxy", "127.0.0.0/8")
    addresses = ["192.0.2.1", "192.0.2.2", "192.0.2.1", "2001:db8::1", "2001:db8::2"]
    statuses = [behind.http("/v1/models", headers=key | {"X-Forwarded-For": each}).status for each in addresses]
    assert statuses == [200, 200, 429, 200, 429]


def test_replicas_share_redis_and_go_on_without_it(p):
    p.agent()
    p.llm.policy = echo
    with redis_server("--requirepass", "hunter2") as url:
        p.env["MAS_REDIS_URL"] = url.replace("//", "//:hunter2@")
        one, two = (Served(p, "--cache-ttl", "600", "--rate-limit", "5/hour") for _ in range(2))
        assert [each.ask("almond").json["cached"] for each in (one, two)] == [False, True]
        with redis.Redis.from_url(p.env["MAS_REDIS_URL"]) as client:
            [key] = client.keys("mas:answers:1:*")
            assert 0 < client.ttl(key) <= 600
            sample = json.loads(SAMPLE.read_text()) | {"stored": time.time()}
            entries = [json.dumps(sample), json.dumps(sample | {"v": 2}), "damaged"]
            answers = [client.set(key, entry) and two.ask("almond").json["answer"] for entry in entries]
            assert answers == [sample["answer"], "re: almond", "re: almond"]
            refused = one.ask()
            assert refused.status == 429 and 3000 < int(refused.headers["retry-after"]) <= 3600

            client.client_pause(3000)
            assert two.ask().status == 200 and two.http("/v1/health").json["redis"] == "down"
            wait_for(lambda: time.sleep(0.3) or (two.ask() and two.http("/v1/health").json["redis"] == "ok"))
    assert [one.ask("b").json["cached"] for _ in range(2)] == [False, True]
    assert [one.ask("b").status for _ in range(4)] == [200, 200, 200, 429]
    assert ["failed" in line["message"] for line in one.logged("warning")] == [True]
    assert "hunter2" not in one.stderr() + two.stderr()


def test_a_redis_url_that_asks_for_text(p):
    p.with_note()
    p.llm.script, p.llm.policy = [call("note", {"text": "a"})], echo
    with redis_server() as url:
        server = Served(p, "--cache-ttl", "600", "--redis-url", f"{url}?decode_responses=true")
        assert [server.ask().json["cached"] for _ in range(3)] == [False, False, True]
