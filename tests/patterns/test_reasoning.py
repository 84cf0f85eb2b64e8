import pytest

from mas_runtime import RunError, StoppedError
from tests.patterns.scripting import Scripted, asked, look_up_then
from tests.support.project import offered, texts
from tests.support.provider import call, error, say


def test_single_pass_is_one_call_with_no_tools(inside):
    agent = Scripted(inside, "linear", tools=["lookup"], answer="hello")
    assert agent.answer() == "hello" and agent.order == ["answer"] and not offered(inside.last)


@pytest.mark.parametrize("shown, answer", [(False, "4"), (True, "Two and two.\n\n4")])
def test_cot_gives_the_conclusion_and_notes_the_reasoning(inside, shown, answer):
    think = look_up_then("a", "Two and two.\n**Final Answer:** 4")
    agent = Scripted(inside, "cot", {"show_reasoning": shown}, tools=["lookup"], think=think)
    result = agent.run()
    assert (result.answer, list(result.used_tools)) == (answer, ["lookup"])
    assert "step by step" in agent.prompts("think")[0] and agent.notes("reasoning") == [{"reasoning": "Two and two."}]


def test_plan_execute_gives_each_step_the_results_before_it(inside):
    execute = [call("lookup", {"key": "a"}), "found-a", "found-b"]
    agent = Scripted(
        inside, "plan-execute", tools=["lookup"], plan="Sure:\n1. Find a\n2. Find b", execute=execute, answer="both"
    )
    assert agent.answer() == "both" and agent.order == ["plan", "execute", "execute", "execute", "answer"]
    first, _, second = agent.prompts("execute")
    assert first.startswith("Find a") and second.startswith("Find b") and "found-a" in second
    assert "found-a" in asked(inside.last) and "found-b" in asked(inside.last)


def test_a_plan_that_is_too_long_is_asked_for_again_and_not_cut(inside):
    agent = Scripted(
        inside, "plan_execute", {"max_plan_steps": 1}, plan=["1. a\n2. b", "1. ab"], execute="x", answer="y"
    )
    assert agent.answer() == "y" and "at most 1" in agent.prompts("plan")[1]
    assert agent.notes("steps") == [{"steps": ["ab"]}]


def test_a_critique_changes_the_revision(inside):
    def revise(request):
        if request["messages"][-1]["role"] == "tool":
            return "second, with " + texts(request, "tool")[-1]
        return call("lookup", {"key": "year" if "lacks the year" in asked(request) else "nothing"})

    critique = ["It lacks the year.\nVerdict: REVISE", "Verdict: ACCEPT"]
    agent = Scripted(
        inside, "reflexion", tools=["lookup"], draft=look_up_then("a", "first"), critique=critique, revise=revise
    )
    assert agent.answer() == "second, with value-of-year"
    assert agent.order == ["draft", "draft", "critique", "revise", "revise", "critique"]
    assert "value-of-a" in agent.prompts("critique")[0] and "value-of-year" in agent.prompts("critique")[1]
    assert "value-of-a" in texts(agent.requests("revise")[0], "tool")


def test_reflection_uses_no_tools_and_stops_after_its_rounds(inside):
    params = {"critique_turns": 1, "max_steps": 3}
    agent = Scripted(
        inside, "introspection", params, tools=["lookup"], draft="first", critique="REVISE: dull", revise="second"
    )
    assert agent.answer() == "second" and agent.order == ["draft", "critique", "revise"]
    assert "dull" in asked(inside.last) and not any(map(offered, inside.llm.requests))


def test_a_critique_that_lacked_its_verdict_still_reaches_the_revision(inside):
    agent = Scripted(
        inside, "reflection", {"rounds": 1}, draft="first", critique=["It is dull.", "REVISE"], revise="second"
    )
    assert agent.answer() == "second" and "It is dull." in asked(inside.last)


def test_an_accepted_draft_is_the_answer(inside):
    agent = Scripted(inside, "reflection", draft="first", critique="Nothing to revise.\n**Verdict:** accept")
    assert agent.answer() == "first" and agent.order == ["draft", "critique"]


def worker(request):
    part = asked(request).split()[0]
    return error(400, "no such luck") if part == "bad" else say(f"answer-{part}", delay=0.1)


def test_the_orchestrator_bounds_its_workers_and_survives_one(inside):
    agent = Scripted(
        inside, "orchestrator", {"max_workers": 2}, plan='["a", "bad", "c", "d"]', worker=worker, answer="joined"
    )
    assert agent.answer() == "joined" and agent.most_at_once() == 2
    joined = asked(inside.last)
    assert joined.index("answer-a") < joined.index("no such luck") < joined.index("answer-c") < joined.index("answer-d")
    assert [note["failed"] for note in agent.notes("failed")] == [2]


