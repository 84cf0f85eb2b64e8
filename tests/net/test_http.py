"""The HTTP client: the ways in which servers frame a reply, compression, forks and event loops."""

import asyncio
import gzip
import multiprocessing
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from mas_runtime.net.address import parse_url
from mas_runtime.net.client import HttpClient, HttpError
from tests.llm.loopback import CLOSE, Server, http

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


def fetch(server, times=1, method="GET", headers=()):
    async def ask():
        client, replies = HttpClient({}), []
        try:
            for _ in range(times):
                with await client.request(method, parse_url(server.url), list(headers)) as response:
                    replies.append((response.status, response.headers, await response.body()))
        finally:
            await client.aclose()
        return replies

    return asyncio.run(asyncio.wait_for(ask(), 30))


def byte_by_byte(data):
    return [data[at : at + 1] for at in range(len(data))]


@pytest.mark.parametrize("pieces", [lambda data: [data], byte_by_byte], ids=["whole", "bytes"])
@pytest.mark.parametrize(
    "reply",
    [
        SIZED,
        CHUNKED + b"2\r\nhe\r\n3;note=1\r\nllo\r\n0\r\n\r\n",
        CHUNKED + b"5 \r\nhello\r\n0\r\nX-Trailer: 1\r\n\r\n",
        OK + b"Content-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n" + SIZED,
        b"HTTP/1.1 200\nContent-Length: 5\n\nhello",
        OK + b"X-Empty:\r\nX-Folded: a\r\n b\r\nX-Latin: \xe9\r\ncontent-length:5\r\n\r\nhello",
        OK + b"Upgrade: h2c\r\nConnection: Upgrade\r\nContent-Length: 5\r\n\r\nhello",
    ],
)
def test_a_framed_reply_is_read_and_its_connection_used_again(reply, pieces):
    with Server(pieces(reply), pieces(reply)) as server:
        replies = fetch(server, 2)
    assert [(status, body) for status, _, body in replies] == [(200, b"hello")] * 2
    assert not {"link", "x-trailer"} & replies[0][1].keys() and server.connections == 1


