"""An operation in the words of the GenAI semantic conventions, v1.41. Attributes of our own start with `mas.`."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from typing import NamedTuple

from opentelemetry.trace import SpanKind

from mas_runtime.core.errors import SetupError
from mas_runtime.core.event_json import as_text
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json, Message, text_of
from mas_runtime.llm.message_repair import is_json_object
from mas_runtime.llm.providers import destination_of, shown_provider
from mas_runtime.net.address import parse_url
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.telemetry.otel.operations import Operation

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
_FRACTIONS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
_COUNTS = {"max_tokens": "max_tokens", "max_completion_tokens": "max_tokens", "seed": "seed", "n": "choice.count"}
_NOTED = ("tool", "about", "hook", "rule", "decision", "by", "attempt", "wait_s", "count")
_NOTED_CONTENT = ("reason", "error", "message", "text", "details")


class Wording(NamedTuple):
    name: str
    kind: SpanKind
    attributes: Json
    """A value of None is not known."""
    content: Json


def error_type(operation: Operation) -> str | None:
    """None unless it went wrong. To wait for a person, or to be told no by one, is not to go wrong."""
    end = operation.end
    if end.get("status", "ok") in ("ok", "suspended", "denied"):
        return None
    if end.get("timed_out"):
        return "timeout"
    return str(end.get("error_type") or (f"{operation.kind}_error" if end["status"] == "error" else end["status"]))


def noted(event: Event, *, with_content: bool) -> Json:
    fields = {key: event[key] for key in (*_NOTED, *(_NOTED_CONTENT if with_content else ())) if event.get(key)}
    return {f"mas.{key}": as_text(value) if isinstance(value, dict) else value for key, value in fields.items()}


class Conventions:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._servers: dict[tuple[int, str], Json] = {}

    def word(self, operation: Operation) -> Wording:
        worder = {"agent": self._agent, "llm": self._model_call, "tool": _tool_call}.get(operation.kind, _consultation)
        wording, step = worder(operation), operation.start.get("dp_state", {})
        shared = {
            "gen_ai.agent.name": operation.agent.name,
            "gen_ai.conversation.id": operation.turn["session"],
            "error.type": error_type(operation),
            "mas.effect.id": operation.start.get("id") or operation.end.get("id"),
            "mas.status": operation.end.get("status"),
            "mas.pattern": operation.pattern or operation.agent.pattern.name,
            "mas.pattern.phase": step.get("phase"),
            "mas.pattern.iteration": step.get("iteration"),
        }
        known = {key: value for key, value in (wording.attributes | shared).items() if value is not None}
        return wording._replace(attributes=known)

    def _agent(self, operation: Operation) -> Wording:
        agent, start, end = operation.agent, operation.start, operation.end
        verb = "invoke_workflow" if agent.is_team and not agent.remote else "invoke_agent"
        attributes: Json = {
            "gen_ai.operation.name": verb,
            "gen_ai.agent.version": agent.version or None,
            "gen_ai.usage.input_tokens": operation.tokens_in,
            "gen_ai.usage.output_tokens": operation.tokens_out,
            "mas.turn": operation.turn["turn"],
            "mas.resumed": start.get("event") == "turn_resume" or None,
        }
        if agent.remote:
            url = parse_url(agent.remote.url)
            attributes |= {"gen_ai.provider.name": "a2a", "server.address": url and url.host}
            attributes |= {"server.port": url and url.port}
        elif agent.is_team:
            attributes["gen_ai.workflow.name"] = agent.name
        else:
            model = agent.endpoint.wire_name(agent.models["main"].name)
            attributes["gen_ai.provider.name"] = self._server(agent, model)["gen_ai.provider.name"]
        content: Json = {"user.id": start.get("user")}
        if asked := start.get("query") or start.get("task"):
            content["gen_ai.input.messages"] = as_text(
                [{"role": "user", "parts": [{"type": "text", "content": asked}]}]
            )
        if answer := end.get("answer") or end.get("result"):
            content["gen_ai.output.messages"] = _output({"role": "assistant", "content": answer}, "stop")
        return Wording(
            f"{verb} {agent.name}", SpanKind.CLIENT if agent.remote else SpanKind.INTERNAL, attributes, content
        )

    def _model_call(self, operation: Operation) -> Wording:
        agent, model, end = operation.agent, operation.start["model"], operation.end
        choice = agent.models.get(operation.start.get("dp_state", {}).get("phase")) or agent.models["main"]
        tokens = end["tokens"] if end.get("status") == "ok" and "tokens" in end else {}
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model,
            **self._server(agent, model),
            **_request(choice.params),
            "gen_ai.response.finish_reasons": [end["finish"]] if end.get("finish") else None,
            "gen_ai.usage.input_tokens": tokens.get("in"),
            "gen_ai.usage.output_tokens": tokens.get("out"),
            "gen_ai.usage.cache_read.input_tokens": tokens.get("cached"),
            "gen_ai.usage.reasoning.output_tokens": tokens.get("reasoning"),
            "mas.cost_usd": end.get("cost_usd"),
        }
        content = {"gen_ai.output.messages": _output(end["message"], end["finish"])} if "message" in end else {}
        return Wording(f"chat {model}", SpanKind.CLIENT, attributes, content)

    def _server(self, agent: AgentPlan, model: str) -> Json:
        if (key := (id(agent), model)) not in self._servers:
            endpoint, url = agent.endpoint, None
            provider = shown_provider(endpoint, model)
            if endpoint.client not in ("embedded", "mock"):
                with contextlib.suppress(SetupError):  # The call itself has reported it.
                    url = destination_of(endpoint, self._env, model).base
            found = {"gen_ai.provider.name": _PROVIDERS.get(provider, provider)}
            self._servers[key] = found | ({"server.address": url.host, "server.port": url.port} if url else {})
        return self._servers[key]


def _request(params: Json) -> Json:
    """Each in the type that the conventions give it: a backend that stores columns drops a value of another."""
    known: Json = {name: float(params[name]) for name in _FRACTIONS if _is_number(params.get(name))}
    known |= {name: int(params[param]) for param, name in _COUNTS.items() if _is_number(params.get(param))}
    if isinstance(stop := params.get("stop"), str | list):
        known["stop_sequences"] = [stop] if isinstance(stop, str) else list(map(str, stop))
    return {f"gen_ai.request.{name}": value for name, value in known.items()}


def _is_number(value: object) -> bool:
    """Protobuf has no room for a larger one."""
    return isinstance(value, int | float) and abs(value) < 2**63


def _tool_call(operation: Operation) -> Wording:
    start, end = operation.start, operation.end
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": start["tool"],
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": end.get("call_id"),
        "mas.tool.effect": start.get("effect"),
        "mas.tool.cached": end.get("cached"),
    }
    content = {
        "gen_ai.tool.call.arguments": as_text(start["args"]) if "args" in start else None,
        "gen_ai.tool.call.result": end.get("result"),
    }
    return Wording(f"execute_tool {start['tool']}", SpanKind.INTERNAL, attributes, content)


def _consultation(operation: Operation) -> Wording:
    if operation.kind == "memory_write":
        return Wording("memory_write", SpanKind.INTERNAL, {"mas.count": operation.end.get("count")}, {})
    source = operation.end.get("provider", "memory")
    attributes = {"gen_ai.operation.name": "retrieval", "gen_ai.data_source.id": source}
    return Wording(f"retrieval {source}", SpanKind.INTERNAL, attributes, {})


def _output(message: Message, finish: str) -> str:
    parts: list[Json] = [{"type": "text", "content": text}] if (text := text_of(message)) else []
    for call in message.get("tool_calls", ()):
        name, written = call["function"]["name"], call["function"]["arguments"]
        arguments = json.loads(written) if is_json_object(written) else written
        parts.append({"type": "tool_call", "id": call["id"], "name": name, "arguments": arguments})
    # The messages' schema has its own word, unlike `gen_ai.response.finish_reasons`, which has the provider's.
    reason = "tool_call" if finish == "tool_calls" else finish
    return as_text([{"role": "assistant", "parts": parts, "finish_reason": reason}])
