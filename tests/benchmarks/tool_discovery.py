"""How often `discover_tools` has the right tool among its first five.

usage: python tests/benchmarks/tool_discovery.py DATA.json

DATA.json is {"tools": {NAME: DESCRIPTION}, "queries": [[QUERY, NAME]]}.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.core.tools import ToolContext
from mas_runtime.tools.discovery import discovery_tool

AGENT = """\
apiVersion: mas/v1
kind: Agent
metadata: {name: bench}
spec:
  description: Finds tools.
  memory: {enabled: false, embedder: {type: %s}}
"""


async def score(data, embedder):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "agent.yaml").write_text(AGENT % embedder)
        plan = compile_manifest(Request(folder)).plan
    common = {"parameters": {"type": "object"}, "effect": "read", "timeout": 1, "aliases": []}
    hidden = [{"name": name, "description": text, **common} for name, text in data["tools"].items()]
    tool, context = discovery_tool(hidden, plan, plan.entry, os.environ, print), ToolContext("bench", "", None, {})
    hits = [name in (await tool.call({"query": query}, context))["reveals"] for query, name in data["queries"]]
    return sum(hits) / len(hits)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    data = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    print(f"{len(data['tools'])} tools, {len(data['queries'])} queries")
    for label, embedder in (("keywords alone", "none"), ("meaning and keywords", "local")):
        print(f"{label}: {asyncio.run(score(data, embedder)):.1%}")
