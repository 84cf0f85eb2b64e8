"""Builds `report.html`: one self-contained page, with no scripts."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mas_ctl.reports import figures
from mas_ctl.reports.charts import Bar, bar_chart
from mas_ctl.reports.csv_report import warnings_of
from mas_runtime.core.display import one_line, strip_control
from mas_runtime.evals.experiment import LoadedExperiment
from mas_runtime.evals.results import ScenarioSummary, ScoredRun

_LONGEST_ANSWER = 2000
_COST_NOTE = '<p class="soft">Tokens, cost and time leave out runs that failed before any token was used.</p>'
_MATCH_RULES = {
    "word": "holds the ground truth as a whole word",
    "exact": "is the ground truth and nothing else",
    "last_number": "has the ground truth as its last number",
}


def report_page(experiment: LoadedExperiment, summaries: Sequence[ScenarioSummary], links: Mapping[str, str]) -> str:
    """Returns the page's HTML. `links` maps each run's key to the URL of its trajectory page."""
    heading, *compared = figures.comparison(experiment, summaries)
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        f"<title>{_escape(experiment.name)}</title><style>{style}</style></head><body>",
        f"<h1>{_escape(experiment.name)}</h1>",
        f'<p class="soft">{_escape(experiment.description)} {figures.size(experiment)}. '
        '<a href="results.csv">results.csv</a> has a row for each run.</p>',
        _table(heading, (map(_escape, row) for row in compared), "figures"),
        *(f"<p>{_escape(remark)}</p>" for remark in figures.remarks(experiment, summaries)),
        _method_note(experiment, summaries),
        _COST_NOTE if any(each.statuses["failed"] for each in summaries) else "",
        f'<div class="charts">{"".join(_charts(summaries))}</div>',
        _scenarios(summaries),
        _scores(summaries),
        _items(experiment, summaries, links),
        "<h2>Runs</h2>",
        *(_runs(summary, links) for summary in summaries),
        "</body></html>\n",
    ]
    return "\n".join(parts)


def _escape(text: str) -> str:
    return html.escape(strip_control(text))


def _table(heading: Iterable[str], rows: Iterable[Iterable[str]], kind: str = "") -> str:
    """Returns an HTML table. `heading` is escaped here; the cells of `rows` must be HTML already."""
    head = "".join(f'<th scope="col">{_escape(each)}</th>' for each in heading)
    body = "\n".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="scrolls"><table class="{kind}"><thead><tr>{head}</tr></thead>{body}</table></div>'


def _method_note(experiment: LoadedExperiment, summaries: Sequence[ScenarioSummary]) -> str:
    if not summaries[0].accuracy:
        why = "the method is trace_only" if experiment.method == "trace_only" else "no item has a ground truth"
        return f'<p class="soft">There is no accuracy, since {why}.</p>'
    return (
        f'<p class="soft">A right answer {_MATCH_RULES[experiment.match]}. A run with no answer is wrong. '
        f"The intervals rest on {figures.counted(summaries[0].judged_items, 'item')}, however often each was asked.</p>"
    )


def _charts(summaries: Sequence[ScenarioSummary]) -> Iterable[str]:
    named = [(each.scenario.name, each) for each in summaries]
    estimates = [(name, each.accuracy) for name, each in named if each.accuracy]
    if estimates:
        bars = [Bar(name, figures.accuracy(each), each.value, (each.low, each.high)) for name, each in estimates]
        yield bar_chart("Accuracy", "with its 95% interval, from 0 to 100%", bars, top=1)
    yield bar_chart(
        "Tokens", "of the mean run", [Bar(name, f"{each.tokens:,.0f}", each.tokens) for name, each in named]
    )
    bars = [
        Bar(
            name,
            f"{figures.seconds(each.median_seconds)} (to {figures.seconds(each.slow_seconds)})",
            each.median_seconds,
            (each.median_seconds, each.slow_seconds),
        )
        for name, each in named
    ]
    yield bar_chart("Time", "of the median run, with a line to the 95th percentile", bars)
    if any(each.cost_usd for each in summaries):
        bars = [Bar(name, figures.dollars(each.cost_usd), each.cost_usd) for name, each in named]
        yield bar_chart("Cost", "of the mean run", bars)


def _scenarios(summaries: Sequence[ScenarioSummary]) -> str:
    rows = []
    for scenario in (each.scenario for each in summaries):
        agents = [agent for agent in scenario.plan.agents.values() if not (agent.is_team or agent.remote)]
        models = [agent.endpoint.shown_name(choice.name) for agent in agents for choice in agent.models.values()]
        patterns = [agent.pattern.name for agent in scenario.plan.agents.values()]
        lists = [[path.name for path in scenario.overlays], dict.fromkeys(patterns), dict.fromkeys(models)]
        about = " ".join([scenario.description, *(f"[{tag}]" for tag in scenario.tags)])
        rows.append(map(_escape, [scenario.name, about, *map(", ".join, lists), scenario.plan.flavour]))
    return "<h2>Scenarios</h2>" + _table(["Scenario", "About", "Overlays", "Pattern", "Model", "Flavour"], rows)


def _scores(summaries: Sequence[ScenarioSummary]) -> str:
    if not (rows := figures.scores(summaries)):
        return ""
    table = _table(rows[0], (map(_escape, row) for row in rows[1:]), "figures")
    return f'<h2>Scores</h2><p class="soft">Means, from 0 to 1. Higher is better in each.</p>{table}'


def _items(experiment: LoadedExperiment, summaries: Sequence[ScenarioSummary], links: Mapping[str, str]) -> str:
    rows = []
    for start in range(0, len(summaries[0].rows), experiment.runs):
        item_runs = [each.rows[start : start + experiment.runs] for each in summaries]
        item = item_runs[0][0].trial.item
        texts = [item.id, one_line(" ".join(item.turns), 160), one_line(" | ".join(item.truths), 60)]
        rows.append([*map(_escape, texts), *("".join(_mark(row, links) for row in runs) for runs in item_runs)])
    key = "✓ right, ✗ wrong, ! no answer, • not judged. Each mark opens that run's trajectory."
    heading = ["Item", "Question", "Ground truth", *(each.scenario.name for each in summaries)]
    return f'<h2>Items</h2><p class="soft">{key}</p>{_table(heading, rows, "items")}'


def _verdict(row: ScoredRun) -> tuple[str, str, str]:
    """Returns the symbol, label and CSS class that show a run's result."""
    if row.run.status != "ok" and not row.correct:  # An item may expect a run to end without an answer.
        return "!", row.run.status, "none"
    return {True: ("✓", "right", "right"), False: ("✗", "wrong", "wrong"), None: ("•", "answered", "")}[row.correct]


