import pytest

from mas_runtime.core.model_catalog import listed_model
from mas_runtime.spec.endpoint import Endpoint
from mas_runtime.spec.model_checks import default_model, refused_params, retirement_warning

PRODUCTION = Endpoint("production", "auto", "env:OPENAI_BASE_URL|https://api.openai.com/v1")
GATEWAY = {"OPENAI_BASE_URL": "https://api.openai.com.example/v1"}


def test_only_openai_itself_gets_the_newer_default():
    assert default_model(PRODUCTION, {}) == default_model(Endpoint("e", "litellm"), {}) == "gpt-6-luna"
    assert default_model(PRODUCTION, GATEWAY) == default_model(Endpoint("e", "mock"), {}) == "gpt-4o-mini"
    assert listed_model(default_model(PRODUCTION, {}), "").end_date == ""


@pytest.mark.parametrize(
    ("model", "date", "successor"),
    [
        ("gpt-4o-mini", "2027-01-14", "gpt-6-luna"),
        ("openai/gpt-4o-mini", "2027-01-14", "gpt-6-luna"),
        ("anthropic/claude-sonnet-4-5", "2026-11-30", "anthropic/claude-sonnet-5-5"),
        ("gemini/gemini-2.5-pro", "2026-12-01", "gemini/gemini-3.8-flash"),
    ],
)
def test_a_model_with_an_end_date_is_given_its_successor(model, date, successor):
    cause, remedy = retirement_warning(PRODUCTION, model, {})
    assert date in cause and f"'{successor}'" in remedy


def test_a_current_model_or_a_gateway_s_gets_no_warning():
    assert retirement_warning(PRODUCTION, "gpt-6-luna", {}) is None
    assert retirement_warning(PRODUCTION, "gpt-4o-mini", GATEWAY) is None


@pytest.mark.parametrize(
    ("client", "model", "refused"),
    [
        ("auto", "gpt-4o-mini", []),
        ("litellm", "gpt-4o-mini", ["fallbacks"]),
        ("auto", "groq/m", ["fallbacks"]),
        ("auto", "anthropic/m", ["fallbacks", "seed"]),
        ("direct", "anthropic/m", []),
    ],
)
def test_params_that_every_call_would_refuse(client, model, refused):
    assert list(refused_params(Endpoint("e", client), model, {"fallbacks": ["a"], "seed": 1, "top_p": 1})) == refused


@pytest.mark.parametrize(("defaults", "chosen"), [("{}", "gpt-6-luna"), ("{llm: gpt-4o-mini}", "gpt-4o-mini")])
def test_the_default_at_openai_is_current_unless_infra_names_one(p, defaults, chosen):
    del p.env["OPENAI_BASE_URL"]
    head = "apiVersion: infra/v1\nkind: LLMProxy\nmetadata: {name: mine}\n"
    p.write("infra.yaml", f"{head}spec: {{models: {{defaults: {defaults}}}}}")
    p.agent("infra_refs: [infra.yaml]")
    assert f"model main -> {chosen} at" in p.run("explain", "agent.yaml").stdout
    done = p.run("validate", "agent.yaml")
    assert ("2027-01-14" in done.stdout + done.stderr) == (chosen == "gpt-4o-mini")


def test_validate_refuses_a_param_that_every_call_would(p):
    p.agent("models: [{model: anthropic/claude-sonnet-5-5, params: {seed: 1}}]")
    done = p.run("validate", "agent.yaml", code=1)
    assert "have no 'seed'" in done.stdout + done.stderr
