"""Changes to where an agent's model calls go, and to what a budget counts for them."""

from __future__ import annotations

import dataclasses

from mas_runtime.llm.prices import price_of
from mas_runtime.llm.providers import api_provider
from mas_runtime.review.changes import ChangeRecorder, paired
from mas_runtime.review.widening import ENDPOINT
from mas_runtime.spec.endpoint import Endpoint, Price
from mas_runtime.spec.plan import AgentPlan


def compare_models(recorder: ChangeRecorder, key: str, old: AgentPlan, new: AgentPlan) -> None:
    recorder.settings("model endpoint", old.endpoint, new.endpoint, "endpoint")
    budgeted = any(recorder.head.agents[each].budget.max_cost_usd is not None for each in recorder.head.callers_of(key))
    for name, was, now in paired(old.endpoint.prices, new.endpoint.prices):
        widens = "another price under a cost budget" if budgeted and not _at_least(now, was) else ""
        recorder.value(f"price of {name}", was, now, "endpoint", widens)
    for phase, choice, now_choice in paired(old.models, new.models):
        # A phase with no model of its own uses the main one.
        before, after = choice or old.models["main"], now_choice or new.models["main"]
        subject, origin = f"model {phase}", f"model/{phase}"
        names = choice and old.endpoint.wire_name(before.name), now_choice and new.endpoint.wire_name(after.name)
        widens = _model_widens(old.endpoint, before.name, new.endpoint, after.name)
        recorder.value(subject, *names, origin, widens)
        if names[0] == names[1] and budgeted and old.endpoint.prices == new.endpoint.prices:
            # The same model under another alias can pick up another alias's price.
            prices = price_of(old.endpoint, before.name), price_of(new.endpoint, after.name)
            widens = "" if _at_least(prices[1], prices[0]) or new.endpoint.client == "mock" else "a lower price"
            recorder.value(f"price of {subject}", *prices, origin, widens)
        recorder.settings(subject, before, after, origin)
        recorder.settings(subject, before.params, after.params, origin, kind="model")


def _model_widens(old: Endpoint, old_name: str, new: Endpoint, new_name: str) -> str:
    was, now = old.wire_name(old_name), new.wire_name(new_name)
    if new.client == "mock" or was == now:
        return ""
    if api_provider(old, was) != api_provider(new, now):
        return ENDPOINT
    counted, listed = price_of(new, new_name), price_of(dataclasses.replace(new, prices={}), new_name)
    # For a model that the bundled table lacks, a price under its own name is all that there is to go by.
    fair = _at_least(counted, listed) if listed else counted == new.prices.get(now)
    return "" if fair else "another model, counted at a price that may be too low"


def _at_least(price: Price | None, other: Price | None) -> bool:
    def rates(each: Price) -> tuple[float, ...]:
        return each.input, each.output, each.input if each.cached_input is None else each.cached_input

    return bool(price and other and all(a >= b for a, b in zip(rates(price), rates(other), strict=True)))
