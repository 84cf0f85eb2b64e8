"""`mas-ctl validate`: reports the problems in files of any kind."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from mas_ctl.options import StackOptions
from mas_ctl.terminal.verdicts import report_and_exit
from mas_runtime.compiler.validate_files import validate_paths


def command(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Files of any kind, or folders. By default, this folder's manifest.")
    ] = None,
    *,
    stack: StackOptions,
    form: Annotated[
        Literal["text", "json", "github", "sarif"], typer.Option("--format", help="How to report the findings.")
    ] = "text",
) -> None:
    """Report every problem in these files. Runs no code and needs no key."""
    request = stack.request(paths[0] if paths else None)
    report_and_exit(validate_paths(paths or [Path(request.manifest)], request), form, "file")
