"""What the first format left on a Redis server and in Qdrant's collections."""

import contextlib
import json

import pytest
import redis
from qdrant_client import QdrantClient, models

from tests.memory.test_stores import refusal
from tests.support.project import REPOSITORY

pytestmark = pytest.mark.anyio
SAMPLES = REPOSITORY / "tests/samples"
# The samples name their embedder by the hash of this text.
SAMPLE_EMBEDDER = (
    'def embed(texts):\n    return [[float("beagle" in t or "pet" in t), float("nvoice" in t), 0.0] for t in texts]\n'
)


async def reads_the_sample(opened, inside, **store):
    inside.write("sample_embedder.py", SAMPLE_EMBEDDER)
    async with opened(embedder={"ref": "sample_embedder.py:embed"}, collection="sample", **store) as memory:
        by_meaning = (await memory.search("Which pet do I have?", user="ana", category="animals"))[0]
        assert (by_meaning.content, by_meaning.metadata) == ("Owns a beagle named Pico.", {"since": "2021"})
        assert by_meaning.score == pytest.approx(1) and await memory.count() == 2
        assert (await memory.save("Owns a beagle named Pico.", user="ana")).status == "duplicate"
        assert [record.shared for record in await memory.search("Monday")] == [True]
        assert await memory.search("beagle", user="bo") == []
        await memory.forget([by_meaning])
        assert await memory.count() == 1
    assert opened.warnings == []


async def test_redis_s_first_format_still_opens(opened, inside, redis_url):
    with redis.from_url(redis_url) as client:
        for line in (SAMPLES / "memory-redis-v1.jsonl").read_text().splitlines():
            client.execute_command(*json.loads(line))
    await reads_the_sample(opened, inside, type="redis", url=redis_url)


async def test_qdrant_s_first_format_still_opens_and_a_newer_one_is_refused(opened, inside):
    with contextlib.closing(QdrantClient(path="vectors")) as client:
        for name, held in json.loads((SAMPLES / "memory-qdrant-v1.json").read_text()).items():
            client.create_collection(name, models.CreateCollection(vectors=held["vectors"]).vectors)
            client.upsert(name, models.PointsList(points=held["points"]).points)
    await reads_the_sample(opened, inside, type="qdrant", path="vectors")
    with contextlib.closing(QdrantClient(path="vectors")) as client:
        client.set_payload("sample", {"format": "2"}, ["00000000-0000-0000-0000-000000000000"])
    assert "format 2" in await refusal(opened(type="qdrant", path="vectors", collection="sample"))
