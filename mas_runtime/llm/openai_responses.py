"""OpenAI's Responses API, which its current models need in order to reason and call tools."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mas_runtime.core.messages import Json
from mas_runtime.llm.wire_format import WireFormat, call_chunk, delta_chunk, finish_chunk

_SENT_AS_THEY_ARE = frozenset(
    {
        *("model", "stream", "temperature", "top_p", "parallel_tool_calls", "store", "include", "metadata", "user"),
        *("service_tier", "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
        *("max_output_tokens", "reasoning", "text", "truncation", "moderation"),
    }
)
_TRANSLATED = frozenset(
    {"max_tokens", "max_completion_tokens", "reasoning_effort", "response_format", "verbosity", "tool_choice"}
)
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class OpenAIResponses(WireFormat):
    path = "/responses"

    def __init__(self) -> None:
        super().__init__()
        self._items_read = 0
        self._text_streamed = False
        """Whether the text of the current output item has arrived in deltas."""
        self._has_text = False

    @staticmethod
    def translates(params: Json) -> bool:
        return params.keys() <= _SENT_AS_THEY_ARE | _TRANSLATED

    def request(self, body: Json) -> Json:
        sent = {name: value for name, value in body.items() if name in _SENT_AS_THEY_ARE}
        # By default OpenAI stores each response. Without that, reasoning carries over only in encrypted form.
        if not (stored := sent.setdefault("store", False)):
            sent.setdefault("include", ["reasoning.encrypted_content"])
        if limit := body.get("max_completion_tokens") or body.get("max_tokens"):
            sent["max_output_tokens"] = limit
        if effort := body.get("reasoning_effort"):
            sent["reasoning"] = sent.get("reasoning", {}) | (effort if isinstance(effort, dict) else {"effort": effort})
        if verbosity := body.get("verbosity"):
            sent["text"] = sent.get("text", {}) | {"verbosity": verbosity}
        if answer_format := body.get("response_format"):
            flat = {"type": answer_format["type"], **answer_format.get("json_schema", {})}
            sent["text"] = sent.get("text", {}) | {"format": flat}
        if choice := body.get("tool_choice"):
            named = isinstance(choice, dict) and "function" in choice
            sent["tool_choice"] = {"type": "function", "name": choice["function"]["name"]} if named else choice
        if tools := body.get("tools"):
            # Tools are strict by default here, which would make every optional argument required.
            sent["tools"] = [{"type": "function", "strict": False, **tool["function"]} for tool in tools]
        sent["input"] = [item for message in body["messages"] for item in _input_items(message, stored=stored)]
        return sent

    def chunks(self, payload: Any) -> Iterator[Json]:
        kind = payload.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            yield self._text_chunk(payload["delta"])
        elif kind == "response.output_item.done":
            yield from self._item_chunks(payload["item"])
        elif kind in _LAST_EVENTS:
            yield from self._response_chunks(payload["response"])
        elif kind == "error" or payload.get("error"):
            yield payload
        elif "output" in payload:
            yield from self._response_chunks(payload)

    def _text_chunk(self, text: str) -> Json:
        separator = "\n\n" if self._has_text and not self._text_streamed else ""
        self._has_text = self._text_streamed = True
        return delta_chunk(content=separator + text)

    def _item_chunks(self, item: Json) -> Iterator[Json]:
        if item["type"] == "message":
            if not self._text_streamed:
                yield self._text_chunk("".join(p.get("text") or p.get("refusal") or "" for p in item["content"]))
            yield delta_chunk(phase=item.get("phase"))
        elif item["type"] == "function_call":
            yield call_chunk(self._items_read, item["call_id"], item["name"], item["arguments"])
        elif item["type"] == "reasoning":
            yield delta_chunk(reasoning_items=[_reasoning_item(item)])
        self._items_read += 1
        self._text_streamed = False

    def _response_chunks(self, response: Json) -> Iterator[Json]:
        self.ended = True
        if response.get("error") or response.get("status") == "failed":
            yield {"error": response.get("error") or "the response failed"}
        for item in (response.get("output") or [])[self._items_read :]:
            yield from self._item_chunks(item)
        usage = response.get("usage") or {}
        details = {
            "prompt_tokens_details": usage.get("input_tokens_details"),
            "completion_tokens_details": usage.get("output_tokens_details"),
        }
        finish = "stop"
        if response.get("status") == "incomplete":
            filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
            finish = "content_filter" if filtered else "length"
        yield finish_chunk(finish) | {"usage": usage | details}


def _reasoning_item(item: Json) -> Json:
    kept = {name: item[name] for name in ("id", "encrypted_content") if item.get(name)}
    return {"type": "reasoning", "summary": item.get("summary") or [], **kept}


def _input_items(message: Json, *, stored: bool) -> Iterator[Json]:
    role, content, calls = message["role"], message["content"], message.get("tool_calls", ())
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": _input_content(content)}
    elif role != "assistant":
        yield {"type": "message", "role": role, "content": _input_content(content)}
    elif content or calls:  # A reasoning item with nothing after it is refused.
        for item in message.get("reasoning_items", ()):
            if stored or item.get("encrypted_content"):
                yield _reasoning_item(item)
        if content:
            text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
            phase = {"phase": message["phase"]} if "phase" in message else {}
            yield {"type": "message", "role": role, "content": text, **phase}
        for call in calls:
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            yield {"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments}


def _input_content(content: str | list[Json] | None) -> str | list[Json]:
    return [_input_part(part) for part in content] if isinstance(content, list) else content or ""


def _input_part(part: Json) -> Json:
    kind = part.get("type")
    if kind == "text":
        return {"type": "input_text", "text": part["text"]}
    if kind == "image_url":
        image = part["image_url"] if isinstance(part["image_url"], dict) else {"url": part["image_url"]}
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return {"type": "input_file", **part["file"]} if kind == "file" else part
