"""What holds for every wire format, spoken directly or through litellm, streamed or whole."""

import copy
import json

import pytest

from mas_runtime.core.errors import ContextOverflowError, ModelUnavailableError, RequestRefusedError, RunError
from mas_runtime.spec.endpoint import Price
from tests.llm.loopback import CLOSE, HELLO, KEY, NOTE, USES_LITELLM, Caller, Server, http, stream
from tests.llm.wire_formats import CHAT, MESSAGES, RESPONSES, Answer, refusal, served

pytestmark = USES_LITELLM
WIRES = pytest.mark.parametrize("wire", [CHAT, RESPONSES, MESSAGES], ids=["chat", "responses", "messages"])


class Link:
    """A client, and a server that speaks one format."""

    def __init__(self, wire, client, streaming, **settings):
        self.wire, self.streaming, self.server = wire, streaming, Server()
        env = {"TEST_KEY": KEY, "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_API_BASE": self.server.url}
        self.caller = Caller(self.server.url, env, client=client, stream=streaming, **settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.caller.__exit__()
        self.server.__exit__()

    def will_answer(self, *args, **fields):
        self.server.script.append(served(self.wire, self.streaming, *args, **fields))

    def ask(self, messages=HELLO, tools=(NOTE,), **options):
        return self.caller.ask(messages, **{"model": self.wire.model, "tools": tools, **options})

    @property
    def seen(self):
        return self.caller.seen

    @property
    def sent(self):
        return self.server.requests[-1]


@pytest.fixture(params=["auto", "litellm"], ids=["direct", "litellm"])
def client(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "stream"])
def link(request, wire, client):
    with Link(wire, client, request.param) as made:
        yield made


def with_results(reply):
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in reply["message"]["tool_calls"]]
    return [*HELLO, reply["message"], *results]


