import functools
import json
import re
import threading

import pytest

from mas_runtime import StoppedError
from tests.support import in_process
from tests.support.project import NOTE, offered, system, texts
from tests.support.provider import call, calls, say, tool_call

ask = functools.partial(in_process.ask, manifest="mas.yaml")
LEAD = "{entry: lead, nodes: [{id: lead, delegates_to: [clerk]}, {id: clerk}]}"
LINE = "{type: sequential, edges: [{from: a, to: b}]}"
DELEGATE = call("delegate_to_clerk", {"task": "file it"})


def team(p, workflow, more="", path="mas.yaml", name="desk", teams=(), **members):
    p.write("tools/note.py", NOTE)
    for member, spec in members.items():
        p.agent(spec, name=member, path=f"agents/{member}.yaml")
    refs = [f"{{id: {each}, ref: agents/{each}.yaml}}" for each in members] + [
        f"{{id: {each}, ref: {each}.yaml}}" for each in teams
    ]
    p.write(
        path,
        f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: {name}}}\nspec:\n  agency: {{agents: [{', '.join(refs)}]}}\n  workflow: {workflow}\n  {more}\n",
    )


def who(request):
    return re.search(r"You are (\w+)\.", system(request))[1]


def test_a_delegate_sees_only_its_task_and_the_lead_keeps_the_conversation(inside):
    inside.write("facts.py", "def fact(query):\n    return 'Fact for ' + query\n")
    providers = "context_providers: ['../facts.py:fact']"
    team(inside, LEAD, lead=providers, clerk=f"tools: [note]\n{providers}")
    result = ask(
        inside, DELEGATE, call("note", {"text": "a"}), say("filed"), say("done"), query="marzipan", session="s"
    )
    assert (result.answer, result.usage["llm_calls"]) == ("done", 4)
    assert "Fact for marzipan" in texts(inside.llm.requests[0], "user")[0] and "The clerk." in json.dumps(
        inside.last["tools"]
    )
    assert texts(inside.llm.requests[1], "user") == ["file it"] and "Fact" not in system(inside.llm.requests[1])
    ask(inside, say("again"), session="s")
    assert texts(inside.last, "user") == ["[fact] Fact for marzipan\n\nmarzipan", "[fact] Fact for hi\n\nhi"]
    assert texts(inside.last, "tool") == ["filed"]


def test_two_delegations_in_one_reply_overlap(inside):
    team(inside, "{entry: lead}", lead="", a="", b="")
    together = threading.Barrier(2, timeout=20)

    def reply(request):
        if who(request) != "lead":
            together.wait()
            return say(who(request))
        return (
            say("".join(texts(request, "tool")))
            if texts(request, "tool")
            else calls(*[tool_call(name, {"task": "go"}) for name in offered(request)])
        )

    inside.llm.policy = reply
    assert ask(inside).answer == "ab"


@pytest.mark.parametrize(
    "rules", [{"more": "budget: {max_llm_calls: 2}", "lead": ""}, {"lead": "budget: {max_llm_calls: 2}"}]
)
def test_a_budget_binds_delegates(inside, rules):
    team(inside, LEAD, clerk="tools: [note]\nbudget: {max_llm_calls: 99}", **rules)
    with pytest.raises(StoppedError, match="max_llm_calls"):
        ask(inside, DELEGATE, call("note", {"text": "a"}))
    assert len(inside.llm.requests) == 2


def test_a_delegate_cannot_approve_for_its_lead(inside):
    team(
        inside,
        LEAD,
        lead="governance: {hitl_on_tool: [note]}",
        clerk="tools: [note]\ngovernance: {hitl_on_tool: true, hitl_mode: auto-approve}",
    )
    waiting = ask(inside, DELEGATE, call("note", {"text": "a"}), say("filed"), say("done"))
    assert waiting.pending[0]["agent"] == "clerk" and inside.lines() == []
    assert in_process.resume(inside, waiting.session, "approve", manifest="mas.yaml").answer == "done"
    assert inside.lines() == ["a"] and len(inside.llm.requests) == 4


