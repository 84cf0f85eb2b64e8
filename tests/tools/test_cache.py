import contextlib
import json
import shutil
import sqlite3
import time

import pytest
import redis

from mas_runtime.tools.cache_stores import MAX_DISK_BYTES, MAX_ENTRIES, DiskCacheStore, RedisCacheStore
from tests.support.project import KEY, REPOSITORY, texts
from tests.support.provider import call, say
from tests.support.redis import redis_server
from tests.support.web import use

PRICE = '''
    import os
    from mas_runtime import Cited, tool

    @tool(effect="read")
    def price(item: str, shop: str = "") -> Cited:
        """The price of an item."""
        with open("notes.txt", "a") as runs:
            runs.write(item + "\\n")
        if item == "fails":
            raise LookupError(item)
        value = {"secret": os.environ["OPENAI_API_KEY"], "huge": "x" * 1_000_001}.get(item, f"{item}: 5")
        return Cited(value, [{"title": "Shop", "url": "https://shop.example/"}])
'''
PEAR = {"item": "pear"}


@pytest.fixture(scope="module")
def server():
    with redis_server() as url:
        yield url


@pytest.fixture
def on_disk(inside):
    inside.write("tools/price.py", PRICE)
    return {"name": "price", "cache": {"ttl_seconds": 600}}


@pytest.fixture(params=["disk", "redis"])
def entry(request, on_disk, monkeypatch):
    if request.param == "redis":
        monkeypatch.setenv("CACHE_AT", url := request.getfixturevalue("server"))
        with redis.Redis.from_url(url) as client:
            client.flushall()
        on_disk["cache"]["redis_url"] = "env:CACHE_AT"
    return on_disk


def file_of(p):
    return p.home / "cache/mas/tool-results.sqlite"


def chat(p, entry):
    p.agent(f"tools: [{json.dumps(entry)}]")
    done = p.chat(call("price", PEAR), call("price", PEAR), say("ok"))
    assert [each.partition("\n")[0] for each in texts(p.last, "tool")] == ["pear: 5"] * 2
    return done.stderr.replace("[1] Shop https://shop.example/\n", "")  # The cited source.


def test_a_repeated_call_is_served_again_with_its_sources(inside, entry):
    first = use(inside, entry, {"item": "pear", "shop": "a"})
    assert use(inside, entry, {"shop": "a", "item": "pear"}) == first and "https://shop.example/" in first[0]
    assert inside.lines() == ["pear"]
    assert [event.get("cached", False) for event in inside.events("tool_call_end")] == [False, True]


def test_the_cache_outlives_the_process_and_is_private(inside, on_disk):
    assert chat(inside, on_disk) == chat(inside, on_disk) == "" and inside.lines() == ["pear"]
    assert file_of(inside).stat().st_mode & 0o777 == 0o600


def test_other_arguments_users_params_and_code_miss(inside, entry):
    use(inside, entry, PEAR)
    use(inside, entry, {"item": "plum"})
    for user in ("ann", "bob", "ann"):
        use(inside, entry, PEAR, user=user)
    use(inside, entry | {"params": {"shop": "b"}}, PEAR)
    inside.write("tools/price.py", PRICE.replace(": 5", ": 60"))
    assert "pear: 60" in use(inside, entry, PEAR)[0] and len(inside.lines()) == 6


def test_results_expire_and_a_lowered_ttl_counts_at_once(inside, entry):
    use(inside, entry, PEAR)
    entry["cache"]["ttl_seconds"] = 0.05
    for _ in range(2):
        time.sleep(0.06)
        use(inside, entry, PEAR)
    assert len(inside.lines()) == 3


@pytest.mark.parametrize("item", ["fails", "secret", "huge"])
def test_what_is_never_kept(inside, entry, item):
    for _ in range(2):
        use(inside, entry, {"item": item})
    assert inside.lines() == [item] * 2 and KEY.encode() not in inside.stored()


def test_a_write_tool_is_never_cached(inside, on_disk):
    assert "not cached, since its effect is write" in chat(inside, on_disk | {"effect": "write"})
    assert len(inside.lines()) == 2


def test_a_cache_that_refuses_warns_once_without_its_password(inside, on_disk):
    with redis_server("--requirepass", "right") as url:
        inside.env["CACHE_AT"] = url.replace("//", "//:marzipan@")
        on_disk["cache"]["redis_url"] = "env:CACHE_AT"
        said = chat(inside, on_disk)
    assert said.count(f"the cache at {url} cannot be used") == 1 and "marzipan" not in said


def test_a_shared_url_may_ask_for_text_replies(inside, server):
    with contextlib.closing(RedisCacheStore(f"{server}?decode_responses=true&protocol=3")) as store:
        store.put("binary", b"\xff", 60)
        assert store.get("binary") == b"\xff"
    with pytest.raises(ValueError, match="not a Redis URL"):
        RedisCacheStore(f"{server}?no_such_option=1")


def test_an_unset_address_warns(inside, on_disk):
    on_disk["cache"]["redis_url"] = "env:CACHE_AT"
    assert "(env:CACHE_AT) is not set to a Redis URL" in chat(inside, on_disk)


def test_a_damaged_file_warns(inside, on_disk):
    file_of(inside).parent.mkdir(parents=True)
    file_of(inside).write_bytes(b"not a database" * 100)
    assert "Delete the file" in chat(inside, on_disk)


def test_the_first_format_is_read_and_a_newer_one_is_left_alone(inside, on_disk):
    file_of(inside).parent.mkdir(parents=True)
    shutil.copy(REPOSITORY / "tests/samples/tool-results-v1.sqlite", file_of(inside))
    assert json.loads(DiskCacheStore().get("sample"))["result"] == {"status": "ok", "content": "pear: 5"}
    with contextlib.closing(sqlite3.connect(file_of(inside))) as db:
        db.execute("PRAGMA user_version = 2")
    before = file_of(inside).read_bytes()
    assert "a newer mas-ctl wrote it" in chat(inside, on_disk) and file_of(inside).read_bytes() == before


def test_the_disk_is_bounded_and_the_oldest_go_first(inside):
    store = DiskCacheStore()
    for n in range(80):
        store.put(str(n), b"x" * 1_000_000, 600)
    assert file_of(inside).stat().st_size < MAX_DISK_BYTES + 2_000_000
    assert [store.get(key) is not None for key in ("0", "30", "79")] == [False, True, True]


def test_redis_is_bounded(server):
    with redis.Redis.from_url(server) as client, contextlib.closing(RedisCacheStore(server)) as store:
        client.flushall()
        store.put("soonest", b"x", 60)
        client.zadd("mas:tool-cache:1:index", {f"other{n}": time.time() + 300 for n in range(MAX_ENTRIES - 1)})
        store.put("latest", b"x", 600)
        assert (store.get("soonest"), store.get("latest")) == (None, b"x")
        assert 0 < client.ttl("mas:tool-cache:1:latest") <= 600
