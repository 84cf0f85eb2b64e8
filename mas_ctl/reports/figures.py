"""The table that compares scenarios, in the words that the terminal and the page share."""

from __future__ import annotations

from collections.abc import Sequence

from mas_runtime.evals.experiment import Experiment
from mas_runtime.evals.outages import is_outage
from mas_runtime.evals.results import SCORES, Summary
from mas_runtime.evals.statistics import Estimate

NOTHING = "–"


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    whole = f"{share:.0%}"
    return f"{share:.2%}" if whole in ("0%", "100%") and 0 < share < 1 else whole


def accuracy(estimate: Estimate | None) -> str:
    return "{} ({} to {})".format(*map(percent, estimate)) if estimate else NOTHING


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


def size(experiment: Experiment) -> str:
    parts = {"scenario": len(experiment.scenarios), "item": len(experiment.items), "run": experiment.runs}
    return " × ".join(counted(number, noun) for noun, number in parts.items())


def unanswered(summary: Summary) -> str:
    return ", ".join(f"{count} {status}" for status, count in summary.statuses.items() if status != "ok") or "0"


def comparison(experiment: Experiment, summaries: Sequence[Summary]) -> list[list[str]]:
    """The first row is the heading."""
    columns = {
        "Scenario": [each.scenario.name for each in summaries],
        "Accuracy (95% interval)": [accuracy(each.accuracy) for each in summaries],
    }
    if any(each.gain for each in summaries):
        columns[f"Points over {experiment.base.name}"] = [
            gain(each.gain) if each.gain else NOTHING for each in summaries
        ]
    columns |= {
        "No answer": [unanswered(each) for each in summaries],
        "Tokens/run": [f"{each.tokens:,.0f}" for each in summaries],
        "Cost/run": [dollars(each.cost_usd) for each in summaries],
        "Median time": [seconds(each.median_seconds) for each in summaries],
    }
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def scores(summaries: Sequence[Summary]) -> list[list[str]]:
    """The mean of each score that some run has, under a heading. With no such score, there is no heading either."""

    def cell(summary: Summary, name: str) -> str:
        if name not in summary.scores:
            return NOTHING
        mean, count = summary.scores[name]
        return f"{mean:.2f}" + (f" ({count} of {len(summary.rows)} runs)" if count < len(summary.rows) else "")

    names = [name for name in SCORES if any(name in each.scores for each in summaries)]
    rows = [[name, *(cell(each, name) for each in summaries)] for name in names]
    return [["Score", *(each.scenario.name for each in summaries)], *rows] if rows else []


def remarks(experiment: Experiment, summaries: Sequence[Summary]) -> list[str]:
    """What a reader of the figures should know."""
    rows, said = [row for each in summaries for row in each.rows], []
    if unclear := [each.scenario.name for each in summaries if each.gain and each.gain.low <= 0 <= each.gain.high]:
        items = counted(summaries[0].judged_items, "item")
        said.append(
            f"With {items}, chance could explain any gap between {experiment.base.name} and {' or '.join(unclear)}."
        )
    if outages := sum(is_outage(row.run) for row in rows):
        them = "it" if outages == 1 else "them"
        said.append(f"{counted(outages, 'run')} failed. The same command tries {them} again.")
    if final := sum(each.statuses["failed"] for each in summaries) - outages:
        said.append(f"{counted(final, 'run')} failed with no outage to blame, and will not be tried again.")
    if retried := sum(bool(row.run.earlier_failures) for row in rows):
        said.append(
            f"{counted(retried, 'run')} had failed or timed out before. "
            "The last attempt is scored, and all attempts count in tokens and cost."
        )
    if unjudged := sum("problem" in row.judgement for row in rows):
        said.append(f"The judge left scores out for {counted(unjudged, 'run')}.")
    if spent := [row.judgement["usage"] for row in rows if "usage" in row.judgement]:
        costs, tokens = [each["cost_usd"] for each in spent], sum(each["total_tokens"] for each in spent)
        cost = "at an unknown price" if None in costs else f"for {dollars(sum(costs))}"
        model = next(row.judgement["model"] for row in rows if "model" in row.judgement)
        said.append(f"The judge, {model}, used a further {counted(tokens, 'token')} {cost}.")
    return said
