"""What the model is offered for a `shell` entry, and what a call returns."""

from __future__ import annotations

import asyncio
import functools
import os
from collections.abc import Callable, Mapping

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import display_path
from mas_runtime.core.threads import in_thread
from mas_runtime.core.tools import ToolContext, ToolResult
from mas_runtime.spec.endpoint import expand, variables_in
from mas_runtime.spec.file_tools import FileTools, ShellTool, is_allowed, split_command
from mas_runtime.spec.plan import Plan
from mas_runtime.tools.builtin import object_schema, spec_of
from mas_runtime.tools.protected_paths import opened_outside, protection_for, real_path
from mas_runtime.tools.shell.process import Deadline, Outcome, run_in_sandbox, run_unconfined
from mas_runtime.tools.shell.sandbox import Sandbox
from mas_runtime.tools.skills import skill_mounts

DEFAULT_TIMEOUT_S = 120.0
MAX_COMMAND_BYTES = 100_000
"""Linux takes no argument over 128 KiB."""
_CLEAN_UP_S = 5.0


class Shell:
    """The `shell` tool. Making one starts nothing, so that a replay needs no sandbox."""

    def __init__(self, plan: Plan, key: str, entry: ShellTool, env: Mapping[str, str]) -> None:
        self._plan, self._key, self._entry = plan, key, entry
        self._root, self._timeout = real_path(plan, entry.root), entry.options.timeout or DEFAULT_TIMEOUT_S
        self._env = {name: text for name, value in entry.env.items() if (text := expand(value, env)) or not value}
        (listed,), parameters = entry.list_tools(), object_schema({"command": {"type": "string"}})
        # The command's own time-out comes first, so that the model gets the output so far.
        self.spec = spec_of(listed, entry.options, _description(entry), parameters, self._timeout + _CLEAN_UP_S)

    async def check(self, warn: Callable[[str], None]) -> None:
        """Raises SetupError if commands cannot run as the manifest says."""
        place = self._plan.origin(self._key, self._entry.origin)
        for name in sorted(self._entry.env.keys() - self._env.keys()):
            variable = next(iter(variables_in(self._entry.env[name])), name)
            warn(f"{place}: {variable} is not set, so commands get no variable {name}. Set it here or in .env.")
        if not os.path.isdir(self._root):
            raise SetupError(f"{place}: there is no folder {display_path(self._root)} for the shell. Create it.")
        if self._entry.sandbox:
            sandbox = await in_thread(self._sandbox)
            await in_thread(lambda: sandbox.check(f"{place}: the shell", "set `sandbox: false` in its params"))
            if self._entry.write and sandbox.protection.rule_for(self._root, self._root):
                warn(f"{place}: write has no effect, since the root is among the agent's own files. Move it.")

    async def call(self, arguments: Json, context: ToolContext) -> ToolResult:
        try:
            words = self._words(arguments["command"])
        except ValueError as error:
            return {"status": "error", "content": f"Error: the command was not run: {error}."}
        deadline = Deadline(self._timeout)
        running = in_thread(lambda: self._run(words, deadline))
        try:
            return self._result(await asyncio.shield(running))
        except asyncio.CancelledError:
            deadline.cancelled.set()
            await asyncio.wait([running], timeout=_CLEAN_UP_S)
            raise

    def _words(self, command: str) -> list[str]:
        if "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
            raise ValueError(f"it has a null character, or is over the limit of {MAX_COMMAND_BYTES:,} bytes")
        if self._entry.allowed is None:
            return ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", command]
        if not is_allowed(words := split_command(command), self._entry.allowed):
            raise ValueError(f"it is not allowed. The allowed commands are: {_listed(self._entry.allowed)}")
        return words

    def _run(self, words: list[str], deadline: Deadline) -> Outcome:
        if self._entry.sandbox:
            return run_in_sandbox(self._sandbox_for_calls, words, deadline)
        inherited = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "LANG")}
        return run_unconfined(words, self._root, inherited | self._env, deadline)

    @functools.cached_property
    def _sandbox_for_calls(self) -> Sandbox:
        """Made at the first call, when the code of every agent has been imported and can be protected."""
        sandbox = self._sandbox()
        sandbox.protection.follow_links(self._root)
        return sandbox

    def _sandbox(self) -> Sandbox:
        plan, entry, skills = self._plan, self._entry, skill_mounts(self._plan, self._key)
        others = [tool for agent in plan.agents.values() for tool in agent.tools]
        folders = [tool.root for tool in others if isinstance(tool, FileTools | ShellTool)]
        folders += [folder for tool in others if isinstance(tool, ShellTool) for folder in tool.read]
        folders += map(str, opened_outside(plan))
        for server in (tool.server for tool in others if tool.server):
            folders += [server.cwd, *server.sandbox.read, *server.sandbox.write] if server.sandbox else []
        return Sandbox(
            protection_for(plan, self._root),
            self._root,
            readable=[self._root, *(real_path(plan, each) for each in entry.read), *skills.values()],
            writable=[self._root] if entry.write else [],
            network=entry.network,
            env=self._env,
            mounted_at=skills,
            fixed=[real_path(plan, each) for each in folders if each not in entry.read],
            workspace=os.path.realpath(plan.root),
        )

    def _result(self, outcome: Outcome) -> ToolResult:
        lines = [f"Exit code: {outcome.exit_code}"]
        if outcome.exit_code is None:
            lines = [f"Error: the command timed out after {self._timeout:g} s, and was ended. Its output so far:"]
        if outcome.undone:
            paths = ", ".join(os.path.relpath(path, self._root) for path in outcome.undone)
            lines.insert(0, f"Error: protected paths cannot be written: {paths}. What was put there is now refused-*.")
        content = "\n".join([*lines, outcome.output or "(no output)"])
        if outcome.exit_code is None:
            return {"status": "error", "content": content, "timed_out": True}
        return {"status": "error" if outcome.undone else "ok", "content": content}


def _description(entry: ShellTool) -> str:
    sentences = ["Run a command in the root folder, and get its exit code and output. Each call starts afresh."]
    if entry.sandbox:
        sentences.append("It can change files there." if entry.write else "The files are read-only, except in /tmp.")
        sentences += [] if entry.network else ["There is no network."]
    if entry.allowed is not None:
        sentences.append("No shell is used, so there are no pipes, redirections, variables or globs.")
        sentences.append(f"Only these commands are allowed, where * stands for anything: {_listed(entry.allowed)}.")
    return " ".join(sentences)


def _listed(allowed: tuple[str, ...]) -> str:
    return ", ".join(f"`{each}`" for each in allowed) or "none"
