"""The `manifest_libraries` of a workspace: folders, and git repositories at the commits that mas.lock gives."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from mas_runtime.compiler.files import Files, absolute
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.library_cache import verify
from mas_runtime.compiler.lock import COMMIT, LOCK, Lock, find_lock
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.workspace import CONFIG, Workspace, find_workspace
from mas_runtime.core.errors import ManifestError, SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, Problem
from mas_runtime.core.xdg import library_cache
from mas_runtime.spec.plan import Plan

# Git would take anything more for an option, a refspec or an expression.
_REV = re.compile(r"\w[\w./+@-]*")
_REMOTE = re.compile(r"(?!file:)[^/]+:")


def declared(workspace: Workspace) -> dict[str, Node]:
    """Each library's entry, by name. The workspace's own win over the user's."""
    return dict(workspace.user_config["manifest_libraries"].items() + workspace.config["manifest_libraries"].items())


def library_folder(name: str, workspace: Workspace, files: Files) -> Path:
    """A library's folder. A git library is fetched if it is not cached. Raises ManifestError."""
    entry = declared(workspace)[name]
    if not entry.is_map:
        return absolute(entry.text, Path(entry.place.file).parent)
    lock = workspace.lock or find_lock(workspace.root / CONFIG, workspace.root, None, files)
    return cached(name, entry, _commit(name, entry, lock), files)


def cached(name: str, entry: Node, commit: str, files: Files) -> Path:
    """The folder of a git library at a commit, fetched or checked for damage once. Raises ManifestError."""
    folder, findings = library_cache() / commit, Findings()

    def work(_: Findings) -> None:
        try:
            if not os.path.lexists(folder):
                _fetch(entry, commit)
            verify(commit)
        except SetupError as error:
            raise _refusal(name, entry, str(error).removesuffix(".")) from None

    files.once(f"library {name}", folder, findings, work)
    if findings.failed:
        raise ManifestError(findings.problems)
    return folder


def restore_libraries(plan: Plan) -> None:
    """Makes sure of the commits that a stored Plan began with, which mas.lock may have left behind since."""
    files, root = Files(), Path(plan.root)
    entries = declared(find_workspace(root, files, Findings())) if plan.libraries else {}
    for name, commit in plan.libraries.items():
        if name in entries and entries[name].is_map:
            _check(name, entries[name])
            cached(name, entries[name], commit, files)
        elif os.path.lexists(library_cache() / commit):
            cached(name, Node(None, Place(str(root / CONFIG))), commit, files)


def resolve(name: str, entry: Node) -> Json:
    """A git library's entry for mas.lock, at the commit that its `rev` names now. Raises ManifestError."""
    _check(name, entry)
    rev = entry["rev"].text
    try:
        return pin(entry, rev if COMMIT.fullmatch(rev) else _fetch(entry, rev))
    except SetupError as error:
        raise _refusal(name, entry, str(error).removesuffix(".")) from None


def pin(entry: Node, commit: str) -> Json:
    """A library's entry for mas.lock, which holds no credential and no absolute path."""
    url = _without_credentials(entry["git"].text)
    if url.startswith(("/", "~", "file:")):
        url = f".../{url.rstrip('/').rpartition('/')[2]}"
    return {"git": url, "rev": entry["rev"].text, "commit": commit}


def git_library_around(path: Path) -> Path | None:
    """The folder of the cached git library that holds a path, if any."""
    cache = f"{library_cache()}/"
    return Path(cache, str(path)[len(cache) :].partition("/")[0]) if str(path).startswith(cache) else None


def folder_libraries(workspace: Workspace, files: Files) -> dict[str, Path]:
    """The libraries that are plain folders, by name."""
    entries = declared(workspace).items()
    return {name: library_folder(name, workspace, files) for name, entry in entries if not entry.is_map}


def libraries_in_use(workspace: Workspace, files: Files, sources: Iterable[Path]) -> dict[str, Path]:
    """The folders, by name, of the libraries that hold any of these files."""
    folders = folder_libraries(workspace, files)
    for name, entry in declared(workspace).items():
        locked = workspace.lock.libraries.get(name, {}) if workspace.lock else {}
        if entry.is_map and COMMIT.fullmatch(commit := locked.get("commit", entry["rev"].text)):
            folders[name] = library_cache() / commit
    paths = [f"{path}/" for path in sources] if folders else []
    return {name: each for name, each in sorted(folders.items()) if any(p.startswith(f"{each}/") for p in paths)}


def _commit(name: str, entry: Node, lock: Lock | None) -> str:
    _check(name, entry)
    locked, rev = lock.libraries.get(name) if lock else None, entry["rev"].text
    if locked is None and COMMIT.fullmatch(rev):
        return rev
    if locked is None:
        raise _refusal(name, entry, f"{LOCK} has no commit for '{rev}'", "Run `mas-ctl lock`, and commit that file.")
    for key, value in pin(entry, rev if COMMIT.fullmatch(rev) else locked["commit"]).items():
        if value != locked[key]:
            cause = f"its {key} is '{value}', but {LOCK} has '{locked[key]}'"
            raise _refusal(name, entry, cause, "Run `mas-ctl lock`, or change it back.")
    return str(locked["commit"])


def _check(name: str, entry: Node) -> None:
    url = entry["git"].text
    if not url or url.startswith("-") or not url.isprintable():
        raise _refusal(name, entry["git"], "`git` is no repository's address", "Write a URL or a path.")
    if not _REV.fullmatch(rev := entry["rev"].text):
        raise _refusal(name, entry["rev"], f"{rev!r} is no tag, branch or commit", "Write one, such as v2.")


def _fetch(entry: Node, rev: str) -> str:
    from mas_runtime.compiler.library_fetch import fetch

    url = entry["git"].text
    is_path = not _REMOTE.match(url) and not url.startswith("file:")
    return fetch(str(absolute(url, Path(entry.place.file).parent)) if is_path else url, _without_credentials(url), rev)


def _without_credentials(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url)


def _refusal(name: str, where: Node, cause: str, remedy: str = "") -> ManifestError:
    return ManifestError([Problem(where.place, f"the library '{name}': {cause}", remedy)])
