"""Messages, in the format of the Chat Completions API, which most providers take with no conversion."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

from mas_runtime.core.errors import SetupError

Json = dict[str, Any]


class FunctionCall(TypedDict):
    name: str
    arguments: str
    """JSON text as the model wrote it, so perhaps not valid."""


class ToolCall(TypedDict):
    """A provider's own fields, such as Gemini's `extra_content`, are kept and sent back."""

    id: str
    type: Literal["function"]
    function: FunctionCall


class TurnContext(TypedDict):
    """What an agent was given beside the user's message."""

    memories: list[str]
    provided: dict[str, str]
    """The text of each context provider, by its name."""


class ResultImage(TypedDict):
    """An image in a tool's result."""

    url: str
    """A `data:` URL."""
    note: str
    """The words that stand for it in the result's text."""


class Message(TypedDict):
    """An assistant message also keeps the provider's fields that must be sent back, such as `reasoning_content`."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[Json] | None
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]
    images: NotRequired[list[ResultImage]]
    """On a tool's result. They become content parts in llm/tool_images.py, if the model can see."""
    context: NotRequired[dict[str, TurnContext]]
    """On the user message of an earlier turn, by agent. The kernel renders it into the text before anything is sent."""


def system(text: str) -> Message:
    return {"role": "system", "content": text}


def user(content: str | list[Json]) -> Message:
    return {"role": "user", "content": content}


def assistant(text: str) -> Message:
    return {"role": "assistant", "content": text}


def tool_result(call_id: str, text: str, images: Sequence[ResultImage] = ()) -> Message:
    message: Message = {"role": "tool", "tool_call_id": call_id, "content": text}
    return message | {"images": list(images)} if images else message


def text_of(message: Message) -> str:
    content = message["content"] or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def estimate_tokens(message: Message) -> int:
    """Estimates without a tokenizer, and errs high: three bytes a token, and a flat rate for an image or a file."""
    size = len(text_of(message).encode("utf-8", "replace"))
    size += sum(len(call["function"]["name"] + call["function"]["arguments"]) for call in message.get("tool_calls", ()))
    content = message["content"]
    media = sum("text" not in part for part in content) if isinstance(content, list) else 0
    return 4 + size // 3 + 1000 * (media + len(message.get("images", ())))


_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(value: object) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(_sorted_json(value).encode()).hexdigest()


def checked_history(history: Sequence[Mapping[str, Any]]) -> list[Message]:
    """Validates the earlier messages that a caller passes in, and drops unknown fields. Raises SetupError."""
    messages: list[Any] = []
    waiting: list[object] = []
    for number, given in enumerate(history):
        role = given.get("role") if isinstance(given, Mapping) else None
        fault = ""
        if role not in ("system", "developer", "user", "assistant", "tool"):
            fault = "it needs a role of user, assistant, system or tool"
        elif not _is_content(given.get("content")) or not _are_calls(given.get("tool_calls") or []):
            fault = (
                "its content must be text or a list of parts, and its tool_calls as the Chat Completions API has them"
            )
        elif role == "tool" and given.get("tool_call_id") not in waiting:
            fault = "it answers no tool call before it"
        elif role != "tool" and waiting:
            fault = "a tool call before it has no result"
        if fault:
            raise SetupError(f"history[{number}] is not a valid message: {fault}.")
        calls = list(given.get("tool_calls") or ()) if role == "assistant" else []
        answered = {"tool_call_id": given["tool_call_id"]} if role == "tool" else {}
        waiting = [each for each in waiting if each != given.get("tool_call_id")] + [call["id"] for call in calls]
        message = {"role": "system" if role == "developer" else role, "content": given.get("content") or ""}
        messages.append(message | answered | ({"tool_calls": calls} if calls else {}))
    if waiting:
        raise SetupError("the history ends with a tool call that has no result. Add the result, or drop the call.")
    return messages


def _is_content(content: object) -> bool:
    if isinstance(content, list):
        return all(isinstance(part, dict) and isinstance(part.get("text", ""), str) for part in content)
    return content is None or isinstance(content, str)


def _are_calls(calls: Any) -> bool:
    try:
        fields = [(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in calls]
    except (TypeError, KeyError):
        return False
    return all(isinstance(value, str) for each in fields for value in each)
