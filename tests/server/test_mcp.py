import asyncio
import json
import signal
import subprocess

import mcp
import pytest

from tests.server.served import APPROVER_KEY, ASKS_FIRST, Served, echo, with_held_tool
from tests.support.programs import need
from tests.support.project import texts, wait_for
from tests.support.provider import call, error, say

SCENARIOS = ("server-initialize", "ping", "tools-list", "dns-rebinding-protection")


def over_stdio(p):
    return mcp.StdioServerParameters(command="mas-ctl", args=["serve", "agent.yaml", "--stdio"], env=p.env, cwd=p.root)


def test_the_official_client_in_both_eras(p):
    p.with_note(ASKS_FIRST)
    p.llm.policy = echo
    server = Served(p)

    async def main(mode):
        async with mcp.Client(f"{server.url}/mcp", mode=mode) as client:

            async def ask(**arguments):
                result = await client.call_tool("ask_clerk", arguments)
                return result.is_error, result.content[0].text

            [tool] = (await client.list_tools()).tools
            assert (tool.description, tool.input_schema["required"]) == ("The clerk.", ["query"])
            await ask(query="one", session=mode)
            assert await ask(query="two", session=mode) == (False, "re: one|two")
            assert await ask(query=5) == (True, "query: Input should be a valid string.")
            p.llm.script += [error(400, "out of order"), call("note", {"text": "sensitive"})]
            failed, waiting = await ask(query="x"), await ask(query="x")
            assert failed[0] and "out of order" in failed[1]
            assert waiting[0] and "person" in waiting[1] and "sensitive" not in waiting[1]
            with pytest.raises(mcp.MCPError, match="ask_clerk"):
                await client.call_tool("approve", {})

    for mode in ("auto", "legacy"):
        asyncio.run(main(mode))
    assert p.lines() == []


@pytest.mark.parametrize(("mode", "approver"), [("auto", ""), ("legacy", ""), ("auto", APPROVER_KEY)])
def test_the_person_at_the_host_answers_approvals(p, mode, approver):
    p.with_note(ASKS_FIRST)
    p.env["MAS_APPROVER_KEY"] = approver
    p.llm.policy = lambda asked: say("ok") if texts(asked, "tool") else call("note", {"text": texts(asked, "user")[0]})
    replies = {
        "approved": {"action": "accept", "content": {"decision": "approve"}},
        "declined": {"action": "decline"},
        "unseen": {"action": "accept", "content": {}},
        "dismissed": {"action": "cancel"},
    }

    async def fill(context, form):
        return mcp.types.ElicitResult(**next(reply for word, reply in replies.items() if word in form.message))

    async def main():
        async with mcp.Client(over_stdio(p), mode=mode, elicitation_callback=fill) as client:
            return [(await client.call_tool("ask_clerk", {"query": word})).content[0].text[:7] for word in replies]

    told = asyncio.run(main())
    assert (told, p.lines()) == (
        (["Waiting"] * 4, []) if approver else (["ok", "ok", "Waiting", "Waiting"], ["approved"])
    )


def test_the_conformance_runner(shared):
    p, server = shared
    runner = need("conformance")
    url = server.url + "/mcp"
    for scenario in SCENARIOS:
        command = [runner, "server", "--url", url, "--scenario", scenario]
        done = subprocess.run(command, cwd=p.root, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0 and " 0 failed" in done.stdout, done.stdout + done.stderr


def test_over_stdio_tools_touch_neither_pipe(p):
    p.write(
        "tools/noisy.py",
        'import os, sys\ndef noisy() -> str:\n    "Noise."\n    os.system("echo noise")\n    return repr(sys.stdin.read())',
    )
    p.agent("tools: [noisy]")
    p.llm.script += [call("noisy", {}), say("ça va")]
    heard = []

    async def hear(progress, total, message):
        heard.append(message)

    async def main():
        async with mcp.Client(over_stdio(p)) as client:
            return await client.call_tool("ask_clerk", {"query": "hi"}, progress_callback=hear)

    assert asyncio.run(main()).content[0].text == "ça va"
    assert p.last["messages"][-1]["content"] == "''" and heard == ["noisy"]


def test_over_stdio_a_line_over_the_limit_is_refused_and_the_next_is_served(p):
    p.agent()
    child = p.start("serve", "agent.yaml", "--stdio", "--max-body-bytes", "1000", stdin=subprocess.PIPE)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    print("x" * 200_000, file=child.stdin)
    print(
        json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}), file=child.stdin, flush=True
    )
    assert "limit of 1000 bytes" in json.loads(child.stdout.readline())["error"]["message"]
    assert json.loads(child.stdout.readline())["result"]["serverInfo"]["name"] == "clerk"
    child.stdin.close()
    assert child.wait(30) == 0


@pytest.mark.parametrize("ending", ["pipe", "signal"])
def test_over_stdio_a_host_cancels_and_leaves(p, ending):
    with_held_tool(p)
    p.llm.policy = lambda _: call("hold", {})
    child = p.start("serve", "agent.yaml", "--stdio", stdin=subprocess.PIPE)

    def tell(method, **fields):
        print(json.dumps({"jsonrpc": "2.0", "method": method, **fields}), file=child.stdin, flush=True)

    tell(
        "initialize",
        id=0,
        params={"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}},
    )
    assert json.loads(child.stdout.readline())["result"]["serverInfo"]["name"] == "clerk"
    tell("notifications/initialized")
    for number in (1, 2):
        tell("tools/call", id=number, params={"name": "ask_clerk", "arguments": {"query": "x"}})
    wait_for(lambda: len(p.lines("holding")) == 2)
    tell("notifications/cancelled", params={"requestId": 1})
    wait_for(lambda: len(p.lines("cancelled")) == 1)
    child.stdin.close() if ending == "pipe" else child.send_signal(signal.SIGTERM)
    assert child.wait(30) == 0 and "Traceback" not in child.stderr.read()
    assert [event["status"] for event in p.events("turn_end")] == ["interrupted"] * 2


def test_a_plain_client_needs_no_accept_header(shared):
    server, counted = shared[1], 'mas_http_requests_total{route="/mcp",status="400"}'
    listing, before = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, server.metric(counted)
    assert "ask_clerk" in server.http("/mcp", listing).text
    assert server.http("/mcp", b"{not json").status == 400 and server.metric(counted) == before + 1
    assert server.http("/mcp", listing, {"Accept": "text/html"}).status == 406


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_over_http_a_host_cancels_its_own_call_and_no_other(p, mode):
    with_held_tool(p)
    p.llm.policy = lambda request: say("finished") if texts(request, "tool") else call("hold", {})
    server = Served(p)

    async def main():
        url = f"{server.url}/mcp"
        async with mcp.Client(url, mode=mode) as one, mcp.Client(url, mode=mode) as other:
            dropped, kept = (asyncio.create_task(each.call_tool("ask_clerk", {"query": "x"})) for each in (one, other))
            await asyncio.to_thread(wait_for, lambda: len(p.lines("holding")) == 2)
            dropped.cancel()
            await asyncio.to_thread(wait_for, lambda: p.lines("cancelled"))
            p.write("go", "")
            assert (await kept).content[0].text == "finished"
            assert (await one.call_tool("ask_clerk", {"query": "x"})).content[0].text == "finished"

    asyncio.run(main())
    assert len(p.lines("cancelled")) == 1 and not server.logged("bug")
