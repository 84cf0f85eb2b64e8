"""Detects that Ollama has cut a prompt to fit its context window, which it does without an error."""

from __future__ import annotations

import json

from mas_runtime.core.messages import text_of
from mas_runtime.core.models import ModelRequest

_SMALLEST_WINDOW = 2048


def is_ollama(endpoint_name: str, model: str, place: str) -> bool:
    return "ollama" in f"{endpoint_name} {place}".lower() or model.startswith("ollama") or ":11434" in place


def truncation_warning(request: ModelRequest, model: str, tokens_read: int) -> str | None:
    """A warning if Ollama counted fewer tokens than the prompt must have, or exactly a full window."""
    text = " ".join([*map(text_of, request["messages"]), json.dumps(request["tools"])])
    words = text.split()
    at_least = max(len(words), len("".join(words).encode(errors="replace")) // 6)
    fills_window = tokens_read >= _SMALLEST_WINDOW and tokens_read.bit_count() == 1
    if not fills_window and at_least <= max(tokens_read, _SMALLEST_WINDOW):
        return None
    return (
        f"Ollama read only {tokens_read:,} tokens of the prompt for '{model}', and dropped the rest to fit its context "
        "window. Restart it with a larger one, as in `OLLAMA_CONTEXT_LENGTH=32768 ollama serve`."
    )
