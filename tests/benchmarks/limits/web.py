"""`web_search` and `scrape_webpage`."""

import gzip
import json
import shlex

from tests.benchmarks.limits.caps import case, lasting
from tests.benchmarks.limits.parts import OPEN_HEAD, endless, silent, told
from tests.llm.loopback import Server
from tests.support.programs import need
from tests.support.web import Site, data, page, redirect, value_of


def searching(p, url, **params):
    entry = {"name": "web_search", "params": {"provider": "searxng", **params}}
    p.agent(f"tools: [{json.dumps(entry)}]\nmax_tool_output_words: 100000")
    p.env["SEARXNG_URL"] = url


def scraping(p, **params):
    entry = {"name": "scrape_webpage", "timeout_seconds": 150, "params": {"allow_private": True, **params}}
    p.agent(f"tools: [{json.dumps(entry)}]\nmax_tool_output_words: 100000")


@case
def search_reply(p):
    with Site({"/search": page(" " * 50_000_000)}) as site:
        searching(p, site.url)
        told(p, "web_search", {"query": "a" * 1_000_000}, "8 MB")
        assert len(site.requests[0].query["q"]) == 400


@case
def search_results(p):
    with Site() as site:
        results = [{"url": f"{site.url}/{n}", "title": "t" * 5000, "content": "c" * 5000} for n in range(500)]
        site.routes["/search"] = data({"results": [{"url": f"{site.url}/".ljust(2001, "u")}, *results]})
        searching(p, site.url, num_results=20)
        found = value_of(told(p, "web_search", {"query": "a"}, "results"))["results"]
        assert [(len(each["title"]), len(each["snippet"])) for each in found] == [(300, 1500)] * 20
        searching(p, site.url, num_results=21)
        told(p, "web_search", {"query": "a"}, "to 20")


@case
def search_retries(p):
    with Site({"/search": data({}, 503, retry_after="0")}) as site:
        searching(p, site.url)
        told(p, "web_search", {"query": "a"}, "HTTP 503")
        assert len(site.requests) == 4


@case(waits=15)
def search_service_time(p):
    with silent() as url, Site({"/search": data({"results": []})}) as site, lasting(15):
        searching(p, site.url, provider=["tavily", "searxng"])
        p.env |= {"TAVILY_BASE_URL": url, "TAVILY_API_KEY": "dummy-key-12345678"}
        assert value_of(told(p, "web_search", {"query": "a"}, "within 15 seconds"))["provider"] == "searxng"


@case(waits=60)
def search_time(p):
    with silent() as url, lasting(60):
        searching(p, url, provider_timeout=600)
        told(p, "web_search", {"query": "a"}, "timed out")


@case
def web_page(p):
    scraping(p)
    packed = gzip.compress(b" " * 100_000_000, 1)
    with Site({"/big": page(packed, content_encoding="gzip"), "/round": redirect("/round")}) as site:
        told(p, "scrape_webpage", {"url": site.url + "/big"}, "10,000,000 bytes")
        told(p, "scrape_webpage", {"url": site.url + "/round"}, "10 times")
        scraping(p, max_bytes=100_000_001)
        told(p, "scrape_webpage", {"url": site.url + "/big"}, "max_bytes")
        assert len(site.requests) == 1 + 11
        site.routes["/links"] = page("".join(f'<p><a href="/{n}">Link {n}</a></p>' for n in range(5000)))
        scraping(p, extract_links=True)
        assert len(value_of(told(p, "scrape_webpage", {"url": site.url + "/links"}, "links"))["links"]) == 50


@case
def page_head(p):
    scraping(p)
    with Server(endless(OPEN_HEAD, b"X-Many: a\r\n")) as server:
        told(p, "scrape_webpage", {"url": server.url}, "64 KB")


@case(cpu=60)
def browser_requests(p):
    script = """
        const asked = Array.from({length: 300}, (_, n) => fetch("/data?n=" + n));
        Promise.allSettled(asked).then(() => { document.body.innerText = "All settled."; });
    """
    # Chromium maps gigabytes that it never touches, so the cap on memory holds for the runtime alone.
    p.write("browser", f'#!/bin/sh\nulimit -S -d "$(ulimit -H -d)"\nexec {shlex.quote(need("chromium"))} "$@"\n')
    (browser := p.root / "browser").chmod(0o755)
    p.env["MAS_BROWSER"] = str(browser)
    scraping(p, browser=True, browser_wait=120)
    with Site({"/": page(f"<html><body><script>{script}</script></body></html>"), "/data": data(1)}) as site:
        told(p, "scrape_webpage", {"url": site.url}, "All settled.")
        assert len(site.requests) == 200, len(site.requests)


@case(cpu=60)
def page_elements(p):
    scraping(p)
    with Site({"/": page("<html><body>" + "<p>a</p>" * 1_200_000)}) as site:
        told(p, "scrape_webpage", {"url": site.url}, "first 100,000 elements")
