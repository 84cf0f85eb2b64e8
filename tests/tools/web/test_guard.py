"""Only loopback is ever fetched from here. The other ranges are put to the function that classifies them."""

import socket
from ipaddress import ip_address

import pytest
import trustme

from mas_runtime.tools.web.address_guard import Guard, is_public
from tests.support.web import Site, page, redirect, use

PRIVATE = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.255.254 168.63.129.16 169.254.169.254
    172.16.0.1 172.31.255.255 192.0.0.9 192.0.0.192 192.0.2.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:0:7f00:1 64:ff9b::a00:1 64:ff9b:1::1 2001::1 2001:db8::1
    2002:7f00:1:: fc00::1 fd00:ec2::254 fe80::1 fe80::1%eth0 fec0::1 ff02::1 ff0e::1
"""
PUBLIC = "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1111 ::ffff:1.1.1.1 64:ff9b::101:101"


def test_ranges():
    assert [each for each in PRIVATE.split() if is_public(ip_address(each))] == []
    assert [each for each in PUBLIC.split() if not is_public(ip_address(each))] == []


def test_an_allowed_network_admits_only_itself():
    guard = Guard(["10.1.0.0/16"])
    addresses = ("10.1.2.3", "::ffff:10.1.2.3", "10.2.0.1", "fc00::1")
    assert [guard.admits(ip_address(each)) for each in addresses] == [True, True, False, False]


def scraper(allow_private):
    return {"name": "scrape_webpage", "params": {"allow_private": allow_private}}


def test_loopback_is_refused_however_it_is_spelled(inside, site):
    hosts = ["127.0.0.1", "localhost", "LOCALHOST", "127.1", "2130706433", "0x7f000001", "0x7f.0.0.1", "0177.0.0.1"]
    hosts += ["[::ffff:127.0.0.1]", "[::ffff:7f00:1]", "１２７.０.０.１", "127。0。0。1", "name:word@127.0.0.1"]
    urls = [f"http://{host}:{site.port}/" for host in hosts] + [f" <HTTP://{site.host}> ", site.host]
    results = use(inside, "scrape_webpage", *[{"url": url} for url in urls])
    assert [url for url, result in zip(urls, results, strict=True) if "private or local" not in result] == []
    assert "allow_private" in results[0] and site.connections == 0


def test_only_http_is_fetched_even_with_the_guard_off(inside, site):
    own_file = f"file://{inside.root}/agent.yaml"
    site.routes["/"] = redirect(own_file)
    urls = [own_file, f"{inside.root}/agent.yaml", f"ftp://{site.host}/", "data:text/html,hi", "", "http://[", site.url]
    results = use(inside, scraper(True), *[{"url": url} for url in urls])
    assert all("not an http:// or https:// URL" in result for result in results) and site.connections == 1


def test_the_model_cannot_lift_the_guard(inside, site):
    [result] = use(inside, "scrape_webpage", {"url": site.url, "allow_private": True})
    assert "Invalid arguments" in result and site.connections == 0
    assert list(inside.last["tools"][0]["function"]["parameters"]["properties"]) == ["url", "extract_links"]


@pytest.mark.parametrize("setting", ["false", 1, ["http://wiki/"]])
def test_an_unclear_setting_allows_nothing(inside, site, setting):
    [result] = use(inside, scraper(setting), {"url": site.url})
    assert "params.allow_private" in result and site.connections == 0


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_each_redirect_is_checked(inside, site, other, status):
    site.routes |= {"/a": redirect("/b", status), "/b": redirect(other.url, status)}
    [result] = use(inside, scraper([site.host]), {"url": f"{site.url}/a"})
    assert f"{other.host} is a private" in result and (site.connections, other.connections) == (2, 0)


@pytest.fixture
def changing_name(monkeypatch):
    """A name server whose answer for pages.test is 127.0.0.1 once, and after that 127.0.0.2."""
    real, asked = socket.getaddrinfo, []

    def answer(host, *rest, **options):
        if host == "pages.test":
            asked.append(host)
            host = "127.0.0.1" if len(asked) == 1 else "127.0.0.2"
        return real(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", answer)
    return asked


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("proxied", [False, True])
def test_the_address_that_was_checked_is_the_one_used(inside, other, changing_name, scheme, proxied):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(inside.root / "ca.pem")
    proxy = f"{scheme}_proxy=http://me:word@{other.host}\n" if proxied else ""
    inside.write(".env", proxy)
    certificate = authority.issue_cert("pages.test") if scheme == "https" else None
    with Site({"/": page("tide tables", "text/plain")}, certificate) as site, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(inside.root / "ca.pem"))
        patch.setenv("no_proxy", "127.0.0.1")
        arguments = {"url": f"{scheme}://pages.test:{site.port}/"}
        [first] = use(inside, scraper(["127.0.0.1/32"]), arguments)
        assert "tide tables" in first and len(changing_name) == 1
        [second] = use(inside, scraper(["127.0.0.1/32"]), arguments)
    assert "private or local" in second
    assert [each.headers["host"] for each in site.requests] == [f"pages.test:{site.port}"]
    assert "proxy-authorization" not in site.requests[0].headers
    tunnels = [(each.method, each.target, each.headers["proxy-authorization"]) for each in other.requests]
    assert tunnels == ([("CONNECT", site.host, "Basic bWU6d29yZA==")] if proxied else [])


def test_a_proxy_is_no_way_round(inside, site, other):
    inside.write(".env", f"http_proxy={other.url}\nno_proxy={inside.llm.url.split('/')[2]}\n")
    other.routes["/"] = page("by proxy", "text/plain")
    assert "private or local" in use(inside, "scrape_webpage", {"url": site.url})[0] and other.connections == 0
    assert "by proxy" in use(inside, scraper(True), {"url": site.url})[0]
    assert other.requests[0].target == f"{site.url}/" and site.connections == 0


def test_an_untrusted_certificate_is_refused(inside):
    with Site({"/": page("secret")}, trustme.CA().issue_cert("127.0.0.1")) as site:
        [result] = use(inside, scraper(True), {"url": f"https://{site.host}/"})
    assert "certificate is not trusted" in result and not site.requests
