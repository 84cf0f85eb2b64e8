"""The private-address guard, which keeps a model from fetching local or internal URLs (SSRF)."""

from __future__ import annotations

import ipaddress
import re
import socket
from ipaddress import IPv4Address, IPv6Address

from mas_runtime.core.threads import in_thread
from mas_runtime.net.address import Url
from mas_runtime.tools.web.settings import bad_setting

Address = IPv4Address | IPv6Address

# Listed here because `is_global` differs between releases of Python, and misses Azure's host agent.
_NEVER_PUBLIC = tuple(
    map(
        ipaddress.ip_network,
        ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "2002::/16", "3fff::/20"),
    )
)
_IPV6_UNICAST = ipaddress.ip_network("2000::/3")
_EMBEDS_IPV4 = (ipaddress.ip_network("::ffff:0:0/96"), ipaddress.ip_network("64:ff9b::/96"))
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?")


class WebError(Exception):
    """A web tool failed. The message is written for the model to read."""


class BlockedUrlError(WebError):
    """The URL is not one that the tool may fetch."""


def is_public(address: Address) -> bool:
    address = _embedded_ipv4(address)
    if address.version == 6 and address not in _IPV6_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in each for each in _NEVER_PUBLIC)


def _embedded_ipv4(address: Address) -> Address:
    """The IPv4 address inside an IPv4-mapped or NAT64 address. Any other address is returned as it is."""
    return IPv4Address(address.packed[-4:]) if any(address in each for each in _EMBEDS_IPV4) else address


class Guard:
    """Admits public addresses, and what `allow_private` adds: all, or a list of hosts, `host:port` and networks."""

    def __init__(self, allow_private: object = False) -> None:
        self._is_off = allow_private is True
        self._hosts: set[str] = set()
        self._networks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
        if not isinstance(allow_private, bool | list):
            raise bad_setting(f"params.allow_private must be true, false or a list of hosts, not {allow_private!r}")
        for entry in allow_private if isinstance(allow_private, list) else ():
            self._allow(str(entry).strip().lower())

    def _allow(self, entry: str) -> None:
        try:
            self._networks.append(ipaddress.ip_network(entry, strict=False))
        except ValueError:
            if not _HOST_AND_PORT.fullmatch(entry):
                forms = "wiki.corp, localhost:8000 or 10.1.0.0/16"
                raise bad_setting(f"params.allow_private holds {entry!r}; write each entry like {forms}") from None
            self._hosts.add(entry)

    async def destinations(self, url: Url) -> list[str]:
        """The checked IP addresses of the URL's host, or the host itself if it is exempt. Raises WebError.

        Connect to these. A second lookup could give a different, private address (DNS rebinding).
        """
        if self._is_off or url.host_and_port in self._hosts or url.host_and_port.rpartition(":")[0] in self._hosts:
            return [url.host]
        try:
            found = await in_thread(lambda: socket.getaddrinfo(url.host, url.port, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError):
            raise WebError(f"there is no address for the host {url.host}; check its spelling") from None
        addresses = list(dict.fromkeys(ipaddress.ip_address(each[4][0]) for each in found))
        if not all(map(self.admits, addresses)):
            raise BlockedUrlError(
                f"{url.authority} is a private or local address, which this tool refuses. "
                "The agent's author can permit it with the tool's params.allow_private"
            )
        return [str(address) for address in addresses]

    def admits(self, address: Address) -> bool:
        return is_public(address) or any(_embedded_ipv4(address) in network for network in self._networks)
