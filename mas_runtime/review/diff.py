"""`mas-ctl diff`: compiles a stack in the working tree and at a git revision, without running the code of either."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.files import Files, absolute, is_file
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.folders import MISSING_FOLDER
from mas_runtime.compiler.lock import Lock, find_lock
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.planning import Compiled, compile_as_far_as_possible, manifest_in
from mas_runtime.compiler.request import Reference, Request
from mas_runtime.compiler.requirements import is_require_violation
from mas_runtime.compiler.stacks import find_config, read_stacks, stack_request
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Problem, display_path
from mas_runtime.core.text import MAX_FILE_BYTES
from mas_runtime.review.changes import Change
from mas_runtime.review.comparison import compare
from mas_runtime.review.git import Tree, export, read_index, repository_of
from mas_runtime.review.snapshot import StackSnapshot, name_in
from mas_runtime.review.stack_coverage import ListedStack, compare_coverage


class Difference(NamedTuple):
    """The result of `diff` for one stack or manifest."""

    name: str
    """A stack's name, or a manifest's path."""
    changes: list[Change]
    warnings: list[Problem]
    not_compared: Sequence[str] = ()
    """What the stack depends on that git does not hold, and so may have changed unnoticed."""


def diff_manifest(request: Request, revision: str) -> list[Difference]:
    """Compares one manifest, with its overlays and flags, against a git revision."""
    manifest = manifest_in(absolute(request.manifest))
    manifest = Path(os.path.realpath(manifest.parent), manifest.name)
    request = dataclasses.replace(request, manifest=manifest)
    with _BaseRevision.of(manifest, revision) as base:
        head = base.compile_head(request, Files())
        return [base.compare(display_path(manifest), base.moved(request), head)[0]]


def diff_stacks(revision: str, only: str | None = None) -> list[Difference]:
    """Compares every stack, or only one. Each revision uses its own config.yaml, so a dropped overlay shows too."""
    files, findings = Files(), Findings()
    if only is not None:
        stack_request(only, files=files)  # Raises if there is no such stack.
    config = Path(os.path.realpath(find_config(None, files)))
    stacks = read_stacks(config, files, findings)
    if findings.failed:
        raise ManifestError(findings.problems)
    with _BaseRevision.of(config, revision) as base:
        earlier = read_stacks(base.path(config), base.files, Findings())
        gone, differences = [name for name in earlier if name not in stacks], []
        for name, stack in stacks.items() if only is None else [(only, stacks[only])]:
            manifest = base.path(Path(stack.request.manifest))
            same_manifest = (each for each in gone if earlier[each].request.manifest == manifest)
            known_as = name if name in earlier else next(same_manifest, name)
            gone, was = [each for each in gone if each != known_as], earlier.get(known_as)
            head = base.compile_head(stack.request, files)
            difference, before = base.compare(name, was.request if was else None, head)
            if was and before:
                difference.changes.extend(
                    compare_coverage(ListedStack(known_as, was, before), ListedStack(name, stack, head.snapshot))
                )
                difference.changes.sort(key=lambda change: not change.widens)
            differences.append(difference)
        removal = Change("", "the stack", "removed", "check no longer covers it", base.label(config), [])
    return differences + [Difference(name, [removal], []) for name in gone if only is None]


class _Head(NamedTuple):
    """A stack as compiled in the working tree."""

    compiled: Compiled
    snapshot: StackSnapshot
    files: list[Path]
    """The files that were read to compile the stack."""


def _without_untracked_text(problems: Sequence[Problem], tree: Tree) -> list[Problem]:
    """Replaces the messages about files that git does not track, since a message may quote its file."""
    cause = "there is a problem here, which is not quoted since git does not track the file"
    return [
        each._replace(cause=cause, remedy="`mas-ctl validate` or `mas-ctl check` shows it.")
        if is_file(path := Path(each.place.file)) and not tree.tracks(path)
        else each
        for each in problems
    ]


def _errors(problems: Sequence[Problem]) -> list[Problem]:
    return [each for each in problems if each.severity == "error" and not is_require_violation(each)]


class _FilesAtBase(Files):
    """Redirects reads into the base revision. Absolute paths and editable installs would lead to the working tree."""

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self._tree = tree
        self.lock: Lock | None = None
        self.from_lock: set[Path] = set()

    def read(self, path: Path) -> bytes:
        """Gives a manifest or prompt from outside the repository the text that it had in the base's mas.lock."""
        data, lock = super().read(path), self.lock
        # The compiler only outlines code, so changes to that are compared as the lock's text.
        if lock is None or path.suffix == ".py" or not lock.is_outside(path):
            return data
        if (lines := lock.files.get(name_in(lock, self._tree, path), {}).get("text")) is None:
            return data
        self.from_lock.add(path)
        return "\n".join(lines).encode(errors="replace")

    def text(self, path: Path, findings: Findings) -> str | None:
        return super().text(self._at_base(path), findings)

    def yaml(self, path: Path, findings: Findings) -> Node | None:
        return super().yaml(self._at_base(path), findings)

    def read_large(self, path: Path, limit: int) -> bytes:
        data = super().read_large(at_base := self._at_base(path), limit)
        return self._tree.content(at_base) if len(data) > MAX_FILE_BYTES and self._tree.is_exported(at_base) else data

    def has_data_file(self, path: Path) -> bool:
        """A database is seldom in git, and its absence says nothing about what the base allowed."""
        return True

    def _at_base(self, path: Path) -> Path:
        """The base's copy of a file.

        One that git lacks, such as a virtual environment's, is shared by both revisions.
        """
        return at_base if is_file(at_base := self._tree.here(path)) else path


