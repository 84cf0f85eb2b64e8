"""Gives each operation its span name and attributes, by the GenAI semantic conventions, v1.41.

Attributes that the conventions do not define start with `mas.`.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from typing import NamedTuple

from opentelemetry.trace import SpanKind

from mas_runtime.core.errors import SetupError
from mas_runtime.core.event_json import as_text
from mas_runtime.core.events import LlmCallEnd
from mas_runtime.core.messages import Json, Message, text_of
from mas_runtime.llm.message_repair import is_json_object
from mas_runtime.llm.providers import destination_of, shown_provider
from mas_runtime.net.address import parse_url
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.telemetry.otel.operations import Operation
from mas_runtime.telemetry.span_tree import Span

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "bedrock_mantle": "aws.bedrock",
    "cohere_chat": "cohere",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "vertex_ai_beta": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
_FLOAT_PARAMS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
_INTEGER_PARAMS = {
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "seed": "seed",
    "n": "choice.count",
}
_EVENT_FIELDS = ("tool", "about", "hook", "rule", "decision", "by", "attempt", "wait_s", "count")
_EVENT_CONTENT_FIELDS = ("reason", "error", "message", "text", "details", "approver")


class SpanDescription(NamedTuple):
    """The name, kind and attributes of one exported span."""

    name: str
    kind: SpanKind
    attributes: Json
    """Attributes whose value is None are left out."""
    content: Json
    """Attributes that hold prompts, arguments or results. They are exported only if content is captured."""


def error_type(span: Span) -> str | None:
    """The `error.type` of a span, or None. Waiting for a person, a denial and a withdrawn question are not errors."""
    if span.status in ("ok", "suspended", "denied", "withdrawn"):
        return None
    if span.end and span.end.get("timed_out"):
        return "timeout"
    # A span that was closed along with its parent has the parent's error.
    end = next((each.end for each in span.lineage() if each.end), None)
    if end and end["event"] == "turn_end" and "error_type" in end:
        return end["error_type"]
    return f"{span.kind}_error" if span.status == "error" else span.status


def span_event_attributes(event: Mapping[str, object], *, with_content: bool) -> Json:
    """The attributes of an event that is exported as a span event, such as a retry or a policy's decision."""
    keys = _EVENT_FIELDS + (_EVENT_CONTENT_FIELDS if with_content else ())
    fields = {key: event[key] for key in keys if event.get(key)}
    return {f"mas.{key}": as_text(value) if isinstance(value, dict) else value for key, value in fields.items()}


class GenAiConventions:
    """Describes operations. It needs `env` to find the address of each model's provider."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._servers: dict[tuple[int, str], Json] = {}

    def describe(self, operation: Operation) -> SpanDescription:
        span, state = operation.span, operation.pattern_state
        describers = {"llm": self._model_call, "tool": _tool_call, "context": _context_call}
        description = describers.get(span.kind, self._agent)(operation)
        shared = {
            "gen_ai.agent.name": operation.agent.name,
            "gen_ai.conversation.id": operation.turn["session"],
            "error.type": error_type(span),
            "mas.effect.id": next((each["id"] for each in (span.start, span.end) if each and "id" in each), None),
            "mas.status": span.status,
            "mas.pattern": operation.pattern or operation.agent.pattern.name,
            "mas.pattern.phase": state["phase"] if state else None,
            "mas.pattern.iteration": state["iteration"] if state else None,
        }
        known = {key: value for key, value in (description.attributes | shared).items() if value is not None}
        return description._replace(attributes=known)

    def _agent(self, operation: Operation) -> SpanDescription:
        agent, start, end = operation.agent, operation.span.start, operation.span.end
        verb = "invoke_workflow" if agent.is_team and not agent.remote else "invoke_agent"
        attributes: Json = {
            "gen_ai.operation.name": verb,
            "gen_ai.agent.version": agent.version or None,
            "gen_ai.usage.input_tokens": operation.tokens_in,
            "gen_ai.usage.output_tokens": operation.tokens_out,
            "mas.turn": operation.turn["turn"],
            "mas.resumed": True if start and start["event"] == "turn_resume" else None,
        }
        if agent.remote:
            url = parse_url(agent.remote.url)
            attributes |= {"gen_ai.provider.name": "a2a", "server.address": url and url.host}
            attributes |= {"server.port": url and url.port}
        elif agent.is_team:
            attributes["gen_ai.workflow.name"] = agent.name
        else:
            attributes["gen_ai.provider.name"] = self._server(agent, agent.models["main"].name)["gen_ai.provider.name"]
        content: Json = {"user.id": start.get("user") if start else None}
        if start and (asked := start.get("query") or start.get("task")):
            content["gen_ai.input.messages"] = as_text(
                [{"role": "user", "parts": [{"type": "text", "content": asked}]}]
            )
        if end and (answer := end.get("answer") or end.get("result")):
            content["gen_ai.output.messages"] = _output({"role": "assistant", "content": str(answer)}, "stop")
        return SpanDescription(
            f"{verb} {agent.name}", SpanKind.CLIENT if agent.remote else SpanKind.INTERNAL, attributes, content
        )

    def _model_call(self, operation: Operation) -> SpanDescription:
        agent, model, end, state = operation.agent, operation.span.name, operation.span.end, operation.pattern_state
        choice = agent.models.get(state["phase"] if state else "main") or agent.models["main"]
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
        answered = end.get("model") if end else model
        names = (name for name in (choice.name, *choice.fallback) if agent.endpoint.wire_name(name) == answered)
        attributes |= self._server(agent, next(names, model)) | _request(choice.params)
        content: Json = {}
        if end and end["event"] == "llm_call_end" and end["status"] == "ok":
            attributes |= _response(end)
            if "message" in end:
                content["gen_ai.output.messages"] = _output(end["message"], end["finish"])
        return SpanDescription(f"chat {model}", SpanKind.CLIENT, attributes, content)

    def _server(self, agent: AgentPlan, model: str) -> Json:
        """The provider's name, host and port for a manifest's model name, cached."""
        if (key := (id(agent), model)) not in self._servers:
            endpoint, wire_name, url = agent.endpoint.for_model(model), agent.endpoint.wire_name(model), None
            provider = shown_provider(endpoint, wire_name)
            if endpoint.client not in ("embedded", "mock"):
                with contextlib.suppress(SetupError):  # The call itself has reported it.
                    url = destination_of(endpoint, self._env, wire_name).base
            found = {"gen_ai.provider.name": _PROVIDERS.get(provider, provider)}
            self._servers[key] = found | ({"server.address": url.host, "server.port": url.port} if url else {})
        return self._servers[key]


def _request(params: Json) -> Json:
    """The request's settings, cast to the conventions' types: a columnar backend drops a value of another type."""
    known: Json = {name: float(params[name]) for name in _FLOAT_PARAMS if _is_number(params.get(name))}
    known |= {name: int(params[param]) for param, name in _INTEGER_PARAMS.items() if _is_number(params.get(param))}
    if isinstance(stop := params.get("stop"), str | list):
        known["stop_sequences"] = [stop] if isinstance(stop, str) else list(map(str, stop))
    return {f"gen_ai.request.{name}": value for name, value in known.items()}


def _is_number(value: object) -> bool:
    """Whether the value is a number that fits protobuf's 64 bits."""
    return isinstance(value, int | float) and abs(value) < 2**63


