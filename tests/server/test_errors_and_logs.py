"""Error replies name no files of the server, and a burst of equal log lines is collapsed."""

import json
import logging

import pytest

from mas_runtime.server import logs
from mas_runtime.server.errors import without_paths
from tests.server.test_a2a_users import message, rpc
from tests.server.test_sign_in import mcp_call
from tests.support.project import wait_for
from tests.support.provider import say


def test_the_path_of_a_damaged_session_is_only_in_the_log(shared):
    p, server = shared
    p.llm.script += [say("ok")]
    server.ask(session="torn")
    [journal] = p.home.rglob("torn.jsonl")
    header, _, rest = journal.read_text().partition("\n")
    journal.write_text(f"{header}\nnot JSON\n{rest}")
    try:
        replies = (
            server.http("/v1/sessions/torn"),
            server.ask(session="torn"),
            server.http("/a2a/tasks", {"query": "hi", "contextId": "torn"}),
        )
        over_a2a = rpc(server, "SendMessage", message("approve", taskId="lost", contextId="torn"))
        over_mcp = server.http("/mcp", mcp_call(query="hi", session="torn")).text
    finally:
        journal.unlink()
    assert over_a2a["error"]["message"].startswith("[path]:2") and "[path]:2" in over_mcp
    for reply in replies:
        assert "[path]" in reply.error["message"] and "/" not in reply.error["message"]
        assert any(
            "torn.jsonl" in each.get("error", "")
            for each in server.logged()
            if each.get("request_id") == reply.json["request_id"]
        )


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("cannot write in /var/lib/mas, so set X.", "cannot write in [path], so set X."),
        ("No such file: '/usr/My Agents/a.txt'", "No such file: '[path]'"),
        ("it is in /etc/mas. See /v1/models.", "it is in [path]. See /v1/models."),
        ("../state/a%20b.jsonl:3: damaged", "[path]:3: damaged"),
        ("x=/usr/a y=b/c.db", "x=[path] y=[path]"),
        ("tools/note.py:7: ImportError (~/x/y)", "[path]:7: ImportError ([path])"),
        ("https://example.com/var/spec.json refused turn1/2.1 for openai/gpt-4o: send application/json", None),
    ],
)
def test_paths_are_told_from_routes_and_names(text, shown):
    assert without_paths(text) == (shown or text)


def test_a_burst_of_equal_lines_is_counted(capsys, monkeypatch):
    monkeypatch.setattr(logs, "_BURST_S", 1)
    log, lines = logs.JsonLog(), []
    for _ in range(500):
        log.handle(logging.makeLogRecord({"name": "asyncio", "levelname": "ERROR"}))
        log.warn("again")
    log.warn("once")
    wait_for(lambda: lines.extend(map(json.loads, capsys.readouterr().err.splitlines())) or len(lines) >= 5)
    counted = [(each.get("message"), each.get("repeated")) for each in lines]
    assert counted == [(None, None), ("again", None), ("once", None), (None, 499), ("again", 499)]
    log.warn("again")
    assert "again" in capsys.readouterr().err
