"""Finds tools, skills, prompts, overlays and flavours by name.

The nearest wins: beside the manifest, in its parents up to the workspace root, in the user's config folder, in
installed packages, and last in the bundled library. A name written in a library's file is looked up there too.
"""

from __future__ import annotations

import glob
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from mas_runtime.compiler.files import Files, absolute, is_file, is_folder
from mas_runtime.compiler.libraries import declared, folder_libraries, git_library_around, library_folder
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.workspace import Workspace, folders_between
from mas_runtime.core.bundled import BUNDLED, LIBRARY
from mas_runtime.core.entry_points import entry_points
from mas_runtime.core.problems import closest, display_path, suggest
from mas_runtime.core.tools import normalize_name
from mas_runtime.core.xdg import user_folder

ResourceKind = Literal["tools", "skills", "prompts", "overlays", "flavours"]

_ENDINGS: dict[ResourceKind, tuple[str, ...]] = {
    "tools": (".tool.yaml", ".tool.yml", ".py"),
    "skills": ("/SKILL.md", "/skill.md", ".md"),
    "prompts": (".md",),
    "overlays": (".yaml", ".yml"),
    "flavours": (".yaml", ".yml"),
}
_IN_LIBRARY = re.compile(r"([\w-]{2,}):\w")
BUNDLED_TOOL_ALIASES = {"calc": "calculator"}


class Found(NamedTuple):
    """A search hit: a file, or a tool that an installed package registers."""

    name: str
    path: Path | None
    entry_point: str = ""
    """For a tool that a package registers: its `module:attribute`."""

    @property
    def is_last_resort(self) -> bool:
        """Whether globs skip this tool, and a server's tool of the same name wins.

        The first release lacked it, so manifests written for that must not come to mean it.
        """
        return self.path == LIBRARY / "tools" / "ask_user.py"


