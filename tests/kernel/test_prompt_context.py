"""What the model sees besides the query: the window, summaries, providers and the output schema."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mas_runtime import Agent, ManifestError, RunError
from mas_runtime.core.messages import estimate_tokens
from mas_runtime.kernel.context_window import fit_messages
from tests.support.in_process import ask, resume
from tests.support.project import system, texts
from tests.support.provider import call, error, objection, say

SUMMARISING = "context_manager: {type: summarising, params: {summary_threshold: 60, keep_turns: 1}}\nmodels: [{model: big}, {id: summarise, model: small}]"


def talk(p, *queries):
    with Agent.load("agent.yaml") as agent:
        for query in queries:
            agent.run_sync(query, "s")


@pytest.mark.parametrize(
    "manager, seen",
    [
        ("sliding-window", 23),
        ("{params: {max_turns: 20}}", 21),
        ("full-history", 23),
        ("{params: {max_turns: 0}}", 1),
        ("{params: {max_messages: 5}}", 3),
    ],
)
def test_windows(inside, manager, seen):
    inside.agent(f"context_manager: {manager}")
    inside.llm.policy = lambda request: say("ok")
    talk(inside, *map(str, range(23)))
    assert texts(inside.last, "user") == [str(n) for n in range(23 - seen, 23)]


@given(
    st.lists(st.lists(st.lists(st.integers(0, 2000), min_size=1, max_size=3), max_size=3), min_size=1, max_size=4),
    st.integers(1, 3000),
)
def test_trimming_never_parts_a_call_from_its_result(turns, budget):
    messages = [{"role": "system", "content": "rules"}]
    for steps in turns:
        messages.append(task := {"role": "user", "content": "question"})
        for sizes in steps:
            made = [
                {"id": f"c{n}", "type": "function", "function": {"name": "t", "arguments": "{}"}}
                for n in range(len(sizes))
            ]
            messages.append({"role": "assistant", "content": None, "tool_calls": made})
            messages += [
                {"role": "tool", "tool_call_id": f"c{n}", "content": "x" * size} for n, size in enumerate(sizes)
            ]
    kept = fit_messages(messages, budget, task)
    assert objection({"messages": kept}) is None and kept[0] == messages[0] and any(each is task for each in kept)
    assert sum(map(estimate_tokens, kept)) <= max(budget, 300) + 250


def test_a_token_budget_drops_old_turns(inside):
    inside.agent("context_manager: {params: {token_budget: 600, reserve_tokens: 100}}")
    inside.llm.policy = lambda request: say("ok")
    talk(inside, "a" * 900, "b" * 900)
    assert texts(inside.last, "user") == ["b" * 900]


def test_a_request_that_the_provider_finds_too_long_is_sent_again_shorter(inside):
    inside.agent()
    inside.llm.script += [
        say("one"),
        error(400, "maximum context length exceeded", "context_length_exceeded"),
        say("two"),
    ]
    talk(inside, "a" * 9000, "b")
    assert texts(inside.last, "user") == ["b"]


def test_old_turns_are_folded_into_a_summary_and_into_memory(inside):
    inside.agent(
        "context_manager: {type: summarising, params: {summary_threshold: 60, keep_turns: 1}}\nmemory: {type: semantic, embedder: {type: none}}\nmodels: [{model: big}, {id: summarise, model: small}]"
    )
    inside.llm.policy = lambda request: say("The gist." if request["model"] == "small" else "ok")
    talk(inside, "my beagle is Pico" + " ..." * 50, "second", "third")
    assert [each["model"] for each in inside.llm.requests] == ["big", "big", "small", "big"]
    assert "Pico" in json.dumps(inside.llm.requests[2]) and "Pico" not in json.dumps(inside.last)
    talk(inside, "beagle")
    assert "The gist." in system(inside.last) and texts(inside.last, "user")[:2] == ["second", "third"]
    assert "Pico" in texts(inside.last, "user")[-1]


def test_the_default_window_drops_twenty_turns_at_once(inside):
    inside.agent()
    inside.llm.policy = lambda request: say("ok")
    talk(inside, *map(str, range(62)))
    assert [len(texts(each, "user")) - 1 for each in inside.llm.requests] == [*range(40), *range(20, 40), 20, 21]


def test_each_request_starts_with_the_one_before_although_memories_and_providers_differ(inside):
    inside.write("facts.py", "def fact(query):\n    return 'On ' + query\n")
    seeds = "memory_seed: [{content: Pico is a beagle.}, {content: Oban has tides.}]"
    inside.agent(f"context_providers: ['facts.py:fact']\nmemory: {{type: semantic, embedder: {{type: none}}}}\n{seeds}")
    inside.llm.policy = lambda request: say("ok")
    for query in ("beagle", "tides", "nothing"):
        inside.chat(query=query, args=("--session", "s"))
    first, second, third = (each["messages"] for each in inside.llm.requests)
    assert second[:2] == first and third[:4] == second and "context" not in third[1]
    assert "[fact] On tides" in third[3]["content"] and "Oban" in third[3]["content"]


@pytest.mark.parametrize(
    "summary",
    [
        error(404, "no such model", "model_not_found"),
        *(say("The user", finish=each) for each in ("length", "content_filter")),
    ],
)
def test_a_summary_that_fails_or_is_cut_replaces_no_turn(inside, summary):
    inside.agent(SUMMARISING)
    inside.llm.policy = lambda request: summary if request["model"] == "small" else say("ok")
    talk(inside, "locker 7731 " * 30, "second", "third")
    assert "7731" in texts(inside.last, "user")[0] and "no turn was folded" in inside.events("warning")[-1]["message"]


def test_summaries_are_rare_although_the_kept_turns_are_over_the_threshold(inside):
    inside.agent("context_manager: summarising\nmodels: [{model: big}, {id: summarise, model: small}]")
    inside.llm.policy = lambda request: say("The gist." if request["model"] == "small" else "word " * 260)
    talk(inside, *map(str, range(30)))
    assert [each["model"] for each in inside.llm.requests].count("small") == 1


@pytest.mark.parametrize("refused, left", [("question", ["first", "last"]), ("result", ["first", "question", "last"])])
def test_what_a_provider_refused_is_left_out_of_later_turns(inside, refused, left):
    inside.write("tools/look.py", "def look():\n    return 'result'\n")
    inside.agent("tools: [look]")

    def model(request):
        if refused in (each["content"] for each in request["messages"]):
            return error(400, "Your request was rejected by our safety system.", "content_policy_violation")
        return call("look", {}) if texts(request, "user")[-1] == "question" else say("ok")

    inside.llm.policy = model
    inside.run("chat", "agent.yaml", "-i", "--record", "r.jsonl", stdin="first\nquestion\nlast\n")
    assert texts(inside.last, "user") == left and [each["status"] for each in inside.events("turn_end")] == [
        "ok",
        "failed",
        "ok",
    ]
    inside.run("replay", "r.jsonl")


def test_a_callers_system_message_joins_the_system_prompt_and_outlasts_the_window(inside):
    inside.agent("context_manager: {params: {max_turns: 0}}")
    inside.llm.policy = lambda request: say("ok")
    with Agent.load("agent.yaml") as agent:
        agent.run_sync("hi", "s", history=[{"role": "system", "content": "Answer in Welsh."}])
        agent.run_sync("again", "s")
    assert [texts(each, "system") for each in inside.llm.requests] == [
        ["[role] You are clerk.\n\n[caller] Answer in Welsh."]
    ] * 2


@pytest.mark.parametrize(
    "form, wrong, right",
    [
        ("date", "next Tuesday", "2031-03-04"),
        ("date-time", "2031-03-04", "2031-03-04T10:00:00Z"),
        ("uri", "the shop", "https://a.example/"),
    ],
)
def test_an_answer_must_fit_its_format(inside, form, wrong, right):
    inside.agent(f"output_schema: {{type: array, items: {{type: string, format: {form}}}}}")
    assert ask(inside, say(json.dumps([wrong])), say(json.dumps([right]))).output == [right]


PROVIDERS = """
    import asyncio
    def stock(query, unit):
        with open("asked.txt", "a") as file:
            print(query, file=file)
        return {"walnuts": "3 " + unit}
    async def slow(query):
        await asyncio.sleep(60)
    def broken(query):
        raise OSError("database is down")
    def late(query):
        return "Only for a summary."