@pytest.mark.parametrize(
    "script",
    [
        [OK + b"\r\nhello", CLOSE],
        [b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello"],
        [OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello"],
        [SIZED + OK + b"Content-Length: 5\r\n\r\nwrong"],
        [SIZED + b"stray"],
    ],
)
def test_a_connection_in_doubt_is_not_used_again(script):
    with Server(script, script) as server:
        assert [body for *_, body in fetch(server, 2)] == [b"hello"] * 2
    assert server.connections == 2


@pytest.mark.parametrize(
    ("method", "reply"), [("HEAD", OK + b"Content-Length: 5\r\n\r\n"), ("GET", b"HTTP/1.1 204 No Content\r\n\r\n")]
)
def test_a_reply_without_a_body_is_not_waited_for(method, reply):
    with Server(reply) as server:
        assert fetch(server, method=method)[0][2] == b""


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ([CLOSE], "without a reply"),
        ([SIZED[:20], CLOSE], "before the reply was whole"),
        ([SIZED[:-1], CLOSE], "before the reply was whole"),
        ([CHUNKED + b"5\r\nhello\r\n", CLOSE], "before the reply was whole"),
        ([b"SSH-2.0-OpenSSH\r\n"], "not HTTP"),
        ([CHUNKED + b"nonsense\r\n"], "not HTTP"),
        ([b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"], "not HTTP"),
        ([OK + b"X-Long: " + b"x" * 66_000 + b"\r\nContent-Length: 0\r\n\r\n"], "limit of 64 KB"),
        ([OK + b"X-Endless: " + b"x" * 110_000], "limit of 64 KB"),
        ([b"HTTP/1.1 102 Processing\r\n\r\n" * 4000], "limit of 64 KB"),
        ([CHUNKED + b"5\r\nhello\r\n0\r\nX-Long: " + b"x" * 100_000], "limit of 64 KB"),
    ],
)
def test_a_broken_reply_is_named(script, cause):
    with Server(script) as server, pytest.raises(HttpError, match=cause):
        fetch(server)


def test_a_line_break_cannot_add_a_header():
    with Server(SIZED) as server, pytest.raises(HttpError, match="line break"):
        fetch(server, headers=[("X-A", "a\r\nX-B: b")])
    assert server.requests == []


@pytest.mark.parametrize("length", [b"Content-Length: 60000\r\n", b""])
def test_a_reply_over_tls_is_whole_when_the_close_comes_with_it(tmp_path, length):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def ask(server):
        client = HttpClient({"SSL_CERT_FILE": str(tmp_path / "ca.pem")})
        asking = asyncio.create_task(client.request("GET", parse_url(server.url), []))
        while not server.requests:
            await asyncio.sleep(0)
        server.hung_up.wait(5)  # Holds the loop, as other turns would.
        with await asking as response:
            return await response.body()

    with Server([OK + length + b"\r\n" + b"x" * 60_000, CLOSE], tls=context) as server:
        assert len(asyncio.run(asyncio.wait_for(ask(server), 30))) == 60_000


async def get(client, url, **options):
    async with asyncio.timeout(30):
        with await client.request("GET", parse_url(url), [], **options) as response:
            return await response.body()


def test_the_size_limit_counts_decompressed_bytes():
    client = HttpClient({}, max_reply_bytes=1 << 20)
    fits, too_large = (http(gzip.compress(b"x" * size), content_encoding="gzip") for size in (1 << 20, (1 << 20) + 1))
    with Server(fits, too_large) as server:
        assert asyncio.run(get(client, server.url)) == b"x" * (1 << 20)
        with pytest.raises(HttpError, match="limit of 1 MB"):
            asyncio.run(get(client, server.url))
    asyncio.run(client.aclose())


def test_one_client_serves_several_event_loops():
    client = HttpClient({})
    with Server(*[SIZED] * 8) as server, ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: asyncio.run(get(client, server.url)), range(8))) == [b"hello"] * 8
    asyncio.run(client.aclose())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_makes_requests_and_leaves_the_parent_its_connection():
    def in_child():
        with asyncio.Runner() as own:
            assert own.run(get(client, url)) == b"hello"
            own.run(client.aclose())

    client = HttpClient({})
    with Server(SIZED, SIZED, SIZED) as server, asyncio.Runner() as runner:
        url = server.url.replace("127.0.0.1", "localhost")
        assert runner.run(get(client, url)) == b"hello"
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        child.join()
        assert child.exitcode == 0 and runner.run(get(client, url)) == b"hello"
        runner.run(client.aclose())
    assert server.connections == 2


def test_a_request_that_must_not_repeat_is_not_resent():
    client = HttpClient({})
    with Server(SIZED, CLOSE, SIZED) as server, asyncio.Runner() as runner:
        runner.run(get(client, server.url))
        with pytest.raises(HttpError, match="without a reply"):
            runner.run(get(client, server.url, resend=False))
        runner.run(client.aclose())
    assert len(server.requests) == 2


def test_only_the_given_environment_chooses_the_proxy(monkeypatch):
    with Server(SIZED) as server, Server(SIZED) as proxy:
        monkeypatch.setenv("http_proxy", proxy.address)
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.delenv("NO_PROXY", raising=False)
        fetch(server)
        assert (len(server.requests), len(proxy.requests)) == (1, 0)
        monkeypatch.setenv("no_proxy", "*")
        client = HttpClient({"http_proxy": proxy.address})
        asyncio.run(get(client, server.url))
        asyncio.run(client.aclose())
        assert (len(server.requests), len(proxy.requests)) == (1, 1)


def test_only_the_given_headers_are_sent():
    with Server(SIZED) as server:
        fetch(server, method="POST", headers=[("X-Empty", ""), ("X-A", "a")])
    expected = {"host": server.address, "accept-encoding": "identity", "content-length": "0", "x-empty": "", "x-a": "a"}
    assert server.requests[0].headers == expected


def test_requests_are_sent_while_more_keep_coming():
    async def burst(server):
        client, url = HttpClient({}), parse_url(server.url)

        async def ask():
            with await client.request("GET", url, []) as response:
                return await response.body()

        asked = []
        while len(asked) < 150 and not (asked and asked[0].done()):  # One more in each round of the event loop.
            asked.append(asyncio.create_task(ask()))
            await asyncio.sleep(0)
            time.sleep(0.02)
        await asyncio.gather(*asked)
        await client.aclose()
        return len(asked)

    with Server(*[SIZED] * 150) as server:
        assert asyncio.run(burst(server)) < 150
