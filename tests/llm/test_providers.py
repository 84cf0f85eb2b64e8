"""Servers that keep the rules of real providers, and word their refusals as those do."""

import asyncio
import copy
import itertools
import json
import os
import re
from unittest import mock

import pytest

from mas_runtime.core.errors import ContextOverflowError, RunError
from mas_runtime.llm.factory import embed
from mas_runtime.spec.endpoint import Endpoint
from tests.llm.loopback import HELLO, KEY, NOTE, USES_LITELLM, Caller, Server, chunk, completion, http, stream
from tests.llm.test_litellm import ANSWER, MODES, responses, round_trip

pytestmark = USES_LITELLM
CLIENTS = pytest.mark.parametrize("client", ["direct", "litellm"])
OK = http(completion("ok"))
CALL = {"id": "call_from_another_provider", "type": "function", "function": {"name": "note", "arguments": "{}"}}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
STEERED = [
    {"role": "user", "content": [PICTURE]},
    {"role": "assistant", "content": ""},
    {"role": "user", "content": "Again"},
    {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning_content": "mine"},
    {"role": "tool", "tool_call_id": CALL["id"], "content": "noted"},
    {"role": "user", "content": "In French"},
    {"role": "user", "content": "Briefly"},
]


@pytest.fixture(autouse=True)
def _environment():
    """A call through litellm copies its provider's variables into the process."""
    with mock.patch.dict(os.environ, AWS_EC2_METADATA_DISABLED="true"):
        yield


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("random.uniform", lambda *_: 0)


def refusal(message, status=400, **fields):
    return http({"error": {"message": message, **fields}}, status)


def ruled_by(rule):
    """A server whose every answer is what `rule` makes of the request's body."""
    server = Server()
    server.script = [lambda connection: connection.sendall(rule(server.requests[-1].body))] * 50
    return server


def mistral(body):
    for before, message in itertools.pairwise(body["messages"]):
        if (before["role"], message["role"]) == ("tool", "user"):
            return refusal("Unexpected role 'user' after role 'tool'")
        if message["role"] == "assistant" and not (message["content"] or message.get("tool_calls")):
            return refusal("Assistant message must have either content or tool_calls, but not none.")
        if message["role"] == "tool" and not re.fullmatch("[a-zA-Z0-9]{9}", sent := message["tool_call_id"]):
            return refusal(f"Tool call id was {sent} but must be a-z, A-Z, 0-9, with a length of 9.")
    return OK


def gemma_template(body):
    if any(before["role"] == message["role"] for before, message in itertools.pairwise(body["messages"])):
        return refusal("Conversation roles must alternate user/assistant/user/assistant/...", 500)
    return OK


@pytest.mark.parametrize("rule", [mistral, gemma_template])
def test_a_steered_conversation_is_put_in_the_order_that_the_server_wants(rule):
    history = copy.deepcopy(STEERED)
    with ruled_by(rule) as server, Caller(server.url) as caller:
        assert caller.answer(history) == "ok" and caller.seen.retries == []
        learnt = len(server.requests)
        caller.ask(history)
    assert history == STEERED and len(server.requests) == learnt + 1
    first, calling, result, bridge, last = server.requests[-1].body["messages"]
    assert first["content"] == [PICTURE, {"type": "text", "text": "Again"}]
    assert calling["tool_calls"][0]["id"] == result["tool_call_id"] and bridge["role"] == "assistant"
    assert last == {"role": "user", "content": "In French\n\nBriefly"}


def test_deepseek_gets_reasoning_on_the_replies_that_had_none():
    def deepseek(body):
        if all(each.get("reasoning_content") for each in body["messages"] if each["role"] == "assistant"):
            return OK
        return refusal("The `reasoning_content` in the thinking mode must be passed back to the API.")

    with ruled_by(deepseek) as server, Caller(server.url) as caller:
        assert caller.answer(STEERED, tools=[NOTE]) == "ok"
    assert server.requests[1].body["messages"][3]["reasoning_content"] == "mine"


@CLIENTS
def test_a_model_that_may_not_stream_is_asked_for_a_whole_reply(client):
    unverified = refusal("Your organization must be verified to stream this model.", param="stream")
    with (
        ruled_by(lambda body: unverified if body.get("stream") else OK) as server,
        Caller(server.url, client=client, stream=True) as caller,
    ):
        assert caller.answer() == caller.seen.shown == "ok"


@CLIENTS
@MODES
@pytest.mark.parametrize("finish", ["insufficient_system_resource", "network_error", "abort"])
def test_a_reply_that_the_server_broke_off_is_not_the_answer(client, streaming, finish, no_waiting):
    script = [
        stream(chunk(text), chunk({}, why), "[DONE]") if streaming else http(completion(text, why))
        for text, why in [("Half of", finish), ("ok", "stop")]
    ]
    with Server(*script) as server, Caller(server.url, client=client, stream=streaming) as caller:
        assert caller.answer() == "ok"
    assert finish in caller.seen.retries[0][1] and caller.seen.shown == ("ok" if streaming else "")


@pytest.mark.parametrize(
    ("sent", "finish"),
    [("sensitive", "content_filter"), ("content_filter: SAFETY", "content_filter"), ("MAX_TOKENS", "length")],
)
def test_other_words_for_a_cut_reply_warn_too(sent, finish):
    with Server(http(completion("Half of", sent))) as server, Caller(server.url) as caller:
        assert caller.ask()["finish"] == finish and len(caller.seen.warnings) == 1


@pytest.mark.parametrize(
    ("model", "streaming", "first"),
    [
        ("m", False, refusal("Failed to call a function.", code="tool_use_failed")),
        ("m", True, stream({"error": {"message": "Failed", "code": "tool_use_failed", "status_code": 400}})),
        ("groq/m", False, refusal("Failed to call a function.", code="tool_use_failed")),
        ("groq/m", True, stream({"error": {"message": "Failed", "code": "tool_use_failed", "status_code": 400}})),
        ("m", False, http(completion({}, "function_call_filter: MALFORMED_FUNCTION_CALL"))),
    ],
    ids=["groq", "groq-stream", "litellm", "litellm-stream", "gemini"],
)
def test_a_call_that_the_server_threw_away_is_asked_for_again(model, streaming, first, no_waiting):
    with Server(first, stream(chunk("ok", "stop"), "[DONE]") if streaming else OK) as server:
        env = {"GROQ_API_KEY": KEY, "GROQ_API_BASE": server.url}
        with Caller(server.url, env, client="auto", stream=streaming) as caller:
            assert caller.answer(model=model, tools=[NOTE]) == "ok" and len(caller.seen.retries) == 1


def test_google_s_pause_is_kept_and_its_daily_quota_is_not_waited_for():
    def exhausted(period):
        violations = [{"quotaId": f"GenerateRequests{each}PerProjectPerModel"} for each in ("PerMinute", period)]
        details = [{"violations": violations}, {"retryDelay": "0.03s"}]
        return http([{"error": {"code": 429, "message": "Over your quota", "details": details}}], 429)

    with (
        Server(exhausted("PerMinute"), exhausted("PerDay")) as server,
        Caller(server.url) as caller,
        pytest.raises(RunError, match="after 2 attempts: HTTP 429: Over your quota"),
    ):
        caller.ask()
    assert [wait for *_, wait in caller.seen.retries] == [0.03]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000"),
        (400, "The number of tokens to keep from the initial prompt is greater than the context length"),
        (400, "Trying to keep the first 5000 tokens when context the overflows."),
        (400, "Your request exceeded model token limit: 262144"),
        (400, "Range of input length should be [1, 30720]"),
        (400, "prompt too long; exceeded max context length by 9 tokens"),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096"),
        (413, "Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested 9000"),
    ],
)
def test_overflow_in_each_provider_s_words(status, words):
    with Server(refusal(words, status)) as server, Caller(server.url) as caller, pytest.raises(ContextOverflowError):
        caller.ask()