def test_a_policy_on_delegation_output(inside):
    rule = "{name: guard, trigger: {on: delegation_output, tool: clerk, condition: \"output contains 'salary'\"}, action: block, params: {message: Private.}}"
    team(inside, LEAD, lead=f"governance: {{policies: [{rule}]}}", clerk="")
    ask(inside, DELEGATE, say("the salary is 5"), say("done"))
    assert "Private." in texts(inside.last, "tool")[0] and "is 5" not in json.dumps(inside.last)


def test_endless_hand_offs_are_stopped_and_the_chain_is_named(inside):
    team(inside, "{type: peer, entry: ping}", ping="", pong="")
    inside.llm.policy = lambda request: call(offered(request)[0], {"task": "yours"})
    with pytest.raises(StoppedError, match="ping -> pong -> ping"):
        ask(inside)
    assert len(inside.llm.requests) == 9


def test_a_hand_off_passes_on_the_conversation_and_ends_the_turn(inside):
    team(inside, "{type: peer, entry: lead}", lead="", clerk="")
    ask(inside, say("hello"), query="first", session="s")
    assert ask(inside, call("handoff_to_clerk", {"task": "yours"}), say("mine"), session="s").answer == "mine"
    assert who(inside.last) == "clerk" and texts(inside.last, "user") == ["first", "hi", "yours"]
    ask(inside, say("ok"), session="s")
    assert who(inside.last) == "lead" and texts(inside.last, "assistant")[-1] == "mine"


def test_a_step_of_a_graph_waits_only_for_its_own_inputs(inside):
    team(
        inside,
        "{type: sequential, edges: [{from: a, to: b}, {from: b, to: d}, {from: slow, to: d}]}",
        a="",
        b="",
        slow="",
        d="",
    )
    reached_b = threading.Event()

    def reply(request):
        if who(request) == "b":
            reached_b.set()
        return say(f"from-{who(request)}" if who(request) != "slow" or reached_b.wait(20) else "gave up")

    inside.llm.policy = reply
    assert ask(inside, query="go").answer == "from-d"
    assert texts(inside.last, "user") == ["go\n\n[workflow:b] from-b\n\n[workflow:slow] from-slow"]


def test_a_suspended_pipeline_repeats_no_finished_step(inside):
    team(
        inside,
        "{type: sequential, edges: [{from: a, to: b}, {from: b, to: c}]}",
        a="",
        b="tools: [note]\ngovernance: {hitl_on_tool: true}",
        c="",
    )
    ask(inside, say("from-a"), call("note", {"text": "x"}), say("from-b"), say("from-c"), session="s")
    assert in_process.resume(inside, "s", "approve", manifest="mas.yaml").answer == "from-c"
    assert [who(each) for each in inside.llm.requests] == ["a", "b", "b", "c"]


def test_a_team_as_a_member_is_routed_to_by_its_description(inside):
    team(inside, LINE, "description: Writes reports.", path="writers.yaml", name="writers", a="", b="")
    team(inside, "{entry: lead}", teams=["writers"], lead="")
    assert (
        ask(inside, call("delegate_to_writers", {"task": "a report"}), say("draft"), say("report"), say("done")).answer
        == "done"
    )
    assert "Writes reports." in json.dumps(inside.last["tools"]) and texts(inside.last, "tool") == ["report"]


def test_the_pool_lasts_for_the_session(inside):
    team(inside, LINE, "shared_memory: true", a="", b="")
    write, read = call("shared_write", {"key": "k", "value": "marzipan"}), call("shared_read", {"key": "k"})
    assert ask(inside, write, say("a"), say("b"), session="s").shared == {"k": "marzipan"}
    for session, said in (("s", "marzipan"), ("other", "nothing is stored")):
        ask(inside, say("a"), read, say("b"), session=session)
        assert said in texts(inside.last, "tool")[-1]


