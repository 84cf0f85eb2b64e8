"""The TUI's state apart from its widgets: the open conversation and its running turn."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from mas_ctl.chat.reloading import Reloader
from mas_runtime import MasError, Result, SetupError
from mas_runtime.core.effects import Answer, Question
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.core.threads import in_thread
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.host import Approver
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.sessions.requests import request_as_sent, request_text
from mas_runtime.sessions.store import overview_of, summaries

_MAX_UNNAMED_SESSIONS = 100


class TuiController:
    """Opens sessions and runs turns for the app, which sets `watch` and `approve`.

    `options` are keyword arguments for `Conversation`. `attachments` go with the first query.
    """

    conversation: Conversation

    def __init__(self, runtime: Runtime, options: dict[str, Any], attachments: list[Json], reloader: Reloader) -> None:
        self.reloader = reloader
        self.on_reload: Callable[[str], None] = lambda _: None
        self.runtime, self._options, self._attachments = runtime, options, attachments
        self.watch: Callable[[Event], None] = lambda _: None
        self.approve: Approver | None = None
        self.turn: asyncio.Future[Result] | None = None
        self.outcomes: dict[tuple[str, int], tuple[Result, MasError | None]] = {}
        """The latest result and error of each turn that ran here, by session name and turn number."""
        self.saw_turn_end = False
        """Whether the latest attempt emitted `turn_end`. If not, the app has to show its error itself."""
        self._exit_stack = contextlib.AsyncExitStack()

    @property
    def unfinished(self) -> bool:
        """Whether the latest turn can be resumed."""
        latest = self.conversation.state.latest
        return latest is not None and latest.status not in ("ok", "stopped")

    async def open(self, name: str | None) -> None:
        """Switches to the named session, or to a new one. If it raises MasError, the current session stays open."""
        opened = contextlib.AsyncExitStack()
        conversation = Conversation(self.runtime, name, approve=self._ask, watch=self._on_event, **self._options)
        self.conversation = await opened.enter_async_context(conversation)
        before, self._exit_stack = self._exit_stack, opened
        await before.aclose()

    async def aclose(self) -> None:
        if self.turn:
            self.turn.cancel()
            await asyncio.wait([self.turn])
        await self._exit_stack.aclose()

    def request_text(self, effect_id: str) -> str:
        """What a model call of the open session was sent, or why that is not known."""
        try:
            stored = self.runtime.store.read(self.conversation.name)
            if stored is None:
                return "It is not kept, since this session is not stored."
            return request_text(request_as_sent(stored, effect_id))
        except SetupError as error:
            return str(error)

    def refuse_while_recording(self, what: str) -> None:
        if "recorder" in self._options:
            raise SetupError(f"a recording holds whole turns of one session, so with --record you cannot {what}.")

    def ask(self, query: str) -> asyncio.Future[Result]:
        def tell(text: str) -> None:
            self.runtime = self.conversation.runtime
            self.on_reload(text)

        async def turn() -> Result:
            await self.reloader.refresh(self.conversation, tell)
            return await self.conversation.run(query, attachments=self._attachments)

        return self._start(turn)

    def resume(self) -> asyncio.Future[Result]:
        self.refuse_while_recording("resume one")
        return self._start(self.conversation.resume)

    def history(self) -> list[Event]:
        stored = self.runtime.store.read(self.conversation.name)
        return stored.events() if stored else []

    async def other_sessions(self) -> tuple[list[Json], list[str]]:
        """Overviews of this user's other sessions, newest first, and an error for each that could not be read."""
        return await in_thread(self._read_sessions)

    def _read_sessions(self) -> tuple[list[Json], list[str]]:
        overviews, problems, unnamed, store = [], [], 0, self.runtime.store
        try:
            own = list(summaries(store, {"user": self._options.get("user")}))
        except MasError as error:
            return [], [str(error)]
        for each in own:
            unnamed += not each.is_named
            if each.name == self.conversation.name or (not each.is_named and unnamed > _MAX_UNNAMED_SESSIONS):
                continue
            try:
                if (row := overview_of(store, each.name, each)) and row["agent"]:
                    overviews.append(row)
            except (MasError, OSError) as error:
                problems.append(str(error))
        return overviews, problems

    def _start(self, turn: Callable[[], Awaitable[Result]]) -> asyncio.Future[Result]:
        async def run() -> Result:
            failure = None
            try:
                return await turn()
            except MasError as error:
                failure = error
                raise
            finally:
                if self.saw_turn_end:
                    conversation = self.conversation
                    self.outcomes[conversation.name, conversation.state.turn_count] = conversation.result(), failure

        self.saw_turn_end, self.turn = False, asyncio.ensure_future(run())
        return self.turn

    def _on_event(self, event: Event) -> None:
        if event["event"] == "turn_start":
            self._attachments = []
        self.saw_turn_end |= event["event"] == "turn_end"
        self.watch(event)

    async def _ask(self, question: Question) -> Answer | None:
        return await self.approve(question) if self.approve else None
