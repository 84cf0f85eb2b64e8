"""How far an approval reaches, what becomes of an open one, and today's `require` at a resume."""

import pytest

from mas_runtime import Agent, ManifestError, RunError, StoppedError
from tests.compiler.helpers import team
from tests.support.in_process import ask, resume
from tests.support.project import NOTE, texts
from tests.support.provider import call, error, say
from tests.tools.mcp.scripted import INFRA, scripted, with_servers

ASKS = "governance: {hitl_on_tool: [note]}"
POLICY = "governance: {policies: [{name: ask, trigger: {on: tool_input, tool: note}, action: hitl}]}"


def note(text="a"):
    return call("note", {"text": text})


@pytest.mark.parametrize("own, teams", [(ASKS, ""), (POLICY, ""), ("", ASKS)])
def test_always_covers_only_the_member_that_was_asked_about(inside, own, teams):
    inside.write("tools/note.py", NOTE)
    inside.agent(name="lead", path="lead.yaml")
    for name in ("staging", "prod"):
        inside.agent(f"tools: [note]\n{own}", name, f"{name}.yaml")
    team(inside, f"workflow: {{entry: lead}}\n{teams}", ("lead", "staging", "prod"))
    turns = [
        (call(f"delegate_to_{name}", {"task": "go"}), note(name), say("ok")) for name in ("staging", "staging", "prod")
    ]
    answers = ["always", None]
    result = ask(inside, *sum(turns, ()), manifest="mas.yaml", approve=lambda _: answers.pop(0))
    assert result.pending[0]["agent"] == "prod" and inside.lines() == ["staging", "staging"]


def test_always_does_not_pass_to_other_code_under_the_same_name(inside):
    inside.with_note(ASKS)
    ask(inside, note(), say("ok"), approve=lambda _: "always", session="s")
    inside.write("prod.py", NOTE)
    inside.agent(f"tools: [{{module_path: prod.py, function: note}}]\n{ASKS}")
    assert ask(inside, note("b"), session="s").status == "suspended"


def test_a_new_query_withdraws_the_open_question_on_record(inside):
    inside.with_note(ASKS)
    [asked] = ask(inside, note(), session="s").pending
    ask(inside, say("no news"), session="s")
    [closed] = inside.events("governance_decision")
    assert [closed[key] for key in ("id", "decision", "by", "tool")] == [asked["id"], "withdrawn", "new_turn", "note"]
    assert closed["trace_id"] == inside.events("approval_request")[0]["trace_id"] and inside.lines() == []


@pytest.mark.parametrize(
    "rule", ["hitl_on_tool: [ntoe]", "policies: [{name: p, trigger: {on: tool_input, tool: ntoe}, action: block}]"]
)
def test_a_misspelt_rule_is_reported_once_a_server_has_listed_its_tools(p, rule):
    p.write("tools/note.py", NOTE)
    spec = f"tools: [note, 'mcp:shop']\ngovernance: {{{rule}, hitl_on_tool_result: [find, deploy]}}"
    with_servers(p, spec, shop=scripted(p, "shop", "find"))
    said = p.chat(say("ok"), args=INFRA).stderr
    assert (
        "agent.yaml:10" in said and "'ntoe'" in said and "Did you mean 'note'" in said and said.count("this rule") == 1
    )


def failed_turn(p, tools="[note]"):
    p.write("tools/note.py", NOTE)
    p.agent(f"tools: {tools}\nmodels: [{{model: gpt-4o}}]")
    with pytest.raises(RunError):
        ask(p, error(401, "later"), session="s")


@pytest.mark.parametrize("tools, name, rule", [
    ("[note]", "note", "note"),
    ("[note]", "note", "effect:write"),
    ("[{name: jot, module_path: tools/note.py, function: note}]", "jot", "note"),
])  # fmt: skip
def test_a_resumed_turn_cannot_call_what_is_forbidden_now(inside, tools, name, rule):
    failed_turn(inside, tools)
    inside.write("config.yaml", f"require: {{forbid_tools: ['{rule}']}}")
    inside.llm.script += [call(name, {"text": "a"}), say("ok")]
    inside.run("resume", "s")
    assert inside.lines() == [] and "forbidden" in texts(inside.last, "tool")[0]


