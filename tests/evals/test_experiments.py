"""What each setting of an experiment does."""

import threading

import pytest

from mas_runtime import ManifestError, SetupError
from mas_runtime.compiler.request import Request
from mas_runtime.evals.experiment import ExperimentOverrides, single_agent_experiment
from tests.evals.lab import dataset, doubles, doubling, experiment, load, question, run
from tests.support.project import system, texts
from tests.support.provider import call, error, say


@pytest.fixture
def p(p):
    p.agent()
    doubles(p, 11, 12)
    p.llm.policy = doubling
    return p


def test_a_scenario_is_a_stack_of_overlays(inside):
    p = inside
    for name in "abc":
        p.write(f"variants/{name}.yaml", f"spec: {{context: {{{name}: Part {name}.}}}}")
    p.write("overlays/a.yaml", "spec: {context: {near: Hidden by configs_dir.}}")
    p.write("overlays/near.yaml", "spec: {context: {near: By proximity.}}")
    scenarios = [
        {"id": "a"},
        {"id": "plain"},
        {"id": "groups", "overlays": {"infra": ["a"], "control": [{"ref": "variants/b.yaml"}], "logic": ["c"]}},
        {"id": "list", "overlays": ["near", "b.yaml"]},
    ]
    subject = {"manifest": "agent.yaml", "configs_dir": "variants", "base_scenario": "plain"}
    experiment(p, scenarios=scenarios, applications=[subject])
    loaded = load(p)
    parts = [list(each.plan.agents["clerk"].instructions)[1:] for each in loaded.scenarios]
    assert parts == [["a"], [], ["c", "b", "a"], ["near", "b"]]
    assert loaded.base.name == "plain" and not loaded.warnings
    assert [each.name for each in load(p, scenarios=["list", "a"]).scenarios] == ["a", "list"]


def test_every_application_gets_every_scenario(inside):
    inside.agent(name="other", path="other/agent.yaml")
    experiment(inside, applications=[{"manifest": "./agent.yaml"}, {"manifest": "other"}])
    assert [each.scenario.name for each in run(inside)] == ["agent.yaml:baseline", "other:baseline"]
    assert sum("You are other" in system(request) for request in inside.llm.requests) == 2


def test_the_nearest_setting_chooses_the_flavour(inside):
    p = inside
    for name in "abcde":
        p.write(f"flavours/{name}.yaml", "spec: {}")

    def chosen(config, flag=None, **settings):
        p.write("config.yaml", f"mas_lab: {config}")
        experiment(p, **settings)
        return load(p, flag).base.plan.flavour

    both, own = "{flavour: a, benchmark_flavour: b}", [{"id": "baseline", "flavour": "d"}]
    assert [chosen("{flavour: a}"), chosen(both), chosen(both, default_flavour="c")] == ["a", "b", "c"]
    assert [chosen(both, flag, default_flavour="c", scenarios=own) for flag in (None, "e")] == ["d", "e"]


def test_all_problems_are_reported_at_once(inside):
    inside.write("overlays/careful.yaml", "spec: {tools: [calculater]}")
    experiment(inside, "item.csv", scenarios=[{"id": "careful"}, {"id": "carefull"}, {"id": "careful"}], runs=2)
    with pytest.raises(ManifestError) as refusal:
        load(inside)
    for said in ("'calculater'", "unknown overlay 'carefull'", "two scenarios", "mean 'items.csv'", "mean 'run'"):
        assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"evaluation": {"method": "user_emulation"}}, "user_emulation has no effect"),
        ({"evaluation": {"judge_model": "m"}}, "judge_model has no effect"),
        ({"execution": {"strategy": "depth"}}, "strategy has no effect"),
        ({"scenarios": [{"id": "x", "overlays": {"logic": []}}]}, "overlays/x.yaml is not applied"),
        ({"scenarios": [{"id": "x"}, {"id": "y", "overlays": ["x"]}]}, "are the same agent"),
        ({"scenarios": [{"id": "x"}], "applications": [{"manifest": ".", "base_scenario": "z"}]}, "called 'z'"),
    ],
)
def test_what_has_no_effect_is_a_warning(inside, settings, said):
    inside.write("overlays/x.yaml", "spec: {context: {x: X.}}")
    experiment(inside, **settings)
    assert [said in str(each) for each in load(inside).warnings] == [True]


