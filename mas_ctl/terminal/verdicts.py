"""Prints the results of `validate` and `check`, and sets their exit code."""

import re
from collections.abc import Sequence

import typer

from mas_ctl.terminal.output import err, out
from mas_runtime.compiler.findings import Verdict
from mas_runtime.core.display import one_line, strip_control
from mas_runtime.core.problems import Problem
from mas_runtime.review import check_formats
from mas_runtime.review.check_formats import STACK


def report_and_exit(verdicts: Sequence[Verdict], form: str, noun: str) -> None:
    """Prints the verdicts in a `--format`, and exits with code 1 if any failed. `noun` is what the summary counts."""
    if form == "text":
        _print_text(verdicts)
        out(_summary(verdicts, noun))
    else:
        render = {
            "json": check_formats.as_json,
            "github": check_formats.as_github,
            "sarif": check_formats.as_sarif,
            "junit": check_formats.as_junit,
        }[form]
        if report := render(verdicts):
            out(strip_control(report))
        err(_summary(verdicts, noun))
    if not all(verdict.ok for verdict in verdicts):
        raise typer.Exit(1)


def as_lines(problem: Problem) -> str:
    """A problem as text. Line breaks are escaped unless an indent follows, so no line can pass for a CI command."""
    return re.sub(r"\n(?! +[^\s:])", r"\\n", strip_control(str(problem)))


def _print_text(verdicts: Sequence[Verdict]) -> None:
    shown: set[Problem] = set()
    for verdict in verdicts:
        new = [problem for problem in verdict.problems if problem not in shown]
        shown.update(new)
        repeats = any(problem.severity == "error" for problem in set(verdict.problems).difference(new))
        notes = ", ".join(filter(None, (verdict.kind, verdict.note, "errors shown above" * repeats)))
        line = f"{'OK  ' if verdict.ok else 'FAIL'}  {one_line(verdict.name)}" + f"  ({one_line(notes)})" * bool(notes)
        out(line, style="good" if verdict.ok else "error")
        for problem in new:
            out(as_lines(problem), style=problem.severity)


def _summary(verdicts: Sequence[Verdict], noun: str) -> str:
    def count(number: int, what: str) -> str:
        return f"{number} {what}{'s' * (number != 1)}"

    severities = [problem.severity for problem in {each for verdict in verdicts for each in verdict.problems}]
    errors, warnings = (count(severities.count(each), each) for each in ("error", "warning"))
    counted = [each for each in verdicts if noun != STACK or each.kind == noun]
    return f"{count(len(counted), noun)}: {errors}, {warnings}."
