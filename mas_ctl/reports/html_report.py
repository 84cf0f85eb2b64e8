"""`report.html`: one page, with no script and nothing remote."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mas_ctl.reports import figures
from mas_ctl.reports.charts import Bar, bar_chart
from mas_ctl.reports.csv_report import warnings_of
from mas_ctl.terminal.output import one_line, strip_control
from mas_runtime.evals.experiment import Experiment
from mas_runtime.evals.results import Scored, Summary

_LONGEST_ANSWER = 2000
_SPENDING = '<p class="soft">Tokens, cost and time leave out runs that failed before any token was used.</p>'
_RULES = {
    "word": "holds the ground truth as a whole word",
    "exact": "is the ground truth and nothing else",
    "last_number": "has the ground truth as its last number",
}


def report_page(experiment: Experiment, summaries: Sequence[Summary], links: Mapping[str, str]) -> str:
    """`links` has the address of each run's trajectory, by the run's key."""
    heading, *compared = figures.comparison(experiment, summaries)
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        f"<title>{_text(experiment.name)}</title><style>{style}</style></head><body>",
        f"<h1>{_text(experiment.name)}</h1>",
        f'<p class="soft">{_text(experiment.description)} {figures.size(experiment)}. '
        '<a href="results.csv">results.csv</a> has a row for each run.</p>',
        _table(heading, (map(_text, row) for row in compared), "figures"),
        *(f"<p>{_text(remark)}</p>" for remark in figures.remarks(experiment, summaries)),
        _method(experiment, summaries),
        _SPENDING if any(each.statuses["failed"] for each in summaries) else "",
        f'<div class="charts">{"".join(_charts(summaries))}</div>',
        _scenarios(summaries),
        _scores(summaries),
        _items(experiment, summaries, links),
        "<h2>Runs</h2>",
        *(_runs(summary, links) for summary in summaries),
        "</body></html>\n",
    ]
    return "\n".join(parts)


def _text(text: str) -> str:
    return html.escape(strip_control(text))


def _table(heading: Iterable[str], rows: Iterable[Iterable[str]], kind: str = "") -> str:
    """The heading is text, and the cells are markup."""
    head = "".join(f'<th scope="col">{_text(each)}</th>' for each in heading)
    body = "\n".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="scrolls"><table class="{kind}"><thead><tr>{head}</tr></thead>{body}</table></div>'


def _method(experiment: Experiment, summaries: Sequence[Summary]) -> str:
    if not summaries[0].accuracy:
        why = "the method is trace_only" if experiment.method == "trace_only" else "no item has a ground truth"
        return f'<p class="soft">There is no accuracy, since {why}.</p>'
    return (
        f'<p class="soft">A right answer {_RULES[experiment.match]}. A run with no answer is wrong. The intervals '
        f"rest on {figures.counted(summaries[0].judged_items, 'item')}, however often each was asked.</p>"
    )


def _charts(summaries: Sequence[Summary]) -> Iterable[str]:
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


def _scenarios(summaries: Sequence[Summary]) -> str:
    rows = []
    for scenario in (each.scenario for each in summaries):
        agents = [agent for agent in scenario.plan.agents.values() if not (agent.is_team or agent.remote)]
        models = [agent.endpoint.shown_name(choice.name) for agent in agents for choice in agent.models.values()]
        patterns = [agent.pattern.name for agent in scenario.plan.agents.values()]
        lists = [[path.name for path in scenario.overlays], dict.fromkeys(patterns), dict.fromkeys(models)]
        about = " ".join([scenario.description, *(f"[{tag}]" for tag in scenario.tags)])
        rows.append(map(_text, [scenario.name, about, *map(", ".join, lists), scenario.plan.flavour]))
    return "<h2>Scenarios</h2>" + _table(["Scenario", "About", "Overlays", "Pattern", "Model", "Flavour"], rows)


def _scores(summaries: Sequence[Summary]) -> str:
    if not (rows := figures.scores(summaries)):
        return ""
    table = _table(rows[0], (map(_text, row) for row in rows[1:]), "figures")
    return f'<h2>Scores</h2><p class="soft">Means, from 0 to 1. Higher is better in each.</p>{table}'


def _items(experiment: Experiment, summaries: Sequence[Summary], links: Mapping[str, str]) -> str:
    rows = []
    for start in range(0, len(summaries[0].rows), experiment.runs):
        own = [each.rows[start : start + experiment.runs] for each in summaries]
        item = own[0][0].trial.item
        texts = [item.id, one_line(" ".join(item.turns), 160), one_line(" | ".join(item.truths), 60)]
        rows.append([*map(_text, texts), *("".join(_mark(row, links) for row in runs) for runs in own)])
    key = "✓ right, ✗ wrong, ! no answer, • not judged. Each mark opens that run's trajectory."
    heading = ["Item", "Question", "Ground truth", *(each.scenario.name for each in summaries)]
    return f'<h2>Items</h2><p class="soft">{key}</p>{_table(heading, rows, "items")}'


def _verdict(row: Scored) -> tuple[str, str, str]:
    """Its sign, its word and its style."""
    if row.run.status != "ok":
        return "!", row.run.status, "none"
    return {True: ("✓", "right", "right"), False: ("✗", "wrong", "wrong"), None: ("•", "answered", "")}[row.correct]


def _mark(row: Scored, links: Mapping[str, str]) -> str:
    sign, word, style = _verdict(row)
    hint = _text(f"{word}: {one_line(row.run.cause or row.run.answer, 200)}")
    link = f' href="{_text(links[row.run.key])}"' if row.run.key in links else ""
    return f'<a class="mark {style}" title="{hint}"{link}>{sign}</a>'


def _runs(summary: Summary, links: Mapping[str, str]) -> str:
    rows = []
    for row in summary.rows:
        run, (_, word, style) = row.run, _verdict(row)
        said = run.cause or run.answer
        # Both ends, since the conclusion comes last.
        half = _LONGEST_ANSWER // 2
        said = said if len(said) <= _LONGEST_ANSWER else f"{said[:half]}\n[…]\n{said[-half:]}"
        notes = [*warnings_of(row), *(f"{name}: {text}" for name, text in row.judgement.get("feedback", {}).items())]
        aside = "".join(f'<div class="soft">{_text(one_line(note, 400))}</div>' for note in notes)
        rows.append(
            [
                _text(row.trial.item.id),
                str(row.trial.number),
                f'<span class="mark {style}">{_text(word)}</span>',
                f'<div class="said">{_text(said)}</div>{aside}',
                f"{run.usage['total_tokens']:,}",
                figures.seconds(run.seconds).replace(" ", "&nbsp;"),
                f'<a href="{_text(links[run.key])}">trajectory</a>' if run.key in links else "",
            ]
        )
    table = _table(["Item", "Run", "Result", "Answer, or why there is none", "Tokens", "Time", "Steps"], rows)
    return f"<details><summary>{_text(summary.scenario.name)}</summary>{table}</details>"
