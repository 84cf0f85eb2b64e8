"""The reference servers, and servers made with the official SDK, on all three transports."""

import asyncio
import contextlib
import gzip
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
import trustme
from mcp.server import MCPServer
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response, StreamingResponse

from mas_runtime.core.errors import RunError
from tests.support.asgi import serving
from tests.support.programs import need
from tests.tools.mcp.scripted import bound, until, with_registry, with_servers

pytestmark = pytest.mark.anyio
TOKEN = "shelf-token-0192837465"


async def test_the_reference_servers_on_stdio(inside):
    inside.write("files/a.txt", "naïve")
    with_registry(
        inside,
        time={"command": need("mcp-server-time"), "timeout": 90},
        files={"command": need("mcp-server-filesystem"), "args": ["files"], "timeout": 90},
        everything={"command": need("mcp-server-everything"), "args": ["stdio"], "timeout": 90},
    )
    async with bound() as agent:
        research = asyncio.create_task(agent.call("simulate-research-query", topic="tides"))
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
        assert "T21:00" in (await agent.call("convert_time", time="12:00", **zones))[1]
        assert (await agent.call("get_current_time", timezone="Nowhere"))[0] == "error"

        assert await agent.call("read_text_file", path=str(inside.root / "files/a.txt")) == ("ok", "naïve")
        assert (await agent.call("read_text_file", path=str(inside.root / "agent.yaml")))[0] == "error"
        await agent.call("write_file", path=str(inside.root / "files/b.txt"), content="new")
        assert inside.lines("files/b.txt") == ["new"]
        assert [agent.specs[name]["effect"] for name in ("read_text_file", "write_file")] == ["read", "write"]

        assert "[image, image/png" in (await agent.call("get-tiny-image"))[1]
        assert "[link demo://" in (await agent.call("get-resource-links"))[1]
        assert "humidity" in json.loads((await agent.call("get-structured-content", location="Chicago"))[1])
        seen = json.loads((await agent.call("get-env"))[1])
        assert "PATH" in seen and "OPENAI_API_KEY" not in seen
        assert "Research Report: tides" in (await research)[1]


@contextlib.contextmanager
def everything(transport):
    env = {**os.environ, "NODE_OPTIONS": f'--require "{Path(__file__).with_name("loopback.cjs")}"'}
    command = [need("mcp-server-everything"), transport]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as child:
        try:
            port = next(line.split()[1] for line in child.stdout if line.startswith("port "))
            yield f"http://127.0.0.1:{port}", child
        finally:
            child.kill()


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "/mcp"), ("sse", "/sse")])
async def test_the_reference_server_by_its_url_alone_until_it_dies(inside, transport, path):
    with everything(transport) as (url, child):
        with_servers(inside, far={"url": url + path})
        async with bound() as agent:
            assert await agent.call("echo", message="é" * 600_000) == ("ok", "Echo: " + "é" * 600_000)
            waiting = asyncio.create_task(agent.call("trigger-long-running-operation", duration=60, steps=600))
            slow = agent.tools["trigger-long-running-operation"].call({"duration": 60, "steps": 600}, None)
            whole_result = asyncio.create_task(slow)
            await agent.call("get-sum", a=1, b=2)
            child.kill()
            for status, said in (await waiting, await agent.call("echo", message="anyone?")):
                assert status == "error" and "'far'" in said
            assert (await whole_result)["no_reply"]
            assert "no_reply" not in await agent.tools["echo"].call({"message": "never sent"}, None)


class Shop:
    """Wants a bearer token. `answer` is sent once, in place of the next reply to a POST."""

    def __init__(self, transport="http", sessions=False):
        server, self.sessions = MCPServer("shop", log_level="CRITICAL"), sessions
        self.headers, self.answer, self.calls = [], None, []

        @server.tool()
        async def stock(item: str) -> str:
            self.calls.append(item)
            try:
                await asyncio.sleep(60 if item == "slow" else 0)
            except asyncio.CancelledError:
                self.calls.append("cancelled")
                raise
            return f"3 of {item}"

        self.app = server.sse_app() if transport == "sse" else server.streamable_http_app()

    async def __call__(self, scope, receive, send):
        app = self.app
        if scope["type"] == "http":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            self.headers.append(headers)
            if headers.get("authorization") != f"Bearer {TOKEN}":
                app = Response(status_code=401)
            elif self.sessions and headers.get("mcp-method") == "server/discover":
                app = Response(status_code=400)
            elif self.answer and scope["method"] == "POST":
                app, self.answer = self.answer, None
        await app(scope, receive, send)


def with_shop(p, url, transport="http", token=TOKEN):
    p.write(".env", f"SHOP_TOKEN={token}")
    headers = {"Authorization": "Bearer ${SHOP_TOKEN}", "X-Team": "env:TEAM|blue", "X-Gone": "env:UNSET"}
    with_servers(
        p, shop={"type": transport, "url": url + ("/sse" if transport == "sse" else "/mcp"), "headers": headers}
    )


