"""MCP tools in an agent's hands, through the command line and the Python API."""

import asyncio
import json
import os
import re
import signal

import pytest

from mas_runtime import Agent
from tests.support.programs import need
from tests.support.project import NOTE, REPOSITORY, offered, texts, wait_for
from tests.support.provider import call, calls, say, tool_call
from tests.tools.mcp.scripted import INFRA, heard, listed, scripted, stopped, with_servers


def run(p, *replies, **options):
    p.llm.script += replies
    with Agent.load("agent.yaml", infra_refs=["mcp.json"], **options) as agent:
        return agent.run_sync("hi")


def test_the_example_in_the_docs(p):
    need("mcp-server-time")
    page = (REPOSITORY / "docs/mcp.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", page, re.S):
        p.write(name, text)
    p.write("mcp.json", re.search(r"```json\n(.*?)```", page, re.S)[1])
    done = p.chat(call("get_current_time", {"timezone": "Asia/Tokyo"}), say("Late."))
    assert (done.stdout, done.stderr) == ("Late.\n", "") and "+09:00" in texts(p.last, "tool")[0]
    p.run("validate", "servers.yaml")


def test_a_noisy_server_leaves_the_terminal_clean_and_secrets_unwritten(p):
    p.write(".env", "SHELF_TOKEN=shelf-token-0192837465")
    with_servers(p, east=scripted(p, "east", "raw", "env", "die") | {"env": {"A": "${SHELF_TOKEN}"}})
    stray = '{"jsonrpc":"2.0","id":"x","method":5}\nhello\n{"jsonrpc":"2.0","id":@ID,"result":{"content":7}}\n'
    done = p.chat(call("raw", {"bytes": stray}), call("env", {}), call("die", {}), say("ok"), args=INFRA)
    assert (done.stdout, done.stderr) == ("ok\n", "")
    assert [event["status"] for event in p.events("tool_call_end")] == ["ok", "ok", "error"]
    assert "[redacted]" in p.events("tool_call_end")[1]["result"] and b"0192837465" not in p.stored()


def test_a_failed_start_fails_the_run_and_validating_starts_nothing(p):
    with_servers(p, east=scripted(p, "east", complain="no config found"))
    p.run("validate", "agent.yaml", *INFRA)
    assert not heard(p, "east")
    said = p.chat(args=INFRA, code=3).stderr
    assert "'east'" in said and "no config found" in said and not p.llm.requests


@pytest.mark.parametrize(
    ("sent", "moment"),
    [
        (signal.SIGINT, "tools/call"),
        (signal.SIGINT, "initialize"),
        (signal.SIGTERM, "tools/call"),
        (signal.SIGKILL, "tools/call"),
    ],
)
def test_no_server_outlives_us(p, sent, moment):
    with_servers(p, east=scripted(p, "east", "a", stubborn=True, child=True, ignore=[moment]))
    p.llm.script.append(call("a", {}))
    chat = p.start("chat", "agent.yaml", "-q", "hi", *INFRA)
    wait_for(lambda: heard(p, "east", moment))
    os.killpg(chat.pid, sent)
    if moment == "tools/call" and sent != signal.SIGKILL:  # The first signal waits for the write to finish.
        assert any("stopping once a has finished" in line for line in chat.stderr)
        os.killpg(chat.pid, sent)
    assert "Traceback" not in chat.communicate(timeout=30)[1]
    assert sent != signal.SIGINT or chat.returncode == 130
    wait_for(lambda: stopped(p, "east"))


@pytest.mark.parametrize("name", ["shelf.drop", "mcp:east", "mcp:east/shelf.*"])
def test_governance_binds_a_renamed_tool(inside, name):
    policy = {"name": "no-drops", "trigger": {"on": "tool_input", "tool": name}, "action": "block"}
    spec = f'tools: ["mcp:east", "mcp:west"]\ngovernance: {json.dumps({"policies": [policy]})}'
    with_servers(inside, spec, east=scripted(inside, "east", "shelf.drop"), west=scripted(inside, "west", "keep"))
    run(inside, calls(tool_call("shelf_drop", {}), tool_call("keep", {})), say("ok"))
    assert [event["status"] for event in inside.events("tool_call_end")] == ["denied", "ok"]
    assert not heard(inside, "east", "tools/call")


def test_a_plain_name_binds_to_the_server_that_declares_it(inside):
    inside.write("tools/note.py", NOTE)
    inside.write("flavours/remote.yaml", "spec: {tools: {remote_tools_enabled: true}}")
    east = scripted(inside, "east", "note", "count-shelves", "drop") | {"tools": ["note", "count-shelves"]}
    with_servers(inside, "tools: [note, count_shelves]", east=east)
    for flavour, expected in (("local", "noted x"), ("remote", 'east ran <note> with {"text": "x"}')):
        run(inside, call("note", {"text": "x"}), say("ok"), flavour=flavour)
        assert offered(inside.last) == ["note", "count-shelves"] and texts(inside.last, "tool") == [expected]


def test_arguments_are_checked_and_a_time_out_cancels_the_call(inside):
    schema = {"type": "object", "properties": {"p": {"$ref": "#/$defs/P"}}, "$defs": {"P": {"required": ["grams"]}}}
    east = scripted(inside, "east", listed("hang", inputSchema=schema))
    with_servers(inside, 'tools: [{name: "mcp:east", timeout_seconds: 0.3}]', east=east)
    run(inside, call("hang", {"p": {}}), call("hang", {"p": {"grams": 1}}), say("ok"))
    refused, timed_out = texts(inside.last, "tool")
    assert "'grams' is a required property" in refused and "0.3" in timed_out
    assert len(heard(inside, "east", "tools/call")) == len(heard(inside, "east", "notifications/cancelled")) == 1


@pytest.mark.anyio
async def test_concurrent_turns_share_one_server(inside):
    with_servers(inside, east=scripted(inside, "east", "meet", meeting=5))
    inside.llm.policy = lambda request: (
        say(texts(request, "tool")[0]) if texts(request, "tool") else call("meet", {"who": texts(request, "user")[0]})
    )
    async with Agent.load("agent.yaml", infra_refs=["mcp.json"]) as agent:
        results = await asyncio.gather(*(agent.run(who) for who in "abcde"))
    assert [result.answer for result in results] == list("abcde")
    assert len(heard(inside, "east", "start")) == 1 and stopped(inside, "east")


def test_a_server_gets_repaired_arguments(inside):
    p = inside
    schema = {"type": "object", "properties": {"ids": {"type": "array"}, "note": {"type": "string"}}}
    with_servers(p, east=scripted(p, "east", listed("echo", inputSchema=schema)))
    run(p, call("echo", {"ids": "[1, 2]", "note": None}), say("ok"))
    sent = [each["params"]["arguments"] for each in heard(p, "east") if each.get("method") == "tools/call"]
    assert sent == [{"ids": [1, 2]}]
