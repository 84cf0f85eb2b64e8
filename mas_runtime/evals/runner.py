"""Runs every scenario on every item, several at once, and only what is not stored yet."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.errors import ManifestError, MasError, SetupError
from mas_runtime.core.messages import digest
from mas_runtime.core.version import __version__
from mas_runtime.engines.reply_cache import cache_file
from mas_runtime.engines.runtime import Runtime
from mas_runtime.evals.attempt import attempt
from mas_runtime.evals.experiment import Experiment, Scenario
from mas_runtime.evals.isolation import ModelPool, ScenarioResources
from mas_runtime.evals.items import Item
from mas_runtime.evals.judge import Judge
from mas_runtime.evals.store import Run, RunStore, file_stem
from mas_runtime.spec.endpoint import expand
from mas_runtime.spec.plan import Plan

_TIMER_SLACK = 0.01


class Trial(NamedTuple):
    """A run that the experiment calls for."""

    scenario: Scenario
    item: Item
    number: int
    key: str


class Benchmark:
    """`start` makes the Runtime of a Plan. With `afresh`, no run that is stored is kept."""

    def __init__(
        self,
        experiment: Experiment,
        store: RunStore,
        start: Callable[[Plan], Runtime],
        *,
        afresh: bool = False,
        fills_cache: bool = False,
    ) -> None:
        self._experiment, self._store, self._start = experiment, store, start
        self._fills_cache = fills_cache
        self.trials = list(_trials(experiment))
        self.runs = {trial.key: run for trial in self.trials if (run := store.find(trial.key))}
        self._outdated: list[str] = []
        if afresh:
            self._outdated, self.runs = list(self.runs), {}
        self._models: ModelPool = []
        self._runtimes: dict[str, Runtime] = {}
        self._judge: Judge | None = None
        if experiment.method == "llm_judge":
            plan = experiment.base.plan
            self._judge = Judge(plan, ScenarioResources(plan, lambda _: None, self._models), experiment.judge_model)
        self.to_do = [trial for trial in self.trials if self._needs_running(trial) or self._needs_judging(trial)]
        self._left = Counter(trial.scenario.name for trial in self.to_do)

    async def run(self, on_run: Callable[[Trial, Run], None]) -> None:
        """Scenario by scenario, so that few tool servers are up at once and a model's cached prompt stays of use."""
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
        if run and run.status == "timeout":
            return run.seconds < self._experiment.timeout - _TIMER_SLACK
        return run is None or run.status == "failed"

    def _needs_judging(self, trial: Trial) -> bool:
        run = self.runs[trial.key]
        return bool(self._judge and run.status == "ok" and run.judgement.get("by") != _opinion(self._judge, trial.item))

    async def _complete(self, trial: Trial) -> None:
        name = trial.scenario.name
        if self._needs_running(trial):
            try:
                run, events = await attempt(
                    self._runtime(trial.scenario), trial.item, trial.key, self._experiment.timeout, self._fills_cache
                )
            except ManifestError:
                raise
            except SetupError as error:
                raise SetupError(trial.scenario.secrets.redact(f"'{name}' cannot run: {error}")) from None
            if earlier := self.runs.get(trial.key):
                run = dataclasses.replace(run, earlier_failures=[*earlier.earlier_failures, earlier.cause])
            # Not sooner, so that a missing key loses nothing; nor later, or resuming would take them for new ones.
            while self._outdated:
                self._store.remove(self._outdated.pop())
            self._store.save(run, events)
            self.runs[trial.key] = run
        if self._judge and self._needs_judging(trial):
            await self._have_judged(self._judge, trial.item, self.runs[trial.key])
        self._left[name] -= 1
        if not self._left[name] and name in self._runtimes:
            await self._runtimes[name].aclose()
            del self._runtimes[name]

    async def _have_judged(self, judge: Judge, item: Item, run: Run) -> None:
        """A judge that fails costs the scores, and never the run. It is asked again next time."""
        try:
            async with asyncio.timeout(self._experiment.timeout):
                judgement = await judge.score(item.question, run.answer, run.citations, item.truths)
            judgement["by"] = _opinion(judge, item)
        except (MasError, TimeoutError) as error:
            judgement = {"problem": f"the judge failed: {str(error) or 'it took too long.'}"}
        self.runs[run.key] = dataclasses.replace(run, judgement=judgement)
        self._store.save(self.runs[run.key])

    def _runtime(self, scenario: Scenario) -> Runtime:
        if scenario.name not in self._runtimes:
            runtime = self._runtimes[scenario.name] = self._start(scenario.plan)
            runtime.resources = ScenarioResources(scenario.plan, runtime.warn, self._models)
        return self._runtimes[scenario.name]


def _opinion(judge: Judge, item: Item) -> str:
    """Names all that a judgement rests on, besides the run."""
    return digest([judge.identity, item.truths])[:16]


def _trials(experiment: Experiment) -> Iterator[Trial]:
    for scenario in experiment.scenarios:
        agent = _fingerprint(scenario.plan)
        for item in experiment.items:
            same = digest([scenario.name, agent, item.digest])[:16]
            for number in range(1, experiment.runs + 1):
                key = f"{file_stem(scenario.name)}.{file_stem(item.id)}.{number}.{same}"
                yield Trial(scenario, item, number, key)


def _fingerprint(plan: Plan) -> str:
    """A Plan only names what answers: a variable with the server or the embedded model, or the mock's cache."""
    env = variables_for(plan).env
    endpoints = [agent.endpoint for agent in plan.agents.values()]
    chosen = [expand(each.embedded.model if each.embedded else each.api_base, env) for each in endpoints]
    cache = cache_file(plan)
    if any(each.client == "mock" for each in endpoints) and cache.is_file():
        chosen.append(hashlib.sha256(cache.read_bytes()).hexdigest())
    return digest([plan.digest, chosen, __version__])
