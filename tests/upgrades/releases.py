"""Other releases of mas-ctl, run with this interpreter and its packages."""

import contextlib
import io
import os
import subprocess
import sys
import tarfile
import tomllib

import pytest

from tests.support.project import REPOSITORY

# The commit of each release. What their code imports stays in the `dev` extra, even if today's code does without it.
RELEASES = ["412dcb2"]

LAUNCHER = """\
#!{python}
import sys
import mas_ctl, mas_runtime
assert all(each.__file__.startswith({folder!r}) for each in (mas_ctl, mas_runtime)), "another release was imported"
from {module} import {function}
sys.exit({function}())
"""


def unpack(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, capture_output=True, check=False)
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{commit} is not in this checkout's git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")


def install(folder):
    """Gives the source tree in `folder` its own commands and entry points, as pip would."""
    project = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (folder / "bin").mkdir()
    for name, target in project["scripts"].items():
        module, function = target.split(":")
        text = LAUNCHER.format(python=sys.executable, folder=str(folder), module=module, function=function)
        (folder / "bin" / name).write_text(text)
        (folder / "bin" / name).chmod(0o755)
    (metadata := folder / "mas_ctl-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mas-ctl\nVersion: 0\n")
    lines = [
        line
        for group, entries in project["entry-points"].items()
        for line in (f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()))
    ]
    (metadata / "entry_points.txt").write_text("\n".join(lines) + "\n")
    return folder


@contextlib.contextmanager
def using(release, p):
    """The commands that the project starts meanwhile are those of `release`."""
    today = p.env
    p.env = today | {"PYTHONPATH": str(release), "PATH": os.pathsep.join([str(release / "bin"), today["PATH"]])}
    try:
        yield
    finally:
        p.env = today
