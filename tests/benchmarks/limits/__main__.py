"""Takes the real commands past the limits of docs/limits.md, each in a child process with little memory and time.

usage: python -m tests.benchmarks.limits [--quick] [AREA|CASE...]

Prints each case's CPU time and peak memory. Exits with 1 if one ends otherwise than it should, or meets a cap.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import sys
import tempfile
import traceback
from pathlib import Path

import pytest

from tests.benchmarks.limits import caps
from tests.support.project import Project

AREAS = (
    *("manifests", "turns", "models", "tools", "files", "data", "web", "tool_servers", "knowledge"),
    *("server", "temporal", "telemetry", "reviews", "displays"),
)


def attempt(case):
    caps.CURRENT = case
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Project(Path(folder))) as p:
        p.agent()
        try:
            case.run(p)
            verdict = "ok"
        except (Exception, pytest.skip.Exception) as failure:
            ours = [each for each in traceback.extract_tb(failure.__traceback__) if each.name == case.name]
            verdict = f"FAILED at line {ours[-1].lineno}: {failure!r:.600}"
    seconds = max((each.ru_utime + each.ru_stime for each in caps.USAGE), default=0)
    megabytes = max((each.ru_maxrss for each in caps.USAGE), default=0) / 1000
    print(f"{case.name:24}{seconds:6.1f} s{megabytes:6.0f} MB  {verdict}", flush=True)
    sys.exit(verdict != "ok")


def chosen():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.limits")
    parser.add_argument("names", nargs="*", metavar="AREA|CASE", help=f"The areas are: {', '.join(AREAS)}.")
    parser.add_argument("--quick", action="store_true", help="Leave out the cases that wait, or need more CPU time.")
    given = parser.parse_args()
    for area in AREAS:
        importlib.import_module(f"{__package__}.{area}")
    if unknown := set(given.names) - {*AREAS, *(case.name for case in caps.CASES)}:
        parser.error(f"there is no area or case {', '.join(sorted(unknown))}. docs/limits.md names the cases.")
    named = [case for case in caps.CASES if not given.names or {case.name, case.area} & set(given.names)]
    return [case for case in named if not (given.quick and (case.waits or case.cpu > caps.CPU_S))]


def main():
    """Cases that wait out a time limit go first, and run side by side. Each has a process, for its own peak memory."""
    processes = []
    for case in sorted(chosen(), key=lambda each: -each.waits):
        processes.append(multiprocessing.get_context("fork").Process(target=attempt, args=(case,)))
        processes[-1].start()
        processes[-1].join(3 if case.waits else None)
    for process in processes:
        process.join()
    failures = sum(process.exitcode != 0 for process in processes)
    print(f"{len(processes) - failures} ok, {failures} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
