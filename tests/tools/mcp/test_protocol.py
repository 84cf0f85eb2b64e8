"""What a server may send, and what the model gets of it."""

import asyncio
import base64
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.core.tool_names import names_for_model
from tests.tools.mcp.scripted import bound, heard, listed, scripted, until, with_registry, with_servers

pytestmark = pytest.mark.anyio
REPLY = '{"jsonrpc":"2.0","id":@ID,"result":{"content":[{"type":"text","text":"%s"}]}}'


def page(*names, **more):
    return {"tools": [listed(name) for name in names], **more}


@pytest.mark.parametrize(
    "pages",
    [
        {"first": page("a", nextCursor="2"), "2": page(nextCursor="3"), "3": page("b", "a")},
        {"first": page("a", nextCursor="2"), "2": page("b", nextCursor="2")},
        {"first": page("a", nextCursor=""), "": page("b", nextCursor=None)},
        {"first": page("a", "b", nextCursor="")},
        {"first": {"tools": [{"name": "a"}, {"description": "no name"}, None, listed("b", icons=3, annotations=[])]}},
    ],
    ids=["an empty page", "a cursor that loops", "an empty cursor", "an empty cursor at the end", "odd entries"],
)
async def test_every_page_is_read(inside, pages):
    with_servers(inside, east=scripted(inside, "east", pages=pages))
    async with bound() as agent:
        assert list(agent.tools) == ["a", "b"]


async def test_a_list_of_tools_is_bounded(inside):
    first = {"tools": [{"name": f"t{number}"} for number in range(10_001)], "nextCursor": "2"}
    with_servers(inside, east=scripted(inside, "east", pages={"first": first}))
    with pytest.raises(RunError, match=r"'east'.*more than the limit of 10,000 tools"):
        async with bound():
            pass


async def test_a_server_without_tools_gives_a_warning(inside):
    with_servers(inside, east=scripted(inside, "east", pages={}))
    async with bound() as agent:
        assert not agent.tools and agent.warnings == ["the tool server 'east' offers no tools that agents may use."]


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-11-25"])
async def test_older_servers_hear_the_handshake_first(inside, version):
    with_servers(inside, east=scripted(inside, "east", "a", version=version))
    async with bound() as agent:
        assert await agent.call("a", gap=None) == ("ok", 'east ran <a> with {"gap": null}')
    assert [message["method"] for message in heard(inside, "east")[:2]] == ["start", "initialize"]


async def test_a_server_with_no_handshake_that_takes_two_rounds(inside):
    with_servers(inside, east=scripted(inside, "east", "a", modern=True))
    async with bound() as agent:
        assert await agent.call("a") == ("ok", "second round")
    assert len(heard(inside, "east", "start")) == 1


