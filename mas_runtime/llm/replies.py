"""Builds a ModelReply from a Chat Completions response or from the chunks of its stream."""

from __future__ import annotations

import json
import re
from typing import Any, cast

from mas_runtime.core.messages import Json, Message, estimate_tokens
from mas_runtime.core.models import CallObserver, ModelReply, ModelRequest, Tokens
from mas_runtime.core.nesting import MAX_JSON_DEPTH, nests_too_deep
from mas_runtime.llm.failures import AttemptError, check_finish, excerpt, from_payload
from mas_runtime.llm.request_body import fix_surrogates
from mas_runtime.llm.thinking import AnswerFilter, is_unclosed_thought, split_thought
from mas_runtime.llm.tool_calls import CallCollector

_BLOCK_LISTS = ("reasoning_details", "thinking_blocks", "reasoning_items")
_BLOCK_TEXTS = ("text", "summary", "thinking")
_FINISHES = {
    **dict.fromkeys(("length", "max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "content_filtered", "refusal", "sensitive", "safety"), "content_filter"),
    **dict.fromkeys(("recitation", "blocklist", "prohibited_content", "spii", "model_armor"), "content_filter"),
}
_NORMAL_FINISH = re.compile(r"(?i)stop|end|eos|complete|tool|function_call|unspecified")
_TOO_DEEP = f"the reply nests past the limit of {MAX_JSON_DEPTH} levels"
_THINKING_PARTS = ("thinking", "reasoning", "redacted_thinking")


class ReplyBuilder:
    """Collects one reply, and streams its answer (never its reasoning) to the observer."""

    def __init__(self, observer: CallObserver, *, starts_in_thought: bool) -> None:
        self.finish_reason: str | None = None
        self.started = False
        self.closed_unopened_thought = False
        self._observer = observer
        self._filter = AnswerFilter(expect_closing=starts_in_thought) if observer.streaming else None
        self._half_character = ""
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._opaque_fields: Json = {}
        self._blocks: dict[str, _BlockList] = {}
        self._reasoning_content: list[str] = []
        self._calls = CallCollector()
        self._usage: Json = {}

    @property
    def blank(self) -> bool:
        return not (self._text or self._reasoning or self._calls)

    def add(self, payload: Any) -> None:
        """Adds a whole completion, or one chunk of a stream."""
        try:
            self._add(payload[0] if isinstance(payload, list) and len(payload) == 1 else payload)
        except (AttributeError, TypeError, KeyError, RecursionError) as error:
            if nests_too_deep(payload):
                raise AttemptError(_TOO_DEEP) from None
            raise AttemptError(f"the reply is not a chat completion: {excerpt(json.dumps(payload))}") from error

    def _add(self, payload: Json) -> None:
        if payload.get("error") or "error" in (payload.get("object"), payload.get("type")):
            raise from_payload(payload)
        if usage := payload.get("usage") or (payload.get("x_groq") or {}).get("usage"):
            self._usage.update((name, value) for name, value in usage.items() if value)
        for choice in payload.get("choices") or ():
            if choice.get("error") or choice.get("finish_reason") == "error":
                raise from_payload(choice)
            if choice.get("index") and "message" not in choice:  # With `n` above 1, the first choice is the reply.
                continue
            self.started = True
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            if choice.get("delta") is not None and (choice["delta"] or not choice.get("message") or self._text):
                self._add_message(choice["delta"], whole=False)
            elif message := choice.get("message"):
                self._add_message(message, whole=True)
            break

    def _add_message(self, message: Json, *, whole: bool) -> None:
        content = message.get("content")
        if not isinstance(content, str) and nests_too_deep(content):
            raise AttemptError(_TOO_DEEP)
        if len(message) > 1 or content is None:
            self._add_reasoning(message)
            for call in message.get("tool_calls") or ():
                self._calls.add(call, whole=whole)
            if message.get("function_call") and not message.get("tool_calls"):
                self._calls.add({"function": message["function_call"]}, whole=whole)
        for part in content if isinstance(content, list) else (content or message.get("refusal"),):
            if isinstance(part, dict) and (part.get("type") in _THINKING_PARTS or part.get("thought")):
                self._reasoning.append(_text_in(part))
            elif text := _text_in(part):
                self._add_text(text)

    def _add_reasoning(self, message: Json) -> None:
        if isinstance(echoed := message.get("reasoning_content"), str):
            self._reasoning_content.append(echoed)
        self._opaque_fields.update((name, message[name]) for name in ("extra_content", "phase") if message.get(name))
        for name in _BLOCK_LISTS:
            for block in message.get(name) or ():
                self._blocks.setdefault(name, _BlockList()).add(block)
        # Servers that use several of these fields say the same in each.
        forms = (echoed, *map(message.get, ("reasoning", "reasoning_text", "thinking", *_BLOCK_LISTS)))
        if self._reasoning_content and message.get("reasoning_items") and not echoed:
            return  # litellm has already streamed this item's summary.
        if thought := next(filter(None, map(_text_in, filter(None, forms))), None):
            self._reasoning.append(thought)
            if self._filter:
                self._filter.expect_closing = False

    def _add_text(self, text: str) -> None:
        text, self._half_character = self._half_character + text, ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, self._half_character = text[:-1], text[-1]
        self._text.append(text := fix_surrogates(text))
        if self._filter:
            shown = self._filter.feed(text)
            if self._filter.retracted:
                self._observer.retrying(0, "the text so far was the model's reasoning", 0.0)
            if shown:
                self._observer.text(shown)

    def build(self, request: ModelRequest, model: str, *, keep_long_ids: bool = False) -> ModelReply:
        """Returns the finished reply. `cost_usd` is None unless the provider reported a cost."""
        finish = None if self.finish_reason in ("stop", "tool_calls") else _normalize_finish(self.finish_reason)
        text = "".join(self._text)
        thought, answer = split_thought(text)
        self.closed_unopened_thought = bool(thought) and text.lstrip().startswith(thought[:20])
        calls = self._calls.finish(request["messages"], keep_long_ids=keep_long_ids)
        if thought and not (answer or calls or finish) and is_unclosed_thought(text):
            self._observer.warn(f"'{model}' never closed its reasoning tag, so all of its text is taken as the answer")
            thought, answer = "", thought
        if self._filter and (rest := self._filter.rest(answer)):
            self._observer.text(rest)
        self._check_finish(model, finish, empty=not (answer.strip() or calls))
        fields = self._provider_fields()
        message = cast(Message, {"role": "assistant", "content": answer or (None if calls else ""), **fields})
        if calls:
            message["tool_calls"] = calls
        if fields or any(call.keys() - {"id", "type", "function"} for call in calls):
            message = _json_safe(message)
        reasoning = fix_surrogates("".join(self._reasoning) + thought)
        reply: ModelReply = {
            "message": message,
            "model": model,
            "finish": finish or ("tool_calls" if calls else "stop"),
            "tokens": self._tokens(request, message, reasoning),
            "cost_usd": _reported_cost(self._usage),
        }
        if reasoning:
            reply["reasoning"] = reasoning
        return reply

    def _provider_fields(self) -> Json:
        """The provider's own fields, which must be sent back with this message in later requests."""
        fields: Json = {"reasoning_content": "".join(self._reasoning_content)} if self._reasoning_content else {}
        return fields | self._opaque_fields | {name: blocks.joined() for name, blocks in self._blocks.items()}

    def _check_finish(self, model: str, finish: str | None, *, empty: bool) -> None:
        if not (finish or empty):
            return
        reason = excerpt(str(self.finish_reason or "stop"))
        if finish == "content_filter":
            if empty:
                raise AttemptError(f"the provider's content filter withheld the reply ({reason})")
            self._observer.warn(f"the provider's content filter cut the reply of '{model}' short")
        elif finish == "length":
            when = "before it gave any answer" if empty else "so its reply is cut short"
            self._observer.warn(f"'{model}' reached its length limit, {when}. Raise max_tokens or the context window.")
        elif empty and not _NORMAL_FINISH.search(reason):
            raise AttemptError(f"the provider withheld the reply ({reason})")
        elif empty:
            self._observer.warn(f"'{model}' gave an empty reply")

    def _tokens(self, request: ModelRequest, message: Message, reasoning: str) -> Tokens:
        usage = self._usage
        sent = _count(usage, "prompt_tokens") or _count(usage, "input_tokens")
        made = _count(usage, "completion_tokens") or _count(usage, "output_tokens")
        if sent:  # Gemini and xAI bill reasoning, but count it only in the total.
            made = max(made, _count(usage, "total_tokens") - sent)
        else:
            sent = sum(map(estimate_tokens, request["messages"])) + len(json.dumps(request["tools"])) // 3
        tokens: Tokens = {"in": sent, "out": made or estimate_tokens(message) + len(reasoning) // 3}
        details = usage.get("prompt_tokens_details")
        cached = _count(details, "cached_tokens")
        if cached := cached or _count(usage, "prompt_cache_hit_tokens") or _count(usage, "cached_tokens"):
            tokens["cached"] = min(cached, sent)
        written = _count(details, "cache_write_tokens") or _count(usage, "cache_creation_input_tokens")
        if written := min(written, sent - tokens.get("cached", 0)):
            tokens["cache_write"] = written
            if long := _long_cache_writes(details):
                tokens["cache_write_long"] = min(long, written)
        if thought := _count(usage.get("completion_tokens_details"), "reasoning_tokens"):
            tokens["reasoning"] = thought
        return tokens


def _long_cache_writes(details: object) -> int:
    """The tokens written to the cache with the longer lifetime: an hour at Anthropic, twelve at OpenAI."""
    if not isinstance(details, dict):
        return 0
    by_lifetime = details.get("cache_write_tokens_details") or details.get("cache_creation_token_details")
    return _count(by_lifetime, "ephemeral_1h_input_tokens") or _count(by_lifetime, "ttl_12h_tokens")


def _normalize_finish(reason: object) -> str | None:
    check_finish(reason)
    # Gemini adds the filter's name, after a colon.
    return _FINISHES.get(str(reason).partition(":")[0].lower())


def _reported_cost(usage: Json) -> float | None:
    costs = [usage.get("cost")]
    if usage.get("is_byok"):  # With the user's own key at the provider, OpenRouter's `cost` is only its fee.
        details = usage.get("cost_details")
        costs = [costs[0] or 0, details.get("upstream_inference_cost") if isinstance(details, dict) else None]
    known = [cost for cost in costs if isinstance(cost, int | float) and 0 <= cost < 1e9]
    return float(sum(known)) if len(known) == len(costs) else None


def _json_safe(message: Message) -> Message:
    """Replaces NaN and Infinity in a provider's fields, which would otherwise fail every later request."""
    if nests_too_deep(message):
        raise AttemptError(_TOO_DEEP)
    return cast(Message, json.loads(json.dumps(message), parse_constant=lambda _: None))


def _count(usage: object, name: str) -> int:
    value = usage.get(name) if isinstance(usage, dict) else None
    return int(value) if value and isinstance(value, int | float) and 0 < value < 1e12 else 0


def _text_in(part: object) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, dict):
        return _text_in([part.get(name) for name in (*_BLOCK_TEXTS, "refusal")])
    return "".join(map(_text_in, part)) if isinstance(part, list) else ""


class _BlockList:
    """Reassembles streamed reasoning blocks. A block's text comes in pieces, and its signature comes last."""

    def __init__(self) -> None:
        self._blocks: list[tuple[Json, dict[str, list[str]]]] = []
        """Each block's fields, and the pieces of its text fields."""

    def add(self, piece: Json) -> None:
        last = self._blocks[-1][0] if self._blocks else {}
        texts = [name for name in _BLOCK_TEXTS if isinstance(piece.get(name), str)]
        same = last and all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if not same or last.get("signature") or "data" in piece or not (texts or piece.get("signature")):
            self._blocks.append((dict(piece), {}))
        else:
            last.update({name: value for name, value in piece.items() if value})
        for name in texts:
            self._blocks[-1][1].setdefault(name, []).append(piece[name])

    def joined(self) -> list[Json]:
        return [fields | {name: "".join(each) for name, each in texts.items()} for fields, texts in self._blocks]
