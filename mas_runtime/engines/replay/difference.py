"""Says how today's step differs from the recorded one, and which line of which file is behind that."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from mas_runtime.core.effects import Effect
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json, Message, text_of
from mas_runtime.core.problems import Place, Problem
from mas_runtime.core.secrets import MIN_SECRET_LENGTH, REDACTED, Secrets
from mas_runtime.core.tools import ToolSpec
from mas_runtime.engines.replay.recording import Step
from mas_runtime.kernel.long_results import READ_RESULT
from mas_runtime.spec.file_tools import FileTools, ShellTool
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.sql_tools import SqlTools
from mas_runtime.spec.tool_sources import PythonTool

RECORD_IF_MEANT = "If the change is meant, record it again."
_SHOWN = 200
_BEFORE_THE_CHANGE = 60


class Differences:
    """Describes differences. Each `of_` method gives a Problem.

    Its place is in today's files, and its remedy points into the recording.
    """

    def __init__(
        self, plan: Plan, recorded_tools: dict[str, list[ToolSpec]], events: Sequence[Event], secrets: Secrets
    ) -> None:
        self._plan, self._recorded_tools, self._events, self._secrets = plan, recorded_tools, events, secrets

    def as_recorded(self, now: Any, then: Any) -> Any:
        """`now`, with the recorded text wherever only a secret differs: each machine has secrets of its own."""
        if now == then:
            return now
        if isinstance(now, dict) and isinstance(then, dict):
            return {key: self.as_recorded(each, then.get(key)) for key, each in now.items()}
        if isinstance(now, list) and isinstance(then, list):
            return [*map(self.as_recorded, now, then), *self._secrets.redact(now[len(then) :])]
        if isinstance(now, str) and isinstance(then, str):
            shape = rf"\S{{{MIN_SECRET_LENGTH},}}?".join(map(re.escape, then.split(REDACTED)))
            if self._secrets.redact(now) == self._secrets.redact(then) or (
                REDACTED in then and re.fullmatch(shape, now)
            ):
                return then
        return self._secrets.redact(now)

    def of_step(self, effect: Effect, today: Json, step: Step) -> Problem | None:
        key, today = effect.agent, self.as_recorded(today, step.request)
        if (key, effect.kind) != (step.agent, step.kind):
            now, then = _describe(key, effect.kind, today), _describe(step.agent, step.kind, step.request)
            return _problem(self._plan.origin(key, "pattern"), "the agent takes another step", step.place, then, now)
        if effect.kind == "llm":
            return self._of_model_call(effect, today, step)
        if today == step.request:
            return None
        part = {"recall": ("memory",), "ask": ("governance",), "tool": ("pattern",)}.get(effect.kind, ())
        cause = (
            "the memory's seeds differ"
            if effect.kind == "recall"
            else f"{_describe(key, effect.kind, today)}, but not as it did"
        )
        return _problem(self._plan.origin(key, *part), cause, step.place, step.request, today)

    def of_new_step(self, effect: Effect, today: Json, turn: Place) -> Problem:
        cause = f"{_describe(effect.agent, effect.kind, today)}, which it did not do in the recording"
        return _problem(self._step_origin(effect.agent, effect.kind, today), cause, turn)

    def of_lost_step(self, step: Step) -> Problem:
        place = self._last_rule_origin() if step.kind != "ask" else None
        cause = f"in the recording {_describe(step.agent, step.kind, step.request)}, and now it does not"
        return _problem(place or self._step_origin(step.agent, step.kind, step.request), cause, step.place)

    def of_ending(self, turn: Place, recorded: str, today: str) -> Problem:
        place = self._last_rule_origin() or self._plan.origin(self._plan.entry, "pattern")
        return _problem(place, "the turn ends differently", turn, recorded, today)

    def _step_origin(self, key: str, kind: str, request: Json) -> Place:
        if kind == "ask":
            return self._rule_origin(request["rule"])
        parts = {"provide": ("provider", request.get("provider", "")), "recall": ("memory",), "remember": ("memory",)}
        return self._plan.origin(key, *parts.get(kind, ("pattern",)))

    def _of_model_call(self, effect: Effect, today: Json, step: Step) -> Problem | None:
        key, recorded = effect.agent, step.request
        models = self._plan.agents[key].models
        model_id = next((name for name, each in reversed(models.items()) if each.name == today["model"]), "main")
        settings = [(name, recorded[name], today[name]) for name in ("model", "tool_calling")]
        names = sorted({*recorded["params"], *today["params"]})
        settings += [(name, recorded["params"].get(name), today["params"].get(name)) for name in names]
        for name, then, now in settings:
            if then != now:
                place = self._plan.origins.get(f"{key}/model/{model_id}/{name}") or self._plan.origin(
                    key, "model", model_id
                )
                return _problem(place, f"the model's setting '{name}' differs", step.place, then or None, now or None)
        return self._of_tools(effect, step) or self._of_messages(key, today["messages"], step)

    def _of_tools(self, effect: Effect, step: Step) -> Problem | None:
        known = {spec["name"]: spec for spec in (READ_RESULT, *self._recorded_tools[step.agent])}
        offered = {offer["function"]["name"]: offer["function"] for offer in effect.request["tools"]}
        for name, function in offered.items():
            place = self._plan.origin(effect.agent, "tool", name)
            if name not in step.request["tools"] or name not in known:
                return _problem(place, f"the model is offered the tool '{name}', which it was not", step.place)
            for part, then in (("description", known[name]["description"]), ("parameters", known[name]["parameters"])):
                if part == "description" and self._is_worded_by_us(effect.agent, name):
                    continue
                if then != (now := self.as_recorded(function[part], then)):
                    place = self._definition(effect.agent, name) or place
                    return _problem(place, f"the {part} of the tool '{name}' changed", step.place, then, now)
        if lost := [name for name in step.request["tools"] if name not in offered]:
            place = self._plan.origins.get(f"{effect.agent}/removed/tools/{lost[0]}") or self._plan.origin(
                effect.agent, "tools"
            )
            return _problem(place, f"the model is no longer offered the tool '{lost[0]}'", step.place)
        return None

    def _is_worded_by_us(self, key: str, name: str) -> bool:
        """Whether this is a bundled tool with its own description, which a release may reword."""
        if name in ("sql", "sql_schema") and any(isinstance(each, SqlTools) for each in self._plan.agents[key].tools):
            return True
        tools = [tool for tool in self._plan.agents[key].tools if isinstance(tool, PythonTool) and tool.name == name]
        ours = [tool for tool in self._plan.agents[key].tools if isinstance(tool, FileTools | ShellTool)]
        is_ours = any(each.names[0] == name for tool in ours for each in tool.list_tools())
        return is_ours or any(tool.code.file.startswith("@") and tool.description is None for tool in tools)

    def _definition(self, key: str, name: str) -> Place | None:
        for tool in self._plan.agents[key].tools:
            if isinstance(tool, PythonTool) and tool.name == name and tool.code.file and tool.description is None:
                path = self._plan.path(tool.code.file)
                source = path.read_text("utf-8", "replace")
                found = re.search(rf"\b(def|class) {re.escape(tool.code.attribute)}\b", source)
                return Place(str(path), source.count("\n", 0, found.start()) + 1 if found else 1, 1)
        return self._plan.origins.get(f"{key}/tool-file/{name}")

    def _of_messages(self, key: str, today: list[Message], step: Step) -> Problem | None:
        recorded: list[Message] = step.request["messages"]
        if today == recorded:
            return None
        then, now = (text_of(each[0]) if each and each[0]["role"] == "system" else "" for each in (recorded, today))
        if then != now:
            return _problem(
                self._system_prompt_origin(key, then, now), "the system prompt differs", step.place, then, now
            )
        if len(today) != len(recorded):
            counts = (f"{len(each)} messages" for each in (recorded, today))
            place = self._last_rule_origin() or self._plan.origin(key, "window")
            return _problem(place, "the model sees more or less of the conversation", step.place, *counts)
        old, new = next(pair for pair in zip(recorded, today, strict=True) if pair[0] != pair[1])
        if new["role"] == "tool":
            skills = [skill.name for skill in self._plan.agents[key].skills if skill.body[:80] in text_of(new)]
            behind = (
                self._plan.origin(key, "instructions", f"skill:{skills[0]}") if skills else self._last_rule_origin()
            )
            cause = "a tool's result differs"
        else:
            behind, cause = self._changed_prompt(key, text_of(old), text_of(new)), f"a {new['role']} message differs"
        shown = (text_of(old), text_of(new)) if text_of(old) != text_of(new) else (old, new)
        return _problem(behind or self._plan.origin(key, "pattern"), cause, step.place, *shown)

    def _system_prompt_origin(self, key: str, then: str, now: str) -> Place:
        agent, changed_at, end = self._plan.agents[key], _first_change(then, now), 0
        for label, text in agent.instructions.items():
            end += len(f"[{label}] {text}\n\n")
            whole = re.search(re.escape(f"[{label}] {text}") + r"(\n\n|\Z)", then)
            if not whole and changed_at < end:
                return self._plan.origin(key, "instructions", label)
        for label in re.findall(r"^\[([^\]\n]+)\] ", then, re.M):
            if label not in agent.instructions and (
                place := self._plan.origins.get(f"{key}/removed/instructions/{label}")
            ):
                return place
        if "[output] " in now and then.partition("[output] ")[2] != now.partition("[output] ")[2]:
            return self._plan.origin(key, "output_schema")
        for skill in agent.skills:
            if f"- {skill.name}: {skill.description}" not in then:
                return self._plan.origin(key, "instructions", f"skill:{skill.name}")
        return self._changed_prompt(key, then, now) or self._plan.origin(key, "instructions")

    def _changed_prompt(self, key: str, then: str, now: str) -> Place | None:
        for name, template in self._plan.agents[key].prompts.items():
            pieces = re.split(r"\{\w+\}", template)
            if all(piece in now for piece in pieces) and not all(piece in then for piece in pieces):
                return self._plan.origin(key, "prompt", name)
        return None

    def _last_rule_origin(self) -> Place | None:
        rulings = [each for each in self._events if each["event"] == "governance_decision" and each["by"] != "person"]
        rules = [each["rule"] for each in rulings if each["decision"] not in ("log", "approve")]
        return self._rule_origin(rules[-1]) if rules else None

    def _rule_origin(self, rule: str) -> Place:
        parts = (f"policy/{rule}", rule.replace(".", "/"), f"pattern/{rule}", f"governance/{rule}", "governance")
        keys = (f"{key}/{part}" for part in parts for key in self._plan.agents)
        return next((self._plan.origins[key] for key in keys if key in self._plan.origins), self._plan.origin())


def _describe(key: str, kind: str, request: Json) -> str:
    actions = {
        "llm": "calls the model",
        "tool": f"calls the tool '{request.get('name')}'",
        "ask": f"asks a person about {request.get('tool') or request.get('about')} ({request.get('rule')})",
        "list_tools": "gets other tools from its MCP servers",
        "recall": "searches its memory",
        "remember": "writes to its memory",
        "provide": f"calls the context provider '{request.get('provider')}'",
    }
    return f"{key.rpartition('/')[2]} {actions[kind]}"


def _problem(place: Place, cause: str, recorded_at: Place, *then_and_now: Any) -> Problem:
    remedy = f"See {recorded_at.short}. {RECORD_IF_MEANT}"
    if then_and_now:
        then, now = (each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in then_and_now)
        start = max(0, _first_change(then, now) - _BEFORE_THE_CHANGE)
        remedy += f"\n  recorded: {_excerpt(then, start)}\n  now:      {_excerpt(now, start)}"
    return Problem(place, cause, remedy)


def _excerpt(text: str, start: int) -> str:
    return "…" * bool(start) + text[start : start + _SHOWN].replace("\n", "\\n") + "…" * (len(text) > start + _SHOWN)


def _first_change(then: str, now: str) -> int:
    pairs = enumerate(zip(then, now, strict=False))
    return next((at for at, (old, new) in pairs if old != new), min(len(then), len(now)))
