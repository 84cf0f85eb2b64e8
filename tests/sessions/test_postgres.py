"""Sessions in a real Postgres: replicas, outages, lost leases, and the move from files."""

import asyncio
import contextlib
import json
import sqlite3
import threading
from contextlib import closing

import pytest

from mas_runtime import SetupError
from mas_runtime.core.errors import SessionBusyError
from mas_runtime.sessions.file_store import FileStore
from mas_runtime.sessions.postgres_store import PostgresStore
from mas_runtime.sessions.retention import Retention
from tests.server.served import ASKS_FIRST, Served, finish
from tests.sessions.test_store import add, create, event, lines, names, started
from tests.support.in_process import ask, resume
from tests.support.postgres import execute
from tests.support.project import REPOSITORY, free_port, texts, wait_for
from tests.support.provider import call, say


@pytest.fixture
def stores(database_url):
    """Two stores with connections of their own, as two processes would have."""
    with closing(PostgresStore(database_url)) as first, closing(PostgresStore(database_url)) as second:
        yield first, second


@contextlib.contextmanager
def outage(url, only_for=None):
    """Drops the database's connections, or those of the role `only_for`, and refuses new ones."""
    server, _, name = url.partition("?")[0].rpartition("/")
    switch = f"ALTER ROLE {only_for} {{1}}" if only_for else f"ALTER DATABASE {name} ALLOW_CONNECTIONS {{0}}"
    whose = f"usename = '{only_for}'" if only_for else f"datname = '{name}'"
    execute(f"{server}/postgres", switch.format("false", "NOLOGIN"))
    execute(f"{server}/postgres", f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {whose}")
    try:
        yield
    finally:
        execute(f"{server}/postgres", switch.format("true", "LOGIN"))


def test_replicas_share_sessions_and_no_disk(p, database_url):
    p.with_note(ASKS_FIRST)
    p.write(".env", f"MAS_DATABASE_URL={database_url}")
    first = Served(p)
    p.env["XDG_STATE_HOME"] = str(p.home / "elsewhere")
    second = Served(p)
    p.llm.script += [call("note", {"text": "a"}), say("ok"), say("never heard", delay=60)]
    waiting = first.ask("nul \0 and 雪", session="s").json
    answer = {"approval_id": waiting["approval_id"], "decision": "approve"}
    assert second.http("/v1/sessions/s/approval", answer).json["answer"] == "ok"
    with closing(first.send("/v1/ask", {"query": "more", "session": "s"})), closing(PostgresStore(database_url)) as db:
        wait_for(lambda: len(p.llm.requests) == 3 and names(db, status="running"))
        assert second.ask(session="s").error["code"] == "session_busy"
        p.kill(first.child)
        wait_for(lambda: names(db, status="unfinished") == ["s"])
    p.llm.script.append(say("again"))
    assert p.run("resume", "s").stdout == "again\n"
    assert p.lines() == ["a"] and texts(p.last, "user") == ["nul \0 and 雪", "more"]
    assert json.loads(p.run("sessions", "list", "--json").stdout)["turns"] == 2
    assert not list(p.home.rglob("sessions"))


def test_while_the_database_is_down_requests_get_503_and_no_write_runs(p, database_url):
    p.with_note()
    p.env["MAS_DATABASE_URL"] = database_url
    server, is_down = Served(p), threading.Event()
    p.llm.policy = lambda request: say("ok") if texts(request, "tool") else is_down.wait(30) and call("note", {"text": "a"})  # fmt: skip
    under_way = server.send("/v1/ask", {"query": "go", "session": "s"})
    wait_for(lambda: p.llm.requests)
    with outage(database_url):
        is_down.set()
        assert server.http("/v1/health").status == 200
        replies = [server.ask(), server.ask(session="t"), server.http("/v1/sessions/s"), finish(under_way)]
        assert [(each.status, each.error["code"]) for each in replies] == [(503, "store_unavailable")] * 4
        assert p.lines() == [] and len(p.llm.requests) == 1 and "127.0.0.1" not in replies[0].text
    wait_for(lambda: server.http("/v1/usage").json["usage"])  # With no later call to take it along.
    # The model's reply was kept, and the write that never ran is not in doubt.
    assert server.http("/v1/sessions/s/resume", {}).json["answer"] == "ok"
    assert p.lines() == ["a"] and len(p.llm.requests) == 2


def test_a_lease_outlasts_a_short_outage(stores, database_url):
    first, second = stores
    create(first, "s")
    with closing(first.open("s")) as lease:
        add(lease, started())
        with outage(database_url):
            lease.append(lines(2))
        asyncio.run(lease.flush())
        assert len(second.read("s").sealed) == 2 and names(second, status="running") == ["s"]
        with pytest.raises(SessionBusyError):
            second.open("s")


@pytest.mark.parametrize("meanwhile", ["written", "held", "deleted"])
def test_a_writer_that_has_lost_its_lease_appends_nothing(stores, database_url, meanwhile):
    other, role = stores[0], f"cut_off_{meanwhile}"
    execute(database_url, f"CREATE ROLE {role} SUPERUSER LOGIN")
    create(other, "s", 1)
    with contextlib.ExitStack() as stack:
        cut_off = stack.enter_context(closing(PostgresStore(database_url.replace("//mas@", f"//{role}@"))))
        lease = stack.enter_context(closing(cut_off.open("s")))
        with outage(database_url, only_for=role):
            lease.append(lines(7, 8))
            if meanwhile == "deleted":
                other.delete("s")
            else:
                successor = stack.enter_context(closing(other.open("s")))
                add(successor, event(2))
                if meanwhile == "written":
                    successor.close()
        with pytest.raises(SessionBusyError, match="another process took"):
            asyncio.run(lease.flush())
        with pytest.raises(SessionBusyError):
            lease.append(lines(9))
    stored = other.read("s")
    assert stored is None if meanwhile == "deleted" else [each["seq"] for each in stored.sealed] == [1, 2]
    assert not other.is_held("s")


def test_each_schema_is_a_workspace(stores, shared_database):
    execute(shared_database, "CREATE SCHEMA shop")
    with (
        closing(PostgresStore(f"{shared_database}?options=-csearch_path%3Dshop")) as shop,
        closing(stores[0].open("s")),
    ):
        create(shop, "s", 1)
        assert (names(shop), names(stores[0]), shop.is_held("s")) == (["s"], [], False)


def test_the_tables_of_version_1_open_and_a_newer_version_is_refused(inside, database_url):
    inside.with_note()
    inside.write(".env", f"MAS_DATABASE_URL={database_url}")
    sample = (REPOSITORY / "tests/samples/postgres-sessions-1.sql").read_text("utf-8")
    execute(database_url, sample.replace("/project", str(inside.root)))
    inside.llm.script.append(say("done"))
    assert resume(inside, "s", "approve").answer == "done" and inside.lines() == ["a"]
    execute(database_url, "UPDATE mas_schemas SET version = 99")
    assert "version 99 of the sessions tables" in inside.chat(code=1).stderr


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://mas:Zq7wordXk2@127.0.0.1:{port}/db",
        "postgresql://mas@127.0.0.1:{port}/db?password=Zq7wordXk2",
        "postgresql://mas:Zq7@wordXk2@127.0.0.1:{port}/db",
        "postgresql://mas:Zq7/wordXk2@127.0.0.1:{port}/db",
        "postgresql://mas:Zq7%wordXk2@127.0.0.1:{port}/db",
        "mysql://mas:Zq7wordXk2@127.0.0.1:{port}/db",
    ],
)
def test_no_error_shows_the_password(inside, url):
    inside.agent()
    inside.write(".env", f"MAS_DATABASE_URL={url.format(port=free_port())}")
    with pytest.raises(Exception, match="MAS_DATABASE_URL") as raised:
        ask(inside)
    assert "Zq7" not in str(raised.value) and "Xk2" not in str(raised.value) and not inside.llm.requests


