from mas_runtime.core.files import replace_file
from mas_runtime.evals.experiment import Choices, Experiment, Scenario, experiment_of_one, load_experiment
from mas_runtime.evals.judge import DIMENSIONS, evaluate_answer
from mas_runtime.evals.outages import is_outage
from mas_runtime.evals.results import SCORES, Scored, Summary, summarise
from mas_runtime.evals.runner import Benchmark, Trial
from mas_runtime.evals.statistics import Estimate
from mas_runtime.evals.store import Run, RunStore

__all__ = [
    "DIMENSIONS",
    "SCORES",
    "Benchmark",
    "Choices",
    "Estimate",
    "Experiment",
    "Run",
    "RunStore",
    "Scenario",
    "Scored",
    "Summary",
    "Trial",
    "evaluate_answer",
    "experiment_of_one",
    "is_outage",
    "load_experiment",
    "replace_file",
    "summarise",
]