"""


def test_providers_are_called_once_and_their_faults_are_warnings(inside, caplog):
    inside.write("facts.py", PROVIDERS)
    inside.with_note(
        "governance: {hitl_on_tool: true}\ncontext_providers:\n  - {ref: 'facts.py:stock', params: {unit: kg}}\n  - {ref: 'facts.py:slow', timeout_seconds: 0.05}\n  - facts.py:broken\n  - {ref: 'facts.py:late', phases: [summarise]}"
    )
    ask(inside, call("note", {"text": "a"}), say("ok"), query="how many?", session="s")
    resume(inside, "s", "approve")
    assert inside.lines("asked.txt") == ["how many?"]
    assert all(texts(each, "user") == ['[stock] {"walnuts": "3 kg"}\n\nhow many?'] for each in inside.llm.requests)
    assert "slow took over" in caplog.text and "database is down" in caplog.text


SCHEMA = "output_schema: {type: object, properties: {n: {type: integer}}, required: [n]}\ndesign_pattern: {params: {max_steps: 1}}"


@pytest.mark.parametrize(
    "replies",
    [
        ['{"n": 3}'],
        ['Here:\n```json\n{"n": 3}\n```'],
        ['It is {"n": 3}.'],
        ['See [1] and {n: int}: {"n": 3} [sic]'],
        ['{"a": {"n": 4}, ', '{"n": 3}'],
        ["three", '{"n": NaN}', '{"n": 3}'],
    ],
)
def test_structured_output(inside, replies):
    inside.agent(SCHEMA)
    result = ask(inside, *map(say, replies))
    assert (result.output, result.answer) == ({"n": 3}, '{"n": 3}') and '"required"' in system(inside.last)


def test_output_that_never_fits_fails_the_run(inside):
    inside.agent(SCHEMA)
    with pytest.raises(RunError, match=r"output_schema.*'n' is a required"):
        ask(inside, *[say("{}")] * 3)
    assert "'n' is a required" in texts(inside.last, "user")[-1]


@pytest.mark.parametrize("target", ["#/$defs/twon", "town.json"])
def test_a_schema_that_could_check_nothing_is_refused(inside, target):
    schema = "output_schema: {properties: {city: {$ref: '%s'}}, $defs: {town: {type: string}}}"
    inside.agent(schema % target)
    with pytest.raises(ManifestError, match=r"agent\.yaml:9:.*not in it"):
        Agent.load("agent.yaml")
    inside.agent(schema % "#/$defs/town")
    assert ask(inside, say('{"city": 1}'), say('{"city": "Ys"}')).output == {"city": "Ys"}
