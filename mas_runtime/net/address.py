"""Where a request goes: its URL, and the proxy and the certificates that the environment names."""

from __future__ import annotations

import base64
import ipaddress
import os
import ssl
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from mas_runtime.core.errors import SetupError

_PORTS = {"http": 80, "https": 443}
_URL_PUNCTUATION = "%/:=&?~+!$,;'@()*[]"


class Url(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str
    query: str
    basic_auth: str | None
    """The URL's user and password, as the value of an authorization header."""

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(f":{_PORTS[self.scheme]}")

    @property
    def target(self) -> str:
        return (self.path or "/") + (f"?{self.query}" if self.query else "")

    def __str__(self) -> str:
        """Without the password and the query, which may be secret."""
        return f"{self.scheme}://{self.authority}{self.path}"


def parse_url(text: str) -> Url | None:
    """None unless `text` is an http or https URL."""
    try:
        parts = urlsplit(text.strip())
        host, port = parts.hostname or "", parts.port
        host = host if host.isascii() else host.encode("idna").decode()
        path, query = quote(parts.path, _URL_PUNCTUATION), quote(parts.query, _URL_PUNCTUATION)
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()
    except ValueError:
        return None
    labels = host.removesuffix(".").split(".")
    if parts.scheme not in _PORTS or " " in host or not all(0 < len(x) < 64 and x.isprintable() for x in labels):
        return None
    basic_auth = None if login == b":" else "Basic " + base64.b64encode(login).decode()
    return Url(parts.scheme, host, port or _PORTS[parts.scheme], path, query, basic_auth)


def proxy_for(url: Url, env: Mapping[str, str]) -> Url | None:
    names = (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    name = next((name for name in names if env.get(name, "").strip()), None)
    exceptions = (env.get("no_proxy") or env.get("NO_PROXY") or "").lower().replace(",", " ").split()
    if name is None or any(_covers(entry, url) for entry in exceptions):
        return None
    value = env[name].strip()
    proxy = parse_url(value if "://" in value else f"http://{value}")
    if proxy is None:
        raise SetupError(f"{name} is not an http:// or https:// proxy. Correct it, or add {url.host} to NO_PROXY.")
    return proxy


def _covers(entry: str, url: Url) -> bool:
    """Whether an entry of NO_PROXY (a domain, a host and port, a network or `*`) covers the URL."""
    try:
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        suffix = "." + entry.lstrip("*.")
        return entry == "*" or f".{url.host}".endswith(suffix) or f".{url.host_and_port}".endswith(suffix)


def tls_context(env: Mapping[str, str]) -> ssl.SSLContext:
    file_variable = next((n for n in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE") if env.get(n)), None)
    file, folder = env[file_variable] if file_variable else None, env.get("SSL_CERT_DIR") or None
    if file and os.path.isdir(file):
        file, folder = None, file
    try:
        return _tls_context(file, folder)
    except OSError as error:
        raise SetupError(
            f"cannot read certificates from {file or folder}, which {file_variable or 'SSL_CERT_DIR'} names: "
            f"{error.strerror}. Point it at a PEM file, or unset it."
        ) from error


@cache
def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=file, capath=folder)
    if not (file or folder or context.cert_store_stats()["x509_ca"]):
        # Some builds of Python, such as python.org's for macOS, come with no certificates.
        import certifi

        context.load_verify_locations(certifi.where())
    return context
