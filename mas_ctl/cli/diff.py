"""`mas-ctl diff`: compares the compiled agent with a git revision."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from mas_ctl.options import StackOptions, manifest_here
from mas_ctl.terminal.output import err, out
from mas_ctl.terminal.verdicts import as_lines
from mas_runtime.compiler.stacks import lists_stacks
from mas_runtime.core.display import strip_control
from mas_runtime.review.diff import diff_manifest, diff_stacks
from mas_runtime.review.diff_formats import as_json, as_markdown, as_text, widens


def command(
    stack: StackOptions,
    base: Annotated[str, typer.Option(metavar="GIT_REV", help="The revision to compare the working tree with.")],
    manifest: Annotated[
        Path | None,
        typer.Argument(metavar="[MANIFEST]", help="An Agent or a MAS. By default, every stack, or else this folder's."),
    ] = None,
    fail_on: Annotated[
        Literal["widen", "change"] | None, typer.Option(help="Exit 1 if the agent's powers widen, or on any change.")
    ] = None,
    form: Annotated[
        Literal["text", "markdown", "json"], typer.Option("--format", help="`markdown` suits a pull-request comment.")
    ] = "text",
) -> None:
    """Say what changed in the compiled agent since a git revision, and mark what widens its powers."""
    if manifest is None and stack == StackOptions() and (lists_stacks() or not manifest_here()):
        differences = diff_stacks(base)
    else:
        request = stack.request(manifest)
        differences = diff_stacks(base, request.stack) if request.stack else diff_manifest(request, base)
    for warning in dict.fromkeys(each for difference in differences for each in difference.warnings):
        err(as_lines(warning), style="warning")
    out(strip_control({"text": as_text, "markdown": as_markdown, "json": as_json}[form](differences, base)))
    changed = any(difference.changes for difference in differences)
    if (fail_on == "change" and changed) or (fail_on == "widen" and widens(differences)):
        raise typer.Exit(1)
