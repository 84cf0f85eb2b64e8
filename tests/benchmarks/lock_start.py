"""The CPU time that enforcing mas.lock adds to a start: `python tests/benchmarks/lock_start.py`.

Each sample is a new process. It times every step that the lock adds: importing its modules, reading it, checking the
library's cache and the outside files, and comparing the server's tools.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from mas_runtime.review.locking import write_lock

SERVER = Path(__file__).parents[1] / "tools/mcp/scripted_server.py"
SAMPLE = """
import difflib, glob, importlib.util, json, time
# What a start imports anyway.
import mas_runtime.core.secrets
import mas_runtime.compiler.files, mas_runtime.spec.plan, mas_runtime.core.display, mas_runtime.core.entry_points
began = time.process_time()
from mas_runtime.compiler import libraries, library_cache, lock, lock_check, locked_tools
spent = time.process_time() - began
from mas_runtime.compiler.files import Files
from mas_runtime.compiler.planning import compile_as_far_as_possible
from mas_runtime.compiler.stacks import stack_request
compiled = compile_as_far_as_possible(stack_request("prod"))
plan, secrets = compiled.plan, compiled.secrets()
listed = json.load(open("mas.lock"))["servers"]["shop"][0]["tools"]
lock._parse.cache_clear()
began = time.process_time()
lock.lock_of(plan)
library_cache.verify(plan.libraries["acme"])
assert not compiled.lock_problems()
lock_check.check_code(lock.lock_of(plan), plan)
locked_tools.check_listing(lock.lock_of(plan), plan, secrets, compiled.servers["shop"], listed)
print(spent * 1000, (time.process_time() - began) * 1000)
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))


def make_project(top, library_files, outside_files, tools):
    for number in range(library_files):
        write(top / f"acme/overlays/o{number}.yaml", f"spec: {{context: {{a: Rule {number}.}}}}")
    for command in ("init -q", "add .", "-c user.name=b -c user.email=b@example.com commit -qm v1", "tag v1"):
        subprocess.run(["git", *command.split()], cwd=top / "acme", check=True)
    for number in range(outside_files):
        write(top / f"pack/o{number}.yaml", f"spec: {{context: {{b{number}: {'Some words. ' * 50}}}}}")
    schema = {
        "type": "object",
        "properties": {name: {"type": "string", "description": "Words. " * 9} for name in "abc"},
    }
    listed = [{"name": f"t{n}", "description": "Some words. " * 25, "inputSchema": schema} for n in range(tools)]
    write(top / "shop.json", {"pages": {"first": {"tools": listed}}})
    server = {"command": sys.executable, "args": [str(SERVER), str(top / "shop.json")]}
    write(top / "project/mcp.json", {"mcpServers": {"shop": server}})
    spec = {"description": "A clerk.", "infra_refs": ["mcp.json"], "tool_registry": ["mcp:shop"]}
    write(
        top / "project/agent.yaml", {"apiVersion": "mas/v1", "kind": "Agent", "metadata": {"name": "a"}, "spec": spec}
    )
    overlays = ["acme:overlays/o0.yaml", *(f"../pack/o{number}.yaml" for number in range(outside_files))]
    stacks = {"prod": {"manifest": "agent.yaml", "overlays": overlays}}
    write(
        top / "project/config.yaml", {"manifest_libraries": {"acme": {"git": "../acme", "rev": "v1"}}, "stacks": stacks}
    )


def main():
    print("library files, outside files, MCP tools: median ms of 15 for importing, and for checking")
    for size in ((20, 2, 20), (200, 10, 100), (2000, 10, 1000)):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            make_project(Path(scratch), *size)
            asyncio.run(write_lock(Path(scratch, "project"), print))
            command = [sys.executable, "-c", SAMPLE]
            samples = [subprocess.check_output(command, cwd=Path(scratch, "project")).split() for _ in range(15)]
            print(size, [round(statistics.median(map(float, each)), 1) for each in zip(*samples, strict=True)])


if __name__ == "__main__":
    main()
