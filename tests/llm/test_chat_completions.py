"""Chat Completions as servers really speak it, called directly or through litellm. See also test_contract.py."""

import asyncio
import copy
import json
from email.utils import formatdate

import pytest

from mas_runtime.core.errors import ContextOverflowError, RunError
from mas_runtime.llm.factory import embed
from mas_runtime.spec.endpoint import Endpoint, Price
from tests.llm.loopback import (
    CLOSE,
    HELLO,
    KEY,
    NOTE,
    USES_LITELLM,
    Caller,
    Server,
    chunk,
    completion,
    http,
    stream,
)
from tests.support.project import free_port
from tests.support.provider import Provider, Reply, calls, error, say, tool_call

pytestmark = USES_LITELLM
NOW = {"Retry-After": "0"}


@pytest.fixture(params=["direct", "litellm"])
def client(request):
    return request.param


@pytest.fixture
def llm():
    provider = Provider()
    yield provider
    provider.close()
    assert provider.objections == []


@pytest.fixture(params=[False, True], ids=["whole", "stream"])
def caller(request, client, llm):
    with Caller(llm.url, client=client, stream=request.param) as made:
        yield made


def answered(reply):
    message = reply["message"]
    return [
        *HELLO,
        message,
        *({"role": "tool", "tool_call_id": c["id"], "content": "ok"} for c in message["tool_calls"]),
    ]


def test_an_answer_with_its_tokens_and_cost(caller, llm):
    llm.script.append(say("Grüße aus 東京, and more words"))
    reply = caller.ask(temperature=0.2, max_tokens=50)
    assert reply["message"] == {"role": "assistant", "content": "Grüße aus 東京, and more words"}
    assert caller.seen.shown == (reply["message"]["content"] if caller.stream else "")
    assert (reply["model"], reply["finish"], reply["tokens"]) == ("gpt-4o-mini", "stop", {"in": 100, "out": 10})
    assert reply["cost_usd"] == pytest.approx((100 * 0.15 + 10 * 0.6) / 1e6)
    sent = llm.requests[0]
    assert (sent["temperature"], sent["max_tokens"], bool(sent.get("stream"))) == (0.2, 50, caller.stream)
    assert "tools" not in sent and llm.authorization == f"Bearer {KEY}"


def test_a_round_trip_returns_what_the_provider_needs_and_leaves_the_request_alone(caller, llm):
    first = calls(
        {**tool_call("note", {"text": "a"}, "kept"), "extra_content": {"google": {"thought_signature": "s-1"}}}
    )
    first.message["reasoning_content"] = "r-1"
    llm.script += [first, say("done")]
    reply = caller.ask(tools=[NOTE])
    assert (reply["reasoning"], reply["finish"], caller.seen.shown) == ("r-1", "tool_calls", "")
    history = answered(reply)
    before = copy.deepcopy(history)
    assert caller.answer(history, tools=[NOTE]) == "done" and history == before
    sent = llm.requests[1]["messages"][1]
    assert sent["reasoning_content"] == "r-1" and sent["tool_calls"] == first.message["tool_calls"]


@pytest.mark.parametrize("arguments", ["", None, {}])
def test_empty_arguments_are_an_empty_object(caller, llm, arguments):
    made = tool_call("note", "")
    made["function"]["arguments"] = arguments
    llm.script.append(calls(made))
    assert caller.ask(tools=[NOTE])["message"]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_bad_ids_are_repaired(caller, llm):
    made = [tool_call("note", {"text": str(n)}, each) for n, each in enumerate(["x", "x", "", "y" * 46])]
    llm.script += [calls(*made, finish="stop"), say("ok")]
    reply = caller.ask(tools=[NOTE])
    got = reply["message"]["tool_calls"]
    assert [json.loads(each["function"]["arguments"])["text"] for each in got] == ["0", "1", "2", "3"]
    assert got[0]["id"] == "x" and all(len(each["id"]) <= 40 for each in got)
    assert caller.answer(answered(reply)) == "ok"


