"""Compares what an agent can use between two revisions: tools, MCP servers, user code and delegates."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from mas_runtime.compiler.tool_inventory import InventoryEntry, tools_of
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import normalize_name
from mas_runtime.review.changes import ChangeRecorder, paired
from mas_runtime.review.snapshot import StackSnapshot
from mas_runtime.review.subsumption import covers
from mas_runtime.spec.code import Code
from mas_runtime.spec.openapi_tools import ApiOperation, ApiServer
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.spec.tool_sources import ToolServer


class ConfiguredCode(NamedTuple):
    """Python code that the runtime calls, with the params that it is given."""

    code: Code
    params: Json


def compare_user_code(
    recorder: ChangeRecorder,
    kind: str,
    old: dict[str, ConfiguredCode],
    new: dict[str, ConfiguredCode],
    origin: str,
    if_removed: str = "",
) -> None:
    """Records added, removed and changed plugins, context providers, patterns or embedders.

    `if_removed` is the reason that a removal widens, if it does.
    """
    for name, before, after in paired(old, new):
        subject, at = f"{kind} {name}", f"{origin}/{name}"
        if before and after:
            _compare_code(recorder, kind, subject, before, after, at)
        else:
            shown = [
                each and snapshot.name_of(each.code)
                for snapshot, each in ((recorder.base, before), (recorder.head, after))
            ]
            recorder.value(subject, shown[0], shown[1], at, f"a new {kind}" if after else if_removed)


def _compare_code(
    recorder: ChangeRecorder, kind: str, subject: str, old: ConfiguredCode, new: ConfiguredCode, origin: str
) -> None:
    before, after = recorder.base.code(old.code), recorder.head.code(new.code)
    same_texts = sorted(before.values()) == sorted(after.values()) and before.items() <= (before | after).items()
    moved = before and same_texts and old.code.attribute == new.code.attribute
    widens = "" if moved else f"changed {kind} code"
    recorder.value(subject, recorder.base.name_of(old.code), recorder.head.name_of(new.code), origin, widens)
    if not moved:
        recorder.files(f"code of {subject}", before, after, widens)
    if new.code.is_bundled or new.code.module.startswith("mas_runtime."):
        recorder.settings(f"params of {subject}", old.params, new.params, origin, kind="bundled")
    else:
        recorder.resolved_value(
            f"params of {subject}", old.params, new.params, origin, "a setting that steers your own code"
        )


def compare_tools(recorder: ChangeRecorder, old: AgentPlan, new: AgentPlan) -> None:
    before, after = (_by_name(agent) for agent in (old, new))
    for _, was, now in paired(before, after):
        if was and now and type(was.source) is type(now.source) and _server_of(was) == _server_of(now):
            _compare_tool(recorder, was, now)
        elif entry := now or was:
            widens = "a new tool" if now and not any(_covers(each, now) for each in before.values()) else ""
            if widens and entry.source and entry.source.params.get("allow_private"):
                widens += ", with access to private addresses"
            shown = was and _target(recorder.base, was), now and _target(recorder.head, now)
            recorder.value(f"tool {entry.name}", *shown, entry.origin.removeprefix("/"), widens)
    for name, server, now_server in paired(*(_servers(agent) for agent in (old, new))):
        _compare_server(recorder, name, server, now_server)
    for name, api, now_api in paired(*(_apis(agent) for agent in (old, new))):
        source = (recorder.head if now_api else recorder.base).where("", "server", name)
        if api and now_api:
            recorder.settings(f"API {name}", api, now_api, source=source)
        else:
            recorder.value(f"API {name}", api, now_api, "", "a new server" if now_api else "", source)


def _by_name(agent: AgentPlan) -> dict[str, InventoryEntry]:
    # Delegation tools are left to compare_delegates.
    tools = tools_of("", dataclasses.replace(agent, peers=()))
    named: dict[str, InventoryEntry] = {}
    for entry in sorted(tools, key=_server_of):
        named[entry.names[-1] if normalize_name(entry.name) in named else normalize_name(entry.name)] = entry
    return named


def _server_of(entry: InventoryEntry) -> str:
    if isinstance(entry.source, ApiOperation):
        return entry.source.api.id
    return entry.source.server.id if entry.source and entry.source.server else ""


def _covers(old: InventoryEntry, new: InventoryEntry) -> bool:
    """Whether `old` stood for a server's unlisted tools, and so already included `new`."""
    return old.unlisted and covers(old.names[-1], new.names[-1])


def _target(snapshot: StackSnapshot, entry: InventoryEntry) -> str:
    if entry.source is None:
        return "the runtime's own"
    target = entry.source.describe(snapshot.name_of)
    return f"whatever is offered by {target}" if entry.unlisted else f"from {target}" if entry.source.server else target


def _compare_tool(recorder: ChangeRecorder, old: InventoryEntry, new: InventoryEntry) -> None:
    subject, origin, before, after = f"tool {new.name}", new.origin.removeprefix("/"), old.source, new.source
    if after and not (after.code or after.server):  # Its tools share the entry's settings, so those are shown once.
        if new.names != after.list_tools()[0].names:
            return
        subject = f"tool {after.listed_name}"
    if before and after and (settings := after.diff_settings()):
        recorder.settings(subject, before.diff_settings(), settings, origin)
    if before and after and before.code and after.code:
        was, now = ConfiguredCode(before.code, before.params), ConfiguredCode(after.code, after.params)
        _compare_code(recorder, "tool", subject, was, now, origin)


def _servers(agent: AgentPlan) -> dict[str, ToolServer]:
    return {tool.server.id: tool.server for tool in agent.tools if tool.server}


def _apis(agent: AgentPlan) -> dict[str, ApiServer]:
    return {tool.api.id: tool.api for tool in agent.tools if isinstance(tool, ApiOperation)}


def _compare_server(recorder: ChangeRecorder, name: str, old: ToolServer | None, new: ToolServer | None) -> None:
    def located(snapshot: StackSnapshot, server: ToolServer) -> ToolServer:
        return dataclasses.replace(server, cwd=snapshot.label(snapshot.plan.path(server.cwd)) if server.command else "")

    before, after = old and located(recorder.base, old), new and located(recorder.head, new)
    source = (recorder.head if new else recorder.base).where("", "server", name)
    if old and new:
        recorder.settings(f"server {name}", before, after, source=source)
        sources = recorder.base.server_code(old), recorder.head.server_code(new)
        recorder.files(f"code of server {name}", *sources, "changed tool code")
    else:
        recorder.value(f"server {name}", before, after, "", "a new server" if new else "", source)


def compare_delegates(recorder: ChangeRecorder, old: AgentPlan, new: AgentPlan) -> None:
    for name, before, after in paired(*({peer.id: peer for peer in agent.peers} for agent in (old, new))):
        snapshot, peer = (recorder.head, after) if after else (recorder.base, before)
        source = snapshot.where(peer.key, "member") if peer else ""
        subject = f"{'member' if new.is_team or old.is_team else 'delegate'} {name}"
        if before and after:
            recorder.settings(subject, before, after, source=source)
        else:
            shown = [each and {"tool": each.tool, "description": each.description} for each in (before, after)]
            recorder.value(subject, shown[0], shown[1], "", "a new delegate" if after else "", source)
