"""The state that the stages of one compilation share."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.files import Files, absolute, is_file
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.libraries import git_library_around
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.proximity import Search
from mas_runtime.compiler.workspace import Workspace
from mas_runtime.core.environment import env_files, layered
from mas_runtime.core.problems import Place, Problem
from mas_runtime.core.secrets import Secrets
from mas_runtime.spec.plan import stored_path
from mas_runtime.spec.tool_sources import ToolServer


class Binding(NamedTuple):
    """Records what a name in a manifest resolved to, for `explain`."""

    agent: str
    kind: str
    name: str
    target: str
    place: Place


@dataclass
class Compilation:
    """The inputs of one compilation, and what its stages have collected so far."""

    manifest: Path
    files: Files
    findings: Findings
    workspace: Workspace
    live_tools: Mapping[str, object] = field(default_factory=dict)
    bindings: list[Binding] = field(default_factory=list)
    origins: dict[str, Place] = field(default_factory=dict)
    credentials: set[str] = field(default_factory=set)
    written_credentials: dict[str, str] = field(default_factory=dict)
    """Secrets written literally in files, keyed by the reference that replaces each in the Plan."""
    servers: dict[str, ToolServer] = field(default_factory=dict)
    rules: dict[Place, Node] = field(default_factory=dict)
    """The `require` blocks that apply to any of the agents, by their place."""
    stack_rules: list[Node] = field(default_factory=list)
    """The `require` blocks that bind every agent wherever its manifest is: the stack's, and its libraries'."""
    members: int = 0
    """The number of members loaded so far, including those of nested teams."""

    def scratch_copy(self) -> Compilation:
        """A Compilation over the same files, whose problems and bindings are thrown away."""
        return Compilation(self.manifest, self.files, Findings(), self.workspace)

    def search(self, folder: Path | None = None) -> Search:
        return Search(folder or self.manifest.parent, self.workspace, self.files)

    def stored(self, path: Path) -> str:
        """A path in the form that a Plan stores: relative to the workspace root."""
        return stored_path(path, self.workspace.root)

    def existing_file(self, reference: Node, *bases: Path) -> Path | None:
        """Resolves a path, or returns None after reporting that the file is missing.

        The path is relative to `bases`. By default those are the folder of the referring file, then the manifest's.
        """
        search = self.search()
        path = search.file(reference.text, *(bases or (folder_of(reference), self.manifest.parent)))
        if is_file(path):
            return path
        self.findings.error(reference, *search.missing_file(path))
        return None

    @cached_property
    def named_env_files(self) -> list[Path]:
        named = self.workspace.setting("mas_ctl", "env")
        return [absolute(named.text, folder_of(named))] if named else []

    @cached_property
    def env(self) -> dict[str, str]:
        layers = self._env_layers(self.findings)
        return self.files.remember(("env", *self.env_paths()), lambda: layered(layers))

    def secrets(self) -> Secrets:
        layers = [os.environ, *self._env_layers(Findings()), self.written_credentials]
        return Secrets(layers, self.credentials)

    def problems(self) -> list[Problem]:
        """The problems found so far, with secrets redacted: a message may quote a value that holds a key."""
        key = ("secrets", *self.env_paths(), frozenset(self.credentials), *self.written_credentials.items())
        return without_secrets(self.findings.problems, lambda: self.files.remember(key, self.secrets))

    def env_paths(self) -> list[Path]:
        """The `.env` files that apply, highest precedence first."""
        folders, named = [Path.cwd(), *self.workspace.folders_from(self.manifest.parent)], self.named_env_files
        return self.files.remember(("env files", tuple(folders), *named), lambda: env_files(folders, named))

    def _env_layers(self, findings: Findings) -> list[dict[str, str]]:
        return [self.files.env(path, findings) for path in self.env_paths()]


@dataclass(frozen=True, slots=True)
class AgentContext:
    """What the compiler needs while it works on one agent: the compilation, and the agent's key and folder."""

    compilation: Compilation
    key: str
    folder: Path

    @property
    def findings(self) -> Findings:
        return self.compilation.findings

    @property
    def search(self) -> Search:
        return self.compilation.search(self.folder)

    def file(self, reference: Node, *, agent_first: bool = False) -> Path | None:
        """Resolves a path relative to the file that holds it, such as an overlay, or to the agent's folder."""
        return self.compilation.existing_file(reference, *self.bases(reference, agent_first=agent_first))

    def bases(self, reference: Node, *, agent_first: bool) -> list[Path]:
        """The folders that a path may be relative to, in order. A git library's paths mean its own files first."""
        bases = [folder_of(reference), self.folder]
        return bases[::-1] if agent_first and not git_library_around(bases[0]) else bases

    def record_origin(self, node: Node, *part: str) -> None:
        """Records in `Plan.origins` that `node` set this part of the agent."""
        self.compilation.origins["/".join((self.key, *part))] = node.place

    def record_binding(self, kind: str, name: str, target: str, node: Node) -> None:
        """Records for `explain` that `name` resolved to `target`."""
        self.compilation.bindings.append(Binding(self.key, kind, name, target, node.place))


def without_secrets(problems: list[Problem], secrets: Callable[[], Secrets]) -> list[Problem]:
    if not problems:
        return []
    hide = secrets().redact
    return [
        Problem(place._replace(file=hide(place.file)), hide(cause), hide(remedy), severity)
        for place, cause, remedy, severity in problems
    ]


def folder_of(node: Node) -> Path:
    """The folder that a path in `node` is relative to: its file's, or the working folder for a flag or variable."""
    return Path(node.place.file).parent if node.place.line else Path.cwd()