def test_a_malformed_call_is_reported_as_made_and_sent_back_well_formed(caller, llm):
    llm.script += [calls(tool_call("my note!", '{"text": "half'), finish="length"), say("ok")]
    reply = caller.ask(tools=[NOTE])
    assert reply["message"]["tool_calls"][0]["function"] == {"name": "my note!", "arguments": '{"text": "half'}
    caller.ask(answered(reply))
    assert llm.requests[1]["messages"][1]["tool_calls"][0]["function"] == {"name": "my_note_", "arguments": "{}"}


@pytest.mark.parametrize(
    "message",
    [
        {"content": "Four.", "reasoning": "two and two"},
        {"content": "<think>\ntwo and two\n</think>\n\nFour."},
        {"content": "two and two\n</think>\n\nFour."},
    ],
)
def test_reasoning_is_not_the_answer(caller, llm, message):
    llm.script.append(Reply({"role": "assistant", **message}))
    reply = caller.ask()
    assert (reply["message"]["content"].strip(), reply["reasoning"].strip()) == ("Four.", "two and two")
    assert caller.seen.shown == ("Four." if caller.stream else "") and "reasoning" not in reply["message"]


def test_passing_faults_are_retried_and_reported(caller, llm):
    gateway = Reply(status=502, body="<html><h1>Bad gateway</h1></html>", headers={"retry-after-ms": "20"})
    llm.script += [
        error(429, "slow down", headers={"Retry-After": formatdate(0, usegmt=True)}),
        gateway,
        say("lost " * 30, cut=True),
        say("ok"),
    ]
    assert caller.answer() == "ok" and len(llm.requests) == 4
    assert caller.seen.retries[:2] == [(1, "HTTP 429: slow down", 0), (2, "HTTP 502: Bad gateway", 0.02)]
    assert 1.5 <= caller.seen.retries[2][2] <= 2 and caller.seen.shown in ("", "ok")


def test_retries_end(caller, llm):
    llm.policy = lambda _: error(503, "overloaded", headers=NOW)
    with pytest.raises(RunError, match=f"'gpt-4o-mini' at {llm.url} failed after 4 attempts: HTTP 503: overloaded"):
        caller.ask()
    assert len(llm.requests) == 4


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (error(401, f"no entry for {KEY}"), r"no entry for \[redacted\].*Check the key in TEST_KEY"),
        (error(429, "pay first", "insufficient_quota"), "pay first"),
        (error(500, "hopeless", headers={"x-should-retry": "false"}), "hopeless"),
        (error(429, "later", headers={"Retry-After": "3600"}), "pause of 3600 seconds"),
        (error(404, "no such model"), "no such model.*Check the model's name"),
    ],
    ids=["key", "quota", "advice", "long-wait", "name"],
)
def test_a_lasting_fault_fails_at_once(caller, llm, reply, words):
    llm.script.append(reply)
    with pytest.raises(RunError, match=words):
        caller.ask()
    assert len(llm.requests) == 1


@pytest.mark.parametrize(
    "reply", [error(400, "too much", "context_length_exceeded"), error(500, "the prompt is too long")]
)
def test_overflow_has_its_own_error(caller, llm, reply):
    llm.script.append(reply)
    with pytest.raises(ContextOverflowError):
        caller.ask()


def test_a_cut_or_empty_reply_warns(caller, llm):
    llm.script += [say("The capital is", finish="length"), say("")]
    assert caller.ask()["finish"] == "length" and "max_tokens" in caller.seen.warnings[0]
    assert caller.answer() == "" and "empty" in caller.seen.warnings[0]


def test_a_lone_surrogate_is_sent_as_a_replacement_character(caller, llm):
    llm.script.append(say("ok"))
    caller.ask([{"role": "user", "content": "a\udcffb"}])
    assert llm.requests[0]["messages"][0]["content"] == "a\ufffdb"


def test_the_token_limit_takes_the_name_that_the_model_knows(caller, llm):
    refusal = error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    llm.script += [say("a"), refusal, say("b"), say("c")]
    for model in ("o4-mini", "deployment-7", "deployment-7"):
        caller.ask(model=model, max_tokens=9)
    assert [(each.get("max_tokens"), each.get("max_completion_tokens")) for each in llm.requests] == [
        (None, 9),
        (9, None),
        (None, 9),
        (None, 9),
    ]


