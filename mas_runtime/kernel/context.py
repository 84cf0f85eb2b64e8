"""What a design pattern can do. Everything it does through here is governed, recorded, resumable and replayable."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from mas_runtime.core.effects import Suspension
from mas_runtime.core.errors import SetupError, StoppedError
from mas_runtime.core.messages import Json, Message, ToolCall, system, text_of, tool_result, user
from mas_runtime.core.models import ModelRequest
from mas_runtime.core.problems import suggest
from mas_runtime.kernel import delegation, gate
from mas_runtime.kernel.approval import approve, question
from mas_runtime.kernel.prompt_context import with_provided_context
from mas_runtime.kernel.session import result_text
from mas_runtime.kernel.task import Task, prompt_of
from mas_runtime.kernel.toolset import Call
from mas_runtime.kernel.turn import Scope
from mas_runtime.spec.plan import ModelChoice
from mas_runtime.spec.teams import Peer

MAX_CALLS_AT_ONCE = 64
"""Of one reply. Each may take a thread or a connection."""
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
    """Why that text could not be read, in words for the model."""
    reasoning: str = ""


@dataclass(frozen=True, slots=True)
class Outcome:
    """A tool's result, as a model would read it."""

    ok: bool
    text: str
    timed_out: bool = False
    """Also set for a write whose server died before it answered. Such a write may still take effect."""