def test_so_many_runs_at_once_and_no_more(inside):
    three, inside_now, most = threading.Barrier(3), set(), []

    def together(request):
        inside_now.add(question(request))
        three.wait(30)
        most.append(len(inside_now))
        three.wait(30)
        inside_now.remove(question(request))
        return doubling(request)

    doubles(inside, *range(6))
    inside.llm.policy = together
    experiment(inside, execution={"parallel_scenarios": 3})
    assert run(inside)[0].accuracy.value == 1 and max(most) == 3


def test_a_pause_lies_between_runs(inside):
    experiment(inside, execution={"parallel_scenarios": 1, "pause_between_runs": 0.4})
    run(inside)
    assert inside.llm.arrivals[1] - inside.llm.arrivals[0] >= 0.4


def test_repeats_do_not_narrow_the_interval(inside):
    experiment(inside)
    once, often = run(inside)[0], run(inside, runs=10)[0]
    assert len(often.rows) == len(inside.llm.requests) == 20 and often.accuracy == once.accuracy


def test_history_and_turns(inside):
    said = [
        {"role": "user", "content": "I am Ada."},
        {"role": "assistant", "content": "Hello."},
        "double 1",
        "double 2",
    ]
    dataset(inside, {"inputs": {"user": said}, "expectations": {"ground_truth": 4}})
    experiment(inside, "items.yaml")
    (row,) = run(inside)[0].rows
    assert texts(inside.last, "user") == ["I am Ada.", "double 1", "double 2"]
    assert row.correct and row.run.usage["llm_calls"] == 2


def test_expected_tools_are_scored_and_trace_only_scores_nothing(inside):
    inside.agent("tools: [calc]")
    inside.llm.script += [call("calculator", {"expression": "1+1"}), say("2")]
    dataset(inside, {"prompt": "1+1", "expectations": {"ground_truth": 2, "tools": ["calc", "web_search"]}})
    experiment(inside, "items.yaml")
    assert run(inside)[0].scores["tools_score"] == (0.5, 1)
    experiment(inside, "items.yaml", evaluation={"method": "trace_only"})
    assert (run(inside)[0].accuracy, run(inside)[0].scores) == (None, {})


@pytest.mark.parametrize("kind", ["semantic", "semantic-persistent"])
def test_no_run_recalls_another_runs_memories(inside, kind):
    p = inside
    p.agent(f"memory: {{type: {kind}, embedder: {{type: none}}}}\nmemory_seed: [The safe is green.]")
    dataset(p, {"inputs": {"user": "safe code", "memory_seeds": ["The safe code is 4711."]}}, {"prompt": "safe"})
    p.llm.policy = lambda _: say("No.")
    experiment(p, "items.yaml")
    run(p, parallel=1)
    assert "4711" in str(p.llm.requests[0]) and "4711" not in str(p.last) and "green" in str(p.last)
    if kind != "semantic":
        assert "4711" not in p.run("memory", "export", "agent.yaml").stdout


@pytest.mark.parametrize("kind", ["semantic", "semantic-persistent"])
def test_no_scenario_recalls_another_scenarios_seeds(inside, kind):
    p = inside
    p.agent(f"memory: {{type: {kind}, embedder: {{type: none}}}}")
    p.write("overlays/seeded.yaml", "spec: {memory_seed: [The safe code is 4711.]}")
    dataset(p, {"prompt": "safe code"})
    p.llm.policy = lambda _: say("No.")
    experiment(p, "items.yaml", scenarios=[{"id": "seeded"}, {"id": "baseline"}])
    run(p, parallel=1, runs=2)
    assert [str(request).count("4711") for request in p.llm.requests] == [1, 1, 0, 0]


def test_a_failed_run_is_wrong_but_does_not_make_its_scenario_look_cheap(inside):
    inside.llm.script += [error(400, "No.")]
    experiment(inside)
    (summary,) = run(inside)
    (answered,) = (row.run for row in summary.rows if row.run.status == "ok")
    assert (summary.accuracy.value, summary.tokens, summary.median_seconds) == (0.5, 110, answered.seconds)
    assert summary.cost_usd == answered.usage["cost_usd"] > 0


def test_evaluate_sends_an_experiment_to_the_other_command(inside):
    experiment(inside)
    with pytest.raises(ManifestError, match="mas-lab benchmark run"):
        single_agent_experiment(Request("experiment.yaml"), ExperimentOverrides())


def test_a_scenario_that_cannot_start_is_named(inside):
    inside.write("tools/broken.py", "import no_such_module\ndef broken() -> str:\n    'Breaks.'")
    inside.agent("tools: [broken]")
    experiment(inside)
    with pytest.raises(SetupError, match=r"'baseline' cannot run: .*no_such_module"):
        run(inside)
