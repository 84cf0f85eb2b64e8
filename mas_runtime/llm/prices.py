"""What a call costs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cache

from mas_runtime.core.bundled import LIBRARY
from mas_runtime.core.models import Tokens
from mas_runtime.spec.endpoint import Endpoint, Price, expand

_FREE = Price(0.0, 0.0)
# Where a provider's domain is not its name in the table.
_PROVIDERS = {"fireworks": "fireworks_ai", "googleapis": "gemini", "together": "together_ai", "x": "xai", "z": "zai"}


def price_of(endpoint: Endpoint, model: str, env: Mapping[str, str] | None = None) -> Price | None:
    """`model` is the name in the manifest, or empty for infra's default."""
    wire_name = endpoint.wire_name(model)
    if price := endpoint.prices.get(model or endpoint.default_model) or endpoint.prices.get(wire_name):
        return price
    if endpoint.client in ("embedded", "mock"):
        return _FREE
    if endpoint.prices and (name := next((n for n in _name_variants(wire_name) if n in endpoint.prices), None)):
        return endpoint.prices[name]
    return _listed_price(wire_name, expand(endpoint.api_base, env or {}))


def cost_of(price: Price, tokens: Tokens) -> float:
    cached = 0 if price.cached_input is None else tokens.get("cached", 0)
    input_cost = (tokens["in"] - cached) * price.input + cached * (price.cached_input or 0.0)
    return (input_cost + tokens["out"] * price.output) / 1e6


def _listed_price(model: str, api_base: str) -> Price | None:
    table = _table()
    # At api.groq.com, a model is listed as groq/NAME.
    host = api_base.partition("://")[2].partition("/")[0].split(".")
    hosted = _name_variants(f"{_PROVIDERS.get(host[-2], host[-2])}/{model}") if len(host) > 1 else _name_variants(model)
    for name in hosted:
        start = table.find(f"\n{name.lower()}\t".encode(errors="replace"))
        if start >= 0:
            _, sent, made, *cached = table[start + 1 : table.index(b"\n", start + 1)].split(b"\t")
            return Price(float(sent), float(made), float(cached[0]) if cached else None)
    return None


def _name_variants(name: str) -> Iterator[str]:
    """The name, then without its date, then the same without each prefix in turn."""
    while name:
        yield name
        yield re.sub(r"[-@](\d{4}-\d\d-\d\d|\d{8}|latest)$", "", name)
        name = name.partition("/")[2]


@cache
def _table() -> bytes:
    """A line for each model. Searching the bytes takes microseconds, and parsing them all would take milliseconds."""
    return (LIBRARY / "prices.tsv").read_bytes()
