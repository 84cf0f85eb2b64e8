"""Parsed URLs, and the proxy and certificate settings that the environment gives for them."""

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
    """An http or https URL, with its host in ASCII and its path and query percent-encoded."""

    scheme: str
    host: str
    port: int
    path: str
    query: str
    basic_auth: str | None
    """The URL's user and password, as the value of an authorization header."""

    @property
    def origin(self) -> tuple[str, str, int]:
        return self.scheme, self.host, self.port

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(f":{_PORTS[self.scheme]}")

    @property
    def target(self) -> str:
        return (self.path or "/") + (f"?{self.query}" if self.query else "")

    @property
    def with_query(self) -> str:
        """The URL to request: with its query, but without its user and password."""
        return f"{self.scheme}://{self.authority}{self.target}"

    def __str__(self) -> str:
        """The URL for messages: without the password and the query, which may be secret."""
        return f"{self.scheme}://{self.authority}{self.path}"


def parse_url(text: str) -> Url | None:
    """Parses an http or https URL. Returns None for anything else."""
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
    """The proxy that `env` sets for the URL, or None if it is to be reached directly."""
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


def ca_locations(env: Mapping[str, str]) -> tuple[str | None, str | None]:
    """The PEM file and the folder of the certificate authorities to trust: those that `env` names, or the system's."""
    variable = _ca_file_variable(env)
    file, folder = env[variable] if variable else None, env.get("SSL_CERT_DIR") or None
    if file and os.path.isdir(file):
        return None, file
    if file and not os.access(file, os.R_OK):
        raise unreadable_certificates(env, "Permission denied" if os.path.exists(file) else "No such file or directory")
    if file or folder:
        return file, folder
    system = ssl.get_default_verify_paths()
    if system.cafile:
        return system.cafile, None  # With a folder too, libcurl would parse the file again for each connection.
    # Some builds of Python, such as python.org's for macOS, come with no certificates.
    import certifi

    return certifi.where(), system.capath


def tls_context(env: Mapping[str, str]) -> ssl.SSLContext:
    """A context that trusts `ca_locations(env)`, for libraries that make their own connections."""
    try:
        return _tls_context(*ca_locations(env))
    except OSError as error:
        raise unreadable_certificates(env, str(error.strerror)) from error


def unreadable_certificates(env: Mapping[str, str], cause: str) -> SetupError:
    variable = _ca_file_variable(env) or "SSL_CERT_DIR"
    source = f"{env[variable]}, which {variable} names" if env.get(variable) else "the system's store"
    return SetupError(f"cannot read certificates from {source}: {cause}. Point it at a PEM file, or unset it.")


def _ca_file_variable(env: Mapping[str, str]) -> str | None:
    return next((name for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE") if env.get(name)), None)


@cache
def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=file, capath=folder)