def test_an_approval_does_not_run_a_tool_that_was_forbidden_while_it_waited(inside):
    inside.with_note(ASKS)
    ask(inside, note(), say("ok"), session="s")
    inside.write("config.yaml", "require: {forbid_tools: [note]}")
    inside.agent()
    assert resume(inside, "s", "approve").answer == "ok" and inside.lines() == []
    assert [event["decision"] for event in inside.events("governance_decision")] == ["block", "withdrawn"]


def test_a_resumed_turn_asks_where_approval_is_required_now_and_only_once(inside):
    failed_turn(inside)
    inside.write("config.yaml", "require: {approval_for: [note]}")
    inside.with_note(ASKS)
    inside.llm.script += [note(), say("ok")]
    assert resume(inside, "s").pending[0]["rule"] == "require.approval_for" and inside.lines() == []
    assert resume(inside, "s", "approve").answer == "ok"
    ask(inside, note("b"), say("ok"), session="s")
    assert resume(inside, "s", "approve").answer == "ok" and inside.lines() == ["a", "b"]


def test_a_resumed_turn_keeps_to_todays_cost_limit(inside):
    failed_turn(inside)
    inside.write("config.yaml", "require: {max_cost_usd: 0.00001}")
    inside.with_note("budget: {max_cost_usd: 0.00001}")
    inside.llm.script += [note()]
    with pytest.raises(StoppedError, match="max_cost_usd"):
        resume(inside, "s")


def test_a_require_block_that_cannot_be_read_stops_a_resume(inside):
    failed_turn(inside)
    inside.write("config.yaml", "require: {forbid_tool: [note]}")
    assert "forbid_tools" in inside.run("resume", "s", code=1).stderr and len(inside.llm.requests) == 1


@pytest.mark.parametrize("rule, spec, said", [
    ("forbid_tools: [effect:write]", "tools: [calculator]", ""),
    ("forbid_tools: [effect:write]", "tools: [note]", "may not have the tool 'note'"),
    ("forbid_tools: [effect:write]", "tools: [{name: note, effect: idempotent}]", ""),
    ("forbid_tools: [effect:write]", "tools: ['mcp:shop/find']", "sets no `effect`"),
    ("forbid_tools: [effect:write]", "tools: [{name: 'mcp:shop', effect: read}]", ""),
    ("forbid_tools: [effect:write]", "tools: [wrapped]", "sets no `effect`"),
    ("forbid_tools: [effect:idempotent]", "tools: [memory-search]\nmemory: semantic", "'memory_store'"),
    ("approval_for: [effect:write]", "tools: [note, calculator]\n" + ASKS, ""),
    ("approval_for: [effect:write]", "tools: [note, 'mcp:shop']\ngovernance: {hitl_on_tool: [effect:write]}", ""),
    ("approval_for: [effect:write]", "tools: [note, 'mcp:shop']\n" + ASKS, "could call 'mcp:shop'"),
    ("approval_for: [note]", "tools: [note]\ngovernance: {hitl_on_tool: [effect:write]}", ""),
    ("approval_for: [calculator]", "tools: [calculator]\ngovernance: {hitl_on_tool: [effect:write]}", "could call"),
    ("approval_for: [effect:writes]", "tools: [note]", "names no effect"),
])  # fmt: skip
def test_require_names_tools_by_their_effect(inside, rule, spec, said):
    inside.write("tools/note.py", NOTE)
    inside.write("tools/wrapped.py", "import functools\n@functools.cache\ndef wrapped(): ...\n")
    inside.write("config.yaml", f"require:\n  {rule}")
    with_servers(inside, spec, shop={"command": "true"})
    try:
        Agent.load("agent.yaml", infra_refs=["mcp.json"])
    except ManifestError as refusal:
        assert said and said in str(refusal)
    else:
        assert not said
