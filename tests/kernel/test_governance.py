import asyncio
import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from mas_runtime import Agent, RunError, SetupError, StoppedError
from tests.compiler.helpers import function, warnings
from tests.support.in_process import ask, resume
from tests.support.project import texts
from tests.support.provider import call, calls, error, say, tool_call


def note(text):
    return call("note", {"text": text})


def policy(trigger, action, message="No."):
    return f"governance: {{policies: [{{name: guard, trigger: {{{trigger}}}, action: {action}, params: {{message: {message}}}}}]}}"


class Person:
    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def __call__(self, question):
        self.asked.append(question)
        return self.answers.pop(0)


def decisions(p):
    return [(event["decision"], event["by"]) for event in p.events("governance_decision")]


def test_yes_no_with_a_reason_and_always(inside):
    inside.with_note("governance: {hitl_on_tool: ['no*']}")
    person = Person(True, ("deny", "too long"), "always")
    ask(inside, *map(note, "abcd"), say("ok"), approve=person, session="s")
    assert inside.lines() == ["a", "c", "d"] and "too long" in texts(inside.last, "tool")[1]
    assert [person.asked[0][key] for key in ("agent", "tool", "args")] == ["clerk", "note", {"text": "a"}]
    assert decisions(inside) == [
        ("approve", "person"),
        ("deny", "person"),
        ("always", "person"),
        ("approve", "earlier_approval"),
    ]
    assert ask(inside, note("e"), say("ok"), session="s").status == "ok"
    assert ask(inside, note("f"), session="another").status == "suspended"


def test_once_per_turn(inside):
    inside.with_note("governance: {hitl_on_tool: true, hitl_once_per_turn: true}")
    person = Person(True, False)
    ask(inside, note("a"), note("b"), say("ok"), approve=person, session="s")
    ask(inside, note("c"), say("ok"), approve=person, session="s")
    assert inside.lines() == ["a", "b"]


@pytest.mark.parametrize("mode, notes", [("auto-approve", ["a"]), ("auto-deny", [])])
def test_automatic_modes(inside, mode, notes):
    inside.with_note(f"governance: {{hitl_on_tool: true, hitl_mode: {mode}}}")
    ask(inside, note("a"), say("ok"), approve=Person())
    assert inside.lines() == notes and decisions(inside)[0][1] == "hitl_mode"


def test_an_approval_covers_only_what_was_shown(inside):
    inside.with_note("governance: {hitl_on_tool: true}")
    waiting = ask(inside, note("a"), note("b"), say("ok"))
    assert [each["args"] for each in waiting.pending] == [{"text": "a"}]
    assert resume(inside, waiting.session, "retry").status == "suspended" and inside.lines() == []
    assert [each["args"] for each in resume(inside, waiting.session, "approve").pending] == [{"text": "b"}]
    assert resume(inside, waiting.session, "deny").answer == "ok" and inside.lines() == ["a"]


@pytest.mark.parametrize("callback", [lambda _: "sure", lambda _: 1 / 0])
def test_a_broken_callback_approves_nothing(inside, callback):
    inside.with_note("governance: {hitl_on_tool: true}")
    with pytest.raises(SetupError):
        ask(inside, note("a"), approve=callback)
    assert inside.lines() == []


@pytest.mark.parametrize("decision, seen", [("approve", True), ("deny", False)])
def test_a_result_is_reviewed_before_the_model_or_a_later_turn_sees_it(inside, decision, seen):
    inside.with_note("governance: {hitl_on_tool_result: true}")
    waiting = ask(inside, note("a"), say("ok"), say("again"), session="s")
    assert waiting.pending[0]["text"] == "noted a"
    resume(inside, "s", decision)
    ask(inside, session="s")
    assert inside.lines() == ["a"] and ["noted a" in json.dumps(each) for each in inside.llm.requests] == [
        False,
        seen,
        seen,
    ]


@pytest.mark.parametrize(
    "action, notes, told",
    [("block", ["b"], "No."), ("skip", ["b"], "No."), ("log", ["a", "b"], "noted a"), ("blacklist", [], "No.")],
)
def test_actions_on_tool_input(inside, action, notes, told):
    inside.with_note(policy("on: tool_input, condition: \"arguments.text == 'a'\"", action))
    ask(inside, note("a"), note("b"), say("ok"))
    assert (
        inside.lines() == notes and told in texts(inside.last, "tool")[0] and decisions(inside)[0] == (action, "rule")
    )


def test_a_blocked_result_reaches_neither_the_model_nor_the_log(inside):
    inside.with_note(policy("on: tool_output, condition: \"result contains 'noted'\"", "block"))
    ask(inside, note("a"), say("ok"))
    assert "noted a" not in json.dumps([inside.last, inside.events()])


def test_a_blocked_reply_is_never_streamed_and_is_asked_for_again(inside):
    inside.agent(policy("on: llm_output, condition: \"output contains 'rude'\"", "block"))
    inside.llm.script += [say("a rude word"), say("a kind word")]

    async def main():
        async with Agent.load("agent.yaml") as agent:
            return [event async for event in agent.stream("hi")]

    events = asyncio.run(main())
    assert "a rude word" not in json.dumps(events) and events[-2]["answer"] == "a kind word"