def test_a_quote_that_was_cut_still_says_so():
    with Server(refusal("word " * 200)) as server, Caller(server.url) as caller, pytest.raises(RunError) as caught:
        caller.ask()
    assert str(caught.value).endswith("word ...")


@pytest.mark.parametrize(("own_key", "cost"), [(True, 2.25), (False, 0.25)])
def test_with_one_s_own_key_at_openrouter_the_provider_s_bill_counts_too(own_key, cost):
    usage = {"prompt_tokens": 1, "cost": 0.25, "is_byok": own_key, "cost_details": {"upstream_inference_cost": 2}}
    with Server(http(completion("ok", usage=usage))) as server, Caller(server.url) as caller:
        assert caller.ask()["cost_usd"] == cost


def test_the_responses_api_keeps_optional_arguments_optional_and_stores_nothing():
    with Server(*[responses(False, ANSWER)] * 2) as server, Caller(server.url) as caller:
        caller.ask(model="gpt-6-astra", tools=[NOTE])
        caller.ask(model="gpt-6-astra", tools=[NOTE], store=True)
    sent, stored = (each.body for each in server.requests)
    assert (sent["tools"][0]["strict"], sent["store"], stored["store"]) == (False, False, True)
    assert sent["include"] == ["reasoning.encrypted_content"] and "strict" not in NOTE["function"]


