"""Redis and Qdrant as they are deployed, and what their first format left in them."""

import contextlib
import json
import ssl

import pytest
import redis
import trustme
from qdrant_client import QdrantClient, models

from tests.adapters.memory.test_stores import refusal
from tests.support.project import REPOSITORY, free_port, wait_for
from tests.support.qdrant import qdrant_server
from tests.support.redis import redis_server

pytestmark = pytest.mark.anyio
SAMPLES = REPOSITORY / "tests/samples"
# The samples name their embedder by the hash of this text.
SAMPLE_EMBEDDER = (
    'def embed(texts):\n    return [[float("beagle" in t or "pet" in t), float("nvoice" in t), 0.0] for t in texts]\n'
)


async def save_find_and_forget(opening):
    async with opening as memory:
        for text in ("Owns a beagle", "Plays chess"):
            await memory.save(text, user="ana", category="facts")
        assert (await memory.save("Plays chess", user="ana")).status == "duplicate"
        found = await memory.search("pet", user="ana", category="facts", top_k=1)
        assert [record.content for record in found] == ["Owns a beagle"]
        await memory.forget(found)
        assert [record.content for record in await memory.records("ana")] == ["Plays chess"]


async def test_a_redis_that_keeps_keys_in_slots(opened):
    with redis_server("--cluster-enabled", "yes", "--cluster-port", str(free_port())) as url:
        with redis.from_url(url) as client:
            client.execute_command(b"CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            wait_for(lambda: "cluster_state:ok" in str(client.execute_command(b"CLUSTER", "INFO")))
        await save_find_and_forget(opened(type="redis", url=url))


async def test_a_redis_url_that_was_written_for_another_program(opened, redis_url):
    options = "?decode_responses=True&protocol=3&health_check_interval=9"
    await save_find_and_forget(opened(type="redis", url=redis_url + options, collection="shared-url"))
    assert "no option after a `?`" in await refusal(opened(type="redis", url=redis_url + "?family=6"))


async def test_a_qdrant_server_behind_a_private_authority_a_login_and_a_key(opened, inside, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(inside.root / "ca.pem")
    inside.write(".env", f"SSL_CERT_FILE={inside.root}/ca.pem\nQDRANT_TOKEN=made-up-token-1")
    with qdrant_server(tls) as server:
        url = server.url.replace("//", "//me:word@") + "/behind/a/proxy"
        await save_find_and_forget(opened(type="qdrant", url=url, api_key_env="QDRANT_TOKEN"))
    sent = {(path[:28], headers["api-key"], headers["authorization"]) for path, headers in server.requests}
    assert sent == {("/behind/a/proxy/collections/", "made-up-token-1", "Basic bWU6d29yZA==")}


async def test_a_qdrant_collection_that_another_process_made_and_left_half_done(opened):
    with qdrant_server() as server:
        server.faults = {"PUT ": 409, "PUT index": 429}
        assert "refused with 429" in await refusal(opened(type="qdrant", url=server.url))
        await save_find_and_forget(opened(type="qdrant", url=server.url))


async def reads_the_sample(opened, inside, **store):
    inside.write("sample_embedder.py", SAMPLE_EMBEDDER)
    async with opened(embedder={"ref": "sample_embedder.py:embed"}, collection="sample", **store) as memory:
        by_meaning = (await memory.search("Which pet do I have?", user="ana", category="animals"))[0]
        assert (by_meaning.content, by_meaning.metadata) == ("Owns a beagle named Pico.", {"since": "2021"})
        assert by_meaning.score == pytest.approx(1) and await memory.count() == 2
        assert (await memory.save("Owns a beagle named Pico.", user="ana")).status == "duplicate"
        assert [record.shared for record in await memory.search("Monday")] == [True]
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