def test_the_orchestrator_fails_if_every_worker_does(inside):
    with pytest.raises(RunError, match="no such luck"):
        Scripted(inside, "orchestrator", plan="1. bad one\n2. bad two", worker=worker).run()


def test_a_looping_worker_cannot_use_up_the_turn(inside):
    def looping(request):
        if texts(request, "user")[0].startswith("good"):
            return "fine"
        return call("lookup", {"key": "again"}) if offered(request) else f"saw {asked(request).count('value-of')}"

    agent = Scripted(
        inside,
        "orchestrator",
        {"max_iterations": 3},
        tools=["lookup"],
        plan="1. loop\n2. good",
        worker=looping,
        answer="ok",
    )
    assert agent.answer() == "ok" and "fine" in asked(inside.last) and "saw 2" in asked(inside.last)
    assert len(inside.events("tool_call_end")) == 2


@pytest.mark.parametrize(
    "spec, rule",
    [
        ("budget: {max_llm_calls: 2}", "max_llm_calls"),
        (
            "governance: {policies: [{name: never, trigger: {on: tool_input, tool: lookup}, action: terminate}]}",
            "never",
        ),
    ],
)
def test_a_limit_in_a_worker_stops_the_turn(inside, spec, rule):
    agent = Scripted(
        inside, "orchestrator", None, spec, ["lookup"], plan="1. a\n2. b", worker=look_up_then("a", "x"), answer="y"
    )
    with pytest.raises(StoppedError, match=rule):
        agent.run()
    assert "answer" not in agent.order


def test_a_worker_that_needs_approval_suspends_the_turn(p):
    def noting(request):
        wants = asked(request).startswith("write") and request["messages"][-1]["role"] != "tool"
        return call("note", {"text": "once"}) if wants else "done"

    agent = Scripted(
        p,
        "orchestrator",
        None,
        "governance: {hitl_on_tool: true}",
        ["note"],
        plan="1. write\n2. rest",
        worker=noting,
        answer="all",
    )
    p.chat(args=("--session", "s"), code=5)
    assert p.lines() == [] and "answer" not in agent.order
    assert p.run("resume", "s", "--approve").stdout == "all\n" and p.lines() == ["once"] and len(agent.order) == 5


def tree(scores, final=""):
    """Steps are named by their path, such as `node12`, and scored from `scores`."""

    def last_node(request):
        return max((word[4:] for word in asked(request).split() if word.startswith("node")), key=len, default="")

    def expand(request):
        node = last_node(request) + asked(request).split("way number ")[1][0]
        return f"node{node}" + (f" Final Answer: from {node}" if node in final.split() else "")

    return {"expand": expand, "score": lambda request: say(f"Score: {scores.get(last_node(request), 1)}", delay=0.05)}


def test_the_beam_prunes(inside):
    agent = Scripted(
        inside, "tot", {"breadth": 3, "width": 2, "depth": 2}, **tree({"1": 2, "2": 9, "3": 5, "32": 8}), answer="end"
    )
    assert agent.answer() == "end" and "node3\n2. node32" in asked(inside.last)
    assert len(agent.requests("expand")) == 3 + 6 and not any("node1" in each for each in agent.prompts("expand"))
    assert agent.notes("kept")[0] == {"depth": 1, "kept": [9, 5], "pruned": [2]}


def test_scores_are_taken_side_by_side(inside):
    agent = Scripted(inside, "tree_search", {"depth": 1}, **tree({}), answer="end")
    agent.run()
    scoring = [event["event"] for event in inside.events() if event.get("dp_state", {}).get("phase") == "score"]
    assert scoring[:3] == ["llm_call_start"] * 3


@pytest.mark.parametrize(
    "scores, answer", [({"1": 9}, "from 1"), ({"1": 3, "2": 6, "21": 9}, "from 21"), ({"1": 3, "2": 6}, "from 1")]
)
def test_a_finished_line_wins_only_when_nothing_scores_higher(inside, scores, answer):
    assert Scripted(inside, "tree_search", {"branching": 2}, **tree(scores, final="1 21")).answer() == answer


def test_equal_steps_are_scored_once(inside):
    agent = Scripted(inside, "tree_search", {"temperature": 0.9}, expand="Final Answer: 4", score="7/10")
    assert agent.answer() == "4" and agent.order == ["expand"] * 3 + ["score"]
    assert [each.get("temperature") for each in inside.llm.requests] == [0.9, 0.9, 0.9, None]


