"""`mas-ctl check`: validates and replays every stack in config.yaml."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from mas_ctl.terminal.output import reserve_stdout
from mas_ctl.terminal.verdicts import report_and_exit
from mas_runtime.review.stacks import check_stacks


def command(
    path: Annotated[
        Path | None, typer.Argument(metavar="[PATH]", help="A config.yaml or its folder. By default, the workspace's.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option("--stack", metavar="NAME", help="Check only this stack.")] = None,
    form: Annotated[
        Literal["text", "json", "github", "sarif", "junit"],
        typer.Option("--format", help="How to report the findings."),
    ] = "text",
) -> None:
    """Validate every stack in config.yaml, enforce `require`, and replay the recordings and tests. Needs no key."""
    reserve_stdout()
    report_and_exit(check_stacks(path, only or ()), form, "stack")
