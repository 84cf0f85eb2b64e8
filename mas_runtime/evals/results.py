"""Scores each run, and sums up each scenario."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from mas_runtime.core.messages import Json
from mas_runtime.evals.experiment import Experiment, Scenario
from mas_runtime.evals.judge import DIMENSIONS
from mas_runtime.evals.metrics import TEXT_METRICS, is_right, text_scores, tools_score
from mas_runtime.evals.runner import Trial
from mas_runtime.evals.statistics import Estimate, difference, percentile, proportion
from mas_runtime.evals.store import Run

SCORES = ("tools_score", *TEXT_METRICS, *DIMENSIONS)


@dataclass(frozen=True, slots=True)
class Scored:
    trial: Trial
    run: Run
    correct: bool | None
    """None when there is no ground truth to judge by."""
    scores: dict[str, float]
    judgement: Json


@dataclass(frozen=True, slots=True)
class Summary:
    scenario: Scenario
    rows: Sequence[Scored]
    statuses: Counter[str]
    judged_items: int
    accuracy: Estimate | None
    gain: Estimate | None
    """Over the base scenario."""
    tokens: float
    cost_usd: float | None
    """Like `tokens`, the mean of all runs but those that failed for free. None if a model has no known price."""
    median_seconds: float
    slow_seconds: float
    """The 95th percentile."""
    scores: dict[str, tuple[float, int]]
    """Each one's mean, and the number of runs that have it."""


def summarise(experiment: Experiment, trials: Sequence[Trial], runs: Mapping[str, Run]) -> list[Summary]:
    rows: dict[str, list[Scored]] = {}
    for trial in trials:
        rows.setdefault(trial.scenario.name, []).append(_scored(experiment, trial, runs[trial.key]))
    base = _shares(rows[experiment.base.name])
    return [_summary(each, rows[each.name], None if each is experiment.base else base) for each in experiment.scenarios]


def _scored(experiment: Experiment, trial: Trial, run: Run) -> Scored:
    hide, item, answered = trial.scenario.secrets.redact, trial.item, run.status == "ok"
    # From here on an item is only shown, and somebody may have pasted a key into it.
    trial = trial._replace(item=replace(item, turns=tuple(hide(item.turns)), truths=tuple(hide(item.truths))))
    if experiment.method == "trace_only":
        return Scored(trial, run, None, {}, {})
    judgement = run.judgement if experiment.method == "llm_judge" else {}
    scores = {"tools_score": tools_score(item.tools, run.used_tools)} if item.tools else {}
    scores |= text_scores(run.answer, run.citations) | judgement.get("scores", {}) if answered else {}
    correct = (answered and is_right(run.answer, item.truths, experiment.match, run.citations)) if item.truths else None
    return Scored(trial, run, correct, scores, judgement)


def _shares(rows: Sequence[Scored]) -> list[float]:
    by_item: dict[str, list[bool]] = {}
    for row in rows:
        if row.correct is not None:
            by_item.setdefault(row.trial.item.id, []).append(row.correct)
    return [fmean(marks) for marks in by_item.values()]


def _summary(scenario: Scenario, rows: Sequence[Scored], base: Sequence[float] | None) -> Summary:
    # A run that a provider refuses is quick and free, and would make its scenario look so.
    every = [row.run for row in rows]
    runs = [run for run in every if run.status != "failed" or run.usage["total_tokens"]] or every
    shares, seconds, costs = _shares(rows), [run.seconds for run in runs], [run.usage["cost_usd"] for run in runs]
    scores = {name: [row.scores[name] for row in rows if name in row.scores] for name in SCORES}
    return Summary(
        scenario,
        rows,
        Counter(row.run.status for row in rows),
        len(shares),
        proportion(shares) if shares else None,
        difference(shares, base) if base else None,
        fmean(run.usage["total_tokens"] for run in runs),
        None if None in costs else fmean(costs),
        percentile(seconds, 0.5),
        percentile(seconds, 0.95),
        {name: (fmean(values), len(values)) for name, values in scores.items() if values},
    )
