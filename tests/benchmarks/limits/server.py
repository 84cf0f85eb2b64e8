"""What callers may ask of `mas-ctl serve`, and what it keeps for them."""

import contextlib
import http.client
import ipaddress
import resource
import socket
import time

from tests.benchmarks.limits.caps import case, expect, lasting, serving
from tests.benchmarks.limits.parts import flood, silent, sparse
from tests.server.served import API_KEY, ASKS_FIRST, finish
from tests.support.project import wait_for
from tests.support.provider import call, say
from tests.support.web import Site, page

_OPENING = b"POST /v1/ask HTTP/1.1\r\nHost: localhost\r\n"
_A2A = {"A2A-Version": "1.0"}


def refuses(served, body, words, path="/v1/ask"):
    reply = served.http(path, body)
    assert reply.status in (400, 422) and words in reply.error["message"], f"{reply.status} {reply.text[:200]}"


def connected(served, timeout=150):
    return socket.create_connection(("127.0.0.1", served.port), timeout)


def a2a(served, method, **params):
    return served.http("/a2a", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, _A2A).json


def a2a_send(served, parts=({"text": "hi"},), **fields):
    return a2a(served, "SendMessage", message={"messageId": "m", "role": "ROLE_USER", "parts": parts, **fields})


def kept_tasks(served, count, looked_at):
    ids = [a2a_send(served)["result"]["task"]["id"] for _ in range(count)]
    return ["result" in a2a(served, "GetTask", id=ids[number]) for number in looked_at]


@case
def body_size(p):
    with serving(p) as served:
        assert served.http("/v1/ask", b" " * 4_000_001).status == 413
        assert served.http("/v1/ask", iter([b" " * 1_000_000] * 50)).status == 413
        refuses(served, b"[" * 4_000_000, "JSON")


@case
def bodies_held(p):
    head = b"POST /v1/ask HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4000000\r\n\r\n"
    with serving(p) as served:
        with contextlib.ExitStack() as stack:
            for _ in range(300):
                stack.enter_context(connected(served)).sendall(head + b" " * 3_999_999)
            assert served.http("/v1/health").status == 200
            assert served.http("/v1/ask", b" " * 4_000_000).status == 503
        wait_for(lambda: served.http("/v1/ask", b" " * 4_000_000).status in (400, 422))


@case
def body_faults(p):
    many, user = "[" + "0," * 1_900_000 + "0]", '"role": "user"'
    with serving(p) as served:
        for path, body in (
            ("ask", f'"query": "a", "history": {many}'),
            ("ask", f'"query": "a", "attachments": {many}'),
            ("evaluate", f'"query": "a", "answer": "a", "sources": {many}'),
            ("chat/completions", f'"messages": {many}'),
            ("chat/completions", f'"messages": [{{{user}, "content": {many}}}]'),
            ("chat/completions", f'"messages": [{{{user}, "tool_calls": {many}}}]'),
        ):
            refuses(served, f"{{{body}}}".encode(), "", f"/v1/{path}")


@case
def jwks_size(p):
    with Site({"/keys": page(" " * 2_000_000)}) as site:
        flags = ("--jwks", f"{site.url}/keys", "--issuer", "i", "--audience", "a")
        expect(p, ("serve", "agent.yaml", "--port", "0", *flags), 1, "limit of 1 MB")


@case
def page_size(p):
    with serving(p) as served:
        for path in ("/v1/sessions", "/v1/approvals"):
            assert [served.http(f"{path}?limit={limit}").status for limit in (200, 201)] == [200, 422]


@case
def stdio_line(p):
    with sparse(p, "a").open() as line:
        expect(p, ("serve", "agent.yaml", "--stdio"), 0, "limit", stdin=line)


@case
def request_head(p):
    chunked = _OPENING + b"Transfer-Encoding: chunked\r\n\r\n"
    with serving(p) as served:
        for start, piece in (
            (b"GET /", b"a"),
            (_OPENING + b"X-Long: ", b"a"),
            (_OPENING, b"X-Many: a\r\n"),
            (chunked + b"1;", b"a"),
            (chunked + b"0\r\n", b"X-Trailer: a\r\n"),
        ):
            with connected(served) as connection:
                # The kernel's buffers take some megabytes before the sender learns of the refusal.
                assert (sent := flood(connection, start, piece)) < 20_000_000, (start, sent)
        for size, status in ((60_000, b" 200 "), (70_000, b" 400 ")):
            with connected(served) as connection:
                connection.sendall(b"GET /v1/health HTTP/1.1\r\nHost: localhost\r\nX-Long: " + b"a" * size)
                time.sleep(2)  # So that the head does not arrive whole in one read.
                connection.sendall(b"\r\n\r\n")
                assert status in (reply := connection.recv(100)), (size, reply)


