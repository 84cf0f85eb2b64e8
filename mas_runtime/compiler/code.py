"""Resolves references to Python code, and checks them by parsing the source. The code is never run."""

from __future__ import annotations

import ast
import re
import warnings
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.compilation import AgentContext
from mas_runtime.compiler.files import Files, is_file
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.proximity import module_source
from mas_runtime.compiler.static_analysis import keyword_parameters, mas_lab_tool_names
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Place, display_path, suggest
from mas_runtime.core.text import fingerprint
from mas_runtime.spec.code import BUILT_IN, TOOL_CONTRACT_MODULES, Code
from mas_runtime.spec.earlier_releases import built_in_at
from mas_runtime.spec.plan import path_of

_MODULE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")


class _Outline(NamedTuple):
    """What a Python file defines at its top level."""

    sha256: str
    names: set[str]
    """Every name that the module may bind. Includes `*` if a star import or `__getattr__` could add any other."""
    definitions: list[str]
    mas_lab_tools: dict[str, list[str]]
    """The tool names of each class that was written for MAS-Lab."""


def code_in_file(context: AgentContext, path: Path, attribute: str, named_at: Node) -> Code | None:
    """The Code for `attribute` in a Python file, or None after reporting an error at `named_at`."""
    outline = _checked_outline(context, path, attribute, named_at)
    return outline and Code(attribute, file=context.compilation.stored(path), sha256=outline.sha256)


def code_at(context: AgentContext, location: Node, attribute: str, *, agent_first: bool = False) -> Code | None:
    """The Code for `attribute` at `location`, which is a file's path or a dotted module name."""
    if built_in := built_in_at(location.text, attribute):
        return built_in
    if location.text.endswith(".py") or not _MODULE.fullmatch(location.text):
        path = context.file(location, agent_first=agent_first)
        return code_in_file(context, path, attribute, location) if path else None
    for folder in context.compilation.workspace.folders_from(context.folder):
        for ending in (".py", "/__init__.py"):
            if is_file(path := folder / (location.text.replace(".", "/") + ending)):
                return code_in_file(context, path, attribute, location)
    source = module_source(location.text)
    if location.text.split(".")[0] == "mas" and not source:
        cause = f"{location.text} is part of MAS-Lab's own Python API, which this runtime does not have"
        context.findings.error(location, cause, "Remove the entry, or see docs/extending.md for how to write your own.")
    elif not source:
        remedy = "Install its package, or name a .py file by its path."
        context.findings.error(location, f"there is no module '{location.text}'", remedy)
    elif isinstance(source, bool):
        return Code(attribute, module=location.text)
    elif outline := _checked_outline(context, source, attribute, location):
        return Code(attribute, module=location.text, sha256=outline.sha256)
    return None


def code_named(context: AgentContext, reference: Node) -> Code | None:
    """The Code for a reference written as `FILE.py:NAME` or `MODULE:NAME`."""
    location, _, attribute = reference.text.rpartition(":")
    if not location or not attribute.isidentifier():
        remedy = "Write `FILE.py:NAME` or `MODULE:NAME`."
        context.findings.error(reference, f"'{reference.text}' does not name a Python function or class", remedy)
        return None
    return code_at(context, reference.with_value(location), attribute)


def check_params(context: AgentContext, code: Code, params: Node) -> None:
    """Reports params that the function or class does not accept, which would otherwise fail when a run starts."""
    if not params.items() or not code.file:
        return
    path = path_of(code.file, context.compilation.workspace.root)

    def read(findings: Findings) -> dict[str, list[str]]:
        parsed = parse_python(path, context.compilation.files, findings)
        return keyword_parameters(parsed[1]) if parsed else {}

    known = (context.compilation.files.once("keywords", path, Findings(), read) or {}).get(code.attribute)
    for key, value in params.items():
        if known is not None and key not in known:
            remedy = suggest(key, known, label="It has") or "It has none."
            context.findings.error(value, f"{code.attribute} has no parameter '{key}'", remedy)


