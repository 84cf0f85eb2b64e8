"""Resolves the entries under `tools` and `tool_registry` to tool sources."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator
from pathlib import Path

from mas_runtime.compiler.builtin_tools import BUILTINS, BuiltinSource, bind_builtin
from mas_runtime.compiler.code import check_params, code_at, code_in_file, describe_code, offered_names, registered_code
from mas_runtime.compiler.compilation import AgentContext
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.flavour import Flavour
from mas_runtime.compiler.infra import Infra, keep_out_of_plan
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.openapi.binding import bind_operations, bind_plain_name, chosen_twice, name_operations
from mas_runtime.compiler.proximity import BUNDLED_TOOL_ALIASES, Found
from mas_runtime.core.bundled import LIBRARY
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, suggest
from mas_runtime.core.tools import any_name_matches, normalize_name
from mas_runtime.spec.code import Code
from mas_runtime.spec.openapi_tools import ApiOperation
from mas_runtime.spec.plan import StoredToolSource
from mas_runtime.spec.tool_sources import (
    OFFERED_AS,
    MemoryTools,
    PythonTool,
    ServerTools,
    ToolOptions,
    ToolSource,
    is_glob,
)

_BUNDLED_REFERENCE = re.compile(r"(?:samples|standard):tools/([\w-]+)\.tool\.ya?ml")
_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


Bound = StoredToolSource | MemoryTools


def bind_tools(context: AgentContext, spec: Node, flavour: Flavour, infra: Infra) -> list[Bound]:
    """Resolves an agent's tools. A tool listed twice is bound once; one in both lists is offered from the start."""
    binder, name_code = _Binder(context, flavour, infra), functools.partial(describe_code, context)
    taken: dict[str, tuple[Bound, Node]] = {}
    listed = [
        (tool, entry, hidden)
        for hidden, entries in ((False, spec["tools"]), (True, spec["tool_registry"]))
        for entry in entries
        for tool in binder.bind(entry, hidden)
    ]
    for tool, entry, hidden in [*listed, *_implied_tools(context, listed)]:
        name = tool.listed_name
        if isinstance(tool, PythonTool) and not _LEGAL_NAME.fullmatch(name):
            remedy = "Models take names of up to 64 ASCII letters, digits, `_` and `-`."
            context.findings.error(entry, f"'{name}' cannot be a tool's name", remedy)
        first, listed_at = taken.setdefault(normalize_name(name), (tool, entry))
        if first is tool:
            chosen_at = entry.first("ref", "function", "class_name", "module_path") or entry
            context.record_origin(chosen_at, tool.origin)
            context.record_binding("tool", name, tool.describe(name_code), entry)
            check_allowed(context, flavour, tool, entry)
        elif first.describe(name_code) != tool.describe(name_code):
            remedy = f"The other is listed at {listed_at.place.short}. Rename or remove one."
            context.findings.error(entry, f"two different tools are named '{name}'", remedy)
        elif isinstance(first, ApiOperation) and isinstance(tool, ApiOperation):
            taken[normalize_name(name)] = chosen_twice(first, listed_at, tool, entry)
        elif entry.without("name", "ref").items() and not hidden:
            taken[normalize_name(name)] = _as_wary_as(tool, first), entry
        else:
            taken[normalize_name(name)] = _as_wary_as(first, tool), listed_at
    _check_builtin_names(context, taken)
    context.record_origin(spec["tool_registry"], "tool_registry")
    return name_operations(context, spec, [tool for tool, _ in taken.values()])


def _as_wary_as(tool: Bound, other: Bound) -> Bound:
    """Of two entries for one tool, the one that is dropped still counts if it says outbound or not trusted."""
    trusted = False if other.options.trusted is False else tool.options.trusted
    options = dataclasses.replace(
        tool.options, trusted=trusted, outbound=other.options.outbound or tool.options.outbound
    )
    return dataclasses.replace(tool, options=options)


def _check_builtin_names(context: AgentContext, taken: dict[str, tuple[Bound, Node]]) -> None:
    for tool, entry in taken.values():
        for name in (each.names[0] for each in tool.list_tools()) if isinstance(tool, BuiltinSource) else ():
            other, listed_at = taken.get(name, (None, entry))
            if isinstance(other, PythonTool) and other.name == name:
                remedy = f"`{tool.listed_name}`, at {entry.place.short}, gives one too. Rename yours."
                context.findings.error(listed_at, f"two different tools are named '{name}'", remedy)


