"""The files that `mas-ctl init` writes."""

from __future__ import annotations

import re
from pathlib import Path

from mas_runtime.compiler.yaml_writer import to_yaml
from mas_runtime.core.bundled import SCHEMAS
from mas_runtime.core.errors import SetupError
from mas_runtime.core.problems import display_path

SCHEMA_FOLDER = ".mas/schemas"
_STARTER_SCHEMAS = ("agent.schema.json", "test.schema.json")
_NOT_FOR_EDITORS = ("overlay-envelope.schema.json", "patterns.schema.json")
_AGENT = """\
# yaml-language-server: $schema={schemas}/agent.schema.json
apiVersion: mas/v1
kind: Agent
metadata:
  {name}
spec:
  description: Answers questions, and works out sums with a calculator.
  context:
    role: |
      Answer questions clearly and concisely.
      Use the calculator for any arithmetic.
  # A function NAME in tools/NAME.py, beside this file, is a tool too.
  tools:
    - calculator
  governance:
    # Once the agent has read what a stranger may have written, ask before it changes or sends anything.
    on_untrusted: hitl
"""
_TEST = """\
# yaml-language-server: $schema=../{schemas}/test.schema.json
apiVersion: mas/v1
kind: Test
metadata:
  {name}
spec:
  manifest: ../agent.yaml
  cases:
    - name: uses the calculator
      say: What is 17 * 23?
      expect:
        calls: [calculator]
        contains: "391"
"""
_GIT_IGNORE = ".env\n.env.local\nlogs/\n"


def write_starter(folder: Path) -> list[Path]:
    """Writes a starter project, and returns the files written. Existing files are never overwritten."""
    manifest = folder / "agent.yaml"
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-")[:52] or "assistant"
    if folder.exists() and not folder.is_dir():
        raise SetupError(f"{display_path(folder)} is a file. Name a folder for agent.yaml to go in.")
    values = {"schemas": SCHEMA_FOLDER, "name": to_yaml({"name": name}).strip()}
    if not _create(manifest, _AGENT.format(**values).encode()):
        raise SetupError(
            f"{display_path(manifest)} already exists, and was left as it is. "
            "Name another folder, or add --schemas to write only the schemas for editors."
        )
    others = {
        folder / "tests" / "agent.test.yaml": _TEST.format(**values).encode(),
        **{folder / SCHEMA_FOLDER / each: (SCHEMAS / each).read_bytes() for each in _STARTER_SCHEMAS},
        folder / ".gitignore": _GIT_IGNORE.encode(),
    }
    return [manifest, *(path for path, content in others.items() if _create(path, content))]


def write_schemas(folder: Path) -> list[Path]:
    """Writes the JSON Schemas for editors, replacing the copies from an earlier release."""
    written = []
    for source in sorted(SCHEMAS.glob("*.schema.json")):
        if source.name not in _NOT_FOR_EDITORS:
            written.append(target := folder / SCHEMA_FOLDER / source.name)
            target.unlink(missing_ok=True)
            _create(target, source.read_bytes())
    return written


def _create(path: Path, content: bytes) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True
