"""Looks up providers, and models' prices and end dates, in the tables that scripts/update_prices.py writes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from mas_runtime.core.bundled import LIBRARY

# Where a provider's domain is not its name in the table.
_PROVIDERS = {"fireworks": "fireworks_ai", "googleapis": "gemini", "together": "together_ai", "x": "xai", "z": "zai"}


class Rates(NamedTuple):
    """US dollars for a million tokens. A cache rate of None means the input rate."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class ListedModel(NamedTuple):
    """A row of library/prices.tsv."""

    rates: Rates
    long_prompt_rates: tuple[tuple[int, Rates], ...] = ()
    """In rising order: a number of input tokens, and the rates for the whole of a call that has more than that."""
    end_date: str = ""
    """The day on which the provider stops serving the model, as YYYY-MM-DD, if it has announced one."""
    successor: str = ""


def provider_of(model: str) -> str | None:
    """The provider in `provider/model`. None for other names, such as `Qwen/Qwen3-8B`."""
    prefix, slash, _ = model.partition("/")
    return prefix if slash and prefix in _providers() else None


def listed_model(model: str, api_base: str) -> ListedModel | None:
    """The table's row for a model. The host of `api_base` picks the provider: at api.groq.com, NAME is groq/NAME."""
    table = _table()
    host = api_base.partition("://")[2].partition("/")[0].split(".")
    for name in name_variants(f"{_PROVIDERS.get(host[-2], host[-2])}/{model}" if len(host) > 1 else model):
        start = table.find(f"\n{name.lower()}\t".encode(errors="replace"))
        if start >= 0:
            row = table[start + 1 : table.index(b"\n", start + 1)].decode().split("\t")[1:] + [""] * 5
            tiers = (tier.split(":") for tier in row[4].split())
            long_prompts = tuple((int(above), _rates(rates)) for above, *rates in tiers)
            return ListedModel(_rates(row[:4]), long_prompts, row[5], row[6])
    return None


def name_variants(name: str) -> Iterator[str]:
    """Yields the name, then the name without its date, then the same without each prefix in turn."""
    while name:
        yield name
        yield re.sub(r"[-@](\d{4}-\d\d-\d\d|\d{8}|latest)$", "", name)
        name = name.partition("/")[2]


def _rates(cells: list[str]) -> Rates:
    return Rates(float(cells[0]), float(cells[1]), *(float(cell) if cell else None for cell in cells[2:]))


@cache
def _table() -> bytes:
    """A line for each model. Searching the bytes takes microseconds, and parsing them all would take milliseconds."""
    return (LIBRARY / "prices.tsv").read_bytes()


@cache
def _providers() -> frozenset[str]:
    lines = (LIBRARY / "providers.txt").read_text(encoding="utf-8").splitlines()
    return frozenset(line for line in lines if not line.startswith("#"))
