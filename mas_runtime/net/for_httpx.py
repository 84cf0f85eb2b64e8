"""Our proxy, certificate and size rules, for the SDKs that bring httpx or httpx2."""

from __future__ import annotations

import zlib
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from typing import Any

from mas_runtime.net.address import Url, proxy_for, tls_context

_PIECE = 1 << 20


def network_options(url: Url, env: Mapping[str, str], proxy_class: Callable[..., object]) -> dict[str, Any]:
    """Arguments for a client, which by itself would miss the settings of `.env` files."""
    proxy = proxy_for(url, env)
    login = {"proxy-authorization": proxy.basic_auth} if proxy and proxy.basic_auth else None
    through = proxy_class(str(proxy), headers=login) if proxy else None
    return {"proxy": through, "verify": tls_context(env), "trust_env": False}


async def inflated(body: AsyncIterable[bytes], coding: str, fault: Callable[[str], Exception]) -> AsyncIterator[bytes]:
    """In pieces of bounded size. httpx inflates each chunk whole, before anyone can count it."""
    coding = coding.strip().lower()
    if coding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise fault("its reply is compressed in a way that was not asked for")
    inflater = None if coding in ("", "identity") else zlib.decompressobj(32 + zlib.MAX_WBITS)
    async for chunk in body:
        if inflater is None:
            yield chunk
            continue
        try:
            piece = inflater.decompress(chunk, _PIECE)
            while piece:
                yield piece
                piece = b"" if inflater.eof else inflater.decompress(inflater.unconsumed_tail, _PIECE)
        except zlib.error as error:
            raise fault("its reply's compression is broken") from error
