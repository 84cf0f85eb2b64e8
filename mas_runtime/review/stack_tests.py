"""Runs the recorded cases of a stack's `tests` for `check`."""

from __future__ import annotations

import asyncio
from functools import partial

from mas_runtime.compiler.cases import CaseFile, read_test, request_for
from mas_runtime.compiler.files import Files
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.planning import Compiled, compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.stacks import Stack
from mas_runtime.compiler.validate_files import tests_listed
from mas_runtime.core.errors import ManifestError
from mas_runtime.evals.cases.offline import replay_case
from mas_runtime.evals.cases.suite import Suite


def check_tests(stack: Stack, compiled: Compiled, files: Files, findings: Findings) -> int:
    """Adds each failed case to `findings`, and returns how many cases there are."""
    paths = (path for pattern in stack.entry["tests"] for path in tests_listed(pattern, files, findings))
    tests = [test for path in dict.fromkeys(paths) if (test := read_test(path, files, findings))]
    for test in tests:
        try:
            request = request_for(test, files, stack.request)
        except ManifestError as error:
            findings.extend(error.problems)
            continue
        if request is stack.request:
            asyncio.run(_replay(Suite(test, request, compiled), findings))
        else:  # It tests another agent, so it is run once however many stacks list it.
            files.once("replayed", test.path, findings, partial(_replay_alone, test, request))
    return sum(len(test.cases) for test in tests)


def _replay_alone(test: CaseFile, request: Request, findings: Findings) -> None:
    """Compiles with Files of its own, or else `check` would take the agent for one that is in a stack."""
    asyncio.run(_replay(Suite(test, request, compile_manifest(request)), findings))


async def _replay(suite: Suite, findings: Findings) -> None:
    for case in suite.test.cases:
        findings.extend(await replay_case(suite, case))
