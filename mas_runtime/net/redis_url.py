"""Redis URLs, as the tool cache, the memory store and the server all read them."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import urlsplit


def redis_pool(pool_class: Any, url: str, **options: Any) -> Any:
    """A redis-py connection pool of the given class, synchronous or not. Nothing connects yet.

    Raises ValueError for text that is not a Redis URL, or that has an option which redis-py does not know.
    """
    from redis import RedisError

    # A URL shared with other programs may ask for replies in another form, and would override our own options.
    url = re.sub(r"(?<=[?&])(decode_responses|protocol)=[^&]*", "", url)
    try:
        pool = pool_class.from_url(url, protocol=2, **options)
        pool.connection_class(**pool.connection_kwargs)  # Otherwise an unknown option fails only the first command.
    except (ValueError, TypeError, RedisError):
        raise ValueError("not a Redis URL") from None  # The original error may quote the password.
    return pool


def redis_location(url: str) -> str:
    """The URL for messages: without its user, password and options."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
