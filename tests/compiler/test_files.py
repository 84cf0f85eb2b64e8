"""`Files` makes every read of a compilation, and lists the files with their digests."""

import hashlib
import json
import subprocess
import sys

from tests.compiler.helpers import function, infra, patch, team, tool_manifest

# An audit hook sees every open(), whoever calls it. It cannot be removed, so this runs in a process of its own.
WATCH = """
import json, os, sys
from mas_runtime.compiler.files import Files
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request

def compile_team(files):
    compile_manifest(Request("mas.yaml", ["a.yaml"], "own"), files)

compile_team(Files())  # Imports and the runtime's own schemas are loaded once, and are no part of a compilation.
opened, files = [], Files()
sys.addaudithook(lambda event, args: opened.append(os.fspath(args[0])) if event == "open" else None)
compile_team(files)
print(json.dumps([opened, {str(path): digest for path, digest in files.digests().items()}]))
"""
LEAD = """
    tools: [note, lookup, calculator]
    tool_registry: ['extra*']
    skills: [polite]
    context_providers: [{ref: 'code.py:facts', params: {limit: 1}}]
    infra_refs: [infra.yaml]
"""


def test_no_read_passes_files_by(p):
    function(p, "note")
    function(p, "extra_one")
    infra(p, "LLMProxy", "{models: {defaults: {llm: 'env:MODEL|gpt-4o'}}}")
    p.agent(LEAD, path="lead.yaml")
    team(p, members=["lead"])
    patch(p, "context: {style: {ref: role.md}}")
    written = {
        "role.md": "Help.",
        "skills/polite/SKILL.md": "Be polite.",
        "prompts/react-own.md": "Think.",
        "flavours/own.yaml": "spec: {}",
        "tools/extra_helper.py": "LIMIT = 1\n",
        "code.py": "def facts(query, limit): ...\ndef lookup(): ...\n",
        "config.yaml": "require: {forbid_tools: ['effect:idempotent']}",
        ".env": "MODEL=gpt-4o\n",
    }
    for name, text in written.items():
        p.write(name, text)
    tool_manifest(p, "lookup", "{module_path: ../code.py, function: lookup}", "effect: read")
    done = subprocess.run([sys.executable, "-c", WATCH], cwd=p.root, env=p.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    opened, digests = json.loads(done.stdout)
    assert set(opened) == set(digests)
    for name in (*written, "mas.yaml", "lead.yaml", "a.yaml", "infra.yaml", "tools/note.py", "tools/lookup.tool.yaml"):
        assert digests[str(p.root / name)] == hashlib.sha256((p.root / name).read_bytes()).hexdigest()
