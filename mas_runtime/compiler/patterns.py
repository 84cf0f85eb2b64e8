"""Resolves `design_pattern` to its code, params and prompts."""

from __future__ import annotations

import fnmatch
import functools

from mas_runtime.compiler.code import check_params, code_named, describe_code, registered_code
from mas_runtime.compiler.compilation import AgentContext
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.pattern_params import refine_params
from mas_runtime.compiler.schemas import load_schema
from mas_runtime.compiler.validation import check
from mas_runtime.core.bundled import LIBRARY
from mas_runtime.core.entry_points import entry_points
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, suggest
from mas_runtime.core.tools import normalize_name
from mas_runtime.spec.code import BUILT_IN, Code
from mas_runtime.spec.plan import Pattern

DEFAULT_MAX_STEPS = 25
_FOR_EVERY_PATTERN = ("text_tools*", "runtime_*")


@functools.cache
def _built_in() -> dict[str, Json]:
    return {name: schema for name, schema in load_schema("patterns")["$defs"].items() if "x-aliases" in schema}


def pattern_name(written: str) -> str:
    """A pattern's canonical name, given any of its aliases."""
    name = normalize_name(written.removesuffix("@v1"))
    return next((own for own, schema in _built_in().items() if name in schema["x-aliases"]), name)


def bind_pattern(context: AgentContext, block: Node) -> tuple[Pattern, dict[str, str]]:
    """Returns the Pattern, and the text of each prompt that it may use."""
    default = context.compilation.workspace.setting("defaults", "design_pattern") or Node("react", block.place)
    chosen = block if block.text else block.first("ref", "type") or default
    if block["ref"] and block["type"]:
        context.findings.warn(block["type"], "design_pattern.type has no effect beside ref", "Remove one of them.")
    params = either_key(context, block, "params", "config")
    name, code = _find(context, chosen)
    schema = _schema_of(name, code)
    if schema:
        params = check(
            params or params.with_value({}), f"patterns#{name}", context.findings, name=f"the params of {name}"
        )
        params = refine_params(context, name, params)
    fields = schema["properties"] if schema else {}
    own = {key: each.plain() for key, each in params.items() if not key.startswith("x-")}
    own = {key: value for key, value in own.items() if "x-ignored" not in fields.get(key, ())}
    max_steps = own.pop("max_steps", fields.get("max_steps", {}).get("default", DEFAULT_MAX_STEPS))
    check_params(context, code, params.with_value({key: params[key] for key in own}))
    context.record_origin(chosen, "pattern")
    for key, each in params.items():
        context.record_origin(each, "pattern", key)
    written = block.text or block.first("ref", "type") or chosen.place != block.place
    context.record_binding(
        "pattern", name, describe_code(context, code), chosen if written else chosen.at(Place("the default"))
    )
    pattern = Pattern(name, code, own, max_steps)
    return pattern, _prompts(context, pattern, chosen)


def with_new_prompts(pattern: Pattern, stored: dict[str, str]) -> dict[str, str]:
    """A stored Plan's prompts, plus the bundled ones added since the release that compiled it."""
    bundled = {normalize_name(path.stem): path for path in sorted((LIBRARY / "prompts").glob("*.md"))}
    missing = [name for name in bundled if name not in stored and _may_use(pattern, name)]
    return stored | {name: bundled[name].read_text(encoding="utf-8").strip() for name in missing}


def check_pattern_alone(context: AgentContext, chosen: Node, block: Node) -> None:
    """Validates the pattern in an overlay by itself. A required param may be missing: the manifest can set it."""
    name, code = _find(context, chosen)
    params = block.first("params", "config")
    if params and _schema_of(name, code):
        check(params, f"patterns#{name}", context.findings, name=f"the params of {name}", partial=True)


def either_key(context: AgentContext, block: Node, key: str, synonym: str) -> Node:
    """The value under `key` or its synonym. Setting both is an error."""
    if block[key] and block[synonym]:
        context.findings.error(block[synonym], f"'{synonym}' and '{key}' are the same setting", "Keep one of them.")
    return block.first(key, synonym)


def _find(context: AgentContext, chosen: Node) -> tuple[str, Code]:
    """Resolves a pattern's name: a built-in, a `FILE.py:NAME` or `MODULE:NAME` reference, or an installed plugin."""
    name = pattern_name(chosen.text)
    if name in _built_in():
        return name, Code(name, module=BUILT_IN)
    if ":" in chosen.text:
        code = code_named(context, chosen) or Code()
        return code.attribute, code
    installed = {normalize_name(each): target for each, target in entry_points("patterns").items()}
    if name in installed:
        return name, registered_code(installed[name])
    aliases = [alias for schema in _built_in().values() for alias in schema["x-aliases"]]
    remedy = suggest(chosen.text, [*_built_in(), *installed, *aliases])
    context.findings.error(chosen, f"unknown design pattern '{chosen.text}'", remedy)
    return name, Code()


def _schema_of(name: str, code: Code) -> Json | None:
    return _built_in().get(name) if code.module == BUILT_IN else None


def _may_use(pattern: Pattern, prompt: str) -> bool:
    schema = _schema_of(pattern.name, pattern.code)
    return _matches(prompt, f"{pattern.name}*", *_FOR_EVERY_PATTERN, *(schema["x-prompts"] if schema else ()))


@functools.cache
def _matches(prompt: str, *globs: str) -> bool:
    return any(fnmatch.fnmatchcase(prompt, normalize_name(glob)) for glob in globs)


def _prompts(context: AgentContext, pattern: Pattern, chosen: Node) -> dict[str, str]:
    prompts = {}
    for found in context.search.for_name(chosen).visible("prompts"):
        name = normalize_name(found.name)
        if found.path and _may_use(pattern, name):
            prompts[name] = (context.compilation.files.text(found.path, context.findings) or "").strip()
            context.record_origin(Node(None, Place(str(found.path), 1, 1)), "prompt", name)
    return dict(sorted(prompts.items()))
