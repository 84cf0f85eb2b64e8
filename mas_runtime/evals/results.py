"""Scores each run, and aggregates the scores of each scenario."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from mas_runtime.core.messages import Json
from mas_runtime.evals.assertions import failures
from mas_runtime.evals.experiment import CompiledScenario, LoadedExperiment
from mas_runtime.evals.judge import DIMENSIONS
from mas_runtime.evals.metrics import TEXT_METRICS, text_scores, tools_score
from mas_runtime.evals.runner import Trial
from mas_runtime.evals.statistics import Estimate, difference, percentile, proportion
from mas_runtime.evals.store import StoredRun

SCORES = ("tools_score", *TEXT_METRICS, *DIMENSIONS)


@dataclass(frozen=True, slots=True)
class ScoredRun:
    trial: Trial
    run: StoredRun
    correct: bool | None
    """None when there is no ground truth or assertion to judge by."""
    scores: dict[str, float]
    judgement: Json
    failures: Sequence[str] = ()
    """What was expected and did not hold."""


@dataclass(frozen=True, slots=True)
class ScenarioSummary:
    """One scenario's aggregate results."""

    scenario: CompiledScenario
    rows: Sequence[ScoredRun]
    statuses: Counter[str]
    judged_items: int
    accuracy: Estimate | None
    gain: Estimate | None
    """The difference in accuracy from the baseline scenario."""
    tokens: float
    cost_usd: float | None
    """The mean cost of a run, or None if a price is unknown. Like `tokens`, it omits failures that used no tokens."""
    median_seconds: float
    slow_seconds: float
    """The 95th percentile of the runs' durations."""
    scores: dict[str, tuple[float, int]]
    """For each metric, its mean and the number of runs that have it."""


def summarise(
    experiment: LoadedExperiment, trials: Sequence[Trial], runs: Mapping[str, StoredRun]
) -> list[ScenarioSummary]:
    rows: dict[str, list[ScoredRun]] = {}
    for trial in trials:
        rows.setdefault(trial.scenario.name, []).append(_scored(experiment, trial, runs[trial.key]))
    base = _accuracy_by_item(rows[experiment.base.name])
    return [_summary(each, rows[each.name], None if each is experiment.base else base) for each in experiment.scenarios]


def _scored(experiment: LoadedExperiment, trial: Trial, run: StoredRun) -> ScoredRun:
    redact, item, answered = trial.scenario.secrets.redact, trial.item, run.status == "ok"
    # From here on an item is only shown, and somebody may have pasted a key into it.
    trial = trial._replace(item=replace(item, turns=tuple(redact(item.turns)), truths=tuple(redact(item.truths))))
    if experiment.method == "trace_only":
        return ScoredRun(trial, run, None, {}, {})
    judgement = run.judgement if experiment.method == "llm_judge" else {}
    scores = {"tools_score": tools_score(item.tools, run.used_tools)} if item.tools else {}
    scores |= text_scores(run.answer, run.citations) | judgement.get("scores", {}) if answered else {}
    if not item.is_judged:
        return ScoredRun(trial, run, None, scores, judgement)
    failed = [redact(each.cause) for each in failures(item.expect, run.as_observed(), experiment.match)]
    return ScoredRun(trial, run, not failed, scores, judgement, failed)


def _accuracy_by_item(rows: Sequence[ScoredRun]) -> list[float]:
    """For each item that is judged, the share of its runs that were right."""
    by_item: dict[str, list[bool]] = {}
    for row in rows:
        if row.correct is not None:
            by_item.setdefault(row.trial.item.id, []).append(row.correct)
    return [fmean(outcomes) for outcomes in by_item.values()]


def _summary(scenario: CompiledScenario, rows: Sequence[ScoredRun], base: Sequence[float] | None) -> ScenarioSummary:
    # A run that a provider refuses is quick and free, and would make its scenario look so.
    all_runs = [row.run for row in rows]
    runs = [run for run in all_runs if run.status != "failed" or run.usage["total_tokens"]] or all_runs
    shares, seconds, costs = (
        _accuracy_by_item(rows),
        [run.seconds for run in runs],
        [run.usage["cost_usd"] for run in runs],
    )
    scores = {name: [row.scores[name] for row in rows if name in row.scores] for name in SCORES}
    return ScenarioSummary(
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
