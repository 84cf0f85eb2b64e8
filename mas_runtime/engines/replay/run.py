"""Runs today's agent with a recording in place of models, tools and people."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import cast

from mas_runtime.compiler.files import Files, absolute
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.variables import variables_for
from mas_runtime.core import errors
from mas_runtime.core.effects import Effect, Question, Suspension
from mas_runtime.core.errors import ManifestError, MasError, RunError
from mas_runtime.core.events import Event, TurnStart
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Problem
from mas_runtime.core.tools import Tool, ToolContext, ToolSpec, any_name_matches, is_from_mcp
from mas_runtime.engines.engine import state_field
from mas_runtime.engines.replay.difference import Differences
from mas_runtime.engines.replay.recording import (
    SESSION_FIELDS,
    RecordedTurn,
    Recording,
    bundled_prompts,
    comparable,
    read_recording,
)
from mas_runtime.engines.resources import load_patterns
from mas_runtime.kernel.run import run_turn
from mas_runtime.kernel.session import SessionState
from mas_runtime.kernel.toolset import Toolset
from mas_runtime.kernel.turn import LoadedPlan, Turn
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.tool_sources import ServerTools
from mas_runtime.tools.calling import cut_again, run_tool
from mas_runtime.tools.loader import SKILL_TOOLS, ToolLoader, output_limit

_MEMORY_TOOLS = ("memory_search", "memory_get", "memory_store")
# The kernel treats these apart. Any other recorded error is raised as a plain RunError.
_ERRORS_THAT_MATTER = (errors.ContextOverflowError, errors.RequestRefusedError, errors.SetupError, errors.StoppedError)
_SETTLING_ROUNDS = 50
"""Event loop iterations: more than a branch needs to get from one effect to the next, through any depth of teams."""


def assert_replays(recording: str | os.PathLike[str], overlays: Sequence[str | os.PathLike[str]] = ()) -> None:
    """Raises AssertionError with the first difference, unless the agent does today what it did in the recording."""
    __tracebackhide__ = True
    more = Request("", overlays=[overlays] if isinstance(overlays, str | os.PathLike) else overlays)
    if problems := replay_recording(Path(recording), more=more):
        raise AssertionError("\n".join(map(str, problems)))


def replay_recording(
    path: Path, request: Request | None = None, *, more: Request | None = None, files: Files | None = None
) -> list[Problem]:
    """The differences from the recording, if any. `request` replaces the recording's stack, and `more` adds to it."""
    try:
        recording = read_recording(absolute(path))
        stack = request or recording.request
        plan = compile_manifest(extended(stack, more) if more else stack, files).plan
        replay = Replay(recording, plan)
    except ManifestError as error:
        return list(error.problems)
    # On a thread, since the caller may have an event loop running, as an async test does.
    with ThreadPoolExecutor(1) as thread:
        problem = thread.submit(asyncio.run, replay.first_difference()).result()
    return [problem] if problem else []


def _with_recorded_prompts(plan: Plan, recording: Recording) -> Plan:
    """Gives bundled prompts their recorded text, so that rewording them in a release fails nobody's replay."""
    agents = dict(plan.agents)
    for key, agent in plan.agents.items():
        if all(recording.prompts.get(name, text) == text for name, text in agent.prompts.items()):
            continue
        recorded = {name: recording.prompts.get(name, text) for name, text in bundled_prompts(plan, key).items()}
        agents[key] = dataclasses.replace(agent, prompts=agent.prompts | recorded)
    return dataclasses.replace(plan, agents=agents)


def extended(request: Request, more: Request) -> Request:
    """`request`, with the overlays and flags of `more` on top."""
    lists = ("overlays", "infra_refs", "tools", "skills", "plugins", "context")
    changes: Json = {name: [*getattr(request, name), *getattr(more, name)] for name in lists}
    changes |= {name: value for name in ("flavour", "memory", "pattern", "model") if (value := getattr(more, name))}
    return dataclasses.replace(request, **changes)


class _Halt(Suspension):
    """Ends one branch of a replay. As a Suspension, it is not caught by patterns and lets other branches continue."""


