"""Fallback across models and endpoints."""

import asyncio
import json

import pytest

from mas_runtime import Agent, MasError, RunError
from mas_runtime.llm import wrappers
from tests.review.checkout import commit, edit, widenings
from tests.support.in_process import ask, resume
from tests.support.project import KEY
from tests.support.provider import Provider, Reply, call, error, say

SPARE_KEY = "dummy-spare-5582-abcdefgh"
INFRA = """
    apiVersion: infra/v1
    kind: LLMProxy
    metadata: {name: gateway}
    spec:
      proxy: {api_base: "env:OPENAI_BASE_URL", max_retries: 0}
      endpoints:
        spare: {api_base: "env:SPARE_URL", api_key_env: SPARE_KEY, max_retries: 0}
      models:
        mappings:
          small: {model: vendor/small-2, endpoint: spare}
        prices: {big: {input: 1000, output: 0}, small: {input: 10, output: 0}}
"""
SPEC = "infra_refs: [infra.yaml]\nmodels: [{model: big, fallback: [small]}]\n"
DOWN = error(503, "overloaded")


@pytest.fixture
def p(p):
    p.spare = Provider()
    p.spare.policy = lambda request: say("from the spare")
    p.env |= {"SPARE_URL": p.spare.url, "SPARE_KEY": SPARE_KEY}
    p.write("infra.yaml", INFRA)
    p.with_note(SPEC)
    yield p
    p.spare.close()


@pytest.mark.parametrize(
    "failure",
    [
        DOWN,
        error(429, "slow down"),
        error(429, "no more", "insufficient_quota"),
        error(400, "You have reached your specified API usage limits.", "invalid_request_error"),
        error(403, "Key limit exceeded (total limit)"),
        error(403, "Your team has used all available credits."),
        error(404, "no such model"),
        error(400, "The requested model is not supported.", "model_not_supported"),
        error(410, "The model has reached its end of life."),
    ],
)
def test_an_unavailable_model_gives_way_and_the_one_that_answers_is_paid(inside, p, failure):
    result = ask(p, failure)
    assert result.answer == "from the spare" and result.usage["cost_usd"] == pytest.approx(0.001)
    [event] = p.events("model_fallback")
    assert (event["from"], event["to"]) == ("big", "small") and f"HTTP {failure.status}" in event["cause"]
    assert p.events("llm_call_end")[0]["model"] == p.spare.requests[0]["model"] == "vendor/small-2"
    assert (p.llm.authorization, p.spare.authorization) == (f"Bearer {KEY}", f"Bearer {SPARE_KEY}")


@pytest.mark.parametrize("failure", [error(400, "Unknown parameter"), error(401, "bad key"), error(413, "too large")])
def test_a_wrong_request_goes_to_no_other_model(inside, p, failure):
    with pytest.raises(RunError):
        ask(p, failure)
    assert not p.spare.requests


@pytest.mark.parametrize(
    "refusal", [error(404, "No endpoints found that support image input"), error(500, "image input is not supported")]
)
def test_a_refused_image_is_no_outage_and_leaves_the_history(inside, p, refusal):
    p.llm.policy = lambda request: refusal if "image_url" in json.dumps(request) else say("from big")
    with Agent.load("agent.yaml") as agent:
        with pytest.raises(RunError, match="image input"):
            agent.run_sync("What is this?", "s", attachments=[("a.png", b"\x89PNG\r\n\x1a\n" + bytes(40))])
        assert agent.run_sync("Never mind.", "s").answer == "from big" and not p.spare.requests


def test_a_fallback_with_a_wrong_key_does_not_prolong_an_outage(inside, p):
    p.spare.policy = lambda request: error(401, "bad key")
    p.llm.script += [DOWN, say("back")]
    with Agent.load("agent.yaml") as agent:
        with pytest.raises(RunError, match=r"overloaded.*SPARE_KEY"):
            agent.run_sync("hi")
        assert agent.run_sync("hi").answer == "back"


def test_an_endpoint_without_its_address_names_only_its_own_variable(inside, p, monkeypatch):
    monkeypatch.delenv("SPARE_URL")
    with pytest.raises(MasError, match="SPARE_URL") as caught:
        ask(p, DOWN)
    assert "OPENAI" not in str(caught.value)


def test_an_endpoint_that_names_no_key_is_sent_none(inside, p):
    edit(p, "infra.yaml", "api_key_env: SPARE_KEY, ", "")
    assert ask(p, DOWN).answer == "from the spare" and not p.spare.authorization


def test_a_failed_model_is_passed_over_for_a_while_but_is_the_last_resort(inside, p, monkeypatch):
    p.llm.script += [DOWN, say("last resort"), DOWN, say("back")]
    with Agent.load("agent.yaml") as agent:
        assert [agent.run_sync("hi").answer for _ in range(2)] == ["from the spare"] * 2 and len(p.llm.requests) == 1
        p.spare.script.append(DOWN)
        assert [agent.run_sync("hi").answer for _ in range(2)] == ["last resort", "from the spare"]
        monkeypatch.setattr(wrappers, "PASS_OVER_S", 0)
        assert agent.run_sync("hi").answer == "back"


