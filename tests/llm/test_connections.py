"""The direct client's set-up, connections, proxies and certificates."""

import asyncio
import base64
import select
import socket
import ssl
import subprocess
import sys
import threading
import time

import pytest
import trustme

from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.llm.resolved_endpoint import resolve_target
from mas_runtime.net.address import parse_url, proxy_for
from mas_runtime.net.client import HttpClient, HttpError
from mas_runtime.spec.endpoint import Endpoint
from tests.llm.loopback import (
    CLOSE,
    KEY,
    Caller,
    Observer,
    Server,
    chunk,
    completion,
    events,
    http,
    request,
    stream,
)
from tests.support.project import REPOSITORY
from tests.support.web import Site

OK = http(completion("ok"))


@pytest.fixture
def authority(tmp_path):
    """A server's TLS settings, and the file that makes a client trust them."""
    made, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    made.issue_cert("127.0.0.1").configure_cert(context)
    made.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context, str(tmp_path / "ca.pem")


@pytest.mark.parametrize(
    "base", ["https://api.openai.com/v1", "env:UNSET", "localhost:8000", "http://", "http://a..b", "http://h:port"]
)
def test_with_no_model_to_reach_the_ways_on_are_listed(base):
    with pytest.raises(SetupError) as raised:
        resolve_target(Endpoint("test", api_base=base, api_key_env="OPENAI_API_KEY"), {})
    assert all(
        way in str(raised.value)
        for way in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "standard:embedded", "standard:ollama", "--flavour mock")
    )


@pytest.mark.parametrize("key", ["secret\r\nX-Evil: 1", "Bearer secret", "secret…"])
def test_a_key_that_cannot_be_a_header_is_refused_unseen(key):
    with (
        Server() as server,
        Caller(server.url, {"TEST_KEY": key}) as caller,
        pytest.raises(SetupError, match="TEST_KEY") as raised,
    ):
        caller.ask()
    assert "secret" not in str(raised.value) and server.requests == []


@pytest.mark.parametrize("headers", [{"X-A": "a\nb"}, {"X A": "a"}, {"Content-Length": "1"}, {"X-A": "env:UNSET"}])
def test_a_bad_header_is_refused(headers):
    with (
        Server() as server,
        Caller(server.url, headers=headers) as caller,
        pytest.raises(SetupError, match="the header"),
    ):
        caller.ask()


@pytest.mark.parametrize(("variable", "remedy"), [("MY_KEY", "set MY_KEY"), (None, "api_key_env")])
def test_with_no_key_none_is_sent_and_a_401_says_so(variable, remedy):
    with (
        Server(http("who?", 401)) as server,
        Caller(server.url, {"OPENAI_API_KEY": KEY}, api_key_env=variable) as caller,
        pytest.raises(RunError, match=remedy),
    ):
        caller.ask()
    assert "authorization" not in server.requests[0].headers


def test_a_redirect_is_not_followed():
    with (
        Server(OK) as other,
        Server(http("", 307, location=other.url)) as server,
        Caller(server.url) as caller,
        pytest.raises(RunError, match="redirects"),
    ):
        caller.ask()
    assert other.requests == []


def test_one_connection_serves_call_after_call():
    streamed = stream(chunk("ok", "stop"), "[DONE]")
    with Server(OK, streamed, http("busy", 503, retry_after=0), OK) as server, Caller(server.url + "/") as caller:
        assert [caller.answer() for _ in range(3)] == ["ok"] * 3
    assert server.connections == 1 and server.requests[0].target == "/v1/chat/completions"


@pytest.mark.parametrize("script", [[[OK, CLOSE], OK], [OK, CLOSE, OK]], ids=["while-idle", "as-it-is-reused"])
def test_a_stale_connection_is_replaced_without_a_retry(script):
    with Server(*script) as server, Caller(server.url, max_retries=0) as caller:
        assert caller.answer() == caller.answer() == "ok"
    assert server.connections == 2


def test_callers_do_not_wait_for_each_other():
    together = threading.Barrier(150)

    async def crowd(model):
        return await asyncio.gather(*(model.complete(request(), Observer()) for _ in range(150)))

    with Server(*[[lambda _: together.wait(30), OK]] * 150) as server, Caller(server.url, max_retries=0) as caller:
        assert {reply["message"]["content"] for reply in caller.runner.run(crowd(caller.model))} == {"ok"}


def test_cancelling_closes_the_connection():
    async def abandon(model, server):
        call = asyncio.create_task(model.complete(request(), Observer()))
        while not server.requests:
            await asyncio.sleep(0.01)
        call.cancel()
        return await asyncio.to_thread(server.hung_up.wait, 10)

    with Server([]) as server, Caller(server.url) as caller:
        assert caller.runner.run(abandon(caller.model, server))


def test_a_stream_may_outlast_the_time_out_while_it_keeps_coming():
    steps = [b"HTTP/1.0 200 OK\r\n\r\n"]
    for letter in "abcdefgh":
        steps += [events(chunk(letter)).encode(), lambda _: time.sleep(0.2)]
    with (
        Server([*steps, events("[DONE]").encode(), CLOSE]) as server,
        Caller(server.url, stream=True, timeout_s=1.2, max_retries=0) as caller,
    ):
        assert caller.answer() == "abcdefgh"


