"""Sends tasks to a remote A2A agent, and follows each one until it ends or is cancelled."""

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
from mas_runtime.tools.a2a.discovery import RemoteAgent, may_have_arrived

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
    """The open tasks of one remote agent."""

    def __init__(self, agent: RemoteAgent) -> None:
        self._agent = agent
        self._open: set[_TaskFollower] = set()

    async def run(self, text: str, user: str | None) -> ToolResult:
        """Sends one task and returns its outcome. A failure is marked `no_reply` if the agent may have acted."""
        follower = None
        try:
            follower = _TaskFollower(await self._agent.client(), text, user)
            self._open.add(follower)
            # `wait` leaves the follower running if we are cancelled, so it can still learn which task to cancel.
            await asyncio.wait([follower.following])
            if follower.following.cancelled():
                return _error("was stopped before it finished")
            follower.following.result()
            return self._result(follower.task)
        except Exception as error:
            self._agent.forget_card()
            result = _error(f"could not be asked: {self._agent.explain(error).rstrip('.')}.")
            if follower and (follower.task.id or may_have_arrived(error)):
                result["no_reply"] = True
            return result
        finally:
            if follower:
                closing = follower.close()
                closing.add_done_callback(lambda _: self._open.discard(follower))
                await asyncio.shield(closing)

    async def aclose(self) -> None:
        await asyncio.gather(*(follower.close() for follower in self._open))
        await self._agent.aclose()

    def _result(self, task: Task) -> ToolResult:
        # A streamed artifact comes in parts that may end inside a word.
        output = "\n\n".join(filter(None, (_text(artifact.parts, "") for artifact in task.artifacts)))
        status_text = _text(task.status.message.parts)
        if task.status.state == TaskState.TASK_STATE_COMPLETED:
            earlier = [_text(message.parts) for message in task.history if message.role == Role.ROLE_AGENT]
            return {"status": "ok", "content": output or status_text or "".join(earlier[-1:]) or "(no output)"}
        what = (_FAILED | _WAITING)[task.status.state] + (f": {status_text}" if status_text else ".")
        return _error(f"{what}\nIts output so far:\n{output}" if output else what)


def _error(what: str) -> ToolResult:
    """An error result. It says "it" because the `remote` pattern puts the member's name in front."""
    return {"status": "error", "content": f"Error: it {what}"}


class _TaskFollower:
    """Sends one task and keeps `task` up to date, from the event stream and then by polling."""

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
    def _is_finished_or_waiting(self) -> bool:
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
                    if self._is_finished_or_waiting:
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
        while not self._is_finished_or_waiting:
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
        """Cancels the remote task unless it has ended. That includes one waiting for input, which we never send."""
        try:
            # Best effort: a failed cancellation must not replace the caller's own result or error.
            with contextlib.suppress(Exception):
                async with asyncio.timeout(_CANCEL_S):
                    await self._answered.wait()
                    if self.task.id and self.task.status.state not in _FINAL:
                        await self._client.cancel_task(CancelTaskRequest(id=self.task.id))
        finally:
            self.following.cancel()
            await asyncio.gather(self.following, return_exceptions=True)


def _text(parts: Iterable[Part], separator: str = "\n") -> str:
    return separator.join(
        part.text if part.HasField("text") else f"\n{_describe_part(part)}\n" for part in parts
    ).strip("\n")


def _describe_part(part: Part) -> str:
    if part.HasField("data"):
        return json.dumps(_whole_numbers(MessageToDict(part.data)), ensure_ascii=False)
    label = " ".join(filter(None, ("file", part.filename, part.media_type)))
    if part.HasField("url"):
        return f"[{label}] {part.url}"
    if part.media_type.startswith(("text/", "application/json")):
        return f"[{label}]\n{part.raw.decode(errors='replace')}"
    return f"[{label}, {len(part.raw)} bytes, not shown]"


def _whole_numbers(value: object) -> object:
    """Turns whole floats into integers. Protobuf's JSON values have only floats, so order 17 would read 17.0."""
    if isinstance(value, dict):
        return {key: _whole_numbers(each) for key, each in sorted(value.items())}
    if isinstance(value, list):
        return [_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
