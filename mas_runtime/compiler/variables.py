"""Loads a run's environment. A Plan holds only the names of variables, and their values are read here."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.files import Files, absolute
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.workspace import find_workspace, folders_between
from mas_runtime.compiler.yaml_loader import parse_yaml
from mas_runtime.core.environment import env_files, layered, read_env_file
from mas_runtime.core.errors import SetupError
from mas_runtime.core.problems import Problem, display_path
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.text import read_text
from mas_runtime.spec.endpoint import expand
from mas_runtime.spec.plan import Plan


class Variables(NamedTuple):
    """A run's environment variables, the secrets among them, and warnings about `.env` files."""

    env: dict[str, str]
    secrets: Secrets
    warnings: list[Problem]


def variables_for(plan: Plan) -> Variables:
    folders = [Path.cwd(), *folders_between(plan.path(plan.manifest).parent, Path(plan.root))]
    files = [read_env_file(path) for path in env_files(folders, map(plan.path, plan.env_files))]
    layers = [values for values, _ in files]
    written = {name: _written_value(plan, name) for name in plan.credentials if name.startswith("@")}
    env = layered([*layers, written])
    layers += [written, {name: expand(value, {}) for name, value in written.items()}]  # The keys in fallbacks.
    # Redact the values of every layer: a key that another layer overrides is still a secret.
    return Variables(env, Secrets([env, *layers], plan.credentials), [each for _, found in files for each in found])


def workspace_variables(root: Path) -> dict[str, str]:
    """The variables of a command that names no manifest, and so has only the working folder and the workspace."""
    named = find_workspace(root, Files(), Findings(), root).setting("mas_ctl", "env")
    more = [absolute(named.text, Path(named.place.file).parent)] if named else []
    paths = env_files([*folders_between(Path.cwd(), root), root], more)
    return layered([read_env_file(path)[0] for path in paths])


def _written_value(plan: Plan, reference: str) -> str:
    """Reads a literal secret back from the file position that the Plan refers to."""
    stored, _, position = reference[1:].rpartition("#")
    path = plan.path(stored)
    for node in _scalars(parse_yaml(read_text(path), str(path), Findings())):
        if f"{node.place.line}:{node.place.column}" == position:
            return node.text
    raise SetupError(f"{display_path(path)}:{position} no longer holds the credential that it held. Start a new turn.")


def _scalars(node: Node) -> Iterator[Node]:
    for child in node.children():
        yield from _scalars(child)
    if node.text:
        yield node
