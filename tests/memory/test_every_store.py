"""What holds on SQLite, on a Redis server and on Qdrant's local mode alike."""

import asyncio

import pytest

from mas_runtime import MasError
from tests.support.project import KEY

pytestmark = pytest.mark.anyio
NO_EMBEDDER = {"type": "none"}


async def found(memory, query, **options):
    return [record.content for record in await memory.search(query, **options)]


async def test_a_memory_is_kept_whole_and_found_by_meaning(each_store):
    async with each_store() as memory:
        saved = await memory.save("Owns a beagle", user="u1", source="chat", category="home", metadata={"age": [3]})
        await memory.save("Invoices leave Friday", user="u1")
    async with each_store() as memory:
        (record,) = await memory.search("pet", user="u1")
        assert await memory.recall("pet", "u1") == ["Owns a beagle"]
    assert (record.doc_id, record.user, record.source, record.category) == (saved.doc_id, "u1", "chat", "home")
    assert record.metadata == {"age": [3]} and record.score == pytest.approx(0.5**0.5, abs=1e-3)
    assert each_store.warnings == []


async def test_a_keyword_finds_what_the_embedder_cannot_tell_apart(each_store):
    async with each_store() as memory:
        for number in range(60):
            await memory.save(f"crate zx-{number} is blue")
        for number in (7, 33, 59):
            assert (await found(memory, f"where's crate ZX-{number}?"))[0] == f"crate zx-{number} is blue"
        assert len(await found(memory, "crate")) == 5 and len(await found(memory, "crate", top_k=10**12)) == 60


async def test_users_are_kept_apart_in_every_operation(each_store):
    users = [None, "u1", "U1", "u1 ", "*", "user:u1", "u1:x", '" or 1', "ü\0\ud800"]
    async with each_store(dedup="similarity") as memory:
        saved = [await memory.save("Owns a beagle", user=user) for user in users]
        assert {each.status for each in saved} == {"stored"} and len({each.doc_id for each in saved}) == len(users)
        for user, own in zip(users, saved, strict=True):
            assert [record.doc_id for record in await memory.search("beagle", user=user)] == [own.doc_id]
            assert [each for each in saved if await memory.get(each.doc_id, user=user)] == [own]
        assert await memory.recall("beagle", "stranger") == []
        await memory.forget(await memory.records("u1"))
        assert [user for user in users if not await memory.recall("beagle", user)] == ["u1"]
        assert await memory.count() == len(await memory.records(None)) == len(users) - 1


async def test_a_crowd_of_closer_memories_hides_neither_a_user_nor_a_category(each_store):
    async with each_store(dedup="none") as memory:
        for _ in range(45):
            await memory.save("beagle", user="crowd")
        await memory.save("walks the beagle daily", user="u1")
        await memory.save("feeds the beagle twice", user="crowd", category="food")
        for query in ("pet", "beagle"):
            assert await found(memory, query, user="u1") == ["walks the beagle daily"]
            assert await found(memory, query, user="crowd", category="food") == ["feeds the beagle twice"]


@pytest.mark.parametrize(
    ("dedup", "statuses"),
    [
        ("none", "stored stored stored stored stored"),
        ("hash", "stored duplicate stored stored stored"),
        ("similarity", "stored duplicate duplicate stored stored"),
    ],
)
async def test_dedup(each_store, dedup, statuses):
    first = "Walks the beagle round the park near home at 7"
    texts = [
        first,
        f" {first}".replace(" ", "  "),
        first.replace("beagle", "pet"),
        first.replace("7", "8"),
        f"Never {first}",
    ]
    async with each_store(dedup=dedup) as memory:
        saved = [await memory.save(text) for text in texts]
        assert [each.status for each in saved] == statuses.split()
        assert await memory.count() == len({each.doc_id for each in saved}) == statuses.count("stored")


async def test_the_threshold_says_how_similar(each_store):
    async with each_store(dedup="similarity", dedup_threshold=0.6) as memory:
        await memory.save("likes green tea")
        assert [(await memory.save(text)).status for text in ("likes black tea", "likes old maps")] == [
            "duplicate",
            "stored",
        ]


async def test_seeds_load_once_and_reach_all_users_unless_one_is_named(each_store):
    seeds = [{"content": "Office opens Monday"}, {"content": "Office key is hers", "user": "u1"}]
    for hour in ("nine", "nine", "ten"):
        async with each_store([*seeds, {"id": "bell", "content": f"Bell rings {hour}"}], dedup="none") as memory:
            assert await memory.count() == 3 and await memory.recall("bell", None) == [f"Bell rings {hour}"]
            assert len(await memory.recall("office", "u1")) == 2
            assert await memory.recall("office", "u2") == ["Office opens Monday"]
    async with each_store() as memory:
        assert await found(memory, "nine") == []


