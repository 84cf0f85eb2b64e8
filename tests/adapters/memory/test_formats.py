"""What version 1 left on a Redis server and in a Qdrant collection. The samples were saved without vectors."""

import json

import pytest
import redis
from qdrant_client import QdrantClient, models

from mas_runtime import SetupError
from tests.support.project import REPOSITORY

pytestmark = pytest.mark.anyio


def sample(store, version):
    text = (REPOSITORY / f"tests/samples/memory-{store}-1.json").read_text()
    return json.loads(text.replace('"format": "1"', f'"format": "{version}"'))


async def check(opening, version):
    if version > 1:
        with pytest.raises(SetupError, match=r"format 2.*Upgrade"):
            await opening.__aenter__()
        return
    async with opening as memory:
        (record,) = await memory.search("beagle", user="ana")
        assert (record.content, record.metadata) == ("Owns a beagle named Pico.", {"since": "2021"})
        assert (await memory.save(record.content, user="ana")).status == "duplicate"
        assert await memory.search("beagle", user="bo") == []


@pytest.mark.parametrize("version", [1, 2])
async def test_redis(opened, redis_url, version):
    with redis.Redis.from_url(redis_url) as client:
        for key, value in sample("redis", version).items():
            client.hset(key, mapping=value) if isinstance(value, dict) else client.sadd(key, *value)
    await check(opened(type="redis", url=redis_url, collection="sample", embedder={"type": "none"}), version)


@pytest.mark.parametrize("version", [1, 2])
async def test_qdrant(opened, inside, version):
    client = QdrantClient(path=str(inside.root / "q"))
    client.create_collection("sample", {})
    client.upsert("sample", [models.PointStruct(vector={}, **point) for point in sample("qdrant", version)])
    client.close()
    await check(opened(type="qdrant", path="q", collection="sample", embedder={"type": "none"}), version)
