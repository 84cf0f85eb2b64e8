import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mas_runtime.patterns.parsing import ParseError
from mas_runtime.patterns.rewoo_plan import PlanStep, parse_plan, resolve_arguments
from tests.patterns.scripting import Scripted, asked
from tests.support.project import offered

SEARCH = '''
    from mas_runtime import Cited, tool

    @tool(effect="read")
    def search(query: str) -> Cited:
        """Search."""
        hits = [{"title": "Page", "url": f"https://example.org/{query}"}]
        return Cited({"results": hits}, hits)
'''
MEET = '''
    import threading
    from mas_runtime import tool

    both = threading.Barrier(2, timeout=10)

    @tool(effect="read")
    def meet(who: str) -> str:
        """Returns only if two calls overlap."""
        both.wait()
        return "met-" + who
'''


def calls_made(project):
    return [(event["tool"], *event["args"].values()) for event in project.events("tool_call_start")]


def test_two_model_calls_and_a_path_into_a_result(inside):
    inside.write("tools/search.py", SEARCH)
    plan = '#E1 = search({"query": "owls"})\n#E2 = lookup({"key": "#E1.results[0].url"})'
    agent = Scripted(inside, "rewoo", tools=["search", "lookup"], plan=plan, solve="Owls [1].")
    result = agent.run()
    assert (
        result.answer == "Owls [1]." and agent.order == ["plan", "solve"] and not any(map(offered, inside.llm.requests))
    )
    assert "value-of-https://example.org/owls" in asked(inside.last) and "[1] Page" in asked(inside.last)
    assert len(result.citations) == 1


def test_independent_steps_overlap(inside):
    inside.write("tools/meet.py", MEET)
    Scripted(
        inside,
        "rewoo",
        tools=["meet", "lookup"],
        plan="#E1 = meet[a]\n#E2 = lookup[#E1 #E1]\n#E3 = meet[b]",
        solve="ok",
    ).run()
    assert "met-b" in asked(inside.last) and "value-of-met-a met-a" in asked(inside.last)


def test_writes_keep_their_place_in_the_plan(inside):
    plan = "#E1 = lookup[a]\n#E2 = lookup[#E1]\n#E3 = note[#E2]\n#E4 = note[second]\n#E5 = lookup[after]"
    agent = Scripted(inside, "rewoo", tools=["lookup", "note"], plan=plan, solve="ok")
    agent.run()
    assert inside.lines() == ["value-of-value-of-a", "second"]
    assert calls_made(inside)[-1] == ("lookup", "after") and agent.most_at_once("tool_call") == 1


@pytest.mark.parametrize(
    "first, why", [("lookup[broken]", "#E1 failed"), ("lookup[a]", "#E1.url is not in the result")]
)
def test_a_step_does_not_run_on_a_result_that_is_not_there(inside, first, why):
    plan = f"#E1 = {first}\n#E2 = note[#E1.url]\n#E3 = note[#E2]\n#E4 = lookup[b]"
    Scripted(inside, "rewoo", tools=["lookup", "note"], plan=plan, solve="ok").run()
    assert inside.lines() == [] and why in asked(inside.last) and "value-of-b" in asked(inside.last)


def test_no_write_follows_one_that_timed_out(inside):
    inside.write("tools/hang.py", "import asyncio\nasync def hang(text: str):\n    await asyncio.Event().wait()")
    tools = [{"name": "hang", "timeout_seconds": 0.01}, "note", "lookup"]
    Scripted(inside, "rewoo", tools=tools, plan="#E1 = hang[a]\n#E2 = note[b]\n#E3 = lookup[c]", solve="ok").run()
    assert inside.lines() == [] and "follow #E1" in asked(inside.last) and "value-of-c" in asked(inside.last)


def test_a_blocked_step_is_reported_to_the_solver(inside):
    policy = "governance: {policies: [{name: n, trigger: {on: tool_input, tool: note}, action: block, params: {message: Not today.}}]}"
    Scripted(
        inside, "rewoo", None, policy, ["lookup", "note"], plan="#E1 = note[a]\n#E2 = lookup[#E1]", solve="ok"
    ).run()
    assert inside.lines() == [] and "Not today." in asked(inside.last) and "#E1 failed" in asked(inside.last)


def test_the_calculators_result_goes_into_the_next_sum(inside):
    Scripted(
        inside,
        "rewoo",
        tools=["calculator"],
        plan="#E1 = calculator(6 * 7)\n#E2 = calculator((#E1 + 8) * 2)",
        solve="ok",
    ).run()
    assert calls_made(inside)[1] == ("calculator", "(42 + 8) * 2")


