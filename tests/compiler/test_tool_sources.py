"""The contract that every kind of ToolSource keeps. A new kind needs a line in CASES."""

import json
import typing

import pytest

from mas_runtime.spec.file_tools import FileTools, ShellTool
from mas_runtime.spec.openapi_tools import ApiOperation
from mas_runtime.spec.plan import Plan, StoredToolSource
from mas_runtime.spec.sql_tools import SqlTools
from mas_runtime.spec.tool_sources import MemoryTools, PythonTool, ServerTools, implementation_of
from tests.compiler.helpers import compiled, function, patch, refused
from tests.review.checkout import commit, widenings
from tests.support.in_process import ask
from tests.support.project import offered
from tests.support.provider import say
from tests.tools.mcp.scripted import scripted
from tests.tools.openapi.parts import document, with_api
from tests.tools.sql.parts import sqlite

# The entry under `tools`, the tools that it gives, and what `explain` says that it is bound to.
CASES = {
    PythonTool: ("note", ["note"], "tools/note.py:note"),
    ServerTools: ("mcp:shop", ["find", "order"], "the MCP server shop"),
    FileTools: ("files", ["list_files", "read_file", "search_files"], "the files in ., read-only"),
    ShellTool: ("shell", ["shell"], "any command in ., read-only, with no network"),
    MemoryTools: ("memory-search", ["memory_search", "memory_get", "memory_store"], "the agent's memory"),
    SqlTools: ("sql", ["sql_schema", "sql"], "the SQLite database ops.db, writable", {"path": "ops.db", "write": True}),
    ApiOperation: ("openapi:ops/delete_service", ["delete_service"], "DELETE /services/{service} of the API ops"),
}


class Case(typing.NamedTuple):
    kind: type
    entry: str
    names: list[str]
    target: str
    params: dict | None = None

    def written(self, **options):
        """The value of `tools`."""
        return json.dumps(
            [{"name": self.entry, "params": self.params, **options} if self.params or options else self.entry]
        )


@pytest.fixture(params=CASES, ids=lambda kind: kind.__name__)
def case(request, inside):
    case = Case(request.param, *CASES[request.param])
    function(inside, "note")
    shop = scripted(inside, "shop", "find", "order") | {"tools": ["find", "order"]}
    inside.write("servers.json", json.dumps({"mcpServers": {"shop": shop}}))
    sqlite(inside.root / "ops.db")
    document(inside)
    with_api(inside, "https://ops.example")
    inside.agent("infra_refs: [servers.json, infra.yaml]\nmemory: {embedder: {type: none}}")
    patch(inside, f"tools: {case.written()}")
    return case


def source_in(plan):
    (source,) = plan.agents[plan.entry].tool_sources
    return source


def test_every_kind_has_a_case():
    assert set(CASES) == {*typing.get_args(StoredToolSource), MemoryTools}


def test_an_entry_binds_and_says_where_it_was_written(case):
    result = compiled("a.yaml")
    source = source_in(result.plan)
    assert (type(source), source.listed_name) == (case.kind, case.entry)
    assert result.plan.origin(result.plan.entry, source.origin).short == "a.yaml:2"
    assert [each.target for each in result.bindings if each.kind == "tool"] == [case.target]


def test_the_listed_tools_are_those_that_the_model_is_offered(case, inside):
    ask(inside, say("ok"), overlays=["a.yaml"])
    listed = [tool.names[0] for tool in source_in(compiled("a.yaml").plan).list_tools()]
    assert listed == offered(inside.last) == case.names


def test_a_source_survives_a_stored_plan(case):
    plan = compiled("a.yaml").plan
    stored = Plan.from_json(json.loads(plan.as_text))
    assert (source_in(stored), stored.digest) == (source_in(plan), plan.digest)
    assert implementation_of([source_in(stored)], case.names[0]) in (
        source_in(plan).identity(),
        [source_in(plan).identity()],
    )


def test_require_and_the_flavour_can_refuse_it(case, inside):
    inside.write("strict.yaml", "spec: {tools: {allowed: [other]}}")
    assert "does not allow the tool" in refused("a.yaml", flavour="strict.yaml")
    inside.write("strict.yaml", f"spec: {{tools: {{allowed: ['{case.entry}']}}}}")
    assert not compiled("a.yaml", flavour="strict.yaml").warnings
    inside.write("config.yaml", f"require: {{forbid_tools: [{case.names[-1]}]}}")
    assert f"may not have the tool '{case.names[-1]}'" in refused("a.yaml")


def test_the_effect_in_an_entry_is_the_one_that_require_judges(case, inside):
    inside.write("config.yaml", "require: {forbid_tools: ['effect:write', 'effect:idempotent']}")
    if case.kind in (FileTools, ShellTool):  # Without `write` they only read.
        patch(inside, f"tools: [{{name: '{case.entry}', effect: write}}]")
    assert "require.forbid_tools" in refused("a.yaml")
    patch(inside, f"tools: {case.written(effect='read')}")
    assert source_in(compiled("a.yaml").plan).options.effect == "read"


def test_diff_marks_gaining_it_and_not_losing_it(case, inside):
    patch(inside, "tools: []")
    commit(inside)
    patch(inside, f"tools: {case.written()}")
    assert "a new tool" in widenings()
    commit(inside)
    patch(inside, "tools: []")
    assert not widenings()
