"""Reads back what a session's model calls were sent."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json, Message, text_of
from mas_runtime.core.models import ModelRequest
from mas_runtime.kernel.requests import RequestLog
from mas_runtime.llm.request_body import chat_body
from mas_runtime.llm.text_protocol import as_text_request
from mas_runtime.sessions.stored import StoredSession


def requests_in(stored: StoredSession) -> dict[str, ModelRequest]:
    """Each request by effect id, as the kernel made it. Of several attempts, the last. Equal messages are shared."""
    log = RequestLog()
    return dict(filter(None, map(log.observe, stored.redacted())))


def request_as_sent(stored: StoredSession, effect_id: str) -> Json:
    """One request as a Chat Completions body. Raises SetupError if the session does not hold it."""
    events = [each for each in stored.sealed if each["event"] in ("llm_call_start", "llm_call_end")]
    own = [each for each in events if each["id"] == effect_id]
    request = requests_in(stored).get(effect_id)
    if request is None:
        ids = list(dict.fromkeys(each["id"] for each in events))
        known = f"Its latest model calls are: {', '.join(ids[-10:]) or 'none'}."
        cause = "was stored without the request of" if own else "has no model call"
        raise SetupError(f"the session '{stored.name}' {cause} '{effect_id}'. {'' if own else known}".strip())
    last = dict(own[-1])
    if last.get("text_protocol") or request["tool_calling"] == "text":
        until_then = dataclasses.replace(stored, sealed=stored.sealed[: stored.sealed.index(own[-1])])
        agent = next(each for each in until_then.plan().agents.values() if each.name == last["agent"])
        request = as_text_request(request, agent.prompts["text_tools"])
    model = str(last["model"])
    origins = (str(each.get("origin", "")) for each in reversed(request["messages"]))
    origin = next((each for each in origins if each.startswith(f"{model} at ")), model)
    return {"tools": []} | chat_body(request, model, origin, set(), stream=False)


def request_text(request: Mapping[str, Any]) -> str:
    """A request, or a Chat Completions body, for people to read."""
    return "\n".join(
        [settings_text(request), *(f"\n{each['role']}:\n{message_text(each)}" for each in request["messages"])]
    )


def settings_text(request: Mapping[str, Any]) -> str:
    """All of a request but its messages."""
    lines = [f"{name}: {sorted_json(value)}" for name, value in request.items() if name not in ("messages", "tools")]
    return "\n".join([*lines, *(f"tool: {sorted_json(each['function'])}" for each in request["tools"])])


def message_text(message: Message) -> str:
    """A message's text and calls. Call ids are left out, since they differ from run to run, and so is binary data."""
    content = message.get("content")
    lines = [text_of(message)] if text_of(message) else []
    lines += [f"({part['type']})" for part in content if "text" not in part] if isinstance(content, list) else []
    for call in message.get("tool_calls", ()):
        arguments = call["function"]["arguments"]
        with contextlib.suppress(ValueError, RecursionError):
            arguments = sorted_json(json.loads(arguments))
        lines.append(f"calls {call['function']['name']} {arguments}")
    return "\n".join(lines)


def sorted_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
