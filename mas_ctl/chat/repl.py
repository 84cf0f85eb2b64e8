"""The interactive loop."""

from __future__ import annotations

import asyncio
import shlex
import signal

from mas_ctl.chat.keyboard import COMMAND, TO_LEAVE, Keyboard
from mas_ctl.chat.reloading import Reloader
from mas_ctl.chat.screen import Screen
from mas_ctl.chat.turns import at_a_terminal, take_turn
from mas_ctl.program import report
from mas_ctl.terminal.output import err
from mas_runtime import MasError
from mas_runtime.core.display import one_line
from mas_runtime.core.messages import Json, text_of
from mas_runtime.runtime.conversation import Conversation

_TURNS_TO_SHOW, _CHARACTERS_TO_SHOW = 3, 500
_HELP = """\
/steer TEXT   tell the agent this before its next model call, also mid-turn
/reset        forget the conversation so far
/help         show this
quit          leave; so do exit and Ctrl-D
Ctrl-C cancels the turn. Alt-Enter starts a new line."""


class Repl:
    """Reads queries and slash commands, and runs a turn for each query."""

    def __init__(self, conversation: Conversation, screen: Screen, keyboard: Keyboard, reloader: Reloader) -> None:
        self._reloader = reloader
        self._conversation, self._screen, self._keyboard = conversation, screen, keyboard
        self._turn: asyncio.Task[int] | None = None
        keyboard.on_steer, keyboard.on_interrupt = self._steer, self._interrupt

    async def run(self, queries: list[str], attachments: list[Json]) -> int:
        """Asks `queries`, then reads more. Returns the last turn's exit code, so that a script sees a failure."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, self._interrupt)
        plan, code = self._conversation.runtime.plan, 0
        err(f"{plan.agents[plan.entry].name} is listening. /help lists the commands.", style="dim")
        self._show_last_turns()
        while (line := queries.pop(0) if queries else await self._keyboard.read("You: ")) is not None:
            line = line.strip()
            if line.lower() in TO_LEAVE:
                break
            if command := COMMAND.match(line):
                try:
                    self._run_command(command[0], line[command.end() :].strip())
                except MasError as error:
                    report(error)
            elif line:
                code, attachments = await self._ask(line, attachments), []
            self._keyboard.forward_steering()
        if self._conversation.state.turn_count and self._conversation.is_stored and at_a_terminal():
            err(f"To go on later, add --session {shlex.quote(self._conversation.name)}", style="dim")
        return code

    def _show_last_turns(self) -> None:
        state, redact = self._conversation.state, self._conversation.runtime.secrets.redact
        turns = [*state.turns, state.latest.messages()] if state.latest else state.turns
        for first, *rest in turns[-_TURNS_TO_SHOW:]:
            answer = [each for each in rest[-1:] if each["role"] == "assistant"]
            for who, message in zip(("You", "Agent"), (first, *answer), strict=False):
                err(one_line(f"{who}: {redact(text_of(message))}", _CHARACTERS_TO_SHOW), style="dim")

    def _run_command(self, command: str, argument: str) -> None:
        if command == "/reset":
            self._conversation.reset()
            err("The conversation is forgotten.", style="dim")
        elif command == "/steer":
            self._steer(argument)
        else:
            err(_HELP if command == "/help" else f"There is no command {command}. /help lists them.")

    async def _ask(self, query: str, attachments: list[Json]) -> int:
        async def run() -> int:
            await self._reloader.refresh(self._conversation, lambda text: err(text, style="warning"))
            turn = self._conversation.run(query, attachments=attachments)
            return await take_turn(self._conversation, self._screen, turn)

        self._turn = asyncio.create_task(run())
        self._keyboard.forward_steering()
        try:
            return await self._turn
        except MasError as error:
            return report(error)
        except asyncio.CancelledError:
            if (own := asyncio.current_task()) and own.cancelling():
                raise
            err("Cancelled.", style="warning")
            return 0
        finally:
            self._turn = None

    def _steer(self, text: str) -> None:
        if text:
            self._conversation.steer(text)
        err("The agent will hear that before its next model call." if text else "Write: /steer TEXT", style="dim")

    def _interrupt(self) -> None:
        if self._turn:
            self._turn.cancel()
        else:
            self._keyboard.interrupt_reading()
