"""Temporal as it is hosted: behind TLS, a client certificate or an API key."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import trustme

from mas_runtime import MasError
from tests.engines.temporal.parts import distributed, history_of, on_a_loop, served
from tests.support.provider import say

KEY = "made-up-temporal-key-1"
CA = "TEMPORAL_TLS_SERVER_CA_CERT_PATH=ca.pem\n"
CERTIFICATE = "TEMPORAL_TLS_CLIENT_CERT_PATH=client.pem\nTEMPORAL_TLS_CLIENT_KEY_PATH=client.key\n"


class Doorman(grpc.GenericRpcHandler):
    """Passes each call on to the real server, if it bears the key."""

    def __init__(self, channel, key):
        self.channel, self.key = channel, key

    def service(self, call):
        def forward(request, context):
            if self.key and dict(call.invocation_metadata).get("authorization") != f"Bearer {self.key}":
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "Request unauthorized.")
            reply = self.channel.unary_unary(call.method).future(request, timeout=min(70, context.time_remaining()))
            context.add_callback(reply.cancel)
            try:
                return reply.result()
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())
            except grpc.FutureCancelledError:
                context.abort(grpc.StatusCode.CANCELLED, "")

        return grpc.unary_unary_rpc_method_handler(forward)


@pytest.fixture
def hosted(t, temporal_address, monkeypatch):
    """`with hosted(key):` points the project at a door that wants this key or, with none, a client certificate."""
    authority = trustme.CA()
    ours, theirs = authority.issue_cert("127.0.0.1"), authority.issue_cert("client.test")
    authority.cert_pem.write_to_path(t.root / "ca.pem")
    theirs.cert_chain_pems[0].write_to_path(t.root / "client.pem")
    theirs.private_key_pem.write_to_path(t.root / "client.key")
    t.agent()

    @contextlib.contextmanager
    def door(key):
        pair = ours.private_key_pem.bytes(), ours.cert_chain_pems[0].bytes()
        tls = grpc.ssl_server_credentials([pair], None if key else authority.cert_pem.bytes(), not key)
        with (
            ThreadPoolExecutor(64) as threads,
            grpc.insecure_channel(temporal_address, [("grpc.enable_http_proxy", 0)]) as channel,
            monkeypatch.context() as patch,
        ):
            server = grpc.server(threads, [Doorman(channel, key)])
            patch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{server.add_secure_port('127.0.0.1:0', tls)}")
            server.start()
            try:
                yield
            finally:
                server.stop(0).wait()

    return door


@pytest.mark.parametrize(
    ("key", "settings"), [(KEY, f"TEMPORAL_API_KEY={KEY}"), (None, CERTIFICATE)], ids=["key", "mtls"]
)
@on_a_loop
async def test_a_turn_goes_through_the_door(t, hosted, key, settings):
    t.write(".env", CA + settings)
    t.llm.script.append(say("ok"))
    with hosted(key):
        async with served() as agent:
            assert (await agent.run("go", session="s")).answer == "ok"
    assert KEY.encode() not in await history_of(t, "s")


@pytest.mark.parametrize(
    ("key", "settings", "words"),
    [
        (KEY, CA + "TEMPORAL_API_KEY=another-key-12345", "Request unauthorized.*TEMPORAL_API_KEY"),
        (KEY, f"TEMPORAL_API_KEY={KEY}", "not trusted.*TEMPORAL_TLS_SERVER_CA_CERT_PATH"),
        (KEY, CA + "TEMPORAL_TLS_SERVER_NAME=other.test", "not trusted.*TEMPORAL_TLS_SERVER_NAME"),
        (KEY, "", "TEMPORAL_TLS=true"),
        (None, CA, "TEMPORAL_TLS_CLIENT_CERT_PATH"),
        (None, CA + "TEMPORAL_TLS_CLIENT_CERT_PATH=client.pem", "TEMPORAL_TLS_"),
        (None, CA + CERTIFICATE.replace("client.key", "ca.pem"), "TEMPORAL_TLS_"),
        (None, "TEMPORAL_TLS_SERVER_CA_CERT_PATH=missing.pem", "cannot read.*missing.pem"),
    ],
    ids=["wrong-key", "authority", "name", "no-tls", "no-certificate", "no-private-key", "bad-key", "no-file"],
)
@on_a_loop
async def test_what_keeps_the_door_shut_is_named(t, hosted, key, settings, words):
    t.write(".env", settings)
    with hosted(key), pytest.raises(MasError, match=words) as caught:
        async with distributed() as agent:
            await agent.run("go")
    assert "start-dev" not in str(caught.value)


@on_a_loop
async def test_a_key_for_a_server_that_has_no_tls(t):
    t.agent()
    t.write(".env", f"TEMPORAL_API_KEY={KEY}")
    with pytest.raises(MasError, match=r"does not speak TLS\. Set TEMPORAL_TLS=false"):
        async with distributed() as agent:
            await agent.run("go")
    t.write(".env", f"TEMPORAL_API_KEY={KEY}\nTEMPORAL_TLS=false")
    t.llm.script.append(say("ok"))
    async with served() as agent:
        assert (await agent.run("go")).answer == "ok"
