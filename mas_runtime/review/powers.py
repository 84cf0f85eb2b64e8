"""Changes to what an agent can reach: tools, servers, code, delegates and endpoints."""

from __future__ import annotations

import dataclasses
import operator
import re
from typing import Any, NamedTuple

from mas_runtime.adapters.llm.providers import api_provider
from mas_runtime.compiler.reach import Reach, tools_of
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import same_name
from mas_runtime.review.changes import Notes, paired
from mas_runtime.review.covering import covers
from mas_runtime.review.side import Side
from mas_runtime.spec.endpoint import Price
from mas_runtime.spec.plan import AgentPlan, ModelChoice
from mas_runtime.spec.resources import Code, PythonTool, ServerTools, ToolServer

ENDPOINT = "another endpoint or key variable"
_NAMES_A_PLACE = re.compile(r"url|endpoint|backend|provider$|proxy|_env$|headers|web_search|server|fallback|_base$")


class Program(NamedTuple):
    """Code that the runtime calls, with its settings."""

    code: Code
    params: Json


def compare_programs(notes: Notes, kind: str, old: dict[str, Program], new: dict[str, Program], origin: str) -> None:
    for name, before, after in paired(old, new):
        subject, at = f"{kind} {name}", f"{origin}/{name}"
        if before and after:
            _compare_code(notes, kind, subject, before, after, at)
        else:
            shown = [each and side.name_of(each.code) for side, each in ((notes.base, before), (notes.head, after))]
            notes.value(subject, shown[0], shown[1], at, f"a new {kind}" if after else "")


def _compare_code(notes: Notes, kind: str, subject: str, old: Program, new: Program, origin: str) -> None:
    before, after = notes.base.code(old.code), notes.head.code(new.code)
    same_texts = sorted(before.values()) == sorted(after.values()) and before.items() <= (before | after).items()
    moved = before and same_texts and old.code.attribute == new.code.attribute
    widens = "" if moved else f"changed {kind} code"
    notes.value(subject, notes.base.name_of(old.code), notes.head.name_of(new.code), origin, widens)
    if not moved:
        notes.files(f"code of {subject}", before, after, widens)
    for key, was, now in paired(old.params, new.params):
        notes.value(f"{key} of {subject}", was, now, origin, _setting_widens(key, was, now, new.code))


def _setting_widens(key: str, old: Any, new: Any, code: Code) -> str:
    if key == "allow_private":
        hosts = isinstance(old, list) and isinstance(new, list) and all(each in old for each in new)
        return "" if not new or old is True or hosts else "access to private addresses"
    if code.file.startswith("@") or code.module.startswith("mas_runtime."):
        return ENDPOINT if _NAMES_A_PLACE.search(key) else ""
    return "a setting that steers your own code"


def compare_tools(notes: Notes, old: AgentPlan, new: AgentPlan) -> None:
    before, after = (_by_name(agent) for agent in (old, new))
    for _, was, now in paired(before, after):
        if was and now and _server_of(was) == _server_of(now):
            _compare_tool(notes, was, now)
        elif reach := now or was:
            widens = "a new tool" if now and not any(_covers(each, now) for each in before.values()) else ""
            if widens and isinstance(reach.tool, PythonTool) and reach.tool.params.get("allow_private"):
                widens += ", with access to private addresses"
            shown = was and _target(notes.base, was), now and _target(notes.head, now)
            notes.value(f"tool {reach.name}", *shown, reach.origin.removeprefix("/"), widens)
    for name, server, now_server in paired(*(_servers(agent) for agent in (old, new))):
        _compare_server(notes, name, server, now_server)


def _by_name(agent: AgentPlan) -> dict[str, Reach]:
    # Delegates are compared as such.
    tools = tools_of("", dataclasses.replace(agent, peers=()))
    named: dict[str, Reach] = {}
    for reach in sorted(tools, key=lambda each: _server_of(each) or ""):
        named[reach.names[-1] if same_name(reach.name) in named else same_name(reach.name)] = reach
    return named


def _server_of(reach: Reach) -> str | None:
    return reach.tool.server.id if isinstance(reach.tool, ServerTools) else "" if reach.tool else None