def _mark(row: ScoredRun, links: Mapping[str, str]) -> str:
    sign, word, style = _verdict(row)
    hint = _escape(f"{word}: {one_line(row.run.cause or row.run.answer, 200)}")
    link = f' href="{_escape(links[row.run.key])}"' if row.run.key in links else ""
    return f'<a class="mark {style}" title="{hint}"{link}>{sign}</a>'


def _runs(summary: ScenarioSummary, links: Mapping[str, str]) -> str:
    rows = []
    for row in summary.rows:
        run, (_, word, style) = row.run, _verdict(row)
        shown = run.cause or run.answer
        # A long answer keeps both ends, since its conclusion comes last.
        half = _LONGEST_ANSWER // 2
        shown = shown if len(shown) <= _LONGEST_ANSWER else f"{shown[:half]}\n[…]\n{shown[-half:]}"
        notes = [*warnings_of(row), *(f"{name}: {text}" for name, text in row.judgement.get("feedback", {}).items())]
        aside = "".join(f'<div class="soft">{_escape(one_line(note, 400))}</div>' for note in notes)
        rows.append(
            [
                _escape(row.trial.item.id),
                str(row.trial.number),
                f'<span class="mark {style}">{_escape(word)}</span>',
                f'<div class="said">{_escape(shown)}</div>{aside}',
                f"{run.usage['total_tokens']:,}",
                figures.seconds(run.seconds).replace(" ", "&nbsp;"),
                f'<a href="{_escape(links[run.key])}">trajectory</a>' if run.key in links else "",
            ]
        )
    table = _table(["Item", "Run", "Result", "Answer, or why there is none", "Tokens", "Time", "Steps"], rows)
    return f"<details><summary>{_escape(summary.scenario.name)}</summary>{table}</details>"
