"""A session's state, rebuilt from its events. A live session and one read from its journal therefore cannot differ."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import cast

from mas_runtime.core.effects import Question
from mas_runtime.core.events import (
    Citation,
    Event,
    GovernanceDecision,
    LlmCallEnd,
    Review,
    Steer,
    ToolCallEnd,
    ToolCallPause,
    ToolCallStart,
    TurnEnd,
    TurnStart,
)
from mas_runtime.core.marks import merged
from mas_runtime.core.messages import Json, Message, TurnContext, assistant, text_of, tool_result, user
from mas_runtime.core.models import ModelReply
from mas_runtime.core.tools import UserReply, source_key
from mas_runtime.kernel import doubt, long_results
from mas_runtime.kernel.layouts import layout_of
from mas_runtime.kernel.long_results import LongResult
from mas_runtime.kernel.requests import RequestLog

INTERRUPTED = "This call was interrupted before it gave a result. If it had started, it may have taken effect."
REFUSED = "This result is left out, since the model's provider refused a request that held it. The call was made."
RESUMABLE = ("running", "suspended", "interrupted", "failed")


@dataclass(slots=True)
class Usage:
    """The calls, tokens and money that a turn, or one agent in it, has used."""

    llm_calls: int = 0
    tool_calls: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    tokens_cached: int = 0
    """The part of `tokens_in` that the provider read from its cache."""
    cost_usd: float | None = 0.0
    """None once a call had no known price."""

    @property
    def tokens(self) -> int:
        return self.tokens_in + self.tokens_out

    def add_reply(self, reply: ModelReply | LlmCallEnd) -> None:
        self.tokens_in += reply["tokens"]["in"]
        self.tokens_out += reply["tokens"]["out"]
        self.tokens_cached += reply["tokens"].get("cached", 0)
        cost = reply["cost_usd"]
        self.cost_usd = None if self.cost_usd is None or cost is None else self.cost_usd + cost

    def count(self, event: Event) -> None:
        """A model call counts from its start, so one that was killed counts too. One that failed does not."""
        if event["event"] == "llm_call_start":
            self.llm_calls += 1
        elif event["event"] == "llm_call_end":
            if event["status"] == "ok":
                self.add_reply(event)
            else:
                self.llm_calls -= 1
        elif event["event"] == "tool_call_end" and event.get("ran"):
            self.tool_calls += 1

    def as_usage(self) -> Json:
        """The `usage` of a result and of the `turn_end` event."""
        return {
            "input_tokens": self.tokens_in,
            "cached_input_tokens": self.tokens_cached,
            "output_tokens": self.tokens_out,
            "total_tokens": self.tokens,
            "llm_calls": self.llm_calls,
            "tool_calls": self.tool_calls,
            "cost_usd": None if self.cost_usd is None else round(self.cost_usd, 10),
        }


def result_text(end: ToolCallEnd) -> str:
    """A tool's result as the model reads it, with the numbers under which to cite its sources."""
    sources = "".join(f"\n[{each['n']}] {each['title']} {each['url']}" for each in end.get("sources", ()))
    return f"{end['result']}\n\nSources:{sources}" if sources else str(end["result"])


def result_message(call_id: str, end: ToolCallEnd) -> Message:
    return tool_result(call_id, result_text(end), end.get("images", ()) if end["status"] != "denied" else ())


def reviewed_result(end: ToolCallEnd, review: Review) -> ToolCallEnd:
    """The end of a tool call, with what its review let through in place of what the tool returned."""
    status = review.get("status", end["status"])
    reviewed = end | {"result": review["result"], "sources": review.get("sources", []), "status": status}
    return reviewed | {"untrusted": review.get("untrusted", [])} if "untrusted" in end else reviewed


def attachments_mark(start: TurnStart) -> list[str]:
    return [f"an attachment (turn{start['turn']})"] if start.get("attachments") else []


def unchecked_mark(start: TurnStart, events: Iterable[Event]) -> list[str]:
    """The mark of a turn that kept no marks. It fails closed: whatever the turn read counts as untrusted."""
    read = any(
        event.get("ran") or event.get("memories") or (event["event"] == "context_provided" and event["text"])
        for event in events
    )
    return [f"what turn{start['turn']} read without on_untrusted"] if read else attachments_mark(start)