def test_a_failure_streak_and_a_threshold_end_the_turn(inside):
    inside.with_note(policy("on: tool_failure_streak, threshold: 2", "terminate"))
    with pytest.raises(StoppedError, match="guard"):
        ask(inside, call("note", {}), note("a"), call("note", {}), call("note", {}))
    assert len(inside.llm.requests) == 4
    inside.with_note(policy("on: budget_threshold, condition: 'cumulative.total_tokens > 150'", "hitl"))
    person = Person(True)
    assert ask(inside, note("b"), note("c"), note("d"), say("ok"), approve=person).answer == "ok"
    assert [each["about"] for each in person.asked] == ["budget"]


def test_calls_side_by_side_cannot_pass_a_budget_together(inside):
    inside.agent("tools: [calculator]\ncontrol: {budget: {max_tool_calls: 2}}")
    with pytest.raises(StoppedError, match="max_tool_calls"):
        ask(inside, calls(*[tool_call("calculator", {"expression": f"{n}+1"}) for n in range(5)]))
    assert len(inside.events("tool_call_end")) == 2


def test_a_budget_spans_a_suspension_and_a_stop_is_final(inside):
    inside.with_note("governance: {hitl_on_tool: true}\nbudget: {max_llm_calls: 1}")
    ask(inside, note("a"), session="s")
    with pytest.raises(StoppedError, match="max_llm_calls"):
        resume(inside, "s", "approve")
    with pytest.raises(SetupError, match="final"):
        resume(inside, "s")
    assert len(inside.llm.requests) == 1


def test_the_time_limit_cuts_a_call_short(inside):
    inside.agent("budget: {max_seconds: 0.2}")
    with pytest.raises(StoppedError, match="max_seconds"):
        ask(inside, say("late", delay=5))


def test_a_cost_budget_needs_a_price(inside):
    inside.agent("budget: {max_cost_usd: 1}\nmodels: [{model: home-made}]")
    with pytest.raises(SetupError, match=r"agent\.yaml:9.*home-made.*spec\.models\.prices"):
        ask(inside)
    inside.write(
        "prices.yaml",
        "apiVersion: infra/v1\nkind: LLMProxy\nmetadata: {name: p}\nspec: {models: {prices: {home-made: {input: 1000, output: 0}}}}",
    )
    assert ask(inside, say("ok"), infra_refs=["prices.yaml"]).usage["cost_usd"] == pytest.approx(0.1)


def test_the_rate_limiter_makes_a_call_wait(inside):
    inside.with_note("control: {rate_limiter: {requests_per_minute: 2}}\nbudget: {max_seconds: 3}")
    with pytest.raises(StoppedError, match="max_seconds"):
        ask(inside, note("a"), note("b"), say("too soon"))
    assert len(inside.llm.requests) == 2 and inside.events("governance_decision")[0]["wait_s"] > 50


def test_the_circuit_breaker_spans_turns(inside):
    inside.agent("tools: [calculator]\ncontrol: {circuit_breaker: {failure_threshold: 2, reset_timeout_s: 600}}")
    sums = [call("calculator", {"expression": text}) for text in ("1/0", "2/0", "1+1")]
    inside.llm.script += [*sums, say("ok"), error(400, "no"), error(400, "no")]
    with Agent.load("agent.yaml") as agent:
        agent.run_sync("hi")
        assert "circuit_breaker" in texts(inside.last, "tool")[2]
        for said in ("no", "no", "circuit_breaker"):
            with pytest.raises(RunError, match=said):
                agent.run_sync("hi")
    assert len(inside.llm.requests) == 6


@pytest.mark.parametrize("value, wanted", [({"paid": "no"}, '"paid": "no"'), (['say "hi"'], 'say "hi"')])
def test_contains_finds_text_in_a_json_result_as_written_and_as_meant(inside, value, wanted):
    inside.write("tools/look.py", f"def look():\n    return {value!r}\n")
    condition = json.dumps(f"result contains '{wanted}'")
    inside.agent("tools: [look]\n" + policy(f"on: tool_output, condition: {condition}", "block"))
    ask(inside, call("look", {}), say("ok"))
    assert "blocked" in texts(inside.last, "tool")[0]


def policies(*entries):
    listed = [f"{{name: p{at}, trigger: {{{on}}}, action: {action}}}" for at, (on, action) in enumerate(entries)]
    return f"governance: {{policies: [{', '.join(listed)}]}}"


@pytest.mark.parametrize("wide", ["hitl", "skip", "log"])
def test_a_wide_mild_policy_hides_no_block_behind_it(inside, wide):
    narrow = "on: tool_input, condition: \"arguments.text == 'a'\""
    inside.with_note(policies(("on: tool_input", wide), (narrow, "block"), ("on: tool_input", "log")))
    person = Person(True, True)
    ask(inside, note("a"), note("b"), say("ok"), approve=person)
    assert "blocked by policy 'p1'" in texts(inside.last, "tool")[0] and inside.lines() == ["b"] * (wide != "skip")
    assert [each["args"] for each in person.asked] == [{"text": "b"}] * (wide == "hitl")
    assert [event["rule"] for event in inside.events("governance_decision")].count("p2") == 2