@MODES
def test_ollama_is_asked_for_a_chat_at_the_address_that_standard_ollama_uses(streaming):
    def ollama(body):
        if "messages" not in body:  # litellm asks what the model can do.
            return http({"template": "tools", "model_info": {}})
        asking = {"content": "", "tool_calls": [{"function": {"name": "note", "arguments": {"text": "a"}}}]}
        message = {"role": "assistant", **(asking if len(body["messages"]) == 1 else {"content": "Saved."})}
        reply = {"model": "qwen3", "created_at": "now", "message": message, "done": True, "done_reason": "stop"}
        return http(json.dumps(reply | {"prompt_eval_count": 30, "eval_count": 7}) + "\n")

    with ruled_by(ollama) as server:
        with Caller("", {"OLLAMA_BASE_URL": server.url}, client="auto", stream=streaming) as caller:
            round_trip(caller, "ollama/qwen3")
        chats = [each for each in server.requests if each.target != "/api/show"]
    assert [each.target for each in chats] == ["/api/chat"] * 2
    assert chats[0].body["tools"] == [NOTE] and "format" not in chats[0].body


@MODES
def test_gemini_gets_its_own_format_and_its_signature_back(streaming):
    def gemini(part):
        usage = {"promptTokenCount": 30, "candidatesTokenCount": 3, "thoughtsTokenCount": 4, "totalTokenCount": 37}
        reply = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP", "index": 0}]}
        return (stream if streaming else http)(reply | {"usageMetadata": usage})

    asking = {"functionCall": {"name": "note", "args": {"text": "a"}}, "thoughtSignature": "c2lnbmVk"}
    with Server(gemini(asking), gemini({"text": "Saved."})) as server:
        env = {"GOOGLE_API_KEY": KEY, "GEMINI_API_BASE": server.url}
        with Caller("", env, client="auto", stream=streaming) as caller:
            round_trip(caller, "gemini/gemini-3-pro-preview")
    sent = server.requests[1]
    assert sent.headers["x-goog-api-key"] == KEY
    assert [part["thoughtSignature"] for part in sent.body["contents"][1]["parts"]] == ["c2lnbmVk"]


def test_bedrock_is_signed_with_the_credentials_of_the_agent_s_variables():
    def bedrock(block, stop):
        usage = {"inputTokens": 30, "outputTokens": 7, "totalTokens": 37}
        return http(
            {"output": {"message": {"role": "assistant", "content": [block]}}, "stopReason": stop, "usage": usage}
        )

    asking = {"toolUse": {"toolUseId": "tooluse_1", "name": "note", "input": {"text": "a"}}}
    env = {"AWS_ACCESS_KEY_ID": "MADEUPID", "AWS_SECRET_ACCESS_KEY": KEY, "AWS_REGION": "eu-west-1"}
    with (
        Server(bedrock(asking, "tool_use"), bedrock({"text": "Saved."}, "end_turn")) as server,
        Caller("", env | {"BEDROCK_API_BASE": f"http://{server.address}"}, client="auto") as caller,
    ):
        reply = round_trip(caller, "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0")
    assert re.search(r"Credential=MADEUPID/\d+/eu-west-1/bedrock/", server.requests[1].headers["authorization"])
    assert reply["cost_usd"] > 0 and KEY not in str(server.requests)


@pytest.mark.parametrize(
    ("model", "reply", "route"),
    [
        ("azure/mine", OK, "/openai/deployments/mine/chat/completions"),
        ("azure/gpt-5.5", responses(False, ANSWER), "/openai/v1/responses"),
    ],
    ids=["chat", "responses"],
)
def test_azure_is_found_by_the_variables_that_its_portal_names(model, reply, route):
    with Server(reply) as server:
        env = {"AZURE_OPENAI_API_KEY": KEY, "AZURE_OPENAI_ENDPOINT": f"http://{server.address}/"}
        with Caller("", env, client="auto") as caller:
            assert caller.answer(model=model, tools=[NOTE]) in ("ok", "Saved.")
    assert (server.requests[0].target.partition("?")[0], server.requests[0].headers["api-key"]) == (route, KEY)


def test_a_setting_that_the_provider_lacks_is_named_with_what_to_do():
    with (
        Server() as server,
        Caller(server.url, client="litellm") as caller,
        pytest.raises(
            RunError, match=r"does not support parameters: \['seed'\]\. Remove them from the model's settings\.$"
        ),
    ):
        caller.ask(HELLO, model="anthropic/claude-sonnet-4-5", seed=1)


def small_embedder(body):
    texts = body["input"]
    if len(texts) > 10:
        return refusal("batch size is invalid, it should not be larger than 10")
    if max(map(len, texts)) > 1000:
        return refusal("This model's maximum context length is 256 tokens")
    return http({"data": [{"embedding": [len(text)]} for text in texts]}) if all(texts) else refusal("empty input")


