"""Checks and completes the params of built-in patterns, beyond what their JSON Schemas can express."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mas_runtime.compiler.compilation import AgentContext
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.schemas import load_schema
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import suggest
from mas_runtime.spec.placeholders import TASK_NAMES, names_in

_RUNTIME_PHASES = ("summarise", "output")
MAX_BRANCHES = 1000
WHOLE_PATTERN = "*"
_HOW_TO_USE_TOOLS = {
    "single_pass": "To use them, choose react.",
    "reflection": "To use them, choose reflexion.",
    **dict.fromkeys(("tree_search", "vote"), "To use them, set `use_tools: true` in its params."),
    "chain": "To use them, set `use_tools: true` in a step.",
}
"""The patterns that call no tools by default, each with the remedy for the warning about that."""
_CALLS_WITH_TOOLS = 4
"""The model calls allowed for one step that may use tools."""
_CALLS_TO_PARSE = 3
"""The model calls that one plan or verdict may take, counting retries after a reply that cannot be parsed."""
_MAX_CALLS: dict[str, Callable[[Json], int]] = {
    "plan_execute": lambda p: _CALLS_TO_PARSE + p["max_plan_steps"] * p["max_iterations"] + 1,
    "reflection": lambda p: 1 + p["critique_turns"] * (_CALLS_TO_PARSE + 1),
    "reflexion": lambda p: _CALLS_WITH_TOOLS + p["critique_turns"] * (_CALLS_TO_PARSE + _CALLS_WITH_TOOLS),
    "orchestrator": lambda p: _CALLS_TO_PARSE + _most_subtasks(p) * p["max_iterations"] + 1,
    "tree_search": lambda p: (
        p["branching"] * (1 + p["width"] * (p["depth"] - 1)) * (2 + (_CALLS_WITH_TOOLS if p["use_tools"] else 1)) + 1
    ),
    "router_evaluator_reflector": lambda p: _CALLS_TO_PARSE + 3 * p["max_iterations"] + p["max_reflections"] + 1,
    "chain": lambda p: sum(
        (_CALLS_WITH_TOOLS if step.get("use_tools") else 1) + (_CALLS_TO_PARSE if step.get("transform") else 0)
        for step in p.get("steps", ())
    ),
    "sections": lambda p: (len(p.get("items", ())) or p["max_items"]) * p["max_iterations"] + 1,
    "vote": lambda p: p["votes"] * (_CALLS_WITH_TOOLS if p["use_tools"] else 1),
    "verify": lambda p: p["max_iterations"] + p["votes"] * _CALLS_TO_PARSE,
}


def _most_subtasks(params: Json) -> int:
    return len(params["subtasks"]) if isinstance(params.get("subtasks"), list) else int(params["max_subtasks"])


def refine_params(context: AgentContext, name: str, params: Node) -> Node:
    """Replaces synonyms and reads prompt files in validated params, and raises the default `max_steps` to fit them."""
    fields = load_schema(f"patterns#{name}")["properties"]
    for key, value in params.items():
        if usual := fields.get(key, {}).get("x-same-as"):
            if params[usual]:
                context.findings.error(value, f"'{key}' and '{usual}' are the same setting", "Keep one of them.")
            params = params.without(key).with_key(usual, value)
    for key in ("votes", "branching"):  # Every branch is set up before the first call counts against a budget.
        if isinstance(params[key].value, int | float) and params[key].value > MAX_BRANCHES:
            context.findings.error(params[key], f"'{key}' is over the limit of {MAX_BRANCHES:,}", "Lower it.")
    if name in _REFINERS:
        params = _REFINERS[name](context, params)
    if name in _MAX_CALLS and not params["max_steps"]:
        defaults = default_params(name)
        needed = _MAX_CALLS[name](defaults | params.plain())
        if needed > defaults["max_steps"]:
            params = params.with_key("max_steps", Node(needed, params.place))
    return params


def warn_of_unused_settings(context: AgentContext, name: str, params: Json, spec: Node) -> None:
    """Warns of models and context providers for phases that the pattern lacks, and of tools that it never calls."""
    phases = _phases(name, params)
    if phases is None:
        return
    entries = list(spec["models"])
    has_main = any(entry.get("id", "main") == "main" for entry in entries)
    for entry in entries if has_main else entries[1:]:  # With no main model, the first one serves as that.
        if entry.get("id", "main") not in ("main", *_RUNTIME_PHASES, *phases):
            _warn_of_phase(context, entry["id"], name, phases)
    for provider in spec["context_providers"]:
        for phase in provider["phases"]:
            if phase.text not in phases:
                _warn_of_phase(context, phase, name, phases)
    remedy = _HOW_TO_USE_TOOLS.get(name)
    if remedy and not parts_with_tools(name, params) and (tools := spec.first("tools", "tool_registry")).value:
        context.findings.warn(tools, f"the pattern {name} calls no tools", remedy)


def _warn_of_phase(context: AgentContext, phase: Node, name: str, phases: list[str]) -> None:
    remedy = suggest(phase.text, phases, label="Its phases are")
    context.findings.warn(phase, f"'{phase.text}' has no effect: the pattern {name} has no such phase", remedy)


def _phases(name: str, params: Json) -> list[str] | None:
    """The phases of a built-in pattern and of those nested in it. None if its schema lists none."""
    schemas = load_schema("patterns")["$defs"]
    if "x-phases" not in schemas.get(name, ()):
        return None
    ways = [*params.get("steps", ()), *params.get("routes", ()), *params.get("rules", ())]
    nested = [way["pattern"] for way in ways if "pattern" in way]
    if name == "auto":
        nested += params.get("choices") or schemas[name]["properties"]["choices"]["items"]["enum"]
    own = [way["name"] for way in ways if "pattern" not in way]
    return list(dict.fromkeys([*own, *(phase for each in (name, *nested) for phase in schemas[each]["x-phases"])]))


def parts_with_tools(name: str, params: Json) -> set[str]:
    """The steps or routes of a built-in pattern that offer the model tools; `{WHOLE_PATTERN}` if it has no parts."""
    if name == "chain":
        return {step["name"] for step in params.get("steps", ()) if step.get("use_tools")}
    if name == "route":
        return {each["name"] for each in params.get("routes", ()) if parts_with_tools(each.get("pattern", "react"), {})}
    if name == "auto":
        choices = [*params.get("choices", ["react"]), *(rule["pattern"] for rule in params.get("rules", ()))]
        return {part for each in choices for part in parts_with_tools(each, {})}
    return set() if name in _HOW_TO_USE_TOOLS and not params.get("use_tools") else {WHOLE_PATTERN}


def default_params(name: str) -> Json:
    """The defaults of a built-in pattern's params. Empty for any other pattern."""
    fields = load_schema("patterns")["$defs"].get(name, {}).get("properties", {})
    return {key: field["default"] for key, field in fields.items() if "default" in field}


