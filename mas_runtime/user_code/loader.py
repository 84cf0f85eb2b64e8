"""Imports the Python code that a Plan names."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import os
import sys
import threading
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from mas_runtime.core.errors import MasError, SetupError
from mas_runtime.core.problems import Place, display_path
from mas_runtime.core.text import fingerprint
from mas_runtime.spec.code import Code
from mas_runtime.spec.plan import Plan
from mas_runtime.user_code.output_capture import prints_to_stderr
from mas_runtime.user_code.tool_contract import tool_contract_importable

_added_folders: set[str] = set()

# A module is in sys.modules before it has run, and another thread must not see it half initialised.
_import_lock = threading.RLock()


def load_code(plan: Plan, code: Code) -> Any:
    """Imports and returns the function or class that `code` names. Raises SetupError, with the failing line."""
    path = plan.path(code.file) if code.file else None
    name = display_path(path) if path else code.module
    if path and not path.exists():
        raise SetupError(f"{name} is gone, and this turn needs it. Restore the file, or ask a new question.")
    try:
        with _import_lock, prints_to_stderr(), tool_contract_importable():
            module = _import_file(path, not code.file.startswith("@")) if path else importlib.import_module(code.module)
        return (
            functools.reduce(getattr, code.attribute.split("."), module) if code.attribute else _only_tool_class(module)
        )
    except MasError:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = Place(str(path), lines[-1] or 1, 1) if lines else name
        remedy = "Install what it imports." if isinstance(error, ImportError) else "Correct it; --debug shows more."
        raise SetupError(f"{place}: importing this failed with {type(error).__name__}: {error}. {remedy}") from error


def has_changed(plan: Plan, code: Code) -> bool:
    """Whether a user's file differs from the one that the Plan was compiled from. Bundled ones change with releases."""
    path, is_users = plan.path(code.file), bool(code.file) and not code.file.startswith("@")
    return is_users and path.is_file() and fingerprint(path.read_bytes()) != code.sha256


def _import_file(path: Path, is_users: bool) -> ModuleType:
    """Imports a file as part of a package made up for its folder.

    That way `tools/json.py` does not shadow the standard library, and `from . import helper` works.
    """
    source = path.read_bytes()
    package = "_mas_" + fingerprint(bytes(path.parent))[:12]
    name = f"{package}.{path.stem.replace('-', '_').replace('.', '_')}"
    known = sys.modules.get(name)
    if known and known.__dict__.setdefault("__mas_source__", source) == source:
        return known
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(path.parent)]
    if is_users:
        _add_to_sys_path([str(path.parent), str(path.parent.parent)])
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__dict__["__mas_source__"] = source
    try:
        # Not through the loader: its cache misses an edit of the same size within the same second.
        exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _add_to_sys_path(folders: list[str]) -> None:
    """Puts `folders` on sys.path after installed packages, but before other agents' folders.

    Each agent may have its own `helper.py`, so a module of that name that another agent imported is unloaded.
    """
    _added_folders.update(folder for folder in folders if folder not in sys.path)
    ours = [folder for folder in folders if folder in _added_folders]
    others = [folder for folder in sys.path if folder in _added_folders and folder not in folders]
    ordered = [*(folder for folder in sys.path if folder not in _added_folders), *ours, *others]
    if ordered == sys.path:
        return
    sys.path[:] = ordered
    prefixes = tuple(folder + os.sep for folder in others)
    for name, module in sys.modules.copy().items() if others else ():  # Another thread may be importing.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.startswith(prefixes):
            stem = name.replace(".", os.sep)
            own_copies = [os.path.join(folder, stem + end) for folder in ours for end in (".py", "/__init__.py")]
            if file not in own_copies and any(map(os.path.isfile, own_copies)):
                sys.modules.pop(name, None)
                sys.modules.pop(name.partition(".")[0], None)


def _only_tool_class(module: ModuleType) -> Any:
    own = [each for each in vars(module).values() if inspect.isclass(each) and each.__module__ == module.__name__]
    tools = [each for each in own if hasattr(each, "execute")]
    tools = tools or [each for each in own if hasattr(each, "on_execute_tool")]
    if len(tools) != 1:
        raise SetupError(
            f"{display_path(module.__file__ or module.__name__)} has {len(tools)} classes with an execute method. "
            "Name the tool with function or class_name."
        )
    return tools[0]
