"""What a session knows. It is a fold over its events, so a live session and one read from its journal are alike."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import cast

from mas_runtime.core.effects import Question
from mas_runtime.core.events import Citation, Event, ToolCallStart, TurnStart
from mas_runtime.core.messages import Json, Message, assistant, tool_result, user
from mas_runtime.kernel import doubt

INTERRUPTED = "This call was interrupted before it gave a result. If it had started, it may have taken effect."
_QUESTION_KEYS = tuple(Question.__annotations__)
RESUMABLE = ("running", "suspended", "interrupted", "failed")


@dataclass(slots=True)
class Usage:
    llm_calls: int = 0
    tool_calls: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    cost_usd: float | None = 0.0
    """None once a call had no known price."""

    @property
    def tokens(self) -> int:
        return self.tokens_in + self.tokens_out

    def add_reply(self, reply: Json) -> None:
        self.tokens_in += reply["tokens"]["in"]
        self.tokens_out += reply["tokens"]["out"]
        known = self.cost_usd is not None and reply["cost_usd"] is not None
        self.cost_usd = self.cost_usd + reply["cost_usd"] if known else None

    def count(self, event: Event) -> None:
        """A model call counts from its start, so one that was killed counts too. One that failed does not."""
        if event["event"] == "llm_call_start":
            self.llm_calls += 1
        elif event["event"] == "llm_call_end" and event["status"] == "ok":
            self.add_reply(event)
        elif event["event"] == "llm_call_end":
            self.llm_calls -= 1
        elif event["event"] == "tool_call_end" and event.get("ran"):
            self.tool_calls += 1

    def as_usage(self) -> Json:
        return {
            "input_tokens": self.tokens_in,
            "output_tokens": self.tokens_out,
            "total_tokens": self.tokens,
            "llm_calls": self.llm_calls,
            "tool_calls": self.tool_calls,
            "cost_usd": None if self.cost_usd is None else round(self.cost_usd, 10),
        }


def result_text(event: Event) -> str:
    """A tool's result as the model reads it, with the numbers under which to cite its sources."""
    sources = "".join(f"\n[{each['n']}] {each['title']} {each['url']}" for each in event.get("sources", ()))
    return f"{event['result']}\n\nSources:{sources}" if sources else str(event["result"])


def _opening_message(start: Event) -> Message:
    parts = start.get("attachments")
    return user([{"type": "text", "text": start["query"]}, *parts] if parts else start["query"])


@dataclass(slots=True)
class TurnLog:
    """The latest turn, finished or not."""

    start: TurnStart
    events: list[Event] = field(default_factory=list)
    status: str = "running"
    answer: str = ""
    pending: dict[str, Question] = field(default_factory=dict)
    """The questions that no one has answered, by id."""
    spending: Usage = field(default_factory=Usage)
    used_tools: list[str] = field(default_factory=list)
    citations: dict[str, Citation] = field(default_factory=dict)
    running: dict[str, ToolCallStart] = field(default_factory=dict)
    """The `tool_call_start` of each call that really started and has not ended, by id."""

    @property
    def running_writes(self) -> list[ToolCallStart]:
        return [start for start in self.running.values() if start["effect"] == "write"]

    def withdrawals(self, by: str, kept: Collection[str] = ()) -> list[Event]:
        """Events that close its open questions. They have no digest, so that no resume takes them for answers."""
        decision = {"event": "governance_decision", "hook": "session", "decision": "withdrawn", "by": by}
        return [
            decision | {key: value for key, value in asked.items() if key in ("id", "agent", "rule", "tool")}
            for asked in self.pending.values()
            if asked["id"] not in kept
        ]

    def observe(self, event: Event) -> None:
        self.events.append(event)
        self.spending.count(event)
        kind = event["event"]
        if kind == "tool_call_start" and "effect" in event:
            self.running[event["id"]] = event
        elif kind == "tool_call_end":
            self.running.pop(event["id"], None)
        if kind == "tool_call_end" and event.get("ran") and event["tool"] not in self.used_tools:
            self.used_tools.append(event["tool"])
        if kind in ("tool_call_end", "review") and not event.get("held"):
            self.citations |= {source["url"]: source for source in event.get("sources", ())}
        elif kind == "turn_end":
            self.status, self.answer = event["status"], event["answer"]
        elif kind == "turn_resume":
            self.status = "running"
        elif kind == "approval_request":
            self.pending[event["id"]] = cast(Question, {key: event[key] for key in _QUESTION_KEYS if key in event})
        elif kind == "governance_decision":
            self.pending.pop(event["id"], None)

    def messages(self) -> list[Message]:
        """The turn as later turns remember it. Every call has its result right behind it, whatever went wrong."""
        messages = [_opening_message(self.start)]
        open_calls: dict[str, int] = {}
        last_reply: Message | None = None
        for event in self._settled():
            if event["event"] == "steer":
                messages.append(user(event["text"]))
            elif event["event"] == "tool_call_end" and event["call_id"] in open_calls:
                messages[open_calls[event["call_id"]]] = tool_result(event["call_id"], result_text(event))
            elif event["event"] == "llm_call_end":
                last_reply = event["message"]
                if calls := event["message"].get("tool_calls"):
                    messages.append(event["message"])
                    open_calls = {call["id"]: len(messages) + at for at, call in enumerate(calls)}
                    messages += [tool_result(call["id"], INTERRUPTED) for call in calls]
        if self.status == "ok" and self.answer:
            # The model's own message has the fields that its provider wants back.
            own = last_reply and not last_reply.get("tool_calls") and last_reply["content"] == self.answer
            messages.append(last_reply if own and last_reply else assistant(self.answer))
        return messages

    def _settled(self) -> list[Event]:
        """The events of the conversation proper. What governance holds back counts only as its review left it."""
        reviews = {event["id"]: event for event in self.events if event["event"] == "review"}
        settled = []
        for event in self.events:
            if event.get("kept") and not event.get("held"):
                settled.append(event)
            elif event.get("kept") and (review := reviews.get(event["id"])) and not review.get("rejected"):
                settled.append(event | {"sources": []} | review | {"event": event["event"]})
        return settled


