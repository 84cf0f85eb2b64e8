"""One revision of a compiled stack, in a form that does not depend on where its files lie."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from mas_runtime.compiler.flavour import read_flavour
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.overlays import read_overlay
from mas_runtime.compiler.planning import Compiled
from mas_runtime.core.environment import env_files, read_env_file
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Place
from mas_runtime.core.secrets import REDACTED
from mas_runtime.review.revision import Tree
from mas_runtime.review.sources import SourceReader, Sources
from mas_runtime.spec.endpoint import expand
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.spec.resources import Code, ToolServer

_ADDRESS = re.compile(r"(\w+://)(?:[^/?#]*@)?([\w.-]+)(?::\d+)?([/?][^@]*)?")


def env_files_of(compiled: Compiled) -> list[Path]:
    folders = [Path.cwd(), *compiled.workspace.folders_from(compiled.compilation.manifest.parent)]
    return env_files(folders, compiled.compilation.named_env_files)


class Side:
    def __init__(self, compiled: Compiled, tree: Tree) -> None:
        self.plan, self._tree, self.label = compiled.plan, tree, tree.label
        self._compilation = compilation = compiled.compilation
        self._env, self._sources = compilation.env, SourceReader(tree, compilation.files)
        self.secrets = compiled.secrets()
        self.allowed_tools, self.allowed_at = self._allowed_tools(compiled)
        self.variables = self._read_variables(env_files_of(compiled))
        """The value and the file of each that a `.env` sets, whatever this process has."""
        self.rules = self._rules_by_folder()
        self.agents: dict[str, AgentPlan] = {
            key.removeprefix(self.plan.entry): agent for key, agent in self.plan.agents.items()
        }
        """By key, less the top name, which may itself have changed."""
        self._reached: dict[str, dict[str, None]] = {}

    def emptied(self) -> Side:
        """Stands for a revision that does not have the stack at all."""
        side = copy.copy(self)
        side.plan, side.agents, side._reached = dataclasses.replace(self.plan, listeners=()), {}, {}
        return side

    def chain(self, key: str) -> dict[str, AgentPlan]:
        """An agent and the teams around it."""
        return {each: agent for each, agent in self.agents.items() if each == key or key.startswith(f"{each}/")}

    def reached_from(self, key: str) -> Collection[str]:
        """An agent, and all that work can be passed on to from there."""
        found, pending = self._reached.setdefault(key, {}), [key]
        while pending:
            if (each := pending.pop()) not in found and each in self.agents:
                found[each] = None
                pending += [peer.key.removeprefix(self.plan.entry) for peer in self.agents[each].peers]
        return found

    def callers_of(self, key: str) -> list[str]:
        return [each for each in self.agents if key in self.reached_from(each)]

    def where(self, *origin: str) -> str:
        """From the longest part of `origin` that the Plan has a place for."""
        keys = ("/".join(origin[:size]) for size in range(len(origin), 0, -1))
        place = next((self.plan.origins[key] for key in keys if key in self.plan.origins), None)
        return self.place(place) if place else ""

    def place(self, place: Place) -> str:
        return f"{self.label(Path(place.file))}:{place.line}" if place.line else self.label(Path(place.file))

    def shown(self, value: object) -> Any:
        def hide(text: str) -> str:
            written = self._compilation.written_credentials.get(text.removeprefix("env:"))
            # Where calls go is what a reviewer needs to know, and is no secret.
            address = written and _ADDRESS.fullmatch(written)
            return text if written is None else f"{address[1]}{address[2]}/{REDACTED}" if address else REDACTED

        return self._plain(value, hide)

    def meant(self, value: object) -> Any:
        """With variables and written-out credentials filled in: to compare, never to show."""
        env = self._env | self._compilation.written_credentials
        return self._plain(value, lambda text: expand(text, env))

    def name_of(self, code: Code) -> str:
        where = code.module or (code.file if code.file.startswith("@") else self.label(self.plan.path(code.file)))
        return f"{where}:{code.attribute}".removesuffix(":")

    def code(self, code: Code) -> Sources:
        if code.file.startswith("@"):
            return {}
        return self._sources.of_file(self.plan.path(code.file)) if code.file else self._sources.of_module(code.module)

    def server_code(self, server: ToolServer) -> Sources:
        env = {"workspaceFolder": self.plan.root, **self._env}
        # The compiler put a folder in front of the value, and a variable that holds a whole path replaces it.
        folder, sign, rest = server.cwd.partition("${")
        cwd = self.plan.path(folder) / expand(sign + rest, env)
        command = [expand(word, env) for word in (server.command, *server.args)]
        return self._sources.of_command(command, cwd) if server.command else {}

    def skill_files(self, folder: str) -> Sources:
        return self._sources.of_skill(self.plan.path(folder)) if folder else {}

    def _plain(self, value: object, change: Callable[[str], str]) -> Any:
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, dict):
            return {key: self._plain(each, change) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(each, change) for each in value]
        if not isinstance(value, str):
            return value
        return change(value).replace(f"{self._tree.top}/", "").replace(f"{self._tree.checkout}/", "")

    def _allowed_tools(self, compiled: Compiled) -> tuple[list[str] | None, str]:
        quiet = self._compilation.quietly()
        flavour = next(each.target for each in compiled.bindings if each.kind == "flavour")
        overlays = list(filter(None, (read_overlay(quiet, path) for path in compiled.overlays)))
        allowed = read_flavour(quiet, Node(flavour, Place("--flavour")), overlays).allowed
        return (sorted(each.text for each in allowed), self.place(allowed.place)) if allowed else (None, "")

    def _read_variables(self, paths: list[Path]) -> dict[str, tuple[str, str]]:
        found: dict[str, tuple[str, str]] = {}
        for path in reversed(paths):
            try:
                found |= {name: (value, self.label(path)) for name, value in read_env_file(path)[0].items() if value}
            except ManifestError:
                continue  # The compiler has reported it.
        return found

    def _rules_by_folder(self) -> dict[str, list[Node]]:
        """Under "" are those that bind the whole stack."""
        found: dict[str, list[Node]] = {"": []}
        manifest, users = self._compilation.manifest, self._compilation.workspace.user_config.place.file
        for place, block in self._compilation.rules.items():
            folder = Path(place.file).parent
            for_all = place.file == users or manifest.is_relative_to(folder)
            found.setdefault("" if for_all else self.label(folder), []).append(block)
        return found
