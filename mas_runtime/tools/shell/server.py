"""Makes the sandbox for a stdio MCP server."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping

from mas_runtime.core.errors import SetupError
from mas_runtime.core.problems import display_path
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.tool_sources import ToolServer
from mas_runtime.tools.protected_paths import opened_outside, protection_for, real_path
from mas_runtime.tools.protection import is_within
from mas_runtime.tools.shell.sandbox import Sandbox

_FOLDERS_OUTSIDE = ("HOME", "TMPDIR", "XDG_")


def server_sandbox(plan: Plan, server: ToolServer, command: str, cwd: str, env: Mapping[str, str]) -> Sandbox:
    """Raises SetupError if there is no working sandbox, or if the server could write the stack's own files."""
    assert server.sandbox
    owner, cwd = f"{plan.origin('', 'server', server.id)}: the tool server '{server.id}'", os.path.realpath(cwd)
    if not os.path.isdir(cwd):
        raise SetupError(f"{owner} has no working folder {display_path(cwd)}. Correct its cwd.")
    writable = [real_path(plan, each) for each in server.sandbox.write]
    # A server runs for long, so a new `config.yaml` or `tools/` cannot be undone after it, as it is after a command.
    for folder in writable:
        if any(is_within(os.path.realpath(plan.path(each)), folder) for each in plan.sources):
            cause = f"may not write {display_path(folder)}, which holds the agent's own files"
            raise SetupError(f"{owner} {cause}. Give it a folder of its own under sandbox.write.")
    program = shutil.which(os.path.join(cwd, command) if "/" in command else command, path=env.get("PATH"))
    sandbox = Sandbox(
        protection_for(plan, cwd),
        cwd,
        readable=[cwd, *(real_path(plan, each) for each in server.sandbox.read)],
        writable=writable,
        network=server.sandbox.network,
        env={name: value for name, value in env.items() if name in server.env or not name.startswith(_FOLDERS_OUTSIDE)},
        fixed=[os.path.realpath(each) for each in opened_outside(plan)],
        workspace=os.path.realpath(plan.root),
        programs=[os.path.abspath(program)] if program else [],
    )
    sandbox.check(owner, "remove its `sandbox`")
    return sandbox
