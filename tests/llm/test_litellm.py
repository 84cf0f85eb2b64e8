"""Other providers' wire formats, and which key goes where."""

import json
import subprocess
import sys

import pytest

from mas_runtime.core.errors import RunError, SetupError
from tests.llm.loopback import HELLO, KEY, NOTE, USES_LITELLM, Caller, Server, chunk, completion, http, stream
from tests.support.project import REPOSITORY

pytestmark = USES_LITELLM
MODES = pytest.mark.parametrize("streaming", [False, True], ids=["whole", "stream"])
OTHER_KEY = "other-key-5512-abcdefgh"


def anthropic(streaming, *blocks):
    stop = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
    usage = {"input_tokens": 30, "output_tokens": 7}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "usage": usage}
    if not streaming:
        return http({**message, "content": list(blocks), "stop_reason": stop})
    sent = [{"type": "message_start", "message": {**message, "content": []}}]
    for index, block in enumerate(blocks):
        if block["type"] == "tool_use":
            head, deltas = (
                {**block, "input": {}},
                [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
            )
        elif block["type"] == "thinking":
            head = {"type": "thinking", "thinking": ""}
            deltas = [{"type": "thinking_delta", "thinking": letter} for letter in block["thinking"]]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        else:
            head, deltas = {"type": "text", "text": ""}, [{"type": "text_delta", "text": block["text"]}]
        sent.append({"type": "content_block_start", "index": index, "content_block": head})
        sent += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        sent.append({"type": "content_block_stop", "index": index})
    return stream(
        *sent, {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}, {"type": "message_stop"}
    )


def responses(streaming, *items):
    usage = {"input_tokens": 30, "output_tokens": 7, "total_tokens": 37}
    whole = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "completed",
        "output": list(items),
        "usage": usage,
    }
    if not streaming:
        return http(whole)
    sent = [{"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"]}
        sent.append(
            {
                "type": "response.output_item.added",
                **place,
                "item": {**item, **({"arguments": ""} if "arguments" in item else {})},
            }
        )
        if item["type"] == "function_call":
            sent.append({"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]})
        elif item["type"] == "message":
            sent.append(
                {"type": "response.output_text.delta", **place, "content_index": 0, "delta": item["content"][0]["text"]}
            )
        sent.append({"type": "response.output_item.done", **place, "item": item})
    return stream(*sent, {"type": "response.completed", "response": whole})


THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed-1"}
CALL = {
    "type": "function_call",
    "id": "fc_1",
    "call_id": "call_1",
    "name": "note",
    "arguments": '{"text": "a"}',
    "status": "completed",
}
ANSWER = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "content": [{"type": "output_text", "text": "Saved.", "annotations": []}],
}


def round_trip(caller, model, **params):
    reply = caller.ask(model=model, tools=[NOTE], **params)
    (call,) = reply["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"text": "a"} and caller.seen.shown == ""
    assert (reply["tokens"]["in"], reply["tokens"]["out"]) == (30, 7)
    history = [*HELLO, reply["message"], {"role": "tool", "tool_call_id": call["id"], "content": "noted"}]
    assert caller.answer(history, model=model, tools=[NOTE], **params) == "Saved." and caller.seen.retries == []
    return reply


@MODES
def test_anthropic_gets_its_own_format_key_and_signed_thinking(streaming):
    thinking = {"type": "thinking", "thinking": "Note it.", "signature": "sig-1"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "note", "input": {"text": "a"}}
    with (
        Server(anthropic(streaming, thinking, use), anthropic(streaming, {"type": "text", "text": "Saved."})) as theirs,
        Server() as ours,
    ):
        env = {"TEST_KEY": KEY, "ANTHROPIC_API_KEY": OTHER_KEY, "ANTHROPIC_API_BASE": f"http://{theirs.address}"}
        with Caller(ours.url, env, client="auto", stream=streaming, headers={"X-Ours": "1"}) as caller:
            reply = round_trip(caller, "anthropic/claude-sonnet-4-5", reasoning_effort="low")
    sent = theirs.requests[1]
    assert (sent.target, sent.headers["x-api-key"], ours.requests) == ("/v1/messages", OTHER_KEY, [])
    assert KEY not in str(sent) and "x-ours" not in sent.headers
    assert sent.body["messages"][1]["content"] == [thinking, use]
    assert reply["reasoning"] == "Note it." and reply["cost_usd"] == pytest.approx((30 * 3 + 7 * 15) / 1e6)


@MODES
def test_anthropic_s_errors_are_read_like_any_others(streaming):
    busy = http({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, 529, retry_after=0)
    refused = http({"type": "error", "error": {"type": "authentication_error", "message": "invalid x-api-key"}}, 401)
    with Server(busy, refused) as server:
        env = {"ANTHROPIC_API_KEY": OTHER_KEY, "ANTHROPIC_API_BASE": f"http://{server.address}"}
        with (
            Caller("", env, client="auto", stream=streaming) as caller,
            pytest.raises(RunError, match=r"HTTP 401: invalid x-api-key.*ANTHROPIC_API_KEY"),
        ):
            caller.ask(model="anthropic/claude-sonnet-4-5")
    assert caller.seen.retries == [(1, "HTTP 529: Overloaded", 0)]


@MODES
def test_a_model_known_to_need_the_responses_api_goes_there(streaming):
    with (
        Server(responses(streaming, THOUGHT, CALL), responses(streaming, ANSWER)) as server,
        Caller(server.url, stream=streaming) as caller,
    ):
        round_trip(caller, "gpt-6-astra", max_tokens=99)
    sent = server.requests[1]
    assert (sent.target, sent.headers["authorization"]) == ("/v1/responses", f"Bearer {KEY}")
    assert (sent.body["model"], sent.body["max_output_tokens"], sent.body["tools"][0]["name"]) == (
        "gpt-6-astra",
        99,
        "note",
    )
    assert [item["type"] for item in sent.body["input"][1:]] == ["reasoning", "function_call", "function_call_output"]
    assert sent.body["input"][1]["encrypted_content"] == "sealed-1"


def test_a_refusal_sends_a_model_to_the_responses_api_from_then_on():
    refusal = http(
        {"error": {"message": "Function tools are not supported for this model here. Use /v1/responses."}}, 400
    )
    with Server(refusal, responses(False, CALL), responses(False, ANSWER)) as server, Caller(server.url) as caller:
        round_trip(caller, "deployment-7")
    assert [each.target for each in server.requests] == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]


def test_a_gateway_without_the_responses_api_gets_chat_completions():
    with Server(http("no such route", 404), http(completion("ok"))) as server, Caller(server.url) as caller:
        assert caller.answer(model="gpt-6-astra", tools=[NOTE]) == "ok"
    assert [each.target for each in server.requests] == ["/v1/responses", "/v1/chat/completions"]


@pytest.mark.parametrize(
    ("client", "name", "sent"),
    [
        ("litellm", "openai/gpt-4o-mini", "gpt-4o-mini"),
        ("litellm", "Qwen/Qwen3-8B", "Qwen/Qwen3-8B"),
        ("auto", "openai/gpt-4o-mini", "gpt-4o-mini"),
        ("auto", "openai/anthropic/claude", "anthropic/claude"),
        ("auto", "Qwen/Qwen3-8B", "Qwen/Qwen3-8B"),
        ("direct", "openai/gpt-oss-20b", "openai/gpt-oss-20b"),
    ],
)
def test_names_that_go_to_the_endpoint(client, name, sent):
    with Server(http(completion("ok"))) as server, Caller(server.url, client=client) as caller:
        caller.ask(model=name)
    assert (server.requests[0].body["model"], server.requests[0].headers["authorization"]) == (sent, f"Bearer {KEY}")


@pytest.mark.parametrize("model", ["hosted_vllm/m", "together_ai/m", "openai/m"])
def test_a_key_in_the_process_does_not_stand_in_for_a_missing_one(monkeypatch, model):
    monkeypatch.setenv("OPENAI_API_KEY", OTHER_KEY)
    with Server(http(completion("ok"))) as server, Caller(server.url, {}, client="litellm", api_key_env=None) as caller:
        caller.ask(model=model)
    assert OTHER_KEY not in str(server.requests)


def test_a_provider_s_missing_key_is_named():
    with (
        Server() as server,
        Caller(server.url, client="auto") as caller,
        pytest.raises(SetupError, match="set GROQ_API_KEY"),
    ):
        caller.ask(model="groq/llama-3.3-70b-versatile")


def test_params_cannot_move_the_call():
    with (
        Server() as ours,
        Server() as theirs,
        Caller(ours.url, client="litellm") as caller,
        pytest.raises(SetupError, match="base_url"),
    ):
        caller.ask(base_url=theirs.url)
    assert theirs.requests == []


def test_the_default_key_variable_is_not_another_provider_s():
    env = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": OTHER_KEY}
    with Server(anthropic(False, {"type": "text", "text": "ok"})) as server:
        with Caller(f"http://{server.address}", env, client="litellm", api_key_env="OPENAI_API_KEY") as caller:
            assert caller.answer(model="anthropic/claude-sonnet-4-5") == "ok"
        assert server.requests[0].headers["x-api-key"] == OTHER_KEY and KEY not in str(server.requests)


@MODES
@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-flash"])
def test_a_key_does_not_follow_a_redirect(model, streaming):
    with Server() as other, Server(http("", 307, location=other.url)) as server:
        with (
            Caller(server.url, client="litellm", stream=streaming) as caller,
            pytest.raises(RunError, match="redirects"),
        ):
            caller.ask(model=model)
        assert other.requests == []


def test_a_server_that_does_not_stream_is_asked_for_a_whole_reply():
    with Server(*[http(completion("ok"))] * 2) as server, Caller(server.url, client="litellm", stream=True) as caller:
        assert caller.answer() == caller.seen.shown == "ok"


def test_the_address_keeps_its_query_on_the_responses_api():
    with Server(responses(False, ANSWER)) as server, Caller(server.url + "?api-version=7") as caller:
        assert caller.answer(model="gpt-5-pro") == "Saved."
    assert server.requests[0].target == "/v1/responses?api-version=7"


def test_an_anthropic_stream_that_ends_early_is_asked_for_again():
    whole = anthropic(True, {"type": "text", "text": "ok"})
    cut = http(whole.partition(b"\r\n\r\n")[2].partition(b"event: content_block_stop")[0], kind="text/event-stream")
    with Server(cut, whole) as server, Caller(server.url, client="litellm", stream=True) as caller:
        assert caller.answer(model="anthropic/claude-sonnet-4-5") == caller.seen.shown == "ok"
        assert len(caller.seen.retries) == 1


def test_litellm_prints_nothing_and_exits_cleanly():
    code = """if True:
        import sys
        from tests.llm.loopback import Caller
        with Caller(sys.argv[1], client="litellm", stream=True) as caller:
            print(caller.answer())
    """
    with Server(http("busy", 503, retry_after=0), stream(chunk("ok", "stop"), "[DONE]")) as server:
        command = [sys.executable, "-W", "always::ResourceWarning", "-c", code, server.url]
        done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("ok\n", "")
