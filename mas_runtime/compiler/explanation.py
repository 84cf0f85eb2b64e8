"""`mas-ctl explain`: which line set each value of a merged manifest, and what each name resolved to."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.planning import Compiled
from mas_runtime.compiler.schemas import load_schema
from mas_runtime.compiler.untrusted_paths import exposure_of
from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, display_path, suggest
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.tools import normalize_name
from mas_runtime.core.xdg import library_cache
from mas_runtime.spec.normalize import leaves

_MEMBERS = "spec.agency.agents"


def explain(compiled: Compiled, field: str = "") -> Json:
    """The report for one field, or for all.

    `field` is a dotted path, with or without `spec.`, in which a list entry is named by its position, id or name.
    """
    document = compiled.assembled.whole(every_member=True)
    node, name, rest = _descend(document, field)
    values = [_default_value(compiled, node, name, rest)] if rest else list(_walk(node, name))
    places = set() if rest else set(_places(node))
    kinds = {"spec.design_pattern": "pattern", "spec.models": "model"}
    bindings = [
        {"agent": each.agent, "kind": each.kind, "name": each.name, "target": each.target, "source": each.place.short}
        for each in compiled.bindings
        if not field or each.place in places or each.kind == kinds.get(".".join([name, *rest]))
    ]
    report = {"v": 1, "values": values, "bindings": bindings}
    if not field or "on_untrusted" in field:
        report["untrusted"] = list(_exposure(compiled))
    report = _with_library_names(report, compiled.plan.libraries)
    # A URL that an overlay replaced or deleted was never compiled, so a key in it is not yet known as a secret.
    urls = {str(at): text for at, text in enumerate(leaves(values)) if isinstance(text, str) and "://" in text}
    return Secrets([urls]).redact(compiled.secrets().redact(report))


def _with_library_names(report: Json, libraries: dict[str, str]) -> Json:
    """Writes a git library's files as `NAME:path`, as `diff` does, instead of by their place in the cache."""
    if not libraries:
        return report
    text = json.dumps(report)
    for name, commit in libraries.items():
        folder = f"{display_path(library_cache() / commit)}/"
        text = text.replace(json.dumps(folder)[1:-1], json.dumps(f"{name}:")[1:-1])
    return dict(json.loads(text))


def _exposure(compiled: Compiled) -> Iterator[Json]:
    """Each agent's untrusted sources, and the calls that `on_untrusted` guards."""
    for key in compiled.plan.agents:
        for each in exposure_of(compiled.compilation, compiled.plan, key):
            roles = ["untrusted source"] * each.is_source + ([each.risk] if each.risk else [])
            yield from ({"agent": key, "kind": role, "name": each.name, "source": each.place.short} for role in roles)


def _descend(document: Node, field: str) -> tuple[Node, str, list[str]]:
    """Follows a dotted path as far as it exists. Returns the node reached, its path, and the remaining steps."""
    node, name, steps = document, "", [step for step in re.split(r"[.\[\]]", field) if step]
    if steps and steps[0] not in document and steps[0] not in ("spec", "metadata"):
        steps.insert(0, "spec")
    while steps:
        if name.endswith("spec") and steps[0] == "agents":
            steps.insert(0, "agency")
        if steps[0] not in node and "spec" in node and name.startswith(_MEMBERS):
            steps.insert(0, "spec")
        children = _children(node)
        # A key may itself hold dots, so the longest match goes first.
        keys = [".".join(steps[:size]) for size in range(len(steps), 0, -1)]
        key = next((key for key in keys if key in children or (node.is_list and normalize_name(key) in children)), None)
        if key is None:
            break
        child = children[key if key in children else normalize_name(key)]
        node, name, steps = child, _joined(name, key, node), steps[key.count(".") + 1 :]
    # What lay under a deleted key was deleted with it.
    return node, name, steps if node else []


def _children(node: Node) -> dict[str, Node]:
    """A node's children, removed ones included, under every name that a path may use for them."""
    if not node.is_list:
        return dict(node.items()) | dict(node.removed)
    named = {label: entry for entry in node if (label := entry.first("id", "name").text or entry.text)}
    unnamed = [entry for entry in node if entry.is_map and not entry.first("id", "name", "ref")]
    named |= {"main": unnamed[0]} if unnamed and "main" not in named else {}
    loosely = {normalize_name(label): entry for label, entry in named.items()}
    return dict(node.removed) | loosely | named | {str(at): entry for at, entry in enumerate(node)}


def _joined(name: str, key: str, parent: Node) -> str:
    return f"{name}[{key}]" if parent.is_list else f"{name}.{key}".removeprefix(".")


def _default_value(compiled: Compiled, node: Node, name: str, rest: list[str]) -> Json:
    """The report entry for a field that no file sets. Raises SetupError if the format has no such field."""
    field = ".".join(filter(None, (name, *rest)))
    schema = load_schema("mas" if compiled.assembled.kind == "MAS" else "agent")
    steps = re.sub(r"\[[^\]]*\]", "", field).split(".")
    if params := re.search(r"\[(files|shell)\]\.params\.(\w+)$", field):  # These have schemas of their own.
        schema, steps = load_schema(f"{params[1]}-params"), [params[2]]
    for step in steps:
        choices = [each.get("items", each) for each in schema.get("anyOf", [schema])]
        choices = [inner for each in choices for inner in each.get("anyOf", [each])]
        fields = {key: value for each in choices for key, value in each.get("properties", {}).items()}
        if step not in fields and not (step.isdigit() or step == "main"):
            remedy = suggest(step, [*_children(node), *fields], label="There are")
            raise SetupError(f"There is no field {field}. {remedy}".strip())
        schema = fields.get(step, schema)
    plan, default = compiled.plan.agents[compiled.plan.entry], schema.get("default")
    if not plan.is_team:
        pattern, model = plan.pattern, plan.models["main"].name or plan.endpoint.default_model
        in_force: Json = {"design_pattern": pattern.name, "design_pattern.type": pattern.name}
        in_force |= {"design_pattern.params.max_steps": pattern.max_steps, "models.model": model}
        default = in_force.get(re.sub(r"^spec\.|\[[^\]]*\]|\.(0|main)\b", "", field), default)
    return {"field": field, "value": default, "source": "no file; this is the default", "overrode": []}


def _walk(node: Node, name: str) -> Iterator[Json]:
    """Yields a report entry for each leaf, and for each map or list that replaced another."""
    inner = [*node.items(), *((str(at), entry) for at, entry in enumerate(node) if node.is_list)]
    if not inner or node.overrode is not None:
        overrode, earlier = [], node.overrode
        while earlier is not None:
            overrode.append({"value": earlier.plain(), "source": earlier.place.short})
            earlier = earlier.overrode
        deleted = {"deleted": True} if not node and overrode else {}
        yield {"field": name, "value": node.plain(), "source": node.place.short, "overrode": overrode, **deleted}
    for key, child in (*inner, *node.removed.items()):
        yield from _walk(child, _joined(name, key, node))


def _places(node: Node) -> Iterator[Place]:
    yield node.place
    for child in node.children():
        yield from _places(child)
