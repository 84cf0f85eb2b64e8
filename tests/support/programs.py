"""Outside programs that tests run for real."""

import os
import shutil
from pathlib import Path

import pytest


def need(program):
    """The program's path. Without it the test is skipped, except in CI, where that would hide a gap."""
    path = shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not on PATH")
    return path


def npm_file(name):
    """A file of a package in tests/package.json. A missing one counts as for `need`."""
    candidates = (Path(folder, name) for folder in os.environ.get("NODE_PATH", "").split(os.pathsep))
    path = next(filter(Path.is_file, candidates), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on NODE_PATH")
    return path
