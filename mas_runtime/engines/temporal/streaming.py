"""Streams a model's text from a worker to the client.

The activity signals each piece to its own workflow, and the client finds it in the history that it reads anyway. When
the call ends, the workflow sends the whole text, so a piece that is lost or never sent costs only time.
"""

from __future__ import annotations

import asyncio
import contextlib

from temporalio import activity
from temporalio.service import RPCError

from mas_runtime.core.events import RESETS_STREAMED_TEXT, Event, LlmCallStart
from mas_runtime.core.messages import Json
from mas_runtime.engines.engine import TurnHost
from mas_runtime.engines.temporal.codec import Codec

TEXT_SIGNAL = "text"
# Each piece adds four events to the history, so a long reply comes in ever larger pieces.
_FIRST_PAUSE_S, _PAUSE_GROWTH, _LONGEST_PAUSE_S = 0.15, 1.03, 2.0
_MAX_PIECES, _MAX_PIECE_CHARS = 500, 20_000


class TextSender:
    """Collects the text of one model call on a worker, and sends it in pieces."""

    def __init__(self) -> None:
        self._unsent, self._sent, self._is_off = "", 0, activity.info().attempt > 1

    def add(self, text: str) -> None:
        self._unsent += text

    def start_again(self) -> None:
        """The call is retried. The client hears of that only at the call's end, so it cannot take back any text."""
        self._unsent, self._is_off = "", self._is_off or self._sent > 0

    async def send(self, effect_id: str, codec: Codec) -> None:
        """Sends pieces until it is cancelled. A reply that ends before the first pause does costs no signal."""
        info, pieces = activity.info(), 0
        run = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
        with contextlib.suppress(RPCError):
            while pieces < _MAX_PIECES:
                await asyncio.sleep(min(_FIRST_PAUSE_S * _PAUSE_GROWTH**pieces, _LONGEST_PAUSE_S))
                if self._unsent and not self._is_off:
                    text, self._unsent = self._unsent[:_MAX_PIECE_CHARS], self._unsent[_MAX_PIECE_CHARS:]
                    piece = {"id": effect_id, "at": self._sent, "text": text}
                    self._sent, pieces = self._sent + len(text), pieces + 1
                    await run.signal(TEXT_SIGNAL, codec.raw(piece))


class TextReceiver:
    """Shows the pieces of the latest model call as `text_delta` events, each part of the text once."""

    def __init__(self, host: TurnHost, codec: Codec) -> None:
        self._host, self._secrets = host, codec.secrets
        self._call: LlmCallStart | None = None
        self._received = self._withheld = ""

    def on_event(self, event: Event) -> None:
        if event["event"] in RESETS_STREAMED_TEXT:
            self._call = event if event["event"] == "llm_call_start" else None
            self._received = self._withheld = ""

    def on_piece(self, piece: Json) -> None:
        if self._call and (piece["id"], piece["at"]) == (self._call["id"], len(self._received)):
            self._received += piece["text"]
            # The worker has redacted its own secrets, but this process may know others.
            text, self._withheld = self._secrets.split_stream(self._withheld + piece["text"])
            self._show(self._call["agent"], piece["id"], text)

    def on_whole(self, reply: Json) -> None:
        """Shows what the pieces lacked."""
        text, received = self._secrets.redact(reply["text"]), self._received.removesuffix(self._withheld)
        if text.startswith(shown := self._secrets.redact(received)):
            self._show(reply["agent"], reply["id"], text[len(shown) :])
        self._call, self._received, self._withheld = None, "", ""

    def _show(self, agent: str, effect_id: str, text: str) -> None:
        if text:
            self._host.show({"event": "text_delta", "agent": agent, "id": effect_id, "text": text})
