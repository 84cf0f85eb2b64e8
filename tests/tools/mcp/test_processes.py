"""Starting and stopping servers, and what they are given."""

import asyncio
import json

import pytest

from mas_runtime.core.errors import RunError, SetupError
from tests.tools.mcp.scripted import Bound, bound, heard, scripted, stopped, until, with_registry, with_servers

pytestmark = pytest.mark.anyio
TOKEN = "shelf-token-0192837465"


async def failure(kind=RunError):
    with pytest.raises(kind) as caught:
        async with bound():
            pass
    return str(caught.value)


async def test_servers_start_side_by_side_and_once(inside):
    east, west = scripted(inside, "east", "a", after="west"), scripted(inside, "west", "b", after="east")
    with_servers(inside, east=east, west=west)
    agent = Bound()
    impatient = asyncio.create_task(agent.start())
    await asyncio.sleep(0)
    impatient.cancel()
    await asyncio.gather(*(agent.start() for _ in range(5)))
    assert list(agent.tools) == ["a", "b"]
    await asyncio.create_task(agent.servers.aclose())
    for name in ("east", "west"):
        assert len(heard(inside, name, "start")) == len(heard(inside, name, "end")) == 1
    assert await agent.call("a") == ("error", "Error: the tool server 'east' has been stopped.")


async def test_a_child_gets_only_what_it_is_given(inside, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:hunter2@127.0.0.1:1")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:hunter2@db")
    inside.write(".env", f"SHELF_TOKEN={TOKEN}\nOTHER_TOKEN=other-hunter2\nPLACE={inside.home}\n")
    east = scripted(inside, "east", "env")
    east["args"] += ["${PLACE}/x", "${UNSET:-plain}", "${workspaceFolder}", "a b; $(c)"]
    given = {"A": "${SHELF_TOKEN}", "B": "env:UNSET|b", "C": "${UNSET}", "D_KEY": "written-out-key"}
    with_servers(inside, east=east | {"env": given, "cwd": "${PLACE}"})
    async with bound() as agent:
        said = (await agent.call("env"))[1]
    seen = json.loads(said)
    assert [seen["env"].get(name) for name in given] == [TOKEN, "b", None, "written-out-key"]
    assert "hunter2" not in said and "OPENAI" not in said and seen["env"]["PATH"] == inside.env["PATH"]
    assert seen["args"] == [f"{inside.home}/x", "plain", str(inside.root), "a b; $(c)"]
    assert seen["cwd"] == str(inside.home)
    assert len(agent.warnings) == 1 and "UNSET is not set" in agent.warnings[0]


@pytest.mark.parametrize(
    ("entry", "kind", "words"),
    [
        ({"command": "no-such-program"}, RunError, "'no-such-program' was not found. Install it"),
        ({"command": "no-such-program -y x"}, RunError, "Put the arguments under args"),
        ({"command": "./agent.yaml"}, RunError, "cannot be run (Permission denied)"),
        ({"command": "true", "cwd": "nowhere"}, RunError, "working folder nowhere does not exist"),
        ({"command": "true"}, RunError, "it exited with status 0"),
        ({"command": "true", "args": ["${UNSET}/"]}, SetupError, "comes from UNSET, which is not set"),
        ({"command": "true", "args": ["${input:folder}"]}, SetupError, "Only an editor can ask"),
        ({"url": "localhost:80"}, SetupError, "the url of"),
        ({"url": "http://127.0.0.1", "headers": {"X": "a\nb"}}, SetupError, "the header 'X'"),
    ],
)
async def test_a_server_that_cannot_be_started(inside, entry, kind, words):
    with_servers(inside, east=entry)
    said = await failure(kind)
    assert "'east'" in said and words in said


async def test_last_words_are_short_plain_and_free_of_secrets(inside):
    inside.write(".env", f"SHELF_TOKEN={TOKEN}")
    complaint = "early\n" + "noise\n" * 50_000 + "{GIVEN}" * 300 + "\n\x1b[31mbad token {GIVEN}\x07"
    east = scripted(inside, "east", complain=complaint, child=True) | {"env": {"GIVEN": "${SHELF_TOKEN}"}}
    with_servers(inside, east=east, west=scripted(inside, "west", "a"))
    said = await failure()
    assert said.startswith("the tool server 'east' did not start: it exited with status 1. Its last stderr:")
    assert said.endswith("\n  bad token [redacted]") and len(said) < 2500 and TOKEN[-4:] not in said
    assert stopped(inside, "east") and stopped(inside, "west")


@pytest.mark.parametrize("method", ["initialize", "tools/list"])
async def test_a_server_that_hangs_at_the_start(inside, method):
    with_registry(inside, east=scripted(inside, "east", ignore=[method]) | {"timeout": 0.5})
    assert "'east' did not start: it did not answer in 0.5 s" in await failure()
    assert stopped(inside, "east")


async def test_closing_does_not_wait_for_a_start_or_a_call(inside):
    east, west = scripted(inside, "east", "hang"), scripted(inside, "west", ignore=["initialize"])
    with_registry(inside, 'tools: ["mcp:east"]', east=east)
    calling = Bound()
    await calling.start()
    with_registry(inside, west=west | {"timeout": 600})
    starting = Bound()
    waiting = asyncio.gather(calling.call("hang"), starting.start(), return_exceptions=True)
    await until(lambda: heard(inside, "east", "tools/call") and heard(inside, "west", "initialize"))
    await asyncio.wait_for(asyncio.gather(calling.servers.aclose(), starting.servers.aclose()), 30)
    called, started = await waiting
    assert called[0] == "error" and "stopped while it was starting" in str(started)
    assert stopped(inside, "east") and stopped(inside, "west")


@pytest.mark.parametrize("child", [False, True], ids=["alone", "with a child that holds its pipes"])
async def test_a_server_that_dies_fails_its_calls_and_starts_again(inside, child):
    with_servers(inside, east=scripted(inside, "east", "die", "hang", "a", child=child))
    async with bound() as agent:
        for status, said in await asyncio.gather(agent.call("hang"), agent.call("die")):
            assert status == "error" and "'east'" in said and "status 7" in said and "out of shelves" in said
        assert [status for status, _ in await asyncio.gather(agent.call("a"), agent.call("a"))] == ["ok", "ok"]
        assert len(agent.warnings) == 1 and "started again" in agent.warnings[0]
    assert len(heard(inside, "east", "start")) == 2 and len(heard(inside, "east", "tools/call")) == 4
    assert stopped(inside, "east")


async def test_a_failed_start_is_not_remembered(inside):
    with_servers(inside, east=scripted(inside, "east", complain="not yet"))
    agent = Bound()
    with pytest.raises(RunError, match="not yet"):
        await agent.start()
    scripted(inside, "east", "a")
    await agent.start()
    await agent.servers.aclose()
    assert list(agent.tools) == ["a"]


async def test_a_server_that_ignores_sigterm_is_killed_with_its_children(inside):
    with_servers(inside, east=scripted(inside, "east", "a", stubborn=True, child=True))
    async with bound():
        assert not stopped(inside, "east")
    await until(lambda: stopped(inside, "east"))


def test_tools_outlive_an_event_loop(inside):
    with_servers(inside, east=scripted(inside, "east", "a"))
    agent = Bound()
    asyncio.run(agent.start())
    assert stopped(inside, "east")
    assert asyncio.run(agent.call("a"))[0] == "ok"
    assert stopped(inside, "east")
