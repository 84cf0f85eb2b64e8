"""Compiles one agent's merged spec into an AgentPlan."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from mas_runtime.compiler.code import check_params, code_at, code_named, describe_code, registered_code
from mas_runtime.compiler.compilation import AgentContext
from mas_runtime.compiler.files import is_file
from mas_runtime.compiler.flavour import Flavour
from mas_runtime.compiler.governance import read_budget, read_controls, read_governance
from mas_runtime.compiler.infra import Infra
from mas_runtime.compiler.knowledge import read_knowledge
from mas_runtime.compiler.memory import read_memory
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.pattern_params import warn_of_unused_settings
from mas_runtime.compiler.patterns import bind_pattern, either_key
from mas_runtime.compiler.skills import bind_skills
from mas_runtime.compiler.tools import bind_tools
from mas_runtime.core.entry_points import entry_points
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, display_path, suggest
from mas_runtime.spec.code import BUILT_IN, PASSED_FUNCTION, Code
from mas_runtime.spec.model_checks import refused_params, retirement_warning
from mas_runtime.spec.plan import DEFAULT_MAX_TURNS, AgentPlan, ModelChoice, Window
from mas_runtime.spec.resources import ContextProvider, Listener
from mas_runtime.spec.tool_sources import MemoryTools

_NAME_OF_A_FILE = re.compile(r"[\w./-]+\.(md|txt)")
_SET_BY_THE_RUNTIME = ("model", "messages", "tools", "stream", "api_key", "api_base", "base_url")
_BUILT_IN_LISTENERS = {"event-log": "EventLogPlugin"}
# Manifests written for MAS-Lab name the event log by its module path there.
_LISTENER_ALIASES = {"mas.runtime.plugins.event_log_plugin:EventLogPlugin": "event-log"}


def plan_agent(
    context: AgentContext, name: str, document: Node, team_models: Node, flavour: Flavour, infra: Infra
) -> AgentPlan:
    """Builds the AgentPlan. `team_models` are the models of the nearest enclosing team, used as a fallback."""
    spec = document["spec"]
    pattern, prompts = bind_pattern(context, spec["design_pattern"])
    if pattern.code.module.startswith("mas_runtime."):
        warn_of_unused_settings(context, pattern.name, pattern.params, spec)
    skill_instructions, skills = bind_skills(context, spec)
    tools = bind_tools(context, spec, flavour, infra)
    memory_tools = next((tool.options for tool in tools if isinstance(tool, MemoryTools)), None)
    memory, embedder = read_memory(context, spec, memory_tools)
    models = _models(context, spec, team_models, infra)
    return AgentPlan(
        name=name,
        description=spec["description"].text.strip(),
        version=document["metadata"]["version"].text,
        pattern=pattern,
        endpoint=infra.endpoint,
        instructions=_instructions(context, spec["context"]) | skill_instructions,
        models=models,
        tools=tuple(tool for tool in tools if not isinstance(tool, MemoryTools)),
        skills=tuple(skills),
        context_providers=tuple(filter(None, (_provider(context, entry) for entry in spec["context_providers"]))),
        memory=memory,
        embedder=embedder,
        knowledge=read_knowledge(context, spec["knowledge"], flavour, tools),
        output_schema=_output_schema(context, spec["output_schema"]),
        prompts=prompts,
        window=_window(context, spec["context_manager"]),
        max_tool_output_words=spec.get("max_tool_output_words", 3000),
        governance=read_governance(context, spec["governance"]),
        budget=read_budget(context, spec),
        controls=read_controls(spec["control"]),
    )


def _instructions(context: AgentContext, block: Node) -> dict[str, str]:
    """The parts of the system prompt by key, with each `{ref: ...}` replaced by the file's text."""
    instructions = {}
    for key, value in block.items():
        fragments = []
        context.record_origin(value, "instructions", key)
        for fragment in value:
            if not fragment.is_map:
                fragments.append(fragment.text)
                if _NAME_OF_A_FILE.fullmatch(fragment.text) and is_file(context.folder / fragment.text):
                    remedy = f"To give it the file's text, write `{{ref: {fragment.text}}}`."
                    context.findings.warn(fragment, "the model gets this path as it is", remedy)
            elif path := _prompt_file(context, fragment["ref"]):
                context.record_binding("prompt", fragment["ref"].text, display_path(path), fragment)
                fragments.append(context.compilation.files.text(path, context.findings) or "")
                if not value.is_list:
                    context.record_origin(Node(None, Place(str(path), 1, 1)), "instructions", key)
        instructions[key] = "\n".join(fragments)
    return instructions


