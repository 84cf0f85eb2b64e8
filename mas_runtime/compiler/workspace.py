"""Finds the workspace around a manifest: its root, its `config.yaml`, and the user's `config.yaml`."""

from __future__ import annotations

import difflib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from mas_runtime.compiler.files import Files, absolute, is_file, is_folder
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.lock import Lock
from mas_runtime.compiler.nodes import Node
from mas_runtime.core.problems import Place
from mas_runtime.core.xdg import user_folder

CONFIG = "config.yaml"
_OUR_KEYS = ("infra_refs", "default_infra", "mas_ctl", "mas_lab", "stacks", "require", "manifest_libraries")
_MENTIONS_OUR_KEYS = re.compile(rf"^[^\w\n]*({'|'.join(_OUR_KEYS)})[^\w\n]*:|mas\.config/", re.MULTILINE)
_RULES = ("approval_for", "forbid_tools")
_SHARED_KEYS = {"defaults", "paths", "aliases", "metadata", "infra_interceptors"}
_OUR_DEFAULTS = {"model", "design_pattern", "context_manager"}


@dataclass(frozen=True, slots=True)
class Workspace:
    root: Path
    config: Node
    user_config: Node
    lock: Lock | None = None
    """The mas.lock that binds the manifest. It is set only while one is compiled."""

    def setting(self, *keys: str) -> Node:
        """The value at this key path in the workspace's config, or else in the user's."""
        found = []
        for node in (self.config, self.user_config):
            for key in keys:
                node = node[key]
            found.append(node)
        return found[0] or found[1]

    def folders_from(self, folder: Path) -> list[Path]:
        """`folder` and its parents up to the root."""
        return folders_between(folder, self.root)


def folders_between(folder: Path, root: Path) -> list[Path]:
    depth = len(root.parts)
    return [folder, *folder.parents[: len(folder.parts) - depth]] if folder.parts[:depth] == root.parts else [folder]


def find_workspace(folder: Path, files: Files, findings: Findings, root: Path | None = None) -> Workspace:
    """The nearest folder with `.git` or a mas-ctl config.yaml is the root. With none, `folder` itself is."""
    if named := root or os.environ.get("MAS_WORKSPACE_ROOT"):
        root = absolute(named)
        if not is_folder(root):
            findings.error(Place("MAS_WORKSPACE_ROOT"), f"there is no folder {root}", "Correct or unset the variable.")
    else:
        roots = (each for each in (folder, *folder.parents) if _is_root(each, files))
        root = next(roots, folder)
    own, users = root / CONFIG, user_folder("config") / CONFIG
    nothing = Node(None, Place(str(own)))
    return Workspace(
        root,
        (is_mas_config(own, files) and files.checked(own, "config", findings)) or nothing,
        (is_file(users) and files.checked(users, "config", findings)) or nothing,
    )


def _is_root(folder: Path, files: Files) -> bool:
    return os.path.lexists(folder / ".git") or is_mas_config(folder / CONFIG, files)


def is_mas_config(path: Path, files: Files) -> bool:
    """Whether a `config.yaml` is for mas-ctl. One with a typo counts, so that its rules are not silently lost."""
    return is_file(path) and bool(
        files.once("is ours", path, Findings(), lambda _: _looks_like_mas_config(path, files))
    )


def _looks_like_mas_config(path: Path, files: Files) -> bool:
    document = files.yaml(path, Findings())
    if document is None:
        return bool(_MENTIONS_OUR_KEYS.search(files.loose_text(path)))
    keys = [key for key, _ in document.items()]
    defaults = {key for key, _ in document["defaults"].items()}
    return (
        document["apiVersion"].text.startswith("mas.config/")
        or any(key in _OUR_KEYS for key in keys)
        or (set(keys) <= _SHARED_KEYS and bool(defaults) and defaults <= _OUR_DEFAULTS)
        or "labs_dir" in document["paths"]
        or any(key in _RULES for _, block in document.items() for key, _ in block.items())
        or (bool(keys) and all(difflib.get_close_matches(key, _OUR_KEYS, cutoff=0.85) for key in keys))
    )
