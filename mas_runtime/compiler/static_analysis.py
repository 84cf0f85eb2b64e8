"""Reads from Python source its imports, the parameters of functions and classes, and the names of MAS-Lab tools."""

from __future__ import annotations

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_IMPORTERS = ("import_module", "__import__")


def keyword_parameters(module: ast.Module) -> dict[str, list[str]]:
    """The parameter names of each top-level function and class.

    Any that only running the code would reveal are left out, so that working code is never refused.
    """
    found = {node.name: _keywords(node) for node in static_definitions(module)}
    return {name: names for name, names in found.items() if names is not None}


def static_definitions(module: ast.Module) -> Iterator[_Definition]:
    """The top-level functions and classes that are never rebound, and have no decorator other than `@tool`."""
    bound = Counter(_bindings(module))
    imports = (each for each in module.body if isinstance(each, ast.ImportFrom) and each.module == "mas_runtime")
    is_ours = bound["tool"] == 1 and any(name.name == "tool" for each in imports for name in each.names)
    harmless = ("mas_runtime.tool", "tool") if is_ours else ("mas_runtime.tool",)
    for node in (each for each in module.body if isinstance(each, _Definition)):
        decorators = (ast.unparse(getattr(each, "func", each)) for each in node.decorator_list)
        if bound[node.name] == 1 and not bound["*"] and all(each in harmless for each in decorators):
            yield node


def mas_lab_tool_names(module: ast.Module) -> dict[str, list[str]]:
    """For each tool class written for MAS-Lab, the names of its tools, as far as its source spells them out."""
    found = {}
    for node in (each for each in module.body if isinstance(each, ast.ClassDef)):
        methods = {each.name: each for each in node.body if isinstance(each, _Definition)}
        is_contract = any(ast.unparse(base).rpartition(".")[2] == "ToolContract" for base in node.bases)
        if not is_contract and ("execute" in methods or "on_execute_tool" not in methods):
            continue
        listing = [methods[name] for name in ("on_collect_tools", "list_tools") if name in methods]
        parts = [part for method in listing for part in ast.walk(method) if isinstance(part, ast.Dict)]
        offers = [
            {getattr(key, "value", None): value for key, value in zip(each.keys, each.values, strict=True)}
            for each in parts
        ]
        names = [offer.get("name") for offer in offers if "parameters" in offer]
        if not listing and "get_name" in methods:
            names = [each.value for each in methods["get_name"].body if isinstance(each, ast.Return)]
        found[node.name] = [
            each.value for each in names if isinstance(each, ast.Constant) and isinstance(each.value, str)
        ]
    return found


def _keywords(node: _Definition, skipped: int = 0) -> list[str] | None:
    if not isinstance(node, ast.ClassDef):
        named = [*[*node.args.posonlyargs, *node.args.args][skipped:], *node.args.kwonlyargs]
        return None if node.args.kwarg else [each.arg for each in named]
    bound = Counter(_bindings(node))
    if node.bases or node.keywords or bound["__new__"] or bound["__init__"] != 1:
        return None
    made = (each for each in node.body if isinstance(each, ast.FunctionDef) and each.name == "__init__")
    return next((_keywords(each, skipped=1) for each in made if not each.decorator_list), None)


def _bindings(tree: ast.AST) -> Iterator[str]:
    """Yields a name each time that it is bound or has an attribute set, in any scope."""
    for node in ast.walk(tree):
        if isinstance(node, _Definition):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield ast.unparse(node).partition(".")[0]


def syntax_nodes(source: str) -> list[ast.AST]:
    """Every node of the source's syntax tree. Empty if it is not valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def text_constant(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def imported_names(nodes: list[ast.AST]) -> Iterator[tuple[int, str]]:
    """Each module that the code may import, at any depth, after the number of dots that make it relative."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((0, each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.level, node.module or ""
            names = (each.name for each in node.names if each.name != "*")
            yield from ((node.level, f"{node.module or ''}.{name}".lstrip(".")) for name in names)
        elif isinstance(node, ast.Call) and node.args:
            called = getattr(node.func, "attr", getattr(node.func, "id", ""))
            if called in _IMPORTERS and (found := re.fullmatch(r"(\.*)(\w[\w.]*)", text_constant(node.args[0]))):
                yield len(found[1]), found[2]
