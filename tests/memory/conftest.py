import contextlib
import json
import uuid

import pytest

from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.variables import variables_for
from mas_runtime.memory import open_memory
from tests.support.redis import redis_server

# Each word lights one number, so that tests know every cosine. `pet` and `beagle` mean the same.
EMBEDDERS = '''
    import re, zlib

    def words(texts, size=256, salt=""):
        vectors = [[0.0] * size for _ in texts]
        for vector, text in zip(vectors, texts):
            for word in re.findall(r"[a-z]{3,}", text.lower().replace("beagle", "pet")):
                vector[zlib.crc32((salt + word).encode()) % size] += 1
        return vectors

    def salted(texts):
        return words(texts, salt="x")

    async def shorter(texts):
        return words(texts, size=100)

    def leaning(texts):
        """Like the models for which any two texts are close."""
        return [[number / (sum(n * n for n in vector) ** 0.5 or 1) + 0.125 for number in vector] for vector in words(texts)]
'''


@pytest.fixture(scope="session")
def redis_url():
    with redis_server() as url:
        yield url


@pytest.fixture
def opened(inside):
    """`async with opened(SETTINGS) as memory`. Warnings collect in `opened.warnings`."""
    inside.write("embedders.py", EMBEDDERS)

    @contextlib.asynccontextmanager
    async def open_with(seeds=(), embedder="words", **settings):
        chosen = {"ref": f"embedders.py:{embedder}"} if isinstance(embedder, str) else embedder
        memory = {**open_with.store, "embedder": chosen, **settings}
        inside.agent(f"memory: {json.dumps(memory)}\nmemory_seed: {json.dumps(list(seeds))}")
        plan = compile_manifest(Request("agent.yaml")).plan
        env, secrets, _ = variables_for(plan)
        async with contextlib.aclosing(
            await open_memory(plan, plan.entry, env, secrets, open_with.warnings.append)
        ) as it:
            yield it

    open_with.store, open_with.warnings = {"type": "semantic-persistent"}, []
    return open_with


@pytest.fixture(params=["sqlite", "redis", "qdrant"])
def each_store(request, opened):
    if request.param == "redis":
        opened.store = {"type": "redis", "url": request.getfixturevalue("redis_url"), "collection": uuid.uuid4().hex}
    elif request.param == "qdrant":
        opened.store = {"type": "qdrant"}
    return opened


@pytest.fixture
def anyio_backend():
    return "asyncio"
