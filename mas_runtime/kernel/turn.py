"""The state of one run of a turn: what its agents share (`Turn`), and what each has for itself (`Scope`)."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar, cast, get_args

from mas_runtime.core.effects import Effect, EffectKind, Executor
from mas_runtime.core.errors import StoppedError
from mas_runtime.core.events import Event, GovernanceDecision
from mas_runtime.core.messages import Json, Message, user
from mas_runtime.core.tools import source_key
from mas_runtime.kernel import long_results
from mas_runtime.kernel.layouts import FIRST_LAYOUT, layout_of
from mas_runtime.kernel.session import SessionState, TurnLog, Usage
from mas_runtime.kernel.toolset import Call, Toolset
from mas_runtime.spec.plan import AgentPlan, Plan
from mas_runtime.spec.rules import Required
from mas_runtime.spec.trust import Trust

PatternFunction = Callable[..., Awaitable[str]]
_E = TypeVar("_E", bound=Event)
EVENT_NAMES = {each: get_args(each.__annotations__["event"])[0] for each in get_args(Event)}


@dataclass(frozen=True, slots=True)
class LoadedPlan:
    """A Plan with its patterns imported and its tools described, by agent key. It serves many turns at once."""

    plan: Plan
    patterns: Mapping[str, PatternFunction]
    toolsets: Mapping[str, Toolset]


class Turn:
    """One run of the session's latest turn. On resume, whatever earlier runs recorded is not done again.

    `publish` must store an event and then pass it to `session.observe`. `take_steering` returns what the user has
    said since it was last called; its argument is the id of the model call that will see that. `first_release` is
    for replaying that release's recordings: "always" then goes by a tool's name, and budgets hold no call back.
    """

    def __init__(
        self,
        program: LoadedPlan,
        session: SessionState,
        executor: Executor,
        publish: Callable[[Event], None],
        take_steering: Callable[[str], list[str]],
        *,
        first_release: bool = False,
    ) -> None:
        assert session.latest is not None
        self.plan, self.patterns, self.toolsets = program.plan, program.patterns, program.toolsets
        self.session, self.executor, self.publish = session, executor, publish
        self.take_steering, self.first_release = take_steering, first_release
        self.log: TurnLog = session.latest
        self.layout = layout_of(self.log.start)
        self.earlier_events = list(self.log.events)
        """The events of this turn's earlier runs."""
        self._recorded: dict[tuple[str, str], Event] = {}
        self.starts: Counter[str] = Counter()
        """How often each write has been started, by effect id."""
        self.steering_messages: list[Message] = []
        self.source_numbers: dict[str, int] = {}
        """The citation number of each source, by `source_key`."""
        self.required: dict[str, Required] = {}
        """Today's `require`, by agent key. Empty for a new turn, whose manifests the compiler has just checked."""
        for event in self.earlier_events:
            self._restore(event)
        self.keeps_marks = self.plan.keeps_marks or any(each.get("guard_untrusted") for each in self.required.values())
        self.trust: dict[tuple[str, ...], Trust] = {}
        """A cache, by the agent's key and the tool's names."""
        self.halt: StoppedError | None = None
        """Set once a limit or a policy has ended the turn. Parallel branches raise it at their next effect."""
        self.question_lock = asyncio.Lock()
        self.model_call_ended = asyncio.Event()
        self.cost_per_token: dict[str, float] = {}
        """By model, the highest that this run has seen."""
        self.longest_reply = 0
        self.timers: list[asyncio.Timeout] = []
        """The `max_seconds` limits that are running."""
        self.seconds_waited = 0.0
        """How long people have taken to answer, in this run."""
        self.waiting_since: float | None = None

    def working_clock(self) -> float:
        """A clock, in seconds, that stands still while a person decides."""
        return (self.executor.now() if self.waiting_since is None else self.waiting_since) - self.seconds_waited

    def recorded(self, event_type: type[_E], effect_id: str) -> _E | None:
        """The event of this type and id from an earlier run of the turn, if there is one."""
        return cast("_E | None", self._recorded.get((EVENT_NAMES[event_type], effect_id)))

    def recorded_as(self, event: _E, effect_id: str) -> _E | None:
        """As `recorded`, with the type taken from an event."""
        return cast("_E | None", self._recorded.get((event["event"], effect_id)))

    def _restore(self, event: Event) -> None:
        if "id" in event:
            self._recorded[event["event"], event["id"]] = event
        match event["event"]:
            case "tool_call_start" if event.get("effect") == "write":
                self.starts[event["id"]] += 1
            case "tool_call_end":
                self.source_numbers |= {source_key(source): source["n"] for source in event.get("sources", ())}
            case "steer":
                self.steering_messages.append(user(event["text"]))
            case "turn_resume":
                self.required = event.get("require", {})