def _response(end: LlmCallEnd) -> Json:
    return {
        "gen_ai.response.finish_reasons": [end["finish"]] if end.get("finish") else None,
        "gen_ai.usage.input_tokens": end["tokens"]["in"],
        "gen_ai.usage.output_tokens": end["tokens"]["out"],
        "gen_ai.usage.cache_read.input_tokens": end["tokens"].get("cached"),
        "gen_ai.usage.reasoning.output_tokens": end["tokens"].get("reasoning"),
        "mas.cost_usd": end.get("cost_usd"),
    }


def _tool_call(operation: Operation) -> SpanDescription:
    tool, start, end = operation.span.name, operation.span.start, operation.span.end
    attributes: Json = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
    attributes["gen_ai.tool.type"] = "function"
    content: Json = {}
    if start and start["event"] == "tool_call_start":
        attributes["mas.tool.effect"] = start.get("effect")
        content["gen_ai.tool.call.arguments"] = as_text(start["args"]) if "args" in start else None
    if end and end["event"] == "tool_call_end":
        attributes |= {"gen_ai.tool.call.id": end.get("call_id"), "mas.tool.cached": end.get("cached")}
        content["gen_ai.tool.call.result"] = end.get("result")
    return SpanDescription(f"execute_tool {tool}", SpanKind.INTERNAL, attributes, content)


def _context_call(operation: Operation) -> SpanDescription:
    """A memory recall and a context provider are retrievals. The conventions have no operation for the others."""
    end = operation.span.end
    if end is None or end["event"] not in ("memory_recall", "context_provided"):
        count = end["count"] if end and end["event"] == "memory_write" else None
        return SpanDescription(operation.span.name, SpanKind.INTERNAL, {"mas.count": count}, {})
    source = end["provider"] if end["event"] == "context_provided" else "memory"
    attributes = {"gen_ai.operation.name": "retrieval", "gen_ai.data_source.id": source}
    return SpanDescription(f"retrieval {source}", SpanKind.INTERNAL, attributes, {})


def _output(message: Message, finish: str) -> str:
    """A reply as the JSON text of `gen_ai.output.messages`."""
    parts: list[Json] = [{"type": "text", "content": text}] if (text := text_of(message)) else []
    for call in message.get("tool_calls", ()):
        name, written = call["function"]["name"], call["function"]["arguments"]
        arguments = json.loads(written) if is_json_object(written) else written
        parts.append({"type": "tool_call", "id": call["id"], "name": name, "arguments": arguments})
    # The message schema says `tool_call`, while `gen_ai.response.finish_reasons` keeps the provider's spelling.
    reason = "tool_call" if finish == "tool_calls" else finish
    return as_text([{"role": "assistant", "parts": parts, "finish_reason": reason}])