class _BaseRevision:
    """The revision to compare with, exported to a temporary folder."""

    def __init__(self, checkout: Path, top: Path, revision: str) -> None:
        self._checkout, self._top, self._revision = checkout, top, revision
        self._tree = Tree(top, checkout, read_index(checkout))
        self._working_tree = self._tree._replace(top=checkout)
        self.files, self.path, self.label = _FilesAtBase(self._tree), self._tree.here, self._tree.label

    @classmethod
    @contextlib.contextmanager
    def of(cls, path: Path, revision: str) -> Iterator[_BaseRevision]:
        checkout = repository_of(path)
        with tempfile.TemporaryDirectory(prefix="mas-diff-") as scratch:
            # Mirror the checkout's depth and neighbouring folders, so that paths that leave the repository still work.
            top = Path(os.path.realpath(scratch), *checkout.parts[1:])
            export(checkout, revision, top)
            for inner, mirror in zip((checkout, *checkout.parents)[:-1], top.parents, strict=False):
                with contextlib.suppress(OSError):
                    for name in set(os.listdir(inner.parent)) - {inner.name}:
                        (mirror / name).symlink_to(inner.parent / name)
            yield cls(checkout, top, revision)

    def moved(self, request: Request) -> Request:
        """The request with its paths pointing into the base revision."""

        def move(reference: Reference) -> Reference:
            if isinstance(reference, Node) or not is_file(path := absolute(reference)):
                return reference
            return self.path(Path(os.path.realpath(path.parent), path.name))

        return dataclasses.replace(
            request,
            manifest=self.path(Path(request.manifest)),
            overlays=list(map(move, request.overlays)),
            flavour=move(request.flavour) if request.flavour else None,
            infra_refs=list(map(move, request.infra_refs)),
        )

    def compile_head(self, request: Request, files: Files) -> _Head:
        """Compiles the working tree.

        Neither a broken `require` rule nor a stale lock stops it, since a reviewer needs to see that diff.
        """
        files.take_used()
        try:
            compiled = compile_as_far_as_possible(request, files)
            if _errors(compiled.warnings):
                raise ManifestError(compiled.warnings)
        except ManifestError as error:
            raise ManifestError(_without_untracked_text(error.problems, self._working_tree)) from None
        read = files.take_used()
        return _Head(compiled, StackSnapshot(compiled, self._working_tree, read), list(read))

    def compare(self, name: str, request: Request | None, now: _Head) -> tuple[Difference, StackSnapshot | None]:
        """Returns the Difference, and the base's snapshot if the stack exists there."""
        compiled, head = now.compiled, now.snapshot
        found = [*_without_untracked_text(compiled.warnings, head.tree), *compiled.lock_problems()]
        warnings = [each._replace(severity="warning") for each in found]
        base, problems = None, list[Problem]()
        if request and is_file(Path(request.manifest)):
            base, problems = self._compile(request, now)
        problems = _without_untracked_text(_errors(problems), self._tree)
        changes = compare(base or head.without_agents(), head)
        # An overlay or a flavour that only a flag names may simply be new.
        for each in (each for each in problems if not os.path.isabs(each.place.file)):
            cause = f"at {self._revision}, {each.cause}".replace(f"{self._top}/", "")
            warnings.append(Problem(each.place, cause, "That revision is compiled without it.", "warning"))
        if lines := [f"  {self._shown(each)}" for each in problems if os.path.isabs(each.place.file)]:
            widens = "it is invalid, so what it allowed is not known in full"
            changes.insert(0, Change("", f"the agent at {self._revision}", "changed", widens, "", lines))
        elif base is None:
            changes.insert(
                0, Change("", "the agent", "added", "a new agent", head.label(compiled.compilation.manifest), [])
            )
        return Difference(name, changes, warnings, head.not_compared()), base

    def _compile(self, request: Request, head: _Head) -> tuple[StackSnapshot | None, list[Problem]]:
        self._share_local_files(head)
        self.files.take_used()
        named_root, here = os.environ.get("MAS_WORKSPACE_ROOT"), self.path(Path.cwd())
        request = dataclasses.replace(request, root=self.path(absolute(named_root)) if named_root else None)
        with contextlib.chdir(here if os.path.isdir(here) else self._top):
            try:
                manifest = Path(request.manifest)
                self.files.lock = find_lock(manifest, request.root or manifest.parent, request.listed_in, self.files)
                compiled = compile_as_far_as_possible(request, self.files)
            except ManifestError as error:
                return None, list(error.problems)
            # A tool's root may be empty, ignored or outside the repository, and then no revision has it.
            problems = [each for each in compiled.warnings if not each.cause.startswith(MISSING_FOLDER)]
            return StackSnapshot(compiled, self._tree, self.files.take_used(), self.files.from_lock), problems

    def _share_local_files(self, head: _Head) -> None:
        """Links ignored files and untracked `.env` files into the base.

        They belong to this machine, not to a revision.
        """
        local = [path for path in head.compiled.compilation.env_paths() if path not in self._tree.git.tracked]
        lock = [head.snapshot.lock.path] if head.snapshot.lock else []
        local += [Path(os.path.realpath(path)) for path in (*head.files, *lock) if self._working_tree.is_local(path)]
        plan = head.compiled.plan  # Folders of documents are often ignored, and filled from elsewhere.
        local += [plan.path(p.path) for agent in plan.agents.values() for base in agent.knowledge for p in base.paths]
        for path in (path for path in local if path.is_relative_to(self._checkout)):
            at_base = self.path(path)
            if not os.path.lexists(at_base) and os.path.realpath(at_base.parent) == str(at_base.parent):
                at_base.parent.mkdir(parents=True, exist_ok=True)
                at_base.symlink_to(path)

    def _shown(self, problem: Problem) -> str:
        return f"{problem.place.file}:{problem.place.line}: {problem.cause}".replace(f"{self._top}/", "")
