"""Tasks given to one remote agent, each followed to its end or cancelled."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import uuid
from collections.abc import AsyncGenerator, Iterable
from typing import cast

from a2a.client import A2AClientError, Client
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
)
from google.protobuf.json_format import MessageToDict

from mas_runtime.core.tools import ToolResult
from mas_runtime.tools.a2a.discovery import Origin, may_have_arrived

_CANCEL_S = 5.0
_FIRST_POLL_S, _SLOWEST_POLL_S = 0.05, 1.0
_POLL_RETRIES = 3
_FAILED = {
    TaskState.TASK_STATE_FAILED: "failed the task",
    TaskState.TASK_STATE_REJECTED: "rejected the task",
    TaskState.TASK_STATE_CANCELED: "cancelled the task",
}
_WAITING = {
    TaskState.TASK_STATE_INPUT_REQUIRED: "needs more input, so give it the whole task again with the answer",
    TaskState.TASK_STATE_AUTH_REQUIRED: "needs an authorisation that cannot be given from here",
}
_FINAL = {TaskState.TASK_STATE_COMPLETED, *_FAILED}

# With no handler at all, Python prints the SDK's tracebacks on the user's terminal.
logging.getLogger("a2a").addHandler(logging.NullHandler())


class RemoteTasks:
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._open: set[_Exchange] = set()

    async def run(self, text: str, user: str | None) -> ToolResult:
        exchange = None
        try:
            exchange = _Exchange(await self._origin.client(), text, user)
            self._open.add(exchange)
            # Unlike awaiting it, this leaves it running when we are cancelled: the task's id may be yet to come.
            await asyncio.wait([exchange.following])
            if exchange.following.cancelled():
                return _error("was stopped before it finished")
            exchange.following.result()
            return self._result(exchange.task)
        except Exception as error:
            self._origin.forget_card()
            result = _error(f"could not be asked: {self._origin.explain(error).rstrip('.')}.")
            if exchange and (exchange.task.id or may_have_arrived(error)):
                result["no_reply"] = True
            return result
        finally:
            if exchange:
                closing = exchange.close()
                closing.add_done_callback(lambda _: self._open.discard(exchange))
                await asyncio.shield(closing)

    async def aclose(self) -> None:
        await asyncio.gather(*(exchange.close() for exchange in self._open))
        await self._origin.aclose()

    def _result(self, task: Task) -> ToolResult:
        # A streamed artifact comes in parts that may end inside a word.
        output = "\n\n".join(filter(None, (_text(artifact.parts, "") for artifact in task.artifacts)))
        said = _text(task.status.message.parts)
        if task.status.state == TaskState.TASK_STATE_COMPLETED:
            earlier = [_text(message.parts) for message in task.history if message.role == Role.ROLE_AGENT]
            return {"status": "ok", "content": output or said or "".join(earlier[-1:]) or "(no output)"}
        what = (_FAILED | _WAITING)[task.status.state] + (f": {said}" if said else ".")
        return _error(f"{what}\nIts output so far:\n{output}" if output else what)


def _error(what: str) -> ToolResult:
    """The member's pattern puts its name in front."""
    return {"status": "error", "content": f"Error: it {what}"}


class _Exchange:
    def __init__(self, client: Client, text: str, user: str | None) -> None:
        self._client = client
        self.task = Task()
        self._answered = asyncio.Event()
        self._closing: asyncio.Task[None] | None = None
        self.following = asyncio.create_task(self._follow(text, user))
        self.following.add_done_callback(lambda _: self._answered.set())

    def close(self) -> asyncio.Task[None]:
        self._closing = self._closing or asyncio.create_task(self._cancel_if_open())
        return self._closing

    @property
    def _at_rest(self) -> bool:
        return self.task.status.state in _FINAL or self.task.status.state in _WAITING

    async def _follow(self, text: str, user: str | None) -> None:
        message = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=[Part(text=text)])
        if user:  # Without it, the agent would keep all users' memories as one person's.
            message.metadata["user"] = user
        events = cast(AsyncGenerator[StreamResponse], self._client.send_message(SendMessageRequest(message=message)))
        try:
            async with contextlib.aclosing(events):
                async for event in events:
                    self._apply(event)
                    self._answered.set()
                    if self._at_rest:
                        return
        except A2AClientError:
            # A proxy may cut a long stream, and the task goes on.
            if not self.task.id:
                raise
        if not self.task.id:
            raise A2AClientError("it answered with neither a task nor a message")
        await self._poll()

    async def _poll(self) -> None:
        pause, failures = _FIRST_POLL_S, 0
        while not self._at_rest:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _SLOWEST_POLL_S)
            try:
                self.task, failures = await self._client.get_task(GetTaskRequest(id=self.task.id)), 0
            except A2AClientError:
                pause, failures = _SLOWEST_POLL_S, failures + 1
                if failures > _POLL_RETRIES:
                    raise

    def _apply(self, event: StreamResponse) -> None:
        match event.WhichOneof("payload"):
            case "task":
                self.task.CopyFrom(event.task)
            case "message":
                self.task.status.state = TaskState.TASK_STATE_COMPLETED
                self.task.status.message.CopyFrom(event.message)
            case "status_update":
                self.task.id = event.status_update.task_id or self.task.id
                if self.task.status.HasField("message"):
                    self.task.history.append(self.task.status.message)
                self.task.status.CopyFrom(event.status_update.status)
            case "artifact_update":
                self.task.id = event.artifact_update.task_id or self.task.id
                self._add_artifact(event.artifact_update)

    def _add_artifact(self, update: TaskArtifactUpdateEvent) -> None:
        known = next((each for each in self.task.artifacts if each.artifact_id == update.artifact.artifact_id), None)
        if known is None:
            self.task.artifacts.append(update.artifact)
        elif update.append:
            known.parts.extend(update.artifact.parts)
        else:
            known.CopyFrom(update.artifact)

    async def _cancel_if_open(self) -> None:
        """A task that waits for input is cancelled too, since nothing here will continue it."""
        try:
            # Whatever the agent makes of it, the caller's own outcome stands.
            with contextlib.suppress(Exception):
                async with asyncio.timeout(_CANCEL_S):
                    await self._answered.wait()
                    if self.task.id and self.task.status.state not in _FINAL:
                        await self._client.cancel_task(CancelTaskRequest(id=self.task.id))
        finally:
            self.following.cancel()
            await asyncio.gather(self.following, return_exceptions=True)


def _text(parts: Iterable[Part], between: str = "\n") -> str:
    return between.join(part.text if part.HasField("text") else f"\n{_other(part)}\n" for part in parts).strip("\n")


def _other(part: Part) -> str:
    if part.HasField("data"):
        return json.dumps(_whole_numbers(MessageToDict(part.data)), ensure_ascii=False)
    label = " ".join(filter(None, ("file", part.filename, part.media_type)))
    if part.HasField("url"):
        return f"[{label}] {part.url}"
    if part.media_type.startswith(("text/", "application/json")):
        return f"[{label}]\n{part.raw.decode(errors='replace')}"
    return f"[{label}, {len(part.raw)} bytes, not shown]"


def _whole_numbers(value: object) -> object:
    """Protobuf has only floats, and would make an order's number 17.0."""
    if isinstance(value, dict):
        return {key: _whole_numbers(each) for key, each in sorted(value.items())}
    if isinstance(value, list):
        return [_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
