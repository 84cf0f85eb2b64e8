import gzip
import socket

import pytest

from tests.support.programs import need
from tests.support.web import HANG, page, pdf, redirect, use, value_of

STORY = "The harbour at Falmouth is among the deepest in the world, and its tides run to five metres at springs."
ARTICLE = f"""<!doctype html><html><head><title>Tides &amp; harbours</title><style>p {{color: red}}</style></head><body>
<nav><a href="/home">Home</a> <a href="/shop">Visit our shop</a></nav>
<article><h1>Tides</h1><p>{STORY}</p>
<p>Pilots read <a href="tables#may">the tide tables</a> before every passage, since the bar dries at low water, and a
ship that misses the flood must wait outside for the next one. <a href="javascript:go()">Go</a></p>
<table><tr><th>Port</th><th>Range</th></tr><tr><td>Newlyn</td><td>4.8 m</td></tr></table>
<p hidden>Unseen words.</p></article><script>var tracking = 1</script><footer>Cookie settings</footer></body></html>"""


def scrape(p, site, *paths, entry=None, **params):
    tool = {"name": "scrape_webpage", "params": {"allow_private": [site.host], **params}, **(entry or {})}
    return use(p, tool, *[{"url": site.url + path} for path in paths])


def test_the_main_text_is_kept_and_cited_under_its_final_url(inside, site):
    site.routes |= {"/old": redirect("/sea/tides?y=1"), "/sea/tides": page(ARTICLE)}
    [result] = scrape(inside, site, "/old")
    got = value_of(result)
    assert STORY in got["text"] and "4.8 m" in got["text"] and "links" not in got
    assert [junk for junk in ("shop", "Cookie", "tracking", "color", "Unseen") if junk in got["text"]] == []
    assert result.endswith(f"[1] Tides & harbours {site.url}/sea/tides?y=1")


def test_links_are_absolute_and_those_of_the_text_come_first(inside, site):
    site.routes["/sea/tides"] = page(ARTICLE)
    links = value_of(scrape(inside, site, "/sea/tides", extract_links=True)[0])["links"]
    assert links[0] == {"text": "the tide tables", "url": f"{site.url}/sea/tables"}
    assert [link["url"] for link in links[1:]] == [f"{site.url}/home", f"{site.url}/shop"]


def test_pages_as_servers_really_send_them(inside, site):
    replies = {
        "Привет": page("<html><body><p>Привет</p></body></html>".encode("koi8-r"), "text/html; charset=KOI8-R"),
        "東京の天気": page('<html><meta charset="shift_jis"><p>東京の天気</p></html>'.encode("shift_jis")),
        "5 € — café": page("<p>5 € — café</p>".encode("cp1252"), "text/html; charset=iso-8859-1"),
        "déjà vu": page("<p>déjà vu</p>", "text/html; charset=iso-8859-1"),
        "odd label": page("<p>odd label</p>", "text/html; charset=nonsense"),
        "packed": page(gzip.compress(b"<p>packed</p>"), content_encoding="gzip"),
        "no length": page("<p>no length</p>", content_length=""),
        "no type": page("<html><body><p>no type</p></body></html>", ""),
        "strict": page(
            '<?xml version="1.0" encoding="UTF-8"?><html><body><p>strict</p></body></html>', "application/xhtml+xml"
        ),
        "late": page(f"<!-- {'x' * 99} --><html><body><p>late</p></body></html>"),
        "bare words": page("bare words"),
        "a <b> c": page("a <b> c\r\n", "text/plain"),
        '{"n": 1}': page('{"n": 1}', "application/json"),
        "[page 1]\nHigh water": page(pdf("High water"), "application/octet-stream"),
    }
    site.routes |= {f"/{n}": reply for n, reply in enumerate(replies.values())}
    assert [value_of(result)["text"] for result in scrape(inside, site, *site.routes)] == list(replies)


def test_failures_say_why(inside, site):
    replies = {
        "HTTP 503 (Service Unavailable)": page(ARTICLE, status=503),
        "redirects more than 10 times": redirect("?again"),
        "(image/png) is not text": page(b"\x89PNG", "image/png"),
        "(application/zip) is not text": page(b"PK\3\4\0\0\xff\0\0", "application/zip"),
        "has no text": page(""),
        "params.browser": page("<html><body><div id=app></div><script>go()</script></body></html>"),
        "larger than the limit of 5,000 bytes": page("x" * 5001, "text/plain"),
        "the limit of 5,000 bytes": page(gzip.compress(b"x" * 3_000_000), content_encoding="gzip"),
        "compression is broken": page("plain", content_encoding="gzip"),
        "broke before the reply was whole": page("half", content_length="100"),
    }
    site.routes |= {f"/{n}": reply for n, reply in enumerate(replies.values())}
    results = scrape(inside, site, *site.routes, max_bytes=5000)
    assert [(why, result) for why, result in zip(replies, results, strict=True) if why not in result] == []
    assert {event["status"] for event in inside.events("tool_call_end")} == {"error"}


