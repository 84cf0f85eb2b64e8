"""Keyboard input at a terminal: line editing and history, with a prompt that stays up while the agent works."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.filters import is_searching
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText, StyleAndTextTuples, merge_formatted_text
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.patch_stdout import StdoutProxy
from prompt_toolkit.search import stop_search

from mas_ctl.chat.keyboard import Keyboard
from mas_ctl.terminal.markdown import MarkdownStream
from mas_ctl.terminal.output import err, printing_through
from mas_runtime.core.xdg import user_folder

_WORKING: StyleAndTextTuples = [("ansibrightblack", "… ")]


class Editor(Keyboard):
    """A `Keyboard` built on prompt_toolkit. It shows the unfinished part of a streamed answer above the prompt."""

    def __init__(self, markdown: MarkdownStream | None, redact: Callable[[str], str], *, keeps_history: bool) -> None:
        super().__init__()
        self._label, self._previewed = "", ""
        self._stack = contextlib.ExitStack()
        self._prompt: PromptSession[str] = PromptSession(
            self._message,
            history=_stored_history(redact) if keeps_history else InMemoryHistory(),
            key_bindings=self._keys(),
            completer=WordCompleter(["/help", "/reset", "/steer", "/quit"], sentence=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
        )
        above_prompt = self._stack.enter_context(StdoutProxy(sleep_between_writes=0.02, raw=True))
        self._stack.enter_context(printing_through(above_prompt))
        if markdown:
            markdown.preview = self._preview
        self._reading = asyncio.create_task(self._read_lines())

    async def aclose(self) -> None:
        self._prompt.app.erase_when_done = True
        self._reading.cancel()
        await asyncio.gather(self._reading, return_exceptions=True)
        self._stack.close()

    def interrupt_reading(self) -> None:
        err("Type quit, or press Ctrl-D, to leave.", style="dim")

    def _show(self, label: str) -> None:
        self._label = label
        self._prompt.app.invalidate()

    def _preview(self, text: str) -> None:
        self._previewed = text
        self._prompt.app.invalidate()

    def _message(self) -> AnyFormattedText:
        preview = "" if self._prompt.app.is_done else self._previewed
        label: StyleAndTextTuples = [("bold", self._label)] if self._label else _WORKING
        return merge_formatted_text([ANSI(preview), label])

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()

        @keys.add("c-c")
        @keys.add("<sigint>")
        def interrupt(event: KeyPressEvent) -> None:
            event.current_buffer.reset()
            if is_searching():
                stop_search()
            else:
                self.on_interrupt()

        @keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        return keys

    async def _read_lines(self) -> None:
        try:
            with contextlib.suppress(EOFError):
                while True:
                    self._add_line(await self._prompt.prompt_async())
                    await asyncio.sleep(0)
        finally:
            self._add_line(None)


def _stored_history(redact: Callable[[str], str]) -> History:
    """The history in the user's state folder, with secrets redacted. In memory if that folder cannot be written."""

    class Redacted(FileHistory):
        def store_string(self, string: str) -> None:
            with contextlib.suppress(OSError):
                super().store_string(redact(string))

    path = user_folder("state") / "history"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_APPEND | os.O_WRONLY, 0o600))
    except OSError:
        return InMemoryHistory()
    return Redacted(path)
