"""One turn, from the command line's side."""

from __future__ import annotations

import sys
from collections.abc import Awaitable

from mas_ctl.chat.screen import Screen
from mas_runtime import MasError, Result
from mas_runtime.runtime.conversation import Conversation

WAITING_FOR_A_PERSON = 5


async def take_turn(conversation: Conversation, screen: Screen, turn: Awaitable[Result]) -> int:
    """Shows the outcome, and gives the exit code. Raises what the turn raises."""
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
    """Whether somebody is there to see a question and to answer it."""
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
