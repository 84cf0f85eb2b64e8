import contextlib
import json
import shutil
import signal
import threading

import pytest

from mas_runtime import SetupError
from mas_runtime.evals.store import RunStore
from tests.evals.lab import bench, doubles, doubling, experiment, question, results, run
from tests.support.project import REPOSITORY, wait_for
from tests.support.provider import Provider, error


@pytest.fixture
def p(p):
    p.agent()
    doubles(p, 1, 2, 3, 4)
    experiment(p, execution={"parallel_scenarios": 1})
    p.llm.policy = doubling
    return p


def asked_by(p, work):
    p.llm.requests.clear()
    work()
    return [question(request) for request in p.llm.requests]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_benchmark_repeats_no_finished_run(p, how):
    over = threading.Event()
    p.llm.policy = lambda request: (question(request) != "double 3" or over.wait(60)) and doubling(request)
    child = p.start("benchmark", "run", "experiment.yaml", "-o", "out", program="mas-lab")
    wait_for(lambda: len(p.llm.requests) == 3, 60)
    if how == signal.SIGKILL:
        assert "another benchmark is writing to out" in bench(p, code=1).stderr
    child.send_signal(how)
    said = child.communicate(timeout=30)[1]
    assert how == signal.SIGKILL or (child.returncode == 130 and "2 of 4 runs are kept" in said)
    over.set()
    assert asked_by(p, lambda: bench(p)) == ["double 3", "double 4"]
    assert [(row["item"], row["correct"]) for row in results(p)] == [(f"n{n}", "1") for n in (1, 2, 3, 4)]


def test_only_what_changed_is_run_again(inside, monkeypatch):
    p = inside
    p.with_note()
    run(p)
    p.write("items.csv", "id,question,answer\nn4,double 4,8\nn1,double 5,10\nn2,double 2,5\n")
    assert asked_by(p, lambda: run(p)) == ["double 5"]
    assert [row.correct for row in run(p)[0].rows] == [True, True, False]
    p.with_note("# Only a comment.")
    assert asked_by(p, lambda: run(p, match="exact")) == []
    p.write("tools/note.py", "def note() -> str:\n    'Other code.'")
    assert len(asked_by(p, lambda: run(p))) == 3
    with contextlib.closing(Provider()) as other:
        other.policy = doubling
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        run(p)
        assert len(other.requests) == 3


def test_a_failed_run_is_tried_again_and_says_so(p):
    p.llm.script += [error(503, "Out of order.", headers={"x-should-retry": "false"})]
    assert "1 run failed. The same command" in bench(p).stdout
    assert "1 run had failed or timed out before" in bench(p).stdout and "Out of order" in results(p)[0]["warnings"]
    assert [question(request) for request in p.llm.requests[4:]] == ["double 1"]
    assert len(asked_by(p, lambda: bench(p, "--force"))) == 4


def test_a_damaged_run_is_made_again_and_a_newer_one_is_refused(inside):
    run(inside)
    stored, warnings = min((inside.root / "out/runs").glob("*.json")), []
    for damaged in ('{"v": 1, "key"', "", "[]", stored.read_text().replace("cost_usd", "cost")):
        stored.write_text(damaged)
        assert asked_by(inside, lambda: run(inside, warnings.append)) == ["double 1"] and "damaged" in warnings.pop()
    stored.with_name("as-a-later-release-names-it.json").write_text(json.dumps({"v": 2}))
    with pytest.raises(SetupError, match=r"has format 2.*Upgrade"):
        run(inside, force=True)
    assert len(list(stored.parent.glob("*.json"))) == 5


def test_runs_of_the_first_format_still_make_a_report(p):
    bench(p, "--limit", "2")
    samples = ("benchmark-run-1.json", "benchmark-run-1-judged.json")
    for stored, sample in zip(sorted((p.root / "out/runs").glob("*.json")), samples, strict=True):
        run = json.loads((REPOSITORY / "tests/samples" / sample).read_text())
        stored.write_text(json.dumps(run | {"key": stored.stem}))
        stored.with_suffix(".html").unlink()
    shutil.copy(REPOSITORY / "tests/samples/benchmark-run-1.events.jsonl", stored.with_suffix(".events.jsonl"))
    min(stored.parent.glob("*.jsonl")).write_text("[1]\n")
    said = bench(p, "--limit", "2", "--fail-under", "0.5").stderr
    assert len(p.llm.requests) == 2 and "--fail-under judges those alone" in said
    first, second = results(p)
    assert (first["answer"], first["seconds"], first["trajectory"]) == ("It is 2.", "0.012", "")
    assert second["used_tools"] == "calculator" and "calculator" in (p.root / "out" / second["trajectory"]).read_text()
    with contextlib.closing(RunStore(p.root / "out", pytest.fail)) as store:
        assert len(store.find(stored.stem).judgement["scores"]) == 5


def test_a_run_that_timed_out_is_made_again_when_it_gets_more_time(inside):
    p, over = inside, threading.Event()
    p.llm.policy = lambda request: over.wait(60) and doubling(request)
    assert run(p, limit=1, timeout=0.1)[0].statuses == {"timeout": 1}
    over.set()
    assert run(p, limit=1, timeout=0.1)[0].statuses == {"timeout": 1}
    assert run(p, limit=1, timeout=300)[0].statuses == {"ok": 1}


def test_forcing_loses_nothing_if_no_run_can_start(inside):
    p = inside
    p.write("tools/t.py", "import os\nos.stat('licence')\ndef t() -> str:\n    'A tool.'")
    p.write("licence", "")
    p.agent("tools: [t]")
    bench(p)
    (p.root / "licence").unlink()
    with pytest.raises(SetupError, match="licence"):
        run(p, force=True)
    assert run(p)[0].accuracy.value == 1
