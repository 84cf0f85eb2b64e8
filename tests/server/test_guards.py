import resource
import signal
import socket

import pytest

from tests.server.served import API_KEY, Served, bearer, echo, events_in, finish, with_held_tool
from tests.support.project import texts, wait_for
from tests.support.provider import call, say

CHAT = {"messages": [{"role": "user", "content": "hi"}]}
MCP = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "ask_clerk", "arguments": {"query": "x"}}}
MESSAGE = {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "x"}]}}
A2A = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": MESSAGE}
PROTOCOLS = {"Accept": "application/json, text/event-stream", "A2A-Version": "1.0"}


def holds(request):
    return say("finished") if texts(request, "tool") else call("hold", {})


def test_the_key_the_host_the_origin_and_the_size(p):
    p.agent()
    p.env["MAS_API_KEY"], p.llm.policy = API_KEY, echo
    flags = ["--allow-origin", "https://App.example/", "--allow-host", "agents.example", "--max-body-bytes", "1000"]
    server, key = Served(p, *flags), bearer(API_KEY)
    closed = [
        "/v1/models",
        "/metrics",
        "/docs",
        "/openapi.json",
        "/mcp",
        "/a2a",
        "/v1/sessions/s",
        "/v1/health/../models",
    ]
    for wrong in ({}, bearer(API_KEY + "x"), bearer("é"), {"Authorization": API_KEY}):
        assert {server.http(path, headers=wrong).status for path in closed} == {401}
    card = server.http("/.well-known/agent-card.json", headers={"Host": "agents.example:81"}).json
    assert card["supportedInterfaces"][0]["url"] == "http://agents.example:81/a2a" and card["securityRequirements"]

    hosts = {
        "localhost:1": 200,
        "[::1]:80": 200,
        "evil.example": 403,
        "localhost.evil.example": 403,
        "a@localhost": 403,
    }
    assert {host: server.ask(headers=key | {"Host": host}).status for host in hosts} == hosts
    origins = {server.url: 200, "https://app.example": 200, "null": 403, "http://localhost:1": 403}
    assert {origin: server.ask(headers=key | {"Origin": origin}).status for origin in origins} == origins
    asking = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    assert server.http("/v1/ask", None, asking, "OPTIONS").headers["access-control-allow-origin"] == asking["Origin"]

    assert server.http("/v1/ask", b" " * 8_000_000, key | {"Connection": "close"}).status == 413
    assert server.http("/mcp", iter([b" " * 600] * 2), key).status == 413
    assert API_KEY not in server.stderr()


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["--host", "0.0.0.0", "--port", "0"], 1, "MAS_API_KEY"),
        (["--rate-limit", "5/fortnight"], 2, "60/minute"),
        (["--allow-origin", "*"], 2, "https://example.com"),
        (["--stdio", "--port", "0"], 2, "--port is for HTTP"),
        (["--port", "0", "--allow-pattern", "reakt"], 1, "Did you mean 'react'"),
        (["--port", "0", "--cache-ttl", "5", "--redis-url", "localhost"], 1, "redis://"),
        (["--port", "0", "--cache-ttl", "5", "--redis-url", "unix://no.sock?colour=red"], 1, "unknown option"),
    ],
)
def test_bad_settings(p, arguments, code, cause):
    p.agent()
    assert cause in p.run("serve", "agent.yaml", *arguments, code=code).stderr


def test_what_keeps_it_from_starting(p):
    p.agent("tools: [broken]")
    p.write("tools/broken.py", "import no_such_module\ndef broken() -> str: ...")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in p.run("serve", "agent.yaml", "--port", str(taken.getsockname()[1]), code=1).stderr
    assert "no_such_module" in p.run("serve", "agent.yaml", "--port", "0", code=1).stderr
    p.env["MAS_API_KEY"] = p.env["MAS_APPROVER_KEY"] = API_KEY
    assert "every caller could approve" in p.run("serve", "agent.yaml", "--port", "0", code=1).stderr


def test_a_client_that_leaves_cancels_its_run_and_frees_its_place(p):
    with_held_tool(p)
    p.llm.policy = holds
    server = Served(p, "--max-runs", "1")
    ways = [
        ("/v1/ask", {"query": "x", "session": "s"}),
        ("/v1/ask/stream", {"query": "x"}),
        ("/mcp", MCP),
        ("/a2a", A2A),
    ]
    ways += [("/v1/chat/completions", CHAT), ("/v1/chat/completions", CHAT | {"stream": True})]
    for count, (path, body) in enumerate(ways, 1):
        connection = server.send(path, body, PROTOCOLS)
        wait_for(lambda: len(p.lines("holding")) == count)  # noqa: B023
        busy = server.ask()
        assert (busy.status, busy.headers["retry-after"]) == (503, "1")
        connection.close()
        server.wait_until_idle()
        assert len(p.lines("cancelled")) == count
    p.write("go", "")
    assert server.http("/v1/sessions/s").json["status"] == "interrupted"
    assert server.http("/v1/sessions/s/resume", {}).json["answer"] == "finished"
    assert not server.logged("bug")


def test_a_shutdown_lets_turns_finish(p):
    with_held_tool(p)
    p.llm.policy = holds
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    server = Served(p, "--max-runs", "100", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard)))
    streaming = A2A | {"method": "SendStreamingMessage"}
    ways = [("/v1/ask/stream", {"query": "x"})] * 60 + [("/v1/ask", {"query": "x"}), ("/mcp", MCP), ("/a2a", streaming)]
    connections = [server.send(path, body, PROTOCOLS) for path, body in ways]
    wait_for(lambda: len(p.lines("holding")) == len(ways))
    server.child.send_signal(signal.SIGTERM)
    wait_for(lambda: not server.accepts())
    p.write("go", "")
    assert all("finished" in finish(each).text for each in connections)
    assert server.child.wait(30) == 0 and "Traceback" not in server.stderr()


def test_turns_that_outlast_the_shutdown_are_told_and_can_be_resumed(p):
    with_held_tool(p)
    p.llm.policy = holds
    server = Served(p, "--shutdown-timeout", "0")
    connection = server.send("/v1/ask/stream", {"query": "x"})
    wait_for(lambda: p.lines("holding"))
    server.child.send_signal(signal.SIGINT)
    last = events_in(finish(connection).text)[-1]
    assert last["error"]["code"] == "interrupted" and server.child.wait(30) == 130
    p.write("go", "")
    assert p.run("resume", last["session"]).stdout == "finished\n"


def test_a_list_is_checked_only_up_to_its_first_fault(shared):
    for route, body in (
        ("/v1/ask", {"query": "x", "history": [0, 0]}),
        ("/v1/ask", {"query": "x", "attachments": [0, 0]}),
        ("/v1/chat/completions", {"messages": [0, 0]}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": [0, 0], "tool_calls": [0, 0]}]}),
    ):
        refused = shared[1].http(route, body)
        assert refused.status == 422 and ".0:" in refused.error["message"] and ".1:" not in refused.error["message"]


def test_a_long_head_may_come_in_pieces(shared):
    head = b"GET /v1/health HTTP/1.1\r\nHost: localhost\r\nCookie: " + b"a" * 60_000
    with socket.create_connection(("127.0.0.1", shared[1].port), timeout=30) as connection:
        connection.sendall(head)
        shared[1].http("/v1/health")  # By its end, the server has read the first piece.
        connection.sendall(b"\r\n\r\n")
        assert b" 200 " in connection.recv(100)