def _prompt_file(context: AgentContext, reference: Node) -> Path | None:
    """Resolves a prompt's `ref`, which is a path or the name of a file in a `prompts/` folder."""
    if re.fullmatch(r"[\w-]+", reference.text) and not is_file(context.folder / reference.text):
        search = context.search.for_name(reference)
        if found := search.find("prompts", reference.text):
            return found.path
        context.findings.error(
            reference, f"unknown prompt '{reference.text}'", search.remedy("prompts", reference.text)
        )
        return None
    return context.file(reference)


def _main_model(context: AgentContext, spec: Node, by_id: dict[str, Node], team_models: Node) -> Node:
    """The main model's entry, with `llm` applied over it and the team's or workspace's model as the default."""
    first = next(iter(by_id.values()), Node({}, spec.place))
    main = by_id.get("main", first)
    if first.place.file != main.place.file:
        # The first entry was the main model until an overlay added one, which changes only what it names.
        main = main.with_value(first.without("id").value | main.value)
    llm = spec["llm"]
    if llm["provider"].text not in ("", "mock"):
        context.findings.warn(llm["provider"], "llm.provider has no effect", "Name the model as provider/model.")
    for key, value in llm.without("provider").items():
        if main[key] and value.place.file == spec.place.file and main[key].value != value.value:
            context.findings.warn(main[key], f"this {key} has no effect", f"llm.{key} at {value.place.short} wins.")
        main = main.with_key(key, value)
    teams = [each["model"] for each in sorted(team_models, key=lambda each: each.get("id", "main") != "main")]
    names = (main["model"], *teams[:1], context.compilation.workspace.setting("defaults", "model"))
    return main.with_key("model", next((name for name in names if name.text not in ("", "any")), names[-1]))


def _models(context: AgentContext, spec: Node, team_models: Node, infra: Infra) -> dict[str, ModelChoice]:
    by_id: dict[str, Node] = {}
    for entry in spec["models"] or team_models:
        if by_id.setdefault(entry.get("id", "main"), entry) is not entry:
            remedy = "Give it the id of a phase of the pattern, or remove it."
            context.findings.warn(
                entry, f"a second model with the id '{entry.get('id', 'main')}' has no effect", remedy
            )
    main = _main_model(context, spec, by_id, team_models)
    if not main["model"].text:  # Only then, so that the Plan of an agent that names its model keeps its digest.
        infra.choose_default_model()
    choices = {}
    for model_id, entry in (by_id | {"main": main}).items():
        name = entry["model"] if entry["model"].text not in ("", "any") else main["model"]
        for key, value in entry["params"].items():
            if key in _SET_BY_THE_RUNTIME:
                context.findings.error(value, f"'{key}' cannot be set in params", "The runtime or infra sets it.")
        params = entry["params"].without(*(key for key, _ in entry["params"].items() if key.startswith("x-")))
        settings = (params.plain() or {}) | entry.pick("temperature", "max_tokens")
        fallback = tuple(entry.get("fallback", ()))
        choices[model_id] = ModelChoice(
            name.text, settings, fallback=fallback, **entry.pick("tool_calling", "context_window")
        )
        for each in (name, *entry["fallback"]):
            for key, cause in refused_params(infra.endpoint, each.text, settings).items():
                if key not in _SET_BY_THE_RUNTIME:
                    context.findings.error(params[key], cause, "Remove it.")
            if warning := retirement_warning(infra.endpoint, each.text, context.compilation.env):
                context.findings.warn(each if each.text else infra.endpoint_place, *warning)
        context.record_origin(name or entry, "model", model_id)
        for key, value in (*params.items(), *entry.items()):
            context.record_origin(value, "model", model_id, key)
    return choices


def _window(context: AgentContext, block: Node) -> Window:
    """Reads `context_manager`, which limits how much history the model sees."""
    default = context.compilation.workspace.setting("defaults", "context_manager").text or "sliding-window"
    kind = block.text or block.get("type", default)
    params = either_key(context, block, "params", "config")
    turns = either_key(context, params, "max_turns", "window_size")
    fields = params.pick("max_messages", "reserve_tokens", "keep_turns")
    if kind.startswith("summar"):
        fields["summary_threshold"] = params.get("summary_threshold", 4000)
    else:
        for key in ("summary_threshold", "keep_turns"):
            if params[key]:
                context.findings.warn(params[key], f"{key} has no effect on {kind}", "Set `type: summarising`.")
    context.record_origin(block, "window")
    max_turns = turns.value if turns else DEFAULT_MAX_TURNS if kind.startswith("sliding") else None
    fields["pinned"] = turns.value == DEFAULT_MAX_TURNS
    return Window(max_turns, token_budget=either_key(context, params, "token_budget", "max_tokens").value, **fields)