@WIRES
class TestContract:
    def test_an_answer(self, link, wire):
        link.will_answer("Grüße aus 東京, and more words")
        reply = link.ask(max_tokens=50)
        assert reply["message"]["content"] == "Grüße aus 東京, and more words"
        assert link.seen.shown == (reply["message"]["content"] if link.streaming else "")
        assert (reply["model"], reply["finish"], reply["tokens"]) == (wire.model, "stop", {"in": 30, "out": 7})
        assert (link.sent.target, link.sent.headers[wire.key_header].removeprefix("Bearer ")) == (wire.path, KEY)
        assert (link.sent.body[wire.limit], bool(link.sent.body.get("stream"))) == (50, link.streaming)
        assert link.seen.warnings == []

    def test_calls_and_reasoning_go_back_as_they_came(self, link, wire):
        calls = (("call_a", {"text": "the first note"}), ("call_b", {}))
        link.will_answer("Noting.", calls, signature="sealed-1")
        link.will_answer("Done.")
        reply = link.ask()
        assert (reply["finish"], reply["reasoning"], reply["message"]["content"]) == ("tool_calls", "Hm.", "Noting.")
        history = with_results(reply)
        before = copy.deepcopy(history)
        assert link.ask(history)["message"]["content"] == "Done." and history == before
        assert wire.read(link.sent.body) == [
            *[("user", "hello"), ("signature", "sealed-1"), ("assistant", "Noting.")],
            *[("call", call) for call in calls],
            *[("result", (id, "ok")) for id, _ in calls],
        ]
        assert "origin" not in json.dumps(link.sent.body)

    def test_reasoning_does_not_reach_another_model(self, link, wire):
        link.will_answer("", (("call_a", {}),), signature="sealed-1")
        link.will_answer("Done.")
        other = {CHAT: "gpt-5.1", RESPONSES: "gpt-6-sol", MESSAGES: "anthropic/claude-opus-5-5"}[wire]
        link.ask(with_results(link.ask()), model=other)
        assert wire.read(link.sent.body) == [("user", "hello"), ("call", ("call_a", {})), ("result", ("call_a", "ok"))]

    def test_system_messages_become_one_and_attachments_arrive(self, link, wire):
        image, pdf = "data:image/png;base64,AA==", "data:application/pdf;base64,JVBERg=="
        parts = [
            {"type": "text", "text": "Look."},
            {"type": "image_url", "image_url": {"url": image}},
            {"type": "file", "file": {"filename": "a.pdf", "file_data": pdf}},
        ]
        link.will_answer("ok")
        ours, theirs = ({"role": "system", "content": text} for text in ("Be brief.", "Use Welsh."))
        link.ask([ours, theirs, {"role": "user", "content": parts}])
        assert wire.read(link.sent.body) == [
            ("system", "Be brief.\n\nUse Welsh."),
            ("user", "Look."),
            ("attachment", image),
            ("attachment", pdf),
        ]

    def test_a_tool_s_schema_is_made_portable(self, link, wire):
        pair = {"type": "array", "prefixItems": [{"type": "number"}, {"type": "number"}]}
        schema = {"type": "object", "properties": {"spot": {"$ref": "#/$defs/Pair"}}, "$defs": {"Pair": pair}}
        link.will_answer("ok")
        link.ask(tools=[{"type": "function", "function": {"name": "depth", "parameters": schema}}])
        assert wire.schemas(link.sent.body) == [{"type": "object", "properties": {"spot": pair | {"items": {}}}}]
        assert "$defs" in schema and "items" not in pair

    def test_cache_reads_and_writes_are_counted_and_priced(self, wire, client):
        for streaming in (False, True):
            with Link(wire, client, streaming, prices={wire.model: Price(2, 10, 0.2)}) as link:
                link.will_answer("ok", sent=1000, cached=600, written=300)
                reply = link.ask()
            assert reply["tokens"] == {"in": 1000, "out": 7, "cached": 600, "cache_write": 300}
            assert reply["cost_usd"] == pytest.approx((100 * 2 + 600 * 0.2 + 300 * 2.5 + 7 * 10) / 1e6)

    def test_a_cut_reply_warns(self, link):
        link.will_answer("The capital is", finish="length")
        assert link.ask()["finish"] == "length" and "max_tokens" in link.seen.warnings[0]

    def test_a_withheld_reply_fails(self, link):
        link.will_answer(finish="content_filter")
        with pytest.raises(RequestRefusedError, match="content filter withheld the reply"):
            link.ask()

    def test_a_refused_temperature_is_dropped_with_a_warning(self, link):
        def answer(connection):
            refused = refusal("Unsupported parameter: 'temperature' is not supported with this model.")
            connection.sendall(refused if "temperature" in link.sent.body else served(link.wire, link.streaming, "ok"))

        link.server.script += [answer] * 2
        assert link.ask(temperature=0.2, reasoning_effort=None if link.wire is CHAT else "low")["finish"] == "stop"
        assert len(link.seen.warnings) == 1 and "temperature" in link.seen.warnings[0]

    def test_transient_failures_are_retried(self, link, monkeypatch):
        monkeypatch.setattr("random.uniform", lambda *_: 0)
        link.server.script += [refusal("Overloaded", 529, "overloaded_error", retry_after_ms=20), CLOSE]
        link.will_answer("ok")
        assert link.ask()["message"]["content"] == "ok" and len(link.server.requests) == 3
        assert link.seen.retries[0] == (1, "HTTP 529: Overloaded", 0.02)

    def test_a_stream_that_breaks_is_retried_after_the_pause_it_names(self, wire, client):
        opening = wire.events(Answer("words that will be lost"))[:4]
        with Link(wire, client, True) as link:
            link.server.script += [stream(*opening, wire.stream_error("Please try again in 30ms.")), stream(*opening)]
            link.will_answer("ok")
            assert link.ask()["message"]["content"] == link.seen.shown == "ok"
        assert len(link.seen.retries) == 2 and link.seen.retries[0][2] == 0.03

    @pytest.mark.parametrize(
        ("reply", "kind"),
        [
            (refusal("Internal error", 500, "api_error"), ModelUnavailableError),
            (refusal("Overloaded", 529, "overloaded_error"), ModelUnavailableError),
            (refusal("Slow down", 429, "rate_limit_error"), ModelUnavailableError),
            (refusal("Pay first", 429, "insufficient_quota"), ModelUnavailableError),
            (refusal("Your credit balance is too low to access the API."), ModelUnavailableError),
            (refusal("model: m", 404, "not_found_error"), ModelUnavailableError),
            (refusal("The requested model 'm' does not exist."), ModelUnavailableError),
            (refusal("image_url is only supported by certain models."), RequestRefusedError),
            (refusal("prompt is too long: 9 tokens > 8 maximum"), ContextOverflowError),
            (refusal("Request too large for m on tokens per min (TPM)", 429), ContextOverflowError),
            (refusal("Bad key", 401, "authentication_error"), RunError),
            (refusal("API key not valid. Please pass a valid API key."), RunError),
        ],
        ids=["500", "529", "429", "quota", "credit", "404", "name", "image", "long", "tpm", "401", "key"],
    )
    def test_each_failure_has_its_kind(self, wire, client, reply, kind):
        with Link(wire, client, False, max_retries=0) as link, pytest.raises(RunError) as caught:
            link.server.script += [reply] * 2
            link.ask()
        assert type(caught.value) is kind
        assert str(caught.value).startswith(f"the model '{wire.model.rpartition('/')[2]}' at http://127.0.0.1")

    def test_what_is_not_a_reply_fails(self, link):
        link.server.script += [http({"status": "fine"})] * 5
        with pytest.raises(RunError):
            link.ask()

    def test_a_reply_past_the_size_limit_fails(self, link, wire):
        whole = wire.whole(Answer("a" * 11_000_000))
        link.server.script.append(stream(whole) if link.streaming else http(whole))
        with pytest.raises(RunError, match="larger than the limit of 10 MB"):
            link.ask()
