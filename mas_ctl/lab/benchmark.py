"""Compare overlay stacks on a dataset."""

from pathlib import Path
from typing import Annotated

import typer

from mas_ctl.options import Many
from mas_ctl.reports.options import LabStackOptions, RunOptions
from mas_ctl.reports.run_experiment import run_experiment
from mas_runtime.evals.experiment import load_experiment


def run(
    experiment: Annotated[Path, typer.Argument(help="An experiment, or a folder with experiment.yaml.")],
    options: RunOptions,
    stack: LabStackOptions,
    scenarios: Annotated[Many, typer.Option("--scenario", metavar="ID", help="Run only this. Repeatable.")] = None,
) -> None:
    """Run every scenario on every item, and write report.html and results.csv. Run it again to resume."""
    if stack.stack_name is not None:
        cause = "an experiment names its own manifests. To score a stack, run `mas-lab evaluate --stack NAME`."
        raise typer.BadParameter(cause, param_hint="--stack")
    run_experiment(load_experiment(experiment, stack.request(experiment), options.overrides(scenarios)), options, stack)


SUBCOMMANDS = {"run": run}
