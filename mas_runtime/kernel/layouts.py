"""Where earlier turns and per-turn context go in a request. A turn's `turn_start` event names its layout.

Providers charge about a tenth for the start of a prompt that they have seen before, so today's layout keeps that start
stable. Recordings and mock caches hold requests as they were sent, so a layout that has been released never changes:
add another one instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mas_runtime.core.events import TurnStart
from mas_runtime.core.messages import Message, estimate_tokens
from mas_runtime.spec.plan import Window

CURRENT_LAYOUT = 2


class Layout(NamedTuple):
    """The ways in which the layouts differ."""

    drops_turns_in_blocks: bool
    """The default window lets the history grow to twice its size, and then drops the older half at once."""
    context_stays_in_turn: bool
    """Context providers' text goes into the user's message, not the system prompt. With recalled memories, it stays
    there in later turns. A caller's system messages join the system prompt."""
    summarises_rarely: bool
    """Only the turns that a summary would replace count towards its threshold, and a cut summary is not used."""
    informs_members: bool
    """A hand-off passes on the turn so far, a delegation passes on the attachments that it names, and a reply's second
    hand-off is reported as not done."""
    keeps_whole_results: bool
    """A long result keeps both ends and can be read with `read_result`, and a result's images are sent."""
    follows_servers: bool
    """Changes to an MCP server's list of tools reach the model."""
    checks_formats: bool
    """An answer must also fit the `format` keywords of `output_schema`, and is found among brackets in prose."""
    recalls_sources: bool
    """A recalled memory is followed by its source."""

    def first_turn_seen(self, turns: Sequence[list[Message]], window: Window) -> int:
        """The position of the oldest turn that the window holds."""
        first = 0 if window.max_turns is None else max(0, len(turns) - window.max_turns)
        if self.drops_turns_in_blocks and window.is_default and window.max_turns:
            first -= first % window.max_turns
        if window.max_messages is not None:
            room, oldest = window.max_messages, len(turns)
            while oldest > first and (room := room - len(turns[oldest - 1])) >= 0:
                oldest -= 1
            first = oldest
        return first

    def needs_summary(self, unfolded: Sequence[list[Message]], window: Window) -> bool:
        """Whether the turns that no summary covers yet have outgrown `summary_threshold`."""
        foldable = unfolded[: max(0, len(unfolded) - window.keep_turns)]
        counted = foldable if self.summarises_rarely else unfolded
        size = sum(estimate_tokens(message) for turn in counted for message in turn)
        return bool(foldable) and size > (window.summary_threshold or 0)


# Layout 2 made all of these changes at once.
_LAYOUTS = {number: Layout(*[number > 1] * len(Layout._fields)) for number in (1, CURRENT_LAYOUT)}
FIRST_LAYOUT = _LAYOUTS[1]


def layout_of(start: TurnStart) -> Layout:
    """The first release wrote no layout into its events. Raises KeyError for that of a newer release."""
    return _LAYOUTS[start.get("layout", 1)]