def _implied_tools(context: AgentContext, listed: list[tuple[Bound, Node, bool]]) -> Iterator[tuple[Bound, Node, bool]]:
    """The other tools of each MAS-Lab class that is listed. An entry with `module_path` and `name` asks for one."""
    seen = {(tool.code and tool.code.sha256, tool.params.get(OFFERED_AS)) for tool, _, _ in listed}
    for tool, entry, hidden in listed:
        if isinstance(tool, PythonTool) and OFFERED_AS in tool.params and not (entry["module_path"] and entry["name"]):
            for name in offered_names(context, tool.code):
                if (tool.code.sha256, name) not in seen:
                    seen.add((tool.code.sha256, name))
                    # The effect and the cache are not passed on: a class that reads may also write.
                    outbound = tool.options.outbound
                    options = ToolOptions(timeout=tool.options.timeout, hidden=hidden, outbound=outbound)
                    yield (
                        PythonTool(name, tool.code, (), tool.params | {OFFERED_AS: name}, options=options),
                        entry,
                        hidden,
                    )


def _as_offered(context: AgentContext, tool: PythonTool, *, is_named: bool = True) -> PythonTool:
    """For a MAS-Lab class, the one of its tools that has this name, or else its first. Other tools are unchanged."""
    if not (names := offered_names(context, tool.code)):
        return tool
    own = next((name for name in names if normalize_name(name) == normalize_name(tool.name)), None)
    if own is None and len(names) > 1:  # The name and description are those of the whole class.
        tool = PythonTool(names[0], tool.code, params=tool.params, options=ToolOptions(timeout=tool.options.timeout))
    elif own is None and not is_named:
        tool = dataclasses.replace(tool, name=names[0])
    return dataclasses.replace(tool, params=tool.params | {OFFERED_AS: own or names[0]})


def tools_named(context: AgentContext, globs: list[str]) -> list[PythonTool]:
    """The Python tools on the agent's search path that match the globs, whether or not the agent lists them."""

    def work(_: Findings) -> list[PythonTool]:
        quiet = dataclasses.replace(context, compilation=context.compilation.scratch_copy())
        matching = (found for found in context.search.everything("tools") if any_name_matches([found.name], globs))
        bound = ((found.name, _from_found(quiet, found, Node(None, Place("")))) for found in matching)
        return [dataclasses.replace(tool, name=name) for name, tool in bound if isinstance(tool, PythonTool)]

    question = f"tools in {context.compilation.workspace.root} named {globs}"
    return context.compilation.files.once(question, context.folder, Findings(), work) or []


def other_names(code: Code, params: Json, among: list[PythonTool]) -> tuple[str, ...]:
    """The other names of a tool's code: its Python names, and those of the tools in `among` that share it."""
    if code == Code():
        return ()
    names = [code.attribute, _snake_case(code.attribute)]
    if not code.attribute[:1].islower():
        names.append(Path(code.file).stem if code.file else code.module.rpartition(".")[2])
    names += [each.name for each in among if _same_code(each.code, code) and each.params.items() <= params.items()]
    return tuple(filter(None, names))


def _same_code(one: Code, other: Code) -> bool:
    """Compares by content where that is known, so that a copy or a link counts as the same code."""
    attributes = {one.attribute, other.attribute}
    return (one.sha256 or one.module) == (other.sha256 or other.module) and (len(attributes) == 1 or "" in attributes)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def check_allowed(context: AgentContext, flavour: Flavour, tool: ToolSource, entry: Node) -> None:
    if not flavour.allowed:
        return
    allowed = [each.text for each in flavour.allowed]
    for names in tool.allowlist_names():
        if not any_name_matches(names, allowed):
            name = tool.listed_name if names[0] == "*" else names[0]
            remedy = f"Remove it, or add it to tools.allowed at {flavour.allowed.place.short}."
            context.findings.error(entry, f"the flavour '{flavour.name}' does not allow the tool '{name}'", remedy)


