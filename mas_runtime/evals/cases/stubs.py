"""Stands in for tools and people at the executor, so that it covers every kind of tool, in every member of a team."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

from mas_runtime.compiler.cases import Case
from mas_runtime.compiler.nodes import Node
from mas_runtime.core.effects import Effect, Executor, Question, Suspension, decisions_for
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Problem, closest, suggest
from mas_runtime.core.tools import ToolContext, ToolResult, ToolSpec, any_name_matches, normalize_name
from mas_runtime.evals.observed import Observed, tool_names
from mas_runtime.kernel.delegation import team_tools
from mas_runtime.kernel.turn import LoadedPlan
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.tools.calling import run_tool
from mas_runtime.tools.loader import output_limit
from mas_runtime.tools.results import as_text

REMOTE_TOOL, USER_TOOL = "ask_remote", "ask_user"
_NOT_RUN = "Error: this call was not run, since the test has no stub for it. Do not try it again."


class Stubs:
    """A case's stubs, matched to the tools of a loaded Plan."""

    def __init__(self, case: Case, program: LoadedPlan) -> None:
        self._case, self.names, agents = case, tool_names(program), program.plan.agents.values()
        in_kernel = {(agent.name, spec["name"]) for agent in agents for spec in team_tools(agent)}
        self._stubbable = {key: list(names) for key, names in self.names.items() if key not in in_kernel}
        for name in (agent.name for agent in agents if agent.remote):
            self._stubbable[name, REMOTE_TOOL] += [name, f"delegate_to_{name}"]

    def find(self, agent: str, tool: str) -> Node | None:
        """The stub that has the tool's own name, or else the first that matches it."""
        stubs, names = self._case.stubs, self._stubbable.get((agent, tool), [tool])
        matching = [name for name in stubs if any_name_matches(names, [name])]
        matching.sort(key=lambda name: normalize_name(name) != normalize_name(tool))
        return stubs[matching[0]] if matching else None

    def missing(self, seen: Observed) -> Iterator[Problem]:
        """An error for each `write` tool that was called and has no stub."""
        writes = (call for call in seen.calls if call["state"] == "made" and "effect:write" in call["names"])
        for agent, tool in dict.fromkeys((call["agent"], call["tool"]) for call in writes):
            if self.find(agent, tool) is None:
                name, what = (agent, "remote member") if tool == REMOTE_TOOL else (tool, "write tool")
                cause = f"the {what} {name} has no stub, so it was not run"
                yield Problem(self._case.place, cause, f"Add `stubs: {{{name}: RESULT}}` to the case.")

    def warnings(self) -> Iterator[Problem]:
        """A stub that can stand in for nothing, and a misspelt `not_called`, would otherwise go unnoticed."""
        stubbable, every = _all(self._stubbable.values()), _all(self.names.values())
        for name, stub in self._case.stubs.items():
            if not any_name_matches(stubbable, [name]):
                is_teams = any_name_matches(every, [name, f"delegate_to_{name}"])
                remedy = "Local members always run: stub their tools." if is_teams else _like(name, stubbable)
                yield Problem(stub.place, f"the stub '{name}' stands in for no tool", remedy, "warning")
        for entry in self._case.expect["not_called"]:
            if not any_name_matches(every, [entry.text]) and (match := closest(entry.text, every)):
                yield Problem(entry.place, f"there is no tool '{entry.text}'", f"Did you mean '{match}'?", "warning")


class StubbingExecutor:
    """Gives stubs' results and the case's answers, and lets no `write` through to `inner`."""

    def __init__(self, inner: Executor, case: Case, program: LoadedPlan) -> None:
        self._inner, self.now = inner, inner.now
        self._approve, self._program, self._stubs = case.approve, program, Stubs(case, program)

    async def execute(self, effect: Effect) -> Json:
        agent = self._program.plan.agents[effect.agent]
        if effect.kind == "ask":
            return self._answer(cast(Question, effect.request))
        if effect.kind == "tool":
            name = effect.request["name"]
            if (stub := self._stubs.find(agent.name, name)) is not None and not _asks_the_user(agent, effect):
                spec = next(each for each in self._program.toolsets[effect.agent].specs if each["name"] == name)
                # Run as a tool, so that a long stub is cut just as a long result is.
                tool, context = _Stub(spec, _text(stub)), ToolContext(agent.name, "", None, {})
                return dict(await run_tool(tool, effect.request["arguments"], context, output_limit(agent, name)))
            if effect.request["writes"]:
                return {"status": "error", "content": _NOT_RUN}
        return await self._inner.execute(effect)

    def _answer(self, question: Question) -> Json:
        decisions: Sequence[str] = decisions_for(question)
        if "answer" in decisions:
            if (stub := self._stubs.find(question["agent"], question.get("tool", ""))) is not None:
                return {"decision": "answer", "text": _text(stub)}
        elif "approve" in decisions and self._approve is not None:
            return {"decision": "approve" if self._approve else "deny"}
        raise Suspension([question])


class _Stub(NamedTuple):
    spec: ToolSpec
    text: str

    async def call(self, arguments: Json, context: ToolContext) -> ToolResult:
        return {"status": "ok", "content": self.text}


def _asks_the_user(agent: AgentPlan, effect: Effect) -> bool:
    """The bundled `ask_user` runs, so that the model reads its stub in the same words as a person's answer."""
    is_bundled = any(tool.code and tool.code.is_bundled and tool.code.attribute == USER_TOOL for tool in agent.tools)
    return is_bundled and effect.request["name"] == USER_TOOL and not effect.request["writes"]


def _text(stub: Node) -> str:
    """A scalar as it was written. A map or a list becomes JSON, as it does when a Python tool returns one."""
    return stub.text or as_text(stub.plain())


def _all(lists: Iterable[Sequence[str]]) -> list[str]:
    return [name for names in lists for name in names]


def _like(name: str, names: list[str]) -> str:
    return suggest(name, [each for each in names if not each.startswith("effect:")], label="The tools are")