def test_member_memory_has_limits_and_can_be_read(inside):
    team(
        inside, LINE, "member_memory: {working_max_entries: 2, long_term_max_entries: 2, context_limit: 1}", a="", b=""
    )
    for turn in range(3):
        result = ask(inside, say(f"a{turn}"), say(f"b{turn}"), query=f"q{turn}", session="s")
    memory = {kind: [entry["text"] for entry in entries] for kind, entries in result.member_memory["a"].items()}
    assert memory == {"working": ["q2", "a2"], "long_term": ["q1", "a1"]}
    [told] = texts(inside.last, "user")
    assert "answer: b1" in told and "b0" not in told and "q1" not in told
    assert "Memory of b: answer: b2" in inside.run("sessions", "show", "s").stdout


def test_a_resumed_delegation_is_not_judged_again(inside):
    trigger = "{on: budget_threshold, condition: 'cumulative.total_tokens > 150'}"
    rules = f"governance: {{policies: [{{name: dear, trigger: {trigger}, action: hitl}}]}}"
    team(inside, LEAD, lead=rules, clerk="tools: [note]")
    waiting = ask(inside, DELEGATE, call("note", {"text": "a"}), say("filed"), say("done"))
    assert [asked["agent"] for asked in waiting.pending] == ["clerk"]
    assert in_process.resume(inside, waiting.session, "approve", manifest="mas.yaml").answer == "done"
    assert inside.lines() == ["a"] and len(inside.events("approval_request")) == 1


@pytest.mark.parametrize("imports", ["import team_helper", "from tools import team_helper"])
def test_each_member_imports_its_own_neighbours(inside, imports):
    for name in "ab":
        inside.agent("tools: [look]", name=name, path=f"{name}/agent.yaml")
        inside.write(f"{name}/tools/team_helper.py", f"OWNER = '{name}'")
        inside.write(f"{name}/tools/look.py", f"{imports}\ndef look():\n    return team_helper.OWNER")
    team(inside, LINE, teams=("a", "b"))
    inside.write("mas.yaml", (inside.root / "mas.yaml").read_text().replace(".yaml", "/agent.yaml"))
    ask(inside, call("look", {}), say("one"), call("look", {}), say("two"))
    assert [event["result"] for event in inside.events("tool_call_end")] == ["a", "b"]


def test_the_receiver_of_a_hand_off_sees_this_turn_so_far_also_after_a_resume(inside):
    team(inside, "{type: peer, entry: a}", a="tools: [note]", b="", c="tools: [note]\ngovernance: {hitl_on_tool: true}")
    to_b, to_c = (call(f"handoff_to_{name}", {"task": f"For {name}."}) for name in "bc")
    ask(
        inside,
        call("note", {"text": "a"}),
        to_b,
        to_c,
        call("note", {"text": "c"}),
        say("done"),
        query="Invoice 88",
        session="s",
    )
    in_process.resume(inside, "s", "approve", manifest="mas.yaml")
    assert who(inside.last) == "c" and texts(inside.last, "user") == ["Invoice 88", "For b.", "For c."]
    assert texts(inside.last, "tool") == ["noted a", "b takes over.", "c takes over.", "noted c"]


def test_only_the_first_hand_off_of_a_reply_is_reported_as_done(inside):
    team(inside, "{type: peer, entry: a}", a="", b="", c="")
    ask(inside, calls(*(tool_call(f"handoff_to_{name}", {"task": "Go."}) for name in "bc")), say("done"))
    assert [(each["tool"], each["status"]) for each in inside.events("tool_call_end")] == [
        ("handoff_to_b", "ok"),
        ("handoff_to_c", "error"),
    ]


@pytest.mark.parametrize(
    "task, seen", [("Read May.txt.", ["may"]), ("Read the attachments.", ["may", "june"]), ("Say hello.", [])]
)
def test_a_delegate_gets_the_attachments_that_its_task_names(inside, task, seen):
    team(inside, LEAD, lead="", clerk="")
    for month in ("may", "june"):
        inside.write(f"{month}.txt", f"sales of {month}")
    replies = call("delegate_to_clerk", {"task": task}), say("read"), say("done")
    inside.chat(*replies, manifest="mas.yaml", args=("--attach", "may.txt", "--attach", "june.txt"))
    assert re.findall(r"sales of (\w+)", json.dumps(inside.llm.requests[1])) == seen
