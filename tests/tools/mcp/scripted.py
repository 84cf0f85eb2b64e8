"""Scripted servers in a project, and an agent's tools from them."""

import asyncio
import contextlib
import fcntl
import json
import sys
from pathlib import Path

from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.tools import ToolContext
from mas_runtime.tools.mcp import ToolServers

SERVER = Path(__file__).with_name("scripted_server.py")
INFRA = ("--infra-ref", "mcp.json")


def listed(name, **more):
    return {"name": name, "description": "A tool.", "inputSchema": {"type": "object", "properties": {}}, **more}


def scripted(p, name, *tools, **script):
    """The entry for an mcpServers file."""
    first = {"tools": [listed(tool) if isinstance(tool, str) else tool for tool in tools]}
    p.write(f"{name}.json", json.dumps({"pages": {"first": first}, **script}))
    return {"command": sys.executable, "args": ["-S", str(SERVER), str(p.root / f"{name}.json")]}


def with_servers(p, spec=None, **servers):
    p.write("mcp.json", json.dumps({"mcpServers": servers}))
    p.agent(spec or f"tools: {json.dumps([f'mcp:{name}' for name in servers])}")


def with_registry(p, spec=None, **servers):
    with_servers(p, spec, **servers)
    entries = [{"id": name, "protocol": "mcp", **server} for name, server in servers.items()]
    head = {"apiVersion": "infra/v1", "kind": "ToolServerRegistry", "metadata": {"name": "servers"}}
    p.write("mcp.json", json.dumps({**head, "spec": {"tool_servers": entries}}))


def heard(p, name, method=None):
    whole = (p.root / f"{name}.log").read_text().split("\n")[:-1] if (p.root / f"{name}.log").exists() else []
    return [message for message in map(json.loads, whole) if method in (None, message.get("method"))]


def stopped(p, name):
    with (p.root / f"{name}.json").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.02)


class Bound:
    """The tools of agent.yaml."""

    def __init__(self):
        plan = compile_manifest(Request("agent.yaml", infra_refs=["mcp.json"])).plan
        variables, self.warnings = variables_for(plan), []
        self.wanted = plan.agents[plan.entry].tools
        self.servers = ToolServers(plan, variables.env, variables.secrets, self.warnings.append)

    async def start(self, taken=()):
        self.tools = {tool.spec["name"]: tool for tool, _ in await self.servers.tools(self.wanted, taken)}
        self.specs = {name: tool.spec for name, tool in self.tools.items()}

    async def call(self, name, /, **arguments):
        result = await asyncio.wait_for(self.tools[name].call(arguments, ToolContext("clerk", "s", None, {})), 30)
        return result["status"], result["content"]


@contextlib.asynccontextmanager
async def bound(taken=()):
    agent = Bound()
    try:
        await agent.start(taken)
        yield agent
    finally:
        await agent.servers.aclose()
