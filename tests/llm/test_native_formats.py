"""What is particular to Anthropic's Messages and OpenAI's Responses, when they are spoken directly."""

import json

import pytest

from mas_runtime.core.errors import SetupError
from tests.llm.loopback import HELLO, KEY, NOTE, USES_LITELLM, http
from tests.llm.test_contract import Link, with_results
from tests.llm.wire_formats import CHAT, MESSAGES, RESPONSES, Answer, refusal

pytestmark = USES_LITELLM
MARK = {"type": "ephemeral"}
CALL = {"id": "call_1", "type": "function", "function": {"name": "note", "arguments": "{}"}}
RESULT = {"role": "tool", "tool_call_id": "call_1", "content": "ok"}
STALE = refusal("messages.1.content.0: Invalid `signature`. The block is bound to a different conversation.")


def sent_for(wire, *args, client="auto", **options):
    with Link(wire, client, False) as link:
        link.will_answer("ok")
        link.ask(*args, **options)
    return link.sent.body


@pytest.mark.parametrize("wire", [MESSAGES, RESPONSES], ids=["messages", "responses"])
def test_a_chat_imports_nothing_heavy(p, wire):
    p.agent(f"tools: [calculator]\nmodels: [{{model: {wire.model}}}]")
    with Link(wire, "auto", False) as link:
        link.will_answer("ok")
        url = link.server.url
        p.env |= {"OPENAI_BASE_URL": url, "ANTHROPIC_API_BASE": url, "ANTHROPIC_API_KEY": KEY}
        p.env["PYTHONPROFILEIMPORTTIME"] = "1"
        done = p.run("chat", "agent.yaml", "-q", "hi")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.stdout, link.sent.target) == ("ok\n", wire.path)
    assert "json" in imported and not imported & {"litellm", "pydantic", "openai", "anthropic", "httpx"}


