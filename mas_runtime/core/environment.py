"""Reads environment variables from the process and from `.env` files."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mas_runtime.core.problems import Place, Problem
from mas_runtime.core.text import read_text

_CURLY_QUOTED = re.compile(r"[“‘„].*[”’“]")

# These stand in for command-line flags, and are read from the process only.
_NOT_FROM_FILES = ("MAS_INFRA_REFS", "MAS_CTL_MODEL", "MAS_LLM_MODEL", "MAS_WORKSPACE_ROOT")


def env_files(folders: Sequence[Path], more: Iterable[Path] = ()) -> list[Path]:
    """The `.env.local` and `.env` files that exist in these folders, and then `more`, in order of precedence."""
    candidates = [folder / name for name in (".env.local", ".env") for folder in dict.fromkeys(folders)]
    return [path for path in dict.fromkeys([*candidates, *more]) if path.is_file()]


def read_env_file(path: Path) -> tuple[dict[str, str], list[Problem]]:
    """The file's variables, and warnings. Those never quote a line, which may hold a secret. Raises ManifestError."""
    return parse_env(read_text(path), path)


def parse_env(text: str, path: Path) -> tuple[dict[str, str], list[Problem]]:
    """As `read_env_file`, for text that is read already. `${NAME}` comes from the process or from an earlier line."""
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    values: dict[str, str] = {}
    warnings = []
    for binding in parse_stream(io.StringIO(text)):
        written = binding.original.string
        place = Place(str(path), binding.original.line + written[: -len(written.lstrip()) or None].count("\n"), 1)
        if binding.error or (binding.key and binding.value is None):
            warnings.append(Problem(place, "this line is not NAME=value, and is skipped", "", "warning"))
        elif binding.key and binding.value is not None:
            known = layered([values]) if "${" in binding.value else {}
            values[binding.key] = "".join(atom.resolve(known) for atom in parse_variables(binding.value))
            if binding.key in _NOT_FROM_FILES and not os.environ.get(binding.key):
                warnings.append(Problem(place, f"{binding.key} has no effect in this file", "Export it.", "warning"))
            if _CURLY_QUOTED.fullmatch(binding.value):
                warnings.append(Problem(place, "the value is in curly quotes", "Use straight ones.", "warning"))
    return values, warnings


def layered(files: Sequence[dict[str, str]]) -> dict[str, str]:
    """Merges the process's variables with the files'. The first that is set and not empty wins."""
    merged: dict[str, str] = {}
    for layer in (os.environ, *files):
        merged |= {name: value for name, value in layer.items() if not merged.get(name)}
    return merged
