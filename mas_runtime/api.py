"""The Python API."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import json
import logging
import os
import re
import shlex
import threading
import uuid
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, cast, get_args, overload

from mas_runtime.compiler.dict_manifest import DICT_NAME, dict_as_node
from mas_runtime.compiler.files import Files, absolute
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.stacks import stack_request
from mas_runtime.core.effects import Answer, Decision, Question
from mas_runtime.core.errors import SetupError
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json, checked_history
from mas_runtime.core.problems import Problem
from mas_runtime.core.threads import in_thread
from mas_runtime.core.tools import normalize_name
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.per_loop import RuntimePerLoop
from mas_runtime.runtime.result import Result
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.spec.code import PASSED_FUNCTION
from mas_runtime.spec.plan import Plan

if TYPE_CHECKING:
    from pydantic import BaseModel

    from mas_runtime.memory import AgentMemory, MemoryRecord, SavedMemory
    from mas_runtime.runtime.output_type import OutputType
    from mas_runtime.runtime.team_memory import MemberEntries, SharedValues
    from mas_runtime.sessions.stored import StoredSession

_T = TypeVar("_T")
FilePath = str | os.PathLike[str]
Attachment = FilePath | tuple[str, bytes]
Approve = Callable[[Question], Any]


class Agent:
    """An agent or a team, compiled once. Get one from `Agent.load`, and close it, best with `async with`."""

    def __init__(self, request: Request, approve: Approve | None) -> None:
        self._request, self._approve, self._files = request, approve, Files()
        self._warned: set[Problem] = set()
        self._runtimes = RuntimePerLoop(*self._compile(request))
        self._own_loop: asyncio.AbstractEventLoop | None = None
        self._state_lock = threading.Lock()
        self._running: dict[str, Conversation] = {}

    @classmethod
    def load(
        cls,
        manifest: FilePath | Mapping[str, Any] | None = None,
        overlays: Sequence[FilePath] = (),
        *,
        stack: str | None = None,
        flavour: FilePath | None = None,
        infra_refs: Sequence[FilePath] = (),
        tools: Sequence[Any] = (),
        approve: Approve | None = None,
        context_providers: Sequence[Callable[..., Any] | Mapping[str, Any]] = (),
    ) -> Self:
        """Compile a manifest, given as a path or a dict, or raise ManifestError. Nothing starts before the first run.

        `stack` names a stack of config.yaml, in place of the manifest, overlays, flavour and infra. With neither, the
        working folder's agent.yaml or mas.yaml is loaded.
        `tools` adds names, functions and LangChain tools. `approve`, sync or async, is given each question for a
        person. It returns True, False, a decision, a decision and a reason, or None to suspend the turn. To a question
        from `ask_user` or an MCP server, it returns the answer: text, or a dict for a form.
        `context_providers` adds functions, or entries as in a manifest whose `ref` is a function.
        """
        path = absolute(DICT_NAME if isinstance(manifest, Mapping) else manifest or ".")
        document = dict_as_node(manifest, path) if isinstance(manifest, Mapping) else None
        request = Request(path, _as_list(overlays), flavour, _as_list(infra_refs), document=document)
        if stack is not None:
            if manifest is not None or request.adds_anything:
                raise SetupError(
                    "stack= takes the place of the manifest, overlays, flavour and infra_refs. Drop those."
                )
            request = stack_request(stack)
        return cls(_with_context_providers(_with_tools(request, tools), context_providers), approve)

    def add_tools(self, tools: Sequence[Any]) -> None:
        """Add tools as `load(tools=...)` does, for the turns that start from now on. On an error, nothing changes."""
        with self._state_lock:
            request = _with_tools(self._request, tools)
            self._runtimes.change(*self._compile(request))
            self._request = request

    @property
    def name(self) -> str:
        return self._runtimes.plan.agents[self._runtimes.plan.entry].name

    @property
    def memory(self) -> Memory:
        if self._runtimes.plan.agents[self._runtimes.plan.entry].memory is None:
            raise SetupError(f"{self.name} has no memory. Set spec.memory in its manifest.")
        return Memory(lambda: self._runtimes.current().resources.memory(self._runtimes.plan.entry))

    async def run(
        self,
        query: str,
        session: str | None = None,
        user: str | None = None,
        *,
        history: Sequence[Mapping[str, Any]] | None = None,
        attachments: Sequence[Attachment] | None = None,
        output_type: type[BaseModel] | None = None,
        shared: SharedValues | None = None,
        member_memory: MemberEntries | None = None,
    ) -> Result:
        """Run one turn. With no `session` it has no history. Raises MasError unless it ends or suspends."""
        return await self._turn(query, session, user, history, attachments, output_type, shared, member_memory, None)

    @overload
    def stream(
        self,
        query: str,
        session: str | None = None,
        user: str | None = None,
        *,
        history: Sequence[Mapping[str, Any]] | None = None,
        attachments: Sequence[Attachment] | None = None,
        output_type: type[BaseModel] | None = None,
        shared: SharedValues | None = None,
        member_memory: MemberEntries | None = None,
        with_result: Literal[False] = False,
    ) -> AsyncGenerator[Event]: ...

    @overload
    def stream(
        self,
        query: str,
        session: str | None = None,
        user: str | None = None,
        *,
        history: Sequence[Mapping[str, Any]] | None = None,
        attachments: Sequence[Attachment] | None = None,
        output_type: type[BaseModel] | None = None,
        shared: SharedValues | None = None,
        member_memory: MemberEntries | None = None,
        with_result: bool,
    ) -> AsyncGenerator[Event | Result]: ...

    async def stream(
        self,
        query: str,
        session: str | None = None,
        user: str | None = None,
        *,
        history: Sequence[Mapping[str, Any]] | None = None,
        attachments: Sequence[Attachment] | None = None,
        output_type: type[BaseModel] | None = None,
        shared: SharedValues | None = None,
        member_memory: MemberEntries | None = None,
        with_result: bool = False,
    ) -> AsyncGenerator[Event | Result]:
        """The events of `run` as they happen, and the answer in `text_delta` pieces. Closing it cancels the turn.

        With `with_result`, the `Result` follows the last event.
        """
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        turn = asyncio.create_task(
            self._turn(
                query, session, user, history, attachments, output_type, shared, member_memory, events.put_nowait
            )
        )
        turn.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event.copy()
            result = await turn
            if with_result:
                yield result
        finally:
            turn.cancel()
            await asyncio.gather(turn, return_exceptions=True)

    async def resume(
        self,
        session: str,
        decision: Decision | None = None,
        reason: str = "",
        *,
        answer: str | Mapping[str, Any] | None = None,
        only: str | None = None,
        output_type: type[BaseModel] | None = None,
    ) -> Result:
        """Finish a turn that suspended or was killed, under the manifests that it began with.

        `decision` answers all that is pending, or with `only` the question with that id. `answer` is the reply to a
        question from `ask_user` or an MCP server. The turn keeps the schema that it began with, so `output_type` only
        sets the type of `output`.
        """
        if answer is not None:
            if decision not in (None, "answer"):
                raise SetupError(f"give either a decision or an answer, and not both {decision!r} and answer=.")
            decision, reason = "answer", _answer_text(answer)
        given = None if decision is None else _as_answer((decision, reason), None)
        name, typed = str(session), _as_output_type(output_type)
        async with (
            self._runtimes.for_turn() as current,
            current.for_stored_turn(await self._stored(name, current)) as runtime,
            Conversation(runtime, name, approve=self._ask) as conversation,
        ):
            result = await self._allow_steering(conversation, conversation.resume(given, only))
        return typed.parsed(result) if typed else result

    def steer(self, session: str, text: str) -> None:
        """Add `text` as a user message before the next model call of the turn that is running in `session`."""
        if str(session) not in self._running:
            raise SetupError(f"no turn is running in the session '{session}'. Ask a new question instead.")
        self._running[str(session)].steer(text)

    def run_sync(
        self,
        query: str,
        session: str | None = None,
        user: str | None = None,
        *,
        history: Sequence[Mapping[str, Any]] | None = None,
        attachments: Sequence[Attachment] | None = None,
        output_type: type[BaseModel] | None = None,
        shared: SharedValues | None = None,
        member_memory: MemberEntries | None = None,
    ) -> Result:
        """`run` for scripts, and for notebooks, whose event loop is already running."""
        return self._blocking(
            self._turn(query, session, user, history, attachments, output_type, shared, member_memory, None)
        )

    def resume_sync(
        self,
        session: str,
        decision: Decision | None = None,
        reason: str = "",
        *,
        answer: str | Mapping[str, Any] | None = None,
        only: str | None = None,
        output_type: type[BaseModel] | None = None,
    ) -> Result:
        return self._blocking(self.resume(session, decision, reason, answer=answer, only=only, output_type=output_type))

    async def aclose(self) -> None:
        """Stop tool servers and close connections."""
        with self._state_lock:
            own, self._own_loop = self._own_loop, None
        await self._runtimes.aclose()
        if own:
            own.call_soon_threadsafe(own.stop)

    def close(self) -> None:
        """`aclose` for those who use `run_sync`."""
        if _running_loop() in self._runtimes:
            raise SetupError("this agent has run on the current event loop. Close it with `await agent.aclose()`.")
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, self.aclose()).result()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def _turn(
        self,
        query: str,
        session: str | None,
        user: str | None,
        history: Sequence[Mapping[str, Any]] | None,
        attachments: Sequence[Attachment] | None,
        output_type: type[BaseModel] | None,
        shared: SharedValues | None,
        member_memory: MemberEntries | None,
        watch: Callable[[Event], None] | None,
    ) -> Result:
        if not isinstance(query, str):
            raise SetupError(f"the query must be text, not {type(query).__name__}. Earlier messages go in history=.")
        typed = _as_output_type(output_type)
        parts: list[Json] = []
        if attachments:
            from mas_runtime.documents.attachments import read_attachment

            parts = await in_thread(lambda: [part for each in _as_list(attachments) for part in read_attachment(each)])
        earlier = None if history is None else checked_history(history)
        options: Json = {
            "user": _as_name(user) or None,
            "approve": self._ask,
            "watch": watch,
            "streaming": watch is not None,
        }
        async with (
            self._runtimes.for_turn() as runtime,
            Conversation(typed.applied_to(runtime) if typed else runtime, _as_name(session), **options) as conversation,
        ):
            turn = conversation.run(
                query, attachments=parts, history=earlier, shared=shared, member_memory=member_memory
            )
            result = await self._allow_steering(conversation, turn)
        return typed.parsed(result) if typed else result

    async def _stored(self, name: str, runtime: Runtime) -> StoredSession:
        async with runtime.sessions.lock(name):  # Waits for a turn that this process is running in the session.
            stored = await in_thread(lambda: runtime.store.read(name))
        if stored is None:
            raise SetupError(f"there is no session '{name}' in this workspace. `mas-ctl sessions list` shows them.")
        if stored.agent not in ("", self.name):
            raise SetupError(
                f"the turn in '{name}' belongs to the agent {stored.agent}, not {self.name}. "
                f"Load that agent, or use `mas-ctl resume {shlex.quote(name)}`."
            )
        return stored

    async def _allow_steering(self, conversation: Conversation, turn: Coroutine[Any, Any, Result]) -> Result:
        self._running[conversation.name] = conversation
        try:
            return await turn
        finally:
            del self._running[conversation.name]

    async def _ask(self, question: Question) -> Answer | None:
        approve = self._approve
        if approve is None:
            return None
        try:
            # A plain function runs on a thread, since it may block on input().
            given = (
                approve(question)
                if inspect.iscoroutinefunction(approve)
                else await in_thread(lambda: approve(question))
            )
            given = await given if inspect.isawaitable(given) else given
        except Exception as error:
            raise SetupError(f"the approve callback failed: {type(error).__name__}: {error}") from error
        if question["about"] == "question":
            if given is True or given in ("approve", "always"):  # A callback that approves everything has no answer.
                return None
            if not (given is None or given is False or given == "deny" or isinstance(given, tuple)):
                given = "answer", given
        return None if given is None else _as_answer(given, question)

    def _compile(self, request: Request) -> tuple[Plan, dict[str, Any]]:
        """Compiles from the files as they were first read, so that adding a tool brings in no edit made since."""
        compiled = compile_manifest(request, self._files)
        for warning in compiled.warnings:
            if warning not in self._warned:
                logging.getLogger("mas_runtime").warning("%s", warning)
        self._warned.update(compiled.warnings)
        live = request.live_tools.items()
        return compiled.plan, {
            name if name.startswith(PASSED_FUNCTION) else normalize_name(name): each for name, each in live
        }

    def _blocking(self, work: Coroutine[Any, Any, _T]) -> _T:
        with self._state_lock:
            if self._own_loop is None:
                self._own_loop = asyncio.new_event_loop()
                threading.Thread(target=_run_loop, args=(self._own_loop,), name="mas-agent", daemon=True).start()
            future = asyncio.run_coroutine_threadsafe(work, self._own_loop)
        try:
            return future.result()
        finally:
            future.cancel()


class Memory:
    """An agent's long-term memory."""

    def __init__(self, opened: Callable[[], Coroutine[Any, Any, AgentMemory]]) -> None:
        self._opened = opened

    async def save(
        self,
        content: str,
        *,
        user: str | None = None,
        source: str = "",
        category: str = "",
        metadata: Json | None = None,
    ) -> SavedMemory:
        return await (await self._opened()).save(
            content, user=_as_name(user) or None, source=source, category=category, metadata=metadata
        )

    async def search(
        self,
        query: str,
        *,
        user: str | None = None,
        top_k: int | None = None,
        category: str | Sequence[str] | None = None,
    ) -> list[MemoryRecord]:
        return await (await self._opened()).search(query, user=_as_name(user) or None, top_k=top_k, category=category)


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _as_list(values: Any) -> list[Any]:
    """Accepts a single path or tool in place of a list, rather than iterating over its characters or fields."""
    return [values] if isinstance(values, str | os.PathLike) or callable(values) else list(values or ())


