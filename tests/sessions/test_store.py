"""The contract of `SessionStore`. To test another store, add it to the `store` fixture."""

import asyncio
import json
import time
from contextlib import closing

import pytest

from mas_runtime import SetupError
from mas_runtime.core.errors import SessionBusyError
from mas_runtime.sessions.file_store import FileStore


@pytest.fixture(params=["file"])
def store(request, tmp_path):
    return {"file": lambda: FileStore(tmp_path / "sessions")}[request.param]()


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
