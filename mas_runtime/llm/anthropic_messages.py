"""Anthropic's Messages API."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from mas_runtime.core.messages import Json
from mas_runtime.llm.message_repair import short_id
from mas_runtime.llm.wire_format import WireFormat, call_chunk, delta_chunk, finish_chunk

_SENT_AS_THEY_ARE = frozenset(
    {
        *("model", "stream", "temperature", "top_p", "top_k", "thinking", "output_config", "stop_sequences"),
        *("cache_control", "inference_geo"),
    }
)
_TRANSLATED = frozenset(
    {"max_tokens", "max_completion_tokens", "reasoning_effort", "stop", "tool_choice", "parallel_tool_calls"}
)
# Claude 4.5 and earlier take a thinking budget in place of an effort, and write shorter replies.
_EARLY_MODEL = re.compile(r"claude-(3|[a-z]+-4(-[015])?(-\d{8})?$)")
_THINKING_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16384}
_TOOL_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_LEGAL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")


class AnthropicMessages(WireFormat):
    path = "/v1/messages"

    def __init__(self) -> None:
        super().__init__()
        self._usage: Json = {}
        self._tool_blocks: set[int] = set()

    @staticmethod
    def translates(params: Json) -> bool:
        # How to turn thinking off differs from model to model, and litellm has the table.
        known_effort = params.get("reasoning_effort", "low") in tuple(_THINKING_BUDGETS)
        return known_effort and params.keys() <= _SENT_AS_THEY_ARE | _TRANSLATED

    def headers(self, key: str | None, body: Json) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"}
        if key:
            headers["x-api-key"] = key
        if "block_binding" in (body.get("thinking") or ()):
            headers["anthropic-beta"] = "thinking-binding-controls-2026-08-01"
        return headers

    def request(self, body: Json) -> Json:
        sent = {name: value for name, value in body.items() if name in _SENT_AS_THEY_ARE and value is not None}
        _set_length_and_effort(sent, body)
        if stop := body.get("stop"):
            sent["stop_sequences"] = [each for each in ([stop] if isinstance(stop, str) else stop) if each.strip()]
        _set_tools(sent, body)
        history = body["messages"]
        if history and history[0]["role"] == "system":
            if system := _content_blocks(history[0]["content"]):
                sent["system"] = system
            history = history[1:]
        sent["messages"] = _turns(history)
        if "cache_control" not in body:
            _mark_for_caching(sent)
        elif not body["cache_control"]:
            sent.pop("cache_control", None)
        return sent

    def chunks(self, payload: Any) -> Iterator[Json]:
        kind = payload.get("type")
        if kind == "content_block_delta":
            yield from self._delta_chunks(payload["index"], payload["delta"])
        elif kind == "content_block_start":
            yield from self._block_chunks(payload["index"], payload["content_block"])
        elif kind == "message_start":
            yield self._usage_chunk(payload["message"])
        elif kind == "message_delta":
            yield finish_chunk(payload["delta"].get("stop_reason")) | self._usage_chunk(payload)
        elif kind == "message_stop":
            self.ended = True
        elif kind == "error" or payload.get("error"):
            yield payload
        elif "content" in payload:
            for index, block in enumerate(payload["content"]):
                yield from self._block_chunks(index, block)
            yield finish_chunk(payload.get("stop_reason")) | self._usage_chunk(payload)

    def _block_chunks(self, index: int, block: Json) -> Iterator[Json]:
        if block["type"] == "text":
            yield delta_chunk(content=block["text"])
        elif block["type"] == "tool_use":
            self._tool_blocks.add(index)
            yield call_chunk(index, block["id"], block["name"], block.get("input"))
        elif block["type"] in ("thinking", "redacted_thinking"):
            yield delta_chunk(thinking_blocks=[block])

    def _delta_chunks(self, index: int, delta: Json) -> Iterator[Json]:
        if delta["type"] == "text_delta":
            yield delta_chunk(content=delta["text"])
        elif delta["type"] == "input_json_delta" and index in self._tool_blocks:
            yield call_chunk(index, arguments=delta["partial_json"])
        elif delta["type"] in ("thinking_delta", "signature_delta"):
            yield delta_chunk(thinking_blocks=[delta | {"type": "thinking"}])

    def _usage_chunk(self, holder: Json) -> Json:
        """Anthropic's `input_tokens` leaves out the tokens that were read from the cache or written to it."""
        usage = self._usage
        usage.update((name, value) for name, value in (holder.get("usage") or {}).items() if value)
        read, written = usage.get("cache_read_input_tokens", 0), usage.get("cache_creation_input_tokens", 0)
        details = {"cached_tokens": read, "cache_write_tokens": written}
        return {
            "usage": {
                "prompt_tokens": usage.get("input_tokens", 0) + read + written,
                "completion_tokens": usage.get("output_tokens"),
                "prompt_tokens_details": details | {"cache_write_tokens_details": usage.get("cache_creation")},
            }
        }


