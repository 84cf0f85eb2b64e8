"""Resolves `openapi:SERVER[/GLOB]` to the operations that it chooses."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from mas_runtime.compiler.compilation import AgentContext
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.openapi.document import Document, Listed, UnusableError, read_document
from mas_runtime.compiler.openapi.operation import read_operation
from mas_runtime.core.problems import display_path, suggest
from mas_runtime.core.tool_names import legal_characters, names_for_model
from mas_runtime.core.tools import MAX_OFFERED_TOOLS, any_name_matches
from mas_runtime.spec.openapi_tools import PREFIX, ApiOperation, ApiServer
from mas_runtime.spec.tool_sources import ToolSource, is_glob

_Source = TypeVar("_Source", bound=ToolSource)
_RUNTIME_TOOLS = ("activate_skill", "read_skill_file", "discover_tools", "read_result", "search_knowledge")


class DeclaredApi(NamedTuple):
    """A tool server with `protocol: openapi`. Its document is read only for an agent that uses it."""

    server: ApiServer
    document: Path | None
    """None if the file is missing, which has been reported."""
    entry: Node

    @property
    def tools(self) -> list[str] | None:
        """The only operations that agents may use; None for all."""
        names = [each.text for each in self.entry["tools"]]
        return names if self.entry["tools"].is_list and "*" not in names else None


def bind_operations(context: AgentContext, apis: Mapping[str, DeclaredApi], name: Node) -> list[ApiOperation]:
    """The operations that an entry chooses, in the document's order."""
    findings, written = context.findings, name.text.removeprefix(PREFIX)
    known = [each for each in apis if f"{written}/".startswith(f"{each}/")]
    if not known:
        remedy = suggest(written.partition("/")[0], apis, label="The OpenAPI servers are")
        remedy = remedy or "Declare it with `protocol: openapi` in a ToolServerRegistry; see docs/openapi.md."
        findings.error(name, f"unknown tool server '{written.partition('/')[0]}'", remedy)
        return []
    api = apis[max(known, key=len)]
    document = api.document and read_document(api.document, context.compilation.files, findings)
    if not document or not (server := _with_url(context, api, document)):
        return []
    select, operations = written[len(server.id) + 1 :] or "*", []
    for listed in _chosen(context, api, document, name, select):
        ignored: list[str] = []
        try:
            operations.append(read_operation(document, listed, server, ignored.append))
        except UnusableError as error:
            cause = f"'{listed.id}' ({listed.method} {listed.route}) cannot be a tool, as {error}"
            if is_glob(select):
                findings.warn(name, cause, "It is left out.")
            else:
                findings.error(name, cause, f"Remove it, or change {display_path(api.document or '')}.")
        for cause in ignored:
            findings.warn(name, f"in '{listed.id}', {cause}", f"Correct {display_path(api.document or '')}.")
    return operations


def bind_plain_name(context: AgentContext, apis: Mapping[str, DeclaredApi], name: Node) -> list[ApiOperation]:
    """The operation that a server declares by this name under its `tools`, if one does."""
    owners = [key for key, api in apis.items() if any_name_matches(api.tools or (), [name.text])]
    return bind_operations(context, apis, name.with_value(f"{PREFIX}{owners[-1]}/{name.text}")) if owners else []


def _with_url(context: AgentContext, api: DeclaredApi, document: Document) -> ApiServer | None:
    if url := api.server.url or document.server_url:
        return dataclasses.replace(api.server, url=url)
    cause = f"the server '{api.server.id}' has no url, and its document's `servers` give no whole one"
    context.findings.error(api.entry, cause, "Add one, such as `url: https://api.example.com/v1`.")
    return None


def _chosen(context: AgentContext, api: DeclaredApi, document: Document, name: Node, select: str) -> list[Listed]:
    allowed = document.operations
    if api.tools is not None:
        for each in api.entry["tools"]:
            if not _matching(allowed, [each.text]):
                cause = f"the document of '{api.server.id}' has no operation '{each.text}'"
                context.findings.error(each, cause, suggest(each.text, [listed.id for listed in allowed]))
        allowed = _matching(allowed, api.tools)
    if not (chosen := _matching(allowed, [select])):
        cause = f"the server '{api.server.id}' {'has' if api.tools is None else 'declares'} no operation '{select}'"
        context.findings.error(name, cause, suggest(select, [listed.id for listed in allowed], label="It has"))
    return chosen


def _matching(operations: list[Listed], globs: Sequence[str]) -> list[Listed]:
    return [each for each in operations if any_name_matches((each.id, legal_characters(each.id)), globs)]


def chosen_twice(
    first: ApiOperation, first_entry: Node, second: ApiOperation, entry: Node
) -> tuple[ApiOperation, Node]:
    """An operation that two entries choose, and the entry whose options win: the more specific, or else the later."""

    def specificity(written: Node) -> tuple[bool, bool]:
        name = (written["name"] or written).text
        is_whole_server = name.removesuffix("/*") == PREFIX + first.api.id
        return not is_whole_server, not is_glob(name)

    first_wins = specificity(first_entry) > specificity(entry)
    weaker, stronger = (second, first) if first_wins else (first, second)
    given = {key: value for key, value in dataclasses.asdict(stronger.options).items() if value is not None}
    given["hidden"] = first.options.hidden and second.options.hidden
    merged = dataclasses.replace(first, options=dataclasses.replace(weaker.options, **given))
    return merged, first_entry if first_wins else entry


def name_operations(context: AgentContext, spec: Node, tools: list[_Source]) -> list[_Source]:
    """Gives each operation a legal name that none of the agent's other tools has. MCP tools are named after these."""
    operations: list[ApiOperation] = [each for each in tools if isinstance(each, ApiOperation)]
    if not operations:
        return tools
    if (count := sum(not each.options.hidden for each in operations)) > MAX_OFFERED_TOOLS:
        cause = f"this puts {count} operations in the prompt, and some providers refuse more than {MAX_OFFERED_TOOLS}"
        context.findings.warn(spec["tools"], cause, "Choose a few with openapi:SERVER/GLOB, or use tool_registry.")
    others = (each for each in tools if not isinstance(each, ApiOperation) and not each.server)
    taken = [*_RUNTIME_TOOLS, *(tool.names[0] for each in others for tool in each.list_tools())]
    names = iter(names_for_model([(each.api.id, each.id) for each in operations], taken))
    named = [dataclasses.replace(each, name=next(names)) if isinstance(each, ApiOperation) else each for each in tools]
    origins = context.compilation.origins
    for each in named:
        if isinstance(each, ApiOperation):  # Replay and the loader know a tool only by the model's name for it.
            origins[f"{context.key}/tool/{each.name}"] = origins[f"{context.key}/{each.origin}"]
    return named