def test_a_server_that_hangs_is_given_up(inside, site):
    site.routes["/"] = HANG
    assert "timed out after 0.3 seconds" in scrape(inside, site, "/", entry={"timeout_seconds": 0.3})[0]


def test_a_password_stays_with_its_host_and_out_of_the_citation(inside, site, other):
    site.routes |= {"/a": redirect("/b"), "/b": redirect(f"{other.url}/caf\xc3\xa9")}
    other.routes["/caf%C3%A9"] = page("open", "text/plain")
    tool = {"name": "scrape_webpage", "params": {"allow_private": True}}
    [result] = use(inside, tool, {"url": f"http://me:marzipan@{site.host}/a"})
    assert ["authorization" in each.headers for each in site.requests + other.requests] == [True, True, False]
    assert value_of(result)["text"] == "open" and "marzipan" not in result


@pytest.fixture
def chromium(inside, monkeypatch):
    monkeypatch.setenv("MAS_BROWSER", need("chromium"))


IN_BROWSER = {"entry": {"timeout_seconds": 120}, "browser": True, "browser_wait": 60}


def test_the_browser_runs_scripts(inside, site, chromium):
    script = "fetch('api', {method: 'POST', body: 'q'}).then(r => r.json()).then(d => app.innerText = d.story)"
    site.routes |= {
        "/": page("<script>location = '/moved'</script>"),
        "/moved": redirect("/app/"),
        "/app/": page("<title>App</title><p id=app></p><script src=/old.js></script>", set_cookie="seat=7"),
        "/old.js": redirect("/app.js"),
        "/app.js": page(script, "text/javascript"),
        "/app/api": page(f'{{"story": "{STORY}"}}', "application/json"),
    }
    got = value_of(scrape(inside, site, "/", **IN_BROWSER)[0])
    assert got == {"url": f"{site.url}/app/", "title": "App", "text": STORY}
    [post] = [each for each in site.requests if each.method == "POST"]
    assert (post.body, post.headers["cookie"]) == (b"q", "seat=7")


def test_nothing_in_a_page_gets_past_the_guard(inside, site, other, chromium):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        to, ice = other.url, f"['stun:127.0.0.1:{udp.getsockname()[1]}', 'turn:{other.host}?transport=tcp']"
        busy = f"""<html><head><link rel=preconnect href={to}><link rel=prefetch href={to}/a>
            <link rel=stylesheet href={to}/b><script type=speculationrules>{{"prefetch": [{{"urls": ["{to}/c"]}}]}}</script>
            </head><body><p id=app></p><img src={to}/d><iframe src={to}/e></iframe><iframe src=/bounce></iframe>
            <iframe src="file://{inside.root}/agent.yaml"></iframe><script src=/bounce></script><script>
            navigator.sendBeacon('{to}/f'); new EventSource('{to}/g'); new Worker('/worker.js'); open('{to}/h')
            const peer = new RTCPeerConnection({{iceServers: [{{urls: {ice}, username: 'u', credential: 'c'}}]}})
            peer.createDataChannel('x'); peer.setLocalDescription()
            const socket = new Promise(done => new WebSocket('ws://{other.host}').onerror = done)
            Promise.allSettled([fetch('{to}/i'), fetch('/bounce'), socket])
                .then(all => app.innerText = all.map(each => each.status).join(' '))
            </script></body></html>"""
        site.routes |= {
            "/busy": page(busy),
            "/leaves": page(f"<script>location = '{to}/j'</script>"),
            "/bounce": redirect(f"{to}/k"),
            "/worker.js": page(f"fetch('{to}/l'); new WebSocket('ws://{other.host}')", "text/javascript"),
        }
        stayed, left = scrape(inside, site, "/busy", "/leaves", **IN_BROWSER)
        assert value_of(stayed)["text"] == "rejected rejected fulfilled" and "private or local" in left
        assert other.connections == 0
        with pytest.raises(BlockingIOError):
            udp.recv(100)


def test_a_missing_browser_is_named(inside, site, monkeypatch):
    monkeypatch.setenv("MAS_BROWSER", str(inside.root / "nowhere"))
    site.routes["/"] = page(ARTICLE)
    assert "there is no browser at" in scrape(inside, site, "/", browser=True)[0]


def test_text_that_is_only_folded_or_streamed_is_kept(inside, site):
    hidden = ('hidden="until-found"', 'hidden id="S:0"')
    site.routes |= {
        f"/{n}": page(f"<div {how}><p>{STORY}</p></div><p hidden>Decoy</p>") for n, how in enumerate(hidden)
    }
    assert [value_of(result)["text"] for result in scrape(inside, site, *site.routes)] == [STORY] * 2


def test_a_page_of_countless_elements_is_read_only_so_far(inside, site):
    site.routes["/"] = page(f"<html><body><p>{STORY}</p>{'<br>' * 100_000}<p>Unread words, after all of those.</p>")
    text = value_of(scrape(inside, site, "/")[0])["text"]
    assert "first 100,000 elements" in text and STORY in text and "Unread" not in text
