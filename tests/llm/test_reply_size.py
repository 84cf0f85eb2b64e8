"""Replies past the limits are refused, and the largest that providers send are not."""

import json

import pytest

from mas_runtime.core.errors import RunError
from tests.llm.loopback import USES_LITELLM, Caller, Server, chunk, completion, http, stream

pytestmark = USES_LITELLM
MB = 1_000_000


@pytest.fixture(params=["direct", "litellm"])
def client(request):
    return request.param


@pytest.mark.parametrize(
    ("streamed", "reply"),
    [
        (False, lambda: http(completion("a" * 10 * MB))),
        (True, lambda: stream(chunk("a" * 11 * MB, "stop"))),
        (True, lambda: http(b"data: " + b"a" * 11 * MB, kind="text/event-stream")),
        (True, lambda: stream(*[chunk("ab" * 50_000)] * 101, chunk("", "stop"))),
        (True, lambda: stream(*[chunk({"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": "a" * MB}}]})] * 11)),
    ],
    ids=["whole", "one event", "an event with no end", "many events", "arguments"],
)  # fmt: skip
def test_a_reply_past_the_limit_fails_at_once(client, streamed, reply):
    with Server(reply()) as server, Caller(server.url, client=client, stream=streamed) as caller:
        with pytest.raises(RunError, match="larger than the limit of 10 MB"):
            caller.ask()
        assert len(server.requests) == 1


@pytest.mark.parametrize("model", ["anthropic/m", "gemini/m", "groq/m", "ollama/m"])
@pytest.mark.parametrize("streamed", [False, True])
def test_the_limit_holds_for_other_providers(model, streamed):
    with Server(http("a" * 11 * MB)) as server, Caller(server.url, client="litellm", stream=streamed) as caller:
        with pytest.raises(RunError, match="larger than the limit of 10 MB"):
            caller.ask(model=model)
        assert [each.target for each in server.requests].count(server.requests[0].target) == 1


def test_what_surrounds_the_tokens_of_a_stream_does_not_count(client):
    token = chunk("word ") | {"system_fingerprint": "a" * 100_000}
    reply = stream(*[token] * 120, chunk("", "stop"))
    with Server(reply) as server, Caller(server.url, client=client, stream=True) as caller:
        assert caller.answer().split() == ["word"] * 120


def test_the_status_of_a_huge_error_is_still_told():
    with (
        Server(http("a" * 11 * MB, 400)) as server,
        Caller(server.url) as caller,
        pytest.raises(RunError, match="HTTP 400"),
    ):
        caller.ask()


def vectors(count, size):
    rows = [{"index": at, "embedding": [-0.012345678901234567] * size} for at in range(count)]
    return http(json.dumps({"data": rows}, indent=2))


@pytest.mark.parametrize(("size", "sent"), [(4096, [96]), (8192, [96, 48, 48])])
def test_a_batch_of_embeddings_fits_or_is_halved(client, size, sent):
    with Server(*(vectors(count, size) for count in sent)) as server, Caller(server.url, client=client) as caller:
        made = caller.runner.run(caller.model.embed("e", ["text"] * 96))
    assert [len(each) for each in made] == [size] * 96
    assert [len(each.body["input"]) for each in server.requests] == sent
