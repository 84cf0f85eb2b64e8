"""The interactive loop."""

from __future__ import annotations

import asyncio
import signal

from mas_ctl.chat.keyboard import COMMAND, TO_LEAVE, Keyboard
from mas_ctl.chat.screen import Screen
from mas_ctl.chat.turns import take_turn
from mas_ctl.program import report
from mas_ctl.terminal.output import err
from mas_runtime import MasError
from mas_runtime.core.messages import Json
from mas_runtime.runtime.conversation import Conversation

_HELP = """\
/steer TEXT   tell the agent this before its next model call, also mid-turn
/reset        forget the conversation so far
/help         show this
quit          leave; so do exit and Ctrl-D
Ctrl-C cancels the turn. Alt-Enter starts a new line."""


class Repl:
    """Reads queries and slash commands, and runs a turn for each query."""

    def __init__(self, conversation: Conversation, screen: Screen, keyboard: Keyboard) -> None:
        self._conversation, self._screen, self._keyboard = conversation, screen, keyboard
        self._turn: asyncio.Task[int] | None = None
        keyboard.on_steer, keyboard.on_interrupt = self._steer, self._interrupt

    async def run(self, queries: list[str], attachments: list[Json]) -> int:
        """Asks `queries`, then reads more. Returns the last turn's exit code, so that a script sees a failure."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, self._interrupt)
        plan, code = self._conversation.runtime.plan, 0
        err(f"{plan.agents[plan.entry].name} is listening. /help lists the commands.", style="dim")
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
        return code

    def _run_command(self, command: str, argument: str) -> None:
        if command == "/reset":
            self._conversation.reset()
            err("The conversation is forgotten.", style="dim")
        elif command == "/steer":
            self._steer(argument)
        else:
            err(_HELP if command == "/help" else f"There is no command {command}. /help lists them.")

    async def _ask(self, query: str, attachments: list[Json]) -> int:
        turn = self._conversation.run(query, attachments=attachments)
        self._turn = asyncio.create_task(take_turn(self._conversation, self._screen, turn))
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
