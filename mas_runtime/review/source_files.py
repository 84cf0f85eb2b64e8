"""Collects the source files behind a tool, an MCP server or a skill in one revision. Nothing is run."""

from __future__ import annotations

import ast
import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mas_runtime.compiler.files import Files, absolute, is_file, is_folder
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.proximity import module_source
from mas_runtime.compiler.static_analysis import imported_names, syntax_nodes, text_constant
from mas_runtime.core.text import MAX_FILE_BYTES
from mas_runtime.review.git import Tree

Sources = dict[str, str]
"""The text of some files, by their paths in the repository."""
_JAVASCRIPT = (".js", ".mjs", ".cjs", ".ts", ".mts")
_CODE = (
    *_JAVASCRIPT,
    *(".py", ".sh", ".rb", ".go", ".rs", ".php", ".pl", ".lua", ".java", ".kt", ".cs", ".c", ".cpp"),
    *(".tsx", ".jsx", ".jar", ".wasm"),
)
_PROJECT_FILES = re.compile(
    r"package(-lock)?\.json|pyproject\.toml|requirements.*\.txt|go\.(mod|sum)|Cargo\.toml|deno\.json|Gemfile|"
    r"Makefile|Dockerfile|(docker-)?compose\.ya?ml|.*[.-]lock(\.yaml)?"
)
_DATA_AND_PROSE = (".db", ".sqlite", ".sqlite3", ".csv", ".tsv", ".parquet", ".jsonl", ".log", ".md", ".rst")
# With no script named, these run the project in their working folder.
_PROJECT_RUNNERS = ("npm", "pnpm", "yarn", "bun", "deno", "uv", "poetry", "pipenv", "cargo", "go", "make", "dotnet")
_BETWEEN_WORDS = re.compile(r"[\s=:;&|\"']+")
_JAVASCRIPT_IMPORT = re.compile(r"""\b(?:from|import|require)[\s(]{0,9}["'](\.[^"'\n\0]{1,200})["']""")


class SourceReader:
    """Reads code and follows its imports within the repository."""

    def __init__(self, tree: Tree, files: Files) -> None:
        self._tree, self._files = tree, files
        self.local: set[Path] = set()
        """The files seen so far that are ignored or outside the repository."""

    def of_file(self, path: Path) -> Sources:
        """The file, and the repository's modules that it imports, directly or not."""
        return self._with_imports([self._tree.here(path)])

    def of_module(self, module: str) -> Sources:
        return self._with_imports(self._installed(module))

    def of_command(self, command: list[str], folder: Path, manifest: Path) -> Sources:
        """The program, scripts, settings files and folders of code that an MCP server's command names."""
        folder = self._tree.here(folder)
        words = [*command, *(word for each in command[1:] for word in _BETWEEN_WORDS.split(each))]
        program, *named = (self._tree.here(absolute(word, folder)) for word in words if word)
        paths = [path for path in named if is_file(path) and path.suffix not in _DATA_AND_PROSE]
        paths += [path for each in named for ending in _JAVASCRIPT if is_file(path := Path(f"{each}{ending}"))]
        for module in (module for flag, module in itertools.pairwise(words) if flag == "-m"):
            paths += _module_files(f"{module}.__main__", [folder, folder / "src"]) + self._installed(module)
        # A folder around the agent is more often what a server works on, as in `npx filesystem .`, than its code.
        first = next((self._tree.here(absolute(word, folder)) for word in words[1:] if word[:1] != "-"), None)
        is_runner = program.name in _PROJECT_RUNNERS
        folders = {p for p in named if is_folder(p) and (is_runner or p == first or not manifest.is_relative_to(p))}
        scripts = [path for path in paths if path.suffix in _CODE]
        runs_its_folder = is_runner or "compose" in words or not manifest.is_relative_to(folder)
        if runs_its_folder and not scripts and not folders:
            folders = {folder}
        for each in (each for each in folders if self._tree.holds(each)):
            paths += _project_in(each, holds_agents=manifest.is_relative_to(each))
        # A server with a folder of its own keeps its dependencies beside its script.
        own = {script.parent for script in scripts if not manifest.is_relative_to(script.parent)}
        paths += [each / name for each in own for name in self._files.listing(each) if _PROJECT_FILES.fullmatch(name)]
        self.local.update(path for path in scripts if self._tree.is_local(path))
        inside = [path for path in (program, *paths) if self._tree.holds(path) and _is_project_file(path)]
        return self._with_imports(inside)

    def of_skill(self, folder: Path) -> Sources:
        found: dict[Path, str] = {}
        folder = self._tree.here(folder)
        for parent, folders, names in os.walk(folder):
            folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
            for path in (Path(parent, name) for name in sorted(names) if name[0] != "." and name.lower() != "skill.md"):
                # The agent cannot follow a link out of the folder, and a comment must not quote what it leads to.
                if is_file(path) and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
                    found[path] = self._text(path)
        return self._labelled(found)

    def _with_imports(self, pending: list[Path]) -> Sources:
        found: dict[Path, str] = {}
        while pending:
            if (path := pending.pop()) not in found and (module := self._module(path)):
                found[path] = module[0]
                pending += module[1]
        return self._labelled(found)

    def _labelled(self, found: dict[Path, str]) -> Sources:
        """Keys the texts by label. Ignored files are left out, since the base cannot have them; tracked links stay."""
        local = {path for path in found if self._tree.is_local(path)}
        self.local |= local
        in_checkout = (path for path in local if path.is_relative_to(self._tree.checkout))
        ignored = {path for path in in_checkout if os.path.realpath(path) == str(path)}
        return {self._tree.label(path): text for path, text in sorted(found.items()) if path not in ignored}

    def _module(self, path: Path) -> tuple[str, list[Path]] | None:
        """A file's text and the files that it imports. Cached, since many tools and stacks share modules."""

        def work(_: Findings) -> tuple[str, list[Path]] | None:
            if not is_file(path):
                return None
            text = self._text(path)
            if path.suffix in _JAVASCRIPT:
                return text, [each for each in _javascript_imports(path, text) if self._tree.holds(each)]
            if path.suffix == ".sh" or re.match(r"#!.*sh\b", text):
                return text, self._started_by(path, text)
            return text, list(self._python_imports(path, text)) if path.suffix in (".py", "") else []

        return self._files.once("module", path, Findings(), work)

    def _started_by(self, script: Path, text: str) -> list[Path]:
        """The code that a shell script names, from its own folder or one above. `$DIR/` is taken to be one of them."""
        words = (re.split(r"[$)}][^/]*/", word)[-1] for word in _BETWEEN_WORDS.split(text) if word.endswith(_CODE))
        names = {word.lstrip("/") for word in words}
        paths = (absolute(name, folder) for name in names for folder in script.parents)
        return [path for path in paths if self._tree.holds(path)]

    def _python_imports(self, path: Path, text: str) -> Iterator[Path]:
        nodes = syntax_nodes(text)
        above = [folder for folder in path.parents if folder == path.parent or self._tree.holds(folder)]
        # Where a module adds to the search path, any of its texts may be the name of the folder.
        names = {"src", *(name for node in nodes if "sys.path" in text and (name := text_constant(node)))}
        named = {self._tree.here(absolute(name, folder)) for name in names for folder in above}
        near = above + sorted(folder for folder in named if self._tree.holds(folder) and is_folder(folder))
        for level, name in set(imported_names(nodes)):
            if level:
                yield from _module_files(name, above[level - 1 : level])
            elif name.partition(".")[0] != "mas_runtime":
                yield from _module_files(name, near) + self._installed(name)

    def _installed(self, module: str) -> list[Path]:
        """The files of a module that is installed from the repository itself, and so differs between revisions."""
        if not module or module.partition(".")[0] == "mas_runtime":
            return []
        sources = map(module_source, itertools.accumulate(module.split("."), "{}.{}".format))
        inside = (each for each in sources if isinstance(each, Path) and each.is_relative_to(self._tree.checkout))
        return [self._tree.here(path) for path in inside if _is_project_file(path)]

    def _text(self, path: Path) -> str:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            return f"({size:,} bytes, git object {self._tree.object_id(path)})"
        data = path.read_bytes()
        if b"\0" in data:
            return f"(binary, SHA-256 {hashlib.sha256(data).hexdigest()})"
        return data.decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n")