@case(waits=75)
def head_time(p):
    """Callers that send nothing, or a head that never ends: from the start, and after a reply."""
    with serving(p) as served, lasting(75), contextlib.ExitStack() as closing:
        mute, slow, idle, later = (closing.enter_context(connected(served)) for _ in range(4))
        for connection in (idle, later):
            connection.sendall(b"GET /v1/health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        for piece in (_OPENING, *[b"X-Slow: a\r\n"] * 13):
            time.sleep(5)
            slow.sendall(piece)
            later.sendall(piece)
        for connection in (mute, slow, idle, later):
            while connection.recv(1000):
                pass


@case(waits=65)
def body_time(p):
    with serving(p) as served, lasting(60), connected(served) as connection:
        connection.sendall(_OPENING + b"Content-Length: 1000\r\n\r\n")
        for _ in range(11):
            connection.sendall(b" ")
            time.sleep(5)
        assert b" 408 " in connection.recv(100)


@case
def request_fields(p):
    p.llm.script.append(say("ok"))
    file = {"name": "a.txt", "data": "YQ=="}
    most = {"query": "a" * 2000, "attachments": [file] * 20, "max_iterations": 20, "user": "u" * 200}
    over = {"query": "a" * 2001, "attachments": [file] * 21, "max_iterations": 21}
    with serving(p) as served:
        assert served.ask(**most).status == 200
        for field, value in (over | dict.fromkeys(("user", "session", "model", "agent_type"), "n" * 201)).items():
            refuses(served, most | {field: value}, f"{field}: ")
        assert "Idempotency-Key: " in served.ask(headers={"Idempotency-Key": "k" * 256}).error["message"]
        denial = {"approval_id": "a", "decision": "deny", "reason": "r" * 2001}
        refuses(served, denial, "2000", "/v1/sessions/s/approval")


@case
def a2a_fields(p):
    p.with_note(ASKS_FIRST)
    p.llm.policy = lambda _: call("note", {"text": "a"})
    with serving(p) as served:
        waiting = a2a_send(served)["result"]["task"]["id"]
        for reply, words in (
            (a2a_send(served, [{"raw": "YQ==", "filename": "a.txt"}] * 21), "20"),
            (a2a_send(served, metadata={"user": "u" * 201}), "200"),
            (a2a_send(served, [{"text": "deny: " + "r" * 2001}], taskId=waiting), "2000"),
        ):
            assert words in reply.get("error", {}).get("message", "").replace(",", ""), str(reply)[:200]


@case
def evaluation_size(p):
    texts = {"query": "a 1. " * 20_000, "answer": "a 1. " * 20_000, "ground_truth": "a 1. " * 2000}
    most = texts | {"sources": [{"url": "u"}] * 200, "judge": False}
    with serving(p) as served:
        assert served.http("/v1/evaluate", most).status == 200
        for field in (*texts, "sources"):
            refuses(served, most | {field: most[field] + most[field][:1]}, f"{field}: ", "/v1/evaluate")


@case
def request_rate(p):
    with serving(p, "--rate-limit", "6/hour") as served:
        assert [served.http("/v1/models").status for _ in range(500)] == [200] * 6 + [429] * 494


@case(cpu=150)
def addresses_counted(p):
    """The addresses are only text in a header, as a proxy would give them. With no key, each is refused early."""
    p.env["MAS_API_KEY"] = API_KEY

    def status(number):
        connection.request("GET", "/", headers={"X-Forwarded-For": str(ipaddress.ip_address("198.18.0.0") + number)})
        with connection.getresponse() as reply:
            return reply.read() and reply.status

    with serving(p, "--rate-limit", "1/day", "--trusted-proxy", "127.0.0.1") as served:
        connection = http.client.HTTPConnection("127.0.0.1", served.port)
        assert {status(number) for number in range(100_000)} == {401} and status(0) == 429
        assert [status(100_000), status(0), status(5)] == [401, 401, 429]


@case(cpu=30)
def turns_at_once(p):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with silent() as p.env["OPENAI_BASE_URL"], serving(p) as served, contextlib.ExitStack() as callers:
        for _ in range(1000):
            callers.callback(served.send("/v1/ask", {"query": "hi"}).close)
        wait_for(lambda: served.metric("mas_active_runs") == 1000, 100)
        assert served.ask().status == 503


@case(waits=30)
def shutdown_time(p):
    with silent() as p.env["OPENAI_BASE_URL"], lasting(30), serving(p) as served:
        asked = served.send("/v1/ask", {"query": "hi", "session": "s"})
        wait_for(lambda: served.metric("mas_active_runs") == 1)
    assert finish(asked).error["code"] == "interrupted"
    p.env["OPENAI_BASE_URL"], p.llm.script = p.llm.url, [say("resumed")]
    expect(p, ("resume", "s"), 0, "resumed")


@case
def answer_size(p):
    p.llm.script += [say("a" * 999_000), say("a" * 1_000_000), say("again")]
    with serving(p, "--cache-ttl", "3600") as served:
        assert [served.ask(query).json["cached"] for query in "aabb"] == [False, True, False, False]


@case
def cached_bytes(p):
    p.llm.policy = lambda _: say("a" * 990_000)
    with serving(p, "--cache-ttl", "3600") as served:
        assert [served.ask(str(n)).json["cached"] for n in (*range(65), 1, 0)][-2:] == [True, False]


@case(cpu=150)
def cached_answers(p):
    p.llm.policy = lambda _: say("ok")
    with serving(p, "--cache-ttl", "3600") as served:
        assert [served.ask(str(n)).json["cached"] for n in (*range(10_001), 1, 0)][-2:] == [True, False]


@case(cpu=30)
def task_count(p):
    p.llm.policy = lambda _: say("ok")
    with serving(p) as served:
        assert kept_tasks(served, 1001, (0, 1)) == [False, True]


@case
def task_bytes(p):
    p.llm.policy = lambda _: say("a" * 1_000_000)
    with serving(p) as served:
        assert kept_tasks(served, 70, (0, 45)) == [False, True]
