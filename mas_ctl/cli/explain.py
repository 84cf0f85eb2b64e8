"""`mas-ctl explain`: shows where each value of a manifest came from."""

import json
from typing import Annotated, Any

import typer

from mas_ctl.options import LeadingManifest, StackOptions
from mas_ctl.terminal.output import out
from mas_runtime.compiler.explanation import explain
from mas_runtime.core.display import one_line, strip_control


def command(
    manifest: LeadingManifest = None,
    *,
    stack: StackOptions,
    field: Annotated[
        str | None, typer.Argument(metavar="[FIELD]", help="A dotted path, such as spec.context.role.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
) -> None:
    """Show which line set each value and what it overrode, and what each name was bound to."""
    path, rest = stack.split(manifest, field)
    field = "".join(rest)
    report = explain(stack.compile(path), field)
    if as_json:
        out(json.dumps(report, indent=2, ensure_ascii=False))
        return
    limit = 0 if field else 100
    for entry in report["values"]:
        out(f"{one_line(entry['field'])} = {_shown(entry['value'], limit)}", style="bold")
        out(f"    {'deleted' if entry.get('deleted') else 'set'} by {strip_control(entry['source'])}")
        for earlier in entry["overrode"]:
            out(f"    overrode {_shown(earlier['value'], limit)} from {strip_control(earlier['source'])}", style="dim")
    several = len({binding["agent"] for binding in report["bindings"]}) > 1
    if report["bindings"]:
        out("\nBound names:", style="bold")
    for binding in report["bindings"]:
        owner = f"{binding['agent']}: " if several else ""
        line = f"{owner}{binding['kind']} {binding['name']} -> {binding['target']} (from {binding['source']})"
        out(f"    {one_line(line)}")
    if exposure := report.get("untrusted"):
        out("\nUntrusted text, and the calls that on_untrusted guards:", style="bold")
        for entry in exposure:
            owner = f"{entry['agent']}: " if several else ""
            out("    " + one_line(f"{owner}{entry['kind']} {entry['name']} (from {entry['source']})"))


def _shown(value: Any, limit: int) -> str:
    if value is None:
        return "(nothing)"
    text = strip_control(json.dumps(value, ensure_ascii=False))
    return text[: limit - 1] + "…" if limit and len(text) > limit else text