class _Binder:
    """Resolves one entry at a time. Its `_from_name` decides which kind of ToolSource a name means."""

    def __init__(self, context: AgentContext, flavour: Flavour, infra: Infra) -> None:
        self._context, self._flavour, self._servers, self._disabled = context, flavour, infra.servers, infra.disabled
        self._apis = infra.apis

    def bind(self, entry: Node, hidden: bool) -> list[Bound]:
        options = ToolOptions(
            entry.get("effect"),
            entry.get("timeout_seconds"),
            hidden,
            entry["cache"].get("ttl_seconds"),
            keep_out_of_plan(self._context.compilation, entry["cache"]["redis_url"], "url") or None,
            trusted=entry.get("trusted"),
            outbound=entry.get("outbound"),
        )
        if entry["module_path"] or entry["ref"]:
            tools = [self._from_module(entry) if entry["module_path"] else self._from_reference(entry["ref"])]
        elif entry.is_map and not entry["name"]:
            self._context.findings.error(entry, "a tool needs 'name', 'ref' or 'module_path'", "Add one of them.")
            return []
        else:
            tools = self._from_name(entry["name"] or entry, hidden, entry)
        for key in ("class_name", "function"):
            if entry[key] and not entry["module_path"]:
                self._context.findings.warn(entry[key], f"{key} has no effect here", "It goes with module_path.")
        return [self._adjusted(tool, entry, options) for tool in tools if tool]

    def _adjusted(self, tool: Bound, entry: Node, options: ToolOptions) -> Bound:
        """The tool with the entry's own name, options and params applied."""
        options = dataclasses.replace(
            options, effect=options.effect or tool.options.effect, timeout=options.timeout or tool.options.timeout
        )
        if not isinstance(tool, PythonTool):
            if entry["params"] and not isinstance(tool, BuiltinSource):
                self._context.findings.warn(entry["params"], "params has no effect here", "Remove it.")
            return dataclasses.replace(tool, options=options)
        if entry["ref"] and entry["name"]:
            tool = dataclasses.replace(tool, name=entry["name"].text, aliases=(tool.name, *tool.aliases))
        check_params(self._context, tool.code, entry["params"])
        return dataclasses.replace(tool, options=options, params=tool.params | entry.get("params", {}))

    def _from_name(self, name: Node, hidden: bool, entry: Node) -> list[Bound | None]:
        search = self._context.search.for_name(name)
        live = {normalize_name(each): each for each in self._context.compilation.live_tools}
        if normalize_name(name.text) in live:
            return [PythonTool(live[normalize_name(name.text)], Code())]
        if name.text.startswith("mcp:"):
            return [self._from_server(name)]
        if name.text.startswith("openapi:"):
            return [*bind_operations(self._context, self._apis, name)]
        if name.text.endswith((".py", ".yaml", ".yml")):
            return [self._from_reference(name)]
        declared = [(server, tool) for server in self._servers.values() for tool in server.tools or ()]
        served = [ServerTools(server, tool) for server, tool in declared if any_name_matches([tool], [name.text])]
        if hidden and is_glob(name.text):
            local = [found for found in search.visible("tools") if any_name_matches([found.name], [name.text])]
            tools = [*(_from_found(self._context, found, name) for found in local if self._is_tool(found)), *served]
        elif (found := search.find("tools", name.text)) and not (
            served and (self._flavour.remote_tools or found.is_last_resort)
        ):
            tools = [_from_found(self._context, found, name)]
        else:
            tools = [*(served[-1:] or bind_plain_name(self._context, self._apis, name))]
        off = [server for server, entry in self._disabled.items() if _declares(entry, name.text)]
        if not tools and off:
            self._refuse_disabled(name, off[-1])
        elif not tools and name.text in BUILTINS:  # Last, so that any other tool of that name keeps it.
            tools = [bind_builtin(self._context, name, entry)]
        elif not tools:
            remedy = search.remedy("tools", name.text, (*BUILTINS, *(tool for _, tool in declared)))
            self._context.findings.error(name, f"unknown tool '{name.text}'", remedy)
        return tools

    def _is_tool(self, found: Found) -> bool:
        """False for a helper module in a `tools/` folder, which a glob should skip."""
        if found.is_last_resort:
            return False
        if found.path is None or found.path.suffix != ".py":
            return True
        name = re.escape(normalize_name(found.path.stem))
        text = self._context.compilation.files.loose_text(found.path)
        return bool(re.search(rf"^\ufeff?((async\s+)?def\s+{name}\b|{name}\s*[=:])", text, re.M))

    def _from_server(self, name: Node) -> Bound | None:
        written = name.text.removeprefix("mcp:")
        # Editors' galleries give servers names such as acme/browser, so the longest known name wins.
        known = [each for each in (*self._servers, *self._disabled) if f"{written}/".startswith(f"{each}/")]
        server_id = max(known, key=len, default=written.partition("/")[0])
        select = written[len(server_id) + 1 :]
        server = self._servers.get(server_id)
        if server_id in self._disabled:
            self._refuse_disabled(name, server_id)
        elif server_id in self._apis:
            self._context.findings.error(name, f"'{server_id}' is not an MCP server", f"Write openapi:{written}.")
        elif server is None:
            remedy = suggest(server_id, self._servers, label="Infra has")
            remedy = remedy or "Give a ToolServerRegistry or an mcpServers file with --infra-ref or spec.infra_refs."
            self._context.findings.error(name, f"unknown tool server '{server_id}'", remedy)
        elif select and server.tools is not None and not any_name_matches(server.tools, [select]):
            remedy = suggest(select, server.tools, label="It declares")
            self._context.findings.error(name, f"the server '{server_id}' does not declare '{select}'", remedy)
        else:
            return ServerTools(server, select or "*")
        return None

    def _refuse_disabled(self, name: Node, server_id: str) -> None:
        remedy = f"Remove this entry, or `disabled` at {self._disabled[server_id]['disabled'].place.short}."
        self._context.findings.error(name, f"the tool server '{server_id}' is disabled", remedy)

    def _from_reference(self, reference: Node) -> Bound | None:
        bundled = _BUNDLED_REFERENCE.fullmatch(reference.text)
        if bundled and (found := self._context.search.bundled_tool(bundled[1])):
            return _from_found(self._context, found, reference)
        if bundled:
            remedy = suggest(bundled[1], self._context.search.bundled_tools(), label="Bundled are")
            self._context.findings.error(reference, f"no tool '{bundled[1]}' is bundled", remedy)
            return None
        path = self._context.file(reference, agent_first=True)
        return _from_found(self._context, Found(path.name.partition(".")[0], path), reference) if path else None

    def _from_module(self, entry: Node) -> Bound | None:
        attribute = entry.first("function", "class_name").text
        code = code_at(self._context, entry["module_path"], attribute, agent_first=True)
        stem = entry["module_path"].text.removesuffix(".py").replace("/", ".").rpartition(".")[2]
        if code is None:
            return None
        name = entry["name"].text
        if name and len(names := offered_names(self._context, code)) > 1 and not any_name_matches(names, [name]):
            self._context.findings.error(entry["name"], f"the class offers no tool '{name}'", suggest(name, names))
        return _as_offered(self._context, PythonTool(name or _snake_case(attribute) or stem, code), is_named=bool(name))