@dataclass(slots=True)
class SessionState:
    turns: list[list[Message]] = field(default_factory=list)
    """The conversation before the latest turn."""
    latest: TurnLog | None = None
    turn_count: int = 0
    always_approved: set[str] = field(default_factory=set)
    timed_out_writes: set[str] = field(default_factory=set)
    """The fingerprints of the calls that are in doubt, for any cause. `/reset` keeps them."""
    revealed_tools: list[str] = field(default_factory=list)
    """The one that was last found or called comes first."""
    summary: str = ""
    folded: int = 0
    """How many of `turns` the summary stands for."""
    pools: dict[str, dict[str, str]] = field(default_factory=dict)
    member_memories: dict[str, list[Json]] = field(default_factory=dict)

    def observe(self, event: Event) -> None:
        kind = event["event"]
        self._track_doubt(event)
        if kind == "turn_start":
            if self.latest:
                self._close(self.latest)
            if "history" in event:
                self.turns, self.summary, self.folded = _split_turns(event["history"]), "", 0
            self.latest, self.turn_count = TurnLog(event), event["turn"]
        elif kind == "session_reset":
            self.turns, self.latest, self.summary, self.folded = [], None, "", 0
            for known in (self.always_approved, self.revealed_tools, self.pools, self.member_memories):
                known.clear()
        elif self.latest and not kind.startswith("session_"):
            self.latest.observe(event)
            if kind == "governance_decision" and event["decision"] == "always":
                self.always_approved.add(event["grant"])
            elif kind == "tool_call_start" and event["tool"] in self.revealed_tools:
                self._put_first([event["tool"]])  # Not at its end: a replay has calls end in another order.
            elif kind == "tool_call_end":
                if "reveals" in event:
                    self._put_first(event["reveals"])
                if written := event.get("pool"):
                    self.pools.setdefault(written["team"], {})[written["key"]] = written["value"]
            elif kind == "member_memory":
                entries = self.member_memories.get(event["member"], []) + event["entries"]
                self.member_memories[event["member"]] = entries[-sum(event["limits"].values()) :]

    def _track_doubt(self, event: Event) -> None:
        running = self.latest.running if self.latest else {}
        if event["event"] in ("turn_start", "session_reset"):
            self.timed_out_writes.update(map(doubt.fingerprint, running.values()))
        elif event["event"] == "tool_call_end" and (start := running.get(event["id"])):
            if "doubt" in event or not event.get("ran"):
                self.timed_out_writes.add(doubt.fingerprint(start, timed_out=event.get("timed_out", False)))
            elif self.timed_out_writes and event["status"] == "ok":  # A person let it run again, which settles it.
                settled = doubt.repeated(self.timed_out_writes, start["tool"], start["args"], writes=True)
                self.timed_out_writes.difference_update(settled)

    def _put_first(self, tools: list[str]) -> None:
        self.revealed_tools = list(dict.fromkeys([*tools, *self.revealed_tools]))

    def _close(self, turn: TurnLog) -> None:
        self.turns.append(turn.messages())
        # Only now, so that a resumed turn finds what it found the first time.
        for event in turn.events:
            if event["event"] == "summary":
                self.summary, self.folded = event["text"], event["count"]


def _split_turns(messages: list[Message]) -> list[list[Message]]:
    turns: list[list[Message]] = []
    for message in messages:
        if message["role"] == "user" or not turns:
            turns.append([])
        turns[-1].append(message)
    return turns
