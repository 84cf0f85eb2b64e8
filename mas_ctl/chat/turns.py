"""Runs one turn for a command, and maps its result to an exit code."""

from __future__ import annotations

import sys
from collections.abc import Awaitable

from mas_ctl.chat.screen import Screen
from mas_runtime import MasError, Result
from mas_runtime.runtime.conversation import Conversation

WAITING_FOR_A_PERSON = 5


async def take_turn(conversation: Conversation, screen: Screen, turn: Awaitable[Result]) -> int:
    """Awaits the turn, prints its result, and returns the exit code. The turn's errors are raised again."""
    before = conversation.state.latest and len(conversation.state.latest.events), conversation.state.turn_count
    try:
        result = await turn
    except MasError as error:
        latest = conversation.state.latest
        if latest and (len(latest.events), conversation.state.turn_count) != before:
            screen.finish(conversation.result(), error)
        raise
    screen.finish(result)
    return WAITING_FOR_A_PERSON if result.status == "suspended" else 0


def at_a_terminal() -> bool:
    """Whether stdin and stderr are a terminal, so that a person can see a question and answer it."""
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
