"""MCP servers, and members that are reached over A2A."""

import gzip
import json
import logging

from tests.benchmarks.limits.caps import case, expect, lasting
from tests.benchmarks.limits.parts import OPEN_HEAD, TEAM_CHAT, chat, endless, team, told
from tests.llm.loopback import Server, http
from tests.support.project import offered, texts
from tests.support.provider import call, say
from tests.tools.mcp.scripted import INFRA, listed, scripted, with_servers
from tests.tools.mcp.workshop import PNG_URL, workshop


def oversized():
    """Replies that are too large: on one line, on many, and once they are unpacked."""
    yield endless(OPEN_HEAD + b"\r\n", b" ")
    yield endless(OPEN_HEAD + b"\r\n", b" " * 999 + b"\n")
    yield http(gzip.compress(b" " * 100_000_000), content_encoding="gzip")


def delegated(p, url):
    team(p, ["lead", {"id": "far", "url": url}])
    p.llm.script += [call("delegate_to_far", {"task": "hang"}), say("ok")]
    expect(p, TEAM_CHAT)
    return texts(p.last, "tool")[0]


@case
def mcp_message(p):
    with_servers(p, flood=scripted(p, "flood", "raw"))
    told(p, "raw", {"bytes": "a" * 1000, "times": 100_000}, "64 MB", INFRA)


@case
def mcp_over_http(p):
    for reply in oversized():
        with Server(reply, reply, reply) as server:
            with_servers(p, flood={"url": server.url})
            chat(p, [], 3, "64 MB", INFRA)


@case(waits=60)
def mcp_time(p):
    with_servers(p, mute=scripted(p, "mute", ignore=["initialize"]))
    with lasting(30):
        chat(p, [], 3, "30 s", INFRA)
    with_servers(p, slow=scripted(p, "slow", "hang"))
    with lasting(30):
        told(p, "hang", {}, "timed out", INFRA)


@case
def mcp_questions(p):
    with_servers(p, nosy=scripted(p, "nosy", "confirm"))
    p.llm.script += [call("confirm", {"times": 21}), say("ok")]
    p.run("chat", "agent.yaml", *INFRA, "-i", stdin="go\n" + "yes\n" * 20)
    assert "limit of 20 questions" in texts(p.last, "tool")[0]


@case
def mcp_progress(p):
    with workshop(p, "tools: [{name: 'mcp:shop', timeout_seconds: 1}]"), lasting(10):
        told(p, "work", {"steps": 100_000}, "after 10 seconds")


@case
def mcp_images(p):
    with workshop(p):
        told(p, "look", {"padding": 3_750_000}, "not shown")
    with_servers(p, east=scripted(p, "east", "give"))
    many = {"result": {"content": [{"type": "image", "data": PNG_URL.partition(",")[2]}] * 11}}
    chat(p, [*(call("give", many) for _ in range(3)), say("ok")], arguments=INFRA)
    assert [json.dumps(each["messages"]).count('"url"') for each in p.llm.requests[-3:]] == [10, 20, 20]


@case
def mcp_tool_count(p):
    with_servers(p, many=scripted(p, "many", *(f"t{number}" for number in range(128))))
    assert "warning" not in chat(p, [say("ok")], arguments=INFRA)
    with_servers(p, many=scripted(p, "many", *(f"t{number}" for number in range(129))))
    chat(p, [], 3, "put 129 tools in the prompt", INFRA)  # The scripted endpoint is one that refuses them.


@case
def mcp_tools_listed(p):
    with_servers(p, many=scripted(p, "many", *(f"t{number}" for number in range(10_001))))
    chat(p, [], 3, "limit of 10,000 tools", INFRA)


@case
def mcp_listing(p):
    def pair(level):
        return {"type": "object", "properties": dict.fromkeys("ab", {"$ref": f"#/$defs/d{level}"})}  # noqa: RUF024

    doubling = pair(0) | {"$defs": {f"d{level}": pair(level + 1) for level in range(40)}}
    with_servers(p, odd=scripted(p, "odd", listed("n" * 100_000, inputSchema=doubling)))
    chat(p, [say("ok")], arguments=INFRA)
    schema = json.dumps(p.last["tools"][0]["function"]["parameters"])
    assert len(offered(p.last)[0]) == 64 and "$ref" in schema
    # The schema is rewritten when it is listed, and again when it is sent. By then each object is two of the 1,000 parts.
    assert 333 <= (objects := schema.count('"object"')) <= 550, objects


@case
def remote_reply(p):
    for reply in oversized():
        with Server(reply) as server:
            assert "64 MB" in (result := delegated(p, server.url)), result


@case(waits=300)
def remote_time(p):
    from tests.tools.a2a.remote import Atlas

    logging.disable(logging.WARNING)  # The SDK has remarks on the card.
    with Atlas().served() as atlas, lasting(300):
        assert "300 s" in delegated(p, atlas.url) and len(atlas.cancelled) == 1
