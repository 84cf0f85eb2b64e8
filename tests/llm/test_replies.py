"""Replies as real servers send them, through the direct client."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mas_runtime.core.errors import RunError
from mas_runtime.llm.thinking import AnswerFilter, split_thought
from mas_runtime.net.sse import EventReader
from tests.llm.loopback import CLOSE, HELLO, NOTE, Caller, Server, chunk, completion, events, http, stream


def read(body, *, streaming=True, history=HELLO, **options):
    with Server(body) as server, Caller(server.url, stream=streaming, max_retries=0) as caller:
        return caller.ask(history, **options), caller.seen


def deltas(*pieces, finish="stop"):
    return stream(*map(chunk, pieces), chunk({}, finish), "[DONE]")


def part(name=None, arguments="", **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


def made(reply):
    return [
        (call["function"]["name"], json.loads(call["function"]["arguments"])) for call in reply["message"]["tool_calls"]
    ]


TWO_CALLS = {
    "interleaved": [
        part("f", index=0, id="a"),
        part("f", index=1, id="b"),
        part(None, '{"n": 1}', index=0),
        part(None, '{"n": 2}', index=1),
    ],
    "one index": [
        part("f", '{"n"', index=0, id="a"),
        part(None, ": 1}", index=0),
        part("f", '{"n": 2}', index=0, id="b"),
    ],
    "no index": [
        part("f", '{"n"', id="a"),
        part("f", '{"n"', id="b"),
        part(None, ": 1}", id="a"),
        part(None, ": 2}", id="b"),
    ],
    "no index or id": [part("f", '{"n": 1}'), part("f"), part(None, '{"n": 2}')],
    "one index and id": [part("f", '{"n": 1}', index=0, id="a"), part("f", '{"n": 2}', index=0, id="a")],
    "repeated heads": [
        part("f", '{"n"', index=0, id="a"),
        part("f", ": 1}", index=0, id="a"),
        part("f", index=0, id="a"),
        part("f", '{"n": 2}', index=1, id="b"),
    ],
    "an id a fragment": [
        part("f", '{"n"', index=0, id="a"),
        part(None, ": 1}", index=0, id="b"),
        part("f", '{"n": 2}', index=1, id="c"),
    ],
    "an index a fragment": [
        part("f", '{"n"', index=0, id="a"),
        part(None, ": 1}", index=1),
        part("f", '{"n": 2}', index=2, id="b"),
    ],
    "placeholder": [
        part("f", "{}", index=0, id="a"),
        part(None, '{"n": 1}', index=0),
        part("f", {"n": 2}, index=1, id="b"),
    ],
}


@pytest.mark.parametrize("case", TWO_CALLS)
def test_streamed_calls_are_told_apart(case):
    reply, _ = read(deltas(*TWO_CALLS[case]))
    assert made(reply) == [("f", {"n": 1}), ("f", {"n": 2})]
    assert len({call["id"] for call in reply["message"]["tool_calls"]}) == 2


def test_the_same_call_twice_is_two_calls():
    reply, _ = read(deltas(part("roll", "{}", index=0, id="a"), part("roll", "{}", index=0, id="a")))
    assert made(reply) == [("roll", {}), ("roll", {})]


def test_a_signature_that_comes_alone_joins_its_call():
    signature = {"google": {"thought_signature": "s-1"}}
    reply, _ = read(deltas(part("f", "{}", id="a"), {"tool_calls": [{"extra_content": signature}]}))
    assert reply["message"]["tool_calls"] == [
        {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}, "extra_content": signature}
    ]


def test_an_id_from_an_earlier_step_is_replaced_the_same_way_every_time():
    body = http(completion(part("f", "{}", id="call_0")))
    first = read(body)[0]["message"]
    history = [*HELLO, first, {"role": "tool", "tool_call_id": "call_0", "content": "ok"}]
    ids = {read(body, history=history)[0]["message"]["tool_calls"][0]["id"] for _ in range(2)}
    assert first["tool_calls"][0]["id"] == "call_0" and len(ids) == 1 and "call_0" not in ids


def test_a_legacy_function_call_is_a_tool_call():
    whole = http(
        completion({"content": None, "function_call": {"name": "f", "arguments": '{"n": 1}'}}, "function_call")
    )
    pieces = deltas({"function_call": {"name": "f", "arguments": '{"n"'}}, {"function_call": {"arguments": ": 1}"}})
    assert made(read(whole)[0]) == made(read(pieces)[0]) == [("f", {"n": 1})]


def test_fields_that_strict_servers_refuse_are_not_kept():
    noise = {
        "content": "Hi.",
        "refusal": None,
        "annotations": [],
        "tool_calls": [],
        "audio": None,
        "reasoning_content": None,
        "channel": "final",
    }
    assert read(http(completion(noise)))[0]["message"] == {"role": "assistant", "content": "Hi."}


def test_reasoning_blocks_are_joined_and_signed():
    block = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    pieces = [
        {"reasoning": text, "reasoning_details": [{**block, "text": text, "signature": ""}]}
        for text in ("Two ", "and two.")
    ]
    reply, seen = read(deltas(*pieces, {"reasoning_details": [{**block, "signature": "s"}, sealed]}, "Four."))
    assert reply["message"]["reasoning_details"] == [{**block, "text": "Two and two.", "signature": "s"}, sealed]
    assert (reply["reasoning"], seen.shown) == ("Two and two.", "Four.")


def test_content_in_parts():
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "text", "text": "Fo"},
        {"type": "text", "text": "ur."},
    ]
    reply, seen = read(http(completion({"content": parts})))
    assert (reply["message"]["content"], reply["reasoning"], seen.shown) == ("Four.", "Hm.", "Four.")


@pytest.mark.parametrize(
    "text",
    [
        "Wrap it in <think>these</think> tags.",
        "The tag `</think>` ends it.",
        "Write </think> to end it.",
        "<b>bold</b>",
        "[1] a note",
        "<",
        "  indented",
    ],
)
def test_an_answer_that_only_looks_like_reasoning_is_untouched(text):
    reply, seen = read(deltas(*text))
    assert reply["message"]["content"] == seen.shown == text and seen.retries == []


def test_thought_that_never_ends_is_no_answer():
    reply, seen = read(deltas("<thi", "nk>First, ", finish="length"))
    assert (reply["message"]["content"], reply["reasoning"], seen.shown) == ("", "First,", "")
    assert "before it gave any answer" in seen.warnings[0]


def test_a_model_that_starts_inside_its_thought_is_found_out_once():
    body = deltas("Two and two.", "</thi", "nk>\n", "Four.")
    with Server(body, body, body) as server, Caller(server.url, stream=True) as caller:
        retractions = []
        for model in ("unknown", "unknown", "deepseek-r1"):
            assert caller.answer(model=model) == caller.seen.shown == "Four."
            retractions.append(len(caller.seen.retries))
    assert retractions == [1, 0, 0]


PIECES = st.lists(
    st.sampled_from(
        ["<think>", "</think>", "<", "/", "think", ">", "<thinking>", "</thinking>", "a", " ", "\n", "`", "."]
    ),
    max_size=10,
)


@given(PIECES, st.booleans())
def test_the_streamed_text_is_the_answer_however_it_is_split(pieces, expect_closing):
    answer, shown = split_thought("".join(pieces))[1], ""
    sieve = AnswerFilter(expect_closing=expect_closing)
    for piece in pieces:
        passed = sieve.feed(piece)
        shown = ("" if sieve.retracted else shown) + passed
    assert shown + sieve.rest(answer) == answer


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(1, 12)))
def test_events_survive_any_split_and_any_line_ending(ending, sizes):
    wire = ending.join([": hello", "", "data: 東京", "data:two", "", "event: error", "data: last"]).encode()
    reader, got = EventReader(), []
    for size in [*sizes, len(wire)]:
        got += reader.feed(wire[:size])
        wire = wire[size:]
    assert got + reader.finish() == [(b"", "東京\ntwo".encode()), (b"error", b"last")]


def test_half_characters_are_joined_or_replaced():
    reply, seen = read(deltas("a\ud83d", "\ude00b\udc80"))
    assert reply["message"]["content"] == seen.shown == "a😀b\ufffd"


STREAM = events(chunk("o"), chunk("k", "stop"))


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        http(completion("ok")),
        http("\n\n   " + json.dumps(completion("ok")), kind="text/event-stream"),
        http(STREAM),
        http("\ufeff: keep-alive\r\n\r\n" + STREAM.replace("\n", "\r\n")),
        http(STREAM.replace("\n\n", "\n") + "data: [DONE]\n"),
        http("".join(f"data: {line}\n" for line in json.dumps(chunk("ok", "stop"), indent=1).splitlines())),
        stream({"choices": [], "prompt_filter_results": []}, chunk("ok"), "[DONE]"),
        [b"HTTP/1.0 200 OK\r\n\r\n" + STREAM.encode(), CLOSE],
        [
            b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
            *(b"1\r\n%c\r\n" % byte for byte in (STREAM + events("[DONE]")).encode()),
        ],
    ],
    ids=[
        "whole",
        "padded",
        "no-done",
        "crlf",
        "no-blank-lines",
        "multi-line",
        "no-finish",
        "until-close",
        "never-ends",
    ],
)
def test_the_body_decides_how_it_is_read(body, streaming):
    reply, seen = read(body, streaming=streaming)
    assert reply["message"]["content"] == "ok" and seen.shown == ("ok" if streaming else "")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (http([{"error": {"code": 400, "message": "wrapped"}}], 400), "HTTP 400: wrapped"),
        (http({"detail": "plain"}, 422), "HTTP 422: plain"),
        (http({"error": {"message": "upstream", "metadata": {"raw": "the real cause"}}}), "upstream: the real cause"),
        (http({"choices": [{"finish_reason": "error", "error": {"message": "in the choice"}}]}), "in the choice"),
        (http(events(chunk("a")) + 'event: error\ndata: {"message": "named event"}\n\n'), "named event"),
        (http({"error": "a \x1b[2Jstring"}), r"a \[2Jstring"),
        (http(completion("", "content_filter")), "content filter"),
        (http({"choices": "none"}), "not a chat completion"),
        (http("[" * 100_000), "not JSON"),
        (http("moved", 307, location="http://127.0.0.1:9/v2?key=1"), r"redirects to http://127.0.0.1:9/v2\. "),
        (b"-ERR unknown command\r\n\r\n", "not HTTP"),
    ],
    ids=range(11),
)
def test_a_failure_is_quoted(body, words):
    with pytest.raises(RunError, match=words):
        read(body)


def test_a_refusal_is_the_answer():
    assert read(http(completion({"content": None, "refusal": "I can't."})))[0]["message"]["content"] == "I can't."


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 31}, {"in": 9, "out": 22}),
        (
            {
                "prompt_tokens": 9,
                "completion_tokens": 2,
                "prompt_cache_hit_tokens": 4,
                "completion_tokens_details": {"reasoning_tokens": 1},
            },
            {"in": 9, "out": 2, "cached": 4, "reasoning": 1},
        ),
        ({"prompt_tokens": None, "prompt_tokens_details": None}, {"in": 5, "out": 14}),
        (None, {"in": 5, "out": 14}),
    ],
)
def test_tokens_are_read_or_estimated(usage, tokens):
    assert read(http(completion("x" * 30, usage=usage)))[0]["tokens"] == tokens


def test_the_provider_s_own_cost_wins_and_an_unknown_model_has_none():
    assert read(http(completion("ok", usage={"prompt_tokens": 1, "cost": 0.25})))[0]["cost_usd"] == 0.25
    assert read(http(completion("ok")), model="nobody-s-model")[0]["cost_usd"] is None


def test_another_provider_s_fields_are_dropped_for_a_server_that_refuses_them():
    history = [*HELLO, {"role": "assistant", "content": None, "reasoning_content": "r"}, *HELLO]
    with (
        Server(http({"error": "property 'reasoning_content' is unsupported"}, 400), http(completion("ok"))) as server,
        Caller(server.url) as caller,
    ):
        caller.ask(history, tool_choice="auto")
    assert server.requests[1].body == {
        "model": "gpt-4o-mini",
        "messages": [*HELLO, {"role": "assistant", "content": ""}, *HELLO],
    }


def test_a_model_without_function_calling_is_remembered():
    with (
        Server(http({"error": {"message": "tiny does not support tools"}}, 400)) as server,
        Caller(server.url) as caller,
    ):
        with pytest.raises(RunError, match="tool_calling: text"):
            caller.ask(model="tiny", tools=[NOTE])
        assert [caller.runner.run(caller.model.takes_tools(name, caller.seen)) for name in ("tiny", "other")] == [
            False,
            True,
        ]
