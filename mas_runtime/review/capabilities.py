"""Changes to what an agent can reach: tools, servers, code and delegates."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from mas_runtime.compiler.tool_inventory import ToolEntry, tools_of
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import normalize_name
from mas_runtime.review.changes import Notes, paired
from mas_runtime.review.snapshot import Side
from mas_runtime.review.subsumption import covers
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.spec.resources import Code, PythonTool, ServerTools, ToolServer


class Program(NamedTuple):
    """Code that the runtime calls, with its settings."""

    code: Code
    params: Json


def compare_programs(
    notes: Notes, kind: str, old: dict[str, Program], new: dict[str, Program], origin: str, if_removed: str = ""
) -> None:
    for name, before, after in paired(old, new):
        subject, at = f"{kind} {name}", f"{origin}/{name}"
        if before and after:
            _compare_code(notes, kind, subject, before, after, at)
        else:
            shown = [each and side.name_of(each.code) for side, each in ((notes.base, before), (notes.head, after))]
            notes.value(subject, shown[0], shown[1], at, f"a new {kind}" if after else if_removed)


def _compare_code(notes: Notes, kind: str, subject: str, old: Program, new: Program, origin: str) -> None:
    before, after = notes.base.code(old.code), notes.head.code(new.code)
    same_texts = sorted(before.values()) == sorted(after.values()) and before.items() <= (before | after).items()
    moved = before and same_texts and old.code.attribute == new.code.attribute
    widens = "" if moved else f"changed {kind} code"
    notes.value(subject, notes.base.name_of(old.code), notes.head.name_of(new.code), origin, widens)
    if not moved:
        notes.files(f"code of {subject}", before, after, widens)
    if new.code.file.startswith("@") or new.code.module.startswith("mas_runtime."):
        notes.settings(f"params of {subject}", old.params, new.params, origin, kind="bundled")
    else:
        notes.address(f"params of {subject}", old.params, new.params, origin, "a setting that steers your own code")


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


def _by_name(agent: AgentPlan) -> dict[str, ToolEntry]:
    # Delegates are compared as such.
    tools = tools_of("", dataclasses.replace(agent, peers=()))
    named: dict[str, ToolEntry] = {}
    for reach in sorted(tools, key=lambda each: _server_of(each) or ""):
        named[reach.names[-1] if normalize_name(reach.name) in named else normalize_name(reach.name)] = reach
    return named


def _server_of(reach: ToolEntry) -> str | None:
    return reach.tool.server.id if isinstance(reach.tool, ServerTools) else "" if reach.tool else None


def _covers(old: ToolEntry, new: ToolEntry) -> bool:
    return old.unlisted and covers(old.names[-1], new.names[-1])


def _target(side: Side, reach: ToolEntry) -> str:
    if isinstance(reach.tool, ServerTools):
        return f"{'whatever is offered by' if reach.unlisted else 'from'} the MCP server {reach.tool.server.id}"
    return side.name_of(reach.tool.code) if reach.tool else "the runtime's own"


def _compare_tool(notes: Notes, old: ToolEntry, new: ToolEntry) -> None:
    subject, origin, before, after = f"tool {new.name}", new.origin.removeprefix("/"), old.tool, new.tool
    if before and after:
        notes.settings(subject, _with_known_effect(before), _with_known_effect(after), origin)
    if isinstance(before, PythonTool) and isinstance(after, PythonTool):
        _compare_code(
            notes, "tool", subject, Program(before.code, before.params), Program(after.code, after.params), origin
        )


def _with_known_effect(tool: PythonTool | ServerTools) -> PythonTool | ServerTools:
    """The bundled tools only read, so writing that out changes nothing."""
    if isinstance(tool, PythonTool) and tool.code.file.startswith("@") and not tool.options.effect:
        return dataclasses.replace(tool, options=dataclasses.replace(tool.options, effect="read"))
    return tool


def _servers(agent: AgentPlan) -> dict[str, ToolServer]:
    return {tool.server.id: tool.server for tool in agent.tools if isinstance(tool, ServerTools)}


def _compare_server(notes: Notes, name: str, old: ToolServer | None, new: ToolServer | None) -> None:
    def located(side: Side, server: ToolServer) -> ToolServer:
        return dataclasses.replace(server, cwd=side.label(side.plan.path(server.cwd)) if server.command else "")

    before, after = old and located(notes.base, old), new and located(notes.head, new)
    source = (notes.head if new else notes.base).where("", "server", name)
    if old and new:
        notes.settings(f"server {name}", before, after, source=source)
        sources = notes.base.server_code(old), notes.head.server_code(new)
        notes.files(f"code of server {name}", *sources, "changed tool code")
    else:
        notes.value(f"server {name}", before, after, "", "a new server" if new else "", source)


def compare_delegates(notes: Notes, old: AgentPlan, new: AgentPlan) -> None:
    for name, before, after in paired(*({peer.id: peer for peer in agent.peers} for agent in (old, new))):
        side, peer = (notes.head, after) if after else (notes.base, before)
        source = side.where(peer.key, "member") if peer else ""
        subject = f"{'member' if new.is_team or old.is_team else 'delegate'} {name}"
        if before and after:
            notes.settings(subject, before, after, source=source)
        else:
            shown = [each and {"tool": each.tool, "description": each.description} for each in (before, after)]
            notes.value(subject, shown[0], shown[1], "", "a new delegate" if after else "", source)
