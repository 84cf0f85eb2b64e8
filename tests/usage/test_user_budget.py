import asyncio
import threading
import time
from datetime import UTC, datetime

import pytest

from mas_runtime import Agent, ManifestError, MasError, SetupError, StoppedError
from mas_runtime.engines.replay import assert_replays
from mas_runtime.sessions.ledger import Hold, Ledger
from mas_runtime.sessions.store import open_store
from mas_runtime.sessions.usage_log import PaidCall
from tests.server.served import Served
from tests.support.in_process import ask, resume
from tests.support.provider import call, say
from tests.usage.parts import PRICED, capped, team, totals, usage_log

TODAY = datetime.now(UTC).date().isoformat()


def spend(p, day, user="ana", agent="clerk"):
    Ledger(open_store(p.root)).add([PaidCall(f"{day}{user}{agent}", day, user, agent, agent, "m", 1, 0, 1, 5.0)])


def test_a_user_is_stopped_across_sessions_and_others_are_not(inside):
    p = inside
    p.agent(capped(2))
    for user in ("ana", None):
        for _ in range(2):
            ask(p, say("ok"), user=user)
        with pytest.raises(StoppedError, match=r"budget.per_user: .* spent \$0.0007 of \$0.000525"):
            ask(p, user=user)
    assert [each["rule"] for each in p.events("governance_decision")] == ["budget.per_user"] * 2
    assert p.events("turn_end")[-1]["usage"]["llm_calls"] == 0
    assert ask(p, say("ok"), user="bob").answer == "ok"


@pytest.mark.parametrize("per", ["day", "month"])
def test_only_this_period_and_this_agent_count(inside, per):
    inside.agent(capped(2, per))
    spend(inside, "2020-01-01")
    spend(inside, TODAY, agent="another")
    assert ask(inside, say("ok"), user="ana").answer == "ok"
    spend(inside, TODAY[:8] + "01")
    inside.llm.policy = lambda request: say("ok")
    if per == "day" and not TODAY.endswith("-01"):
        assert ask(inside, user="ana").answer == "ok"
    with pytest.raises(StoppedError, match=f"since {TODAY if per == 'day' else TODAY[:8] + '01'}"):
        ask(inside, user="ana")


@pytest.mark.parametrize(("lead", "member", "paid"), [(capped(2), PRICED, 2), (PRICED, capped(1), 4)])
def test_a_budget_covers_delegates_and_a_members_own_covers_only_it(inside, lead, member, paid):
    team(inside, lead, member)
    inside.llm.script += [call("delegate_to_clerk", {"task": "go"}), say("done"), say("ok")] * 2
    with pytest.raises(StoppedError, match="per_user"):
        for _ in range(2):
            ask(inside, manifest="mas.yaml", user="ana")
    assert len(inside.llm.requests) == paid


def test_parallel_turns_in_several_runtimes_stop_at_the_call_that_crosses(inside):
    inside.agent(capped(3))
    inside.llm.policy = lambda request: say("ok", delay=0.05)
    outcomes = []

    async def many():
        async with Agent.load("agent.yaml") as agent:
            outcomes.extend(
                await asyncio.gather(*(agent.run("hi", user="ana") for _ in range(8)), return_exceptions=True)
            )

    threads = [threading.Thread(target=asyncio.run, args=(many(),)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(inside.llm.requests) == 3 and sum(isinstance(each, StoppedError) for each in outcomes) == 21


def test_far_from_the_limit_calls_run_at_once(inside):
    inside.agent(capped(10_000))
    together = threading.Barrier(4, timeout=20)
    inside.llm.policy = lambda request: say(str(together.wait()))

    async def many():
        async with Agent.load("agent.yaml") as agent:
            return await asyncio.gather(*(agent.run("hi", user="ana") for _ in range(4)))

    assert sorted(each.answer for each in asyncio.run(many())) == list("0123")


def test_the_hold_of_a_killed_process_delays_the_user_until_it_expires(inside):
    inside.agent(capped(1))
    ledger = Ledger(open_store(inside.root))
    assert ledger.hold(Hold("dead", "ana", "clerk", "clerk", 1.0), []) is True
    ledger._database.execute("UPDATE mas_usage_holds SET expires = ?", [expires := time.time() + 0.5])
    assert ask(inside, say("ok"), user="ana").answer == "ok" and time.time() > expires


def test_a_resumed_turn_keeps_what_it_paid_for_and_is_checked_again(inside):
    inside.with_note(capped(2) + "\ngovernance: {hitl_on_tool: [note]}")
    for name in ("first", "second"):
        ask(inside, call("note", {"text": name}), session=name, user="ana")
    with pytest.raises(StoppedError, match="per_user"):
        resume(inside, "first", "approve")
    assert inside.lines() == ["first"] and totals(inside) == {"ana": 2}


def test_a_replay_repeats_the_recorded_decision_whatever_the_ledger_says(inside):
    p = inside
    p.agent(capped(1))
    p.chat(say("ok"), args=("--user", "ana", "--record", "allowed.jsonl"))
    assert "budget.per_user" in p.chat(args=("--user", "ana", "--record", "stopped.jsonl"), code=4).stderr
    assert_replays("allowed.jsonl")
    assert totals(p) == {"ana": 1}
    for path in (usage_log(p), usage_log(p).with_name("store.db")):
        path.unlink()
    assert_replays("stopped.jsonl")


def test_an_unknown_price_calls_no_model(inside):
    inside.agent(capped(5).replace("gpt-4o", "home-made"))
    with pytest.raises(SetupError, match=r"agent.yaml:10.*per_user cannot be kept.*home-made"):
        ask(inside)
    inside.agent(capped(5))
    served = Served(inside, "--allow-model", "home-made")
    assert "'home-made' has no known price" in served.ask(model="home-made").error["message"]
    assert not inside.llm.requests


def test_the_servers_judge_is_counted_and_held_to_the_budget(inside):
    inside.agent(capped(2))
    inside.llm.policy = lambda _: say("no scores")  # So the judge is asked twice.
    served, body = Served(inside), {"query": "q", "answer": "a"}
    assert served.http("/v1/evaluate", body).status == 200
    assert served.http("/v1/evaluate", body).error["code"] == "stopped"
    assert list(totals(inside).values()) == [len(inside.llm.requests)] == [2]


@pytest.mark.parametrize("name", ["usage.log", "store.db"])
@pytest.mark.parametrize("spoil", [lambda path: path.write_text("not this\n" * 200), lambda path: path.mkdir()])
def test_an_unusable_ledger_stops_only_agents_with_a_budget(inside, name, spoil):
    usage_log(inside).parent.mkdir(parents=True)
    spoil(usage_log(inside).with_name(name))
    inside.agent(capped(5))
    with pytest.raises(MasError, match=f"per_user cannot be checked.*{name}"):
        ask(inside, user="ana")
    inside.agent()
    assert ask(inside, say("ok"), user="ana").answer == "ok" and len(inside.llm.requests) == 1


def test_the_lower_of_two_budgets_holds_and_explain_names_its_line(inside):
    inside.agent(capped(9) + "\ncontrol: {budget: {per_user: {max_cost_usd: 0}}}")
    with pytest.raises(StoppedError):
        ask(inside)
    shown = inside.run("explain", "agent.yaml", "spec.budget.per_user").stdout
    assert "max_cost_usd" in shown and "agent.yaml:10" in shown
    inside.agent(capped(9, "day") + "\ncontrol: {budget: {per_user: {max_cost_usd: 1}}}")
    with pytest.raises(ManifestError, match="different periods"):
        ask(inside)
