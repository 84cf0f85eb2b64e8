from pathlib import Path

from mas_ctl.options import Manifest
from mas_ctl.reports.options import LabStackOptions, RunOptions
from mas_ctl.reports.run_experiment import run_experiment
from mas_runtime.evals.experiment import single_agent_experiment


def command(options: RunOptions, stack: LabStackOptions, manifest: Manifest = Path()) -> None:
    """Score one agent on the built-in suite, or on --dataset."""
    run_experiment(single_agent_experiment(stack.request(manifest), options.overrides()), options, stack)
