"""Finds the patterns, tools, listeners and libraries that installed packages register as `mas.*` entry points."""

from __future__ import annotations

import functools
import glob
import os
import sys
from pathlib import Path
from typing import Literal


def entry_points(group: Literal["patterns", "tools", "listeners", "libraries"]) -> dict[str, str]:
    """Maps each name in the group to its `module:attribute`. No plugin is imported."""
    return _load(f"mas.{group}", tuple(sys.path))


@functools.cache
def _load(group: str, search_path: tuple[str, ...]) -> dict[str, str]:
    # Installed tools and libraries win over bundled ones, so every compilation has to ask for them. Few installations
    # have any, and this check spares the rest the 20 ms that importlib.metadata takes.
    if f"[{group}]".encode() not in _all_declarations(search_path):
        return {}
    from importlib import metadata

    # Reversed, so that the package that comes first on the path wins.
    return {each.name: each.value.partition("[")[0].strip() for each in list(metadata.entry_points(group=group))[::-1]}


@functools.cache
def _all_declarations(search_path: tuple[str, ...]) -> bytes:
    """The `entry_points.txt` files of all installed packages, joined."""
    patterns = (os.path.join(glob.escape(folder), "*-info", "entry_points.txt") for folder in search_path)
    return b"".join(Path(path).read_bytes() for pattern in patterns for path in glob.glob(pattern))