def _set_length_and_effort(sent: Json, body: Json) -> None:
    early = _EARLY_MODEL.match(body["model"])
    # `max_tokens` is required. The default is the most that the model can write.
    sent["max_tokens"] = body.get("max_completion_tokens") or body.get("max_tokens") or (64_000 if early else 128_000)
    if not (effort := body.get("reasoning_effort")):
        return
    if not early:
        if sent.setdefault("thinking", {"type": "adaptive"})["type"] == "adaptive":
            sent["thinking"] = {"display": "summarized"} | sent["thinking"]
        sent["output_config"] = {"effort": "low" if effort == "minimal" else effort} | sent.get("output_config", {})
    elif (budget := min(_THINKING_BUDGETS[effort], sent["max_tokens"] - 1)) >= _THINKING_BUDGETS["minimal"]:
        sent.setdefault("thinking", {"type": "enabled", "budget_tokens": budget})


def _set_tools(sent: Json, body: Json) -> None:
    if "tools" not in body:
        # A history with tool calls is refused unless the request declares tools.
        called = {call["function"]["name"] for message in body["messages"] for call in message.get("tool_calls", ())}
        if called:
            sent["tools"] = [{"name": name, "input_schema": {"type": "object"}} for name in sorted(called)]
            sent["tool_choice"] = {"type": "none"}
        return
    sent["tools"] = [_tool(entry["function"]) for entry in body["tools"]]
    wanted, one_at_a_time = body.get("tool_choice"), body.get("parallel_tool_calls") is False
    if isinstance(wanted, dict):
        sent["tool_choice"] = {"type": "tool", "name": wanted["function"]["name"]} if "function" in wanted else wanted
    elif wanted or one_at_a_time:
        sent["tool_choice"] = {"type": _TOOL_CHOICES.get(wanted or "auto", wanted)}
    if one_at_a_time and wanted != "none":
        sent["tool_choice"] = sent["tool_choice"] | {"disable_parallel_tool_use": True}


def _tool(function: Json) -> Json:
    description = {"description": function["description"]} if function.get("description") else {}
    return {"name": function["name"], **description, "input_schema": function["parameters"]}


def _turns(history: list[Json]) -> list[Json]:
    """Tool results are part of the user's turn. Empty messages, which the API refuses, are left out or filled in."""
    turns: list[Json] = []
    for message in history:
        role, blocks = message["role"], _content_blocks(message["content"])
        if role == "tool":
            result = {"type": "tool_result", "tool_use_id": _legal_id(message["tool_call_id"])}
            role, blocks = "user", [result | {"content": blocks} if blocks else result]
        elif role == "user":
            blocks = blocks or [{"type": "text", "text": "(empty)"}]
        elif blocks := blocks + [_tool_use(call) for call in message.get("tool_calls", ())]:
            blocks = [*_signed_thinking(message), *blocks]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return turns


def _signed_thinking(message: Json) -> Iterator[Json]:
    for block in message.get("thinking_blocks", ()):
        if block.get("data"):
            yield {"type": "redacted_thinking", "data": block["data"]}
        elif block.get("signature"):
            yield {"type": "thinking", "thinking": block.get("thinking") or "", "signature": block["signature"]}


def _tool_use(call: Json) -> Json:
    name, arguments = call["function"]["name"], _parsed(call["function"]["arguments"])
    return {"type": "tool_use", "id": _legal_id(call["id"]), "name": name, "input": arguments}


# Cached, because every step sends the whole history again.
@lru_cache(maxsize=2048)
def _parsed(arguments: str) -> Any:
    """A number too large for a float stays text: as infinity, it could never be sent."""
    return json.loads(arguments, parse_float=lambda text: float(text) if math.isfinite(float(text)) else text)


def _legal_id(call_id: str) -> str:
    return call_id if _LEGAL_ID.fullmatch(call_id) else short_id(call_id)


def _content_blocks(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, list):
        return [_block(part) for part in content if part.get("type") != "text" or part["text"].strip()]
    return [{"type": "text", "text": content}] if content and not content.isspace() else []


def _block(part: Json) -> Json:
    if part.get("type") == "image_url":
        image = part["image_url"]
        return {"type": "image", "source": _source(image["url"] if isinstance(image, dict) else image)}
    if part.get("type") == "file" and "file_data" in part["file"]:
        return {"type": "document", "source": _source(part["file"]["file_data"])}
    return part


def _source(url: str) -> Json:
    if inline := _DATA_URL.match(url):
        return {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
    return {"type": "url", "url": url}


def _mark_for_caching(sent: Json) -> None:
    """Marks the ends of the system prompt, of this request and of the request before it.

    The cache is searched only 20 blocks back from a mark, and one step with many tool calls can add more than that.
    """
    if any("cache_control" in block for turn in sent["messages"] for block in turn["content"]):
        return  # The caller has placed marks, and a request may have only four.
    user_turns = [turn["content"] for turn in sent["messages"][-4:] if turn["role"] == "user"]
    for blocks in (sent.get("system") or sent.get("tools"), *user_turns):
        if blocks:
            blocks[-1] = blocks[-1] | _CACHE_MARK