async def test_any_text_is_only_text(each_store):
    odd = [
        '"open',
        "bay:7",
        "AND",
        "a OR NOT b*",
        "(x",
        "'; drop table memories; --",
        "\0nul",
        "half \ud83d",
        "🙂",
        "?",
    ]
    async with each_store() as memory:
        for text in odd:
            await memory.save(text, category=text, source=text, metadata={text: text})
        for text in odd:
            assert {record.category for record in await memory.search("open bay drop nul half", category=text)} <= {
                text.encode(errors="replace").decode()
            }
            await memory.search(text)
        assert (await found(memory, "bay:7"))[0] == "bay:7" and await memory.count() == len(odd)


async def test_without_an_embedder_keywords_match_across_forms_and_scripts(each_store):
    texts = ["Zoë runs marathons", "東京に住んでいます", "मुझे हिन्दी पसंद है", "Живёт в Москве", "What is the time"]
    async with each_store(embedder=NO_EMBEDDER) as memory:
        for text in texts:
            await memory.save(text)
        for query, text in zip(["is zoe running?", "東京の天気", "हिन्दी", "МОСКВЕ"], texts, strict=False):
            assert await memory.recall(query, None) == [text]
        assert await memory.recall("what is the", None) == []


async def test_what_was_stored_without_an_embedder_is_embedded_later(each_store):
    async with each_store(embedder=NO_EMBEDDER) as memory:
        await memory.save("Owns a beagle")
        assert await found(memory, "pet") == []
    async with each_store() as memory:
        assert await found(memory, "pet") == ["Owns a beagle"]


@pytest.mark.parametrize("other", ["salted", "shorter"])
async def test_another_embedder_embeds_everything_again(each_store, other):
    async with each_store() as memory:
        await memory.save("Owns a beagle", user="u1")
    for embedder in (other, "words"):
        async with each_store(embedder=embedder) as memory:
            assert await found(memory, "pet", user="u1") == ["Owns a beagle"]
    assert ["embedded again" in warning for warning in each_store.warnings] == [True, True]


async def test_a_run_stops_when_another_has_changed_the_embedder_under_it(each_store):
    async with each_store() as old, each_store(embedder="salted") as new:
        await old.save("Owns a beagle")
        await new.save("Plays chess")
        for attempt in (old.search("pet"), old.save("Speaks Welsh")):
            with pytest.raises(MasError, match="same embedder"):
                await attempt
        assert await found(new, "pet") == ["Owns a beagle"]


async def test_many_turns_and_two_agents_write_at_once(each_store):
    async with each_store() as one, each_store() as other:
        saves = [memory.save(f"fact {number % 15}") for number in range(30) for memory in (one, other)]
        saved = await asyncio.gather(*saves)
        assert [each.status for each in saved].count("stored") == await one.count() == 15


async def test_secrets_are_not_stored(each_store):
    async with each_store([{"content": f"seed {KEY}"}]) as memory:
        await memory.save(f"the key is {KEY}", source=KEY, metadata={KEY: [KEY]})
        stored = repr(await memory.records(None))
    assert KEY not in stored and stored.count("[redacted]") == 5


async def test_a_default_store_of_another_workspace_warns(each_store, inside, monkeypatch):
    each_store.store.pop("collection", None)
    for _ in range(2):
        async with each_store():
            assert each_store.warnings == []
    first = inside.root
    inside.root = first.rename(first.with_name("moved"))
    monkeypatch.chdir(inside.root)
    async with each_store():
        (warning,) = each_store.warnings
    assert f"another workspace, {first}" in warning


async def test_one_search_covers_several_categories(each_store):
    async with each_store() as memory:
        for category in ("home", "work", "travel", ""):
            await memory.save(f"beagle {category}", category=category)
        for query in ("pet", "beagle"):
            assert sorted(await found(memory, query, category=["home", "work"])) == ["beagle home", "beagle work"]
        assert len(await found(memory, "pet", category=[])) == 4
        with pytest.raises(MasError, match="text or a list of texts"):
            await memory.search("pet", category=[1])


async def test_each_distance_metric_ranks_the_same_store_in_its_own_way(each_store):
    aligned, long, near = "beagle beagle beagle", "beagle beagle beagle beagle walks", "beagle sleeps"
    async with each_store() as memory:
        for text in (aligned, long, near):
            await memory.save(text)
    for distance, best, score in [("dot", long, 4), ("euclid", near, 0.5), ("cosine", aligned, 1)]:
        async with each_store(distance=distance) as memory:
            first = (await memory.search("pet"))[0]
            assert (first.content, first.score) == (best, pytest.approx(score, abs=1e-3))
            assert await found(memory, "sleeps beagle")


async def test_a_long_vector_is_not_taken_for_a_duplicate(each_store):
    async with each_store(distance="dot", dedup="similarity") as memory:
        texts = ("beagle beagle beagle", "beagle hates rain", "pet pet")
        assert [(await memory.save(text)).status for text in texts] == ["stored", "stored", "duplicate"]