class Replay:
    """An `Executor` that compares each effect with the recorded one, and returns the recorded outcome."""

    def __init__(self, recording: Recording, plan: Plan) -> None:
        plan = _with_recorded_prompts(plan, recording)
        self._recording, self._plan = recording, plan
        self.program: LoadedPlan | None = None
        self.events: list[Event] = []
        """The events of all turns so far."""
        self._variables = variables_for(plan)
        self._tools: dict[str, dict[str, Tool]] = {}
        self._state, self._turn = SessionState(), recording.turns[0]
        self._events: list[Event] = []
        self._differences = Differences(plan, recording.tools, self._events, self._variables.secrets)
        self._found: Problem | None = None
        self._was_cut_short = False
        self._waiting: list[int] = []
        self._moves = 0

    async def first_difference(self) -> Problem | None:
        loader = ToolLoader(self._plan, self._variables, lambda _: None)
        try:
            toolsets = {key: self._load_tools(loader, key) for key in self._plan.agents}
            self.program = program = LoadedPlan(self._plan, load_patterns(self._plan), toolsets)
            for turn in self._recording.turns:
                if problem := await self._run(program, turn):
                    redact = self._variables.secrets.redact
                    return problem._replace(cause=redact(problem.cause), remedy=redact(problem.remedy))
        finally:
            await loader.aclose()
        return None

    def now(self) -> float:
        return 0.0

    async def execute(self, effect: Effect) -> Json:
        await self._wait_for_recorded_order(effect.id)
        today = comparable(effect, self._plan)
        today = json.loads(json.dumps(today)) if effect.kind != "llm" else today
        steps = self._turn.steps.get(effect.id)
        step = steps.pop(0) if steps else None
        if step is None and effect.kind == "list_tools":
            return {}
        if step is None and self._turn.status != "interrupted" and not self._was_cut_short:
            self._found = self._found or self._differences.of_new_step(effect, today, self._turn.place)
        elif step:
            self._found = self._found or self._differences.of_step(effect, today, step)
        if self._found or step is None or step.ending.get("cut_short"):
            self._was_cut_short = True
            if step and "outcome" in step.ending and not self._found:
                return dict(step.ending["outcome"])  # A write that finished during the stop. Later turns saw it.
            raise _Halt([cast(Question, {"id": effect.id})])
        agent = self._plan.agents[effect.agent]
        if effect.kind == "tool" and agent.skills and today["name"] in SKILL_TOOLS:
            # These only read out the agent's own files, and a change in those is what a replay is there to find.
            tool, context = self._tools[effect.agent][today["name"]], ToolContext(agent.name, "", None, {})
            return dict(await run_tool(tool, today["arguments"], context, output_limit(agent, today["name"])))
        if failure := step.ending.get("error"):
            kind = getattr(errors, failure["type"], None)
            known = kind in _ERRORS_THAT_MATTER
            raise (cast(type[MasError], kind) if known else RunError)(failure["message"])
        if "outcome" not in step.ending:
            raise Suspension([cast(Question, effect.request)])
        outcome = dict(step.ending["outcome"])
        if effect.kind == "list_tools":
            self._recording.tools[effect.agent] += outcome["tools"]
            entries = [each for each in agent.tools if isinstance(each, ServerTools)]
            chosen = [spec for wanted in entries for spec in _selected(wanted, outcome["tools"])]
            return {"tools": [spec for spec in outcome["tools"] if spec in chosen or not is_from_mcp(spec)]}
        if effect.kind == "tool" and outcome["status"] == "ok" and "uncut" not in effect.request:
            outcome["content"] = cut_again(outcome["content"], output_limit(agent, today["name"]))
        return outcome

    async def _wait_for_recorded_order(self, effect_id: str) -> None:
        """Branches take turns. With a recorded order, the earliest step goes next, once every branch is waiting."""
        await asyncio.sleep(0)
        if not (order := self._turn.order):
            return
        rank = order.index(effect_id) if effect_id in order else len(order)
        self._waiting.append(rank)
        try:
            seen = -1
            while seen != self._moves or rank != min(self._waiting):
                seen = self._moves
                for _ in range(_SETTLING_ROUNDS):
                    await asyncio.sleep(0)
        finally:
            self._waiting.remove(rank)
            self._moves += 1

    async def _run(self, program: LoadedPlan, recorded: RecordedTurn) -> Problem | None:
        self._turn, self._was_cut_short, error = recorded, False, ""
        self._events.clear()
        if earlier := recorded.start.get("earlier"):
            self._state = SessionState()
            values = {state_field(key): value for key, value in earlier.items()}
            for name in values.keys() & SESSION_FIELDS:
                setattr(self._state, name, type(getattr(self._state, name))(values[name]))
        start = {"event": "turn_start", "agent": self._plan.entry, "keeps_marks": self._plan.keeps_marks}
        self._publish(cast(TurnStart, start | recorded.start))
        first_release = self._recording.format == 1
        try:
            await run_turn(
                Turn(
                    program,
                    self._state,
                    self,
                    self._publish,
                    lambda at: recorded.steering.pop(at, []),
                    first_release=first_release,
                )
            )
        except MasError as failure:
            error = f": {failure}"
        log = self._state.latest
        assert log is not None
        if self._found:
            return self._found
        if self._was_cut_short:  # The recorded turn was interrupted there, or ran out of time.
            log.status = recorded.status
        if log.status != recorded.status and log.status != "ok":
            return self._differences.of_ending(recorded.place, recorded.status, log.status + error)
        if left := [step for steps in recorded.steps.values() for step in steps]:
            return self._differences.of_lost_step(left[0])
        answer = self._differences.as_recorded(log.answer, recorded.answer)
        if (log.status, answer) != (recorded.status, recorded.answer):
            return self._differences.of_ending(recorded.place, recorded.answer or recorded.status, answer)
        return None

    def _publish(self, event: Event) -> None:
        self._events.append(event)
        self.events.append(event)
        self._state.observe(event)

    def _load_tools(self, loader: ToolLoader, key: str) -> Toolset:
        """Loads the agent's tools. MCP and memory tools come from the recording, so no server or store opens."""
        agent, recorded = self._plan.agents[key], self._recording.tools[key]
        own = loader.own_tools(key, {})
        self._tools[key] = {tool.spec["name"]: tool for tool in own}
        specs = [tool.spec for tool in own]
        if agent.memory and agent.memory.tools:
            stored = [spec for spec in recorded if spec["name"] in _MEMORY_TOOLS]
            specs += stored or [_unknown("memory-search")]
        for wanted in (each for each in agent.tools if isinstance(each, ServerTools)):
            name = f"mcp:{wanted.server.id}/{wanted.select}"
            served = _selected(wanted, recorded)
            if not served and _selected(wanted, self._listed_later(key)):
                continue
            taken = {spec["name"] for spec in specs}
            found = [spec for spec in served or [_unknown(name.removesuffix("/*"))] if spec["name"] not in taken]
            specs += [cast(ToolSpec, {**spec, "hidden": wanted.options.hidden}) for spec in found]
        specs += [tool.spec for tool in loader.discovery(key, specs)]
        return loader.toolset(key, specs)

    def _listed_later(self, key: str) -> list[ToolSpec]:
        """The tools that the agent's servers listed after a change."""
        steps = (step for turn in self._recording.turns for each in turn.steps.values() for step in each)
        listings = (step.ending.get("outcome") for step in steps if (step.agent, step.kind) == (key, "list_tools"))
        return [spec for listing in listings if listing for spec in listing["tools"]]


def _selected(wanted: ServerTools, specs: list[ToolSpec]) -> list[ToolSpec]:
    found = [spec for spec in specs if any_name_matches(spec["aliases"], [f"mcp:{wanted.server.id}/{wanted.select}"])]
    declared = wanted.server.tools
    return [spec for spec in found if declared is None or any_name_matches(spec["aliases"], declared)]


def _unknown(name: str) -> ToolSpec:
    """Stands for tools that the recording knows nothing of, so that they show up as a difference."""
    return {"name": name, "description": "", "parameters": {}, "effect": "write", "timeout": 1, "aliases": []}
