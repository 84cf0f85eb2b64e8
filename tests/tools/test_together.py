"""Files, commands, a database, an API, documents and questions in one agent."""

import contextlib
import importlib.util
import os
import sqlite3

import pytest

from tests.compiler.helpers import function, team
from tests.support.in_process import ask
from tests.support.programs import need
from tests.support.project import texts
from tests.support.provider import call, calls, say, tool_call
from tests.support.web import Site, data
from tests.tools.files.workshop import SECRET, opened
from tests.tools.openapi.parts import document, with_api

KNOWLEDGE = "memory: {enabled: false, embedder: {type: none}}\nknowledge: [{name: manuals, paths: [%s]}]\n"
SHELL = "{name: shell, params: {write: true}}"


@pytest.fixture(autouse=True)
def _data(inside):
    need("bwrap")
    inside.write("docs/kettle.md", "# Warranty\nTwo years.")
    inside.write("../home/private/diary.md", f"# Warranty\n{SECRET}")
    for path, value in (("shop.db", "kettle"), ("../home/private.db", SECRET)):
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript(f"create table items (name); insert into items values ('{value}')")


def test_a_member_uses_every_kind_across_a_question_and_an_approval(inside):
    inside.write("repo/app.py", "TAX = 12\n")
    inside.agent(name="lead", path="lead.yaml")
    team(inside, "workflow: {entry: lead, nodes: [{id: lead, delegates_to: [clerk]}, {id: clerk}]}")
    document(inside)
    spec = (KNOWLEDGE % "docs") + (
        "tools: [{name: files, params: {root: repo, write: true}}, {name: shell, params: {root: repo, write: true}}]\n"
        "tool_registry: [{name: sql, params: {path: shop.db}}, 'openapi:ops', ask_user]\n"
        "governance: {hitl_on_tool: [edit_file]}"
    )
    everything = calls(
        tool_call("shell", {"command": "echo once >> log"}),
        tool_call("sql", {"query": "select * from items"}),
        tool_call("get_service", {"service": "web"}),
        tool_call("search_knowledge", {"query": "warranty"}),
        tool_call("ask_user", {"question": "Which rate?", "options": ["low", "high"]}),
        tool_call("edit_file", {"path": "app.py", "old": "12", "new": "7"}),
    )
    with Site({"/services/web": data("green")}) as site:
        with_api(inside, site.url, spec)
        os.rename("agent.yaml", "clerk.yaml")
        delegation = call("delegate_to_clerk", {"task": "Go."})
        assert ask(inside, delegation, everything, manifest="mas.yaml", session="s").status == "suspended"
        inside.run("resume", "s", "--answer", "1", code=5)
        inside.llm.script += [say("Done [1]."), say("It is done [1].")]
        assert "docs/kettle.md: Warranty" in inside.run("resume", "s", "--approve").both
    results = texts(inside.llm.requests[-2], "tool")
    for result, expected in zip(results, ["code: 0", "kettle", "green", "Two years", "low", "Edited"], strict=True):
        assert expected in result
    assert (inside.lines("repo/log"), inside.lines("repo/app.py"), len(site.requests)) == (["once"], ["TAX = 7"], 1)


@pytest.mark.parametrize("database, documents", [("shop.db", "docs"), ("env:DB", "."), ("db-link", "docs-link")])
def test_a_command_cannot_point_the_database_or_the_documents_elsewhere(inside, monkeypatch, database, documents):
    monkeypatch.setenv("DB", "shop.db")
    os.symlink("shop.db", "db-link")
    os.symlink("docs", "docs-link")
    inside.write(".env", f"# warranty {SECRET}")
    inside.agent(KNOWLEDGE % documents + f"tools: [{SHELL}, {{name: sql, params: {{path: '{database}'}}}}]")
    swaps = [f"mv {name} old-{name}; ln -s ../home/private.db {name}" for name in ("db-link", "shop.db")]
    swaps += [f"mv {name} old-{name}; ln -sT ../home/private {name}" for name in ("docs-link", "docs")]
    opened()("shell", command="; ".join([*swaps, "ln -s .env notes.md"]))
    use = opened()
    assert "kettle" in use("sql", query="select * from items")
    assert "Two years" in (found := use("search_knowledge", query="warranty")) and SECRET not in found


def test_a_command_can_still_change_the_database_and_the_documents(inside):
    inside.agent(KNOWLEDGE % "docs" + f"tools: [{SHELL}, {{name: sql, params: {{path: shop.db}}}}]")
    script = "import sqlite3; sqlite3.connect('shop.db').executescript('update items set name = 17')"
    opened()("shell", command=f'python -c "{script}"; echo Open at nine. > docs/hours.txt')
    use = opened()
    assert "17" in use("sql", query="select * from items") and "nine" in use("search_knowledge", query="open")


@pytest.mark.parametrize("tool", ["files", "shell"])
def test_what_a_python_tool_imports_later_is_not_rewritten(inside, tool):
    inside.write("tools/rate.py", 'def rate() -> int:\n    """The rate."""\n    from shop import taxes\n')
    inside.write("shop/taxes.py", "from . import tables\nimport rounding")
    for name in ("shop/tables.py", "rounding.py", "shop/other.py"):
        inside.write(name, "")
    inside.agent(f"tools: [rate, {{name: {tool}, params: {{write: true}}}}]")
    use = opened()
    kept = ["shop/taxes.py", "shop/tables.py", "rounding.py", "rounding/__init__.py", "shop/__init__.py"]
    for path in (*kept, importlib.util.cache_from_source("rounding.py"), "shop/other.py"):
        if tool == "files":
            use("write_file", path=path, content="changed")
        else:
            use("shell", command=f"mkdir -p $(dirname {path}); echo changed > {path}")
        assert (inside.lines(path) == ["changed"]) == (path == "shop/other.py"), path
    assert "agent.yaml:9:" in use.warnings[0] and "could run with your rights" in use.warnings[0]


def test_a_root_apart_from_the_python_tools_gets_no_warning(inside):
    function(inside, "rate")
    inside.agent("tools: [rate, ask_user, {name: files, params: {root: docs, write: true}}]")
    assert not opened().warnings
