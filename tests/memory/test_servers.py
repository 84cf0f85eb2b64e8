"""Redis and Qdrant as they are deployed."""

import ssl

import pytest
import redis
import trustme

from tests.memory.test_stores import refusal
from tests.support.project import free_port, wait_for
from tests.support.qdrant import qdrant_server
from tests.support.redis import redis_server

pytestmark = pytest.mark.anyio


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