def _as_name(value: object) -> str | None:
    """A session's or user's name as text. Programs often identify them by number or UUID."""
    if not isinstance(value, str | int | uuid.UUID | None):
        raise SetupError(f"a session or user must be text, a number or a UUID, not {type(value).__name__}.")
    return None if value is None else str(value)


def _with_tools(request: Request, tools: Sequence[Any]) -> Request:
    names, live = list(request.tools), dict(request.live_tools)
    for each in _as_list(tools):
        names.append(name := each if isinstance(each, str) else _name_of(each))
        if not isinstance(each, str):
            if name in live:
                raise SetupError(f"two of the tools have the same name, {name}. Rename one.")
            live[name] = each
    return dataclasses.replace(request, tools=names, live_tools=live)


def _with_context_providers(request: Request, providers: Sequence[Any]) -> Request:
    entries, live = [], dict(request.live_tools)
    for number, each in enumerate([providers] if isinstance(providers, Mapping) else _as_list(providers), 1):
        entry = dict(each) if isinstance(each, Mapping) else {"ref": each}
        if callable(function := entry.get("ref")):
            name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
            entry["ref"] = ref = PASSED_FUNCTION + (name if name.isidentifier() else f"context_{number}")
            if live.setdefault(ref, function) != function:
                raise SetupError(f"two of the context providers have the same name, {name}. Rename one.")
        entries.append(entry)
    return dataclasses.replace(request, context_providers=entries, live_tools=live)