@dataclass(slots=True)
class TurnLog:
    """The events of a session's latest turn, finished or not, and what they add up to."""

    start: TurnStart
    events: list[Event] = field(default_factory=list)
    status: str = "running"
    answer: str = ""
    partial_answer: str = ""
    """What the user had seen of the answer when the turn was interrupted."""
    refused: bool = False
    """The turn failed because the provider refused what its last request held."""
    pending: dict[str, Question] = field(default_factory=dict)
    """The questions that nobody has answered, by id."""
    spending: Usage = field(default_factory=Usage)
    used_tools: list[str] = field(default_factory=list)
    citations: dict[str, Citation] = field(default_factory=dict)
    running: dict[str, ToolCallStart] = field(default_factory=dict)
    """The tool calls that really started and have not ended, by id."""
    paused: dict[str, ToolCallPause] = field(default_factory=dict)
    """Those of them that wait for the user's answer. They are continued, so they are not in doubt."""
    replies: dict[str, list[UserReply]] = field(default_factory=dict)
    """What the user has answered during each call."""

    @property
    def running_writes(self) -> list[ToolCallStart]:
        return [start for start in self.running.values() if start["effect"] == "write"]

    @property
    def end(self) -> TurnEnd | None:
        """The turn's last `turn_end`, unless it has been resumed since."""
        for event in reversed(self.events):
            if event["event"] in ("turn_end", "turn_resume"):
                return event if event["event"] == "turn_end" else None
        return None

    @property
    def was_cancelled(self) -> bool:
        return "cancelled" in (self.end or ())

    def withdrawals(self, by: str, kept: Collection[str] = ()) -> list[GovernanceDecision]:
        """Events that close the open questions. They have no digest, so that no resume takes them for answers."""
        events = []
        for question in (each for each in self.pending.values() if each["id"] not in kept):
            event = GovernanceDecision(
                event="governance_decision", hook="session", rule=question["rule"], decision="withdrawn", by=by
            )
            event |= {"id": question["id"], "agent": question["agent"]}
            events.append(event | {"tool": question["tool"]} if "tool" in question else event)
        return events

    def observe(self, event: Event) -> None:
        self.events.append(event)
        self.spending.count(event)
        match event["event"]:
            case "tool_call_start" if "effect" in event:
                self.running[event["id"]] = event
            case "tool_call_pause":
                self.paused[event["id"]] = event
            case "tool_call_resume":
                self.paused.pop(event["id"], None)
                self.replies.setdefault(event["id"], []).extend(event["replies"])
            case "warning" if event.get("lost"):  # The run that Temporal lost may have continued them.
                self.paused.clear()
            case "tool_call_end":
                self.running.pop(event["id"], None)
                self.paused.pop(event["id"], None)
                if event.get("ran") and event["tool"] not in self.used_tools:
                    self.used_tools.append(event["tool"])
                if not event.get("held"):
                    self.citations |= {source_key(source): source for source in event.get("sources", ())}
            case "review":
                self.citations |= {source_key(source): source for source in event.get("sources", ())}
            case "turn_end":
                self.status, self.answer = event["status"], event["answer"]
                self.refused = event.get("refused", False)
                self.partial_answer = event.get("partial_answer", "")
            case "turn_resume":
                self.status, self.refused = "running", False
            case "approval_request":
                fields = {key: value for key, value in event.items() if key in Question.__annotations__}
                self.pending[event["id"]] = cast(Question, fields)
            case "governance_decision":
                self.pending.pop(event["id"], None)

    def messages(self) -> list[Message]:
        """The turn as later turns see it. Each tool call is followed by a result, as providers demand."""
        attachments = self.start.get("attachments")
        messages = [
            user([{"type": "text", "text": self.start["query"]}, *attachments] if attachments else self.start["query"])
        ]
        result_slots: dict[str, int] = {}
        last_reply: Message | None = None
        for event in self._conversation_events():
            if event["event"] == "steer":
                messages.append(user(event["text"]))
            elif event["event"] == "tool_call_end":
                if event["call_id"] in result_slots:
                    messages[result_slots[event["call_id"]]] = result_message(event["call_id"], event)
            else:
                last_reply = event["message"]
                if calls := last_reply.get("tool_calls"):
                    messages.append(last_reply)
                    result_slots = {call["id"]: len(messages) + at for at, call in enumerate(calls)}
                    messages += [tool_result(call["id"], INTERRUPTED) for call in calls]
        if self.status == "ok" and self.answer:
            # Prefer the model's own message, since it has the fields that its provider wants back.
            is_the_answer = last_reply and not last_reply.get("tool_calls") and last_reply["content"] == self.answer
            messages.append(last_reply if is_the_answer and last_reply else assistant(self.answer))
        elif self.status == "interrupted" and self.partial_answer:
            messages.append(assistant(self.partial_answer))
        return messages

    def mark(self) -> list[str]:
        """The mark of all that the turn has read. Sources go by id, since branches end in another order in a replay."""
        marked = sorted((each for each in self.events if "untrusted" in each), key=lambda each: each["id"])
        marks = (cast(list[str], each.get("untrusted")) for each in marked if not each.get("held"))
        return merged(attachments_mark(self.start), *marks)

    def for_later_turns(self) -> list[Message]:
        """As `messages`, with the context that each agent had, and without whatever the provider refused."""
        messages = self.messages()
        if layout_of(self.start).context_stays_in_turn and (context := self._context_by_agent()):
            messages[0]["context"] = context
        if not self.refused:
            return messages
        # The provider took all that came before the model's last reply, so the cause lies after it.
        accepted = max((at + 1 for at, each in enumerate(messages) if each["role"] == "assistant"), default=0)
        results = (each for each in messages[accepted:] if each["role"] == "tool")
        return [*messages[:accepted], *(tool_result(each["tool_call_id"], REFUSED) for each in results)]

    def _context_by_agent(self) -> dict[str, TurnContext]:
        found: dict[str, TurnContext] = {}
        for event in self.events:
            if event["event"] == "memory_recall" and event["agent"] not in found:  # Later ones were for subtasks.
                found[event["agent"]] = {"memories": event["memories"], "provided": {}}
            elif event["event"] == "context_provided" and event["text"]:
                context = found.setdefault(event["agent"], {"memories": [], "provided": {}})
                context["provided"][event["provider"]] = event["text"]
        return {agent: context for agent, context in found.items() if context["memories"] or context["provided"]}

    def _conversation_events(self) -> Iterator[Steer | LlmCallEnd | ToolCallEnd]:
        """The events marked `kept`. One that governance held back counts only as its review left it."""
        reviews = {event["id"]: event for event in self.events if event["event"] == "review"}
        for event in self.events:
            if event["event"] not in ("steer", "llm_call_end", "tool_call_end") or not event.get("kept"):
                continue
            if event["event"] == "steer" or not event.get("held"):
                yield event
            elif event["event"] == "tool_call_end" and event["id"] in reviews:
                yield reviewed_result(event, reviews[event["id"]])
            elif event["event"] == "llm_call_end" and "message" in reviews.get(event["id"], ()):
                yield event | {"message": reviews[event["id"]]["message"]}


