"""Builds and encodes the body of a Chat Completions request."""

from __future__ import annotations

import json
from collections.abc import Set

from mas_runtime.core.errors import SetupError
from mas_runtime.core.event_json import as_text
from mas_runtime.core.messages import Json
from mas_runtime.core.models import ModelRequest
from mas_runtime.llm.message_repair import repair_messages
from mas_runtime.llm.quirks import DROPPED_PARAMS, Quirk, uses_max_completion_tokens
from mas_runtime.llm.tool_schemas import portable_tool

_BULK = ("messages", "input", "tools")
_RESERVED = ("model", "messages", "tools", "stream", "stream_options")
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")


def chat_body(request: ModelRequest, model: str, origin: str, quirks: Set[Quirk], *, stream: bool) -> Json:
    """The request as a server with these quirks needs it. `origin` identifies the model, as for `with_origin`."""
    body: Json = {"model": model, "messages": repair_messages(request["messages"], origin, quirks)}
    left_out = _RESERVED if request["tools"] else _RESERVED + _NEED_TOOLS
    body.update((name, value) for name, value in request["params"].items() if name not in left_out)
    if request["tools"]:
        body["tools"] = [portable_tool(tool, typed="gemini" in origin.lower()) for tool in request["tools"]]
    for quirk in quirks & DROPPED_PARAMS.keys():
        body.pop(DROPPED_PARAMS[quirk], None)
    if Quirk.DROP_STALE_THINKING in quirks and Quirk.NO_PROVIDER_FIELDS not in quirks:
        # Only models that think adaptively by default check their blocks, so that type changes nothing else.
        dropping = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        body["thinking"] = (body.get("thinking") or {"type": "adaptive"}) | dropping
    if "max_tokens" in body and uses_max_completion_tokens(model, quirks):
        body.setdefault("max_completion_tokens", body.pop("max_tokens"))
    if stream and Quirk.NO_STREAM not in quirks:
        body["stream"] = True
        if Quirk.NO_STREAM_OPTIONS not in quirks:
            body["stream_options"] = {"include_usage": True}
    return body


def reserved_params(request: ModelRequest) -> list[str]:
    """The names in the model's `params` that the runtime sets itself, and so ignores."""
    return [name for name in request["params"] if name in _RESERVED]


def fix_surrogates(text: str) -> str:
    """Joins the halves of surrogate pairs and replaces lone ones, which UTF-8 cannot carry."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encode(body: Json) -> bytes:
    try:
        # `as_text` is quick, but would send NaN as null, and a date as text.
        if params := [value for name, value in body.items() if name not in _BULK and not isinstance(value, str | int)]:
            json.dumps(params, allow_nan=False)
        text = as_text(body)
    except (ValueError, TypeError) as error:
        raise SetupError(f"the request cannot be written as JSON: {error}. Check the model's params.") from error
    try:
        return text.encode()
    except UnicodeEncodeError:
        return fix_surrogates(text).encode()
