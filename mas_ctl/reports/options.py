"""The options that `benchmark run` and `evaluate` share."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from mas_ctl.options import Many, StackOptions
from mas_runtime.evals.experiment import ExperimentOverrides


@dataclass(frozen=True)
class LabStackOptions(StackOptions):
    """StackOptions without the `-o` short form of `--overlay`, since in mas-lab `-o` is the output folder."""

    overlays: Annotated[
        Many, typer.Option("--overlay", metavar="FILE|NAME", help="Merge an overlay, after a scenario's own.")
    ] = None


@dataclass(frozen=True)
class RunOptions:
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="For the results. By default, output/NAME.")
    ] = None
    dataset: Annotated[Path | None, typer.Option(metavar="FILE", help="A Dataset, CSV or JSONL file.")] = None
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Use only the first N items.")] = None
    runs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Runs of each item.")] = None
    parallel: Annotated[int | None, typer.Option(min=1, metavar="N", help="Runs at once.")] = None
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="The time that one run may take.")] = None
    match: Annotated[
        Literal["word", "exact", "last_number"] | None, typer.Option(help="How an answer must hold the ground truth.")
    ] = None
    judge: Annotated[bool | None, typer.Option("--judge/--no-judge", help="Have a model score each answer.")] = None
    judge_model: Annotated[str | None, typer.Option(metavar="NAME", help="The judge's model. Implies --judge.")] = None
    fail_under: Annotated[
        str | None, typer.Option(metavar="0.8|80%", help="Exit with 1 if a scenario's accuracy is lower.")
    ] = None
    force: Annotated[bool, typer.Option("--force", help="Make every run again, even if the folder has it.")] = False
    cache_write: Annotated[
        bool, typer.Option("--cache-write", help="Keep the replies for the mock flavour. Implies --force.")
    ] = False
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the files, and say what would run.")] = False
    progress: Annotated[bool, typer.Option("--progress/--no-progress", help="Show progress on stderr.")] = True

    def overrides(self, scenarios: Many = None) -> ExperimentOverrides:
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise typer.BadParameter("give a number of seconds above 0.", param_hint="--timeout")
        if self.output and self.output.suffix in (".yaml", ".yml") and not self.output.is_dir():
            raise typer.BadParameter("here -o names the output folder. For an overlay, use --overlay.", param_hint="-o")
        if self.judge_model is not None and not self.judge_model.strip():  # As from a shell variable that is not set.
            raise typer.BadParameter("it is empty. Name a model, or use --judge.", param_hint="--judge-model")
        self.min_accuracy()
        return ExperimentOverrides(
            dataset=self.dataset,
            limit=self.limit,
            runs=self.runs,
            parallel=self.parallel,
            timeout=self.timeout,
            match=self.match,
            judge=self.judge,
            judge_model=self.judge_model,
            scenarios=scenarios or (),
        )

    def min_accuracy(self) -> float | None:
        """Parses `--fail-under` into a share from 0 to 1. A number above 1 is read as a percentage."""
        if self.fail_under is None:
            return None
        try:
            number = float(self.fail_under.strip().removesuffix("%"))
        except ValueError:
            number = math.nan
        share = number / 100 if number > 1 or "%" in self.fail_under else number
        if not 0 <= share <= 1:
            raise typer.BadParameter(
                "give a share such as 0.8, or a percentage such as 80%.", param_hint="--fail-under"
            )
        return share
