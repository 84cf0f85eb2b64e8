"""Editors' MCP files, schemas in files of their own, and `.env` files are taken as they come."""

import json
import sys

import pytest

from mas_runtime import ManifestError
from tests.support.in_process import ask
from tests.support.project import offered, texts
from tests.support.provider import call, say

SERVER = """
    import os, sys
    from mcp.server.mcpserver import MCPServer
    server = MCPServer("own")
    server.tool(name="where")(lambda: f"{os.getcwd()} {sys.argv[1]}")
    server.tool(name="other")(lambda: "")
    server.run()
"""


@pytest.mark.parametrize("file", ["app/.vscode/mcp.json", "app/.kiro/settings/mcp.json"])
def test_an_editors_server_starts_in_its_project_whatever_its_name(inside, p, file):
    p.write("app/server.py", SERVER)
    server = {"command": sys.executable, "args": ["server.py", "${workspaceFolder}"]}
    p.write(file, json.dumps({"servers": {"acme/own": server}}))
    p.write("config.yaml", "")
    p.agent(f'infra_refs: [{file}]\ntools: ["mcp:acme/own/where"]')
    ask(p, call("where", {}), say("ok"))
    assert offered(p.last) == ["where"] and texts(p.last, "tool")[0].split() == [str(p.root / "app")] * 2


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_an_output_schema_in_a_file_is_enforced(inside, p, start):
    p.write("city.json", start + json.dumps({"type": "object", "required": ["city"]}, indent="\t"))
    p.agent("output_schema: {ref: city.json}")
    assert ask(p, say("{}"), say('{"city": "Oslo"}')).output == {"city": "Oslo"}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("{ref: none.json}", r"agent.yaml:9.*none\.json"),
        ("{ref: city.json, type: object}", "agent.yaml:9.*has a `ref` and more"),
        ("{ref: city.json}", "city.json:2.*not a valid JSON Schema"),
    ],
)
def test_a_fault_in_such_a_schema_is_reported_at_its_line(inside, p, schema, message):
    p.write("city.json", '{\n"type": "town"}')
    p.agent(f"output_schema: {schema}")
    with pytest.raises(ManifestError, match=message):
        ask(p)


def test_a_variable_that_is_not_read_from_a_file_gets_a_warning(p):
    p.agent()
    p.write(".env", "MAS_CTL_MODEL=big\n")
    assert "MAS_CTL_MODEL has no effect in this file" in p.chat(say("ok")).stderr
