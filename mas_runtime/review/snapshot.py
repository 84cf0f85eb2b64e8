"""One revision of a compiled stack, in a form that does not depend on where its files are."""

from __future__ import annotations

import copy
import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from mas_runtime.compiler.compilation import Compilation
from mas_runtime.compiler.files import is_file
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.lock import Lock
from mas_runtime.compiler.lock_check import digest_of, outside_files
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.planning import Compiled
from mas_runtime.core.problems import Place
from mas_runtime.core.secrets import REDACTED
from mas_runtime.review.git import Tree
from mas_runtime.review.source_files import SourceReader, Sources
from mas_runtime.spec.code import Code
from mas_runtime.spec.endpoint import expand
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.spec.tool_sources import ToolServer

_ADDRESS = re.compile(r"(\w+://)(?:[^/?#]*@)?([\w.-]+)(?::\d+)?([/?][^@]*)?")


class StackSnapshot:
    """One side of a diff: a Plan, with its variables, rules and source files."""

    def __init__(
        self, compiled: Compiled, tree: Tree, read: dict[Path, dict[str, object]], from_lock: Collection[Path] = ()
    ) -> None:
        """`read` is the result of `Files.take_used` after compiling the stack.

        `from_lock` has the files that were compiled from their text in mas.lock, and not from the disk.
        """
        self.plan, self.lock = compiled.plan, compiled.workspace.lock
        self._compilation = compilation = compiled.compilation
        self._read_lock(compiled, tree, from_lock)
        tree = self.tree
        self.label = tree.label
        self._env, self._sources = compilation.env, SourceReader(tree, compilation.files)
        self.secrets, self.files = compiled.secrets(), compilation.files
        self.overlays, self.flavour = compiled.overlays, compiled.flavour
        # Leave `.env` files out: their values are never shown, and it is normal for git to lack them.
        untracked = {path: parsed for path, parsed in read.items() if "env" not in parsed and not tree.tracks(path)}
        self._untracked_lines = set(_lines_in([each for parsed in untracked.values() for each in parsed.values()]))
        settings = (path for path, parsed in untracked.items() if "outline" not in parsed)
        self.local_files = {self._from_checkout(path) for path in settings if tree.is_local(path)}
        """The ignored or outside files that the stack was compiled from. Code files are tracked by SourceReader."""
        self._manifests = {path for path, parsed in read.items() if "yaml" in parsed}
        self._elsewhere: set[str] = set()
        self.variables = {
            name: (value, self.label(path))
            for path in reversed(compilation.env_paths())
            for name, value in compilation.files.env(path, Findings()).items()
            if value
        }
        """The value and file of each variable that a `.env` sets, whatever this process's environment holds."""
        self.rules = self._rules_by_folder()
        self.agents: dict[str, AgentPlan] = {
            key.removeprefix(self.plan.entry): agent for key, agent in self.plan.agents.items()
        }
        """The agents by key, without the top agent's name, which may differ between revisions."""
        self._reached: dict[str, dict[str, None]] = {}

    def _read_lock(self, compiled: Compiled, tree: Tree, from_lock: Collection[Path]) -> None:
        # With no lock, an empty one still names the outside files, for a base that had them locked.
        lock = self.lock or Lock(compiled.plan.path(compiled.plan.listed_in), str(tree.top))
        names = {path: name_in(lock, tree, path) for path in outside_files(lock, self.plan, compiled.sources)}
        self.outside_files = set(names.values())
        self.locked_files = {name: lock.files[name] for name in sorted(self.outside_files & lock.files.keys())}
        in_lock = (path for path, name in names.items() if name in self.locked_files)
        self._compared_by_lock = set(in_lock if tree.tracks(lock.path) else ())
        self.compiled_from_lock = {name for path, name in names.items() if path in from_lock}
        """The locked files whose changes show in the compiled agent."""
        quoted = {path for path, name in names.items() if "text" in lock.files.get(name, ()) and is_file(path)}
        files = compiled.compilation.files
        locked = {
            path for path in quoted if path in from_lock or digest_of(path, files) == lock.files[names[path]]["sha256"]
        }
        libraries = {commit: name for name, commit in self.plan.libraries.items()}
        self.tree = tree._replace(libraries=libraries, locked=frozenset(locked if tree.tracks(lock.path) else ()))

    def without_agents(self) -> StackSnapshot:
        """An empty snapshot, to stand for a revision that does not have the stack."""
        snapshot = copy.copy(self)
        snapshot.plan, snapshot.agents, snapshot._reached = dataclasses.replace(self.plan, listeners=()), {}, {}
        return snapshot

    def may_quote(self, source: str) -> bool:
        """Whether a report may show text from `source`, a file's label with or without a line."""
        path = self.tree.top / re.sub(r":\d+$", "", source)
        return not is_file(path) or self.tree.tracks(path) or path in map(_real, self.tree.locked)

    def is_from_untracked_file(self, value: object) -> bool:
        """Whether a value shares a line of text with an untracked file. A merged value has no single place to go by."""
        lines = self._untracked_lines
        return bool(lines) and not lines.isdisjoint(_lines_in([self.redacted(value), self.resolved(value)]))

    def not_compared(self) -> list[str]:
        """What the stack depends on and neither git nor the lock holds. Complete only after its code is compared."""
        files = self.local_files | set(map(self._from_checkout, self._sources.local))
        files -= set(map(self._from_checkout, self._compared_by_lock))
        remote = {f"the remote member {agent.name}" for agent in self.agents.values() if agent.remote}
        named = [
            f"{name}, {'outside the repository' if name.startswith('../') else 'which git ignores'}" for name in files
        ]
        return [*sorted(named), *sorted(self._elsewhere | remote)]

    def _from_checkout(self, path: Path) -> str:
        return os.path.relpath(os.path.realpath(path), self.tree.checkout)

    def chain(self, key: str) -> dict[str, AgentPlan]:
        """The agent at `key` and its enclosing teams, by key."""
        return {each: agent for each, agent in self.agents.items() if each == key or key.startswith(f"{each}/")}

    def reached_from(self, key: str) -> Collection[str]:
        """The keys of an agent and of every agent that it can delegate to, directly or not."""
        found, pending = self._reached.setdefault(key, {}), [key]
        while pending:
            if (each := pending.pop()) not in found and each in self.agents:
                found[each] = None
                pending += [peer.key.removeprefix(self.plan.entry) for peer in self.agents[each].peers]
        return found

    @property
    def compilation(self) -> Compilation:
        return self._compilation

    def callers_of(self, key: str) -> list[str]:
        return [each for each in self.agents if key in self.reached_from(each)]

    def where(self, *origin: str) -> str:
        """The `file:line` of an origin key, or of its longest prefix that the Plan has a place for."""
        keys = ("/".join(origin[:size]) for size in range(len(origin), 0, -1))
        place = next((self.plan.origins[key] for key in keys if key in self.plan.origins), None)
        return self.place(place) if place else ""

    def place(self, place: Place) -> str:
        return f"{self.label(Path(place.file))}:{place.line}" if place.line else self.label(Path(place.file))

    def redacted(self, value: object) -> Any:
        """A value as plain data that is safe to show, with credentials hidden."""

        def hide(text: str) -> str:
            written = self._compilation.written_credentials.get(text.removeprefix("env:"))
            # Keep the host: a reviewer needs to know where calls go, and it is no secret.
            address = written and _ADDRESS.fullmatch(written)
            return text if written is None else f"{address[1]}{address[2]}/{REDACTED}" if address else REDACTED

        return self._plain(value, hide)

    def resolved(self, value: object) -> Any:
        """A value with its variables and credentials filled in. It is for comparing, and must never be shown."""
        env = self._env | self._compilation.written_credentials
        return self._plain(value, lambda text: expand(text, env))

    def name_of(self, code: Code) -> str:
        where = code.module or (code.file if code.is_bundled else self.label(self.plan.path(code.file)))
        return f"{where}:{code.attribute}".removesuffix(":")

    def code(self, code: Code) -> Sources:
        """The source files behind a Code. Empty for bundled and installed code."""
        if code.is_bundled:
            return {}
        if code.file:
            return self._sources.of_file(self.plan.path(code.file))
        sources = self._sources.of_module(code.module)
        if code.module and not sources and not code.module.startswith("mas_runtime."):
            self._elsewhere.add(f"the installed module {code.module}")
        return sources

    def server_code(self, server: ToolServer) -> Sources:
        env = {"workspaceFolder": self.plan.root, **self._env}
        # The compiler put a folder in front of the value, and a variable that holds a whole path replaces it.
        folder, sign, rest = server.cwd.partition("${")
        cwd = self.plan.path(folder) / expand(sign + rest, env)
        command = [expand(word, env) for word in (server.command, *server.args, *server.env.values())]
        sources = self._sources.of_command(command, cwd, self._compilation.manifest) if server.command else {}
        if not sources:
            self._elsewhere.add(f"the code of the MCP server {server.id}")
        # The file that declares a server often lies in its folder, and is compared by its settings.
        return {name: text for name, text in sources.items() if self.tree.top / name not in self._manifests}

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
        for commit, name in self.tree.libraries.items():
            value = value.replace(f"git:{commit}/", f"{name}:") if value.startswith("git:") else value
        return change(value).replace(f"{self.tree.top}/", "").replace(f"{self.tree.checkout}/", "")

    def _rules_by_folder(self) -> dict[str, list[Node]]:
        """The `require` blocks by folder. The key "" holds those that apply to the whole stack."""
        found: dict[str, list[Node]] = {"": []}
        manifest, users = self._compilation.manifest, self._compilation.workspace.user_config.place.file
        for place, block in self._compilation.rules.items():
            folder = Path(place.file).parent
            for_all = place.file == users or manifest.is_relative_to(folder) or block in self._compilation.stack_rules
            found.setdefault("" if for_all else self.label(folder), []).append(block)
        return found


def name_in(lock: Lock, tree: Tree, path: Path) -> str:
    """A file's name in a revision's lock. An absolute reference leads out of the folders that mirror the base's."""
    if (name := lock.name_of(path)) in lock.files or not lock.folder.is_relative_to(tree.top):
        return name
    return dataclasses.replace(lock, folder=tree.checkout / lock.folder.relative_to(tree.top)).name_of(_real(path))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _lines_in(value: object) -> Iterator[str]:
    """Every line of every scalar, without the space around it."""
    if isinstance(value, Node):
        yield from _lines_in([value.value, value.raw_text])
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _lines_in(each)
    elif isinstance(value, str | int | float):
        yield from filter(None, map(str.strip, str(value).splitlines()))
