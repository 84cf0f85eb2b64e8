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


def talk(p, *queries):
    with Agent.load("agent.yaml") as agent:
        for query in queries:
            agent.run_sync(query, "s")


@pytest.mark.parametrize(
    "manager, seen",
    [("sliding-window", 21), ("full-history", 23), ("{params: {max_turns: 0}}", 1), ("{params: {max_messages: 5}}", 3)],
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
    assert all(system(each).endswith('[stock] {"walnuts": "3 kg"}') for each in inside.llm.requests)
    assert "slow took over" in caplog.text and "database is down" in caplog.text


SCHEMA = "output_schema: {type: object, properties: {n: {type: integer}}, required: [n]}\ndesign_pattern: {params: {max_steps: 1}}"


@pytest.mark.parametrize(
    "replies",
    [['{"n": 3}'], ['Here:\n```json\n{"n": 3}\n```'], ['It is {"n": 3}.'], ["three", '{"n": NaN}', '{"n": 3}']],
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