def _chain(context: AgentContext, params: Node) -> Node:
    _reject_duplicate_names(context, params["steps"], "step")
    known, steps = list(TASK_NAMES), []
    every_name = [step["name"].text for step in params["steps"]]
    for step in params["steps"]:
        if step["name"].text in TASK_NAMES:
            context.findings.error(step["name"], f"{{{step['name'].text}}} is the user's message", "Rename the step.")
        steps.append(_with_prompt(context, step, "prompt", known, later=every_name))
        known.append(step["name"].text)
    if steps and not any(name in TASK_NAMES for step in steps for name in names_in(step["prompt"].text)):
        context.findings.warn(params["steps"], "no step sees the user's message", "Put {task} in a prompt.")
    return params.with_key("steps", params["steps"].with_value(steps)) if steps else params


def _route(context: AgentContext, params: Node) -> Node:
    _reject_duplicate_names(context, params["routes"], "route")
    names = [route["name"].text for route in params["routes"]]
    default = params["default"]
    if names and default and default.text not in names:
        context.findings.error(default, f"there is no route '{default.text}'", suggest(default.text, names))
    routes = [_with_text(context, route, "instructions") for route in params["routes"]]
    return params.with_key("routes", params["routes"].with_value(routes)) if routes else params


def _sections(context: AgentContext, params: Node) -> Node:
    for key, needed in (("prompt", "item"), ("combine", "results")):
        params = _with_prompt(context, params, key, [*TASK_NAMES, needed])
        if params[key].text and needed not in names_in(params[key].text):
            context.findings.error(params[key], f"{key} does not use {{{needed}}}", f"Put {{{needed}}} in it.")
    return params


_REFINERS = {"chain": _chain, "route": _route, "sections": _sections}


def _reject_duplicate_names(context: AgentContext, entries: Node, what: str) -> None:
    seen = set()
    for entry in entries:
        if entry["name"].text.lower() in seen:
            context.findings.error(entry["name"], f"there is already a {what} '{entry['name'].text}'", "Rename one.")
        seen.add(entry["name"].text.lower())


def _with_text(context: AgentContext, block: Node, key: str) -> Node:
    """The block with a `{ref: FILE}` under `key` replaced by the file's text."""
    if not block[key].is_map:
        return block
    path = context.file(block[key]["ref"])
    text = context.compilation.files.text(path, context.findings) if path else ""
    return block.with_key(key, Node((text or "").strip(), block[key].place))


def _with_prompt(context: AgentContext, block: Node, key: str, known: list[str], later: Sequence[str] = ()) -> Node:
    """Like `_with_text`, and reports each `{placeholder}` that is not in `known`."""
    block = _with_text(context, block, key)
    for name in names_in(block[key].text):
        if name in later and name not in known:
            cause = f"{{{name}}} is the output of a step that has not run yet"
            context.findings.error(block[key], cause, "Move that step ahead of this one.")
        elif name not in known:
            remedy = f"{suggest(name, known, label='The names here are')} To keep the braces, write {{{{{name}}}}}."
            context.findings.error(block[key], f"unknown name {{{name}}} in {key}", remedy)
    return block
