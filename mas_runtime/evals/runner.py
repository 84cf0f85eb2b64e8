"""Runs every scenario on every item, several at once, skipping the runs that are already stored."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mas_runtime.core.errors import ManifestError, MasError, SetupError
from mas_runtime.core.messages import Json, digest
from mas_runtime.evals.assertions import NEED_THE_CALLS, rubrics_in
from mas_runtime.evals.experiment import CompiledScenario, LoadedExperiment
from mas_runtime.evals.fingerprint import fingerprint
from mas_runtime.evals.isolation import ModelPool, ScenarioResources
from mas_runtime.evals.items import DatasetItem
from mas_runtime.evals.judge import Judge
from mas_runtime.evals.outages import is_outage
from mas_runtime.evals.single_run import run_item
from mas_runtime.evals.store import RunStore, StoredRun, file_stem
from mas_runtime.kernel.session import Usage
from mas_runtime.runtime.runtime import Runtime

_TIMER_SLACK = 0.01


class Trial(NamedTuple):
    """One planned run: a scenario, an item and a repetition number. `key` names its files in the store."""

    scenario: CompiledScenario
    item: DatasetItem
    number: int
    key: str


class Benchmark:
    """Runs and judges the trials that the store lacks.

    Its runtimes own the process, as a command's do. `force` discards stored runs.
    """

    def __init__(
        self,
        experiment: LoadedExperiment,
        store: RunStore,
        warn: Callable[[str], None],
        *,
        force: bool = False,
        fills_cache: bool = False,
    ) -> None:
        self._experiment, self._store, self._warn = experiment, store, warn
        self._fills_cache = fills_cache
        self.trials = list(_trials(experiment))
        self.runs = {trial.key: run for trial in self.trials if (run := store.find(trial.key))}
        self._outdated: list[str] = []
        if force:
            self._outdated, self.runs = list(self.runs), {}
        self._models: ModelPool = []
        self._runtimes: dict[str, Runtime] = {}
        self._judge: Judge | None = None
        self._grades = experiment.method != "trace_only" and any(each.expect["rubric"] for each in experiment.items)
        if experiment.method == "llm_judge" or self._grades:
            plan = experiment.base.plan
            self._judge = Judge(plan, ScenarioResources(plan, lambda _: None, self._models), experiment.judge_model)
        self.to_do = [trial for trial in self.trials if self._needs_running(trial) or self._needs_the_judge(trial)]
        self._remaining = Counter(trial.scenario.name for trial in self.to_do)

    async def run(self, on_run: Callable[[Trial, StoredRun], None]) -> None:
        """Works scenario by scenario, so that few tool servers run at once and the model's prompt cache stays warm."""
        queue = iter(self.to_do)

        async def work() -> None:
            for count, trial in enumerate(queue):
                await asyncio.sleep(self._experiment.pause if count else 0)
                await self._complete(trial)
                on_run(trial, self.runs[trial.key])

        workers = [asyncio.create_task(work()) for _ in range(min(self._experiment.parallel, len(self.to_do)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
            async with contextlib.AsyncExitStack() as closing:
                for _, model in self._models:
                    closing.push_async_callback(model.aclose)
                for runtime in self._runtimes.values():
                    closing.push_async_callback(runtime.aclose)

    def _needs_running(self, trial: Trial) -> bool:
        run = self.runs.get(trial.key)
        if run and not run.observed and any(trial.item.expect[key] for key in NEED_THE_CALLS):
            return True  # It was stored before the item had assertions, and so without its calls.
        if run and run.status == "timeout":
            return run.seconds < self._experiment.timeout - _TIMER_SLACK
        return run is None or is_outage(run)

    def _needs_the_judge(self, trial: Trial) -> bool:
        return self._needs_judging(trial) or bool(self._ungraded_rubrics(trial))

    def _ungraded_rubrics(self, trial: Trial) -> list[str]:
        run, expect = self.runs[trial.key], trial.item.expect
        if not (self._judge and self._grades) or run.status != expect.get("status", "ok"):
            return []
        by = [self._judge.rubric_identity, self._judge.server]
        return [each for each in rubrics_in(expect) if run.verdicts.get(each, {}).get("by") != by]

    def _needs_judging(self, trial: Trial) -> bool:
        run = self.runs[trial.key]
        if not self._judge or self._experiment.method != "llm_judge" or run.status != "ok":
            return False
        moved = run.judgement.get("at", self._judge.server) != self._judge.server  # Older ones lack "at".
        return moved or run.judgement.get("by") != _judgement_key(self._judge, trial.item)

    async def _complete(self, trial: Trial) -> None:
        name = trial.scenario.name
        if self._needs_running(trial):
            try:
                run, events = await run_item(
                    self._runtime(trial.scenario), trial.item, trial.key, self._experiment.timeout, self._fills_cache
                )
            except ManifestError:
                raise
            except SetupError as error:
                raise SetupError(trial.scenario.secrets.redact(f"'{name}' cannot run: {error}")) from None
            if (earlier := self.runs.get(trial.key)) and earlier.status != "ok":
                causes = [*earlier.earlier_failures, earlier.cause]
                run = dataclasses.replace(run, usage=_sum_usage(run.usage, earlier.usage), earlier_failures=causes)
            # Old runs are deleted only now, so that a missing API key loses none, and a resume cannot reuse them.
            while self._outdated:
                self._store.remove(self._outdated.pop())
            self._store.save(run, events)
            self.runs[trial.key] = run
        if self._judge and self._needs_judging(trial):
            await self._judge_run(self._judge, trial.item, self.runs[trial.key])
        for rubric in self._ungraded_rubrics(trial):
            await self._grade_run(rubric, trial.item, self.runs[trial.key])
        self._remaining[name] -= 1
        if not self._remaining[name] and name in self._runtimes:
            await self._runtimes[name].aclose()
            del self._runtimes[name]

    async def _judge_run(self, judge: Judge, item: DatasetItem, run: StoredRun) -> None:
        """Has the judge score a run. If the judge fails, the run is kept, and is judged again next time."""
        judge_usage = Usage()
        try:
            async with asyncio.timeout(self._experiment.timeout):
                judgement = await judge.score(item.question, run.answer, run.citations, item.truths, judge_usage)
            judgement |= {"by": _judgement_key(judge, item), "at": judge.server}
        except (MasError, TimeoutError) as error:
            judgement = {"problem": f"the judge failed: {str(error) or 'it took too long.'}"}
        # The tokens of an earlier, failed judgement were paid for too.
        usage = _sum_usage(judge_usage.as_usage(), {} if "by" in run.judgement else run.judgement.get("usage", {}))
        if usage["llm_calls"]:
            judgement = {"model": judge.model} | judgement | {"usage": usage}
        self.runs[run.key] = dataclasses.replace(run, judgement=judgement)
        self._store.save(self.runs[run.key])

    async def _grade_run(self, rubric: str, item: DatasetItem, run: StoredRun) -> None:
        """Asks the judge whether a rubric holds. If the judge fails, it is asked again next time."""
        assert self._judge
        judge, usage, calls = self._judge, Usage(), run.as_observed().calls_for_the_judge()
        try:
            async with asyncio.timeout(self._experiment.timeout):
                verdict = await judge.grade(rubric, [item.question], calls, run.answer, usage)
            verdict["by"] = [judge.rubric_identity, judge.server]
        except (MasError, TimeoutError) as error:
            verdict = {"problem": f"judging it failed: {str(error).removesuffix('.') or 'it took too long'}"}
        verdict |= {"model": judge.model, "usage": usage.as_usage()}
        self.runs[run.key] = dataclasses.replace(run, verdicts=run.verdicts | {rubric: verdict})
        self._store.save(self.runs[run.key])

    def _runtime(self, scenario: CompiledScenario) -> Runtime:
        if scenario.name not in self._runtimes:
            resources = ScenarioResources(scenario.plan, self._warn, self._models)
            self._runtimes[scenario.name] = runtime = Runtime(scenario.plan, resources=resources)
            runtime.own_the_process()
        return self._runtimes[scenario.name]


def _sum_usage(usage: Json, earlier: Json) -> Json:
    """Adds two usage records. If either cost is unknown, so is the sum."""
    pairs = {name: (amount, earlier.get(name, 0)) for name, amount in usage.items()}
    return {name: None if None in pair else round(sum(pair), 10) for name, pair in pairs.items()}


def _judgement_key(judge: Judge, item: DatasetItem) -> str:
    """A digest of the judge and the ground truths. A stored judgement with another digest is out of date."""
    return digest([judge.identity, item.truths])[:16]


def _trials(experiment: LoadedExperiment) -> Iterator[Trial]:
    for scenario in experiment.scenarios:
        agent = fingerprint(scenario.plan)
        for item in experiment.items:
            suffix = digest([scenario.name, agent, item.digest])[:16]
            for number in range(1, experiment.runs + 1):
                key = f"{file_stem(scenario.name)}.{file_stem(item.id)}.{number}.{suffix}"
                yield Trial(scenario, item, number, key)
