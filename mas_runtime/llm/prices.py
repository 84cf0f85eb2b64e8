"""Works out the cost of a call, from infra's prices or from the bundled table."""

from __future__ import annotations

from collections.abc import Mapping

from mas_runtime.core.model_catalog import ListedModel, Rates, listed_model, name_variants
from mas_runtime.core.models import Tokens
from mas_runtime.spec.endpoint import Endpoint, Price, expand

# What Anthropic and OpenAI charge for writing to the cache, as a multiple of the input price.
_CACHE_WRITE = 1.25
_LONG_CACHE_WRITE = 2.0


def pricing_of(endpoint: Endpoint, model: str, env: Mapping[str, str]) -> ListedModel | None:
    """All of a model's rates. `model` is the name in the manifest, or empty for infra's default."""
    endpoint = endpoint.for_model(model)
    wire_name, prices = endpoint.wire_name(model), endpoint.prices
    price = prices.get(model or endpoint.default_model) or prices.get(wire_name)
    if not price and endpoint.client in ("embedded", "mock"):
        return ListedModel(Rates(0.0, 0.0))
    if price := price or next((prices[name] for name in name_variants(wire_name) if name in prices), None):
        return ListedModel(Rates(price.input, price.output, price.cached_input, price.input * _CACHE_WRITE))
    return listed_model(wire_name, expand(endpoint.api_base, env))


def price_of(endpoint: Endpoint, model: str, env: Mapping[str, str] | None = None) -> Price | None:
    """A model's basic price, without surcharges."""
    pricing = pricing_of(endpoint, model, env or {})
    return Price(*pricing.rates[:3]) if pricing else None


def cost_of(pricing: ListedModel, tokens: Tokens) -> float:
    """The cost of a call in US dollars."""
    rates = next((each for above, each in reversed(pricing.long_prompt_rates) if tokens["in"] > above), pricing.rates)
    read, written, long = tokens.get("cached", 0), tokens.get("cache_write", 0), tokens.get("cache_write_long", 0)
    cost = (tokens["in"] - read - written) * rates.input + tokens["out"] * rates.output
    cost += read * (rates.input if rates.cache_read is None else rates.cache_read)
    cost += (written - long) * (rates.cache_write or rates.input) + long * rates.input * _LONG_CACHE_WRITE
    return cost / 1e6
