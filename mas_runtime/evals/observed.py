"""What an agent did in a conversation, read from its events. Assertions are checked against this."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from mas_runtime.core.display import one_line
from mas_runtime.core.effects import path_order
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import EFFECT_PREFIX
from mas_runtime.kernel.session import Usage
from mas_runtime.kernel.toolset import names_in_rules
from mas_runtime.kernel.turn import LoadedPlan

ToolNames = Mapping[tuple[str, str], Sequence[str]]
"""Every name that a tool goes by, for an agent's name and the tool's own name."""
_CallState = Literal["made", "refused", "waiting"]
_SHOWN_CHARACTERS = 500
_SHOWN_CALLS = 40


class ObservedCall(TypedDict):
    agent: str
    tool: str
    names: list[str]
    args: Json
    state: _CallState
    """`made` if the call passed the gate, and `waiting` if the turn ended before a person approved it."""
    refusal: str


@dataclass(slots=True)
class Observed:
    """The calls of all turns, and how the last one ended."""

    status: str
    answer: str
    cause: str
    """Why there is no answer."""
    calls: list[ObservedCall]
    llm_calls: int
    turns: int = 1
    citations: Sequence[Json] = ()
    verdicts: Json = field(default_factory=dict)
    """The judge's `passed` and `reason`, by rubric."""

    def calls_for_the_judge(self) -> list[Json]:
        return [{"tool": call["tool"], "args": call["args"], "state": call["state"]} for call in self.calls]

    def as_lines(self) -> list[str]:
        """The calls and the ending, for a person who reads a failure."""
        lines = [_shown_call(call) for call in self.calls[:_SHOWN_CALLS]] or ["called no tool"]
        if len(self.calls) > _SHOWN_CALLS:
            lines.append(f"and {len(self.calls) - _SHOWN_CALLS} more calls")
        ending = f"answered {shown(self.answer)}" if self.status == "ok" else f"ended {self.status}: {self.cause}"
        return [*lines, one_line(ending)]


def shown(value: object) -> str:
    """A value as one line of JSON, cut if it is long."""
    return one_line(json.dumps(value, ensure_ascii=False), _SHOWN_CHARACTERS)


def tool_names(program: LoadedPlan) -> ToolNames:
    agents = program.plan.agents
    specs = ((key, spec) for key, toolset in program.toolsets.items() for spec in toolset.specs)
    return {(agents[key].name, spec["name"]): names_in_rules(spec) for key, spec in specs}


def observe(events: Sequence[Event], names: ToolNames) -> Observed:
    """Calls are put in the order in which the agent asked for them, which is the same live and in a replay."""
    turns: list[dict[str, ObservedCall]] = []
    status, answer, cause, usage = "failed", "", "", Usage()
    for event in events:
        usage.count(event)
        if event["event"] == "turn_start":
            status, answer, cause = "interrupted", "", ""
            turns.append({})
        elif event["event"] == "tool_call_start":
            turns[-1][event["id"]] = _call(dict(event), "made" if "effect" in event else "refused", names)
        elif event["event"] == "tool_call_end" and (call := turns[-1][event["id"]])["state"] == "refused":
            call["refusal"] = event.get("result", "")
        elif event["event"] == "turn_end":
            status, answer, cause = event["status"], event["answer"], event.get("error", "")
            for question in event.get("pending", ()):
                cause = f"it waits for a person ({question['rule']})"
                if question["about"] == "tool_call":
                    turns[-1][question["id"].partition("!")[0]] = _call(dict(question), "waiting", names)
    # Without its last part, the key puts a delegation before the calls that its member makes.
    calls = [turn[each] for turn in turns for each in sorted(turn, key=lambda each: path_order(each)[:-1])]
    return Observed(status, answer, cause, calls, usage.llm_calls, len(turns))


def _call(about: Json, state: _CallState, names: ToolNames) -> ObservedCall:
    agent, tool = about["agent"], about["tool"]
    known = names.get((agent, tool)) or [tool, EFFECT_PREFIX + about.get("effect", "")]
    return {"agent": agent, "tool": tool, "names": list(known), "args": about["args"], "state": state, "refusal": ""}


def _shown_call(call: ObservedCall) -> str:
    text = f"{one_line(call['tool'])} {shown(call['args'])}"
    if call["state"] == "refused":
        return f"tried {text}, which did not run: {one_line(call['refusal'], 200)}"
    return f"asked for approval of {text}" if call["state"] == "waiting" else f"called {text}"
