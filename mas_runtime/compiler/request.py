"""What to compile: a manifest, and everything that the command line adds to it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from mas_runtime.compiler.lock import Lock
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.overlays import Overlay
from mas_runtime.core.problems import Place

Reference = str | os.PathLike[str] | Node
"""A path or name. As a Node it was written in a file, and is relative to that file."""


@dataclass(frozen=True, slots=True)
class Request:
    """A manifest, with the overlays, flavour, infra and flags to apply to it."""

    manifest: str | os.PathLike[str]
    overlays: Sequence[Reference] = ()
    flavour: Reference | None = None
    infra_refs: Sequence[Reference] = ()
    tools: Sequence[str] = ()
    skills: Sequence[str] = ()
    memory: str | None = None
    plugins: Sequence[str] = ()
    pattern: str | None = None
    model: str | None = None
    context: Sequence[tuple[str, str]] = ()
    live_tools: Mapping[str, object] = field(default_factory=dict)
    """The tools passed to `Agent.load` as objects, by name. The Plan gives each an empty Code.

    Context providers that were passed as functions are here too, by their `ref`.
    """
    context_providers: Sequence[Mapping[str, object]] = ()
    root: Path | None = None
    """The workspace root, instead of MAS_WORKSPACE_ROOT."""
    listed_in: Path | None = None
    """The folder of the config.yaml that lists this stack. Its `require` rules apply wherever the manifest is."""
    stack: str = ""
    """The stack's name in that config.yaml."""
    require: Node | None = None
    """The stack's own rules."""
    lock: Lock | None = None
    """Stands in for the mas.lock on disk, while `mas-ctl lock` writes a new one."""
    document: Node | None = None
    """The manifest's content, if it was given as a dict. `manifest` then only says where it would lie."""

    @property
    def adds_anything(self) -> bool:
        return any(getattr(self, each.name) for each in fields(self) if each.name != "manifest")


def as_node(reference: Reference, flag: str) -> Node:
    return reference if isinstance(reference, Node) else Node(os.fspath(reference), Place(flag))


def flag_overlays(request: Request) -> list[Overlay]:
    """Turns each flag into an overlay of its own, so that errors and `explain` can name the flag."""
    patches: list[tuple[str, object]] = [
        ("Agent.load(tools=...)" if name in request.live_tools else f"--tool {name}", {"tools": [name]})
        for name in request.tools
    ]
    patches += [(f"--skill {name}", {"skills": [name]}) for name in request.skills]
    patches += [
        ("Agent.load(context_providers=...)", {"context_providers": [each]}) for each in request.context_providers
    ]
    if request.memory is not None:
        patches.append((f"--memory {request.memory}", {"memory": {"type": request.memory}}))
    patches += [(f"--plugin {name}", {"plugins": [name]}) for name in request.plugins]
    if request.pattern is not None:
        patches.append((f"--pattern {request.pattern}", {"design_pattern": {"type": request.pattern}}))
    sources = [(f"--model {request.model}", request.model)]
    sources += [(name, os.environ.get(name) or None) for name in ("MAS_CTL_MODEL", "MAS_LLM_MODEL")]
    for source, model in [(source, model) for source, model in sources if model is not None][:1]:
        patches.append((source, {"models": [{"model": model}], "llm": {"model": None}}))
    patches += [(f"--set {key}", {"context": {key: value}}) for key, value in request.context]
    return [Overlay(Node.of(patch, Place(flag)), Node(None, Place(flag))) for flag, patch in patches]
