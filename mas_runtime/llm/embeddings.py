"""Embeds texts at a provider, shrinking the batch until the provider accepts it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from mas_runtime.llm.failures import AttemptError, from_payload
from mas_runtime.llm.reply_size import ReplyTooLargeError
from mas_runtime.llm.retries import CallInfo, with_retries

# Cohere's limit. Servers with a lower one, or with one on a batch's tokens, say so by refusing.
_FIRST_BATCH = 96
_SHORTEST_CUT = 200
_Send = Callable[[list[str]], Awaitable[Any]]


async def embed_all(send: _Send, texts: Sequence[str], call_info: CallInfo, max_retries: int) -> list[list[float]]:
    """Returns a vector for each text, in order. `send` makes one request for a batch."""
    vectors: list[list[float]] = []
    size = _FIRST_BATCH
    while batch := [text or " " for text in texts[len(vectors) : len(vectors) + size]]:  # OpenAI refuses "".
        made = await with_retries(partial(_embed_some, send, batch), call_info, max_retries, lambda *_: None)
        vectors, size = vectors + made, len(made)
    return vectors


async def _embed_some(send: _Send, texts: list[str]) -> list[list[float]]:
    """Embeds as many of the leading texts as the server accepts at once. A text that is too long is truncated."""
    while True:
        try:
            return _vectors_in(await send(texts), len(texts))
        except AttemptError as failure:
            # Servers word their batch limits differently, so any refusal of the request may mean one.
            refused = failure.overflow or failure.status in (400, 422)
            if len(texts) > 1 and (refused or isinstance(failure, ReplyTooLargeError)):
                texts = texts[: len(texts) // 2]
            elif failure.overflow and len(texts[0]) > _SHORTEST_CUT:
                texts = [texts[0][: len(texts[0]) // 2]]
            else:
                raise


def _vectors_in(payload: Any, count: int) -> list[list[float]]:
    if not isinstance(payload, dict) or payload.get("error"):
        raise from_payload(payload)
    try:
        rows = sorted(payload["data"], key=lambda row: row.get("index") or 0)
        vectors = [[float(number) for number in row["embedding"]] for row in rows]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise AttemptError("the reply holds no embeddings") from error
    if len(vectors) != count or not all(vectors) or len(set(map(len, vectors))) > 1:
        raise AttemptError(f"the reply does not hold one embedding of one size for each of the {count} texts")
    return vectors
