"""Runs cases against the agent's real model, apart from the user's sessions and memories."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from pathlib import Path

from mas_runtime.compiler.cases import Case
from mas_runtime.core.effects import Executor
from mas_runtime.core.errors import MasError, RunError, SetupError
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Problem
from mas_runtime.core.secrets import Secrets
from mas_runtime.engines.replay.recorder import Recorder
from mas_runtime.evals.assertions import rubrics_in
from mas_runtime.evals.cases.outcome import errors_of, notes_for
from mas_runtime.evals.cases.stubs import StubbingExecutor, Stubs
from mas_runtime.evals.cases.suite import Suite
from mas_runtime.evals.isolation import ModelPool, ScenarioResources
from mas_runtime.evals.judge import Judge
from mas_runtime.evals.observed import Observed, observe
from mas_runtime.kernel.session import SessionState, Usage
from mas_runtime.kernel.turn import LoadedPlan
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.session_writer import Sessions
from mas_runtime.sessions.file_store import FileStore
from mas_runtime.spec.plan import Plan


class LiveRunner:
    """Runs one case at a time. Its runtimes own the process, as a command's do."""

    def __init__(self, warn: Callable[[str], None], *, runs: int = 1, records: bool = False) -> None:
        self._warn, self._runs, self._records = warn, runs, records
        self._models: ModelPool = []
        self._current: tuple[Plan, Runtime] | None = None
        self._closing = contextlib.AsyncExitStack()

    async def run(self, suite: Suite, case: Case) -> list[Problem]:
        """The problems of the first run that failed. Only a case that passed every run is recorded.

        Raises SetupError for what no case could get past, such as a missing key.
        """
        runtime = await self._runtime(suite.compiled.plan)
        stubs, failed = Stubs(case, await runtime.resources.program()), []
        for _ in range(self._runs):
            recorder = _CaseRecorder(suite, case, runtime.secrets)
            async with _memories_reset(runtime):
                seen = await _converse(runtime, case, recorder, stubs)
            seen.verdicts = await _verdicts(runtime, suite, case, seen)
            if errors := errors_of(case, seen, stubs):
                failed.append(errors)
        if failed and self._runs > 1:
            failed[0].insert(0, Problem(case.place, f"{len(failed)} of {self._runs} runs failed", "This is the first:"))
        if self._records and not failed:
            recorder.save(notes_for(case, suite.test.spec["judge_model"].text, seen.verdicts))
        return suite.labelled(case, [*stubs.warnings(), *(failed[0] if failed else ())])

    async def aclose(self) -> None:
        try:
            await self._closing.aclose()
        finally:
            for _, model in self._models:
                await model.aclose()

    async def _runtime(self, plan: Plan) -> Runtime:
        """Tests of one agent share a runtime. It is closed before the next opens, so few tool servers run at once."""
        if self._current is None or self._current[0] != plan:
            await self._closing.aclose()
            isolated = _isolated(plan)
            runtime = Runtime(isolated, resources=ScenarioResources(isolated, self._warn, self._models))
            # A turn that suspends is stored even with the journal off.
            runtime.sessions = Sessions(FileStore(Path(self._closing.enter_context(tempfile.TemporaryDirectory()))))
            self._closing.push_async_callback(runtime.aclose)
            runtime.own_the_process()
            self._current = plan, runtime
        return self._current[1]


def _isolated(plan: Plan) -> Plan:
    """The Plan as a test runs it: here, with in-process memories, and with no telemetry but the event log."""
    agents = {
        key: replace(agent, memory=replace(agent.memory, type="semantic", path="", url="", collection=""))
        for key, agent in plan.agents.items()
        if agent.memory
    }
    telemetry = replace(plan.telemetry, journal=False, otlp=False)
    return replace(plan, agents=plan.agents | agents, engine="local", telemetry=telemetry, listeners=())


@contextlib.asynccontextmanager
async def _memories_reset(runtime: Runtime) -> AsyncIterator[None]:
    """After a run, leaves only the seeds in the memories, so that no case depends on the one before."""
    yield
    for memory in runtime.resources.memories.values():
        await memory.forget(await memory.records(None))
        await memory.load_seeds()


async def _converse(runtime: Runtime, case: Case, recorder: Recorder, stubs: Stubs) -> Observed:
    events: list[Event] = []
    async with Conversation(runtime, user=case.user, watch=events.append, recorder=recorder) as conversation:
        for query in case.say:
            try:
                await conversation.run(query)
            except SetupError:
                raise
            except MasError:
                pass  # The turn's last event says how it ended, which the case may expect.
            seen = observe(events, stubs.names)
            if seen.status != "ok" or any(stubs.missing(seen)):
                break
    return seen


async def _verdicts(runtime: Runtime, suite: Suite, case: Case, seen: Observed) -> Json:
    verdicts: Json = {}
    if (rubrics := rubrics_in(case.expect)) and seen.status == case.expect.get("status", "ok"):
        judge = Judge(runtime.plan, runtime.resources, suite.test.spec["judge_model"].text)
        for rubric in rubrics:
            try:
                verdicts[rubric] = await judge.grade(rubric, case.say, seen.calls_for_the_judge(), seen.answer, Usage())
            except RunError as error:
                verdicts[rubric] = {"problem": f"judging it failed: {str(error).removesuffix('.')}"}
    return verdicts


class _CaseRecorder(Recorder):
    """Puts the stubs between the kernel and the real executor. It writes nothing until `save` is called."""

    def __init__(self, suite: Suite, case: Case, secrets: Secrets) -> None:
        super().__init__(suite.recording(case), suite.request, suite.compiled, secrets, saves_each_turn=False)
        self._case = case

    @contextlib.contextmanager
    def turn(self, executor: Executor, program: LoadedPlan, state: SessionState) -> Iterator[Executor]:
        with super().turn(StubbingExecutor(executor, self._case, program), program, state) as recording:
            yield recording
