"""Reads overlays, and applies them to what they target."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mas_runtime.compiler.compilation import Compilation, folder_of
from mas_runtime.compiler.files import is_file
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.legacy_keys import upgrade_legacy_keys
from mas_runtime.compiler.merge import Merger
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.patterns import pattern_name
from mas_runtime.compiler.validation import check
from mas_runtime.core.problems import Problem, suggest
from mas_runtime.core.tools import normalize_name

_SHARED_OVERLAYS = 32
"""Stacks share overlays, so the latest ones are checked only once. A Node is immutable, and is cached by identity."""


@dataclass(slots=True)
class Overlay:
    """A patch, and the kind and name of the documents that it targets."""

    patch: Node
    target: Node
    applied: bool = False
    unmatched_names: list[str] = field(default_factory=list)
    """The names of documents of the right kind that the target did not match, to suggest in an error."""

    @property
    def kind(self) -> str:
        return self.target["kind"].text or "any"

    def applies_to(self, kind: str, names: Collection[str]) -> bool:
        """Whether the overlay targets this document, which is also recorded for `report_if_missed`.

        An overlay with no target kind applies to agents and teams.
        """
        if self.kind != kind and not (self.kind == "any" and kind in ("Agent", "MAS")):
            return False
        if self.target["name"] and normalize_name(self.target["name"].text) not in map(normalize_name, names):
            self.unmatched_names += filter(None, names)
            return False
        self.applied = True
        return True

    def report_if_missed(self, findings: Findings) -> None:
        if self.applied:
            return
        name = self.target["name"]
        what = "manifest" if self.kind == "any" else self.kind
        if name and self.unmatched_names:
            findings.error(
                name, f"the target '{name.text}' matches no {what}", suggest(name.text, self.unmatched_names)
            )
        else:
            remedy = f"Correct the target, or use this overlay where there is a matching {what}."
            findings.error(self.target["kind"], f"the target matches nothing: there is no {what} here", remedy)


def find_file(compilation: Compilation, kind: Literal["overlays", "flavours"], reference: Node) -> Path | None:
    """Resolves an overlay or flavour given as a path, or as a name to search for."""
    search, text = compilation.search(), reference.text
    if is_file(path := search.file(text, folder_of(reference))):
        return path
    if "/" in text or "\\" in text or text.endswith((".yaml", ".yml", ".json")):
        return compilation.existing_file(reference)
    if found := search.find(kind, text):
        return found.path
    compilation.findings.error(reference, f"unknown {kind.removesuffix('s')} '{text}'", search.remedy(kind, text))
    return None


def read_overlay(compilation: Compilation, path: Path) -> Overlay | None:
    findings = compilation.findings
    document = compilation.files.yaml(path, findings)
    if not document:
        return None
    if document["kind"].text not in ("", "Overlay"):
        remedy = "An overlay has `kind: Overlay`, or nothing but a `spec:`."
        findings.error(document["kind"], f"this file's kind is {document['kind'].text}, not Overlay", remedy)
        return None
    patch, target, problems = _unwrap(document)
    findings.extend(problems)
    return Overlay(patch, target)


@functools.lru_cache(maxsize=_SHARED_OVERLAYS)
def _unwrap(document: Node) -> tuple[Node, Node, list[Problem]]:
    """An overlay's patch and target, and what is wrong with the rest of it."""
    spec, findings = document["spec"], Findings()
    if not spec.is_map or "patch" in spec or "overrides" in spec:
        checked = check(document, "overlay-envelope", findings)["spec"]
        return spec["patch"] if checked["patch"] else Node({}, spec.place), checked["target"], findings.problems
    envelope = document.with_key("spec", spec.with_value({"target": spec["target"]}))
    return spec.without("target"), check(envelope, "overlay-envelope", findings)["spec"]["target"], findings.problems


@functools.lru_cache(maxsize=_SHARED_OVERLAYS)
def _patch_problems(patch: Node, schema: str) -> list[Problem]:
    check_patch(patch, schema, findings := Findings())
    return findings.problems


def check_patch(patch: Node, schema: str, findings: Findings) -> Node:
    """Validates a patch by itself, so that a bad value is reported even if a later overlay hides it."""
    faults = Findings()
    alone = Node({}, patch.place)
    for step in upgrade_legacy_keys(patch, findings):
        alone = Merger(faults, pattern_name).merge(alone, step)
    findings.extend(problem for problem in faults.problems if problem.severity == "error")
    return check(Node({"spec": alone}, patch.place), schema, findings, partial=True)["spec"]


def apply_patches(document: Node, patches: list[Node], schema: str, findings: Findings) -> tuple[Node, list[Node]]:
    """Applies patches in order, validating each and the result.

    Returns the result, and the spec as written and after each patch.
    """
    spec, *follow_ups = upgrade_legacy_keys(document["spec"], findings)
    if spec and not spec.is_map:
        return check(document, schema, findings).without("spec"), []
    if patches:
        check(document.with_key("spec", spec), schema, findings, partial=True)
    for patch in patches:
        findings.extend(_patch_problems(patch, schema))
    merger, layers = Merger(findings, pattern_name), [spec]
    for step in [*follow_ups, *(step for patch in patches for step in upgrade_legacy_keys(patch, findings))]:
        # An `$op` can bring in the list form of governance, which only shows once it is merged.
        spec = upgrade_legacy_keys(merger.merge(spec, step), findings)[0]
        layers.append(spec)
    return check(document.with_key("spec", spec), schema, findings), layers


def patch_document(
    document: Node, kind: str, names: Collection[str], schema: str, overlays: list[Overlay], findings: Findings
) -> Node:
    """Applies the overlays that target a flavour or infra document, which has been validated already."""
    patches = [overlay.patch for overlay in overlays if overlay.applies_to(kind, names)]
    return apply_patches(document, patches, schema, findings)[0] if patches else document
