"""Tasks given to an A2A agent."""

import asyncio
import contextlib
import gzip
import json
import socket

import pytest
from starlette.responses import HTMLResponse, RedirectResponse, Response

from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.errors import SetupError
from mas_runtime.core.tools import ToolContext
from mas_runtime.tools.a2a import remote_tool
from tests.tools.a2a.remote import TOKEN, Atlas
from tests.tools.mcp.scripted import until

pytestmark = pytest.mark.anyio
CARD = "/.well-known/agent-card.json"
WAYS = pytest.mark.parametrize(
    "way",
    [{}, {"streaming": False}, {"binding": "HTTP+JSON"}, {"version": "0.3"}],
    ids=["streamed", "polled", "REST", "0.3"],
)


@contextlib.asynccontextmanager
async def asking(p, url, key=TOKEN):
    p.write(".env", f"ATLAS_TOKEN={key}")
    member = {"id": "atlas", "url": url, "api_key_env": "ATLAS_TOKEN"}
    spec = {"agency": {"agents": [member]}, "workflow": {"type": "single", "entry": "atlas"}}
    p.write("mas.yaml", json.dumps({"apiVersion": "mas/v1", "kind": "MAS", "metadata": {"name": "t"}, "spec": spec}))
    plan = compile_manifest(Request("mas.yaml")).plan
    tool = remote_tool(next(agent for agent in plan.agents.values() if agent.remote), variables_for(plan).env)

    async def ask(task):
        result = await asyncio.wait_for(tool.call({"task": task}, ToolContext("t", "s", None, {})), 30)
        return result["status"], result["content"]

    async with contextlib.aclosing(tool):
        yield ask


@WAYS
async def test_every_way_that_a_task_ends(inside, way):
    with Atlas(**way, token=TOKEN).served() as atlas:
        async with asking(inside, atlas.url) as ask:
            assert not atlas.requests
            assert await ask("find Tromsø") == ("ok", "Atlas did: find Tromsø")
            assert await ask("say hello") == ("ok", "hello")
            assert await ask("complete all done") == ("ok", "all done")
            assert (await ask("parts"))[1].split("\n\n") == [
                '{"eur": 2.5, "order": 17}',
                "[file a.pdf] https://example.invalid/a.pdf",
                "[file image/png, 3 bytes, not shown]",
                "Atlas did: parts",
            ]
            endings = {
                "failed": "failed the task",
                "reject": "rejected the task",
                "cancel": "cancelled the task",
                "requires_input": "needs more input",
                "requires_auth": "needs an authorisation",
            }
            for verb, words in endings.items():
                status, said = await ask(f"{verb} Which Springfield?")
                assert status == "error" and words in said and said.endswith(": Which Springfield?")
            assert [path for path, _ in atlas.requests].count(CARD) == 1
            assert len(atlas.cancelled) == 2
            assert (await ask("crash no map"))[0] == "error"


async def test_more_tasks_at_once_than_a_default_pool_has_connections(inside):
    with Atlas().served() as atlas:
        async with asking(inside, atlas.url) as ask:
            results = await asyncio.gather(*(ask(f"meet 110 {n}") for n in range(110)))
    assert results == [("ok", f"Atlas did: meet 110 {n}") for n in range(110)]
    assert [path for path, _ in atlas.requests].count(CARD) == 1


@WAYS
async def test_a_call_cancelled_before_its_task_has_an_id_still_cancels_it(inside, way):
    with Atlas(**way).served() as atlas:
        atlas.delay = 0.2
        async with asking(inside, atlas.url) as ask:
            call = asyncio.create_task(ask("hang"))
            await until(lambda: atlas.tasks)
            call.cancel()
            with pytest.raises(asyncio.CancelledError):
                await call
            assert len(atlas.cancelled) == 1


async def test_closing_cancels_open_tasks(inside):
    with Atlas().served() as atlas:
        async with asking(inside, atlas.url) as ask:
            calls = asyncio.gather(ask("hang"), ask("hang"))
            await until(lambda: len(atlas.tasks) == 2)
        assert len(atlas.cancelled) == 2 and [status for status, _ in await calls] == ["error", "error"]


async def test_a_cut_stream_is_followed_up_and_not_sent_again(inside):
    with Atlas().served() as atlas:
        atlas.cuts_streams = True
        async with asking(inside, atlas.url) as ask:
            assert await ask("find") == ("ok", "Atlas did: find")
    assert atlas.tasks == ["find"] and len(atlas.requests) > 2