def test_nobody_is_asked_about_a_threshold_that_ends_the_turn(inside):
    over = "on: budget_threshold, condition: 'cumulative.{}'".format
    inside.with_note(policies((over("llm_calls > 0"), "hitl"), (over("total_tokens > 1"), "terminate")))
    with pytest.raises(StoppedError, match="p1"):
        ask(inside, note("a"), approve=Person())


def test_an_exception_ahead_of_a_wider_refusal_gets_a_warning(inside):
    narrow = ("on: tool_input, tool: note, condition: 'arguments.n < 5'", "hitl")
    inside.with_note(policies(narrow, ("on: tool_input", "block")))
    assert "agent.yaml:10" in warnings() and "'p0' has no effect" in warnings()
    inside.with_note(policies(narrow, ("on: tool_input, condition: 'arguments.n > 9'", "block")))
    assert not warnings()


def backdate(p, seconds_before):
    """Spreads out the journal's events: `seconds_before` has, by kind, the time that leads up to each."""
    [journal] = p.home.rglob("sessions/**/*.jsonl")
    header, *events = map(json.loads, journal.read_text().splitlines())
    clock = datetime(2020, 1, 1, tzinfo=UTC)
    for event in events:
        clock += timedelta(seconds=seconds_before.get(event["event"], 0))
        event["timestamp"] = clock.isoformat()
    journal.write_text("".join(json.dumps(each) + "\n" for each in (header, *events)))


LATE = "{name: late, trigger: {on: budget_threshold, condition: 'cumulative.seconds > 600'}, action: terminate}"


@pytest.mark.parametrize(
    "limit, name",
    [("}\nbudget: {max_seconds: 600}", "max_seconds"), (f", policies: [{LATE}]}}", "late")],
    ids=["budget", "policy"],
)
@pytest.mark.parametrize("each_call, stops", [(200, False), (400, True)])
def test_work_before_a_resume_counts_and_waiting_does_not(inside, limit, name, each_call, stops):
    inside.with_note("governance: {hitl_on_tool: true" + limit)
    ask(inside, note("a"), note("b"), say("ok"), session="s")
    resume(inside, "s", "approve")
    backdate(inside, {"llm_call_end": each_call, "turn_end": 1000, "turn_resume": 1000, "governance_decision": 1000})
    if stops:
        with pytest.raises(StoppedError, match=name):
            resume(inside, "s", "approve")
    else:
        assert resume(inside, "s", "approve").answer == "ok"
    assert inside.lines()[0] == "a"


def test_the_wait_for_a_worker_does_not_count_at_a_resume(inside):
    inside.with_note("governance: {hitl_on_tool: true}\nbudget: {max_seconds: 600}")
    ask(inside, note("a"), say("ok"), session="s")
    backdate(inside, {"llm_call_start": 1000})
    assert resume(inside, "s", "approve").answer == "ok"


def test_a_member_is_not_charged_for_the_answer_to_anothers_question(inside):
    inside.with_note("governance: {hitl_on_tool: true}\nbudget: {max_seconds: 600}")
    members = ", ".join(f"{{id: {name}, ref: agent.yaml}}" for name in "abc")
    graph = "{type: sequential, edges: [{from: a, to: c}, {from: b, to: c}]}"
    inside.write(
        "mas.yaml",
        f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: t}}\nspec:\n  agency: {{agents: [{members}]}}\n  workflow: {graph}",
    )
    inside.llm.policy = lambda request: (
        note("a") if texts(request, "user") == ["hi"] and not texts(request, "tool") else say("ok")
    )
    answers = [True, None]

    async def answer_the_first(question):
        while len(inside.events("llm_call_end")) < 2:
            await asyncio.sleep(0.01)
        return answers.pop(0)

    assert ask(inside, manifest="mas.yaml", session="s", approve=answer_the_first).status == "suspended"
    backdate(inside, {"governance_decision": 1000})
    assert resume(inside, "s", "approve", manifest="mas.yaml").answer == "ok" and inside.lines() == ["a", "a"]


def test_a_person_at_the_prompt_stops_the_clock_of_conditions(inside, monkeypatch):
    inside.with_note(f"governance: {{hitl_on_tool: true, policies: [{LATE}]}}")
    real = time.monotonic

    def take_an_hour(question):
        monkeypatch.setattr(time, "monotonic", lambda: real() + 3600)
        return True

    assert ask(inside, note("a"), say("ok"), approve=take_an_hour).answer == "ok"


@pytest.mark.parametrize("glob, asks", [("[a-z]ote-[1-5]", True), ("note[-.]3", True), ("note_[!1-5]", False)])
def test_a_range_in_a_rule_covers_all_that_lies_between(inside, glob, asks):
    function(inside, "note_3")
    inside.agent(f"tools: [note_3]\ngovernance: {{hitl_on_tool: ['{glob}']}}")
    assert bool(ask(inside, call("note_3", {"text": "a"}), say("ok")).pending) == asks
