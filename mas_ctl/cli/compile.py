"""`mas-ctl compile`: prints a manifest with its overlays merged."""

import json
from typing import Annotated

import typer

from mas_ctl.options import Manifest, StackOptions
from mas_ctl.terminal.output import out
from mas_runtime.compiler.yaml_writer import to_yaml


def command(
    manifest: Manifest = None,
    *,
    stack: StackOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of YAML.")] = False,
) -> None:
    """Print the manifest with its overlays merged, and no defaults added."""
    compiled = stack.compile(manifest)
    merged = compiled.secrets().redact(compiled.assembled.whole().plain())
    out(json.dumps(merged, indent=2, ensure_ascii=False) if as_json else to_yaml(merged).removesuffix("\n"))
