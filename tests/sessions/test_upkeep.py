"""What a store meets over weeks: expiry, its index, and the cache of sessions."""

import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from mas_runtime import SetupError
from mas_runtime.runtime.session_writer import CachedSession, Sessions
from mas_runtime.sessions.file_store import FileStore
from mas_runtime.sessions.store import open_store
from tests.server.served import ASKS_FIRST
from tests.sessions.test_store import ended, names, started, store_turn
from tests.support.in_process import ask
from tests.support.postgres import execute
from tests.support.project import REPOSITORY
from tests.support.provider import call, say


@pytest.fixture(params=["file", "postgres"])
def age(request, inside):
    """Makes every session so many days old."""
    if request.param == "postgres":
        inside.write(".env", f"MAS_DATABASE_URL={(url := request.getfixturevalue('database_url'))}")
        return lambda days: execute(url, f"UPDATE mas_sessions SET updated = {time.time() - days * 86400}")
    return lambda days: [os.utime(path, (time.time() - days * 86400,) * 2) for path in inside.home.rglob("*")]


def test_keep_days_expires_this_agents_sessions_unless_they_wait_or_are_in_use(inside, age):
    inside.with_note(ASKS_FIRST)
    inside.agent(name="other", path="other.yaml")
    inside.write("flavours/brief.yaml", "spec: {sessions: {keep_days: 7}}")
    ask(inside, say("ok"))
    ask(inside, say("ok"), session="named")
    ask(inside, say("ok"), session="open")
    ask(inside, call("note", {"text": "a"}), session="waits")
    others = {ask(inside, say("ok"), session=name, manifest="other.yaml").session for name in (None, "theirs")}
    age(8)
    ask(inside, say("ok"), session="young")
    store = open_store(inside.root)
    with closing(store.open("open")):
        ask(inside, say("ok"), session="new", flavour="brief")
    assert set(names(store)) == {"open", "waits", "young", "new", *others}


def test_a_generated_session_is_kept_as_long_as_its_flavour_said_and_then_stays_gone(inside, age):
    inside.agent()
    inside.write("flavours/long.yaml", "spec: {sessions: {keep_days: 90}}")
    kept, gone = (ask(inside, say("ok"), flavour="long").session, ask(inside, say("ok")).session)
    age(31)
    inside.chat(say("ok"), args=("--session", "new"))
    assert set(names(open_store(inside.root))) == {kept, "new"}
    with pytest.raises(SetupError, match="has expired or was removed"):
        ask(inside, session=gone)
    assert ask(inside, say("still here"), session=kept).answer == "still here"


def test_a_period_under_an_hour_is_not_rounded_up(inside, age):
    inside.agent()
    inside.write("flavours/brief.yaml", "spec: {sessions: {keep_days: 0.01}}")
    ask(inside, say("ok"), session="old", flavour="brief")
    age(0.02)
    inside.chat(say("ok"), args=("--session", "new", "--flavour", "brief"))
    assert names(open_store(inside.root)) == ["new"]


def test_the_index_follows_the_journals(tmp_path):
    store = FileStore(tmp_path)
    store_turn(store, "a", started("marzipan"), ended())
    store_turn(store, "b", started(), ended())
    assert sorted(names(store)) == ["a", "b"]
    shutil.copy(REPOSITORY / "tests/samples/journal-1.jsonl", tmp_path / "old.jsonl")
    (tmp_path / "b.jsonl").unlink()
    (tmp_path / "junk.jsonl").write_text("not a journal\n")
    expected = {"a": "ok", "old": "suspended", "junk": "damaged"}
    for change in (lambda path: None, os.unlink, lambda path: path.write_bytes(b"torn" * 2000)):
        change(tmp_path / "index.db")
        assert {each.name: each.status for each in FileStore(tmp_path).page({}).sessions} == expected
    store.delete("a")
    assert b"marzipan" not in (tmp_path / "index.db").read_bytes()
    assert (tmp_path / "index.db").stat().st_mode & 0o777 == 0o600


def test_an_index_of_version_1_is_used_and_a_newer_one_is_refused(inside):
    inside.agent()
    store = open_store(inside.root)
    store.folder.mkdir(parents=True)
    os.utime(shutil.copy(REPOSITORY / "tests/samples/journal-1.jsonl", store.path_of("old")), (1798600000,) * 2)
    with closing(sqlite3.connect(store.folder / "index.db", isolation_level=None)) as index:
        index.executescript((REPOSITORY / "tests/samples/session-index-1.sql").read_text("utf-8"))
        assert names(store, status="suspended") == ["old"]
        index.execute("UPDATE mas_schemas SET version = 99")
    with pytest.raises(SetupError, match="version 99 of the index tables"):
        store.page({})
    assert "suspended" in inside.run("sessions", "list").stdout


def test_a_question_does_not_open_the_index(inside):
    inside.agent()
    ask(inside, say("ok"))
    assert not list(inside.home.rglob("*.db"))


def test_the_cache_of_sessions_is_limited_in_bytes(tmp_path):
    sessions = Sessions(FileStore(tmp_path))
    for name, megabytes in {"a": 15, "b": 15, "c": 15, "huge": 40}.items():
        sessions.remember(name, CachedSession(size=megabytes * 2**20))
    assert list(sessions.cache) == ["b", "c"]