def test_a_server_that_refuses_stream_options_is_asked_without(client, llm):
    llm.policy = lambda sent: (
        error(422, "stream_options: extra inputs are not permitted") if "stream_options" in sent else say("ok")
    )
    with Caller(llm.url, client=client, stream=True) as caller:
        reply = caller.ask()
    assert reply["message"]["content"] == "ok" and reply["tokens"]["in"] > 0 and caller.seen.retries == []


@pytest.mark.parametrize(
    ("streaming", "reply"),
    [
        (False, http({"error": {"message": "no credit left", "code": 402}})),
        (True, stream(chunk("So"), {"error": {"message": "no credit left", "code": 402}})),
    ],
    ids=["whole", "stream"],
)
def test_an_error_under_a_200_fails_the_call(client, streaming, reply):
    with (
        Server(reply) as server,
        Caller(server.url, client=client, stream=streaming) as caller,
        pytest.raises(RunError, match="no credit left"),
    ):
        caller.ask()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "first",
    [
        stream(chunk("lost")),
        stream(chunk("lost"), {"error": {"message": "busy", "code": 503}}),
        [
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: "
            + json.dumps(chunk("lost")).encode()
            + b"\n\n"
        ],
        CLOSE,
    ],
    ids=["ends-early", "busy", "falls-silent", "hangs-up"],
)
def test_a_broken_stream_is_asked_for_again(client, first):
    whole = stream(chunk("ok"), chunk({}, "stop"), "[DONE]")
    with Server(whole, first, whole) as server:
        with Caller(server.url, client=client, stream=True) as warm_up:  # litellm's first call is slow.
            warm_up.ask()
        with Caller(server.url, client=client, stream=True, timeout_s=2) as caller:
            assert caller.answer() == caller.seen.shown == "ok" and len(server.requests) == 3


@pytest.mark.parametrize("body", ["<html><title>Sign in</title></html>", '{"id": "c", "choices": []}'])
def test_what_is_not_a_completion_fails(client, body):
    with (
        Server(http(body)) as server,
        Caller(server.url, client=client) as caller,
        pytest.raises(RunError, match=r"Sign in|choices"),
    ):
        caller.ask()
    assert len(server.requests) == 1


def test_silence_and_a_closed_port_are_named(client):
    with (
        Server([]) as server,
        Caller(server.url, client=client, timeout_s=0.2, max_retries=0) as caller,
        pytest.raises(RunError, match=r"timed out after 0\.2 s"),
    ):
        caller.ask()
    with (
        Caller(f"http://127.0.0.1:{free_port()}", client=client, max_retries=1) as caller,
        pytest.raises(RunError, match=r"after 2 attempts.*onnect"),
    ):
        caller.ask()


def test_infra_sets_the_name_the_headers_the_query_and_the_price(client):
    settings = {"mappings": {"fast": "wire-1"}, "headers": {"X-Team": "env:TEAM"}, "prices": {"fast": Price(2, 10, 1)}}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 40}}
    with Server(http(completion("ok", usage=usage))) as server:
        env = {"TEAM": "blue", "BASE": f"{server.url}/chat/completions/?api-version=7"}
        with Caller("env:BASE", env, client=client, **settings) as caller:
            reply = caller.ask(model="fast")
    sent = server.requests[0]
    assert (sent.target, sent.body["model"], sent.headers["x-team"]) == (
        "/v1/chat/completions?api-version=7",
        "wire-1",
        "blue",
    )
    assert reply["cost_usd"] == pytest.approx((60 * 2 + 40 * 1 + 10 * 10) / 1e6)


def test_embeddings_come_back_in_order(client):
    rows = [{"object": "embedding", "index": index, "embedding": [float(index), 0.5]} for index in (1, 0)]
    whole = http({"data": rows, "model": "e", "usage": {"prompt_tokens": 2, "total_tokens": 2}})
    with Server(http("busy", 503, retry_after=0), whole) as server:
        endpoint = Endpoint("test", client, server.url, default_embedder="embedder-1")
        assert asyncio.run(embed(endpoint, {}, "", ["a", "b"])) == [[0.0, 0.5], [1.0, 0.5]]
    sent = server.requests[1]
    assert (sent.target, sent.body["model"], sent.body["input"]) == ("/v1/embeddings", "embedder-1", ["a", "b"])
