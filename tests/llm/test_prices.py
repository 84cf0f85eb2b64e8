import pytest

from mas_runtime.core.bundled import LIBRARY
from mas_runtime.llm.prices import price_of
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


def test_every_line_of_the_table_is_a_name_and_prices():
    rows = [line.split("\t") for line in (LIBRARY / "prices.tsv").read_text().splitlines() if not line.startswith("#")]
    assert len(rows) > 1000 and all(len(row) in (3, 4) and min(map(float, row[1:])) >= 0 for row in rows)
