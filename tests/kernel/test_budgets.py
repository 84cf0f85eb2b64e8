"""Token and cost budgets under parallel calls, and across kills."""

import threading

import pytest

from mas_runtime import StoppedError
from tests.compiler.helpers import team
from tests.support.in_process import ask
from tests.support.project import offered, texts, wait_for
from tests.support.provider import calls, say, tool_call


def fan_out(p, count, budget, reply):
    p.agent(f"models: [{{model: gpt-4o}}]\nbudget: {budget}", "lead", "lead.yaml")
    p.agent("models: [{model: gpt-4o}]", path="clerk.yaml")
    team(p, "workflow: {entry: lead}")
    tasks = calls(*[tool_call("delegate_to_clerk", {"task": str(number)}) for number in range(count)])
    p.llm.policy = lambda request: tasks if offered(request) and not texts(request, "tool") else reply(request)
    return ask(p, manifest="mas.yaml")


@pytest.mark.parametrize("budget, unit", [("{max_tokens: 300}", "total_tokens"), ("{max_cost_usd: 0.001}", "cost_usd")])
def test_parallel_delegations_pass_a_budget_by_a_few_calls_and_the_true_total_is_given(inside, budget, unit):
    with pytest.raises(StoppedError) as stop:
        fan_out(inside, 100, budget, lambda _: say("ok", delay=0.05))
    usage = inside.events("turn_end")[0]["usage"]
    assert 3 <= len(inside.llm.requests) <= 5 and usage["total_tokens"] == 110 * len(inside.llm.requests)
    assert f": {usage[unit]} of " in str(stop.value)


def test_a_generous_budget_does_not_hold_calls_back(inside):
    all_at_once = threading.Barrier(10)

    def reply(request):
        if not offered(request):
            all_at_once.wait(20)
        return say("ok")

    assert fan_out(inside, 10, "{max_tokens: 200000, max_cost_usd: 1}", reply).answer == "ok"


def test_a_killed_model_call_counts(p):
    p.agent("budget: {max_llm_calls: 2}")
    p.llm.policy = lambda _: say("late", delay=30)
    for count, command in enumerate([("chat", "agent.yaml", "--session", "s", "-q", "go"), ("resume", "s")], 1):
        child = p.start(*command)
        wait_for(lambda count=count: len(p.llm.requests) == count)
        p.kill(child)
    assert "2 of 2 used" in p.run("resume", "s", code=4).stderr and len(p.llm.requests) == 2
    assert p.events("turn_end")[0]["usage"]["llm_calls"] == 2
