"""Formats an experiment's numbers, tables and notes, for both the terminal and the HTML report."""

from __future__ import annotations

from collections.abc import Sequence

from mas_runtime.evals.experiment import LoadedExperiment
from mas_runtime.evals.outages import is_outage
from mas_runtime.evals.results import SCORES, ScenarioSummary
from mas_runtime.evals.statistics import Estimate

NO_VALUE = "–"


def percent(share: float) -> str:
    """Formats a share as a percentage, with decimals where rounding would wrongly give 0% or 100%."""
    whole = f"{share:.0%}"
    return f"{share:.2%}" if whole in ("0%", "100%") and 0 < share < 1 else whole


def accuracy(estimate: Estimate | None) -> str:
    return "{} ({} to {})".format(*map(percent, estimate)) if estimate else NO_VALUE


def gain(estimate: Estimate) -> str:
    value, low, high = (f"{round(each * 100):+d}".replace("+0", "0") for each in estimate)
    return f"{value} ({low} to {high})"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}" if cost >= 0.001 else f"${cost:.6f}"


def seconds(time: float) -> str:
    return f"{time:,.0f} s" if time >= 100 else f"{time:.1f} s" if time >= 1 else f"{time * 1000:.0f} ms"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(experiment: LoadedExperiment) -> str:
    parts = {"scenario": len(experiment.scenarios), "item": len(experiment.items), "run": experiment.runs}
    return " × ".join(counted(number, noun) for noun, number in parts.items())


def unanswered(summary: ScenarioSummary) -> str:
    return ", ".join(f"{count} {status}" for status, count in summary.statuses.items() if status != "ok") or "0"


def comparison(experiment: LoadedExperiment, summaries: Sequence[ScenarioSummary]) -> list[list[str]]:
    """Returns the table that compares the scenarios, with its header as the first row."""
    columns = {
        "Scenario": [each.scenario.name for each in summaries],
        "Accuracy (95% interval)": [accuracy(each.accuracy) for each in summaries],
    }
    if any(each.gain for each in summaries):
        columns[f"Points over {experiment.base.name}"] = [
            gain(each.gain) if each.gain else NO_VALUE for each in summaries
        ]
    columns |= {
        "No answer": [unanswered(each) for each in summaries],
        "Tokens/run": [f"{each.tokens:,.0f}" for each in summaries],
        "Cost/run": [dollars(each.cost_usd) for each in summaries],
        "Median time": [seconds(each.median_seconds) for each in summaries],
    }
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def scores(summaries: Sequence[ScenarioSummary]) -> list[list[str]]:
    """Returns the table of each metric's mean by scenario, header first. Empty if no run has a score."""

    def cell(summary: ScenarioSummary, name: str) -> str:
        if name not in summary.scores:
            return NO_VALUE
        mean, count = summary.scores[name]
        return f"{mean:.2f}" + (f" ({count} of {len(summary.rows)} runs)" if count < len(summary.rows) else "")

    names = [name for name in SCORES if any(name in each.scores for each in summaries)]
    rows = [[name, *(cell(each, name) for each in summaries)] for name in names]
    return [["Score", *(each.scenario.name for each in summaries)], *rows] if rows else []


def remarks(experiment: LoadedExperiment, summaries: Sequence[ScenarioSummary]) -> list[str]:
    """Returns the notes shown below the tables: inconclusive differences, failed runs and the judge's cost."""
    rows, notes = [row for each in summaries for row in each.rows], []
    if unclear := [each.scenario.name for each in summaries if each.gain and each.gain.low <= 0 <= each.gain.high]:
        items = counted(summaries[0].judged_items, "item")
        notes.append(
            f"With {items}, chance could explain any gap between {experiment.base.name} and {' or '.join(unclear)}."
        )
    if outages := sum(is_outage(row.run) for row in rows):
        them = "it" if outages == 1 else "them"
        notes.append(f"{counted(outages, 'run')} failed. The same command tries {them} again.")
    if final := sum(each.statuses["failed"] for each in summaries) - outages:
        notes.append(f"{counted(final, 'run')} failed with no outage to blame, and will not be tried again.")
    if retried := sum(bool(row.run.earlier_failures) for row in rows):
        notes.append(
            f"{counted(retried, 'run')} had failed or timed out before. "
            "The last attempt is scored, and all attempts count in tokens and cost."
        )
    if unjudged := sum("problem" in row.judgement for row in rows):
        notes.append(f"The judge left scores out for {counted(unjudged, 'run')}.")
    verdicts = [each for row in rows for each in row.run.verdicts.values()]
    if ungraded := sum("problem" in each for each in verdicts):
        notes.append(f"The judge gave no verdict on {counted(ungraded, 'rubric')}, so those runs count as wrong.")
    judgements = [*(row.judgement for row in rows), *verdicts]
    if spent := [each["usage"] for each in judgements if "usage" in each]:
        costs, tokens = [each["cost_usd"] for each in spent], sum(each["total_tokens"] for each in spent)
        cost = "at an unknown price" if None in costs else f"for {dollars(sum(costs))}"
        model = next(each["model"] for each in judgements if "model" in each)
        notes.append(f"The judge, {model}, used a further {counted(tokens, 'token')} {cost}.")
    return notes