class Context:
    """Given to a pattern as its first argument. Make one call at a time on it; `gather` gives each branch its own."""

    def __init__(self, scope: Scope, task: Task, path: str, *, streams_answer: bool) -> None:
        self._scope, self._task, self._path = scope, task, path
        self._speaks = streams_answer
        self._count = 0
        self._iteration = 0
        self._keeps_results = False

    @property
    def agent(self) -> str:
        return self._scope.agent.name

    @property
    def tools(self) -> list[Json]:
        """The `name`, `description` and `parameters` of each tool on offer."""
        return [offer["function"] for offer in self._offers()]

    def writes(self, tool: str) -> bool:
        """Whether the tool changes something, so that its calls must keep their order."""
        return self._scope.turn.program.toolsets[self._scope.key].read_call(tool, {}).writes

    def prompt(self, name: str, /, **values: object) -> str:
        """The text of `prompts/NAME.md` with the given `{names}` filled in. Other braces stay as they are."""
        return prompt_of(self._scope.agent, name, **values)

    def conversation(self, task: str | None = None, *, instructions: str = "") -> list[Message]:
        """The system prompt with `instructions` after it, the earlier turns, and the user's message or `task`."""
        own = [
            f"[{label}] {text}" for label, text in (*self._scope.agent.instructions.items(), *self._task.notes.items())
        ]
        prompt = "\n\n".join([*own, instructions] if instructions else own)
        opening = self._task.message if task is None or task == self._task.text else self._task.worded(task)
        return [*([system(prompt)] if prompt else []), *self._task.history, opening]

    async def llm(
        self, messages: list[Message], *, tools: bool = False, phase: str = "think", answer: bool = False, **params: Any
    ) -> Reply:
        """Ask the model whose `id` is `phase`, or else the main one. `params` go to the provider.

        With `answer`, the reply may be the turn's answer: it is streamed, and later turns remember its tool calls.
        What the user says to steer the run is appended to `messages`.
        """
        models = self._scope.agent.models
        choice = models.get(phase) or models["main"]
        offers = self._offers() if tools else []
        self._keeps_results = streams_answer = answer and self._speaks
        while True:
            effect_id = self._next_id()
            self._iteration += 1
            self._steer(messages, effect_id)
            request = {
                "model": choice.name,
                "messages": await with_provided_context(self._scope, self._task, phase, messages),
                "tools": offers,
                "params": choice.params | params,
                "tool_calling": choice.tool_calling,
                "token_limit": self._token_limit(choice, offers),
            }
            event_fields = self._marks(phase, kept=streams_answer)
            opening = self._task.opening_in(messages)
            ended = await gate.call_model(
                self._scope,
                effect_id,
                cast(ModelRequest, request),
                opening,
                event_fields,
                streams_answer=streams_answer,
            )
            if "rejected" not in ended:
                break
            messages.append(user(ended["rejected"]))
        message = ended["message"]
        extras = {key: ended[key] for key in ("text_protocol", "malformed", "reasoning") if key in ended}
        return Reply(message, text_of(message), message.get("tool_calls", ()), **extras)

    async def tool(self, name: str, arguments: Json) -> Outcome:
        call = self._scope.turn.program.toolsets[self._scope.key].read_call(name, arguments)
        ended = await self._call(self._next_id(), call, self._marks("act"))
        self._hand_off_if_asked(call, ended)
        return Outcome(ended["status"] == "ok", result_text(ended), ended.get("timed_out", "doubt" in ended))

    async def run_calls(self, reply: Reply) -> list[Message]:
        """Run a reply's calls side by side, but its writes one at a time and in order. Results come in call order."""
        toolset = self._scope.turn.program.toolsets[self._scope.key]
        calls = [toolset.read_call(each["function"]["name"], each["function"]["arguments"]) for each in reply.calls]
        step, event_fields = self._next_id(), self._marks("act", kept=self._keeps_results)
        ends: dict[int, Json] = {}

        async def run_in_order(positions: list[int]) -> None:
            fault = ""
            for at in positions:
                call = calls[at]._replace(fault=fault) if fault else calls[at]
                ends[at] = await self._call(
                    f"{step}.{at + 1}/1", call, event_fields | {"call_id": reply.calls[at]["id"]}
                )
                if "doubt" in ends[at]:
                    cause = "timed out" if ends[at].get("timed_out") else "gave no reply"
                    fault = f"This call was not run: it had to follow {call.name}, which {cause} and may not be done."

        writes = [at for at, call in enumerate(calls) if call.writes]
        lanes = [[at] for at, call in enumerate(calls) if not call.writes] + ([writes] if writes else [])
        await _all([run_in_order(lane) for lane in sorted(lanes)], MAX_CALLS_AT_ONCE)
        for at, call in enumerate(calls):
            self._hand_off_if_asked(call, ends[at])
        return [tool_result(each["id"], result_text(ends[at])) for at, each in enumerate(reply.calls)]

    async def delegate(self, member: str, task: str | None = None, *, answer: bool = False) -> str:
        """Give a member of the team `task`, or with none this agent's own. `answer` is as for `llm`."""
        passed = self._task_again() if task is None else Task(task)
        peer, streams_answer = self._peer(member), answer and self._speaks
        self._scope.fallback = ""
        return (await delegation.delegate(self._scope, self._next_id(), peer, passed, streams_answer=streams_answer))[
            "content"
        ]

    async def ask(self, text: str) -> bool:
        """Put a yes-or-no question to the person. With nobody to ask, the turn suspends until somebody answers."""
        asked = question(self._scope, self._next_id(), "pattern", self._scope.agent.pattern.name, text)
        return (await approve(self._scope, asked, "pattern"))["decision"] != "deny"

    async def gather(self, *branches: Callable[[Context], Awaitable[_T]], limit: int | None = None) -> list[_T]:
        """Run the branches side by side, at most `limit` at once, each with a Context of its own."""
        step = self._next_id()

        async def run(number: int, branch: Callable[[Context], Awaitable[_T]]) -> _T:
            return await branch(Context(self._scope, self._task, f"{step}.{number}", streams_answer=False))

        return await _all([run(number, branch) for number, branch in enumerate(branches, 1)], limit or len(branches))

    def fall_back_on(self, draft: str) -> None:
        """Should `max_steps` run out from now on, answer with `draft` and a warning instead of stopping the turn.

        A later write or delegation voids the draft, which says nothing of what was done.
        """
        if draft.strip():
            self._scope.fallback = draft

    def note(self, phase: str, **details: Any) -> None:
        """Write a `pattern_note` event, such as a choice that the pattern made. `details` must be JSON."""
        self._scope.emit_once("pattern_note", self._next_id(), details=details, **self._marks(phase))

    async def _call(self, effect_id: str, call: Call, event_fields: Json) -> Json:
        scope = self._scope
        ended = await gate.call_tool(
            scope, effect_id, call, event_fields, delegation.own_runner(scope, effect_id, call)
        )
        if scope.fallback and (call.writes or delegation.peer_behind(scope, call)):
            scope.fallback = ""
        return ended

    def _hand_off_if_asked(self, call: Call, ended: Json) -> None:
        peer = delegation.peer_behind(self._scope, call)
        if peer and peer.takes_over and ended["status"] == "ok":
            raise delegation.HandOff(peer, call.arguments["task"])

    def _peer(self, member: str) -> Peer:
        peers = {peer.id: peer for peer in self._scope.agent.peers}
        if member not in peers:
            raise SetupError(f"{self.agent} cannot turn to '{member}'. {suggest(member, peers)}".strip())
        return peers[member]

    def _task_again(self) -> Task:
        return Task(self._task.text, self._task.attachments, self._task.from_user, self._task.continues)

    def _next_id(self) -> str:
        self._count += 1
        return f"{self._path}/{self._count}"

    def _marks(self, phase: str, *, kept: bool = False) -> Json:
        state = {"pattern": self._scope.agent.pattern.name, "iteration": self._iteration, "phase": phase}
        return {"dp_state": state, "kept": True} if kept else {"dp_state": state}

    def _offers(self) -> list[Json]:
        turn = self._scope.turn
        return turn.program.toolsets[self._scope.key].offers(turn.session.revealed_tools)

    def _token_limit(self, choice: ModelChoice, offers: list[Json]) -> int | None:
        window = self._scope.agent.window
        total = window.token_budget or choice.context_window
        if total is None:
            return None
        reserve = min(max(window.reserve_tokens, choice.params.get("max_tokens", 0)), total // 2)
        return int(total - reserve - (len(json.dumps(offers)) // 3 if offers else 0))

    def _steer(self, messages: list[Message], effect_id: str) -> None:
        """A call that is already recorded saw only what had been said by then."""
        turn = self._scope.turn
        ended = turn.recorded("llm_call_end", effect_id)
        if ended and ended["status"] == "ok":
            before = turn.earlier_events[: turn.earlier_events.index(ended)] if turn.steered else []
            count = sum(event["event"] == "steer" for event in before)
        else:
            for text in turn.take_steering(effect_id):
                turn.steered.append(user(text))
                self._scope.emit("steer", effect_id, text=text, kept=True)
            count = len(turn.steered)
        messages += [said for said in turn.steered[:count] if not any(said is each for each in messages)]


async def represent(ctx: Context, member: str) -> str:
    """Have a member answer in its team's place. That is no delegation, so nothing reviews its answer as one."""
    from mas_runtime.kernel.run import run_agent  # Agents and their patterns call each other.

    inner = Scope(ctx._scope.turn, ctx._peer(member).key, ctx._next_id(), ctx._scope)
    return await run_agent(inner, ctx._task_again(), streams_answer=ctx._speaks)


async def _all(work: list[Coroutine[Any, Any, _T]], at_once: int) -> list[_T]:
    """Wait for every branch even if one fails: cancelling a write that is under way would leave it in doubt."""
    if len(work) == 1:
        return [await work[0]]
    slots = asyncio.Semaphore(at_once)

    async def settle(branch: Coroutine[Any, Any, _T]) -> _T | BaseException:
        try:
            async with slots:
                return await branch
        except (Exception, Suspension, delegation.HandOff) as ending:
            return ending
        finally:
            branch.close()  # It has never started, if the turn was cancelled while it waited for a slot.

    # With `return_exceptions`, a cancellation also waits for every branch, and so for a write that is finishing.
    outcomes = await asyncio.gather(*map(settle, work), return_exceptions=True)
    failures = [each for each in outcomes if isinstance(each, Exception)]
    if failures:
        raise next((each for each in failures if isinstance(each, StoppedError)), failures[0])
    if waiting := [asked for each in outcomes if isinstance(each, Suspension) for asked in each.questions]:
        raise Suspension(waiting)
    if hand_offs := [each for each in outcomes if isinstance(each, delegation.HandOff)]:
        raise hand_offs[0]
    if others := [each for each in outcomes if isinstance(each, BaseException)]:
        raise others[0]
    return cast(list[_T], outcomes)
