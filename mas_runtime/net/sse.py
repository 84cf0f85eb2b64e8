"""An incremental parser of server-sent events (SSE), the format in which models stream their replies."""

from __future__ import annotations


class EventReader:
    """Parses a stream that arrives in pieces of any size into (event name, data) pairs."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._after_carriage_return = False
        self._name = b""
        self._data: list[bytes] = []
        self._partial_bytes = self._data_bytes = 0

    @property
    def held(self) -> int:
        """How many bytes of an unfinished event are buffered, so that the caller can limit them."""
        return self._partial_bytes + self._data_bytes

    def feed(self, piece: bytes) -> list[tuple[bytes, bytes]]:
        """Returns the events that this piece completes."""
        if self._after_carriage_return:
            piece = piece.removeprefix(b"\n")
        self._after_carriage_return = piece.endswith(b"\r")
        self._partial.append(piece)
        self._partial_bytes += len(piece)
        if b"\n" not in piece and b"\r" not in piece:
            return []
        lines = b"".join(self._partial).splitlines()
        self._partial = [] if piece.endswith((b"\n", b"\r")) else [lines.pop()]
        self._partial_bytes = sum(map(len, self._partial))
        events = []
        for line in lines:
            field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
                self._data_bytes += len(line)
            elif field == b"event":
                self._name = value.strip()
            elif field == b"error":  # Not in the standard, but llama.cpp reports failures this way.
                events.append((field, value.strip()))
            elif not line:
                if self._data:
                    events.append((self._name, b"\n".join(self._data)))
                self._name, self._data, self._data_bytes = b"", [], 0
        return events

    def finish(self) -> list[tuple[bytes, bytes]]:
        """Returns the last event of a stream that ended without a blank line."""
        self._after_carriage_return = False
        return self.feed(b"\n\n")