@dataclass(slots=True)
class SessionState:
    """All that later turns need to know of a session. Recordings and Temporal store these fields by name."""

    turns: list[list[Message]] = field(default_factory=list)
    """The conversation before the latest turn."""
    caller_instructions: str = ""
    """The system messages of the history that a caller passed in. No window drops them."""
    latest: TurnLog | None = None
    requests: RequestLog = field(default_factory=RequestLog, compare=False)
    """Left out of recordings and snapshots. Without it, the next request is stored whole."""
    turn_count: int = 0
    always_approved: set[str] = field(default_factory=set)
    writes_in_doubt: set[str] = field(default_factory=set)
    """The `doubt.Fingerprint` of each call that is in doubt, for any cause. `/reset` keeps them."""
    revealed_tools: list[str] = field(default_factory=list)
    """The hidden tools that `discover_tools` found, most recently found or called first."""
    long_results: list[LongResult] = field(default_factory=list)
    """The results that were cut, oldest first."""
    summary: str = ""
    folded: int = 0
    """How many of `turns` the summary stands for."""
    pools: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each team's shared values."""
    member_memories: dict[str, list[Json]] = field(default_factory=dict)
    untrusted: list[str] = field(default_factory=list)
    """The mark of `turns` and `summary`. It outlasts the context window, since later answers may repeat the text."""
    pool_marks: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """The mark of each value in `pools`, if it has one."""
    unchecked: list[str] = field(default_factory=list)
    """Set once a turn that kept no marks has read anything. It counts for all pools and members' memories."""

    def observe(self, event: Event) -> None:
        self.requests.observe(event)
        if event["event"] == "turn_start":
            self._close_turn()
            if "history" in event:
                self._replace_history(event)
            for team, values in event.get("pools", {}).items():
                for key, value in values.items():
                    self._share({"team": team, "key": key, "value": value})
            self.writes_in_doubt.update(event.get("forked_writes", ()))
            self.member_memories |= event.get("member_memories", {})
            self.latest, self.turn_count = TurnLog(event), event["turn"]
        elif event["event"] == "session_reset":
            self._close_turn()
            self.turns, self.latest, self.summary, self.folded = [], None, "", 0
            self.caller_instructions, self.long_results = "", []
            for collection in (self.always_approved, self.revealed_tools, self.pools, self.member_memories):
                collection.clear()
            self.untrusted, self.pool_marks, self.unchecked = [], {}, []
        elif self.latest and not event["event"].startswith("session_"):
            self._observe_in_turn(event, self.latest)
            self.latest.observe(event)

    def _replace_history(self, start: TurnStart) -> None:
        history = start["history"]
        # A caller's messages have no marks, so all but the words of the user and the caller count as untrusted.
        foreign = any(each["role"] in ("assistant", "tool") or _has_attachment(each) for each in history)
        self.untrusted = [f"the history that the caller passed in (turn{start['turn']})"] if foreign else []
        if layout_of(start).context_stays_in_turn:
            self.caller_instructions = "\n\n".join(text_of(each) for each in history if each["role"] == "system")
            history = [each for each in history if each["role"] != "system"]
        self.turns, self.summary, self.folded = _split_turns(history), "", 0

    def _observe_in_turn(self, event: Event, turn: TurnLog) -> None:
        match event["event"]:
            case "governance_decision" if event["decision"] == "always":
                self.always_approved.add(event["grant"])
            case "tool_call_start" if event["tool"] in self.revealed_tools:
                self._put_first([event["tool"]])  # Not at the call's end: in a replay, calls end in another order.
            case "tool_call_end":
                if start := turn.running.get(event["id"]):
                    self._track_doubt(start, event)
                    if "uncut" in event and not event.get("held"):
                        long_results.keep(self.long_results, start, event)
                if "reveals" in event:
                    self._put_first(event["reveals"])
                if written := event.get("pool"):
                    self._share(written)
            case "review" if "result" in event and event.get("status") != "denied":
                self._keep_reviewed(event["id"], turn)
            case "member_memory":
                entries = self.member_memories.get(event["member"], []) + event["entries"]
                self.member_memories[event["member"]] = entries[-sum(event["limits"].values()) :]

    def _keep_reviewed(self, effect_id: str, turn: TurnLog) -> None:
        """A result that governance held back can be read only once its review has let it through."""
        earlier = (each for each in reversed(turn.events) if each.get("id") == effect_id)
        end = next((each for each in earlier if each["event"] == "tool_call_end"), None)
        if end and "uncut" in end:
            start = next(each for each in earlier if each["event"] == "tool_call_start")
            long_results.keep(self.long_results, start, end)

    def _share(self, written: Json) -> None:
        team, key = written["team"], written["key"]
        self.pools.setdefault(team, {})[key] = written["value"]
        if mark := written.get("untrusted"):
            self.pool_marks.setdefault(team, {})[key] = mark
        else:
            self.pool_marks.get(team, {}).pop(key, None)

    def _track_doubt(self, start: ToolCallStart, end: ToolCallEnd) -> None:
        """A call that started and ends without `ran` was interrupted, and then skipped or refused on resume."""
        if "doubt" in end or not end.get("ran"):
            self.writes_in_doubt.add(str(doubt.Fingerprint.of(start, timed_out=end.get("timed_out", False))))
        elif self.writes_in_doubt and end["status"] == "ok":
            self.writes_in_doubt.difference_update(doubt.settled_by(self.writes_in_doubt, start))

    def _put_first(self, tools: list[str]) -> None:
        self.revealed_tools = list(dict.fromkeys([*tools, *self.revealed_tools]))

    def _close_turn(self) -> None:
        if (turn := self.latest) is None:
            return
        if messages := turn.for_later_turns():
            self.turns.append(messages)
        if turn.start.get("keeps_marks"):
            self.untrusted = merged(self.untrusted, turn.mark())
        elif mark := unchecked_mark(turn.start, turn.events):
            self.untrusted, self.unchecked = merged(self.untrusted, mark), mark
        query = turn.start["query"]
        self.writes_in_doubt.update(str(doubt.Fingerprint.of(start, query=query)) for start in turn.running.values())
        # The summary is taken over only now, so that a resumed turn sees what it saw the first time.
        for event in turn.events:
            if event["event"] == "summary":
                self.summary, self.folded = event["text"], event["count"]


def _has_attachment(message: Message) -> bool:
    return isinstance(message["content"], list) and any("text" not in part for part in message["content"])


def _split_turns(messages: list[Message]) -> list[list[Message]]:
    turns: list[list[Message]] = []
    for message in messages:
        if message["role"] == "user" or not turns:
            turns.append([])
        turns[-1].append(message)
    return turns
