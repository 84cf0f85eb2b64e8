"""Server quirks: where a model departs from the standard API, as known from its name or learnt from its replies."""

from __future__ import annotations

import json
import re
from collections.abc import Set
from enum import Enum, auto

from mas_runtime.core.messages import Json, text_of
from mas_runtime.core.models import ModelRequest
from mas_runtime.llm.failures import AttemptError


class Quirk(Enum):
    """One way in which a server departs from the standard API."""

    MAX_COMPLETION_TOKENS = auto()
    MAX_TOKENS = auto()
    NO_STREAM = auto()
    NO_STREAM_OPTIONS = auto()
    NO_PROVIDER_FIELDS = auto()
    REASONING_IN_EVERY_REPLY = auto()
    ALTERNATING_ROLES = auto()
    SHORT_CALL_IDS = auto()
    RESPONSES_API = auto()
    NO_RESPONSES_API = auto()
    NO_TOOLS = auto()
    NO_IMAGES = auto()
    STARTS_IN_THOUGHT = auto()
    DROP_STALE_THINKING = auto()
    SIGNATURE_ON_EVERY_CALL = auto()
    NO_TEMPERATURE = auto()
    NO_TOP_P = auto()
    NO_TOP_K = auto()


# Reasoning models refuse these sampling settings.
DROPPED_PARAMS = {Quirk.NO_TOP_K: "top_k", Quirk.NO_TOP_P: "top_p", Quirk.NO_TEMPERATURE: "temperature"}
_PARAM_REFUSED = r"unsupported|(not|n't) support|deprecated|only the default|may only be set|must be unset|cannot both"
# Claude signs a thinking block together with all that came before it.
_STALE_THINKING = "bound to a different conversation"
_UNUSABLE_REASONING = (
    rf"{_STALE_THINKING}|block_binding|thinking-binding|thinking` blocks .*cannot be modified"
    r"|invalid_encrypted_content"
)
_UNKNOWN_FIELD = r"unsupported|not supported|not permitted|not allowed|unknown|unrecogni[sz]ed|unexpected|extra.input"
_PROVIDER_FIELD = r"reasoning_(content|details|items)|extra_content|thinking_blocks|provider_specific_fields"
_SMALLEST_OLLAMA_WINDOW = 2048
# Each rule: the quirk, a field that the request had, and patterns that the error must all match.
_REFUSAL_RULES: tuple[tuple[Quirk, str, tuple[str, ...]], ...] = (
    (Quirk.NO_STREAM_OPTIONS, "stream_options", ("stream_options|include_usage",)),
    (Quirk.NO_STREAM, "stream", (r"verified to stream|in streaming mode|'stream' does not support true",)),
    (Quirk.MAX_COMPLETION_TOKENS, "max_tokens", ("max_completion_tokens", _UNKNOWN_FIELD + "|instead")),
    (Quirk.MAX_TOKENS, "max_completion_tokens", ("max_completion_tokens", _UNKNOWN_FIELD + "|instead")),
    (Quirk.REASONING_IN_EVERY_REPLY, "messages", ("reasoning_content", "passed back|missing")),
    (Quirk.NO_PROVIDER_FIELDS, "messages", (_PROVIDER_FIELD, _UNKNOWN_FIELD)),
    (Quirk.DROP_STALE_THINKING, "messages", (_STALE_THINKING,)),
    (Quirk.NO_PROVIDER_FIELDS, "messages", (_UNUSABLE_REASONING,)),
    (Quirk.SIGNATURE_ON_EVERY_CALL, "messages", ("missing a thought_signature",)),
    *((quirk, param, (param, _PARAM_REFUSED)) for quirk, param in DROPPED_PARAMS.items()),
    (
        Quirk.ALTERNATING_ROLES,
        "messages",
        (r"role 'user' after role 'tool'|(must|should) alternate|successive user|either content or tool_calls",),
    ),
    (Quirk.SHORT_CALL_IDS, "messages", (r"tool.call.id|tool_calls\[\d+\]\.id|call_id", "length (of )?9|too long")),
    (
        Quirk.NO_TOOLS,
        "tools",
        (
            r"does(n't| not) support (tools|function|tool (use|call))|(tool|function) calling`? is not (supp|enabled)"
            r"|enable-auto-tool-choice|--jinja|that support tool use",
        ),
    ),
)


def quirk_from_refusal(failure: AttemptError, body: Json, known: Set[Quirk]) -> Quirk | None:
    """A quirk that explains why the server refused this request, and that is not `known` yet."""
    if failure.status not in (400, 404, 422, 500) or failure.overflow:
        return None
    if failure.status != 500 and failure.matches(r"/responses\b|responses api|responses endpoint"):
        return None if Quirk.RESPONSES_API in known else Quirk.RESPONSES_API
    for quirk, field, patterns in _REFUSAL_RULES:
        if quirk not in known and field in body and all(map(failure.matches, patterns)):
            return quirk
    return None


def uses_max_completion_tokens(model: str, quirks: Set[Quirk]) -> bool:
    """Whether `max_tokens` must be sent as `max_completion_tokens`, as for OpenAI's reasoning models."""
    if Quirk.MAX_TOKENS in quirks:
        return False
    return Quirk.MAX_COMPLETION_TOKENS in quirks or re.match(r"o[1-9]\b|gpt-[5-9]", model) is not None


def needs_responses_api(model: str, request: ModelRequest, quirks: Set[Quirk]) -> bool:
    """Whether to use the Responses API. OpenAI's newer models cannot both reason and call tools on Chat Completions."""
    if Quirk.NO_RESPONSES_API in quirks:
        return False
    if Quirk.RESPONSES_API in quirks:
        return True
    if not model.startswith(("gpt-5", "gpt-6", "gpt-7", "o1-pro", "o3-pro")) or "-chat" in model:
        return False
    if "-pro" in model or "-codex" in model:
        return True
    version, effort = re.match(r"gpt-(\d)(?:\.(\d+))?", model), request["params"].get("reasoning_effort")
    if version is None or not request["tools"] or effort == "none":
        return False
    return (int(version[1]), int(version[2] or 0)) >= ((5, 4) if effort else (5, 5))


def ollama_truncation_warning(request: ModelRequest, model: str, server: str, tokens_read: int) -> str | None:
    """A warning if Ollama has cut the prompt to fit its context window, which it does without an error.

    The sign is that it counted fewer tokens than the prompt must have, or exactly a full window.
    """
    if not (model.startswith("ollama") or "ollama" in server.lower() or ":11434" in server):
        return None
    text = " ".join([*map(text_of, request["messages"]), json.dumps(request["tools"])])
    words = text.split()
    at_least = max(len(words), len("".join(words).encode(errors="replace")) // 6)
    fills_window = tokens_read >= _SMALLEST_OLLAMA_WINDOW and tokens_read.bit_count() == 1
    if not fills_window and at_least <= max(tokens_read, _SMALLEST_OLLAMA_WINDOW):
        return None
    return (
        f"Ollama read only {tokens_read:,} tokens of the prompt for '{model}', and dropped the rest to fit its context "
        "window. Restart it with a larger one, as in `OLLAMA_CONTEXT_LENGTH=32768 ollama serve`."
    )