def _declares(server: Node, name: str) -> bool:
    return any_name_matches([each.text for each in server["tools"]], [name])


def _from_found(context: AgentContext, found: Found, named_at: Node) -> Bound | None:
    tool: Bound | None
    if found.path is None:
        return PythonTool(found.name, registered_code(found.entry_point))
    if found.path.suffix == ".py":
        function = normalize_name(found.path.stem)
        code = code_in_file(context, found.path, function, named_at)
        tool = PythonTool(function, code) if code else None
    else:
        tool = tool_from_manifest(context, found.path)
    if not isinstance(tool, PythonTool):
        return tool
    names = {found.name}
    if found.path.is_relative_to(LIBRARY):
        names |= {alias for alias, name in BUNDLED_TOOL_ALIASES.items() if name == tool.name}
    return dataclasses.replace(
        tool, aliases=tuple(sorted(n for n in names if normalize_name(n) != normalize_name(tool.name)))
    )


def tool_from_manifest(context: AgentContext, path: Path) -> Bound | None:
    """The tool that a NAME.tool.yaml describes, or None if the file is invalid."""
    document = context.compilation.files.checked(path, "tool", context.findings)
    if document is None or not document["spec"]["impl"] or not document["metadata"]["name"]:
        return None
    spec, name = document["spec"], document["metadata"]["name"].text
    impl = spec["impl"]
    context.record_origin(spec, "tool-file", name)
    options = ToolOptions(
        spec.get("effect", "idempotent" if spec.get("idempotent") else None), spec.get("timeout_seconds")
    )
    if impl.get("kind") == "memory":
        return MemoryTools(name, options)
    if not impl["module_path"] or (impl["function"] and impl["class_name"]):
        context.findings.error(impl, "impl needs module_path, and either function or class_name", "Correct it.")
        return None
    beside = dataclasses.replace(context, folder=path.parent)
    code = code_at(beside, impl["module_path"], impl.first("function", "class_name").text)
    description = spec["description"].text or document["metadata"]["description"].text
    if description and (returns := spec["returns"].first("description", "type")):
        description = f"{description.rstrip()}\nReturns: {returns.text}"
    parameters = _parameters_schema(context, spec["parameters"]) if spec["parameters"] else None
    if code is None:
        return None
    check_params(context, code, impl["params"])
    tool = PythonTool(name, code, (), impl.get("params", {}), description.strip() or None, parameters, options)
    return _as_offered(context, tool)


def _parameters_schema(context: AgentContext, parameters: Node) -> Json:
    properties: Json = {}
    for parameter in parameters:
        name, kind = parameter["name"].text, parameter.get("type", "string")
        if name in properties:
            context.findings.error(parameter, f"two parameters are named '{name}'", "Rename or remove one.")
        schema = {"type": kind} | parameter.pick("description", "enum", "default", "examples", "items")
        if kind == "string":
            schema |= {key: [each.text for each in parameter[key]] for key in ("enum", "examples") if parameter[key]}
            schema |= {"default": parameter["default"].text} if parameter["default"] else {}
        # Some providers refuse an array that says nothing of its items.
        properties[name] = schema | {"items": schema.get("items", {})} if kind == "array" else schema
    required = [parameter["name"].text for parameter in parameters if parameter.get("required")]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