async def test_every_kind_of_content_becomes_text(inside):
    def text(words):
        return {"type": "text", "text": words}

    def resource(**fields):
        return {"content": [{"type": "resource", "resource": {"uri": "file:///a", **fields}}]}

    blob = base64.b64encode("naïve".encode()).decode()
    cases = [
        ({"content": [text("one"), text("two")]}, "one\ntwo"),
        ({"content": []}, "(no output)"),
        ({"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]}, "[image, image/png, 3 bytes, not shown]"),
        ({"content": [{"type": "audio", "data": "AA==", "mimeType": "audio/wav"}]}, "[audio, audio/wav, 1 bytes, not shown]"),
        (resource(text="words"), "[resource file:///a]\nwords"),
        (resource(blob=blob, mimeType="text/csv"), "[resource file:///a]\nnaïve"),
        (resource(blob=blob, mimeType="application/pdf"), "[resource file:///a, application/pdf, 6 bytes, not shown]"),
        ({"content": [{"type": "resource_link", "uri": "file:///a", "name": "a", "description": "A list."}]}, "[link file:///a] a: A list."),
        ({"structuredContent": {"n": 1}}, '{"n": 1}'),
        ({"content": [text("Found one.")], "structuredContent": {"n": 1}}, 'Found one.\n{"n": 1}'),
        ({"content": [text('{ "n":1 }')], "structuredContent": {"n": 1}}, '{ "n":1 }'),
        ({"content": [text("a"), text("b")], "structuredContent": {"result": ["a", "b"]}}, "a\nb"),
        ({"content": [{"type": "video", "id": 3}, text("after")]}, '{"type": "video", "id": 3}\nafter'),
    ]  # fmt: skip
    with_servers(
        inside, east=scripted(inside, "east", listed("give", outputSchema={"type": "object", "required": ["x"]}))
    )
    async with bound() as agent:
        for result, expected in cases:
            assert await agent.call("give", result=result) == ("ok", expected)
        assert await agent.call("give", result={"isError": True, "content": [text("no")]}) == ("error", "no")
        status, said = await agent.call("give", error={"code": -32602, "message": "bad shelf", "data": {"at": 4}})
        assert status == "error" and "'east'" in said and "bad shelf" in said and "4" in said
        status, said = await agent.call("give", result=None)
        assert status == "error" and "malformed" in said


async def test_stray_output_and_broken_text_cost_no_reply(inside):
    log = '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"x"}}\n'
    cases = [
        ('hello\n\n{"level":30,"id":@ID}\n[1]\n\xff\xfe jsonrpc\n' + REPLY % "a" + "\r\n", "a"),
        ("Loading..." + REPLY % "b" + "\n", "b"),
        ("\xef\xbb\xbf" + REPLY % "c" + "\n", "c"),
        (REPLY % "caf\xe9" + "\n", "caf\ufffd"),
        (REPLY % r"\ud83d\ude00 half \ud83d \\ud83d" + "\n", "😀 half \ufffd \\ud83d"),
        (REPLY % "x\xe2\x80\xa8y" + "\n", "x\u2028y"),
        (f"[{log.strip()},{REPLY % 'batch'}]\n", "batch"),
        ('{"jsonrpc":"2.0","id":999,"result":{}}\n' + log * 5000 + REPLY % "late" + "\n", "late"),
    ]
    with_servers(inside, east=scripted(inside, "east", "raw"))
    async with bound() as agent:
        for written, expected in cases:
            assert await agent.call("raw", bytes=written) == ("ok", expected)


async def test_huge_replies_and_a_flood_of_stderr(inside, capfd):
    with_servers(inside, east=scripted(inside, "east", "big", "raw"))
    async with bound() as agent:
        assert await agent.call("big", size=2_000_000) == ("ok", "é" * 2_000_000)
        status, said = await agent.call("raw", bytes="x" * 1000, times=70_000)
        assert status == "error" and "over the limit of 64 MB" in said and len(said) < 2500
    assert capfd.readouterr() == ("", "")


async def test_a_servers_own_requests_are_answered(inside):
    asked = {
        "ping": {},
        "roots/list": {},
        "sampling/createMessage": {"messages": [], "maxTokens": 5},
        "elicitation/create": {"mode": "url", "message": "Log in.", "url": "http://127.0.0.1/", "elicitationId": "e"},
        "no/such": {},
    }
    lines = [json.dumps({"jsonrpc": "2.0", "id": name, "method": name, "params": asked[name]}) for name in asked]
    with_servers(inside, east=scripted(inside, "east", "raw"))
    async with bound() as agent:
        assert await agent.call("raw", bytes="\n".join([*lines, REPLY % "done", ""])) == ("ok", "done")
        await until(lambda: sum("method" not in each for each in heard(inside, "east")) == len(asked))
    refused = {each["id"]: "error" in each for each in heard(inside, "east") if "method" not in each}
    assert refused == {name: name != "ping" for name in asked}


async def test_calls_overlap_and_each_gets_its_own_reply(inside):
    with_servers(inside, east=scripted(inside, "east", "meet", meeting=20))
    async with bound() as agent:
        results = await asyncio.gather(*(agent.call("meet", who=str(n)) for n in range(20)))
    assert results == [("ok", str(n)) for n in range(20)]


@pytest.mark.parametrize(
    ("tool", "waits_in", "told"),
    [("hang", "tools/call", "notifications/cancelled"), ("task", "tasks/result", "tasks/cancel")],
)
async def test_a_cancelled_call_is_cancelled_at_the_server(inside, tool, waits_in, told):
    task = listed("task", execution={"taskSupport": "required"})
    script = {"ignore": ["tasks/result"], "version": "2025-11-25"}
    with_servers(inside, east=scripted(inside, "east", "hang", task, "a", **script))
    async with bound() as agent:
        calling = asyncio.create_task(agent.call(tool))
        await until(lambda: heard(inside, "east", waits_in))
        calling.cancel()
        await until(lambda: heard(inside, "east", told))
        assert (await agent.call("a"))[0] == "ok"


async def test_effects_and_options(inside):
    hints = {
        "plain": {},
        "look": {"readOnlyHint": True},
        "peek": {"readOnlyHint": True},
        "put": {"idempotentHint": True},
        "muddled": {"readOnlyHint": True, "destructiveHint": True},
        "quoted": {"readOnlyHint": "false"},
    }
    east = scripted(inside, "east", *(listed(name, annotations=hint) for name, hint in hints.items()))
    spec = """
        tools: [{name: "mcp:east/peek", effect: write}, {name: "mcp:east/p*", timeout_seconds: 4}]
        tool_registry: ["mcp:east"]
    """
    with_registry(inside, spec, east=east | {"timeout": 25})
    async with bound() as agent:
        found = {name: (spec["effect"], spec["timeout"], "hidden" in spec) for name, spec in agent.specs.items()}
    assert found == {
        **dict.fromkeys(("plain", "peek", "put"), ("write", 4, False)),
        "look": ("read", 25, True),
        **dict.fromkeys(("muddled", "quoted"), ("write", 25, True)),
    }


async def test_a_servers_tools_list_is_all_that_agents_get(inside):
    with_servers(
        inside, east=scripted(inside, "east", "get-a", "get_a", "put-b", "drop") | {"tools": ["get-a", "put_b", "gone"]}
    )
    async with bound() as agent:
        assert list(agent.tools) == ["get-a", "put-b"]
        assert len(agent.warnings) == 1 and "has no tool 'gone'" in agent.warnings[0]


async def test_a_tool_that_the_server_lacks_is_an_error_with_its_place(inside):
    with_servers(inside, 'tools: ["mcp:east/lokup"]', east=scripted(inside, "east", "lookup"))
    with pytest.raises(SetupError, match=r"agent.yaml:9:\d+: .*'east' has no tool 'lokup'. Did you mean 'lookup'"):
        async with bound():
            pass


async def test_renamed_tools_keep_their_own_names_as_aliases(inside):
    east = scripted(inside, "east", "shelf.count", "shelf_count", "a.b", "note", "lookup")
    with_servers(inside, east=east, west=scripted(inside, "west", "lookup"))
    async with bound(taken=["note"]) as agent:
        assert list(agent.tools) == ["east_shelf_count", "shelf_count", "a_b", "east_note", "lookup", "west_lookup"]
        assert agent.specs["a_b"]["aliases"] == ["a.b", "mcp:east", "mcp:east/a.b"]
        assert await agent.call("west_lookup") == ("ok", "west ran <lookup> with {}")


_NAMES = st.text("ab_-./é", min_size=1, max_size=3) | st.builds(lambda n: "a" * n, st.integers(62, 66))


@given(st.lists(st.tuples(_NAMES, _NAMES), unique=True, max_size=30), st.lists(_NAMES, max_size=3))
def test_names_are_always_legal_and_distinct(tools, taken):
    names = names_for_model(tools, taken)
    assert len(set(names) - set(taken)) == len(tools)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)


@pytest.mark.parametrize(("key", "warnings"), [("tools", 1), ("tool_registry", 0)])
async def test_more_tools_than_providers_take_give_a_warning(inside, key, warnings):
    with_servers(inside, f"{key}: ['mcp:east']", east=scripted(inside, "east", *(f"t{n}" for n in range(129))))
    async with bound() as agent:
        assert len(agent.tools) == 129 and ["tool_registry" in each for each in agent.warnings] == [True] * warnings
