"""`mas.lock`, which pins what git does not: libraries' commits, outside files, and MCP servers' tools."""

from __future__ import annotations

import functools
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from mas_runtime.compiler.files import Files, absolute
from mas_runtime.core.bundled import BUNDLED
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, Problem
from mas_runtime.core.text import decode
from mas_runtime.core.xdg import library_cache, user_folder
from mas_runtime.spec.plan import Plan

LOCK = "mas.lock"
LOCK_FORMAT = 1
LOCK_AGAIN = f"If that is intended, run `mas-ctl lock` and review the change to {LOCK}."
COMMIT = re.compile(r"[0-9a-f]{40}")
_OURS = (f"{Path(__file__).parents[1]}/", *(f"{BUNDLED / each}/" for each in ("library", "flavours", "overlays")))
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.+)")


class NewerLockError(ManifestError):
    """A later release wrote the lock, so this one may neither enforce nor replace it."""


@dataclass(frozen=True)
class Lock:
    """The content of a mas.lock. Its paths are relative to `folder`."""

    folder: Path
    repository: str = "."
    """The top of the repository. It is recorded because a deployed copy often has no `.git`."""
    libraries: dict[str, Json] = field(default_factory=dict)
    """By name: `git`, `rev` and `commit`."""
    files: dict[str, Json] = field(default_factory=dict)
    """By `name_of`: `sha256`, the `text` as lines if it is safe to commit, and the files that it `imports`."""
    servers: dict[str, list[Json]] = field(default_factory=dict)
    """By id: each distinct listing of `tools`, with the `stacks` that got it. One id may stand for several servers."""

    @property
    def path(self) -> Path:
        return self.folder / LOCK

    def is_outside(self, path: Path) -> bool:
        """Whether a file is pinned neither by the repository, nor by a library's commit, nor by mas-ctl's version."""
        if str(path).startswith((*_OURS, f"{library_cache()}/")):
            return False
        real = os.path.realpath(path)
        return bool(_INSTALLED.match(real)) or not real.startswith(self._top)

    @functools.cached_property
    def _top(self) -> str:
        return os.path.join(os.path.realpath(absolute(self.repository, self.folder)), "")

    def name_of(self, path: Path) -> str:
        """A file's key in `files`, which does not depend on where Python, the user's home or the project is."""
        if installed := _INSTALLED.match(str(path)):
            return f"pkg://{installed[1]}"
        if path.is_relative_to(users := user_folder("config")):
            return f"user:{path.relative_to(users)}"
        return os.path.relpath(path, self.folder)

    def listings(self, server: str, stack: str) -> list[Json]:
        """The tool listings that a server may give: those locked for this stack, or else those of any stack."""
        every = self.servers.get(server, [])
        return [each["tools"] for each in [each for each in every if stack in each["stacks"]] or every]

    def as_text(self) -> str:
        parts = {name: getattr(self, name) for name in ("repository", "libraries", "files", "servers")}
        text = json.dumps({"format": LOCK_FORMAT, **parts}, indent=2, sort_keys=True, ensure_ascii=False)
        # A model reads invisible characters, so the reviewer has to see them too.
        return re.sub(r"[^\n -~]", lambda c: c[0] if c[0].isprintable() else json.dumps(c[0])[1:-1], text) + "\n"


def find_lock(manifest: Path, root: Path, listed_in: Path | None, files: Files) -> Lock | None:
    """The lock beside a stack's config.yaml. For any other run, the nearest one above the manifest, or the root's."""
    folders = [listed_in] if listed_in else [*_up_to_repository(manifest.parent), root]
    return next((read_lock(each / LOCK, files) for each in folders if os.path.lexists(each / LOCK)), None)


def lock_of(plan: Plan) -> Lock | None:
    """The lock that binds a Plan today. Raises ManifestError if it cannot be read."""
    listed_in = plan.path(plan.listed_in) if plan.listed_in else None
    return find_lock(plan.path(plan.manifest), Path(plan.root), listed_in, Files())


def repository_around(folder: Path) -> Path:
    """The nearest folder with `.git`, or else `folder` itself."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), folder)


def _up_to_repository(folder: Path) -> list[Path]:
    folders = [folder]
    while not os.path.lexists(folders[-1] / ".git") and folders[-1] != folders[-1].parent:
        folders.append(folders[-1].parent)
    return folders


def read_lock(path: Path, files: Files) -> Lock:
    """Raises ManifestError if the file is damaged or of a newer format."""
    return _parse(path, files.read(path))


@functools.lru_cache(maxsize=2)  # A start reads the lock twice: to compile, and to open the tools.
def _parse(path: Path, data: bytes) -> Lock:
    place, remedy = Place(str(path), 1, 1), "Restore it from git, or write it again with `mas-ctl lock`."
    try:
        document = json.loads(decode(data, str(path)))
        if document["format"] > LOCK_FORMAT:
            cause = f"this lock has format {document['format']}, and this mas-ctl reads up to {LOCK_FORMAT}"
            raise NewerLockError([Problem(place, cause, "Upgrade mas-ctl.")])
        lock = Lock(path.parent, *(document[name] for name in ("repository", "libraries", "files", "servers")))
        if _is_well_formed(lock):
            return lock
    except json.JSONDecodeError as error:
        place = Place(str(path), error.lineno, error.colno)
        if "\n<<<<<<<" in f"\n{error.doc}":
            raise ManifestError([Problem(place, "this lock has a merge conflict", remedy)]) from None
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        pass
    raise ManifestError([Problem(place, "this lock is damaged", remedy)])


def _is_well_formed(lock: Lock) -> bool:
    listings = [each for listed in lock.servers.values() for each in listed]
    texts = [lock.repository, *(name for each in listings for name in each["stacks"])]
    texts += [each[key] for each in lock.libraries.values() for key in ("git", "rev")]
    for each in lock.files.values():
        texts += [each["sha256"], *each.get("text", ()), *each.get("imports", ())]
    return (
        all(isinstance(each, str) for each in texts)
        and all(COMMIT.fullmatch(each["commit"]) for each in lock.libraries.values())
        and all(isinstance(tool, dict) for each in listings for tool in each["tools"].values())
    )
