"""What a benchmark does with a failed run, and what it says that the run has cost."""

import json

import pytest

from mas_runtime.evals.judge import DIMENSIONS
from tests.evals.lab import bench, doubles, doubling, experiment, results, run
from tests.support.project import free_port
from tests.support.provider import call, error, say

SCHEMA = "output_schema: {type: object, required: [n]}"
DOWN = error(503, "Down.", headers={"x-should-retry": "false"})


@pytest.fixture
def p(p):
    doubles(p, 1)
    experiment(p, execution={"parallel_scenarios": 1})
    p.write("own.py", "async def own(ctx, task):\n    return str(int((await ctx.llm(ctx.conversation())).text))")
    return p


@pytest.mark.parametrize(
    ("spec", "reply"),
    [
        (SCHEMA, say("the model 'm' at x failed")),
        ("design_pattern: {type: plan_execute}", say("No plan.")),
        ("design_pattern: {type: vote}", say("")),
        ("design_pattern: {ref: 'own.py:own'}", say("No number.")),
        ("", say("", finish="content_filter")),
        ("", error(400, "Failed to call a function.", headers={"x-should-retry": "false"})),
        ("", error(400, "This model's maximum context length is 8 tokens.")),
        ("", error(400, "Invalid prompt: your prompt was flagged.", "invalid_prompt")),
        ("", error(413, "Too large.")),
        ("", error(422, "Unprocessable.")),
    ],
)
def test_a_model_gets_no_second_try(inside, spec, reply):
    inside.agent(spec)
    inside.llm.policy = lambda _: reply
    (first,) = run(inside)
    # Not by counting requests: a cancelled parallel call of the first run may still be on its way.
    inside.llm.policy = lambda _: say("2")
    (again,) = run(inside)
    assert first.statuses == again.statuses == {"failed": 1} and again.tokens == first.tokens


@pytest.mark.parametrize(
    "outage",
    [
        DOWN,
        error(401, "Wrong key."),
        error(429, "No.", "insufficient_quota"),
        error(400, "API key not valid. Please pass a valid API key."),
        error(400, "Your credit balance is too low."),
        error(400, "You have reached your specified API usage limits."),
    ],
)
def test_an_outage_half_way_is_retried_and_both_attempts_are_paid_for(inside, outage):
    inside.agent("tools: [calculator]")
    inside.llm.script += [call("calculator", {"expression": "1+1"}), outage, say("2")]
    (first,) = run(inside)
    (second,) = run(inside)
    assert (first.statuses, first.tokens, second.statuses, second.tokens) == ({"failed": 1}, 110, {"ok": 1}, 220)
    assert second.cost_usd == pytest.approx(2 * first.cost_usd) and first.cost_usd > 0


def test_a_remote_member_that_cannot_be_reached_is_an_outage(inside):
    member = {"id": "far", "url": f"http://127.0.0.1:{free_port()}"}
    head = {"apiVersion": "mas/v1", "kind": "MAS", "metadata": {"name": "t"}}
    inside.write("agent.yaml", json.dumps(head | {"spec": {"agency": {"agents": [member]}}}))
    run(inside)
    assert "could not be asked" in run(inside)[0].rows[0].run.earlier_failures[0]


def test_a_failed_run_that_was_paid_for_is_in_every_figure(p):
    p.agent(SCHEMA)
    doubles(p, 1, 2, 3)
    p.llm.script += [say('{"n": 2}'), say("No."), say("No."), say("No."), DOWN]
    said = bench(p).stdout
    assert [row["total_tokens"] for row in results(p)] == ["110", "330", "0"]
    assert {"220", "$0.000042"} <= set(said.split()) and "<td>220</td>" in (p.root / "out/report.html").read_text()
    assert "1 run failed. The same command tries it again." in said and "1 run failed with no outage" in said


def test_a_judge_that_failed_half_way_was_paid_for(p):
    p.agent()
    p.llm.script += [say("2"), say("Unreadable."), DOWN, say(json.dumps(dict.fromkeys(DIMENSIONS, 1)))]
    p.llm.policy = doubling
    assert "a further 110 tokens" in bench(p, "--judge").stdout
    assert "a further 220 tokens" in bench(p, "--judge").stdout
