"""Exports a git revision's files from raw objects, so that the repository's hooks and filters never run."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.files import is_folder
from mas_runtime.core.errors import SetupError
from mas_runtime.core.problems import display_path
from mas_runtime.core.text import MAX_FILE_BYTES
from mas_runtime.spec.plan import stored_path

_GIT = ("git", "-c", "core.fsmonitor=false")
_LINK, _SUBMODULE = "120000", "160000"


class GitIndex(NamedTuple):
    """The working tree's files, as git knows them."""

    tracked: frozenset[Path]
    new: frozenset[Path]
    """The files that are neither tracked nor ignored."""


class Tree(NamedTuple):
    """The files of one revision: the working tree itself, or an export of the base."""

    top: Path
    """The folder that holds this revision's files."""
    checkout: Path
    """The top folder of the working tree."""
    git: GitIndex

    def tracks(self, path: Path) -> bool:
        """Whether git tracks the file, or the target of a link. Bundled files are public, and count as tracked."""
        real = Path(os.path.realpath(path))
        exported = self.top != self.checkout and real.is_relative_to(self.top)
        return exported or real in self.git.tracked or stored_path(path, self.top).startswith("@bundled/")

    def is_local(self, path: Path) -> bool:
        """Whether the file is ignored or outside the repository, and so belongs to no revision."""
        return not self.tracks(path) and Path(os.path.realpath(path)) not in self.git.new

    def here(self, path: Path) -> Path:
        """Maps a path in the working tree to the same file in this revision."""
        in_checkout = path.is_relative_to(self.checkout) and not path.is_relative_to(self.top)
        return self.top / path.relative_to(self.checkout) if in_checkout else path

    def label(self, path: Path) -> str:
        """A path as reports show it: relative to the top of the repository if it is inside."""
        if not path.is_absolute():
            return str(path)
        path = self.here(path if self.here(path).is_relative_to(self.top) else Path(os.path.realpath(path)))
        return (path.relative_to(self.top) if path.is_relative_to(self.top) else path).as_posix()

    def is_exported(self, path: Path) -> bool:
        return self.top != self.checkout and Path(os.path.realpath(path)).is_relative_to(self.top)

    def content(self, path: Path) -> bytes:
        """The content of a file so large that the export holds only its id."""
        return _git(self.checkout, "cat-file", "blob", self.object_id(path)).stdout

    def object_id(self, path: Path) -> str:
        """The git object id of a file that is too large to read."""
        if self.is_exported(path):
            with path.open("rb") as stand_in:
                return stand_in.readline().decode().strip()
        return _git(self.checkout, "hash-object", "--no-filters", "--", str(path)).stdout.decode().strip()


class _Entry(NamedTuple):
    mode: str
    id: str
    size: int
    path: Path


def repository_of(path: Path) -> Path:
    folder = next(each for each in (path, *path.parents) if is_folder(each))
    top = _git(folder, "rev-parse", "--show-toplevel")
    if top.returncode:
        output = top.stderr.decode(errors="replace").strip()
        raise SetupError(
            f"{display_path(path)} is not in a git repository, so it has no earlier revision. git says: {output}"
        )
    return Path(os.fsdecode(top.stdout.removesuffix(b"\n")))


def export(repository: Path, revision: str, target: Path) -> None:
    """Writes the files of a revision, and of its checked-out submodules, under `target`."""
    # In two steps, since a name such as `:/text` would swallow the suffix.
    named = _object_named(repository, revision)
    commit = named and _object_named(repository, f"{named}^{{commit}}")
    if not commit:
        remedy = "Name a branch, tag or commit. A shallow clone, as in CI, has to fetch it first."
        raise SetupError(f"git has no revision '{revision}' in {repository}. {remedy}")
    (target / ".git").mkdir(parents=True)
    entries = _entries(repository, commit)
    links = _write_files(repository, [entry for entry in entries if entry.mode != _SUBMODULE], target)
    for entry in entries:
        if entry.mode == _SUBMODULE and os.path.lexists(repository / entry.path / ".git"):
            export(repository / entry.path, entry.id, target / entry.path)
    # Links come last, so that nothing is ever written through one.
    for path, destination in links.items():
        reached = Path(os.path.normpath(repository / path.parent / destination))
        if not os.path.lexists(target / path):
            inside = reached.is_relative_to(repository)
            (target / path).symlink_to(target / reached.relative_to(repository) if inside else reached)


def read_index(repository: Path) -> GitIndex:
    def listed(*options: str) -> frozenset[Path]:
        names = _git(repository, "ls-files", "-z", *options).stdout.split(b"\0")
        return frozenset(repository / os.fsdecode(name) for name in names if name)

    return GitIndex(listed("--recurse-submodules"), listed("--others", "--exclude-standard"))


def _object_named(repository: Path, name: str) -> str:
    output = _git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", name).stdout.decode().strip()
    return output if re.fullmatch("[0-9a-f]+", output) else ""


def _entries(repository: Path, commit: str) -> list[_Entry]:
    entries, listing = [], _git(repository, "ls-tree", "-r", "-z", "--long", "--full-tree", commit)
    if listing.returncode:
        raise SetupError("git cannot list the files of the base revision. Fetch that revision in full.")
    for line in filter(None, listing.stdout.split(b"\0")):
        fields, _, name = line.partition(b"\t")
        mode, _, object_id, size = fields.decode().split()
        path = Path(os.fsdecode(name))
        if not path.is_absolute() and {"..", ".git"}.isdisjoint(path.parts):
            entries.append(_Entry(mode, object_id, int(size) if size.isdigit() else 0, path))
    return entries


def _write_files(repository: Path, entries: list[_Entry], target: Path) -> dict[Path, str]:
    """Writes the regular files, and returns the symbolic links for the caller to create."""
    links = {}
    pipe, env = subprocess.PIPE, _environment()
    with subprocess.Popen([*_GIT, "cat-file", "--batch"], cwd=repository, env=env, stdin=pipe, stdout=pipe) as git:
        assert git.stdin and git.stdout
        for entry in entries:
            path = target / entry.path
            path.parent.mkdir(parents=True, exist_ok=True)
            if entry.size > MAX_FILE_BYTES:  # Nothing so large is read; only its id is compared.
                path.write_text(f"{entry.id}\n")
                os.truncate(path, entry.size)
                continue
            git.stdin.write(f"{entry.id}\n".encode())
            git.stdin.flush()
            if git.stdout.readline().split()[1:2] != [b"blob"]:
                raise SetupError(f"git cannot read {entry.path} at the base revision. Fetch that revision in full.")
            content = git.stdout.read(entry.size + 1)[:-1]
            if entry.mode == _LINK:
                links[entry.path] = os.fsdecode(content)
            else:
                path.write_bytes(content)
    return links


def _environment() -> dict[str, str]:
    """The environment for git. A hook sets GIT_DIR alone, which would make git take any folder for the top."""
    unwanted = () if "GIT_WORK_TREE" in os.environ else ("GIT_DIR", "GIT_INDEX_FILE")
    return {name: value for name, value in os.environ.items() if name not in unwanted}


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run([*_GIT, *arguments], cwd=folder, env=_environment(), capture_output=True, input=b"")
    except FileNotFoundError:
        raise SetupError("diff needs git, and there is none on PATH. Install it.") from None