def _provider(context: AgentContext, entry: Node) -> ContextProvider | None:
    ref = entry["ref"] or entry
    is_passed = ref.text in context.compilation.live_tools and ref.text.startswith(PASSED_FUNCTION)
    code = Code(ref.text.removeprefix(PASSED_FUNCTION)) if is_passed else code_named(context, ref)
    if code is None:
        return None
    name = entry.get("name", code.attribute)
    context.record_origin(entry, "provider", name)
    context.record_binding("context provider", name, describe_code(context, code), entry)
    check_params(context, code, entry["params"])
    phases = tuple(entry.get("phases", ()))
    timeout, trusted = entry.get("timeout_seconds", 10.0), entry.get("trusted", False)
    return ContextProvider(name, code, phases, timeout, entry.get("params", {}), trusted)


def _output_schema(context: AgentContext, block: Node) -> Json | None:
    if not block:
        return None
    from jsonschema import Draft202012Validator, SchemaError

    if block["ref"].text:
        path = context.file(block["ref"])
        for _, other in block.without("ref").items():
            context.findings.error(other, "output_schema has a `ref` and more", "Move the rest into that file.")
        document = context.compilation.files.yaml(path, context.findings) if path else None
        if document is None:
            return None
        block = document
    schema: Json = block.plain()
    context.record_origin(block, "output_schema")
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        for step in error.absolute_path:
            block = block.value[step]
        context.findings.error(block, f"output_schema is not a valid JSON Schema: {error.message}", "Correct it.")
    else:
        for target in unresolved_references(schema):
            remedy = "Put that part under $defs, and write #/$defs/NAME."
            context.findings.error(block, f"output_schema refers to '{target}', which is not in it", remedy)
    return schema


def unresolved_references(schema: Json) -> Iterator[str]:
    """Each `$ref` in an output schema that does not resolve. No answer could be validated against such a schema."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = DRAFT202012.create_resource(schema)
    pending = [(root, Registry().resolver_with_root(root))]
    while pending:
        part, resolver = pending.pop()
        pending += [(each, resolver.in_subresource(each)) for each in part.subresources()]
        if isinstance(part.contents, dict) and (target := part.contents.get("$ref")):
            try:
                resolver.lookup(target)
            except (Unresolvable, ValueError, TypeError):
                yield target


def bind_listeners(context: AgentContext, entries: list[Node]) -> tuple[Listener, ...]:
    """Resolves the entries under `plugins` to code, in order of priority and without duplicates."""
    listeners: list[Listener] = []
    for entry in sorted(entries, key=lambda each: each.get("priority", 100)):
        if not entry.get("enabled", True):
            continue
        named = entry.first("module_path", "name") or entry
        text = f"{named.text}:{entry['class_name'].text}" if entry["module_path"] else named.text
        text = _LISTENER_ALIASES.get(text, text)
        code = None
        if text in _BUILT_IN_LISTENERS:
            code = Code(_BUILT_IN_LISTENERS[text], module=BUILT_IN)
        elif entry["module_path"] and entry["class_name"]:
            code = code_at(context, named, entry["class_name"].text)
        elif ":" not in text and text in entry_points("listeners"):
            code = registered_code(entry_points("listeners")[text])
        elif ":" in named.text or PurePosixPath(named.text).suffix:
            code = code_named(context, named)
        else:
            registered = [*_BUILT_IN_LISTENERS, *entry_points("listeners")]
            remedy = f"{suggest(named.text, registered, label='Installed')} Your own is named as MODULE:CLASS."
            context.findings.error(named, f"unknown plugin '{named.text}'", remedy)
        config = either_key(context, entry, "config", "params")
        listener = code and Listener(code, config.plain() or {})
        if listener and listener not in listeners:
            check_params(context, listener.code, config)
            listeners.append(listener)
            context.record_origin(entry, "plugin", listener.code.attribute)
            context.record_binding("plugin", listener.code.attribute, describe_code(context, listener.code), entry)
    return tuple(listeners)
