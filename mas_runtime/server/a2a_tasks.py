"""Presents a turn as an A2A task, with its status, its answer artifact and its update events."""

from __future__ import annotations

import asyncio
import json
import uuid
from collections.abc import AsyncGenerator

from a2a.types import (
    Artifact,
    Message,
    Part,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from google.protobuf.json_format import MessageToDict, ParseDict

from mas_runtime.core.messages import Json
from mas_runtime.server.errors import ApiError
from mas_runtime.server.outcomes import TurnOutcome, TurnRequest
from mas_runtime.server.runs import LiveRun
from mas_runtime.server.schemas import encodable

Update = Task | TaskStatusUpdateEvent | TaskArtifactUpdateEvent


class LiveTask:
    """An A2A task in memory. It spans each run of one turn, and any number of clients may subscribe to it."""

    def __init__(self, task_id: str, context_id: str, ask: TurnRequest, session: str, *, shows_pending: bool) -> None:
        self.task, self.session = Task(id=task_id, context_id=context_id), session
        self.query, self.user, self._shows_pending = ask.query, ask.user, shows_pending
        self.outcome: TurnOutcome | None = None
        self.size = 0
        """The task's size in bytes, as of its latest change of status."""
        self._run: LiveRun | None = None
        self._relaying: asyncio.Task[None] | None = None
        self._subscribers: set[asyncio.Queue[Update | None]] = set()

    @property
    def is_working(self) -> bool:
        return self.task.status.state == TaskState.TASK_STATE_WORKING

    @property
    def is_waiting(self) -> bool:
        return self.task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED

    def begin(self, run: LiveRun, message: Message) -> None:
        """Adds the client's message to the history, and starts relaying the run's updates, unless it is a repeat."""
        if self.is_working:
            return
        recorded = self.task.history.add()
        recorded.CopyFrom(message)
        recorded.task_id, recorded.context_id = self.task.id, self.task.context_id
        for part in recorded.parts:
            if part.HasField("raw"):  # Tasks are kept in memory, and files are large.
                part.text = f"[file {part.filename}]"
        self._set(TaskState.TASK_STATE_WORKING)
        self._run, self._relaying = run, asyncio.create_task(self._relay(run))

    def snapshot(self) -> Task:
        copy = Task()
        copy.CopyFrom(self.task)
        return copy

    def as_json(self) -> Json:
        task: Json = MessageToDict(self.task)
        return task

    async def updates(self) -> AsyncGenerator[Update]:
        """Yields the task's current state, and then each change until it ends or waits for a person."""
        queue: asyncio.Queue[Update | None] = asyncio.Queue()
        self._subscribers.add(queue)
        try:
            working = self.is_working
            yield self.snapshot()
            while working and (update := await queue.get()) is not None:
                yield update
        finally:
            self._subscribers.discard(queue)

    async def wait_until_idle(self) -> None:
        """Waits until the task has ended or needs a person's input."""
        if self._relaying:
            await asyncio.wait([self._relaying])

    async def cancel(self) -> None:
        if self._run and not self._run.is_cancelled:
            self._run.task.cancel()
        await self.wait_until_idle()
        if self.is_waiting:
            self._set(TaskState.TASK_STATE_CANCELED)

    def settle(self, outcome: TurnOutcome, *, sent: str = "", note: str = "") -> None:
        """Sets the task's status from the turn's outcome.

        `sent` is the start of the answer, which the artifact has already. `note` goes before an approval question.
        """
        self.outcome = outcome
        if outcome.status == "suspended":
            pending = outcome.as_json(to_approver=self._shows_pending)["pending"]
            ways = " or ".join(dict.fromkeys(each for asked in pending for each in asked["decisions"]))
            text = note + outcome.text + ("" if outcome.question else f" Reply to this task with {ways}.")
            self._set(TaskState.TASK_STATE_INPUT_REQUIRED, text, {"session": outcome.session, "pending": pending})
        elif outcome.status == "ok":
            details = {"sources": outcome.sources, "tools_called": outcome.tools_called, "cached": outcome.cached}
            ParseDict(_for_protobuf(details), self.task.metadata)
            self._write(outcome.answer[len(sent) :], append=bool(sent), last=True)
            self._set(TaskState.TASK_STATE_COMPLETED)
        else:
            state = TaskState.TASK_STATE_CANCELED if outcome.status == "interrupted" else TaskState.TASK_STATE_FAILED
            self._set(state, f"The turn ended as: {outcome.status}.")

    async def _relay(self, run: LiveRun) -> None:
        """Copies the run's streamed text into the artifact, and sets the status when the run ends."""
        sent = ""
        async for updates in run.updates():
            if any(each["type"] == "reset" for each in updates) and sent:
                sent = ""
                self._write("", append=False)
            text = ""
            for update in updates:
                text = "" if update["type"] == "reset" else text + update.get("text", "")
            if text and not run.task.done():
                self._write(text, append=bool(sent))
                sent += text
        try:
            self.settle(await run.outcome(), sent=sent)
        except ApiError as api_error:
            state = TaskState.TASK_STATE_CANCELED if api_error.code == "interrupted" else TaskState.TASK_STATE_FAILED
            self._set(state, api_error.message)
        self._run = None

    def _write(self, text: str, *, append: bool, last: bool = False) -> None:
        piece = Artifact(artifact_id="answer", name="answer", parts=[Part(text=encodable(text))])
        if append:
            self.task.artifacts[0].parts[0].text += piece.parts[0].text
        else:
            del self.task.artifacts[:]
            self.task.artifacts.append(piece)
        ids: Json = {"task_id": self.task.id, "context_id": self.task.context_id}
        self._broadcast(TaskArtifactUpdateEvent(**ids, artifact=piece, append=append, last_chunk=last))

    def _set(self, state: TaskState, text: str = "", data: Json | None = None) -> None:
        status, ids = TaskStatus(state=state), {"task_id": self.task.id, "context_id": self.task.context_id}
        status.timestamp.GetCurrentTime()
        if text:
            message = {"message_id": str(uuid.uuid4()), "role": Role.ROLE_AGENT, **ids}
            ParseDict(
                _for_protobuf(message | {"parts": [{"text": text}, *([{"data": data}] if data else [])]}),
                status.message,
            )
        self.task.status.CopyFrom(status)
        self.size = self.task.ByteSize()
        self._broadcast(TaskStatusUpdateEvent(task_id=self.task.id, context_id=self.task.context_id, status=status))
        if not self.is_working:
            self._broadcast(None)

    def _broadcast(self, update: Update | None) -> None:
        """Sends an update to every subscriber. None ends their streams."""
        for queue in self._subscribers:
            queue.put_nowait(update)


def _for_protobuf(value: Json) -> Json:
    """Makes JSON fit protobuf, whose numbers are finite floats. NaN and long integers become strings."""
    clean: Json = json.loads(encodable(json.dumps(value, ensure_ascii=False)), parse_constant=str, parse_int=_number)
    return clean


def _number(digits: str) -> int | str:
    return int(digits) if len(digits) < 16 else digits
