"""Function calling for models that have none, by way of Thought/Action/Observation text."""

from __future__ import annotations

import json
from collections.abc import Sequence

from mas_runtime.core.messages import FunctionCall, Json, Message, ToolCall, assistant, text_of
from mas_runtime.core.models import CallObserver, Model, ModelReply, ModelRequest
from mas_runtime.llm.text_protocol.parse import CUT_OFF, Action, FinalAnswer, parse
from mas_runtime.llm.text_protocol.render import ProtocolPrompt, render
from mas_runtime.llm.text_protocol.stream import AnswerStream

__all__ = ["as_text_request", "complete_in_text"]

_STOP = "\nObservation:"
_NATIVE_ONLY = ("tool_choice", "parallel_tool_calls")


async def complete_in_text(model: Model, request: ModelRequest, observer: CallObserver, prompt: str) -> ModelReply:
    """Describes the tools in the prompt, and parses calls out of the reply. `prompt` is the text of `text-tools.md`."""
    sent = as_text_request(request, prompt)
    if sent["messages"] is request["messages"]:
        return {**await model.complete(sent, observer), "text_protocol": True}
    stream = AnswerStream(observer)
    reply = await model.complete(sent, stream)
    if reply["message"].get("tool_calls"):
        return reply
    reply = _parse_reply(reply, _offered(request), request["messages"], ProtocolPrompt(prompt))
    if "malformed" not in reply:
        stream.finish(text_of(reply["message"]))
    return reply


def as_text_request(request: ModelRequest, prompt: str) -> ModelRequest:
    """The request with its tools and earlier calls written as text. If it has neither, it keeps its `messages`."""
    params = {key: value for key, value in request["params"].items() if key not in _NATIVE_ONLY}
    tools, history, schema = _offered(request), request["messages"], None
    if not tools and not any(message.get("tool_calls") for message in history):
        return {**request, "tools": [], "params": params}
    if tools:
        stops = params.get("stop") or []
        params["stop"] = [_STOP, *([stops] if isinstance(stops, str) else stops)]
        # A server that enforces the format would leave the model no way to write an Action.
        schema = _schema_of(params.pop("response_format", None))
    messages = render(history, tools, ProtocolPrompt(prompt), schema)
    return {**request, "messages": messages, "tools": [], "params": params}


def _offered(request: ModelRequest) -> dict[str, Json]:
    offered = [] if request["params"].get("tool_choice") == "none" else request["tools"]
    return {entry["function"]["name"]: entry["function"] for entry in offered}


def _schema_of(response_format: Json | None) -> Json | None:
    if not response_format or response_format.get("type") == "text":
        return None
    return response_format.get("json_schema", {}).get("schema") or {"type": "object"}


def _parse_reply(
    raw: ModelReply, tools: dict[str, Json], history: Sequence[Message], wording: ProtocolPrompt
) -> ModelReply:
    """Turns the model's text into an answer, a tool call, or feedback on why it could not be parsed."""
    cut_off = raw["finish"] == "length"
    thought, step = parse(text_of(raw["message"]), tools, cut_off=cut_off)
    reply: ModelReply = {**raw, "text_protocol": True}
    if reasoning := "\n".join(filter(None, (raw.get("reasoning"), thought))):
        reply["reasoning"] = reasoning
    if isinstance(step, FinalAnswer):
        reply["message"] = assistant(step.text)
    elif isinstance(step, Action):
        function: FunctionCall = {"name": step.tool, "arguments": json.dumps(step.arguments, ensure_ascii=False)}
        call: ToolCall = {"id": _next_call_id(history), "type": "function", "function": function}
        reply["message"] = {"role": "assistant", "content": None, "tool_calls": [call]}
        reply["finish"] = "tool_calls"
    else:
        cause = CUT_OFF if cut_off else step.cause
        reply["malformed"] = wording.fill(
            "unreadable" if tools else "no tools", cause=cause, tool_names=", ".join(tools)
        )
    return reply


def _next_call_id(history: Sequence[Message]) -> str:
    taken = [call["id"] for message in history for call in message.get("tool_calls", ())]
    # Counting on from the highest keeps ids apart after the window has dropped the earliest calls.
    numbers = [int(name[4:]) for name in taken if name.startswith("text") and name[4:].isdecimal()]
    # Nine letters and digits: the only form that every provider takes, should the conversation move to another.
    return f"text{max(numbers, default=0) + 1:05d}"
