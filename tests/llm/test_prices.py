import pytest

from mas_runtime.core.bundled import LIBRARY
from mas_runtime.core.model_catalog import listed_model
from mas_runtime.llm.prices import cost_of, price_of, pricing_of
from mas_runtime.spec.endpoint import Endpoint, Price


@pytest.mark.parametrize(
    "name",
    [
        "",
        "gpt-4o-mini",
        "GPT-4o-mini",
        "openai/gpt-4o-mini",
        "gpt-4o-mini-2031-01-02",
        "gateway/openai/gpt-4o-mini",
        "fast",
    ],
)
def test_a_model_is_found_under_any_of_its_names(name):
    assert price_of(Endpoint("e", mappings={"fast": "gpt-4o-mini"}), name) == Price(0.15, 0.6, 0.075)


@pytest.mark.parametrize("name", ["gpt-4o-min", "4o-mini", "nobody/model", "\ud800"])
def test_a_near_name_has_no_price(name):
    assert price_of(Endpoint("e"), name) is None


def test_the_host_tells_whose_price_it_is():
    at_groq = price_of(Endpoint("e", api_base="https://api.groq.com/openai/v1"), "openai/gpt-oss-120b")
    assert at_groq is not None and at_groq == price_of(Endpoint("e"), "groq/openai/gpt-oss-120b")


@pytest.mark.parametrize(
    ("provider", "host"), [("together_ai", "api.together.xyz"), ("xai", "api.x.ai"), ("mistral", "api.mistral.ai")]
)
def test_the_host_may_come_from_a_variable(provider, host):
    listed = next(line for line in (LIBRARY / "prices.tsv").read_text().splitlines() if line.startswith(provider + "/"))
    name, sent, *_ = listed.removeprefix(provider + "/").split("\t")
    endpoint = Endpoint("e", api_base="env:BASE|https://api.openai.com/v1")
    assert price_of(endpoint, name, {"BASE": f"https://{host}/v1"}).input == float(sent)


@pytest.mark.parametrize("priced", ["fast", "openai/gpt-4o", "gpt-4o"])
def test_infra_s_price_wins(priced):
    assert price_of(Endpoint("e", mappings={"fast": "openai/gpt-4o"}, prices={priced: Price(7, 8)}), "fast") == Price(
        7, 8
    )


@pytest.mark.parametrize("client", ["embedded", "mock"])
def test_local_answers_are_free(client):
    assert price_of(Endpoint("e", client), "gpt-4o") == Price(0, 0)


@pytest.mark.parametrize(
    ("model", "tokens", "millionths"),
    [
        ("gpt-5.6-sol", {"in": 8576, "out": 52, "cache_write": 4418}, 4158 * 5 + 4418 * 6.25 + 52 * 30),
        ("gpt-5.6-sol", {"in": 272_000, "out": 10}, 272_000 * 5 + 10 * 30),
        ("gpt-5.6-sol", {"in": 300_000, "out": 10, "cached": 100_000}, 200_000 * 10 + 100_000 * 1 + 10 * 45),
        ("dashscope/qwen-flash", {"in": 300_000, "out": 10}, 300_000 * 0.25 + 10 * 2),
        ("gpt-4o-mini", {"in": 100, "out": 0, "cache_write": 100}, 100 * 0.15),
    ],
)
def test_cache_writes_and_long_prompts_have_their_own_rates(model, tokens, millionths):
    assert cost_of(pricing_of(Endpoint("e"), model, {}), tokens) == pytest.approx(millionths / 1e6)


def test_every_line_of_the_table_can_be_read():
    names = [line.split("\t")[0] for line in (LIBRARY / "prices.tsv").read_text().splitlines() if line[0] != "#"]
    assert len(names) > 1000 and all(min(listed_model(name, "").rates[:2]) >= 0 for name in names)