@pytest.mark.parametrize(
    ("wire", "fields"),
    [
        (MESSAGES, {"reasoning_content": "Hm.", "thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]}),
        (RESPONSES, {"reasoning_items": [{"id": "rs_1", "type": "reasoning", "encrypted_content": "s", "summary": []}]}),
    ],
    ids=["messages", "responses"],
)  # fmt: skip
def test_reasoning_that_the_first_release_stored_through_litellm_is_sent_back(wire, fields):
    stored = {"role": "assistant", "content": None, "tool_calls": [CALL | {"caller": {"type": "direct"}}], **fields}
    body = sent_for(wire, [*HELLO, stored, RESULT])
    assert wire.read(body)[1:] == [("signature", "s"), ("call", ("call_1", {})), ("result", ("call_1", "ok"))]
    assert "reasoning_content" not in json.dumps(body) and "caller" not in json.dumps(body)


@pytest.mark.parametrize("client", ["auto", "litellm"])
def test_claude_is_asked_to_cache_the_system_prompt_and_the_conversation(client):
    history = [{"role": "system", "content": "Be brief."}, *HELLO, {"role": "assistant", "content": "Hi."}, *HELLO]
    body = sent_for(MESSAGES, history, client=client)
    assert body["system"][-1]["cache_control"] == body["messages"][-1]["content"][-1]["cache_control"] == MARK
    assert "cache_control" not in json.dumps(sent_for(MESSAGES, history, client=client, cache_control=False))


def test_the_longer_cache_lifetime_can_be_chosen_and_costs_double():
    reply = MESSAGES.whole(Answer("ok", sent=1000, written=1000))
    reply["usage"]["cache_creation"] = {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 0}
    with Link(MESSAGES, "auto", False) as link:
        link.server.script.append(http(reply))
        cost = link.ask(cache_control=MARK | {"ttl": "1h"})["cost_usd"]
    assert cost == pytest.approx((1000 * 4 + 7 * 10) / 1e6)
    assert link.sent.body["cache_control"]["ttl"] == "1h" and "cache_control" not in str(link.sent.body["messages"])


@pytest.mark.parametrize("client", ["auto", "litellm"])
def test_claude_is_told_to_drop_thinking_whose_conversation_has_changed(client):
    with Link(MESSAGES, client, False) as link:
        link.will_answer("", (("call_1", {}),), signature="s")
        history = with_results(link.ask())
        link.server.script.append(STALE)
        for _ in range(2):
            link.will_answer("ok")
            assert link.ask(history)["message"]["content"] == "ok" and link.seen.retries == []
    assert len(link.server.requests) == 4 and ("signature", "s") in MESSAGES.read(link.sent.body)
    assert link.sent.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert "thinking-binding-controls-2026-08-01" in link.sent.headers["anthropic-beta"]


def test_where_stale_thinking_cannot_be_dropped_none_is_sent():
    with Link(MESSAGES, "auto", False) as link:
        link.will_answer("", (("call_1", {}),), signature="s")
        link.server.script += [STALE, refusal("thinking.block_binding: Extra inputs are not permitted")]
        link.will_answer("ok")
        assert link.ask(with_results(link.ask()))["message"]["content"] == "ok"
    assert "thinking" not in json.dumps(link.sent.body)


def test_a_history_is_put_in_a_form_that_claude_accepts():
    foreign = {"role": "assistant", "content": " ", "tool_calls": [CALL | {"id": "functions.note:0"}]}
    result = RESULT | {"tool_call_id": "functions.note:0", "content": ""}
    body = sent_for(MESSAGES, [*HELLO, {"role": "assistant", "content": ""}, *HELLO, foreign, result, *HELLO], tools=())
    kinds = [[block["type"] for block in message["content"]] for message in body["messages"]]
    assert kinds == [["text", "text"], ["tool_use"], ["tool_result", "text"]]
    call_id = body["messages"][1]["content"][0]["id"]
    assert call_id.isalnum() and body["messages"][2]["content"][0] == {"type": "tool_result", "tool_use_id": call_id}
    assert ([tool["name"] for tool in body["tools"]], body["tool_choice"]) == (["note"], {"type": "none"})


NAMED = {"type": "function", "function": {"name": "note"}}
FORMAT = {"name": "answer", "schema": {"type": "object"}}


@pytest.mark.parametrize(
    ("wire", "params", "expected"),
    [
        (MESSAGES, {"stop": "END"}, {"stop_sequences": ["END"], "max_tokens": 128_000}),
        (MESSAGES, {"tool_choice": "required", "parallel_tool_calls": False}, {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}}),
        (MESSAGES, {"tool_choice": NAMED}, {"tool_choice": {"type": "tool", "name": "note"}}),
        (MESSAGES, {"reasoning_effort": "high"}, {"output_config": {"effort": "high"}, "thinking": {"type": "adaptive", "display": "summarized"}}),
        (MESSAGES, {"model": "anthropic/claude-haiku-4-5", "reasoning_effort": "high"}, {"max_tokens": 64_000, "thinking": {"type": "enabled", "budget_tokens": 4096}}),
        (MESSAGES, {"extra_body": {"speed": "fast"}, "user": "u1"}, {"metadata": {"user_id": "u1"}}),
        (RESPONSES, {"reasoning_effort": "low", "tool_choice": NAMED}, {"reasoning": {"effort": "low"}, "tool_choice": {"type": "function", "name": "note"}}),
        (RESPONSES, {"verbosity": "low", "response_format": {"type": "json_schema", "json_schema": FORMAT}}, {"text": {"verbosity": "low", "format": {"type": "json_schema", **FORMAT}}}),
    ],
)  # fmt: skip
def test_params_are_translated_here_or_else_by_litellm(wire, params, expected):
    body = sent_for(wire, **params)
    assert {name: body.get(name) for name in expected} == expected


def test_a_param_of_the_wrong_form_is_a_setup_error():
    with pytest.raises(SetupError, match="wrong form"):
        sent_for(RESPONSES, response_format="json")


@pytest.mark.parametrize("streaming", [False, True])
def test_the_phase_goes_back_to_responses_and_not_to_chat_completions(streaming):
    with Link(RESPONSES, "auto", streaming) as link:
        link.will_answer("Noting.", (("call_1", {}),), signature="s")
        link.will_answer("Done.")
        history = with_results(link.ask())
        link.ask(history)
        assert [item["phase"] for item in link.sent.body["input"] if item.get("role") == "assistant"] == ["commentary"]
        link.server.script.append(http(CHAT.whole(Answer("Done."))))
        link.ask(history, tools=())
    assert link.sent.body["messages"][1] == {"role": "assistant", "content": "Noting.", "tool_calls": [CALL]}


def test_a_signature_inside_a_call_id_does_not_reach_another_model():
    signed = "call_1__thought__" + "c2ln" * 30
    message = {"role": "assistant", "content": None, "tool_calls": [CALL | {"id": signed}], "origin": "gemini"}
    body = sent_for(CHAT, [*HELLO, message, RESULT | {"tool_call_id": signed}], tools=[NOTE])
    (_, (call_id, _)), (_, (result_id, _)) = CHAT.read(body)[1:]
    assert call_id == result_id and "c2ln" not in json.dumps(body)