def test_a_reply_is_bounded():
    async def fetch(url):
        with await HttpClient({}, max_reply_bytes=1 << 20).request("GET", parse_url(url), []) as response:
            await response.body()

    with Server(http(b"x" * (2 << 20))) as server, pytest.raises(HttpError, match="limit of 1 MB"):
        asyncio.run(fetch(server.url))


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_private_authority_is_trusted_when_named(authority, variable):
    with Server(OK, OK, tls=authority[0]) as server, Caller(server.url, {variable: authority[1]}) as caller:
        assert caller.answer() == caller.answer() == "ok"
    assert server.connections == 1


def test_an_unknown_authority_or_a_missing_file_is_explained(authority):
    with Server(OK, tls=authority[0]) as server:
        with Caller(server.url) as caller, pytest.raises(RunError, match=r"not trusted.*SSL_CERT_FILE"):
            caller.ask()
        assert caller.seen.retries == []
        with (
            Caller(server.url, {"SSL_CERT_FILE": authority[1] + ".gone"}) as caller,
            pytest.raises(SetupError, match="SSL_CERT_FILE"),
        ):
            caller.ask()


def test_a_file_that_holds_no_certificate_is_explained(authority, tmp_path):
    (tmp_path / "empty.pem").write_text("not a certificate")
    with (
        Server(OK, tls=authority[0]) as server,
        Caller(server.url, {"CURL_CA_BUNDLE": str(tmp_path / "empty.pem")}) as caller,
        pytest.raises(SetupError, match="CURL_CA_BUNDLE"),
    ):
        caller.ask()


def test_a_proxy_that_speaks_tls_is_verified_like_a_server(authority):
    with Server() as server, Server(OK, tls=authority[0]) as proxy:
        env = {"http_proxy": f"https://{proxy.address}"}
        with Caller(server.url, env) as caller, pytest.raises(RunError, match="not trusted"):
            caller.ask()
        with Caller(server.url, env | {"SSL_CERT_FILE": authority[1]}) as caller:
            assert caller.answer() == "ok"


def test_a_stale_tunnel_is_replaced_without_a_retry(authority):
    with Server(OK, CLOSE, OK, tls=authority[0]) as server, Site() as proxy:
        env = {"HTTPS_PROXY": proxy.url, "SSL_CERT_FILE": authority[1]}
        with Caller(server.url, env, max_retries=0) as caller:
            assert caller.answer() == caller.answer() == "ok"
    assert [each.method for each in proxy.requests] == ["CONNECT"] * 2


def test_plain_http_goes_to_the_proxy():
    with (
        Server() as server,
        Server(OK) as proxy,
        Caller(server.url, {"http_proxy": f"ann:p%40ss@{proxy.address}"}) as caller,
    ):
        assert caller.answer() == "ok"
    sent = proxy.requests[0]
    assert sent.target == f"{server.url}/chat/completions" and server.requests == []
    assert sent.headers["proxy-authorization"] == "Basic " + base64.b64encode(b"ann:p@ss").decode()


def test_https_goes_through_a_tunnel(authority):
    def relay(near):
        with socket.create_connection(server.server_address) as far:
            while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if source is near else near).sendall(data)

    script = http("", 407), [b"HTTP/1.1 200 Connected\r\n\r\n", relay, CLOSE]
    with Server(OK, OK, tls=authority[0]) as server, Server(*script) as proxy:
        env = {"TEST_KEY": KEY, "HTTPS_PROXY": f"http://ann:pw@{proxy.address}", "SSL_CERT_FILE": authority[1]}
        with Caller(server.url, env) as caller:
            with pytest.raises(RunError, match="HTTP 407"):
                caller.ask()
            assert caller.answer() == caller.answer() == "ok"
    assert [(each.method, each.target) for each in proxy.requests] == [("CONNECT", server.address)] * 2
    assert KEY not in str(proxy.requests) and "proxy-authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("url", "no_proxy", "proxied"),
    [
        ("https://api.corp.test", "other, .corp.test", False),
        ("https://corp.test", "CORP.test", False),
        ("https://evilcorp.test", "corp.test", True),
        ("https://corp.test:8443", "corp.test:8443", False),
        ("https://corp.test", "corp.test:8443", True),
        ("http://10.1.2.3", "10.0.0.0/8", False),
        ("http://[::1]:80", "::1", False),
        ("http://11.1.2.3", "10.0.0.0/8", True),
        ("http://anything", "*", False),
    ],
)
def test_no_proxy(url, no_proxy, proxied):
    assert bool(proxy_for(parse_url(url), {"ALL_PROXY": "proxy.test:3128", "NO_PROXY": no_proxy})) == proxied


def test_a_direct_call_imports_no_heavy_library():
    code = """if True:
        import sys
        from tests.llm.loopback import Caller
        with Caller(sys.argv[1], client="auto") as caller:
            print(caller.answer(model="openai/gpt-4o"), sys.modules.keys() & {"litellm", "openai", "httpx", "aiohttp"})
    """
    with Server(OK) as server:
        done = subprocess.run([sys.executable, "-c", code, server.url], cwd=REPOSITORY, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("ok set()\n", "")
