"""Carries a tool's question and its answer over Chat Completions, whose requests name no session.

The reply that asks ends with a reference to the waiting turn. Clients send that reply back among their messages, so the
user's next message can continue the turn. A new turn would not know of the tool calls that were already made.
"""

from __future__ import annotations

import re
from typing import cast

from mas_runtime.core.effects import Answer
from mas_runtime.core.messages import Message, text_of
from mas_runtime.kernel.session import RESUMABLE
from mas_runtime.server.access import Caller
from mas_runtime.server.errors import ApiError, invalid
from mas_runtime.server.outcomes import TurnOutcome, TurnRequest
from mas_runtime.server.runs import LiveRun
from mas_runtime.server.schemas import ChatMessage
from mas_runtime.server.service import AgentService
from mas_runtime.server.sessions import read_session

_REFERENCE = re.compile(r"\(Session (\S{1,200}), question ([0-9a-f]{16})\)")


def with_reference(outcome: TurnOutcome) -> str:
    """The outcome's text. A question gets the reference by which its answer finds the turn."""
    if outcome.question is None:
        return outcome.text
    return f"{outcome.text}\n\n(Session {outcome.session}, question {outcome.approval_id})"


def without_reference(message: Message) -> Message:
    """The message as history for a model, which would otherwise learn to write references of its own."""
    if message["role"] != "assistant" or not _REFERENCE.search(text := text_of(message)):
        return message
    return message | {"content": _REFERENCE.sub("", text).rstrip()}


async def continue_turn(
    service: AgentService, messages: list[ChatMessage], ask: TurnRequest, caller: Caller, run: LiveRun
) -> LiveRun | None:
    """If the assistant's last message asks a question that is still open, answers it with the query, as `run`."""
    user, text = ask.user, ask.query
    last = next((each for each in reversed(messages) if each.role == "assistant"), None)
    found = _REFERENCE.findall(last.refusal or text_of(cast(Message, last.model_dump()))) if last else []
    if not found:
        return None
    name, approval = found[-1]
    try:
        session = await read_session(service.runtime, name, user, caller)
    except ApiError:
        return None
    outcome = session.outcome()
    if outcome.question and outcome.approval_id == approval:
        if ask.attachments:
            raise invalid("messages: a question is open, and its answer can only be text. Send the file afterwards.")
        answer: Answer = {"decision": "answer", "text": text}
        return service.resume(name, user, (approval, answer), caller, "openai", run, outcome.question["id"])
    # Clients repeat a request that failed. Its answer is on record by then, and the rest of the turn is not.
    answers = [each.get("text") for each in session.turn.events if each.get("decision") == "answer"]
    if outcome.status in RESUMABLE and answers[-1:] == [text]:
        return service.resume(name, user, None, caller, "openai", run)
    return None