@dataclass(slots=True)
class Scope:
    """One agent at work on one task. Its own rules bind it, and so do those of every agent that delegated to it."""

    turn: Turn
    key: str
    """The agent's key in the Plan."""
    path: str
    """The prefix of the ids of its effects."""
    parent: Scope | None = None
    agent: AgentPlan = field(init=False)
    usage: Usage = field(default_factory=Usage)
    """Includes what its delegates use."""
    in_flight: list[Usage] = field(default_factory=list)
    """What each model call that is under way is expected to use, if a budget limits that."""
    steps: int = 0
    extra_steps: int = 0
    """The runtime's own model calls, such as for a summary, which `max_steps` does not count."""
    draft: str = ""
    """The answer to give if `max_steps` runs out."""
    started: float = 0.0
    working_since: float = 0.0
    """A time on the turn's working clock, set back by the work done before a resume."""
    quiet: bool = False
    """Its answer may yet be refused or asked for again, so none of it is streamed."""
    provided_text: dict[int, str] = field(default_factory=dict)
    """The text of each context provider that has been called, by its number."""
    provider_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    token_limit: int | None = None
    """Learnt from a provider that refused a longer request."""
    changed_toolset: Toolset | None = None
    """The agent's tools, if its MCP servers have changed them."""
    failure_streaks: Counter[str] = field(default_factory=Counter)
    settled: set[str] = field(default_factory=set)
    """What this scope's rules have decided for the rest of the turn, such as `blacklist/deploy`."""

    def __post_init__(self) -> None:
        self.agent = self.turn.plan.agents[self.key]
        self.quiet = self.agent.output_schema is not None or bool(self.parent and self.parent.quiet)
        self.started, self.working_since = self.turn.executor.now(), self.turn.working_clock()
        self.working_since -= _seconds_recorded(self.turn.earlier_events, self.path)
        # Counted up front, so that a branch which is running again sees what a slower one used before the crash.
        for event in self.turn.earlier_events:
            if event.get("id", "").startswith(self.path + "/"):
                self.usage.count(event)
                if event["event"] == "governance_decision" and event.get("settles_for") == self.path:
                    self.settled.add(event["settles"])

    @property
    def chain(self) -> list[Scope]:
        """This scope, then each that delegated to it. Not cached: that would be a reference cycle."""
        return [self, *self.parent.chain] if self.parent else [self]

    @property
    def toolset(self) -> Toolset:
        toolset = self.changed_toolset or self.turn.toolsets[self.key]
        if self.turn.layout is FIRST_LAYOUT:
            return toolset.in_first_release
        has_long_result = any(each["agent"] == self.agent.name for each in self.turn.session.long_results)
        return toolset.with_read_result if has_long_result else toolset

    def with_source(self, call: Call) -> Call:
        """A call of `read_result`, with the call whose result it reads. Any other call is unchanged."""
        if not (result := self.result_read_by(call)):
            return call
        return call._replace(source=self.toolset.parse_call(result["tool"], {})._replace(arguments=result["args"]))

    def result_options(self, call: Call) -> Json:
        """What an executor has to know, besides the call itself, to give the result that this turn expects."""
        if call.spec is long_results.READ_RESULT:
            return {"uncut": result["text"] if (result := self.result_read_by(call)) else None}
        return {} if self.turn.layout.keeps_whole_results else {"start_only": True}

    def result_read_by(self, call: Call) -> long_results.LongResult | None:
        if call.spec is not long_results.READ_RESULT:
            return None
        return long_results.find(self.turn.session.long_results, self.agent.name, call.arguments.get("id"))

    def emit(self, effect_id: str, event: _E) -> _E:
        """Publishes the event under this agent's name and this id, and returns what was published."""
        complete = cast(_E, {"event": event["event"], "agent": self.agent.name, "id": effect_id} | dict(event))
        self.turn.publish(complete)
        return complete

    def emit_once(self, effect_id: str, event: _E) -> _E:
        """As `emit`, unless an earlier run of the turn has published it."""
        return self.turn.recorded_as(event, effect_id) or self.emit(effect_id, event)

    async def execute(self, kind: EffectKind, effect_id: str, request: Mapping[str, Any]) -> Json:
        return await self.turn.executor.execute(Effect(effect_id, kind, self.key, dict(request)))

    def seconds_worked(self) -> float:
        return self.turn.working_clock() - self.working_since

    def milliseconds_since(self, start: float) -> int:
        return round((self.turn.executor.now() - start) * 1000)

    def stop(self, effect_id: str, rule: str, reason: str, hook: str = "budget", *, label: str = "") -> StoppedError:
        """Records that a rule ends the turn, and returns the error to raise. `label` names the rule in its message."""
        decision = GovernanceDecision(event="governance_decision", hook=hook, rule=rule, decision="stop", by="rule")
        self.emit(effect_id + "!stop", decision)
        self.turn.halt = self.turn.halt or StoppedError(f"{self.agent.name} was stopped by {label or rule}: {reason}")
        return self.turn.halt


def _seconds_recorded(events: list[Event], path: str) -> float:
    """How long the scope at `path` worked in earlier runs. Waits for a resume, a worker or a person do not count."""
    total, open_questions = 0.0, set[str]()
    before: float | None = None
    for event in (each for each in events if "timestamp" in each):
        kind, effect_id = event["event"], event.get("id", "")
        now = datetime.fromisoformat(event["timestamp"]).timestamp()
        if kind == "turn_resume":
            before = None
        elif kind == "governance_decision" and effect_id in open_questions:  # Any agent's question stops every clock.
            open_questions.remove(effect_id)
            before = before and now
        elif f"{effect_id}/".startswith(f"{path}/"):
            # A call that ends while a question is open was running in parallel, so its time counts.
            if not open_questions or kind.endswith("call_end"):
                total += cast(int, event.get("duration_ms", 0)) / 1000 if before is None else max(now - before, 0.0)
            before = now
        if kind == "approval_request":
            open_questions.add(effect_id)
    return total
