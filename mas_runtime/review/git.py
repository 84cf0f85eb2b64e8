"""The files of a revision: which of them git tracks, and exporting them without running hooks or filters."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.files import is_folder
from mas_runtime.compiler.git_objects import SUBMODULE, Git
from mas_runtime.compiler.libraries import git_library_around
from mas_runtime.core.errors import SetupError
from mas_runtime.core.problems import display_path
from mas_runtime.core.text import MAX_FILE_BYTES
from mas_runtime.spec.plan import stored_path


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
    libraries: Mapping[str, str] = {}
    """The name of each git library in use, by its commit."""
    locked: frozenset[Path] = frozenset()
    """The files from outside whose text, as this revision uses it, is in its mas.lock."""

    def holds(self, path: Path) -> bool:
        """Whether a path is in this revision's folder, or in a git library."""
        return path.is_relative_to(self.top) or git_library_around(path) is not None

    def tracks(self, path: Path) -> bool:
        """Whether git tracks the file, or the target of a link. Bundled and locked files count as tracked."""
        real = Path(os.path.realpath(path))
        exported = self.top != self.checkout and real.is_relative_to(self.top)
        pinned = path in self.locked or stored_path(path, self.top).startswith(("@bundled/", "git:"))
        return exported or pinned or real in self.git.tracked

    def is_local(self, path: Path) -> bool:
        """Whether the file is ignored or outside the repository, and so belongs to no revision."""
        return not self.tracks(path) and Path(os.path.realpath(path)) not in self.git.new

    def here(self, path: Path) -> Path:
        """Maps a path in the working tree to the same file in this revision."""
        in_checkout = path.is_relative_to(self.checkout) and not self.holds(path)
        return self.top / path.relative_to(self.checkout) if in_checkout else path

    def label(self, path: Path) -> str:
        """A path as reports show it: relative to the top of the repository if it is inside."""
        if not path.is_absolute():
            return str(path)
        if library := git_library_around(path):  # By name, so that the files of two commits pair up.
            return f"{self.libraries.get(library.name, library.name)}:{path.relative_to(library).as_posix()}"
        path = self.here(path if self.here(path).is_relative_to(self.top) else Path(os.path.realpath(path)))
        return (path.relative_to(self.top) if path.is_relative_to(self.top) else path).as_posix()

    def is_exported(self, path: Path) -> bool:
        return self.top != self.checkout and Path(os.path.realpath(path)).is_relative_to(self.top)

    def content(self, path: Path) -> bytes:
        """The content of a file so large that the export holds only its id."""
        return _git(self.checkout).run("cat-file", "blob", self.object_id(path)).stdout

    def object_id(self, path: Path) -> str:
        """The git object id of a file that is too large to read."""
        if self.is_exported(path):
            with path.open("rb") as stand_in:
                return stand_in.readline().decode().strip()
        return _git(self.checkout).run("hash-object", "--no-filters", "--", str(path)).stdout.decode().strip()


def repository_of(path: Path) -> Path:
    folder = next(each for each in (path, *path.parents) if is_folder(each))
    top = _git(folder).run("rev-parse", "--show-toplevel")
    if top.returncode:
        output = top.stderr.decode(errors="replace").strip()
        raise SetupError(
            f"{display_path(path)} is not in a git repository, so it has no earlier revision. git says: {output}"
        )
    return Path(os.fsdecode(top.stdout.removesuffix(b"\n")))


def export(repository: Path, revision: str, target: Path) -> None:
    """Writes the files of a revision, and of its checked-out submodules, under `target`."""
    git = _git(repository)
    commit = git.commit_named(revision)
    if not commit:
        remedy = "Name a branch, tag or commit. A shallow clone, as in CI, has to fetch it first."
        raise SetupError(f"git has no revision '{revision}' in {repository}. {remedy}")
    (target / ".git").mkdir(parents=True)
    entries = git.entries(commit)
    links = git.write_files([entry for entry in entries if entry.size <= MAX_FILE_BYTES], target)
    for entry in entries:
        if entry.size > MAX_FILE_BYTES:  # Nothing so large is read; only its id is compared.
            (target / entry.path).parent.mkdir(parents=True, exist_ok=True)
            (target / entry.path).write_text(f"{entry.id}\n")
            os.truncate(target / entry.path, entry.size)
        elif entry.mode == SUBMODULE and os.path.lexists(repository / entry.path / ".git"):
            export(repository / entry.path, entry.id, target / entry.path)
    # Links come last, so that nothing is ever written through one.
    for path, destination in links.items():
        reached = Path(os.path.normpath(repository / path.parent / destination))
        if not os.path.lexists(target / path):
            inside = reached.is_relative_to(repository)
            (target / path).symlink_to(target / reached.relative_to(repository) if inside else reached)


def read_index(repository: Path) -> GitIndex:
    def listed(*options: str) -> frozenset[Path]:
        names = _git(repository).run("ls-files", "-z", *options).stdout.split(b"\0")
        return frozenset(repository / os.fsdecode(name) for name in names if name)

    return GitIndex(listed("--recurse-submodules"), listed("--others", "--exclude-standard"))


def _git(folder: Path) -> Git:
    # A hook sets GIT_DIR alone, which would make git take any folder for the top.
    unwanted = () if "GIT_WORK_TREE" in os.environ else ("GIT_DIR", "GIT_INDEX_FILE")
    return Git(folder, {name: value for name, value in os.environ.items() if name not in unwanted})
