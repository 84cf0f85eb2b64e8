"""The server's HTTP protocol. It uses h11, which limits the size of request headers, as httptools does not."""

from __future__ import annotations

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol


class HeadTimeoutProtocol(H11Protocol):
    """Closes a connection whose request headers do not arrive within the keep-alive timeout.

    uvicorn times only the silence after a response, and any byte stops its timer.
    """

    _closing_soon: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def on_response_complete(self) -> None:
        self._await_request()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def _await_request(self) -> None:
        self._stop_clock()
        if not self.transport.is_closing():
            self._closing_soon = self.loop.call_later(self.timeout_keep_alive, self._close_unless_busy)

    def _stop_clock(self) -> None:
        if self._closing_soon:
            self._closing_soon.cancel()

    def _close_unless_busy(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()