class Search:
    """Looks names up from one folder."""

    def __init__(self, folder: Path, workspace: Workspace, files: Files) -> None:
        self.folder, self._workspace, self._files = folder, workspace, files
        self._first: list[Path] = []
        self._last: list[Path] = []

    def for_name(self, name: Node) -> Search:
        """The search for a name, which takes in the library whose file holds that name.

        A git library comes first. A plain folder comes last, so that names keep what they meant before it was searched.
        """
        search, written_in = Search(self.folder, self._workspace, self._files), Path(name.place.file).parent
        if library := git_library_around(written_in):
            search._first = folders_between(written_in, library)
        for library in folder_libraries(self._workspace, self._files).values():
            if written_in.is_relative_to(library):
                search._last += folders_between(written_in, library)
        return search

    def find(self, kind: ResourceKind, name: str) -> Found | None:
        wanted = normalize_name(name)
        return next((source[wanted] for source in self.sources(kind) if wanted in source), None)

    def bundled_tool(self, name: str) -> Found | None:
        return self._bundled("tools").get(normalize_name(name))

    def bundled_tools(self) -> list[str]:
        return [found.name for found in self._bundled("tools").values()]

    def everything(self, kind: ResourceKind) -> Iterator[Found]:
        """Every hit, nearest first, including those shadowed by a nearer one of the same name."""
        return (found for source in self.sources(kind) for found in source.values())

    def visible(self, kind: ResourceKind) -> list[Found]:
        """The nearest hit for each name."""
        hits: dict[str, Found] = {}
        for source in self.sources(kind):
            hits |= {name: found for name, found in source.items() if name not in hits}
        return list(hits.values())

    def remedy(self, kind: ResourceKind, name: str, more_names: tuple[str, ...] = ()) -> str:
        """The remedy for a name that was not found: the closest match, and the places searched."""
        library, _, inside = name.partition(":")
        if inside and library in declared(self._workspace):
            return f"Give its path in the library, as in {library}:{kind}/{inside}{_example_ending(kind)}."
        match = closest(name, [*(found.name for found in self.visible(kind)), *more_names])
        searched = dict.fromkeys([*self._own_folders(kind), *(folder / kind for folder in self._last)])
        places = ", ".join(display_path(folder) + "/" for folder in searched)
        opening = f"Did you mean '{match}'?" if match else f"Write {kind}/{name}{_example_ending(kind)}."
        remedy = f"{opening} Searched {places}, installed plugins and the bundled library."
        own = self._workspace.folders_from(self.folder)
        for parent in (each for each in self.folder.parents if each not in own):
            if normalize_name(name) in self._in(parent / kind, kind):
                outside = f"{display_path(parent / kind)}/ has it, but is outside the workspace"
                return f"{remedy} {outside}, whose root is the nearest folder with .git or a config.yaml."
        return remedy

    def file(self, reference: str, *bases: Path) -> Path:
        """Resolves a path, `LIBRARY:path` or `pkg://` reference.

        Returns the first candidate that exists, or else the first candidate. Raises ManifestError if a git library
        cannot be had.
        """
        scheme, _, rest = reference.partition(":")
        if rest and self._workspace.setting("manifest_libraries", scheme):
            return absolute(rest, library_folder(scheme, self._workspace, self._files))
        if rest and scheme in ("samples", "standard"):
            return absolute(rest, LIBRARY)
        if scheme == "pkg" and rest.startswith("//"):
            package, _, inside = rest[2:].partition("/")
            if folder := _package_folder(package):
                return absolute(inside, folder)
        candidates = [absolute(each, base) for each in (reference, reference.replace("\\", "/")) for base in bases]
        return next(filter(is_file, candidates), candidates[0])

    def missing_file(self, path: Path) -> tuple[str, str]:
        """The cause and the remedy of the error for a file that does not exist."""
        alike = [name for name in self._files.listing(path.parent) if path.suffix != ".py" or name.endswith(".py")]
        match = closest(path.name, alike)
        if is_folder(path):
            return f"{display_path(path)} is a folder", "Name a file in it."
        remedy = f"Did you mean '{match}'?" if match else self._library_remedy(path) or "Check the path."
        return f"there is no file {display_path(path)}", remedy

    def _library_remedy(self, path: Path) -> str:
        """For a `LIBRARY:folder/file` that was taken for a plain path. Empty for any other."""
        found = next(filter(None, (_IN_LIBRARY.match(each.name) for each in path.parents if not is_folder(each))), None)
        if found is None:
            return ""
        if found[1] in (libraries := declared(self._workspace)):
            return "Name a file of your own here. It can use a library's overlays, or have its agents as members."
        return f"config.yaml has no '{found[1]}' under manifest_libraries. {suggest(found[1], libraries)}".strip()

    def _own_folders(self, kind: ResourceKind) -> list[Path]:
        folders = (*self._first, *self._workspace.folders_from(self.folder), user_folder("config"))
        return [folder / kind for folder in folders]

    def sources(self, kind: ResourceKind) -> Iterator[dict[str, Found]]:
        """Each place to search, nearest first, as an index by normalised name."""
        key = (kind, self.folder, self._workspace.root, *self._first)
        yield from self._files.remember(key, lambda: [self._in(folder, kind) for folder in self._own_folders(kind)])
        if kind == "tools":
            yield {normalize_name(name): Found(name, None, target) for name, target in entry_points("tools").items()}
        for package in entry_points("libraries").values():
            if library := _package_folder(package.partition(":")[0]):
                yield self._in(library / kind, kind)
        yield self._bundled(kind)
        for folder in self._last:
            yield self._in(folder / kind, kind)

    def _bundled(self, kind: ResourceKind) -> dict[str, Found]:
        return self._files.remember(("bundled", kind), lambda: self._index_bundled(kind))

    def _index_bundled(self, kind: ResourceKind) -> dict[str, Found]:
        hits = self._index((BUNDLED if kind in ("overlays", "flavours") else LIBRARY) / kind, kind)
        aliases = BUNDLED_TOOL_ALIASES if kind == "tools" else {}
        return hits | {alias: Found(alias, hits[name].path) for alias, name in aliases.items()}

    def _in(self, folder: Path, kind: ResourceKind) -> dict[str, Found]:
        return self._files.remember(("index", folder), lambda: self._index(folder, kind))

    def _index(self, folder: Path, kind: ResourceKind) -> dict[str, Found]:
        names = [name for name in self._files.listing(folder) if not name.startswith((".", "__"))]
        hits = []
        for ending in _ENDINGS[kind]:
            if ending.startswith("/"):
                inside = ending[1:]
                hits += [Found(n, folder / n / inside) for n in names if inside in self._files.listing(folder / n)]
            else:
                hits += [Found(name.removesuffix(ending), folder / name) for name in names if name.endswith(ending)]
        index: dict[str, Found] = {}
        for found in hits:
            index.setdefault(normalize_name(found.name), found)
        return index


def _example_ending(kind: ResourceKind) -> str:
    return ".py" if kind == "tools" else _ENDINGS[kind][0]


def _package_folder(package: str) -> Path | None:
    """An installed package's folder, found without importing it."""
    top, *inner = package.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    folders = spec and spec.submodule_search_locations
    return Path(next(iter(folders)), *inner) if folders else None


def module_source(module: str) -> Path | bool:
    """An importable module's source file, found without importing it.

    True if the module exists and has no source, and False if it does not exist.
    """
    parent, _, leaf = module.rpartition(".")
    if parent:
        folder = _package_folder(parent)
        if folder is None:
            return False
        candidates = (folder / f"{leaf}.py", folder / leaf / "__init__.py")
        return next(
            filter(is_file, candidates), is_folder(folder / leaf) or bool(glob.glob(f"{leaf}.*", root_dir=folder))
        )
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return False
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else spec is not None
