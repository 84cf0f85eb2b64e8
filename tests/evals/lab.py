"""Experiments in a scratch project, through the command line or, for tests with many cases, the code behind it."""

import asyncio
import contextlib
import csv
import json

from mas_runtime.compiler.request import Request
from mas_runtime.evals.experiment import ExperimentOverrides, load_experiment
from mas_runtime.evals.results import summarise
from mas_runtime.evals.runner import Benchmark
from mas_runtime.evals.store import RunStore
from tests.support.project import texts
from tests.support.provider import say


def question(request):
    return texts(request, "user")[-1]


def doubling(request):
    return say(f"It is {2 * int(question(request).split()[-1])}.")


def doubles(p, *numbers):
    p.write("items.csv", "id,question,answer\n" + "".join(f"n{n},double {n},{2 * n}\n" for n in numbers))


def dataset(p, *items, name="items.yaml"):
    numbered = [{"id": at, **item} for at, item in enumerate(items, 1)]
    document = {"apiVersion": "lab/v1", "kind": "Dataset", "metadata": {"name": "d"}, "spec": {"items": numbered}}
    p.write(name, json.dumps(document, indent=1))


def experiment(p, items="items.csv", **settings):
    usual = {
        "name": "e",
        "applications": [{"manifest": "agent.yaml"}],
        "dataset": {"path": items},
        "run": {"n_runs": 1},
    }
    p.write("experiment.yaml", json.dumps({"experiment": usual | settings}, indent=1))


def bench(p, *arguments, code=0):
    return p.run("benchmark", "run", "experiment.yaml", "-o", "out", *arguments, program="mas-lab", code=code)


def results(p, folder="out"):
    with (p.root / folder / "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def load(p, flavour=None, **overrides):
    return load_experiment(p.root / "experiment.yaml", Request("", flavour=flavour), ExperimentOverrides(**overrides))


def run(p, warn=print, force=False, **overrides):
    """Needs the `inside` fixture. Gives a summary for each scenario."""
    loaded = load(p, **overrides)
    with contextlib.closing(RunStore(p.root / "out", warn)) as store:
        benchmark = Benchmark(loaded, store, print, force=force)
        asyncio.run(benchmark.run(lambda *_: None))
    assert not p.llm.objections
    return summarise(loaded, benchmark.trials, benchmark.runs)
