"""The contract of `SessionStore`. To test another store, add it to the `store` fixture."""

import asyncio
import json
import time
from contextlib import closing

import pytest

from mas_runtime import SetupError
from mas_runtime.core.errors import SessionBusyError
from mas_runtime.sessions.database import Schema
from mas_runtime.sessions.file_store import FileStore
from mas_runtime.sessions.postgres_store import PostgresStore


@pytest.fixture(params=["file", "postgres"])
def store(request, tmp_path):
    if request.param == "file":
        yield FileStore(tmp_path / "sessions")
    else:
        with closing(PostgresStore(request.getfixturevalue("database_url"))) as opened:
            yield opened


def event(seq):
    return {"event": "warning", "seq": seq, "timestamp": "2026-01-01T00:00:00.000Z", "agent": "a", "message": "né"}


def lines(*seqs):
    return "".join(json.dumps(event(seq)) + "\n" for seq in seqs).encode()


def create(store, name, *seqs, named=True):
    with closing(store.open(name)) as lease:
        lease.create({"session": name, "named": named, "seal": "x", "workspace": "/w", "folder": "/w/f"})
        lease.append(lines(*seqs))


def test_a_session_exists_only_once_it_is_created(store):
    assert store.read("s") is None
    with closing(store.open("s")) as lease:
        assert lease.read() is None
    assert (store.read("s"), list(store.list())) == (None, [])


def test_a_later_lease_finds_the_events_and_adds_to_them(store):
    create(store, "s", 1, 2)
    with closing(store.open("s")) as lease:
        assert (lease.read().header["seal"], lease.read().sealed) == ("x", [event(1), event(2)])
        lease.append(lines(3))
    assert (store.read("s").name, store.read("s").sealed) == ("s", [event(1), event(2), event(3)])


@pytest.mark.parametrize("durable", [False, True])
def test_flushed_events_can_be_read_while_the_lease_is_held(store, durable):
    create(store, "s", 1)
    with closing(store.open("s")) as lease:
        lease.append(lines(2))
        asyncio.run(lease.flush(durable=durable))
        assert store.read("s").sealed == [event(1), event(2)]


def test_reading_after_a_seq_gives_only_later_events(store):
    create(store, "s", 1, 2, 3)
    assert [store.read("s", after).sealed for after in (1, 3)] == [[event(2), event(3)], []]


def test_a_lease_is_exclusive_and_covers_one_session(store):
    create(store, "s", 1)
    with closing(store.open("s")):
        for attempt in (store.open, store.delete):
            with pytest.raises(SessionBusyError):
                attempt("s")
        create(store, "other", 1)
    assert store.read("s").sealed == [event(1)]
    store.open("s").close()


def test_the_version_changes_with_a_write_and_only_then(store):
    create(store, "s", 1)
    with closing(store.open("s")) as lease:
        before = lease.version
    with closing(store.open("s")) as lease:
        assert lease.version == before
        lease.append(lines(2))
    with closing(store.open("s")) as lease:
        assert lease.version != before


def test_the_list_is_newest_first(store):
    create(store, "old", 1)
    time.sleep(0.02)
    create(store, "new", 1, named=False)
    assert [info[:3] for info in store.list()] == [("new", False, "/w/f"), ("old", True, "/w/f")]


def test_deleting_frees_the_name(store):
    create(store, "s", 1, 2)
    store.delete("s")
    store.delete("s")
    assert (store.read("s"), list(store.list())) == (None, [])
    create(store, "s", 1)
    assert store.read("s").sealed == [event(1)]


def test_names_that_differ_are_different_sessions(store):
    names = ["bob", "Bob", "%42ob", "../bob", ".bob", "b ob", "bøb"]
    for seq, name in enumerate(names, 1):
        create(store, name, seq)
    assert [store.read(name).sealed[0]["seq"] for name in names] == list(range(1, 8))
    assert sorted(info.name for info in store.list()) == sorted(names)


@pytest.mark.parametrize("name", ["", " ", "-x", "a\nb", "x" * 201])
def test_an_invalid_name_is_refused(store, name):
    with pytest.raises(SetupError, match="cannot be a session's name"):
        store.open(name)