def _covers(old: Reach, new: Reach) -> bool:
    return old.unlisted and covers(old.names[-1], new.names[-1])


def _target(side: Side, reach: Reach) -> str:
    if isinstance(reach.tool, ServerTools):
        return f"{'whatever is offered by' if reach.unlisted else 'from'} the MCP server {reach.tool.server.id}"
    return side.name_of(reach.tool.code) if reach.tool else "the runtime's own"


def _compare_tool(notes: Notes, old: Reach, new: Reach) -> None:
    subject, origin, before, after = f"tool {new.name}", new.origin.removeprefix("/"), old.tool, new.tool
    if before and after:
        was, now = before.options, after.options
        widens = (
            ENDPOINT if now.cache_url and notes.base.meant(was.cache_url) != notes.head.meant(now.cache_url) else ""
        )
        is_bundled = isinstance(after, PythonTool) and after.code.file.startswith("@")
        if was.effect != now.effect != "write" and was.effect in (None, "write") and not is_bundled:
            widens = "after a crash it may run again with nobody asked"
        notes.address(f"options of {subject}", was, now, origin, widens)
    if isinstance(before, PythonTool) and isinstance(after, PythonTool):
        _compare_code(
            notes, "tool", subject, Program(before.code, before.params), Program(after.code, after.params), origin
        )
        notes.value(f"description of {subject}", before.description, after.description, origin)
        widens = "other arguments for a tool" if _shape(before.parameters) != _shape(after.parameters) else ""
        notes.value(f"parameters of {subject}", before.parameters, after.parameters, origin, widens)


def _shape(parameters: Json | None) -> Json | None:
    if parameters is None:
        return None
    wording = ("description", "examples")
    fields = parameters["properties"].items()
    return parameters | {
        "properties": {name: {k: v for k, v in each.items() if k not in wording} for name, each in fields}
    }


def _servers(agent: AgentPlan) -> dict[str, ToolServer]:
    return {tool.server.id: tool.server for tool in agent.tools if isinstance(tool, ServerTools)}


def _compare_server(notes: Notes, name: str, old: ToolServer | None, new: ToolServer | None) -> None:
    def reached_at(side: Side, server: ToolServer | None) -> Json | None:
        if server is None:
            return None
        fields = {key: getattr(server, key) for key in ("transport", "url", "headers", "command", "args", "env")}
        return fields | ({"cwd": side.label(side.plan.path(server.cwd))} if server.command else {})

    source = (notes.head if new else notes.base).where("", "server", name)
    widens = "" if not new else ENDPOINT if old else "a new server"
    notes.address(f"server {name}", reached_at(notes.base, old), reached_at(notes.head, new), "", widens, source)
    if old and new:
        notes.value(f"timeout of server {name}", old.timeout, new.timeout, source=source)
        sources = notes.base.server_code(old), notes.head.server_code(new)
        notes.files(f"code of server {name}", *sources, "changed tool code")


def compare_delegates(notes: Notes, old: AgentPlan, new: AgentPlan) -> None:
    for name, before, after in paired(*({peer.id: peer for peer in agent.peers} for agent in (old, new))):
        side, peer = (notes.head, after) if after else (notes.base, before)
        source = side.where(peer.key, "member") if peer else ""
        shown = [each and {"tool": each.tool, "description": each.description} for each in (before, after)]
        subject = f"{'member' if new.is_team or old.is_team else 'delegate'} {name}"
        notes.value(subject, shown[0], shown[1], widens="" if before else "a new delegate", source=source)
    notes.address("remote agent", old.remote, new.remote, "remote", ENDPOINT if _moved(notes, old, new) else "")


def _moved(notes: Notes, old: AgentPlan, new: AgentPlan) -> bool:
    before, after = (each.remote and (each.remote.url, each.remote.api_key_env) for each in (old, new))
    return bool(
        notes.base.meant(before) != notes.head.meant(after) or notes.base.shown(before) != notes.head.shown(after)
    )


