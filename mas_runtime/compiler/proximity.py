"""Finding things by name: beside the manifest, up to the workspace root, the user's, installed, bundled."""

from __future__ import annotations

import glob
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from mas_runtime.compiler.files import Files, absolute, is_file, is_folder
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.workspace import Workspace
from mas_runtime.core.bundled import BUNDLED, LIBRARY
from mas_runtime.core.entry_points import entry_points
from mas_runtime.core.problems import closest, display_path
from mas_runtime.core.tools import normalize_name
from mas_runtime.core.xdg import user_folder

Shelf = Literal["tools", "skills", "prompts", "overlays", "flavours"]

_ENDINGS: dict[Shelf, tuple[str, ...]] = {
    "tools": (".tool.yaml", ".tool.yml", ".py"),
    "skills": ("/SKILL.md", "/skill.md", ".md"),
    "prompts": (".md",),
    "overlays": (".yaml", ".yml"),
    "flavours": (".yaml", ".yml"),
}
BUNDLED_TOOL_ALIASES = {"calc": "calculator"}


class Found(NamedTuple):
    name: str
    path: Path | None
    entry_point: str = ""
    """For a tool that a package registers: its `module:attribute`."""


class Search:
    def __init__(self, folder: Path, workspace: Workspace, files: Files) -> None:
        self.folder, self._workspace, self._files = folder, workspace, files

    def find(self, shelf: Shelf, name: str) -> Found | None:
        wanted = normalize_name(name)
        return next((source[wanted] for source in self.sources(shelf) if wanted in source), None)

    def bundled_tool(self, name: str) -> Found | None:
        return self._bundled("tools").get(normalize_name(name))

    def bundled_tools(self) -> list[str]:
        return [found.name for found in self._bundled("tools").values()]

    def everything(self, shelf: Shelf) -> Iterator[Found]:
        """Nearest first, with the hits that a nearer one hides."""
        return (found for source in self.sources(shelf) for found in source.values())

    def visible(self, shelf: Shelf) -> list[Found]:
        """The first hit for every name."""
        hits: dict[str, Found] = {}
        for source in self.sources(shelf):
            hits |= {name: found for name, found in source.items() if name not in hits}
        return list(hits.values())

    def remedy(self, shelf: Shelf, name: str, more_names: tuple[str, ...] = ()) -> str:
        match = closest(name, [*(found.name for found in self.visible(shelf)), *more_names])
        places = ", ".join(display_path(folder) + "/" for folder in self._own_folders(shelf))
        opening = f"Did you mean '{match}'?" if match else f"Write {shelf}/{name}{_example_ending(shelf)}."
        remedy = f"{opening} Searched {places}, installed plugins and the bundled library."
        own = self._workspace.folders_from(self.folder)
        for parent in (each for each in self.folder.parents if each not in own):
            if normalize_name(name) in self._in(parent / shelf, shelf):
                outside = f"{display_path(parent / shelf)}/ has it, but is outside the workspace"
                return f"{remedy} {outside}, whose root is the nearest folder with .git or a config.yaml."
        return remedy

    def file(self, reference: str, *bases: Path) -> Path:
        """The first place where the path exists, or else the first where it might. Reads `LIB:path` and `pkg://`."""
        scheme, _, rest = reference.partition(":")
        library = self._workspace.setting("manifest_libraries", scheme)
        if rest and library:
            return absolute(rest, absolute(library.text, Path(library.place.file).parent))
        if rest and scheme in ("samples", "standard"):
            return absolute(rest, LIBRARY)
        if scheme == "pkg" and rest.startswith("//"):
            package, _, inside = rest[2:].partition("/")
            if folder := _package_folder(package):
                return absolute(inside, folder)
        candidates = [absolute(each, base) for each in (reference, reference.replace("\\", "/")) for base in bases]
        return next(filter(is_file, candidates), candidates[0])

    def missing_file(self, path: Path) -> tuple[str, str]:
        """The cause and the remedy."""
        alike = [name for name in self._files.listing(path.parent) if path.suffix != ".py" or name.endswith(".py")]
        match = closest(path.name, alike)
        if is_folder(path):
            return f"{display_path(path)} is a folder", "Name a file in it."
        return f"there is no file {display_path(path)}", f"Did you mean '{match}'?" if match else "Check the path."

    def _own_folders(self, shelf: Shelf) -> list[Path]:
        return [folder / shelf for folder in (*self._workspace.folders_from(self.folder), user_folder("config"))]

    def sources(self, shelf: Shelf) -> Iterator[dict[str, Found]]:
        for folder in self._own_folders(shelf):
            yield self._in(folder, shelf)
        if shelf == "tools":
            yield {normalize_name(name): Found(name, None, target) for name, target in entry_points("tools").items()}
        for package in entry_points("libraries").values():
            if library := _package_folder(package.partition(":")[0]):
                yield self._in(library / shelf, shelf)
        yield self._bundled(shelf)

    def _bundled(self, shelf: Shelf) -> dict[str, Found]:
        hits = self._in((BUNDLED if shelf in ("overlays", "flavours") else LIBRARY) / shelf, shelf)
        aliases = BUNDLED_TOOL_ALIASES if shelf == "tools" else {}
        return hits | {alias: Found(alias, hits[name].path) for alias, name in aliases.items()}

    def _in(self, folder: Path, shelf: Shelf) -> dict[str, Found]:
        return self._files.once("shelf", folder, Findings(), lambda _: self._index(folder, shelf)) or {}

    def _index(self, folder: Path, shelf: Shelf) -> dict[str, Found]:
        names = [name for name in self._files.listing(folder) if not name.startswith((".", "__"))]
        hits = []
        for ending in _ENDINGS[shelf]:
            if ending.startswith("/"):
                inside = ending[1:]
                hits += [Found(n, folder / n / inside) for n in names if inside in self._files.listing(folder / n)]
            else:
                hits += [Found(name.removesuffix(ending), folder / name) for name in names if name.endswith(ending)]
        index: dict[str, Found] = {}
        for found in hits:
            index.setdefault(normalize_name(found.name), found)
        return index


def _example_ending(shelf: Shelf) -> str:
    return ".py" if shelf == "tools" else _ENDINGS[shelf][0]


def _package_folder(package: str) -> Path | None:
    """Where an installed package lies, found without importing any of it."""
    top, *inner = package.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    folders = spec and spec.submodule_search_locations
    return Path(next(iter(folders)), *inner) if folders else None


def module_source(module: str) -> Path | bool:
    """An importable module's file, found without importing it; True if it has none, and False if there is no module."""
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
