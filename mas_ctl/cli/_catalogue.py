"""The options and output that `tools list` and `skills list` share."""

import dataclasses
import json
import shutil
from pathlib import Path
from typing import Annotated

import typer

from mas_ctl.options import StackOptions, manifest_here
from mas_ctl.terminal.output import err, out, stdout
from mas_runtime.compiler.catalogue import Entry, Kind, catalogue
from mas_runtime.core.display import one_line

AnyManifest = Annotated[
    Path | None, typer.Argument(help="Look from this manifest's folder, and mark what it uses. By default, from here.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print a JSON list instead of a table.")]


def show(kind: Kind, manifest: Path | None, stack: StackOptions, as_json: bool) -> None:
    is_asked_for = manifest is not None or stack != StackOptions()
    entries, problems = catalogue(kind, stack.request(manifest) if is_asked_for or manifest_here() else None)
    for problem in problems:
        err(str(problem), style=problem.severity)
    if as_json:
        out(json.dumps([dataclasses.asdict(entry) for entry in entries], indent=2, ensure_ascii=False))
    else:
        _table(entries)
    if is_asked_for and any(problem.severity == "error" for problem in problems):
        raise typer.Exit(1)


def _table(entries: list[Entry]) -> None:
    rows = [["NAME", "FROM", "USED BY", "DESCRIPTION"]]
    rows += [[each.name, _source(each), ", ".join(each.used_by), _remark(each)] for each in entries]
    columns = (0, 1, 2) if any(each.used_by for each in entries) else (0, 1)
    widths = {at: max(len(one_line(row[at])) for row in rows) for at in columns}
    for row in rows:
        start = "".join(one_line(row[at]).ljust(width + 2) for at, width in widths.items())
        room = max(shutil.get_terminal_size().columns - len(start), 40) if stdout().isatty() else 0
        out((start + one_line(row[-1], room)).rstrip(), style="bold" if row is rows[0] else None)


def _source(entry: Entry) -> str:
    if entry.origin == "bundled":
        return "bundled"
    return entry.location if entry.origin in ("workspace", "manifest") else f"{entry.location} ({entry.origin})"


def _remark(entry: Entry) -> str:
    if entry.shadowed_by:
        return f"(shadowed by {entry.shadowed_by})"
    return f"(broken: {entry.problem})" if entry.problem else entry.description