@pytest.mark.parametrize(("transport", "sessions"), [("http", False), ("http", True), ("sse", False)])
async def test_headers_failures_and_cancelling(inside, transport, sessions):
    shop = Shop(transport, sessions)
    with serving(lambda _: shop) as url:
        with_shop(inside, url, transport)
        async with bound() as agent:
            assert await agent.call("stock", item="nails") == ("ok", "3 of nails")
            assert all(each["x-team"] == "blue" and "x-gone" not in each for each in shop.headers)
            assert any("mcp-session-id" in each for each in shop.headers) == sessions

            shop.answer = Response(status_code=503)
            status, said = await agent.call("stock", item="lost")
            assert status == "error" and "HTTP 503" in said

            slow = asyncio.create_task(agent.call("stock", item="slow"))
            await until(lambda: "slow" in shop.calls)
            slow.cancel()
            await until(lambda: "cancelled" in shop.calls)
            assert shop.calls == ["nails", "slow", "cancelled"]

        with_shop(inside, url, transport, token="wrong-token-1234")
        with pytest.raises(RunError, match=r"'shop' did not start: .* HTTP 401 Unauthorized. Check its headers"):
            async with bound():
                pass


@pytest.mark.parametrize("status", [404, 400])
async def test_a_forgotten_session_is_replaced_and_the_call_runs_once(inside, status):
    shop = Shop(sessions=True)
    with serving(lambda _: shop) as url:
        with_shop(inside, url)
        async with bound() as agent:
            shop.answer = Response(status_code=status)
            assert await agent.call("stock", item="nails") == ("ok", "3 of nails")
    assert shop.calls == ["nails"] and len({each.get("mcp-session-id") for each in shop.headers} - {None}) == 2


async def test_headers_do_not_follow_a_redirect_to_another_origin(inside):
    shop, other = Shop(), Shop()
    with serving(lambda _: shop) as url, serving(lambda _: other) as elsewhere:
        with_shop(inside, url)
        async with bound() as agent:
            shop.answer = RedirectResponse(elsewhere + "/mcp")
            status, said = await agent.call("stock", item="nails")
    assert status == "error" and "not followed" in said and not other.headers


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_wrong_address(inside, transport):
    with serving(lambda _: Shop(transport)) as url, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for address, words in (
            (url + "/wrong", "HTTP 404 Not Found. Check its url"),
            (nobody, "connection to .* failed"),
        ):
            with_shop(inside, address, transport)
            with pytest.raises(RunError, match=f"'shop' did not start: .*{words}"):
                async with bound():
                    pass


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
async def test_broken_text_over_http_costs_no_reply(inside, kind):
    async def answer(scope, receive, send):
        number = (await Request(scope, receive).json())["id"]
        content = b'[{"type":"text","text":"\xc3\xa9 \xe9 \\ud83d"}]'
        body = b'{"jsonrpc":"2.0","id":%d,"result":{"content":%s}}' % (number, content)
        body = body if kind == "application/json" else b"data: %s\r\n\r\n" % body
        await StreamingResponse([bytes([byte]) for byte in body], media_type=kind)(scope, receive, send)

    shop = Shop()
    with serving(lambda _: shop) as url:
        with_shop(inside, url)
        async with bound() as agent:
            shop.answer = answer
            assert await agent.call("stock", item="nails") == ("ok", "é \ufffd \ufffd")


@pytest.mark.parametrize(("megabytes", "said"), [(3, "ok"), (65, "over the limit of 64 MB")])
async def test_a_reply_is_bounded_however_it_is_compressed_and_broken_into_lines(inside, megabytes, said):
    async def answer(scope, receive, send):
        reply = {"jsonrpc": "2.0", "id": (await Request(scope, receive).json())["id"]}
        reply["result"] = {"content": [{"type": "text", "text": "ok"}]}
        body = gzip.compress((b" " * 999_999 + b"\n") * megabytes + json.dumps(reply).encode(), 1)
        await Response(body, 200, {"content-encoding": "gzip"}, "application/json")(scope, receive, send)

    shop = Shop()
    with serving(lambda _: shop) as url:
        with_shop(inside, url)
        async with bound() as agent:
            shop.answer = answer
            status, text = await agent.call("stock", item="nails")
    assert status == ("ok" if said == "ok" else "error") and said in text


async def test_certificates_and_proxies_come_from_the_environment(inside, monkeypatch):
    authority, pem = trustme.CA(), str(inside.root / "server.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(inside.root / "ca.pem")
    proxy = Shop()
    with serving(lambda _: Shop(), pem) as url, serving(lambda _: proxy) as proxy_url:
        with_shop(inside, url)
        with pytest.raises(RunError, match="certificate"):
            async with bound():
                pass
        monkeypatch.setenv("SSL_CERT_FILE", str(inside.root / "ca.pem"))
        async with bound() as agent:
            assert await agent.call("stock", item="nails") == ("ok", "3 of nails")

        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy_url.replace("://", "://me:pass@"))
        with_shop(inside, url.replace("https", "http"))
        with contextlib.suppress(RunError):
            async with bound():
                pass
    assert proxy.headers[0]["proxy-authorization"] == "Basic bWU6cGFzcw=="
    assert url.endswith(proxy.headers[0]["host"])