def offered_names(context: AgentContext, code: Code) -> list[str]:
    """The names of a MAS-Lab class's tools, where its source gives them. Empty for any other code."""
    if not code.file:
        return []
    path, files = path_of(code.file, context.compilation.workspace.root), context.compilation.files
    outline = files.once("outline", path, context.findings, lambda own: _outline(path, files, own))
    classes = outline.mas_lab_tools if outline else {}
    return classes.get(code.attribute, []) if code.attribute or len(classes) != 1 else next(iter(classes.values()))


def registered_code(target: str) -> Code:
    """The Code for an entry point's `module:attribute`."""
    module, _, attribute = (part.strip() for part in target.partition(":"))
    return Code(attribute, module=BUILT_IN if module.startswith("mas_runtime.") else module)


def describe_code(context: AgentContext, code: Code) -> str:
    """A Code's name as `explain` shows it."""
    if code.is_bundled:
        return f"the bundled {code.file.partition('/library/')[2]}"
    if code.module == BUILT_IN:
        return f"the built-in {code.attribute}"
    if code == Code():
        return "an object that the caller gives"
    where = code.module or display_path(path_of(code.file, context.compilation.workspace.root))
    return f"{where}:{code.attribute}" if code.attribute else where


def _checked_outline(context: AgentContext, path: Path, attribute: str, named_at: Node) -> _Outline | None:
    files = context.compilation.files
    outline = files.once("outline", path, context.findings, lambda own: _outline(path, files, own))
    if outline is None:
        return None
    if attribute and outline.names.isdisjoint((attribute.partition(".")[0], "*")):
        remedy = suggest(attribute, outline.definitions, label="It defines") or f"Write `def {attribute}(...)` there."
        context.findings.error(named_at, f"{display_path(path)} does not define '{attribute}'", remedy)
        return None
    return outline


def parse_python(path: Path, files: Files, findings: Findings) -> tuple[bytes, ast.Module] | None:
    """A file's source and syntax tree, or None after reporting why it cannot be parsed."""
    try:
        source = files.read(path)
        with warnings.catch_warnings(action="ignore"):
            return source, ast.parse(source)
    except ManifestError as error:
        findings.extend(error.problems)
    except SyntaxError as error:
        place = Place(str(path), error.lineno or 1, max(error.offset or 1, 1))
        remedy = "Save the file as UTF-8." if b"\0" in source or "decode" in error.msg else "Correct the syntax."
        findings.error(place, f"this is not valid Python: {error.msg}", remedy)
    except (ValueError, RecursionError, MemoryError) as error:
        findings.error(Place(str(path), 1, 1), f"cannot read this as Python ({error})", "Save it as UTF-8 text.")
    return None


def _outline(path: Path, files: Files, findings: Findings) -> _Outline | None:
    if (parsed := parse_python(path, files, findings)) is None:
        return None
    source, tree = parsed
    for node in (each for each in tree.body if isinstance(each, ast.Import | ast.ImportFrom)):
        if missing := _missing_mas_lab_imports(node):
            cause = f"{missing[0]} is part of MAS-Lab's own Python API, of which this runtime has only ToolContract"
            findings.error(Place(str(path), node.lineno, 1), cause, "Remove the import; see docs/tools.md.")
            return None
    outline = _Outline(fingerprint(source), set(), [], mas_lab_tool_names(tree))
    pending: list[ast.AST] = list(reversed(tree.body))
    while pending:
        pending += reversed(_add_to_outline(pending.pop(), outline))
    return outline


def _missing_mas_lab_imports(node: ast.Import | ast.ImportFrom) -> list[str]:
    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    provided = [module + end for module in TOOL_CONTRACT_MODULES for end in ("", ".ToolContract", ".*")]
    names = [prefix + each.name for each in node.names]
    return [name for name in names if name.startswith(("mas.runtime.", "mas.library.")) and name not in provided]


def _add_to_outline(node: ast.AST, outline: _Outline) -> list[ast.AST]:
    """Records what a node defines, and returns its children that are still in module scope."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        outline.names.add("*" if node.name == "__getattr__" else node.name)
        outline.definitions.extend([] if node.name.startswith("_") else [node.name])
        return []
    if isinstance(node, ast.Import | ast.ImportFrom):
        outline.names.update(each.asname or each.name.partition(".")[0] for each in node.names)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        outline.names.add(node.id)
    return list(ast.iter_child_nodes(node))
