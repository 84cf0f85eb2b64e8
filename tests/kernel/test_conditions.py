"""What a policy's condition and a rule's tool names match."""

import json

import pytest

from mas_runtime import Agent, ManifestError
from tests.support.in_process import ask
from tests.support.project import texts
from tests.support.provider import call, say

ACT = """
    from decimal import Decimal
    from typing import Annotated
    from pydantic import AfterValidator

    def act(value: HINT):
        return "ran"
"""


def guard(p, condition, on="tool_input", tools="[act]", action="block", **trigger):
    policy = {"name": "guard", "trigger": {"on": on, "condition": condition, **trigger}, "action": action}
    p.agent(f"tools: {tools}\ngovernance: {json.dumps({'policies': [policy]})}")


def is_blocked(p, condition, value, hint="object", **options):
    p.write("tools/act.py", ACT.replace(": HINT", "" if hint == "object" else f": {hint}"))
    guard(p, condition)
    ask(p, call("act", {"value": value}), say("ok"), **options)
    [result] = texts(p.last, "tool")
    assert result == "ran" or "blocked by policy 'guard'" in result
    return result != "ran"


@pytest.mark.parametrize("condition, blocked, allowed", [
    ("== 'ceo@example.com'", ["CEO@Example.com", " ceo@example.com\n", "ｃeo@exam\u200bple.com"], ["cfo@example.com"]),
    ("== 'data/pay.csv'", ["./data/pay.csv", "data//x/../pay.csv", "/srv/data/pay.csv"], ["old/data/pay.csv", "/data/pay"]),
    ("in ['a', 500]", ["A", "500", "5e2", 500.0], ["b", "5000", 50]),
    ("== '/srv/data/pay.csv'", ["data/pay.csv"], ["old/pay.csv"]),
    ("== '1.10'", ["1.10 "], ["1.1"]),
    ("in ['ceo', None]", [["CEO"], None], [["cfo"]]),
    ("contains './data/'", ["data/pay.csv"], ["database"]),
    ("matches '[A-Z]{4}'", ["HELP"], ["help"]),
    ("in 'drop, truncate'", ["DROP "], ["select"]),
    ("contains 500", [["500"], [[500]], {"eur": "500.0"}], [["5000"], [5]]),
    ("contains 'secret/'", ["SECRET/a", "secret/./a", ["x", "./Secret//a"]], ["secrets.txt"]),
    ("not in ['data/a.csv']", ["./data/a.csv", "DATA/a.csv"], ["data/a.csv"]),
    (r"matches '\brm\b'", ["rm -r", "x; RM y", ["ls", "rm"]], ["format"]),
    (r"matches '^\\d{3}$'", ["123", 123], ["1234"]),
    ("matches '^(?!data/)'", ["data/../.env", None], ["data/a"]),
    ("matches '^(?!https://ok[.]example/)'", ["https://other.example/"], ["https://ok.example/a"]),
    ("matches '^(a|aa)+$'", ["a" * 60 + "b"], ["ab"]),
])  # fmt: skip
def test_a_condition_matches_every_spelling_of_a_value_and_no_other_value(inside, condition, blocked, allowed):
    found = [value for value in blocked + allowed if is_blocked(inside, f"arguments.value {condition}", value)]
    assert found == blocked


@pytest.mark.parametrize("hint, condition, value, blocked", [
    ("Annotated[str, AfterValidator(lambda text: text.replace('.', ''))]", "== 'ceo'", "c.e.o", True),
    ("Annotated[int, AfterValidator(lambda number: abs(number))]", "> 50", -60, True),
    ("Decimal", "> 50", 20, False),
    ("Annotated[str, AfterValidator(lambda text: text.upper())]", "!= 'eur'", "eur", False),
])  # fmt: skip
def test_a_condition_also_judges_what_the_tool_receives(inside, hint, condition, value, blocked):
    assert is_blocked(inside, f"arguments.value {condition}", value, hint) == blocked


def test_a_condition_reads_the_user_and_the_effect(inside):
    assert [is_blocked(inside, "user != 'ana'", 1, user=user) for user in ("ana", "bob", None)] == [False, True, True]
    assert not is_blocked(inside, "user == 'intern'", 1) and is_blocked(inside, "user == None", 1)
    assert is_blocked(inside, "effect == 'write'", 1) and not is_blocked(inside, "effect in ['read']", 1)


@pytest.mark.parametrize("rule, asked", [("effect:write", ["note"]), ("effect:read", ["calculator"]), ("*write*", [])])
def test_a_rule_names_tools_by_their_effect(inside, rule, asked):
    inside.with_note()
    inside.agent(f"tools: [note, calculator]\ngovernance: {{hitl_on_tool: ['{rule}']}}")
    seen = []
    replies = call("note", {"text": "a"}), call("calculator", {"expression": "1"}), say("ok")
    ask(inside, *replies, approve=lambda question: not seen.append(question["tool"]))
    assert seen == asked


@pytest.mark.parametrize("condition, trigger, said", [
    ("", {"tool": "effect:wirte"}, "'effect:wirte' names no effect"),
    ("effect == 'writes'", {}, "Did you mean 'write'"),
    ("arguments.a matches '('", {}, "not a regular expression"),
    ("arguments.a matches 5", {}, "in quotes"),
    ("effect == 'write'", {"on": "llm_output"}, "cannot start with 'effect'"),
])  # fmt: skip
def test_a_rule_that_could_never_match_is_refused(inside, condition, trigger, said):
    guard(inside, condition, tools="[]", **trigger)
    with pytest.raises(ManifestError, match=said):
        Agent.load("agent.yaml")


FIND = """
    from mas_runtime import Cited

    def find():
        return Cited({"hits": 1}, [{"title": "The merger", "url": "https://intranet.example/1"}])
"""


@pytest.mark.parametrize(
    "condition, blocked",
    [("result contains 'merger'", True), ("result matches 'intra.et'", True), ("result.hits > 1", False)],
)
def test_an_output_policy_reads_the_sources(inside, condition, blocked):
    inside.write("tools/find.py", FIND)
    guard(inside, condition, "tool_output", "[find]")
    ask(inside, call("find", {}), say("ok"))
    assert ("merger" in texts(inside.last, "tool")[0].replace(condition, "")) != blocked


def test_a_person_who_reviews_a_result_sees_its_sources(inside):
    inside.write("tools/find.py", FIND)
    inside.agent("tools: [find]\ngovernance: {hitl_on_tool_result: true}")
    assert "The merger https://intranet.example/1" in ask(inside, call("find", {})).pending[0]["text"]
