"""A project whose agent has `files` or `shell`, and a way to call those tools without a model."""

import asyncio
import os

from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.tools import ToolContext
from mas_runtime.tools.calling import run_tool
from mas_runtime.tools.loader import ToolLoader
from tests.compiler.helpers import compiled

SECRET = "marzipan"


def workshop(p, tool, params="", more=""):
    """The root is repo/, and private.txt lies outside it."""
    p.write("repo/app.py", "PRICE = 12\nTAX = 12\n")
    p.write("private.txt", SECRET)
    p.agent(f"tools:\n  - {{name: {tool}, params: {{root: ./repo, {params}}}}}\n{more}")
    return opened()


def own_folder(p, tool):
    """The root holds the agent's own files, of every kind."""
    for name in (
        ".env",
        "deep/er/.env.production",
        "vault/keys",
        "vault/more",
        "secrets.cfg",
        "state/mas/sessions/a.jsonl",
    ):
        p.write(name, f"SHOP={SECRET}\n")
    p.write("logs/events.jsonl", f'"{SECRET}"\n')
    for name in (".git/config", "deep/er/config.yaml", "lib/.git", "deep/role.md", "notes/todo.txt"):
        p.write(name, "as it was\n")
    p.write("config.yaml", "mas_ctl: {env: secrets.cfg}")
    p.write("shared/strict.yaml", "spec: {context: {more: {ref: ../deep/role.md}}}")
    p.write("tools/note.py", 'def note() -> str:\n    """Notes."""\n')
    (p.root / "linked").symlink_to("shared")
    (p.root / ".env.local").symlink_to("vault/keys")
    (p.root / "deep/.env").symlink_to("../vault/more")
    (p.root / "deep/mas.lock").symlink_to("../vault/pins")
    p.agent(f"tools: [note, {{name: {tool}, params: {{write: true}}}}]")
    os.environ["XDG_STATE_HOME"] = str(p.root / "state")  # `inside` restores it.
    return opened("linked/strict.yaml")


HIDDEN = [".env", ".env.local", "deep/er/.env.production", "vault/keys", "vault/more", "secrets.cfg"]
HIDDEN += ["state/mas/sessions/a.jsonl", "logs/events.jsonl"]
READ_ONLY = [".git/config", "lib/.git", "config.yaml", "deep/er/config.yaml", "agent.yaml", "tools/note.py"]
READ_ONLY += ["linked/strict.yaml", "shared/strict.yaml", "deep/role.md"]
ABSENT = ["mas.lock", "notes/config.yaml", "notes/.git/config", ".git/hooks/pre-commit", "notes/.env"]
ABSENT += ["tools/calculator.py", "flavours/local.yaml", "prompts/react.md", "vault/pins"]


def protected_state(p):
    """What each protected path holds, or None."""
    paths = [p.root / name for name in (*HIDDEN, *READ_ONLY, *ABSENT)]
    return {path: path.read_bytes() if path.exists() else None for path in paths}


def opened(*overlays):
    """A function that calls a tool of agent.yaml as the engine does, and gives what the model would read."""
    plan = compiled(*overlays).plan
    loader = ToolLoader(plan, variables_for(plan), lambda warning: use.warnings.append(warning))

    def use(name, /, **arguments):
        return asyncio.run(run_tool(tools[name], arguments, ToolContext("clerk", "s", None, {}), 10**6))["content"]

    use.warnings = []
    tools = use.tools = {tool.spec["name"]: tool for tool in asyncio.run(loader.open(plan.entry, {}, None))}
    return use
