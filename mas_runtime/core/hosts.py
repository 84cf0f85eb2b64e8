"""Tells whether a host name refers to this machine."""

from __future__ import annotations

import functools
import ipaddress


@functools.lru_cache(maxsize=64)  # The server asks at every request.
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
