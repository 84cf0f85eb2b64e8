"""Repairs a copy of the message history so that strict servers accept it. The stored history is not changed."""

from __future__ import annotations

import json
import re
from collections.abc import Set
from functools import lru_cache
from typing import Any

from mas_runtime.core.messages import Json, Message, ToolCall, digest
from mas_runtime.llm.quirks import Quirk

_ILLEGAL_IN_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_FILLER_REPLY = {"role": "assistant", "content": "Noted."}


def repair_messages(history: list[Message], quirks: Set[Quirk]) -> list[Any]:
    """Returns the messages to send to a server that has these quirks."""
    messages: list[Any] = [_repair_assistant(m) if m["role"] == "assistant" else m for m in history]
    if not quirks:
        return messages
    if Quirk.ALTERNATING_ROLES in quirks:
        messages = _alternating(messages)
    if Quirk.SHORT_CALL_IDS in quirks:
        messages = list(map(_with_short_ids, messages))
    if Quirk.NO_PROVIDER_FIELDS in quirks:
        messages = [_standard_fields(m) if m["role"] == "assistant" else m for m in messages]
    elif Quirk.REASONING_IN_EVERY_REPLY in quirks:  # Some servers take an empty text for none.
        messages = [
            {**m, "reasoning_content": m.get("reasoning_content") or " "} if m["role"] == "assistant" else m
            for m in messages
        ]
    return messages


def short_id(seed: object) -> str:
    """A tool-call id of nine letters and digits, the only form that every server accepts (Mistral requires it)."""
    return digest(seed)[:9]


def _repair_assistant(message: Message) -> Message:
    """Replaces null content, an empty list of tool calls, and malformed calls."""
    calls = message.get("tool_calls")
    if not calls:
        if calls is None and message["content"] is not None:
            return message
        plain = message.copy()
        plain.pop("tool_calls", None)
        plain["content"] = message["content"] or ""
        return plain
    for call in calls:
        if not _well_formed(call["function"]["name"], call["function"]["arguments"]):
            return {**message, "tool_calls": [_repair_call(each) for each in calls]}
    return message


# Cached, because every step sends the whole history again.
@lru_cache(maxsize=2048)
def _well_formed(name: str, arguments: str) -> bool:
    return name == _legal_name(name) and is_json_object(arguments)


def _legal_name(name: str) -> str:
    return _ILLEGAL_IN_NAME.sub("_", name)[:64] or "unnamed"


def _repair_call(call: ToolCall) -> ToolCall:
    """Gives a call a legal name and valid arguments. Its error result has already told the model what was wrong."""
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    return {
        **call,
        "function": {"name": _legal_name(name), "arguments": arguments if is_json_object(arguments) else "{}"},
    }


def _standard_fields(message: Json) -> Json:
    plain = {"role": message["role"], "content": message["content"]}
    if calls := message.get("tool_calls"):
        plain["tool_calls"] = [{name: call[name] for name in ("id", "type", "function")} for call in calls]
    return plain


def _with_short_ids(message: Json) -> Json:
    if "tool_call_id" in message:
        return {**message, "tool_call_id": short_id(message["tool_call_id"])}
    if calls := message.get("tool_calls"):
        return {**message, "tool_calls": [{**call, "id": short_id(call["id"])} for call in calls]}
    return message


def _alternating(messages: list[Json]) -> list[Json]:
    """Makes user and assistant alternate. Steering and interrupted turns can break that order."""
    kept: list[Json] = []
    for message in messages:
        role, before = message["role"], kept[-1]["role"] if kept else None
        if role == "assistant" and not (message["content"] or message.get("tool_calls")):
            continue
        if role == before != "tool":
            message = {**kept[-1], **message, "content": _joined(kept.pop()["content"], message["content"])}
        elif (before, role) == ("tool", "user"):
            kept.append(_FILLER_REPLY)
        kept.append(message)
    return kept


def _joined(*contents: str | list[Json] | None) -> str | list[Json]:
    given = [each for each in contents if each]
    if len(texts := [each for each in given if isinstance(each, str)]) == len(given):
        return "\n\n".join(texts)
    return [part for each in given for part in ([{"type": "text", "text": each}] if isinstance(each, str) else each)]


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_decode_strictly = json.JSONDecoder(parse_constant=_refuse).decode


def is_json_object(text: str) -> bool:
    try:
        return text.rstrip().endswith("}") and isinstance(_decode_strictly(text), dict)
    except (ValueError, RecursionError):
        return False
