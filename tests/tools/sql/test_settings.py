"""The `sql` entry in `validate`, `explain`, `require`, `diff`, resume and replay."""

import sys

import pytest

from mas_runtime import SetupError, assert_replays
from tests.compiler.helpers import compiled, function, patch, refused
from tests.review.checkout import changes, commit, widenings
from tests.support.in_process import ask, resume
from tests.support.project import offered, texts
from tests.support.provider import call, say
from tests.tools.sql.parts import THREE_ROWS, run, sqlite, with_sql


@pytest.mark.parametrize("params, line, message", [
    ("write: true", 11, "sql needs a database"),
    ("path: opz.db", 12, "there is no file opz.db. Did you mean 'ops.db'?"),
    ("path: sqlite:///ops.db", 12, "the path of sql is a URL"),
    ("url: mysql://localhost/ops", 12, "must start with postgresql://"),
    ("path: ops.db\n      url: env:URL", 13, "not both"),
    ("path: ops.db\n      wirte: true", 13, "Did you mean 'write'?"),
    ("path: ops.db\n      readonly: true", 13, "unknown key 'readonly'"),
    ("path: ops.db\n      write: 'no'", 13, "must be true or false"),
    ("path: ops.db\n      max_rows: 0", 13, "must be at least 1"),
])  # fmt: skip
def test_a_bad_setting_fails_at_its_line(inside, params, line, message):
    sqlite(inside.root / "ops.db")
    inside.agent(f"tools:\n  - name: sql\n    params:\n      {params}")
    (problem,) = refused().splitlines()
    assert problem.startswith(f"agent.yaml:{line}:") and message in problem


def test_a_path_starts_from_the_file_that_names_it(inside):
    sqlite(inside.root / "prod/ops.db")
    inside.agent()
    overlay = patch(inside, "tools: [{name: sql, params: {path: ops.db}}]", "prod/db.yaml")
    assert [each.target for each in compiled(overlay).bindings if each.kind == "tool"] == [
        "the SQLite database prod/ops.db, read-only"
    ]
    ask(inside, call("sql", {"query": "select * from jars"}), say("ok"), overlays=[overlay])
    assert texts(inside.last, "tool") == [THREE_ROWS]


def test_a_path_from_a_variable_is_checked_when_the_agent_starts(inside, monkeypatch):
    with_sql(inside, path="env:OPS_DB", write=True)
    monkeypatch.setenv("OPS_DB", "ops.db")
    with pytest.raises(SetupError, match=r"agent.yaml:9:.* there is no SQLite file ops.db"):
        ask(inside)
    sqlite(inside.root / "ops.db")
    assert run(inside, "select * from jars") == [THREE_ROWS]


def test_postgres_without_its_extra_says_how_to_get_it(inside, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "mas_runtime.tools.sql.postgres", raising=False)
    with_sql(inside, url="postgresql://127.0.0.1/ops")
    with pytest.raises(SetupError, match=r'pip install "\.\[postgres\]"'):
        ask(inside)


def test_a_users_own_tool_named_sql_keeps_the_name(inside):
    function(inside, "sql")
    inside.agent("tool_registry: ['*']\ntools: [sql]")
    ask(inside, call("sql", {"text": "mine"}), say("ok"))
    assert texts(inside.last, "tool") == ["mine"] and "sql_schema" not in offered(inside.last)


def test_only_a_writable_database_needs_approval_for_writes(inside):
    sqlite(inside.root / "ops.db")
    inside.write("config.yaml", "require: {approval_for: ['effect:write']}")
    with_sql(inside, path="ops.db")
    assert not compiled().warnings
    with_sql(inside, path="ops.db", write=True)
    assert "could call 'sql'" in refused()
    with_sql(inside, "governance: {hitl_on_tool: ['effect:write']}", path="ops.db", write=True)
    waiting = ask(inside, call("sql_schema", {}), call("sql", {"query": "delete from jars"}), say("ok"), session="s")
    assert waiting.status == "suspended"
    resume(inside, "s", "approve")
    assert texts(inside.last, "tool")[-1] == "Done. Rows changed: 3."


@pytest.mark.parametrize("before, after, reasons", [
    ("path: ops.db", "path: ops.db, write: true", {"it can write to the database"}),
    ("path: ops.db, write: true", "path: ops.db", set()),
    ("path: ops.db", "path: other.db", {"another database"}),
    ("url: 'env:A_URL'", "url: 'env:B_URL'", {"another database"}),
    ("path: ops.db", "path: ops.db, max_rows: 999", {"a raised limit"}),
])  # fmt: skip
def test_diff(inside, before, after, reasons):
    for name in ("ops.db", "other.db"):
        sqlite(inside.root / name)
    inside.write(".gitignore", "*.db")
    inside.agent()
    patch(inside, f"tools: [{{name: sql, params: {{{before}}}}}]")
    commit(inside)
    patch(inside, f"tools: [{{name: sql, params: {{{after}}}}}]")
    assert widenings() == reasons and [each.source for each in changes()] == ["a.yaml:2"]


def test_a_replay_needs_no_database(inside):
    inside.env["OPS_DB"] = str(sqlite(inside.home / "ops.db"))
    with_sql(inside, path="env:OPS_DB")
    inside.chat(call("sql", {"query": "select * from jars"}), say("ok"), args=("--record", "recordings/a.jsonl"))
    assert b"quince" in (inside.root / "recordings/a.jsonl").read_bytes()
    assert_replays("recordings/a.jsonl")
