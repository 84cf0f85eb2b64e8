"""Formats the results of `validate`, `check` and `test` as JSON, GitHub annotations, SARIF and JUnit."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from mas_runtime.compiler.cases import CASE
from mas_runtime.compiler.findings import Verdict
from mas_runtime.compiler.requirements import is_require_violation
from mas_runtime.core.display import xml_safe
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, Problem, display_path
from mas_runtime.core.version import __version__

REPORT_VERSION = 1
STACK = "stack"
REPLAY = "replay of "
"""The prefix of the cause of every problem with a recording."""
_RULES = {
    "format": "Files follow the mas/v1 format, and every name in them is found.",
    "require": "Every agent keeps the rules under `require` in config.yaml.",
    "replay": "An agent still does what its recordings show.",
    "test": "An agent passes the recorded cases of its tests.",
}


def as_json(verdicts: Sequence[Verdict]) -> str:
    results = [
        {"name": each.name, "kind": each.kind, "ok": each.ok, "problems": [_fields(p) for p in each.problems]}
        for each in verdicts
    ]
    return json.dumps({"v": REPORT_VERSION, "ok": all(each.ok for each in verdicts), "results": results}, indent=2)


def as_github(verdicts: Sequence[Verdict]) -> str:
    """Workflow commands, which GitHub Actions shows on the lines of a pull request."""
    top, lines = _checkout(), []
    for problem, place, message in _findings(verdicts):
        where = {"file": _from(top, place.file), "line": place.line, "col": place.column, "title": "mas-ctl"}
        properties = ",".join(
            f"{key}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
            for key, value in where.items()
            if value
        )
        lines.append(f"::{problem.severity} {properties}::{_escaped(message)}")
    return "\n".join(lines)


def as_sarif(verdicts: Sequence[Verdict]) -> str:
    top, results = _checkout(), []
    for problem, place, message in _findings(verdicts):
        path = _from(top, place.file)
        uri = Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path))
        region = {"region": {"startLine": place.line, "startColumn": place.column or 1}} if place.line else {}
        results.append(
            {
                "ruleId": _rule(problem),
                "level": problem.severity,
                "message": {"text": _sarif_text(message)},
                "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, **region}}],
            }
        )
    rules = [{"id": name, "shortDescription": {"text": text}} for name, text in _RULES.items()]
    tool = {"driver": {"name": "mas-ctl", "version": __version__, "rules": rules}}
    run = {"tool": tool, "columnKind": "unicodeCodePoints", "results": results}
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def as_junit(verdicts: Sequence[Verdict]) -> str:
    from xml.etree import ElementTree

    counts = {"tests": str(len(verdicts)), "failures": str(sum(not each.ok for each in verdicts)), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", {"name": "mas-ctl", **counts})
    for verdict in verdicts:
        case = ElementTree.SubElement(suite, "testcase", classname=xml_safe(verdict.kind), name=xml_safe(verdict.name))
        errors = [each for each in verdict.problems if each.severity == "error"]
        warnings = [each for each in verdict.problems if each.severity == "warning"]
        if errors:
            failure = ElementTree.SubElement(case, "failure", message=xml_safe(str(errors[0])), type=_rule(errors[0]))
            failure.text = xml_safe("\n".join(map(str, errors)))
        if warnings:
            ElementTree.SubElement(case, "system-out").text = xml_safe("\n".join(map(str, warnings)))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, encoding="unicode")


def _fields(problem: Problem) -> Json:
    place = problem.place
    where = {"file": display_path(place.file), "line": place.line or None, "column": place.column or None}
    what = {"severity": problem.severity, "rule": _rule(problem), "cause": problem.cause, "remedy": problem.remedy}
    return where | what | {"message": problem.message}


def _rule(problem: Problem) -> str:
    if problem.cause.startswith(CASE):
        return "test"
    return "require" if is_require_violation(problem) else "replay" if problem.cause.startswith(REPLAY) else "format"


def _findings(verdicts: Sequence[Verdict]) -> list[tuple[Problem, Place, str]]:
    """Each distinct problem, with a place in a file and a message that names the stacks that have it."""
    having: dict[Problem, list[Verdict]] = {}
    for verdict in verdicts:
        for problem in verdict.problems:
            having.setdefault(problem, []).append(verdict)
    findings = []
    for problem, those in having.items():
        place, message = problem.place, problem.message
        if not os.path.isabs(place.file) and not os.path.isfile(place.file):
            place, message = those[0].place, f"{place.file}: {message}"
        if stacks := [each.name for each in those if each.kind == STACK]:
            more = f" and {len(stacks) - 5} more" if len(stacks) > 5 else ""
            message += f" (stack{'s' * (len(stacks) > 1)} {', '.join(stacks[:5])}{more})"
        findings.append((problem, place, message))
    return findings


def _checkout() -> Path:
    """The top of the repository. Code hosts want paths relative to it, wherever the command ran."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if os.path.lexists(folder / ".git")), here)


def _from(top: Path, file: str) -> str:
    path = Path(os.path.abspath(file))
    return (path.relative_to(top) if path.is_relative_to(top) else path).as_posix()


def _sarif_text(message: str) -> str:
    """Escapes a message for SARIF, where `{0}` is a placeholder and `[text](target)` a link."""
    text = re.sub(r"[{}]", r"\g<0>\g<0>", message)
    return re.sub(r"[\[\]\\]", r"\\\g<0>", text) if "](" in text else text


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
