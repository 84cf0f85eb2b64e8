"""Finds the tests that a command or a stack names, and compiles the agents that they run against."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from mas_runtime.compiler.cases import read_test, request_for
from mas_runtime.compiler.compilation import Compilation
from mas_runtime.compiler.files import Files, absolute, is_file, is_folder
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.stacks import find_config, read_stacks
from mas_runtime.compiler.validate_files import tests_in, tests_listed
from mas_runtime.compiler.workspace import find_workspace
from mas_runtime.core.errors import ManifestError, SetupError
from mas_runtime.core.problems import Place, Problem, suggest
from mas_runtime.engines.replay.run import extended
from mas_runtime.evals.cases.suite import Suite


def select_suites(paths: Sequence[Path], given: Request, only: Sequence[str] = ()) -> tuple[list[Suite], list[Problem]]:
    """The tests under `paths`, and the warnings about their files. `given` is a stack, or flags for every agent.

    With no paths, they are those that the stack lists, or else all under the working folder. `only` keeps the cases
    with these names. Raises ManifestError with all problems, so that no model is called until every file is valid.
    """
    files, findings = Files(), Findings()
    stack = given if given.stack else None
    listed = list(read_stacks(find_config(None, files), files, findings)[stack.stack].entry["tests"]) if stack else []
    if listed and not paths:
        found = [path for pattern in listed for path in tests_listed(pattern, files, findings)]
    else:
        found = [each for path in paths or [Path()] for each in _tests_at(absolute(path), files, findings)]
    tests = [test for path in dict.fromkeys(found) if (test := read_test(path, files, findings))]
    names = [case.name for test in tests for case in test.cases]
    for name in (each for each in only if each not in names and not findings.failed):
        raise SetupError(f"there is no case '{name}'. {suggest(name, names)}")
    suites = []
    for test in tests:
        if cases := [case for case in test.cases if not only or case.name in only]:
            try:
                request = request_for(test, files, stack)
                if stack is None:
                    request = extended(request, given)
                elif request is not stack:
                    cause = f"this test is of another agent than the stack '{stack.stack}', and runs against its own"
                    findings.warn(test.spec.first("manifest", "stack"), cause)
                suites.append(Suite(test._replace(cases=cases), request, compile_manifest(request, files)))
                findings.extend(suites[-1].compiled.warnings)
            except ManifestError as error:
                findings.extend(error.problems)
    if findings.failed:
        raise ManifestError(findings.problems)
    return suites, findings.problems


def _tests_at(path: Path, files: Files, findings: Findings) -> list[Path]:
    if is_file(path):
        return [path]
    if not is_folder(path):
        search = Compilation(path, files, findings, find_workspace(path.parent, files, Findings())).search()
        findings.error(Place(str(path)), *search.missing_file(path))
        return []
    if not (found := tests_in(path, files)):
        remedy = "Write a `kind: Test` file, or make one with `mas-ctl test --from-session NAME`."
        findings.error(Place(str(path)), "this folder holds no test", remedy)
    return found
