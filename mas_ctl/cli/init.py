"""`mas-ctl init`: writes a starter project."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from mas_ctl.terminal.output import out
from mas_runtime.compiler.scaffold import SCHEMA_FOLDER, write_schemas, write_starter
from mas_runtime.core.display import strip_control

_NEXT = """
Check it:
  mas-ctl validate {manifest}
Ask it something, on a small local model that needs no key (the `embedded` extra; it downloads the model once):
  mas-ctl chat {manifest} --infra-ref standard:embedded -q "What is 17% of 2340?"
Or put OPENAI_API_KEY=... in {env}, and talk to it:
  mas-ctl chat {manifest} -i
Test it, and record the replies so that `mas-ctl test --offline` needs no model (this takes --infra-ref too):
  mas-ctl test {tests} --record"""


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Made if it is not there.")] = Path(),
    schemas: Annotated[
        bool,
        typer.Option("--schemas", help=f"Only write, or renew, the editor schema of every kind in {SCHEMA_FOLDER}."),
    ] = False,
) -> None:
    """Write a starter agent.yaml and a first test, wired for completion in editors."""
    for path in write_schemas(folder) if schemas else write_starter(folder):
        out(strip_control(f"Wrote {path}"))
    if not schemas:
        manifest, tests = (shlex.quote(str(folder / name)) for name in ("agent.yaml", "tests"))
        out(strip_control(_NEXT.format(manifest=manifest, tests=tests, env=folder / ".env")))