@pytest.mark.parametrize("tools, order", [(["lookup"], ["plan", "solve"]), ([], ["solve"])])
def test_a_task_that_needs_no_tool(inside, tools, order):
    agent = Scripted(inside, "rewoo", tools=tools, plan="NONE", solve="hello")
    assert agent.answer("hi") == "hello" and agent.order == order and asked(inside.last) == "hi"


SCHEMAS = {
    "find": {"properties": {"query": {"type": "string"}}, "required": ["query"]},
    "add": {"properties": {"a": {"type": "number"}, "b": {"type": "number"}}, "required": ["a", "b"]},
}


@pytest.mark.parametrize(
    "text",
    [
        '#E1 = find({"query": "a (b"})\n#E2 = add({"a": "#E1.n", "b": 2})',
        'Plan: search\n1. #E1 = find["a (b"]\nPlan: then add #E1\n2. #E2 = add({"a": #E1.n, "b": 2}) # done',
        '```\n#E1 = find(query="a (b")\n#E2 = add(a=#E1.n, b=2)\n```',
        '**#E1** = `Find({\n  "query": "a (b"\n})`\r\nE2: add {"a": "#E1.n", "b": 2}',
        'Step 1:\nThought: x\nTool: find\nArgs: {"query": "a (b"}\n\nStep 2:\nTool: add\nArgs: {"a": #E1.n, "b": 2}',
        '```json\n[{"id": "E1", "tool": "find", "args": {"query": "a (b"}}, {"tool": "add", "args": {"a": "#E1.n", "b": 2}}]\n```',
    ],
)
def test_the_ways_that_models_write_a_plan(text):
    assert parse_plan(text, SCHEMAS, 5) == [
        PlanStep(1, "find", {"query": "a (b"}),
        PlanStep(2, "add", {"a": "#E1.n", "b": 2}),
    ]


def test_a_steps_own_text_is_not_taken_for_the_plans():
    plan = parse_plan("#E1 = find[hi :)]\n#E2 = find[so #E1 = find(x)]\n#E2: the last step.", SCHEMAS, 5)
    assert [step.arguments["query"] for step in plan] == ["hi :)", "so #E1 = find(x)"]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("#E1 = find[#E2]\n#E2 = find[#E1]", "not an earlier step"),
        ("#E1 = find[#E1]", "not an earlier step"),
        ("#E1 = seek[a]", "no tool 'seek'"),
        ("#E1 = find[a]\n#E1 = find[b]", "two steps"),
        ('#E1 = find({"query": "cut of', "closing bracket"),
        ("#E1 = add(lots)", "not valid JSON"),
        ("#E1 = find[a]\n#E2 = find[b]\n#E3 = find[c]", "at most 2"),
        ("#E1 = find[a]\n#E2 = #E1 * 2", "#E2 is not a tool call"),
        ("#E1 = find(2 + 3) * 4", "#E1 is not a tool call"),
        ("None of this is hard: it is 4.", "NONE"),
    ],
)
def test_a_faulty_plan_is_refused_with_its_cause(text, cause):
    with pytest.raises(ParseError, match=cause):
        parse_plan(text, SCHEMAS, 2)


@pytest.mark.parametrize(
    "name, written, result, value",
    [
        ("a", "#E1", "12", 12),
        ("query", "#E1", "12", "12"),
        ("query", "#E1", "1.10", "1.10"),
        ("query", "v#E1.", '{"result": 7}', "v7."),
        ("query", "#E1", "see #E1", "see #E1"),
        ("query", "colour #E5E5E5", "", "colour #E5E5E5"),
        ("a", "#E1['a b'][-1]", '{"a b": [1, 2]}', 2),
        ("a", "#E1.results[0].n", '[{"n": 3}]', 3),
        ("url", "#E1", '{"results": [{"url": "https://example.org/a"}]}', "https://example.org/a"),
    ],
)
def test_references(name, written, result, value):
    schema = {"properties": {"query": {"type": "string"}, "url": {"type": "string"}, "a": {"type": "number"}}}
    assert resolve_arguments(PlanStep(2, "t", {name: written}), schema, {1: result}) == {name: value}


PIECES = [
    "#E1",
    "#E2",
    " = ",
    "find",
    "add",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    '"',
    "'",
    "\\",
    "query",
    ":",
    ",",
    "\n",
    ".a",
    "0",
    "Tool: ",
    "Args: ",
]


@given(
    st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.sampled_from(["", '#E1 = find[a]\n#E2 = find("'])
)
def test_any_text_is_a_plan_that_can_run_or_is_refused(text, opening):
    try:
        plan = parse_plan(opening + text, SCHEMAS, 9)
    except ParseError:
        return
    for at, step in enumerate(plan):
        assert step.tool in SCHEMAS and set(step.needs) <= {earlier.number for earlier in plan[:at]}
        json.dumps(step.arguments, allow_nan=False)
