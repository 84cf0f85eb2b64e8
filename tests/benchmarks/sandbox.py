"""How much time the sandbox adds to a command, for roots of several sizes.

usage: python -m tests.benchmarks.sandbox

Calls `shell` with `true`, in turn with and without the sandbox, and prints the differences. CPU time includes the
child processes. Exits with 1 if a root of up to 10,000 files costs 50 ms or more.
"""

import asyncio
import contextlib
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.core.tools import ToolContext
from mas_runtime.tools.shell.tool import Shell
from tests.support.project import Project

CALLS = 40
FILES_IN_A_FOLDER = 10


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in usages)


def shell(p, params):
    p.agent(f"tools: [{{name: shell, params: {{root: repo, {params}}}}}]")
    plan = compile_manifest(Request(p.root / "agent.yaml")).plan
    return Shell(plan, plan.entry, plan.agents[plan.entry].tools[0], {})


async def timed(tool):
    """One call's wall and CPU time, in milliseconds."""
    wall, cpu = time.perf_counter(), cpu_seconds()
    result = await tool.call({"command": "true"}, ToolContext("clerk", "s", None, {}))
    assert result["content"].startswith("Exit code: 0"), result
    return (time.perf_counter() - wall) * 1000, (cpu_seconds() - cpu) * 1000


async def measure(p, files):
    for name in ("repo/.env", "repo/.git/config", "repo/app/config.yaml"):
        p.write(name, "")
    for number in range(files):
        p.write(f"repo/{number // 1000}/{number // FILES_IN_A_FOLDER}/{number}.py", "")
    await asyncio.sleep(2.5)  # The listings of folders that have just changed are not kept.
    confined, plain = shell(p, "write: true"), shell(p, "sandbox: false")
    first, *pairs = [(await timed(confined), await timed(plain)) for _ in range(CALLS + 1)]
    wall, cpu = (statistics.median(a[clock] - b[clock] for a, b in pairs) for clock in (0, 1))
    print(
        f"{files:7,} files: adds {cpu:5.1f} ms of CPU, {wall:5.1f} ms of wall time; first call {first[0][1]:.0f} ms of CPU"
    )
    return cpu


def main():
    too_slow = False
    for files in (100, 10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder, contextlib.closing(Project(Path(folder))) as p:
            too_slow |= asyncio.run(measure(p, files)) >= 50 and files <= 10_000
    sys.exit(too_slow)


if __name__ == "__main__":
    main()
