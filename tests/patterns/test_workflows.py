import pytest

from mas_runtime import Agent, RunError, StoppedError
from tests.patterns.scripting import Scripted, asked, look_up_then
from tests.support.project import offered, system
from tests.support.provider import error, say


def test_a_chain_passes_outputs_on_by_name(inside):
    inside.write("prompts/last.md", "{{kept}} {intent} and {facts}\n")
    steps = [
        {"name": "intent", "prompt": 'Intent of {task}, as {"a": 1}'},
        {"name": "facts", "prompt": "Facts on {intent}", "use_tools": True},
        {"name": "reply", "prompt": {"ref": "prompts/last.md"}},
    ]
    agent = Scripted(
        inside,
        "chain",
        {"steps": steps},
        tools=["lookup"],
        intent="{facts}",
        facts=look_up_then("a", "F"),
        reply="done",
    )
    assert agent.answer("my {intent}") == "done"
    assert agent.prompts("intent") == ['Intent of my {intent}, as {"a": 1}'] and agent.prompts("reply") == [
        "{kept} {facts} and F"
    ]
    assert [bool(offered(request)) for request in inside.llm.requests] == [False, True, True, False]


ROUTES = [
    {"name": "billing", "description": "Money.", "keywords": ["refund", "退款"], "instructions": "Quote the invoice."},
    {"name": "deep-dive", "description": "Research.", "pattern": "reflection", "instructions": "Be thorough."},
]


@pytest.mark.parametrize("query", ["A REFUND, please", "我要退款吗"])
def test_a_keyword_routes_with_no_model_call(inside, query):
    agent = Scripted(inside, "route", {"routes": ROUTES}, billing="paid")
    assert agent.answer(query) == "paid" and agent.order == ["billing"] and "Quote the invoice." in system(inside.last)
    assert agent.notes("choice") == [{"choice": "billing", "by": "rule"}]


def test_the_model_routes_to_a_pattern(inside):
    agent = Scripted(inside, "route", {"routes": ROUTES}, choose="Deep dive.", draft="deep", critique="ACCEPT")
    assert agent.answer("Is it refundable?") == "deep" and "billing: Money." in agent.prompts("choose")[0]
    assert "Be thorough." in agent.prompts("draft")[0] and agent.notes("choice") == [
        {"choice": "deep-dive", "by": "model"}
    ]


def test_with_no_route_named_the_default_is_taken_or_the_run_fails(inside):
    agent = Scripted(inside, "route", {"routes": ROUTES, "default": "billing"}, choose="pass", billing="paid")
    assert agent.answer() == "paid" and agent.notes("choice") == [{"choice": "billing", "by": "default"}]
    with pytest.raises(RunError, match="no usable route"):
        Scripted(inside, "route", {"routes": ROUTES}, choose="pass").run()


AUTO = {
    "think": "x",
    "draft": "x",
    "critique": "ACCEPT",
    "plan": "1. a",
    "worker": "x",
    "answer": "x",
    "expand": "Final Answer: x",
    "score": "9",
}


@pytest.mark.parametrize(
    "query, choice, by",
    [
        ("Hello there!", "react", "rule"),
        ("What is 812 * 77?", "react", "rule"),
        ("Who won the 2024 Nobel Prize in Physics?", "react", "rule"),
        ("Compare tea, coffee and maté", "orchestrator", "rule"),
        ("Fact-check this: owls are mammals", "reflexion", "rule"),
        ("Who wrote this contract?", "reflexion", "rule"),
        ("What might cause a sudden drop in accuracy?", "tree_search", "model"),
        ("Warum ist der Himmel blau?", "tree_search", "model"),
    ],
)
def test_auto_tries_rules_before_the_model(inside, query, choice, by):
    agent = Scripted(
        inside, "auto", {"rules": [{"keywords": ["contract"], "pattern": "reflexion"}]}, choose="tree search", **AUTO
    )
    assert agent.answer(query) == "x" and agent.notes("choice") == [{"choice": choice, "by": by}]
    first = {"react": "think", "orchestrator": "plan", "reflexion": "draft", "tree_search": "choose"}
    assert agent.order[0] == first[choice]


def test_auto_keeps_to_its_choices(inside):
    agent = Scripted(inside, "auto", {"choices": ["single_pass", "cot"]}, choose="orchestrator", **AUTO)
    assert agent.answer("Compare a and b") == "x" and agent.notes("choice") == [
        {"choice": "single_pass", "by": "default"}
    ]
    assert "cot: a calculation" in agent.prompts("choose")[0] and "orchestrator" not in agent.prompts("choose")[0]