def test_when_all_fail_the_error_gives_each_cause(p):
    p.spare.script.append(error(402, "pay first"))
    said = p.chat(DOWN, code=3).stderr.splitlines()[-1]
    assert "'big'" in said and "overloaded" in said and "'vendor/small-2'" in said and "pay first" in said


def test_an_open_breaker_leads_to_the_fallback(inside, p, monkeypatch):
    monkeypatch.setattr(wrappers, "PASS_OVER_S", 0)
    p.with_note(SPEC + "control: {circuit_breaker: {failure_threshold: 1}}")
    p.llm.script.append(DOWN)
    with Agent.load("agent.yaml") as agent:
        assert [agent.run_sync("hi").answer for _ in range(2)] == ["from the spare"] * 2
    assert len(p.llm.requests) == 1 and "circuit_breaker" in p.events("model_fallback")[1]["cause"]


def test_one_models_reasoning_does_not_reach_another(inside, p):
    thinking = call("note", {"text": "a"})
    thinking.message |= {"reasoning_content": "private", "reasoning_details": [{"signature": "signed"}]}
    ask(p, thinking, DOWN)
    assert "signed" in json.dumps(p.llm.requests[1])
    assert "signed" not in json.dumps(p.spare.requests) and "private" not in json.dumps(p.spare.requests)


def test_text_streamed_by_the_failed_model_is_withdrawn(inside, p):
    async def stream():
        async with Agent.load("agent.yaml") as agent:
            return [event async for event in agent.stream("hi")]

    p.llm.script.append(Reply({"role": "assistant", "content": "lost words " * 50}, cut=True))
    events = asyncio.run(stream())
    at = next(at for at, event in enumerate(events) if event["event"] == "model_fallback")
    before, after = ("".join(e.get("text", "") for e in part) for part in (events[:at], events[at:]))
    assert before.startswith("lost") and after == "from the spare"


def test_resume_and_replay_use_the_fallbacks_reply(inside, p):
    p.chat(DOWN, args=("--record", "recordings/a.jsonl"))
    p.run("replay", "recordings/a.jsonl")
    p.with_note(SPEC + "governance: {hitl_on_tool: [note]}")
    p.spare.script.append(call("note", {"text": "a"}))
    assert ask(p, DOWN, session="s").status == "suspended"
    p.llm.script.append(say("big again"))
    assert resume(p, "s", "approve").answer == "big again" and p.lines() == ["a"]
    assert (len(p.llm.requests), len(p.spare.requests)) == (3, 2)


def test_a_cost_budget_needs_the_fallbacks_price(inside, p):
    p.with_note(SPEC.replace("[small]", "[unheard-of]") + "budget: {max_cost_usd: 1}")
    with pytest.raises(MasError, match="'unheard-of' has no known price"):
        ask(p)


def test_validate_and_explain(p):
    assert "big at gateway, then vendor/small-2 at gateway/spare" in p.run("explain", "agent.yaml").stdout
    edit(p, "infra.yaml", "endpoint: spare", "endpoint: spar")
    said = p.run("validate", "agent.yaml", code=1).both
    assert "infra.yaml:10" in said and "unknown endpoint 'spar'" in said and "'spare'" in said


def test_a_later_file_that_moves_an_endpoint_takes_no_key_along(inside, p):
    head = "apiVersion: infra/v1\nkind: LLMProxy\nmetadata: {name: staging}\n"
    p.write("staging.yaml", head + f"spec: {{endpoints: {{spare: {{api_base: '{p.spare.url}'}}}}}}")
    assert ask(p, DOWN, infra_refs=["staging.yaml"]).answer == "from the spare" and not p.spare.authorization


@pytest.mark.parametrize(
    ("name", "old", "new", "widens"),
    [
        ("agent.yaml", "fallback: []", "fallback: [small]", True),
        ("agent.yaml", "fallback: []", "fallback: [other]", False),
        ("agent.yaml", "model: big", "model: small", True),
        ("infra.yaml", "env:SPARE_URL", "http://elsewhere.example/v1", True),
        ("infra.yaml", "api_key_env: SPARE_KEY", "api_key_env: OPENAI_API_KEY", True),
        ("infra.yaml", "SPARE_KEY, max_retries: 0", "SPARE_KEY, max_retries: 2", False),
        ("infra.yaml", "small: {model: vendor/small-2,", "big: {", True),
    ],
)
def test_diff_marks_calls_that_can_go_to_another_server(inside, p, name, old, new, widens):
    edit(p, "agent.yaml", "fallback: [small]", "fallback: []")
    commit(p)
    edit(p, name, old, new)
    assert bool(widenings(overlays=())) == widens
