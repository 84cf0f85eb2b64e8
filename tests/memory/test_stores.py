"""What is particular to one kind of store."""

import random
import shutil
import string

import apsw
import pytest
import redis

from mas_runtime import MasError
from mas_runtime.memory import MemoryRecord
from tests.support.project import REPOSITORY
from tests.support.redis import redis_server

pytestmark = pytest.mark.anyio
SAMPLE = REPOSITORY / "tests/samples/memory-v1.sqlite"


async def refusal(opening):
    with pytest.raises(MasError) as caught:
        async with opening:
            pass
    return str(caught.value)


async def test_a_large_store_is_shortlisted_without_losing_anything(opened, inside):
    """With vectors that all lean one way, whose plain signs would be the same everywhere."""
    dice = random.Random(1)
    vocabulary = ["".join(dice.choices(string.ascii_lowercase, k=7)) for _ in range(300)]
    texts = [" ".join(dice.sample(vocabulary, 6)) for _ in range(2100)]
    async with opened(embedder="leaning") as memory:
        await memory.save_all([MemoryRecord(text, user="crowd") for text in texts])
        await memory.save("beagle", user="u1")
        late = await memory.save("beagle beagle walk", user="crowd", category="dogs")
        with apsw.Connection(str(inside.home / "data/mas/memory/clerk.sqlite")) as database:
            assert database.execute("select count(*) from sketch_rowids").get == 2102
        database.close()
        for category in (None, "dogs", ["cats", "dogs"]):
            assert (await memory.search("pet", user="crowd", category=category))[0].doc_id == late.doc_id
        await memory.forget([await memory.get(late.doc_id, user="crowd")])
        assert not any("beagle" in record.content for record in await memory.search("pet", user="crowd"))
    async with opened(embedder="words") as memory:
        with pytest.raises(MasError, match=r"2101 memories.*mas-ctl memory reembed"):
            await memory.search("pet", user="u1")
    assert inside.run("memory", "reembed", "agent.yaml").stdout == "2101 embedded\n"
    async with opened(embedder="words") as memory:
        assert await memory.recall("pet", "u1") == ["beagle"]
        assert (await memory.recall(texts[77], "crowd"))[0] == texts[77]


async def test_a_long_wait_for_vectors_is_explained(opened):
    async with opened([{"content": f"fact {number}"} for number in range(600)]) as memory:
        for _ in range(2):
            assert (await memory.recall("fact 599", None))[0] == "fact 599"
    (warning,) = opened.warnings
    assert "takes a while" in warning


async def test_the_file_is_private_and_keeps_no_trace_of_what_is_forgotten(opened, inside):
    async with opened() as memory:
        for text in ("Likes quokka photos", "Plays chess"):
            await memory.save(text)
        assert b"quokka" in inside.stored()
        await memory.forget(await memory.search("quokka"))
        assert b"quokka" not in inside.stored() and b"chess" in inside.stored()
    assert (inside.home / "data/mas/memory/clerk.sqlite").stat().st_mode & 0o077 == 0


async def test_the_first_format_still_opens_and_a_newer_one_is_refused(opened, inside):
    shutil.copy(SAMPLE, inside.root / "old.sqlite")
    async with opened(path="old.sqlite", embedder={"type": "local"}) as memory:
        (record,) = await memory.search("Which pet do I have?", user="ana")
        assert (record.content, record.metadata) == ("Owns a beagle named Pico.", {"since": "2021"})
        assert (await memory.save("Owns a beagle named Pico.", user="ana")).status == "duplicate"
        assert [record.shared for record in await memory.search("invoices")] == [True]
    database = apsw.Connection(str(inside.root / "old.sqlite"))
    database.pragma("user_version", 2)
    database.close()
    assert "format 2" in await refusal(opened(path="old.sqlite"))


async def test_a_file_that_is_not_ours_is_left_alone(opened, inside):
    inside.write("notes.txt", "Dear diary, " * 100)
    database = apsw.Connection(str(inside.root / "shop.db"))
    database.execute("create table orders (id)")
    database.close()
    for name, cause in (("notes.txt", "not a database"), ("shop.db", "another program's")):
        before = (inside.root / name).read_bytes()
        assert cause in await refusal(opened(path=name)) and (inside.root / name).read_bytes() == before
    assert "cannot be opened" in await refusal(opened(path="notes.txt/memory.sqlite"))


def test_an_agents_name_cannot_lead_out_of_the_folder(p):
    p.agent("memory: {type: semantic-persistent, embedder: {type: none}}", name="../../up")
    done = p.run("memory", "add", "agent.yaml", "Plays chess")
    assert [path.parent for path in p.home.rglob("*.sqlite")] == [p.home / "data/mas/memory"], done.both


async def test_redis_failures_name_the_server_and_not_the_password(opened, monkeypatch):
    monkeypatch.delenv("REDIS_URL", raising=False)
    assert "Set REDIS_URL, or memory.url" in await refusal(opened(type="redis"))
    assert "not a Redis address" in await refusal(opened(type="redis", url="cache.example"))
    with redis_server("--requirepass", "open-sesame") as url:
        said = await refusal(opened(type="redis", url=url.replace("//", "//:wrong-word@")))
        assert url.split("/")[2] in said and "password" in said and "wrong-word" not in said
        monkeypatch.setenv("REDIS_URL", url.replace("//", "//:open-sesame@"))
        async with opened(type="redis") as memory:
            await memory.save("Plays chess")
            with redis.from_url(url, password="open-sesame") as client:
                client.hset("mas:memory:{clerk}:settings", "format", 2)
                assert "format 2" in await refusal(opened(type="redis"))
                await memory.forget(await memory.records(None))
                assert client.keys() == [b"mas:memory:{clerk}:settings"]
                client.shutdown(nosave=True)
            with pytest.raises(MasError, match="in Redis at 127"):
                await memory.search("chess")


async def test_a_qdrant_folder_serves_one_process(opened, inside):
    async with opened(type="qdrant", path="vectors"):
        assert "in use by another process" in inside.run("memory", "list", "agent.yaml", code=1).stderr


async def test_a_qdrant_server_that_refuses_is_named(opened, inside):
    address = inside.llm.url.removesuffix("/v1")
    said = await refusal(opened(type="qdrant", url=address))
    assert f"in Qdrant at {address} failed" in said and "404" in said
    assert "QDRANT_TOKEN, which is not set" in await refusal(
        opened(type="qdrant", url=address, api_key_env="QDRANT_TOKEN")
    )


async def test_settings_that_cannot_take_effect_say_so(opened):
    seeds = [{"id": "pet", "content": "A cat."}, {"id": "pet", "content": "A dog."}]
    async with opened(
        [*seeds, {"id": "pet", "user": "u1", "content": "A fish."}], {"type": "none"}, dedup="similarity"
    ):
        about_dedup, about_seeds = opened.warnings
    assert "dedup: similarity" in about_dedup and "2 memory seeds have the id 'pet'" in about_seeds


@pytest.mark.parametrize("path", ["$XDG_DATA_HOME/m.sqlite", "stores/${STAGE}.sqlite", "env:STORE"])
async def test_a_variable_in_the_path_does_not_become_a_files_name(opened, path):
    assert "does not take variables" in await refusal(opened(path=path))
