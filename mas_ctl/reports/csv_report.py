"""Builds `results.csv`, with one row for each run."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping, Sequence

from mas_runtime.evals.experiment import LoadedExperiment
from mas_runtime.evals.judge import DIMENSIONS
from mas_runtime.evals.results import SCORES, ScenarioSummary, ScoredRun

_FORMULA = re.compile(r"[\t\r]|[\s\ufeff\u200b]*[=+\-@＝＋－＠]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def results_csv(experiment: LoadedExperiment, summaries: Sequence[ScenarioSummary], links: Mapping[str, str]) -> str:
    scores = [name for name in SCORES if experiment.method == "llm_judge" or name not in DIMENSIONS]
    rows = [_row(row, scores, links.get(row.run.key, "")) for summary in summaries for row in summary.rows]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    text.write(",".join(rows[0]) + "\r\n")
    writer.writerows([_escape_cell(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in rows)
    return text.getvalue()


def _row(row: ScoredRun, scores: Sequence[str], link: str) -> dict[str, object]:
    trial, run = row.trial, row.run
    return {
        "scenario": trial.scenario.name,
        "item": trial.item.id,
        "run": trial.number,
        "status": run.status,
        "answer": run.answer,
        "correct": None if row.correct is None else int(row.correct),
        "ground_truth": " | ".join(trial.item.truths),
        "cause": run.cause,
        **{name: run.usage[name] for name in ("input_tokens", "output_tokens", "total_tokens", "cost_usd")},
        "seconds": run.seconds,
        "llm_calls": run.usage["llm_calls"],
        "tool_calls": run.usage["tool_calls"],
        "used_tools": " ".join(run.used_tools),
        **{name: row.scores.get(name) for name in scores},
        "query": "\n\n".join(trial.item.turns),
        "category": " ".join(trial.item.values("category")),
        "warnings": "\n".join(warnings_of(row)),
        "session": run.session,
        "trajectory": link,
        "failures": "\n".join(row.failures),
    }


def warnings_of(row: ScoredRun) -> list[str]:
    earlier = [f"an earlier attempt: {cause}" for cause in row.run.earlier_failures]
    return [*row.run.warnings, *earlier, *filter(None, [row.judgement.get("problem")])]


def _escape_cell(text: str) -> str:
    """Replaces control characters, and puts an apostrophe before text that a spreadsheet would run as a formula."""
    text = _CONTROL.sub("\ufffd", text)
    return f"'{text}" if _FORMULA.match(text) else text
