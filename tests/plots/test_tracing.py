"""What the pictures say about real runs."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mas_ctl.plots import mermaid, svg, trajectory_page
from mas_ctl.plots.trace import walk
from mas_ctl.plots.trace_builder import build_trace
from mas_runtime import RunError
from tests.plots.runs import SPARSE, four_agents, repeated, saying, statements_of, svg_texts, team
from tests.support import in_process
from tests.support.project import REPOSITORY, system, wait_for
from tests.support.provider import call, error, say

NOTE_A = call("note", {"text": "a"})


def outline(events, level=3):
    return [
        "  " * depth + span.name + (span.problem and f" [{span.problem}]")
        for depth, span in walk(build_trace(events).turns, level)
    ]


def timeless(statements):
    return [re.sub(r"resumed after .*", "resumed", each) for each in statements]


def test_a_team_is_drawn_at_four_levels_and_the_figures_add_up(inside):
    events = four_agents(inside)
    assert outline(events, 0) == ["Turn 1"]
    assert sorted(outline(events, 1)) == ["    caterer", "    scout", "    treasurer", "  organiser", "Turn 1"]
    rows = outline(events)
    assert rows[rows.index("      treasurer") :][1:4] == [
        "        Step 1 · think",
        "          gpt-4o-mini",
        "          calculator [error]",
    ]
    trace, usage = build_trace(events), inside.events("turn_end")[0]["usage"]
    spans = {span.name: span for _, span in walk(trace.turns, 1)}
    assert (spans["Turn 1"].usage.tokens_in, spans["Turn 1"].usage.tokens_out) == (
        usage["input_tokens"],
        usage["output_tokens"],
    )
    assert (
        spans["Turn 1"].usage.cost == pytest.approx(usage["cost_usd"]) and spans["treasurer"].usage.tokens == "300 → 30"
    )
    assert spans["caterer"].start < spans["scout"].end <= spans["treasurer"].start
    assert trace.lanes == ["", "organiser", "scout", "caterer", "treasurer"]
    statements = statements_of(events)
    assert statements[0] == "User->>organiser: Plan a vegan party for 40 guests." and "delegate_to" not in str(
        statements
    )
    assert statements[-3:-1] == [
        "treasurer->>treasurer: 🔧 calculator(240 + 40 * 16) → 880",
        "treasurer-->>organiser: 880",
    ]
    assert statements_of(events + events) == statements


def test_the_receiver_of_a_hand_off_answers_the_user(inside):
    team(inside, "{type: peer, entry: a}", a="", b="")
    in_process.ask(inside, call("handoff_to_b", {"task": "yours"}), say("mine"), manifest="mas.yaml")
    assert statements_of(inside.events())[-2:] == ["a->>b: hand-off: yours", "b-->>User: mine"]


def test_a_pipeline_hangs_from_its_team(inside):
    team(inside, "{type: sequential, edges: [{from: a, to: c}, {from: b, to: c}]}", a="", b="", c="")
    inside.llm.policy = lambda request: say("by " + re.search(r"You are (\w)", system(request))[1])
    in_process.ask(inside, manifest="mas.yaml")
    assert outline(inside.events(), 1) == ["Turn 1", "  a", "  b", "  c"]
    assert statements_of(inside.events())[-2:] == ["c-->>desk: by c", "desk-->>User: by c"]


def test_parallel_branches_keep_their_own_tools():
    def at(path, kind, **fields):
        return {"event": kind, "agent": "a", "id": f"turn1/{path}", **fields}

    events = [
        at("1.1/1", "llm_call_end"),
        at("1.2/1", "llm_call_end"),
        at("1.1/2.1/1", "tool_call_end", tool="first"),
        at("1.2/2.1/1", "tool_call_end", tool="second"),
    ]
    assert [row.strip() for row in outline(events)[2:]] == ["Step 1", "model", "first", "Step 2", "model", "second"]


def test_a_delegate_that_waits_for_approval_is_one_delegation_and_the_wait_is_left_out(inside):
    team(inside, "{entry: lead}", lead="", clerk="tools: [note]\ngovernance: {hitl_on_tool: true}")
    in_process.ask(inside, call("delegate_to_clerk", {"task": "file it"}), NOTE_A, manifest="mas.yaml", session="s")
    waiting = inside.events()
    assert statements_of(waiting)[-2:] == ["clerk->>User: approve? note(a)", "lead--xUser: suspended"]
    inside.llm.script += [say("filed"), say("done")]
    in_process.resume(inside, "s", "approve", manifest="mas.yaml")
    later = [each | {"timestamp": "2999" + each["timestamp"][4:]} for each in inside.events()[len(waiting) :]]
    assert timeless(statements_of(waiting + later))[1:] == [
        "lead->>clerk: file it",
        "clerk->>User: approve? note(a)",
        "lead--xUser: suspended",
        "Note over User,clerk: resumed",
        "User-->>clerk: approve",
        "clerk->>clerk: 🔧 note(a) → noted a",
        "clerk-->>lead: filed",
        "lead-->>User: done",
    ]
    assert "[" not in "".join(outline(waiting + later)) and build_trace(waiting + later).length < 600_000
    # A log that was rotated in between has the end of the delegation and not its start.
    assert statements_of(later)[-1] == "lead-->>User: done"
    from_its_end = later[[each["event"] for each in later].index("delegation_end") :]
    assert statements_of(from_its_end) == ["lead->>clerk: (task)", "clerk-->>lead: filed", "lead-->>User: done"]


def test_a_withdrawn_question_is_no_answer_and_adds_no_time_to_its_turn(inside):
    inside.with_note("governance: {hitl_on_tool: true}")
    in_process.ask(inside, NOTE_A, session="s")
    waiting = inside.events()[:-1]  # Without `session_end`, as when the chat stays open.
    in_process.ask(inside, say("no news"), session="s")
    later = [each | {"timestamp": "2999" + each["timestamp"][4:]} for each in inside.events()[len(waiting) + 2 :]]
    assert statements_of(waiting + later)[2:6] == [
        "clerk->>User: approve? note(a)",
        "clerk--xUser: suspended",
        "Note over clerk: approval: withdrawn: a new query came instead",
        "Note over User,clerk: Turn 2",
    ]
    assert "      approval [withdrawn]" in outline(waiting + later) and build_trace(waiting + later).length < 600_000


def test_a_delegation_without_ids_holds_its_members_work():
    events = [
        {"event": "delegation_start", "agent": "a", "member": "b"},
        {"event": "tool_call_start", "agent": "b", "tool": "look"},
        {"event": "tool_call_end", "agent": "b", "tool": "look"},
        {"event": "delegation_end", "agent": "a", "member": "b"},
        {"event": "tool_call_end", "agent": "a", "tool": "save"},
    ]
    assert outline(events) == ["Turn 1", "  a", "    b", "      look", "    save"]


def test_a_killed_turn_and_its_second_attempt(inside):
    inside.agent()
    inside.llm.script += [say("never", delay=20)]
    child = inside.start("chat", "agent.yaml", "-q", "hi", "--session", "s")
    wait_for(lambda: inside.llm.requests)
    inside.kill(child)
    assert outline(inside.events()) == [
        "Turn 1 [unfinished]",
        "  clerk",
        "    Step 1 · think",
        "      gpt-4o-mini [unfinished]",
    ]
    assert "killed, or still runs" in statements_of(inside.events())[-1]
    inside.llm.script += [say("at last")]
    in_process.resume(inside, "s")
    assert outline(inside.events()) == [
        "Turn 1",
        "  clerk",
        "    Step 1 · think",
        "      gpt-4o-mini [interrupted]",
        "      gpt-4o-mini",
    ]
    assert statements_of(inside.events())[-1] == "clerk-->>User: at last"


def test_a_held_result_shows_as_governance_left_it(inside):
    rule = "{name: no-bees, trigger: {on: tool_output, condition: \"result contains 'noted b'\"}, action: block, params: {message: Not that.}}"
    inside.with_note(f"governance: {{policies: [{rule}]}}")
    in_process.ask(inside, NOTE_A, call("note", {"text": "b"}), say("ok"), session="s")
    statements = statements_of(inside.events())
    assert statements[1] == "clerk->>clerk: 🔧 note(a) → noted a"
    assert re.fullmatch(r"clerk-xclerk: 🔧 note\(b\) → denied: .*Not that.*", statements[2])
    assert statements[3].startswith("Note over clerk: rule no-bees: block")
    unreviewed = [
        each | {"result": "noted b"} if each.get("held") else each
        for each in inside.events()
        if each["event"] != "review"
    ]
    assert "held for review" in statements_of(unreviewed)[1] and "→ noted b" not in trajectory_page(unreviewed)


def test_a_log_without_content_still_has_its_shape(inside):
    inside.with_note()
    inside.write("flavours/quiet.yaml", "spec: {observability: {trace_content: false}}")
    in_process.ask(inside, NOTE_A, say("done"), flavour="quiet")
    assert statements_of(inside.events()) == [
        "User->>clerk: (question)",
        "clerk->>clerk: 🔧 note()",
        "clerk-->>User: (answer)",
    ]
    assert "200 → 20 tokens" in build_trace(inside.events()).summary


def test_a_failure_is_shown_where_it_happened(inside):
    inside.agent()
    with pytest.raises(RunError):
        in_process.ask(inside, error(400, "no such thing"))
    assert outline(inside.events())[::3] == ["Turn 1 [failed]", "      gpt-4o-mini [error]"]
    assert re.fullmatch("clerk--xUser: failed: .*no such thing.*", statements_of(inside.events())[-1])


def test_events_without_ids_or_times():
    events = [json.loads(line) for line in SPARSE.splitlines()]
    assert statements_of(events) == ["qa-agent->>qa-agent: 🔧 web-search(cube root of 512)"]
    took = {span.name: span.duration_ms for _, span in walk(build_trace(events).turns)}
    assert (took["web-search"], took["model"]) == (140, None)
    assert build_trace(events).summary == "1 turn · 1 model call · 1 tool call · 140 ms · 300 → 45 tokens"


def test_a_cost_that_lacks_a_price_is_a_floor():
    ends = [{"event": "llm_call_end", "tokens": {"in": 5.0, "out": 1}, "cost_usd": cost} for cost in (1.5, None)]
    assert build_trace(ends).summary.endswith("≥ $1.50") and "$" not in build_trace(ends[1:]).summary


def test_unknown_events_and_fields_are_kept_and_make_no_turn():
    events = [{"event": "cache_warmed", "agent": "clerk", "shards": "seventeen"}, *saying("x")]
    events[4]["colour"] = "mauve"
    assert outline(events, 0) == ["Turn 1"] and "Note over clerk: cache_warmed" in statements_of(events)
    assert "seventeen" in trajectory_page(events) and "mauve" in trajectory_page(events)


def test_a_stored_journal_is_drawn_without_its_plan():
    events = [json.loads(line) for line in (REPOSITORY / "tests/samples/journal-1.jsonl").read_text().splitlines()[1:]]
    page = trajectory_page(events)
    assert "approve? note(a)" in page and "max_steps" not in page and len(page) < 25_000


def test_ten_thousand_events(inside):
    trace, warnings = build_trace(repeated(four_agents(inside), 240)), []
    text = mermaid.trajectory(trace, warnings.append)
    assert 45_000 < len(text.encode("utf-16-le")) // 2 <= 50_000 and "middle is left out" in warnings.pop()
    assert all(part in text for part in (": Turn 1\n", "rows left out", ": Turn 240\n"))
    assert sum("calculator(240 + 40 * 16)" in line for line in svg_texts(svg.trajectory(trace))) == 240
    rows = svg_texts(svg.timeline(trace, None, warnings.append))
    assert sum(row.startswith("Turn ") for row in rows) == 240 and "team level" in warnings.pop()


def test_a_long_run_of_calls_is_folded_and_keeps_its_failures():
    ends = [
        {
            "event": "tool_call_end",
            "agent": "a",
            "tool": "look",
            "result": "x" * 50,
            "status": "error" if n == 700 else "ok",
        }
        for n in range(2000)
    ]
    assert [line[:40] for line in statements_of(ends)] == [
        "Note over a: 700 calls: look ×700",
        "a-xa: 🔧 look() → error: xxxxxxxxxxxxxxxx",
        "Note over a: 1,299 calls: look ×1,299",
    ]


KINDS = "session_start session_end turn_start turn_resume turn_end llm_call_start llm_call_end tool_call_start tool_call_end delegation_start delegation_end review approval_request governance_decision steer memory_recall new"
FIELDS = "timestamp agent turn tokens cost_usd duration_ms message args tool member status result dp_state held memories query"
ODD = st.sampled_from(
    [
        None,
        True,
        -1,
        2,
        1e14,
        float("nan"),
        10**400,
        "",
        "b",
        "\ud800\0",
        "2026-01-01T00:00:00Z",
        "0001-01-01",
        [],
        [1],
        {"in": "x", "content": [3], "tool_calls": [4]},
    ]
)
PATHS = st.sampled_from(
    [None, 7, "turn1", "turn1/1", "turn1/1/1", "turn1/handoff", "turn1/handoff/handoff", "turn1/1!a/b", "turn2/1"]
)
EVENTS = st.builds(
    lambda kind, path, rest: {"event": kind, "id": path, **rest},
    st.sampled_from(KINDS.split()),
    PATHS,
    st.dictionaries(st.sampled_from(FIELDS.split()), ODD, max_size=5),
)


@settings(max_examples=120)
@given(st.lists(EVENTS, max_size=14))
def test_any_events_in_any_order_can_be_drawn(events):
    trace = build_trace(events)
    assert svg_texts(svg.trajectory(trace).encode()) and svg_texts(svg.timeline(trace, None, print).encode())
    assert (mermaid.trajectory(trace, print) + mermaid.timeline(trace, None, print)).encode().startswith(b"sequence")
    assert trajectory_page(events).encode().count(b"</script>") == 2
    assert all(0 <= span.start <= span.end <= trace.length for _, span in walk(trace.turns))


def test_numbers_that_a_data_tool_wrote_back_as_floats():
    events = [each | {"turn": 1.0} if "turn" in each else each for each in saying("x")]
    assert outline(events, 0) == ["Turn 1"]


def test_one_very_long_turn_still_has_rows_to_look_at():
    ends = [{"event": "llm_call_end", "id": f"turn1/{n}", "tokens": {"in": 9000, "out": 1}} for n in range(500)]
    rows = svg_texts(svg.timeline(build_trace(ends), None, print))
    assert "Step 500" in rows and "4.50M → 500" in rows
