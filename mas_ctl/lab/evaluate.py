from pathlib import Path

from mas_ctl.options import Manifest
from mas_ctl.reports.options import LabStackOptions, RunOptions
from mas_ctl.reports.run_experiment import run_experiment
from mas_runtime.evals.experiment import single_agent_experiment


def command(options: RunOptions, stack: LabStackOptions, manifest: Manifest = None) -> None:
    """Score one agent on the built-in suite, or on --dataset."""
    request = stack.request(manifest or Path() if stack.stack_name is None else manifest)
    run_experiment(single_agent_experiment(request, options.overrides()), options, stack)