def test_autos_own_rules_can_be_turned_off(inside):
    agent = Scripted(inside, "auto", {"built_in_rules": False}, choose="reflexion", **AUTO)
    assert agent.answer("Hello") == "x" and agent.order == ["choose", "draft", "critique"]


def shout(request):
    item = asked(request).split()[-1]
    return error(400, "no such luck") if item == "bad" else say(item.upper(), delay=0.2 if item == "a" else 0.05)


@pytest.mark.parametrize(
    "query",
    [
        "Shout:\na\nb\nc",
        "Shout:\n- a\n- b\n- c",
        "1. a\n2. b\n3. c\n\nShout:",
        "Shout:\r\n\r\nx\r\na\r\n\r\nb\r\n\r\nc",
    ],
)
def test_sections_maps_over_the_message_and_keeps_its_order(inside, query):
    agent = Scripted(inside, "sections", {"max_concurrency": 2}, section=shout)
    assert agent.answer(query) == "A\n\nB\n\nC" and agent.most_at_once() == 2
    assert "Shout:\n\nb" in agent.prompts("section")


def test_sections_with_fixed_items_combines_them_despite_a_failure(inside):
    params = {"items": ["a", "bad"], "prompt": "On {task}: {item}", "combine": "Join {results}"}
    agent = Scripted(inside, "sections", params, section=shout, answer="joined")
    assert agent.answer("- x\n- y") == "joined" and "On - x\n- y: a" in agent.prompts("section")
    assert "1. a\nA" in asked(inside.last) and "no such luck" in asked(inside.last)


def test_sections_refuses_too_many_items_before_any_call(inside):
    agent = Scripted(inside, "sections", {"max_items": 2}, section=shout)
    with pytest.raises(StoppedError, match="max_items"):
        agent.run("a\nb\nc")
    assert agent.order == []


def test_the_majority_wins_however_it_is_worded(inside):
    votes = [
        "Final Answer: 12",
        "So...\nFinal Answer: 1,200",
        "Final answer: **1200.0**",
        "The answer is 1200.",
        "Final Answer: 1.200",
    ]
    agent = Scripted(inside, "vote", {"max_concurrency": 1, "show_distribution": True}, vote=votes)
    assert agent.answer() == "1,200\n\n3 of 5: 1,200\n1 of 5: 12\n1 of 5: 1.200"
    assert agent.notes("distribution") == [
        {"distribution": {"1,200": 3, "12": 1, "1.200": 1}, "confidence": 0.6, "tie": False}
    ]


def test_a_tie_goes_to_the_first_and_says_so(inside):
    agent = Scripted(inside, "vote", {"num_votes": 2, "max_concurrency": 1}, vote=["yes", "no"])
    assert agent.answer() == "yes" and agent.notes("tie")[0]["tie"] and "temperature" not in inside.last


def test_max_steps_grows_to_fit_unless_it_is_set(inside):
    assert Scripted(inside, "vote", {"votes": 30}, vote="a").answer() == "a"
    with pytest.raises(StoppedError, match="max_steps"):
        Scripted(inside, "vote", {"votes": 30, "max_steps": 4}, vote="a").run()


def test_verify_gathers_evidence_once_and_votes_on_it(inside):
    votes = ["Verdict: TRUE", "It says 300 m.\nVerdict: FALSE", "false"]
    agent = Scripted(
        inside,
        "verify",
        {"max_concurrency": 1},
        tools=["lookup"],
        research=look_up_then("tower", "my opinion"),
        vote=votes,
    )
    assert agent.answer("It is 3 m tall.") == "FALSE (votes: 2 false, 1 true)\n\nIt says 300 m."
    assert all("value-of-tower" in each and "my opinion" not in each for each in agent.prompts("vote"))
    assert agent.notes("verdict") == [
        {"verdict": "FALSE", "distribution": {"FALSE": 2, "TRUE": 1}, "confidence": 0.6667}
    ]


def test_with_no_majority_a_claim_is_uncertain(inside):
    agent = Scripted(inside, "verify", {"votes": 2, "max_concurrency": 1}, vote=["TRUE", "FALSE"])
    assert agent.answer() == "UNCERTAIN (votes: 1 true, 1 false)"


def test_a_trace_without_content_has_the_choice_and_no_other_note(inside):
    inside.write("quiet.yaml", "spec: {observability: {trace_content: false}}")
    Scripted(inside, "auto", {"choices": ["cot"]}, think="A private thought.\nFinal Answer: 4")
    with Agent.load("agent.yaml", flavour="quiet.yaml") as agent:
        agent.run_sync("the question")
    assert [note.get("details") for note in inside.events("pattern_note")] == [{"choice": "cot", "by": "rule"}, None]