def compare_models(notes: Notes, key: str, old: AgentPlan, new: AgentPlan) -> None:
    fields = ("client", "api_base", "api_key_env", "headers", "embedded")
    before, after = ({field: getattr(agent.endpoint, field) for field in fields} for agent in (old, new))
    notes.address("model endpoint", before, after, "endpoint", "" if new.endpoint.client == "mock" else ENDPOINT)
    for field in ("timeout_s", "max_retries"):
        notes.value(f"{field} of the endpoint", getattr(old.endpoint, field), getattr(new.endpoint, field), "endpoint")
    budgeted = any(notes.head.agents[each].budget.max_cost_usd is not None for each in notes.head.callers_of(key))
    for name, was, now in paired(old.endpoint.prices, new.endpoint.prices):
        dearer = was and now and all(map(operator.ge, _rates(now), _rates(was)))
        widens = "another price under a cost budget" if budgeted and not dearer else ""
        notes.value(f"price of {name}", was, now, "endpoint", widens)
    for phase, choice, now_choice in paired(old.models, new.models):
        shown = [each and _model(agent, each) for agent, each in ((old, choice), (new, now_choice))]
        elsewhere = now_choice and _served_by(new, now_choice) != _served_by(old, choice or old.models["main"])
        widens = ENDPOINT if elsewhere and new.endpoint.client != "mock" else ""
        notes.value(f"model {phase}", shown[0], shown[1], f"model/{phase}", widens)


def _model(agent: AgentPlan, choice: ModelChoice) -> Json:
    settings = {"tool_calling": choice.tool_calling, "context_window": choice.context_window}
    return {"model": agent.endpoint.wire_name(choice.name), **choice.params, **settings}


def _rates(price: Price) -> tuple[float, ...]:
    return price.input, price.output, price.input if price.cached_input is None else price.cached_input


def _served_by(agent: AgentPlan, choice: ModelChoice) -> tuple[str, Json]:
    return api_provider(agent.endpoint, agent.endpoint.wire_name(choice.name)), _places_in(choice.params)


def _places_in(params: Json) -> Json:
    body = params.get("extra_body")
    every = params | (body if isinstance(body, dict) else {})
    return {key: value for key, value in every.items() if _NAMES_A_PLACE.search(key)}


def _hosted_embedder(agent: AgentPlan) -> str:
    return agent.embedder.model or agent.endpoint.default_embedder or "" if agent.embedder.type == "provider" else ""


def compare_memory(notes: Notes, old: AgentPlan, new: AgentPlan) -> None:
    def store(agent: AgentPlan) -> Json | None:
        memory = agent.memory
        remote = memory and (memory.type == "redis" or memory.url)
        return (
            {"type": memory.type, "url": memory.url, "api_key_env": memory.api_key_env} if memory and remote else None
        )

    def settings(agent: AgentPlan) -> Json | None:
        fields = dataclasses.asdict(agent.memory) if agent.memory else {}
        return {key: value for key, value in fields.items() if key not in ("url", "api_key_env", "seeds")} or None

    def seeds(agent: AgentPlan) -> str | None:
        return "\n".join(seed.content for seed in agent.memory.seeds) or None if agent.memory else None

    notes.address("memory server", store(old), store(new), "memory", ENDPOINT if store(new) else "")
    notes.value("memory", settings(old), settings(new), "memory")
    if seeds(old) == seeds(new) and old.memory and new.memory:
        notes.value("memory seeds", old.memory.seeds, new.memory.seeds, "memory")
    notes.value("memory seeds", seeds(old), seeds(new), "memory")
    hosted = [_hosted_embedder(agent) for agent in (old, new)]
    shown = [
        {"type": a.embedder.type, "model": a.embedder.model or name} for a, name in zip((old, new), hosted, strict=True)
    ]
    used = filter(None, (hosted[0], old.endpoint.wire_name(old.models["main"].name)))
    known = {api_provider(old.endpoint, name) for name in used}
    widens = ENDPOINT if hosted[1] and api_provider(new.endpoint, hosted[1]) not in known else ""
    notes.value("embedder", shown[0], shown[1], "memory", widens)
    code = [{"code": Program(agent.embedder.code, {})} if agent.embedder.code else {} for agent in (old, new)]
    compare_programs(notes, "embedder", code[0], code[1], "memory")
