"""The state that the agents of one turn share, and that of each agent at work in it."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from mas_runtime.core.effects import Effect, EffectKind, Executor
from mas_runtime.core.errors import StoppedError
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json, Message
from mas_runtime.kernel.session import SessionState, TurnLog, Usage
from mas_runtime.spec.plan import AgentPlan, Plan
from mas_runtime.spec.rules import Required

if TYPE_CHECKING:
    from mas_runtime.kernel.toolset import Toolset

PatternFunction = Callable[..., Awaitable[str]]


@dataclass(frozen=True, slots=True)
class LoadedPlan:
    """A Plan with its patterns imported and its tools described. One serves any number of turns at once."""

    plan: Plan
    patterns: Mapping[str, PatternFunction]
    toolsets: Mapping[str, Toolset]


class Turn:
    """The latest turn of `session`. Whatever that turn has already recorded is not done again.

    `publish` must store the event and then show it to `session`. `take_steering` gives what the user has said
    since it was last called, and is told the id of the model call that will hear it.
    """

    def __init__(
        self,
        program: LoadedPlan,
        session: SessionState,
        executor: Executor,
        publish: Callable[[Event], None],
        take_steering: Callable[[str], list[str]],
    ) -> None:
        assert session.latest is not None
        self.program, self.session, self.executor, self.publish = program, session, executor, publish
        self.log: TurnLog = session.latest
        self.take_steering = take_steering
        self.earlier_events = list(self.log.events)
        self._recorded = {(event["event"], event["id"]): event for event in self.earlier_events if "id" in event}
        self.starts = Counter(event["id"] for event in self.earlier_events if event.get("effect") == "write")
        self.steered: list[Message] = [
            {"role": "user", "content": event["text"]} for event in self.earlier_events if event["event"] == "steer"
        ]
        self.source_numbers: dict[str, int] = {
            source["url"]: source["n"] for event in self.earlier_events for source in event.get("sources", ())
        }
        resumes = [event for event in self.earlier_events if event["event"] == "turn_resume"]
        self.required: dict[str, Required] = resumes[-1].get("require", {}) if resumes else {}
        """By the agent's key. Empty for a new turn, whose manifests the compiler has just checked."""
        self.model_call_ended = asyncio.Event()
        self.cost_per_token: dict[str, float] = {}
        """By model, the highest that this run has seen."""
        self.longest_reply = 0
        self.one_question_at_a_time = asyncio.Lock()
        self.halt: StoppedError | None = None
        self.timers: list[asyncio.Timeout] = []
        self.waited = 0.0
        """Seconds that people have taken to answer, in this run of the turn."""
        self.waiting_since: float | None = None

    def working_clock(self) -> float:
        """It stands still while a person decides."""
        return (self.executor.now() if self.waiting_since is None else self.waiting_since) - self.waited

    def recorded(self, kind: str, effect_id: str) -> Event | None:
        return self._recorded.get((kind, effect_id))


@dataclass(slots=True)
class Scope:
    """One agent at work on one task. It is bound by its own rules and by those of all who delegated to it."""

    turn: Turn
    key: str
    path: str
    parent: Scope | None = None
    agent: AgentPlan = field(init=False)
    spending: Usage = field(default_factory=Usage)
    in_flight: list[Usage] = field(default_factory=list)
    """What each model call that is under way is expected to spend, if a budget limits that."""
    steps: int = 0
    extra_steps: int = 0
    """Model calls of the runtime's own, such as for a summary, which `max_steps` does not count."""
    fallback: str = ""
    """The answer, should `max_steps` run out."""
    started: float = 0.0
    working_since: float = 0.0
    """On the turn's working clock, and set back by the work done before a resume."""
    quiet: bool = False
    """Its answer may yet be refused or asked for again, so none of it is streamed."""
    provided: dict[int, str] = field(default_factory=dict)
    providing: asyncio.Lock = field(default_factory=asyncio.Lock)
    token_limit: int | None = None
    """Learnt from a provider that refused a longer request."""
    failure_streaks: Counter[str] = field(default_factory=Counter)
    settled: set[str] = field(default_factory=set)
    """What this scope's rules have decided for the rest of the turn."""

    def __post_init__(self) -> None:
        self.agent = self.turn.program.plan.agents[self.key]
        self.quiet = self.agent.output_schema is not None or bool(self.parent and self.parent.quiet)
        self.started, self.working_since = self.turn.executor.now(), self.turn.working_clock()
        self.working_since -= _seconds_recorded(self.turn.earlier_events, self.path)
        # Counted up front: a branch that is live again must see what a slower branch spent before the crash.
        for event in self.turn.earlier_events:
            if event.get("id", "").startswith(self.path + "/"):
                self.spending.count(event)
                if event.get("settles_for") == self.path:
                    self.settled.add(event["settles"])

    @property
    def chain(self) -> list[Scope]:
        """This scope, then each that delegated to it. Stored, it would be a cycle that keeps a whole turn alive."""
        return [self, *self.parent.chain] if self.parent else [self]

    def emit(self, kind: str, effect_id: str, **fields: Any) -> Event:
        event = {"event": kind, "agent": self.agent.name, "id": effect_id, **fields}
        self.turn.publish(event)
        return event

    def emit_once(self, kind: str, effect_id: str, **fields: Any) -> Event:
        return self.turn.recorded(kind, effect_id) or self.emit(kind, effect_id, **fields)

    async def execute(self, kind: EffectKind, effect_id: str, request: Mapping[str, Any]) -> Json:
        return await self.turn.executor.execute(Effect(effect_id, kind, self.key, dict(request)))

    def seconds_worked(self) -> float:
        return self.turn.working_clock() - self.working_since

    def milliseconds_since(self, start: float) -> int:
        return round((self.turn.executor.now() - start) * 1000)

    def stop(self, effect_id: str, rule: str, reason: str, hook: str = "budget", *, called: str = "") -> StoppedError:
        """Record the decision, and make branches that are under way stop at their next effect."""
        self.emit("governance_decision", effect_id + "!stop", hook=hook, rule=rule, decision="stop", by="rule")
        self.turn.halt = self.turn.halt or StoppedError(f"{self.agent.name} was stopped by {called or rule}: {reason}")
        return self.turn.halt


def _seconds_recorded(events: list[Event], path: str) -> float:
    """The time between the events at or under `path`, less that of waiting for a resume, a worker or a person."""
    total, open_questions = 0.0, set[str]()
    before: float | None = None
    for event in (each for each in events if "timestamp" in each):
        kind, effect_id = event["event"], event.get("id", "")
        now = datetime.fromisoformat(event["timestamp"]).timestamp()
        if kind == "turn_resume":
            before = None
        elif kind == "governance_decision" and effect_id in open_questions:  # Anyone's question stops every clock.
            open_questions.remove(effect_id)
            before = before and now
        elif f"{effect_id}/".startswith(f"{path}/"):
            # A call that ends while a question is open was at work beside it.
            if not open_questions or kind.endswith("call_end"):
                total += event.get("duration_ms", 0) / 1000 if before is None else max(now - before, 0.0)
            before = now
        if kind == "approval_request":
            open_questions.add(effect_id)
    return total