def test_the_evaluator_steers_the_router_and_calls_in_the_reflector(inside):
    def router(request):
        key = "other" if "try the other key" in asked(request) else "broken" if texts(request, "tool") else "a"
        return call("lookup", {"key": key})

    phases = {
        "planner": "1. look it up",
        "router": router,
        "evaluator": ["CONTINUE", "STUCK", "DONE"],
        "reflector": "try the other key",
    }
    agent = Scripted(inside, "router_evaluator_reflector", {"plan": True}, tools=["lookup"], **phases, answer="found")
    assert agent.answer() == "found" and "value-of-other" in asked(inside.last)
    assert agent.order == ["planner", *["router", "evaluator"] * 2, "reflector", "router", "evaluator", "answer"]
    assert "look it up" in agent.prompts("router")[0] and "the index is down" in agent.prompts("reflector")[0]


@pytest.mark.parametrize("verdict, answer, calls", [("DONE", "one", 2), ("STUCK", "two", 5)])
def test_the_routers_own_answer_stands_once_accepted_or_out_of_reflections(inside, verdict, answer, calls):
    agent = Scripted(
        inside,
        "router_evaluator_reflector",
        {"max_reflections": 1},
        router=["one", "two"],
        evaluator=verdict,
        reflector="no",
    )
    assert agent.answer() == answer and len(agent.order) == calls


@pytest.mark.parametrize(
    "pattern, phase, others",
    [
        ("plan_execute", "plan", {}),
        ("orchestrator", "plan", {}),
        ("rewoo", "plan", {}),
        ("reflexion", "critique", {"draft": "x"}),
        ("tree_search", "score", {"expand": "x"}),
        ("router_evaluator_reflector", "evaluator", {"router": "x"}),
        ("verify", "vote", {"research": "x"}),
    ],
)
def test_what_cannot_be_read_is_asked_for_again_and_then_fails(inside, pattern, phase, others):
    agent = Scripted(
        inside, pattern, {"votes": 1} if pattern == "verify" else {}, tools=["lookup"], **others, **{phase: "woolly"}
    )
    with pytest.raises(RunError, match=f"3 attempts.*woolly.*'{phase}'"):
        agent.run()
    assert len(agent.requests(phase)) == 3 and "could not be used" in asked(inside.last)


@pytest.mark.parametrize(
    "pattern, steps, phases, answer",
    [
        ("reflection", 3, {"critique": "Hmm."}, "first"),
        ("reflection", 4, {"critique": "REVISE", "revise": "second"}, "second"),
        ("reflexion", 3, {"critique": "REVISE", "revise": call("lookup", {"key": "a"})}, "first"),
    ],
)
def test_the_last_draft_is_the_answer_when_the_steps_run_out(inside, pattern, steps, phases, answer):
    agent = Scripted(inside, pattern, {"max_steps": steps}, tools=["lookup"], draft="first", **phases)
    assert agent.answer() == answer and len(agent.order) == steps
    assert "max_steps" in inside.events("warning")[0]["message"]


def test_a_move_that_answers_is_kept_when_the_steps_run_out(inside):
    assert Scripted(inside, "router_evaluator_reflector", {"max_steps": 1}, router="first").answer() == "first"


def test_with_no_draft_or_no_budget_the_turn_still_stops(inside):
    with pytest.raises(StoppedError, match="max_steps"):
        Scripted(inside, "reflexion", {"max_steps": 2}, tools=["lookup"], draft=call("lookup", {"key": "a"})).run()
    with pytest.raises(StoppedError, match="max_llm_calls"):
        Scripted(inside, "reflection", spec="budget: {max_llm_calls: 1}", draft="first").run()


def test_a_draft_from_before_a_write_is_no_answer(inside):
    phases = {"draft": "Nothing is noted.", "critique": "REVISE", "revise": call("note", {"text": "a"})}
    with pytest.raises(StoppedError, match="max_steps"):
        Scripted(inside, "reflexion", {"max_steps": 3}, tools=["note"], **phases).run()
    assert inside.lines() == ["a"]


def test_steps_that_run_out_after_the_pattern_stop_the_turn_as_any_others(inside):
    rule = "{name: n, trigger: {on: llm_output, condition: \"output contains 'bad'\"}, action: block}"
    spec = f"output_schema: {{type: object}}\ngovernance: {{policies: [{rule}]}}"
    with pytest.raises(StoppedError, match="stopped by max_steps"):
        Scripted(inside, "reflection", {"max_steps": 2}, spec, draft="first", critique="ACCEPT", main="bad").run()
