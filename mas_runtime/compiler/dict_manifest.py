"""A manifest that a program gives as a dict. It is compiled as if it were a file in the working folder."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from mas_runtime.compiler.nodes import Node
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Place, Problem

DICT_NAME = "<dict>"
_MAX_DEPTH = 64


def dict_as_node(value: object, path: Path, keys: str = "", depth: int = 0) -> Node:
    """A dict has no lines, so each value's place is `path` and the keys that lead to it: `<dict>.spec.tools[0]`."""
    place = Place(f"{path}{keys}")
    if depth > _MAX_DEPTH:
        cause = f"this nests past the limit of {_MAX_DEPTH} levels"
        raise ManifestError([Problem(place, cause, "Check that it does not contain itself.")])
    if isinstance(value, Mapping):
        # Keys are quoted because a slash would move the place to another folder, where other rules may apply.
        steps = {key: f"{keys}.{quote(str(key), safe='$ ')}" for key in value}
        return Node({str(key): dict_as_node(value[key], path, steps[key], depth + 1) for key in value}, place)
    if isinstance(value, list | tuple):
        return Node([dict_as_node(each, path, f"{keys}[{at}]", depth + 1) for at, each in enumerate(value)], place)
    if isinstance(value, os.PathLike):
        return Node(os.fspath(value), place)
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return Node(value, place)
    remedy = "Use text, finite numbers, booleans, lists and dicts. Pass functions to Agent.load by keyword."
    raise ManifestError([Problem(place, f"a manifest cannot hold this {type(value).__name__}", remedy)])
