"""Write library/prices.tsv and library/providers.txt from the installed litellm. Needs no network."""

import os
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

LIBRARY = Path(__file__).resolve().parent.parent / "library"
COSTS = (
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
)
COLUMNS = [
    "# Columns: model; US dollars for a million tokens of input, output, cache reads and cache writes;",
    "# the rates for longer prompts, each as ABOVE_TOKENS:INPUT:OUTPUT:READ:WRITE; end date; successor.",
]


def rates(costs: dict[str, Any]) -> list[str]:
    return ["" if costs.get(name) is None else f"{costs[name] * 1e6:.6g}" for name in COSTS]


def tiers(facts: dict[str, Any]) -> dict[int, dict[str, Any]]:
    """A model's costs, by the number of input tokens above which they apply. litellm writes them in two ways."""
    found = {0: facts}
    for tier in facts.get("tiered_pricing") or ():
        if "range" in tier:
            found[int(tier["range"][0])] = facts | tier
    for key, value in facts.items():
        if (long := re.fullmatch(r"(\w+?)_above_(\d+)k_tokens", key)) and long[1] in COSTS:
            found.setdefault(int(long[2]) * 1000, dict(facts))[long[1]] = value
    return dict(sorted(found.items()))


def price_lines(models: dict[str, dict[str, Any]]) -> list[str]:
    lines = {}
    for name, facts in models.items():
        if facts.get("mode") not in ("chat", "responses"):
            continue
        by_length = {above: rates(costs) for above, costs in tiers(facts).items()}
        basic = by_length.pop(0)
        if all(basic[:2]):
            longer = " ".join(":".join([str(above), *each]) for above, each in by_length.items())
            retirement = [facts.get("deprecation_date") or "", facts.get("successor_model") or ""]
            lines[name.lower()] = "\t".join([name.lower(), *basic, longer, *retirement]).rstrip("\t")
    return sorted(lines.values())


def main() -> None:
    os.environ.update(LITELLM_OFFLINE_MODE="true", LITELLM_MODE="PRODUCTION")
    import litellm
    from litellm.llms.openai_like.json_loader import JSONProviderRegistry

    credit = f"# Written by scripts/update_prices.py from litellm {version('litellm')} (MIT licence, (c) Berri AI)."
    providers = {getattr(each, "value", each) for each in litellm.provider_list}
    providers.update(JSONProviderRegistry.list_providers())
    tables = {"prices.tsv": [*COLUMNS, *price_lines(litellm.model_cost)], "providers.txt": sorted(providers)}
    for name, lines in tables.items():
        (LIBRARY / name).write_text("\n".join([credit, *lines, ""]), encoding="utf-8")


if __name__ == "__main__":
    main()