@pytest.mark.parametrize(
    ("path", "endpoint"), [("/", "http://0.0.0.0:{port}/a2a"), (CARD, "http://localhost:{port}/a2a"), ("/a2a", "/a2a")]
)
async def test_addresses_as_people_and_servers_give_them(inside, path, endpoint):
    with Atlas(endpoint=endpoint, token=TOKEN).served() as atlas:
        async with asking(inside, atlas.url + path) as ask:
            assert await ask("say hello") == ("ok", "hello")


@pytest.mark.parametrize("by", ["card", "redirect"])
async def test_the_key_goes_only_to_the_configured_origin(inside, by):
    with Atlas().served() as other, Atlas(endpoint=other.url + "/a2a").served() as atlas:
        if by == "redirect":
            atlas.answers[CARD] = RedirectResponse(other.url + CARD)
        async with asking(inside, atlas.url) as ask:
            assert await ask("say hello") == ("ok", "hello")
            other.token = TOKEN
            assert f"The key goes only to {atlas.url}" in (await ask("say hello"))[1]
    assert {key for _, key in other.requests} == {""} and {key for _, key in atlas.requests} == {f"Bearer {TOKEN}"}


async def test_the_key_goes_in_the_header_that_the_card_names_and_follows_no_redirect(inside):
    atlas, other = Atlas(token=TOKEN), Atlas()
    atlas.key_header = other.key_header = "X-API-Key"
    with atlas.served(), other.served():
        async with asking(inside, atlas.url) as ask:
            assert await ask("say hello") == ("ok", "hello")
            atlas.answers["/a2a"] = RedirectResponse(other.url + "/a2a")
            assert await ask("say moved") == ("ok", "moved")
    assert other.requests == [("/a2a", "")]


@pytest.mark.parametrize("answer", [Response(status_code=403), HTMLResponse("<p>Welcome")], ids=["refusal", "page"])
async def test_what_answers_below_the_endpoint_does_not_hide_the_card_at_the_root(inside, answer):
    with Atlas().served() as atlas:
        atlas.answers["/a2a" + CARD] = answer
        async with asking(inside, atlas.url + "/a2a") as ask:
            assert await ask("say hello") == ("ok", "hello")


def gzipped(body):
    return Response(gzip.compress(body, 1), headers={"content-encoding": "gzip"})


async def test_faults_are_named_and_not_remembered(inside):
    with Atlas(token=TOKEN).served() as atlas:
        for key, words in (("wrong-token-1234", "401 Unauthorized. Check ATLAS_TOKEN"), ("", "ATLAS_TOKEN is not set")):
            async with asking(inside, atlas.url, key) as ask:
                assert words in (await ask("find"))[1]
        async with asking(inside, atlas.url) as ask:
            for path, answer, words in [
                (CARD, Response(status_code=404), f"no agent card at {atlas.url}{CARD}"),
                (CARD, HTMLResponse("<p>Welcome"), "is not an agent card"),
                (CARD, Response('{"supportedInterfaces": [{"protocolBinding": "GRPC"}]}'), "offers GRPC"),
                (CARD, gzipped(b'{"supportedInterfaces": [{"protocolBinding": "GRPC"}]}'), "offers GRPC"),
                (CARD, gzipped(b" " * 65_000_000), "over the limit of 64 MB"),
                (
                    "/a2a",
                    Response(b"plain", headers={"content-encoding": "gzip"}, media_type="application/json"),
                    "compression is broken",
                ),
                ("/a2a", Response(status_code=502), "HTTP 502"),
                ("/a2a", HTMLResponse("<p>Welcome"), "could not be asked"),
            ]:
                atlas.answers = {path: answer}
                status, said = await ask("find")
                assert status == "error" and words in said
            atlas.answers = {}
            assert (await ask("find"))[0] == "ok"


async def test_nobody_there(inside):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with asking(inside, f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}") as ask:
            status, said = await ask("find")
    assert status == "error" and "the connection to http://127.0.0.1:" in said and "hunter2" not in said


async def test_a_url_that_is_not_set(inside):
    with pytest.raises(SetupError, match="'atlas' comes from ATLAS_URL, which is not set"):
        async with asking(inside, "env:ATLAS_URL"):
            pass
