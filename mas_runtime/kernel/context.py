"""The API that design patterns are written against. All that a pattern does through it is governed and recorded."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from mas_runtime.core.effects import Suspension
from mas_runtime.core.errors import SetupError, StoppedError
from mas_runtime.core.events import LlmCallEnd, LlmCallStart, PatternNote, PatternState, Steer, StepFields, ToolCallEnd
from mas_runtime.core.marks import Mark, merged
from mas_runtime.core.messages import Json, Message, ToolCall, system, text_of, user
from mas_runtime.core.models import ModelRequest
from mas_runtime.core.problems import suggest
from mas_runtime.core.tools import is_from_mcp
from mas_runtime.kernel import delegation, gate
from mas_runtime.kernel.approval import approve, make_question
from mas_runtime.kernel.policy import Denial
from mas_runtime.kernel.prompt_context import provided_mark, with_context
from mas_runtime.kernel.server_tools import follow_changes
from mas_runtime.kernel.session import result_message, result_text
from mas_runtime.kernel.task import Task, render_prompt
from mas_runtime.kernel.toolset import Call
from mas_runtime.kernel.turn import Scope
from mas_runtime.spec.plan import ModelChoice
from mas_runtime.spec.teams import Peer

MAX_CALLS_AT_ONCE = 64
"""How many of one reply's tool calls run in parallel. Each may take a thread or a connection."""
_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's reply. To go on with the conversation, append `message`, then the results of its `calls`."""

    message: Message
    text: str
    calls: Sequence[ToolCall]
    text_protocol: bool = False
    """The model has no function calling, and wrote Thought/Action text."""
    malformed: str = ""
    """Why that text could not be parsed, in words for the model."""
    reasoning: str = ""
    finish: str = "stop"
    """Why the model stopped. `length` means that the reply was cut off."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """A tool's result, as a model would read it."""

    ok: bool
    text: str
    timed_out: bool = False
    """Also set for a write whose server died before it answered. Such a write may still take effect."""


