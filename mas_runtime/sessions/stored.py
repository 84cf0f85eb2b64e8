"""A session as it was read from a store: its events, its state, and the Plan of its latest turn."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar

from mas_runtime.compiler.libraries import restore_libraries
from mas_runtime.compiler.patterns import with_new_prompts
from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.core.event_json import trace_view
from mas_runtime.core.events import Event, TurnStart
from mas_runtime.core.messages import Json
from mas_runtime.core.secrets import Secrets
from mas_runtime.kernel.session import SessionState
from mas_runtime.spec.code import BUILT_IN, Code
from mas_runtime.spec.plan import AgentPlan, Plan
from mas_runtime.spec.tool_sources import PythonTool

_T = TypeVar("_T")
_ANY_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": True}


@dataclass(frozen=True)
class StoredSession:
    """A read-only copy of a session."""

    name: str
    header: Json
    sealed: list[Event]
    """The events as stored. Each secret in them is replaced by a placeholder that contains the header's `seal`."""
    location: str
    """Where the session is stored, for messages."""

    def redacted(self) -> list[Event]:
        """The whole events, with `[redacted]` for each secret."""
        return Secrets().restore(self.sealed, self.header.get("seal", ""))

    def events(self) -> list[Event]:
        """The events as a live watcher sees them: with content, but without secrets and journal-only fields."""
        return [trace_view(event, with_content=True) for event in self.redacted()]

    def state(self) -> SessionState:
        """The session's state, rebuilt from its events, with secrets redacted."""
        state = SessionState()
        for event in self.redacted():
            state.observe(event)
        return state

    def overview(self) -> Json:
        """The session's row in `mas-ctl sessions list`."""
        state = self.state()
        turn = state.latest
        return {
            "session": self.name,
            "agent": turn.start["agent"] if turn else "",
            "turns": state.turn_count,
            "status": "unfinished" if turn and turn.status == "running" else turn.status if turn else "empty",
            "updated": self.sealed[-1]["timestamp"] if self.sealed else "",
            "query": turn.start["query"] if turn else "",
        }

    def folder(self) -> str:
        """The working folder of the latest turn, or an empty string."""
        folder = next((start["folder"] for start in self._turn_starts() if "folder" in start), "")
        # The path may contain a secret: a project's name is often its database's password, too.
        return self._with_secrets(folder) if self.header.get("seal", "") in folder else folder

    @property
    def agent(self) -> str:
        """The name of the agent that ran the latest turn, or an empty string."""
        return next((start["agent"] for start in self._turn_starts()), "")

    @property
    def user(self) -> str | None:
        """The user who asked the latest turn's question."""
        return next((start.get("user") for start in self._turn_starts()), None)

    @property
    def plan_digest(self) -> str:
        """The digest of the Plan that the latest turn began with, or an empty string."""
        return next((start.get("plan_digest", "") for start in self._turn_starts()), "")

    def plan(self) -> Plan:
        """The Plan that the latest turn began with. To continue that turn, use `plan_to_resume`."""
        saved = self._with_secrets(self._saved_plan())
        plan = Plan.from_json(saved)
        if unknown := _dropped_key(saved, plan.as_json):  # It may be a limit or a rule, so it must not be ignored.
            raise SetupError(f"a newer mas-ctl began this turn, with a setting '{unknown}'. Upgrade mas-ctl.")
        return plan

    def plan_to_resume(self) -> Plan:
        """The stored Plan, made to run under this release and today's files. It keeps its stored digest."""
        plan = self.plan()
        restore_libraries(plan)
        agents = {key: _made_runnable(agent, plan) for key, agent in plan.agents.items()}
        return replace(plan, agents=agents).with_digest(self.plan_digest)

    def _turn_starts(self) -> list[TurnStart]:
        """The `turn_start` events, newest first."""
        return [event for event in reversed(self.sealed) if event["event"] == "turn_start"]

    def _saved_plan(self) -> Json:
        for start in self._turn_starts():
            if "plan" in start:
                return start["plan"]
        raise SetupError(f"the session '{self.name}' has no turn to resume. Ask a question in it instead.")

    def _with_secrets(self, value: _T) -> _T:
        """Replaces the placeholders in `value` with the secrets that the stored Plan finds in this environment."""
        try:
            sealed = Plan.from_json(self._saved_plan())
        except ValueError:
            remedy = "Ask a new question in the session instead, or remove it."
            raise SetupError(f"{self.location}: the agent that this journal holds is damaged. {remedy}") from None
        return variables_for(sealed).secrets.restore(value, self.header["seal"])


def removed_tool(**arguments: object) -> str:
    """This tool has been removed. Do not call it."""
    raise RunError("this tool has been removed since the turn began, and did not run")


def _made_runnable(agent: AgentPlan, plan: Plan) -> AgentPlan:
    """Adds the prompts that are new in this release, and puts `removed_tool` in place of tools whose file is gone."""
    stand_in = Code("removed_tool", module=BUILT_IN)
    tools = [
        replace(tool, code=stand_in, params={}, description=None, parameters=_ANY_ARGUMENTS)
        if isinstance(tool, PythonTool) and tool.code.file and not plan.path(tool.code.file).exists()
        else tool
        for tool in agent.tools
    ]
    prompts = agent.prompts if agent.is_team else with_new_prompts(agent.pattern, agent.prompts)
    return replace(agent, tools=tuple(tools), prompts=prompts)


def _dropped_key(saved: object, parsed: object) -> str | None:
    """The first key of the saved JSON, at any depth, that did not survive parsing."""
    if isinstance(saved, dict) and isinstance(parsed, dict):
        found = (_dropped_key(value, parsed[key]) if key in parsed else key for key, value in saved.items())
        return next(filter(None, found), None)
    if isinstance(saved, list) and isinstance(parsed, list | tuple):
        return next(filter(None, map(_dropped_key, saved, parsed)), None)
    return None