def test_the_password_is_not_stored(inside, database_url):
    inside.agent()
    inside.write(".env", f"MAS_DATABASE_URL={database_url.replace('//mas@', '//mas:Zq7wordXk2@')}")
    assert ask(inside, say("It is Zq7wordXk2."), query="Is it Zq7wordXk2?").answer == "It is [redacted]."
    stored = str(execute(database_url, "SELECT line FROM mas_events UNION SELECT summary FROM mas_sessions"))
    assert "Is it" in stored and "Zq7" not in stored


def test_migrate_copies_what_is_missing_and_overwrites_nothing(inside, database_url, stores):
    inside.with_note(ASKS_FIRST)
    ask(inside, call("note", {"text": "a"}), session="waits")
    ask(inside, say("one"), session="grows")
    files, database = FileStore.for_workspace(inside.root), stores[0]
    assert "MAS_DATABASE_URL is not set" in inside.run("sessions", "migrate", code=1).stderr
    inside.env["MAS_DATABASE_URL"] = database_url
    assert "`mas-ctl sessions migrate` copies" in inside.run("resume", "waits", code=1).stderr
    with closing(sqlite3.connect(files.folder / "store.db")) as records:
        records.executescript((REPOSITORY / "tests/samples/server-tables-1.sql").read_text("utf-8"))
    assert "Copied 2 sessions" in inside.run("sessions", "migrate").stderr
    assert database.page({}) == files.page({})
    ask(inside, say("two"), session="grows")
    ask(inside, say("mine"), session="clash")
    create(database, "clash", 1)
    said = inside.run("sessions", "migrate", code=1).stderr
    assert "Copied 1 sessions" in said and "another session 'clash'" in said
    for table in ("mas_background_turns", "mas_request_keys", "mas_webhooks"):
        assert len(execute(database_url, f"TABLE {table}")) == 1
    assert database.read("grows").sealed == files.read("grows").sealed and database.read("clash").sealed == [event(1)]
    inside.write(".env", f"MAS_DATABASE_URL={database_url}")
    inside.llm.script.append(say("done"))
    assert resume(inside, "waits", "approve").answer == "done" and inside.lines() == ["a"]
    assert names(files, status="suspended") == ["waits"] and names(database, status="suspended") == []


def test_a_database_that_cannot_hold_all_text_is_refused(shared_database):
    execute(shared_database, "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(SetupError, match="must be a UTF8 database"):
        PostgresStore(shared_database.rpartition("/")[0] + "/latin").read("s")


def test_past_5000_generated_sessions_the_oldest_that_have_ended_go(stores, database_url):
    store = stores[0]
    create(store, "model", named=False)
    execute(
        database_url,
        "INSERT INTO mas_sessions SELECT n, 0, updated - n, agent, user_id, "
        "CASE n WHEN 5001 THEN 'suspended' WHEN 5002 THEN 'unfinished' ELSE 'ok' END, approval_id, keep_days, "
        "replace(summary, 'model', n::text), lease, version FROM mas_sessions, generate_series(1, 5450) AS n",
    )
    store.prune(Retention())
    assert {info.name for info in store.list()} == {"model", *map(str, [*range(1, 5000), 5001, 5002])}