def test_embeddings_are_asked_for_in_the_sizes_that_the_server_takes():
    with ruled_by(small_embedder) as server:
        texts = ["", *("x" * length for length in range(1, 25)), "y" * 3000, "z"]
        vectors = asyncio.run(embed(Endpoint("test", api_base=server.url), {}, "e", texts))
    assert [length for (length,) in vectors] == [1, *range(1, 25), 750, 1]


def test_an_embedder_that_refuses_any_size_is_given_up():
    with ruled_by(lambda _: refusal("no such model")) as server, pytest.raises(RunError, match="no such model"):
        asyncio.run(embed(Endpoint("test", api_base=server.url), {}, "e", ["x" * 999] * 96))
    assert len(server.requests) == 7


def gemini_caller(server, streaming=False):
    return Caller("", {"GEMINI_API_KEY": KEY, "GEMINI_API_BASE": server.url}, client="auto", stream=streaming)


@MODES
@pytest.mark.parametrize("reason", ["MODEL_ARMOR", "SAFETY", "A_NEW_REASON"])
def test_a_reply_that_gemini_withheld_is_a_failure(streaming, reason):
    usage = {"promptTokenCount": 9, "totalTokenCount": 9}
    withheld = (stream if streaming else http)({"candidates": [{"finishReason": reason}], "usageMetadata": usage})
    with (
        Server(withheld) as server,
        gemini_caller(server, streaming) as caller,
        pytest.raises(RunError, match="withheld the reply"),
    ):
        caller.ask(model="gemini/gemini-3.8-flash")


def test_gemini_is_not_told_that_untyped_parameters_are_objects():
    properties = {
        "any": {},
        "mode": {"enum": ["a"]},
        "pair": {"type": "array", "prefixItems": [{"type": "number"}] * 2},
    }
    tool = {"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": properties}}}
    reply = {"candidates": [{"content": {"role": "model", "parts": [{"text": "ok"}]}, "finishReason": "STOP"}]}
    with Server(http(reply | {"usageMetadata": {"promptTokenCount": 9}})) as server, gemini_caller(server) as caller:
        caller.ask(model="gemini/gemini-3.8-flash", tools=[tool])
    ((declared,),) = server.requests[0].body["tools"][0].values()
    sent = declared["parameters"]["properties"]
    assert {"string", "number", "boolean"} <= {each["type"] for each in sent["any"]["anyOf"]}
    assert (sent["mode"]["type"], sent["pair"]["items"]) == ("string", {"type": "number"})


def test_gemini_gets_a_placeholder_signature_for_another_model_s_call():
    missing = refusal("Function call is missing a thought_signature in functionCall parts.")
    with Server(missing, OK) as server, Caller(server.url) as caller:
        assert caller.answer(STEERED) == "ok"
    (call,) = server.requests[1].body["messages"][3]["tool_calls"]
    assert call["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}


@MODES
@pytest.mark.parametrize(("finish", "answer"), [("stop", "It is 30°C."), ("length", "")])
def test_an_unclosed_think_tag_hides_the_text_only_if_the_reply_was_cut(streaming, finish, answer):
    text = " <think> It is 30°C."
    reply = stream(chunk(text, finish)) if streaming else http(completion(text, finish))
    with Server(reply) as server, Caller(server.url, stream=streaming) as caller:
        assert caller.answer() == answer and len(caller.seen.warnings) == 1
    assert caller.seen.shown == (answer if streaming else "")


@pytest.mark.parametrize(
    ("name", "words", "counted", "warned"),
    [("standard:ollama", 9000, 3100, 1), ("standard:ollama", 3500, 4096, 1), ("standard:ollama", 9000, 9100, 0), ("gateway", 9000, 4096, 0)],
)  # fmt: skip
def test_a_prompt_that_ollama_cut_is_reported(name, words, counted, warned):
    reply = http(completion("ok", usage={"prompt_tokens": counted, "completion_tokens": 1}))
    with Server(reply) as server, Caller(server.url, name=name) as caller:
        caller.ask([{"role": "user", "content": "word " * words}])
    assert ["OLLAMA_CONTEXT_LENGTH" in each for each in caller.seen.warnings] == [True] * warned


@CLIENTS
@pytest.mark.parametrize(
    ("variable", "expected"), [("OPENAI_API_KEY", ("org-1", "proj_1")), ("TEST_KEY", (None, None))]
)
def test_openai_s_organization_and_project_go_only_with_its_key(client, variable, expected):
    env = {variable: KEY, "OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "proj_1"}
    with Server(OK) as server, Caller(server.url, env, client=client, api_key_env=variable) as caller:
        caller.ask()
    headers = server.requests[0].headers
    assert (headers.get("openai-organization"), headers.get("openai-project")) == expected
