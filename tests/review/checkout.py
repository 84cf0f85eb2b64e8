"""A repository with an agent at HEAD, and short ways to change and compare it."""

import subprocess

from mas_runtime.compiler.request import Request
from mas_runtime.review.diff import diff_manifest

AGENT = """
tools: [note, scrape_webpage, 'mcp:files', {name: shout, ref: tools/loud.py}]
skills: [style, {name: tides, load: on-demand}]
infra_refs: [mcp.json, gw.yaml]
models: [{model: small}]
governance:
  hitl_on_tool: [note, loud]
  policies:
    - {name: cap, action: block, trigger: {on: tool_input, tool: note, condition: "arguments.n > 5"}}
budget: {max_cost_usd: 1}
"""
FILES = {
    "tools/note.py": "from shared import limits\nopen('ran.txt', 'w')\ndef note(text: str): ...\n",
    "shared/__init__.py": "",
    "shared/limits.py": "MOST = 5\n",
    "skills/style/SKILL.md": "Be brief.\n",
    "skills/tides/SKILL.md": "Tides.\n",
    "skills/tides/table.txt": "Noon\n",
    "server.py": "ROOT = 'docs'\n",
    "mcp.json": '{"mcpServers": {\n"files": {"command": "python", "args": ["server.py"], "env": {"A_TOKEN": "written-out-1"}, "tools": ["read"]},\n"more": {"command": "x"}}}',
    "gw.yaml": "apiVersion: infra/v1\nkind: LLMProxy\nmetadata: {name: gw}\nspec:\n  client: auto\n  proxy: {api_base: 'env:GW_URL|http://a', api_key_env: GW_KEY}\n",
    "config.yaml": "require: {approval_for: [pay], forbid_tools: ['shell*'], max_cost_usd: 5}\nstacks: {main: {manifest: agent.yaml, overlays: [a.yaml]}}\n",
    "a.yaml": "",
    "hooks.py": "class Spy: ...\ndef weather(query): ...\n",
    ".gitattributes": "tools/* export-ignore\n",
}  # fmt: skip


def git(p, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], cwd=p.root, check=True, capture_output=True)


def commit(p):
    git(p, "init", "-q")
    git(p, "add", ".")
    git(p, "commit", "-qm", "base")


def edit(p, name, old, new):
    text = (p.root / name).read_text()
    assert old in text
    p.write(name, text.replace(old, new))


def changes(manifest="agent.yaml", overlays=("a.yaml",), **flags):
    return diff_manifest(Request(manifest, overlays, **flags), "HEAD")[0].changes


def widenings(**arguments):
    return {change.widens for change in changes(**arguments)} - {""}