def _as_output_type(model: type[BaseModel] | None) -> OutputType | None:
    if model is None:
        return None
    from mas_runtime.runtime.output_type import OutputType

    return OutputType(model)


def _name_of(tool: Any) -> str:
    name = getattr(tool, "name", None) or getattr(getattr(tool, "func", tool), "__name__", type(tool).__name__)
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_ -]{1,64}", name):
        raise SetupError(
            f"{name!r} cannot be a tool's name. Use a function with a name of ASCII letters, digits and _."
        )
    return name.replace(" ", "_")


def _as_answer(given: Any, question: Question | None) -> Answer:
    decision, reason = given if isinstance(given, tuple) and len(given) == 2 else (given, "")
    if isinstance(decision, bool):
        in_doubt = question is not None and question["about"] == "interrupted_write"
        decision = (("deny", "approve"), ("skip", "retry"))[in_doubt][decision]
    if decision not in get_args(Decision):
        raise SetupError(f"{decision!r} is no decision. Give True, False, or one of: {', '.join(get_args(Decision))}.")
    if decision == "answer":
        return {"decision": "answer", "text": _answer_text(reason)}
    return {"decision": cast(Decision, decision), "reason": str(reason)}


def _answer_text(given: object) -> str:
    return json.dumps(dict(given), ensure_ascii=False, default=str) if isinstance(given, Mapping) else str(given)
