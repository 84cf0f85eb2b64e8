from pathlib import Path

from mas_ctl.options import Manifest
from mas_ctl.reports.options import LabStackOptions, RunOptions
from mas_ctl.reports.run_experiment import conduct
from mas_runtime.evals.experiment import experiment_of_one


def command(options: RunOptions, stack: LabStackOptions, manifest: Manifest = Path()) -> None:
    """Score one agent on the built-in suite, or on --dataset."""
    conduct(experiment_of_one(stack.request(manifest), options.choices()), options, stack)
