"""Reads `kind: Test` files, and decides which agent a test's cases run against."""

from __future__ import annotations

import unicodedata
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.compilation import Compilation
from mas_runtime.compiler.files import Files, absolute, is_file
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.planning import manifest_in
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.stacks import find_config, read_stacks
from mas_runtime.compiler.workspace import find_workspace
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, Problem, display_path, suggest

TEST_ENDINGS = (".test.yaml", ".test.yml")
CASE = "case '"
"""The prefix of the cause of every problem with a run of a case."""
_LISTS_OF_TEXT = ("not_called", "contains", "not_contains", "regex", "rubric")


class Case(NamedTuple):
    """One conversation with the agent, and what is expected of it."""

    name: str
    place: Place
    say: list[str]
    user: str | None
    stubs: dict[str, Node]
    approve: bool | None
    expect: Node

    @property
    def inputs(self) -> Json:
        """All that the case gives the agent. A recording holds only as long as these stay the same."""
        stubs = {name: stub.text or stub.plain() for name, stub in self.stubs.items()}
        return {"say": self.say, "user": self.user, "stubs": stubs, "approve": self.approve}


class CaseFile(NamedTuple):
    """A valid `kind: Test` file."""

    path: Path
    spec: Node
    cases: list[Case]


def read_test(path: Path, files: Files, findings: Findings) -> CaseFile | None:
    """Returns None if the file has errors, which go to `findings`."""
    return files.once("cases", path, findings, lambda own: _read(path, files, own))


def _read(path: Path, files: Files, findings: Findings) -> CaseFile | None:
    written = files.yaml(path, Findings())
    if written and written["kind"].text in ("Agent", "MAS", "Dataset"):
        findings.error(written["kind"], f"this is not a Test, but of kind {written['kind'].text}", "Name a test file.")
        return None
    document = files.checked(path, "test", findings)
    if document is None or findings.failed:
        return None
    spec = document["spec"]
    if spec["manifest"] and spec["stack"]:
        findings.error(spec["stack"], "a test has a manifest or a stack, not both", "Remove one of them.")
    if not spec["cases"].value:
        findings.error(spec["cases"], "this test has no cases", "Add one, with `name`, `say` and `expect`.")
    cases: dict[str, Case] = {}
    for entry in spec["cases"]:
        case = _case(entry, findings)
        if (first := cases.setdefault(case.name, case)) is not case:
            findings.error(entry["name"], f"the name '{case.name}' is taken by {first.place.short}", "Change one.")
    return None if findings.failed else CaseFile(path, spec, list(cases.values()))


def _case(entry: Node, findings: Findings) -> Case:
    say = [each.text.strip() for each in entry["say"]]
    if not say or not all(say):
        findings.error(entry["say"], "say is empty", "Write what the user says.")
    check_assertions(entry["expect"], findings)
    stubs = {name: stub for name, stub in entry["stubs"].items() if not name.startswith("x-")}
    user, approve = entry["user"].text or None, entry.get("approve")
    name = unicodedata.normalize("NFC", " ".join(entry["name"].text.split()))  # It decides the recording's file.
    return Case(name, entry.place, say, user, stubs, approve, entry["expect"])


def check_assertions(expect: Node, findings: Findings) -> None:
    """Reports what the schema cannot: a broken regular expression, and an assertion that says nothing."""
    for key in _LISTS_OF_TEXT:
        for blank in (each for each in expect[key] if not each.text.strip()):
            findings.error(blank, f"{key} is empty", "Give it a value, or remove it.")
    if expect["calls"].value == []:
        findings.warn(expect["calls"], "an empty list of calls always holds", 'For no calls, write `not_called: "*"`.')
    for pattern in expect["regex"]:
        import regex

        try:
            regex.compile(pattern.text)
        except (regex.error, RecursionError, OverflowError) as error:
            findings.error(pattern, f"this is not a regular expression: {error}", "Correct it, or use `contains`.")


def request_for(test: CaseFile, files: Files, stack: Request | None = None) -> Request:
    """What the test's cases run against. Raises ManifestError if that does not exist.

    `stack` takes the place of the test's manifest if it is built on that manifest, or if the test names none.
    """
    spec, folder = test.spec, test.path.parent
    if stack and spec["stack"].text in ("", stack.stack) and not spec["manifest"]:
        return stack
    if spec["stack"]:
        findings, config = Findings(), find_config(folder, files)
        stacks = files.once("stacks", config, findings, lambda own: read_stacks(config, files, own)) or {}
        if (name := spec["stack"].text) not in stacks:
            findings.error(spec["stack"], f"{display_path(config)} has no stack '{name}'", suggest(name, stacks))
            raise ManifestError(findings.problems)
        return stacks[name].request
    named = manifest_in(absolute(spec["manifest"].text.replace("\\", "/"), folder))
    if spec["manifest"] and is_file(named):
        return stack if stack and Path(stack.manifest) == named else Request(named)
    workspace = find_workspace(folder, files, Findings())
    if spec["manifest"]:
        search = Compilation(test.path, files, Findings(), workspace).search()
        raise ManifestError([Problem(spec["manifest"].place, *search.missing_file(named))])
    # Without `.git` or a config.yaml the workspace is the test's own folder, and the agent is usually above it.
    if nearest := next(filter(is_file, map(manifest_in, [*workspace.folders_from(folder), folder.parent])), None):
        return Request(nearest)
    raise ManifestError([Problem(spec.place, "this test names no agent", "Add `manifest:` or `stack:`.")])
