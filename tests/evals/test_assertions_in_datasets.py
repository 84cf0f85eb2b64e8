"""A dataset's items take the assertions of a test."""

import json

from tests.evals.cases import obedient
from tests.evals.lab import bench, dataset, experiment, results, run


def item(query, **expectations):
    return {"inputs": {"user": query}, "expectations": expectations}


def test_a_failed_gate_names_its_items_and_what_they_expected(p):
    p.agent("tools: [calculator]")
    p.llm.policy = obedient
    sums = {"calls": [{"tool": "calculator", "args": {"expression": "6*7"}}], "rubric": "It says 42"}
    rows = {
        "sums": item("calculator expression=6*7", **sums),
        "lazy": item("42", **sums),
        "flag": item('{"ok": true}', output={"ok": True}),
        "plain": item("It is 3", ground_truth="4"),
    }
    p.write("items.jsonl", "".join(json.dumps({"id": name, **row}) + "\n" for name, row in rows.items()))
    experiment(p, "items.jsonl")
    done = bench(p, "--fail-under", "100%", code=1)
    named = [line for line in done.stderr.splitlines() if line.startswith("  ")]
    assert named == [
        """  items.jsonl:2: item 'lazy' is wrong: expected a call of calculator with {"expression": "6*7"}. It answered: 42""",
        """  items.jsonl:4: item 'plain' is wrong: expected the answer "4". It answered: It is 3""",
    ]
    assert [(row["correct"], bool(row["failures"])) for row in results(p)] == [("1", False), ("0", True)] * 2
    assert "The judge, gpt-4o-mini, used a further 220 tokens" in done.stdout


def test_stored_runs_are_held_to_new_assertions_with_no_more_calls_than_that_takes(inside):
    inside.agent("tools: [calculator]")
    inside.llm.policy = obedient
    experiment(inside, "items.yaml")
    steps = [
        ({"ground_truth": "42"}, True, 2),
        ({"contains": "43"}, False, 0),
        ({"not_called": "calculator"}, False, 2),  # The stored run lacks its calls.
        ({"calls": ["effect:read"], "max_llm_calls": 2}, True, 0),
        ({"rubric": "It says 42"}, True, 1),
        ({"rubric": ["It says 42", "It says 43"]}, False, 1),
    ]
    for expectations, correct, requests in steps:
        dataset(inside, item("calculator expression=6*7", **expectations))
        inside.llm.requests.clear()
        assert (run(inside)[0].rows[0].correct, len(inside.llm.requests)) == (correct, requests), expectations
