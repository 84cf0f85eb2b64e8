"""Runs a loaded experiment, writes its reports, and sets the exit code."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from mas_ctl.chat.setup import run_and_exit
from mas_ctl.reports import figures
from mas_ctl.reports.csv_report import results_csv
from mas_ctl.reports.html_report import report_page
from mas_ctl.reports.options import LabStackOptions, RunOptions
from mas_ctl.reports.progress import Progress
from mas_ctl.terminal.output import aligned, err, out, reserve_stdout, warn
from mas_runtime import RunError, SetupError
from mas_runtime.core.display import one_line, strip_control
from mas_runtime.core.files import replace_file
from mas_runtime.core.problems import display_path
from mas_runtime.evals.experiment import LoadedExperiment
from mas_runtime.evals.results import ScenarioSummary, ScoredRun, summarise
from mas_runtime.evals.runner import Benchmark
from mas_runtime.evals.store import RunStore

_ITEMS_NAMED = 50


def run_experiment(experiment: LoadedExperiment, options: RunOptions, stack: LabStackOptions) -> None:
    """Checks the options against the experiment, and then runs it, or only describes it for `--dry-run`."""
    for warning in experiment.warnings:
        err(str(warning), style="warning")
    is_judged = experiment.method != "trace_only" and any(item.is_judged for item in experiment.items)
    if options.fail_under is not None and not is_judged:
        raise SetupError(
            "--fail-under needs an accuracy. Give the items a ground_truth or assertions, and do not use trace_only."
        )
    if options.min_accuracy() == 0:
        warn("--fail-under 0 is a gate that every scenario passes.")
    for plan in (each.plan for each in experiment.scenarios if options.cache_write):
        if plan.engine != "local" or all(agent.endpoint.client == "mock" for agent in plan.agents.values()):
            raise SetupError("--cache-write needs a live model, and the turns to run here. Use --flavour local.")
    if options.dry_run:
        _describe(experiment, stack)
    else:
        run_and_exit(_run(experiment, options, stack))


def _describe(experiment: LoadedExperiment, stack: LabStackOptions) -> None:
    out(f"{one_line(experiment.name)}: {figures.size(experiment)} = {experiment.size:,}, {experiment.parallel} at once")
    for scenario in experiment.scenarios:
        overlays = ", ".join(map(display_path, scenario.overlays)) or "no overlay"
        out(one_line(f"{scenario.name}: {overlays}; flavour {scenario.plan.flavour}"))
    for line in _worker_commands(experiment, stack):
        out(line)


def _worker_commands(experiment: LoadedExperiment, stack: LabStackOptions) -> list[str]:
    """Returns the `mas-ctl worker` commands that scenarios on Temporal need. A worker serves only one Plan."""
    flags = {"--tool": stack.tools, "--skill": stack.skills, "--set": stack.settings, "--infra-ref": stack.infra_refs}
    flags |= {"--memory": [stack.memory or ""], "--pattern": [stack.pattern or ""], "--model": [stack.model or ""]}
    flags |= {"--plugin": stack.plugins}
    shared = [part for flag, values in flags.items() for value in values or () if value for part in (flag, value)]
    lines = []
    for scenario in (each for each in experiment.scenarios if each.plan.engine == "temporal"):
        plan = scenario.plan
        overlays = [part for path in scenario.overlays for part in ("-o", display_path(path))]
        words = ["mas-ctl", "worker", display_path(plan.path(plan.manifest)), *overlays, "--flavour", scenario.flavour]
        words = ["mas-ctl", "worker", "--stack", plan.stack] if plan.stack else words
        lines.append("  " + scenario.secrets.redact(strip_control(shlex.join([*words, *shared]))))
    return ["These workers must be running:", *dict.fromkeys(lines)] if lines else []


async def _run(experiment: LoadedExperiment, options: RunOptions, stack: LabStackOptions) -> int:
    name = re.sub(r"[^\w-]+", "-", experiment.name)[:60].strip("-") or "experiment"
    folder, progress = options.output or Path("output", name), Progress(options.progress)
    with contextlib.closing(RunStore(folder, progress.warn)) as store:
        force = options.force or options.cache_write
        reserve_stdout()
        benchmark = Benchmark(experiment, store, progress.warn, force=force, fills_cache=options.cache_write)
        if kept := experiment.size - len(benchmark.to_do):
            count = f"{kept:,} of the {experiment.size:,} runs"
            err(f"{display_path(folder)} has {count} already. --force makes them again.")
        if options.fail_under and not benchmark.to_do:
            warn("--fail-under judges those alone, and would miss a change in the model or in what a tool reads.")
        for line in _worker_commands(experiment, stack) if benchmark.to_do else ():
            err(line, style="dim")
        progress.start(kept, experiment.size)
        try:
            await benchmark.run(progress.advance)
        finally:
            progress.clear()
            if 0 < progress.done < progress.total:
                kept_so_far = f"{progress.done:,} of {progress.total:,} runs are kept in {display_path(folder)}."
                err(f"{kept_so_far} {_resume_hint(options)}")
        summaries = summarise(experiment, benchmark.trials, benchmark.runs)
        _write_reports(experiment, summaries, store)
    _print_summary(experiment, summaries, folder)
    return _exit_code(summaries, options.min_accuracy())


def _resume_hint(options: RunOptions) -> str:
    if options.cache_write:
        return "The cache lacks the others, and --cache-write starts from the first."
    return "Run it again, without --force, to go on." if options.force else "Run it again to go on."


def _write_reports(experiment: LoadedExperiment, summaries: Sequence[ScenarioSummary], store: RunStore) -> None:
    from mas_ctl.plots import trajectory_page

    def write(path: Path, text: str) -> None:
        replace_file(path, text.encode("utf-8", "backslashreplace"))

    links = {}
    for key in (row.run.key for summary in summaries for row in summary.rows):
        page = store.path(key, ".html")
        if not page.exists() and (events := store.events(key)):
            write(page, trajectory_page(map(dict, events)))
        if page.exists():
            links[key] = page.relative_to(store.folder).as_posix()
    write(store.folder / "results.csv", results_csv(experiment, summaries, links))
    write(store.folder / "report.html", report_page(experiment, summaries, links))


def _print_summary(experiment: LoadedExperiment, summaries: Sequence[ScenarioSummary], folder: Path) -> None:
    _print_table(figures.comparison(experiment, summaries))
    if (experiment.method == "llm_judge" or len(summaries) == 1) and (scores := figures.scores(summaries)):
        out("")
        _print_table(scores)
        out("")
    for remark in figures.remarks(experiment, summaries):
        out(one_line(remark))
    out(f"Wrote {display_path(folder / 'report.html')} and {display_path(folder / 'results.csv')}.")


def _print_table(table: Sequence[Sequence[str]]) -> None:
    for at, line in enumerate(aligned([[one_line(cell) for cell in row] for row in table])):
        out(line, style=None if at else "bold")


def _exit_code(summaries: Sequence[ScenarioSummary], min_share: float | None) -> int:
    if all(set(each.statuses) == {"failed"} for each in summaries):
        raise RunError(f"every run failed. The first: {summaries[0].rows[0].run.cause}")
    # Seven right of ten must not miss 0.7 by a rounding error.
    under = [each for each in summaries if min_share and each.accuracy and each.accuracy.value < min_share - 1e-9]
    for each in under:
        assert each.accuracy and min_share
        outcomes = [row.correct for row in each.rows if row.correct is not None]
        scored = f"is right in {each.accuracy.value * 100:.4g}% of its runs ({sum(outcomes):,} of {len(outcomes):,})"
        err(
            f"error: {one_line(each.scenario.name)} {scored}, and --fail-under asks for {min_share * 100:g}%.",
            style="error",
        )
        _name_wrong_items(each.rows)
    return int(bool(under))


def _name_wrong_items(rows: Sequence[ScoredRun]) -> None:
    wrong: dict[str, list[ScoredRun]] = {}
    for row in (each for each in rows if each.correct is False):
        wrong.setdefault(row.trial.item.id, []).append(row)
    runs = max(row.trial.number for row in rows)
    for first, *more in list(wrong.values())[:_ITEMS_NAMED]:
        item, run, redact = first.trial.item, first.run, first.trial.scenario.secrets.redact
        share = f" in {1 + len(more)} of {runs} runs" * (runs > 1)
        ending = f"It answered: {run.answer}" if run.status == "ok" else run.cause
        named = f"{item.place.short}: item '{item.id}' is wrong{share}"
        err(f"  {one_line(redact(named))}: {one_line('; '.join(first.failures))}. {one_line(ending, 200)}")
    if len(wrong) > _ITEMS_NAMED:
        err(f"  and {len(wrong) - _ITEMS_NAMED:,} more, which are in results.csv.")
