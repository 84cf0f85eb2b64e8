"""Limits on the size of a model's reply, which takes tens of times its size in memory to parse, journal and show."""

from __future__ import annotations

from typing import Any

from mas_runtime.llm.failures import AttemptError

# The longest replies, of some 400,000 tokens, have under 2 MB of text.
MAX_REPLY_BYTES = 10_000_000
# A batch of 96 vectors with 4,096 numbers each has up to 13 MB.
MAX_EMBEDDINGS_BYTES = 16_000_000
_LEAST_FOR_A_VALUE = 4
_LONGEST_LABEL = 32
_PARTS = ("delta", "message")
_LABELS = ("role", "type", "format")


class ReplyTooLargeError(AttemptError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the reply is larger than the limit of {limit // 1_000_000} MB")


class StreamSizeCounter:
    """Counts the content of a stream. Raw bytes would overstate it: some 300 bytes of JSON surround each token."""

    def __init__(self) -> None:
        self._size = 0

    def count(self, chunk: Any) -> None:
        """Adds a chunk's content to the total. Raises ReplyTooLargeError past the limit."""
        waiting = [chunk]
        if isinstance(chunk, dict) and isinstance(choices := chunk.get("choices"), list):
            waiting = [part for each in choices if isinstance(each, dict) for key in _PARTS if (part := each.get(key))]
            if len(waiting) == 1 and isinstance(part := waiting[0], dict) and part.keys() == {"content"}:
                self._size += _LEAST_FOR_A_VALUE  # Nearly every chunk is just a token, and skips a round below.
                waiting = [part["content"]]
        while waiting and self._size <= MAX_REPLY_BYTES:
            value = waiting.pop()
            self._size += max(_LEAST_FOR_A_VALUE, len(value) if isinstance(value, str) else 0)
            if isinstance(value, list):
                waiting += value
            elif isinstance(value, dict):
                waiting += [each for name, each in value.items() if not _is_label(name, each)]
                waiting += [name for name in value if len(name) > _LONGEST_LABEL]
        if self._size > MAX_REPLY_BYTES:
            raise ReplyTooLargeError(MAX_REPLY_BYTES)


def _is_label(name: str, value: object) -> bool:
    """Whether this is a short field, such as `role`, that some providers repeat in every chunk."""
    return name in _LABELS and isinstance(value, str) and len(value) <= _LONGEST_LABEL