ODD = "nul \0, half \ud83d, \uffff0041, 100% ? 雪"


def add(lease, *events):
    last = len(lease.read().sealed)
    numbered = (event(seq) | {"trace_id": "t"} | each for seq, each in enumerate(events, last + 1))
    lease.append("".join(json.dumps(each) + "\n" for each in numbered).encode())
    asyncio.run(lease.flush())


def started(query="hi", turn=1, **fields):
    return {"event": "turn_start", "turn": turn, "query": query, **fields}


def ended(status="ok"):
    return {"event": "turn_end", "status": status, "answer": ""}


def store_turn(store, name, *events):
    create(store, name)
    with closing(store.open(name)) as lease:
        add(lease, *events)


def names(store, **where):
    return [each.name for each in store.page(where).sessions]


def test_a_page_is_filtered_and_newest_first(store):
    question = {"event": "approval_request", "id": "turn1/2", "digest": "d", "tool": "note", "args": {"text": ODD}}
    store_turn(store, "a", started(ODD, user=ODD), ended(), started("later", 2, user=ODD), question, ended("suspended"))
    time.sleep(0.02)
    store_turn(store, "b", started(agent="other", user="x" * 9000), ended())
    time.sleep(0.02)
    store_turn(store, "c", started(), ended())
    assert names(store) == ["c", "b", "a"] and names(store, agent="a", status="ok") == ["c"]
    assert [names(store, user=user) for user in (ODD, "x" * 9000, None, "x" * 9001)] == [["a"], ["b"], ["c"], []]
    [waiting] = store.page({"status": "suspended"}).sessions
    assert (waiting.first_query, waiting.query, waiting.user, waiting.turns) == (ODD, "later", ODD, 2)
    assert waiting.pending["turn1/2"]["args"] == {"text": ODD} and store.read("a").sealed[0]["query"] == ODD
    assert names(store, approval_id=waiting.approval_id) == ["a"]
    with closing(store.open("a")) as lease:
        add(lease, {"event": "governance_decision", "id": "turn1/2", "decision": "deny"}, ended())
    store.delete("b")
    assert names(store, approval_id=waiting.approval_id) == [] and sorted(names(store, status="ok")) == ["a", "c"]


def test_a_cursor_holds_its_place_while_sessions_come_and_go(store):
    for name in "abcde":
        create(store, name, 1)
    first = store.page({}, limit=2)
    create(store, "f", 1)
    store.delete("d")
    second = store.page({}, first.cursor, limit=3)
    assert [each.name for each in first.sessions + second.sessions] == list("edcba") and second.cursor is None
    with pytest.raises(SetupError, match="not a cursor"):
        store.page({}, "made up")


def test_a_turn_is_running_only_while_its_writer_has_the_lease(store):
    create(store, "s")
    with closing(store.open("s")) as lease:
        add(lease, started())
        assert store.is_held("s") and names(store, status="running") == ["s"] and not store.is_held("other")
    assert not store.is_held("s") and (names(store, status="running"), names(store, status="unfinished")) == ([], ["s"])
    with closing(store.open("s")) as lease:
        add(lease, {"event": "session_start"})
        assert names(store, status="unfinished") == ["s"]
        add(lease, {"event": "turn_resume"})
        assert names(store, status="running") == ["s"]


def test_tables_are_migrated_once_and_a_newer_version_is_refused(store):
    steps = ["CREATE TABLE mas_t (a TEXT PRIMARY KEY)", "ALTER TABLE mas_t ADD b BIGINT; UPDATE mas_t SET b = 7;"]
    store.database(Schema("test", steps[:1])).execute("INSERT INTO mas_t VALUES (?)", [ODD])
    database = store.database(Schema("test", steps))
    with pytest.raises(ZeroDivisionError), database.transaction() as execute:
        execute("UPDATE mas_t SET b = ?", [8])
        raise ZeroDivisionError
    assert database.execute("SELECT a, b % 4 FROM mas_t WHERE a = ?", [ODD]) == [(ODD, 3)]
    with pytest.raises(SetupError, match=r"version 2 of the test tables.*Upgrade"):
        store.database(Schema("test", steps[:1])).execute("SELECT a FROM mas_t")
