"""Reads the `stacks` of a config.yaml, and turns a stack's name into the Request that compiles it."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.files import Files, absolute, is_file, is_folder
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.planning import manifest_in
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.workspace import CONFIG, find_workspace
from mas_runtime.core.errors import ManifestError, SetupError
from mas_runtime.core.problems import Place, display_path, suggest

_HOW_TO_LIST = "Write, for example, `stacks: {prod: {manifest: agent.yaml, overlays: [overlays/prod.yaml]}}`."


class Stack(NamedTuple):
    """An entry under `stacks`, and the Request that compiles it."""

    entry: Node
    request: Request


def stack_request(name: str, folder: Path | None = None, files: Files | None = None) -> Request:
    """The Request for a stack of the workspace around `folder`, which is the working folder by default.

    Raises ManifestError if config.yaml is missing or invalid, and SetupError if it has no such stack.
    """
    files, findings = files or Files(), Findings()
    config = find_config(folder, files)
    stacks = read_stacks(config, files, findings)
    if findings.failed:
        raise ManifestError(findings.problems)
    if name not in stacks:
        raise SetupError(f"{display_path(config)} has no stack '{name}'. {suggest(name, stacks)}")
    return stacks[name].request


def lists_stacks() -> bool:
    """Whether the workspace's config.yaml has a `stacks` key, even one that is empty or cannot be parsed."""
    files = Files()
    return is_file(config := find_config(None, files)) and "stacks" in files.loose_text(config)


def find_config(path: Path | None, files: Files) -> Path:
    """The config.yaml for `path`, which is the file itself or a folder in its workspace."""
    start = absolute(path or ".")
    if not is_folder(start):
        return start
    return (
        start / CONFIG if path and is_file(start / CONFIG) else find_workspace(start, files, Findings()).root / CONFIG
    )


def read_stacks(config: Path, files: Files, findings: Findings) -> dict[str, Stack]:
    """The valid stacks in a config.yaml, by name. Problems go to `findings`."""
    if not is_file(config):
        findings.error(Place(str(config)), "there is no such file, so there are no stacks", _HOW_TO_LIST)
        return {}
    written = files.yaml(config, Findings())
    if written and written["spec"]:
        remedy = "Run `mas-ctl validate` on it, or list it under `stacks` in config.yaml."
        findings.error(Place(str(config)), "this is a manifest, and not a config.yaml", remedy)
        return {}
    document = files.checked(config, "config", findings)
    if document is None:
        return {}
    if not document["stacks"].items() and not findings.failed:
        findings.error(document["stacks"], "no stacks are listed", _HOW_TO_LIST)
    return {name: Stack(entry, _request(name, entry, config)) for name, entry in document["stacks"].items()}


def _request(name: str, entry: Node, config: Path) -> Request:
    manifest = manifest_in(absolute(entry["manifest"].text.replace("\\", "/"), config.parent))
    overlays, infra_refs = list(entry["overlays"]), list(entry["infra_refs"])
    flavour, require = entry["flavour"] or None, entry["require"] or None
    return Request(manifest, overlays, flavour, infra_refs, listed_in=config.parent, stack=name, require=require)