def same_program(path: str, old: str | None, new: str | None) -> bool:
    """Whether two versions of a Python file differ only in comments, docstrings and layout."""
    if not path.endswith(".py") or old is None or new is None:
        return False
    # Code can read its docstrings, and these comments choose an interpreter, an encoding or dependencies.
    if any(re.search(r"__doc__|getdoc|^# /// ", text, re.MULTILINE) for text in (old, new)):
        return False
    heads = [[line for line in text.split("\n", 2)[:2] if re.search("^#!|coding[:=]", line)] for text in (old, new)]
    return heads[0] == heads[1] and (before := _without_docstrings(old)) != "" and before == _without_docstrings(new)


def _without_docstrings(source: str) -> str:
    """A dump of the source's syntax tree without docstrings. Empty if it is not valid Python."""
    nodes = syntax_nodes(source)
    for node in nodes:
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    try:
        return ast.dump(nodes[0]) if nodes else ""
    except RecursionError:
        return ""


def _project_in(folder: Path, *, holds_agents: bool) -> list[Path]:
    """The files of a server's project. Only code counts if the folder also holds the agent's files."""
    paths = []
    for parent, folders, names in os.walk(folder):
        installed = {name for name in folders if is_file(Path(parent, name, "pyvenv.cfg"))}
        folders[:] = [name for name in folders if name not in (*installed, ".git", "node_modules", "__pycache__")]
        paths += [Path(parent, name) for name in names if not name.startswith(".git")]
    code = [path for path in paths if path.suffix in _CODE or _PROJECT_FILES.fullmatch(path.name)]
    return code if holds_agents or not code else [path for path in paths if path.suffix not in _DATA_AND_PROSE]


def _module_files(module: str, folders: list[Path]) -> list[Path]:
    """The files that importing a module runs: for `a.b`, also `a/__init__.py`."""
    parts = module.split(".") if module else []
    stems = [folder.joinpath(*parts[:size]) for folder in folders for size in range(bool(parts), len(parts) + 1)]
    return [path for stem in stems for path in (stem / "__init__.py", Path(f"{stem}.py")) if is_file(path)]


def _is_project_file(path: Path) -> bool:
    installed = not {"site-packages", "node_modules"}.isdisjoint(path.parts)
    return not installed and not is_file(path.parent.parent / "pyvenv.cfg")


def _javascript_imports(path: Path, text: str) -> Iterator[Path]:
    for name in set(_JAVASCRIPT_IMPORT.findall(text)):
        stems = (name.removesuffix(".js"), f"{name}/index")  # TypeScript imports `a.ts` as `a.js`.
        yield from (absolute(stem + ending, path.parent) for stem in stems for ending in _JAVASCRIPT)
        if name.endswith((".json", *_JAVASCRIPT)):
            yield absolute(name, path.parent)
