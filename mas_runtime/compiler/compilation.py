"""What the stages of one compilation share."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.files import Files, absolute, is_file
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.proximity import Search
from mas_runtime.compiler.workspace import Workspace
from mas_runtime.core.environment import env_files, layered
from mas_runtime.core.problems import Place, Problem
from mas_runtime.core.secrets import Secrets
from mas_runtime.spec.plan import stored_path
from mas_runtime.spec.tool_sources import ToolServer


class Binding(NamedTuple):
    """What a name was bound to, for `explain`."""

    agent: str
    kind: str
    name: str
    target: str
    place: Place


@dataclass
class Compilation:
    manifest: Path
    files: Files
    findings: Findings
    workspace: Workspace
    live_tools: Mapping[str, object] = field(default_factory=dict)
    bindings: list[Binding] = field(default_factory=list)
    origins: dict[str, Place] = field(default_factory=dict)
    credentials: set[str] = field(default_factory=set)
    written_credentials: dict[str, str] = field(default_factory=dict)
    """The secrets that files spell out, by the references that stand for them in the Plan."""
    servers: dict[str, ToolServer] = field(default_factory=dict)
    rules: dict[Place, Node] = field(default_factory=dict)
    """The `require` blocks that hold for any of its agents."""
    members: int = 0
    """Met so far, in the team and the teams inside it."""

    def scratch_copy(self) -> Compilation:
        """For trying something out: nothing that it finds or binds is kept."""
        return Compilation(self.manifest, self.files, Findings(), self.workspace)

    def search(self, folder: Path | None = None) -> Search:
        return Search(folder or self.manifest.parent, self.workspace, self.files)

    def stored(self, path: Path) -> str:
        return stored_path(path, self.workspace.root)

    def existing_file(self, reference: Node, *bases: Path) -> Path | None:
        """Tries `bases`, or with none the folder of the file that holds the reference, and then the manifest's."""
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
        return layered(self._env_layers(self.findings))

    def secrets(self) -> Secrets:
        layers = [os.environ, *self._env_layers(Findings()), self.written_credentials]
        return Secrets(layers, self.credentials)

    def problems(self) -> list[Problem]:
        """A message may quote a value, and somebody may have pasted a key there."""
        return without_secrets(self.findings.problems, self.secrets)

    def env_paths(self) -> list[Path]:
        """The `.env` files that apply, highest precedence first."""
        return env_files([Path.cwd(), *self.workspace.folders_from(self.manifest.parent)], self.named_env_files)

    def _env_layers(self, findings: Findings) -> list[dict[str, str]]:
        return [self.files.env(path, findings) for path in self.env_paths()]


@dataclass(frozen=True, slots=True)
class AgentContext:
    """One agent of a compilation."""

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
        """An overlay's path may start from the overlay or from the agent."""
        bases = [folder_of(reference), self.folder]
        return self.compilation.existing_file(reference, *(bases[::-1] if agent_first else bases))

    def record_origin(self, node: Node, *part: str) -> None:
        self.compilation.origins["/".join((self.key, *part))] = node.place

    def record_binding(self, kind: str, name: str, target: str, node: Node) -> None:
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
    """A value from a flag or a variable is relative to the working folder."""
    return Path(node.place.file).parent if node.place.line else Path.cwd()