class Context:
    """A pattern's first argument. Make one call at a time on it; `gather` gives each parallel branch its own.

    Each call gets the next id under this context's path, so the ids are the same however the branches interleave.
    """

    def __init__(self, scope: Scope, task: Task, path: str, *, streams_answer: bool) -> None:
        self._scope, self._task, self._path = scope, task, path
        self._streams_answer = streams_answer
        self._count = 0
        self._iteration = 0
        self._keeps_results = False
        self._latest_messages: list[Message] = []
        self._mark = task.untrusted
        """The mark of all that this branch has read."""
        self._mark_at_reply = self._mark
        """What it was when the model last replied."""

    @property
    def agent(self) -> str:
        """The agent's name."""
        return self._scope.agent.name

    @property
    def tools(self) -> list[Json]:
        """The `name`, `description` and `parameters` of each tool that the model is offered."""
        return [offer["function"] for offer in self._offered_tools()]

    def writes(self, tool: str) -> bool:
        """Whether the tool changes something, so that its calls must keep their order."""
        return self._scope.toolset.parse_call(tool, {}).writes

    def prompt(self, name: str, /, **values: object) -> str:
        """The text of `prompts/NAME.md` with the given `{names}` filled in. Other braces stay as they are."""
        return render_prompt(self._scope.agent, name, **values)

    def conversation(self, task: str | None = None, *, instructions: str = "") -> list[Message]:
        """The system prompt with `instructions` after it, the earlier turns, and the user's message or `task`."""
        parts = (*self._scope.agent.instructions.items(), *self._task.system_parts.items())
        labelled = [f"[{label}] {text}" for label, text in parts]
        prompt = "\n\n".join([*labelled, instructions] if instructions else labelled)
        opening = self._task.message if task is None or task == self._task.text else self._task.message_for(task)
        return [*([system(prompt)] if prompt else []), *self._task.history, opening]

    async def llm(
        self, messages: list[Message], *, tools: bool = False, phase: str = "think", answer: bool = False, **params: Any
    ) -> Reply:
        """Ask the model whose `id` is `phase`, or else the main one. `params` go to the provider.

        With `answer`, the reply may be the turn's answer: it is streamed, and later turns remember its tool calls.
        What the user says to steer the run is appended to `messages`, and so is the reason for a blocked reply.
        """
        models = self._scope.agent.models
        choice = models.get(phase) or models["main"]
        offered = self._offered_tools() if tools else []
        self._latest_messages = messages
        self._keeps_results = is_answer = answer and self._streams_answer
        while True:
            effect_id = self._next_id()
            self._iteration += 1
            self._add_steering(messages, effect_id)
            complete, opening = await with_context(self._scope, self._task, phase, messages)
            if self._scope.turn.keeps_marks:
                # A recorded reply keeps its mark, even if a member's memory has moved on since.
                earlier = self._scope.turn.recorded(LlmCallStart, effect_id)
                self._add_marks(provided_mark(self._scope, phase), earlier.get("untrusted", ()) if earlier else ())
            self._mark_at_reply = self._mark
            request: ModelRequest = {
                "model": choice.name,
                "messages": complete,
                "tools": offered,
                "params": choice.params | params,
                "tool_calling": choice.tool_calling,
            }
            if choice.fallback:
                request["fallback"] = list(choice.fallback)
            end = await gate.call_model(
                self._scope,
                effect_id,
                request,
                self._step(phase, kept=is_answer),
                token_limit=self._token_limit(choice, offered),
                turn_opening=opening,
                streams_answer=is_answer,
                mark=self._mark,
            )
            if not isinstance(end, Denial):
                return _as_reply(end)
            messages.append(user(end.text))

    async def tool(self, name: str, arguments: Json) -> Outcome:
        """Call one tool, under the same rules as a call that the model makes."""
        call, read = self._scope.toolset.parse_call(name, arguments)._replace(untrusted=self._mark), list[str]()
        try:
            end = await self._call_tool(self._next_id(), call, self._step("act"), read)
        finally:
            self._add_marks(read)
        self._hand_off_if_asked(call, end, [])
        return Outcome(end["status"] == "ok", result_text(end), end.get("timed_out", "doubt" in end))

    async def run_calls(self, reply: Reply) -> list[Message]:
        """Run a reply's tool calls in parallel, but its writes one at a time. Results come in the calls' order."""
        toolset = self._scope.toolset
        calls = [toolset.parse_call(each["function"]["name"], each["function"]["arguments"]) for each in reply.calls]
        calls = delegation.with_one_hand_off(self._scope, calls)
        if self._mark:  # All were written before any of their results was read.
            calls = [call._replace(untrusted=self._mark) for call in calls]
        read: list[list[str]] = [[] for _ in calls]
        step_id, step = self._next_id(), self._step("act", kept=self._keeps_results)
        ends: dict[int, ToolCallEnd] = {}

        async def run_in_order(positions: list[int]) -> None:
            error = ""
            for at in positions:
                call = calls[at]._replace(error=error) if error else calls[at]
                ends[at] = await self._call_tool(
                    f"{step_id}.{at + 1}/1", call, step | {"call_id": reply.calls[at]["id"]}, read[at]
                )
                if "doubt" in ends[at]:
                    cause = "timed out" if ends[at].get("timed_out") else "gave no reply"
                    error = f"This call was not run: it had to follow {call.name}, which {cause} and may not be done."

        writes = [at for at, call in enumerate(calls) if call.writes]
        lanes = [[at] for at, call in enumerate(calls) if not call.writes] + ([writes] if writes else [])
        try:
            await _run_branches([run_in_order(lane) for lane in sorted(lanes)], MAX_CALLS_AT_ONCE)
        finally:
            self._add_marks(*read)
        results = [result_message(each["id"], ends[at]) for at, each in enumerate(reply.calls)]
        for at, call in enumerate(calls):
            self._hand_off_if_asked(call, ends[at], [reply.message, *results])
        return results

    async def delegate(self, member: str, task: str | None = None, *, answer: bool = False) -> str:
        """Give `task` to a member of the team, or this agent's own task if there is none. `answer` is as for `llm`."""
        given = self._task.passed_on() if task is None else Task(task)
        peer, streams_answer = self._peer(member), answer and self._streams_answer
        self._scope.draft, given.untrusted = "", self._mark
        try:
            result = await delegation.delegate(self._scope, self._next_id(), peer, given, streams_answer=streams_answer)
        finally:
            self._add_marks(given.untrusted)
        return result["content"]

    async def ask(self, text: str) -> bool:
        """Put a yes-or-no question to the person. With nobody to ask, the turn suspends until somebody answers."""
        question = make_question(self._scope, self._next_id(), "pattern", self._scope.agent.pattern.name, text, {})
        return (await approve(self._scope, question, "pattern"))["decision"] != "deny"

    async def gather(self, *branches: Callable[[Context], Awaitable[_T]], limit: int | None = None) -> list[_T]:
        """Run the branches in parallel, at most `limit` at once, each with a Context of its own."""
        step_id = self._next_id()

        contexts = [self._branch(f"{step_id}.{number}") for number in range(1, len(branches) + 1)]

        async def run(branch: Callable[[Context], Awaitable[_T]], context: Context) -> _T:
            return await branch(context)

        try:
            return await _run_branches(list(map(run, branches, contexts)), limit or len(branches))
        finally:
            self.follow(*contexts)

    def follow(self, *branches: Context) -> None:
        """Say that this branch uses text from those, before `gather` has returned it. `on_untrusted` has to know."""
        self._add_marks(*(each._mark for each in branches))

    def fall_back_on(self, draft: str) -> None:
        """If `max_steps` runs out from now on, answer with `draft` and a warning instead of stopping the turn.

        A later write or delegation discards the draft, since the draft says nothing of what that did.
        """
        if draft.strip():
            self._scope.draft = draft

    def note(self, phase: str, **details: Any) -> None:
        """Write a `pattern_note` event, such as a choice that the pattern made. `details` must be JSON."""
        note = PatternNote(event="pattern_note", details=details, dp_state=self._pattern_state(phase))
        self._scope.emit_once(self._next_id(), note)

    def _branch(self, path: str) -> Context:
        branch = Context(self._scope, self._task, path, streams_answer=False)
        branch._mark, branch._mark_at_reply = self._mark, self._mark_at_reply
        return branch

    def _add_marks(self, *marks: Mark) -> None:
        if any(marks):
            self._mark = merged(self._mark, *marks)

    async def _call_tool(self, effect_id: str, call: Call, step: StepFields, read: list[str]) -> ToolCallEnd:
        """Adds the mark of the result, or of the error that is raised, to `read`."""
        scope, call = self._scope, self._scope.with_source(call)
        end = await gate.call_tool(
            scope, effect_id, call, step, delegation.kernel_tool(scope, self._task, effect_id, call, read)
        )
        if scope.turn.keeps_marks:
            read += end.get("untrusted", ())
        if scope.draft and (call.writes or delegation.peer_called_by(scope, call)):
            scope.draft = ""
        if call.spec and is_from_mcp(call.spec) and not scope.turn.recorded(ToolCallEnd, effect_id):
            await follow_changes(scope, f"{effect_id}.tools")
        return end

    def _hand_off_if_asked(self, call: Call, end: ToolCallEnd, last_exchange: list[Message]) -> None:
        peer = delegation.peer_called_by(self._scope, call)
        if peer and peer.takes_over and end["status"] == "ok":
            task, messages = self._task, self._latest_messages
            opening = task.opening_in(messages)
            since = next((messages[at + 1 :] for at, each in enumerate(messages) if each is opening), [])
            # The task's own text, since the opening message also holds this agent's memories.
            so_far = [*task.turn_so_far, user(task.text), *since, *last_exchange]
            raise delegation.HandOff(peer, call.arguments["task"], so_far)

    def _peer(self, member: str) -> Peer:
        peers = {peer.id: peer for peer in self._scope.agent.peers}
        if member not in peers:
            raise SetupError(f"{self.agent} cannot turn to '{member}'. {suggest(member, peers)}".strip())
        return peers[member]

    def _next_id(self) -> str:
        self._count += 1
        return f"{self._path}/{self._count}"

    def _pattern_state(self, phase: str) -> PatternState:
        return {"pattern": self._scope.agent.pattern.name, "iteration": self._iteration, "phase": phase}

    def _step(self, phase: str, *, kept: bool = False) -> StepFields:
        state = self._pattern_state(phase)
        return {"dp_state": state, "kept": True} if kept else {"dp_state": state}

    def _offered_tools(self) -> list[Json]:
        return self._scope.toolset.offers(self._scope.turn.session.revealed_tools)

    def _token_limit(self, choice: ModelChoice, offered: list[Json]) -> int | None:
        """The tokens left for messages, after the reply's reserve and the tools' schemas."""
        window = self._scope.agent.window
        total = window.token_budget or choice.context_window
        if total is None:
            return None
        reserve = min(max(window.reserve_tokens, choice.params.get("max_tokens", 0)), total // 2)
        return int(total - reserve - (len(json.dumps(offered)) // 3 if offered else 0))

    def _add_steering(self, messages: list[Message], effect_id: str) -> None:
        """Appends what the user has said mid-turn. A recorded call gets only what had been said when it was made."""
        turn = self._scope.turn
        end = turn.recorded(LlmCallEnd, effect_id)
        if end and end["status"] == "ok":
            before = turn.earlier_events[: turn.earlier_events.index(end)] if turn.steering_messages else []
            count = sum(event["event"] == "steer" for event in before)
        else:
            for text in turn.take_steering(effect_id):
                turn.steering_messages.append(user(text))
                self._scope.emit(effect_id, Steer(event="steer", text=text, kept=True))
            count = len(turn.steering_messages)
        messages += [new for new in turn.steering_messages[:count] if not any(new is each for each in messages)]


async def answer_as_team(ctx: Context, member: str) -> str:
    """Has a member answer in its team's place. That is not a delegation, so no `delegation_output` policy applies."""
    from mas_runtime.kernel.run import run_agent  # Agents and their patterns call each other.

    inner = Scope(ctx._scope.turn, ctx._peer(member).key, ctx._next_id(), ctx._scope)
    given = ctx._task.passed_on()
    try:
        return await run_agent(inner, given, streams_answer=ctx._streams_answer)
    finally:
        ctx._add_marks(given.untrusted)


def follow_only(branch: Context, earlier: Sequence[Context]) -> None:
    """Says that a new branch uses only the model's latest reply and those branches' results, as a plan's step does."""
    branch._mark = branch._mark_at_reply
    branch.follow(*earlier)


def mark_of(ctx: Context) -> Mark:
    """The mark of all that was read through this context and its finished branches."""
    return ctx._mark


def _as_reply(end: LlmCallEnd) -> Reply:
    message = end["message"]
    from_text = end.get("text_protocol", False), end.get("malformed", "")
    calls, reasoning = message.get("tool_calls", ()), end.get("reasoning", "")
    return Reply(message, text_of(message), calls, *from_text, reasoning, end.get("finish", "stop"))


async def _run_branches(branches: list[Coroutine[Any, Any, _T]], at_once: int) -> list[_T]:
    """Waits for every branch even if one fails, since cancelling a write that is under way would leave it in doubt."""
    if len(branches) == 1:
        return [await branches[0]]
    slots = asyncio.Semaphore(at_once)

    async def outcome_of(branch: Coroutine[Any, Any, _T]) -> _T | BaseException:
        try:
            async with slots:
                return await branch
        except (Exception, Suspension, delegation.HandOff) as ending:
            return ending
        finally:
            branch.close()  # It never started if the turn was cancelled while it waited for a slot.

    # With `return_exceptions`, a cancellation also waits for every branch, and so for a write that is finishing.
    outcomes = await asyncio.gather(*map(outcome_of, branches), return_exceptions=True)
    if failures := [each for each in outcomes if isinstance(each, Exception)]:
        raise next((each for each in failures if isinstance(each, StoppedError)), failures[0])
    if questions := [question for each in outcomes if isinstance(each, Suspension) for question in each.questions]:
        raise Suspension(questions)
    if others := [each for each in outcomes if isinstance(each, BaseException)]:  # A hand-off, or a cancellation.
        raise others[0]
    return cast(list[_T], outcomes)
