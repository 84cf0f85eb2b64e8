"""Repairs a copy of the message history so that strict servers accept it. The stored history is not changed."""

from __future__ import annotations

import json
import re
from collections.abc import Set
from functools import lru_cache
from typing import Any, cast

from mas_runtime.core.messages import Json, Message, ToolCall, digest
from mas_runtime.llm.quirks import Quirk

_ILLEGAL_IN_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_FILLER_REPLY = {"role": "assistant", "content": "Noted."}
MAX_CALL_ID_LENGTH = 40
_MESSAGE_FIELDS = frozenset({"role", "content", "tool_calls"})
_CALL_FIELDS = ("id", "type", "function")
# The value that Gemini's documentation gives for a call that Gemini did not make.
_PLACEHOLDER_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def with_origin(message: Message, origin: str) -> Message:
    """Notes which model wrote a reply that has a provider's own fields, so that only that model is sent them."""
    # litellm carries Gemini's thought signatures inside long call ids.
    plain = message.keys() <= _MESSAGE_FIELDS and all(
        len(call) == len(_CALL_FIELDS) and len(call["id"]) <= MAX_CALL_ID_LENGTH
        for call in message.get("tool_calls", ())
    )
    return message if plain else cast(Message, {**message, "origin": origin})


def repair_messages(history: list[Message], origin: str, quirks: Set[Quirk]) -> list[Any]:
    """Returns the messages to send to the model `origin`, whose server has these quirks."""
    messages = _one_system_message(_own_fields_only(history, origin))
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
    if Quirk.SIGNATURE_ON_EVERY_CALL in quirks:
        messages = [
            {**m, "tool_calls": [_PLACEHOLDER_SIGNATURE | call for call in m["tool_calls"]]} if "tool_calls" in m else m
            for m in messages
        ]
    return messages


def _own_fields_only(history: list[Any], origin: str) -> list[Any]:
    """Removes other models' reasoning and signatures. A message with no `origin` is sent with all that it has."""
    messages = []
    shortened: set[str] = set()
    for message in history:
        if message["role"] == "assistant":
            if message.get("origin", origin) != origin:
                message = _standard_fields(message)
                ids = [call["id"] for call in message.get("tool_calls", ())]
                if any(len(each) > MAX_CALL_ID_LENGTH for each in ids):
                    shortened.update(ids)
                    message = _with_short_ids(message)
            elif "origin" in message:
                message = {name: value for name, value in message.items() if name != "origin"}
            message = _repair_assistant(message)
        elif shortened and message.get("tool_call_id") in shortened:
            message = _with_short_ids(message)
        messages.append(message)
    return messages


def _one_system_message(messages: list[Any]) -> list[Any]:
    """Joins all system messages into one at the start, the only place where many chat templates accept one."""
    system = [message["content"] for message in messages if message["role"] == "system"]
    if not system or (len(system) == 1 and messages[0]["role"] == "system"):
        return messages
    return [{"role": "system", "content": joined_content(*system)}, *(m for m in messages if m["role"] != "system")]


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
        plain["tool_calls"] = [{name: call[name] for name in _CALL_FIELDS} for call in calls]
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
            message = {**kept[-1], **message, "content": joined_content(kept.pop()["content"], message["content"])}
        elif (before, role) == ("tool", "user"):
            kept.append(_FILLER_REPLY)
        kept.append(message)
    return kept


def joined_content(*contents: str | list[Json] | None) -> str | list[Json]:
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
