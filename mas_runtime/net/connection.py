"""One HTTP/1.1 connection."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from typing import NamedTuple, cast

import httptools

Headers = Sequence[tuple[str, str]]
MAX_HEAD_BYTES = 64 << 10
_READ_BYTES = 16 << 10
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class HttpError(Exception):
    """The exchange broke. `passing` says whether another attempt may do better."""

    def __init__(self, cause: str, *, passing: bool = True) -> None:
        super().__init__(cause)
        self.passing = passing


class Head(NamedTuple):
    status: int
    fields: list[tuple[bytes, bytes]]

    @property
    def headers(self) -> list[tuple[str, str]]:
        """By lower-case name."""
        return [(name.decode("latin-1").lower(), value.strip().decode("latin-1")) for name, value in self.fields]


class _Reply:
    """One reply, as far as it has come. The `on_` methods are the parser's callbacks."""

    def __init__(self, *, has_body: bool) -> None:
        self.head: Head | None = None
        self.parts: list[bytes] = []
        self.on_body = self.parts.append
        self.whole = self.reusable = False
        self._has_body = has_body
        self._fields: list[tuple[bytes, bytes]] = []
        self.parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        # What browsers and curl take. The danger is to proxies, which pass on what they have read.
        self.parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    @property
    def ends_with_the_connection(self) -> bool:
        names = [name for name, _ in self.head.headers] if self.head else ["content-length"]
        return "content-length" not in names and "transfer-encoding" not in names

    def on_message_begin(self) -> None:
        if self.whole:
            raise HttpError("a second reply")
        self._fields = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.head is None:  # Or else it is a trailer.
            self._fields.append((name, value))

    def on_headers_complete(self) -> None:
        if self.parser and (status := self.parser.get_status_code()) >= 200:
            self.head = Head(status, self._fields)
            if not self._has_body:
                self.whole = True
                raise HttpError("nothing more belongs to it")

    def on_message_complete(self) -> None:
        if self.parser and self.head:
            self.whole, self.reusable = True, self.parser.should_keep_alive()


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, limit: int) -> None:
        self.loop = asyncio.get_running_loop()
        self.closed = False
        self.received = 0
        """Bytes of the current reply."""
        self.idle_since: float | None = None
        self._limit = limit
        self._reply: _Reply | None = None
        self._since_body = 0
        """Bytes of heads, chunk marks and trailers, which the parser would collect without end."""
        self._fault: HttpError | None = None
        self._waiter: asyncio.Future[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes | memoryview) -> None:
        reply = self._reply
        if reply is None or reply.parser is None or reply.whole:
            self.close()  # A server that speaks unasked is saying goodbye, usually with a 408.
            return
        self.received += len(data)
        had = len(reply.parts)
        try:
            reply.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            reply.reusable = False
            if not reply.whole:
                why = error if isinstance(error, httptools.HttpParserError) else "it switches to another protocol"
                self._fail(HttpError(f"the reply is not HTTP ({why})"))
        self._since_body = 0 if len(reply.parts) > had else self._since_body + len(data)
        if self.received > self._limit:
            reply.whole = False
            self._fail(HttpError(f"the reply is larger than the limit of {self._limit >> 20} MB", passing=False))
        elif self._since_body > MAX_HEAD_BYTES:
            reply.whole = False
            self._fail(HttpError(f"the reply's headers pass the limit of {MAX_HEAD_BYTES >> 10} KB", passing=False))
        self._wake()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        reply = self._reply
        if reply and not (reply.whole or self.closed) and reply.ends_with_the_connection:
            reply.whole = True
        self.closed = True
        self._wake()

    async def request(self, method: str, target: str, headers: Headers, body: bytes) -> Head:
        lines = [f"{method} {target} HTTP/1.1", *[f"{name}: {value}" for name, value in headers]]
        if _CONTROL.search("".join(lines)):
            raise HttpError("a header of the request holds a line break or a control character", passing=False)
        self._forget_reply()
        self.received, self._since_body, self.idle_since = 0, 0, None
        self._reply = reply = _Reply(has_body=method not in ("HEAD", "CONNECT"))
        self.transport.write("\r\n".join([*lines, "\r\n"]).encode("utf-8", "replace") + body)
        while reply.head is None:
            await self._more()
        return reply.head

    async def read(self) -> bytes:
        """All of the body that has come since the last read. Empty at its end."""
        reply = self._reply
        assert reply is not None
        # What came before a break may say why it broke, so it is given first.
        while not (reply.parts or reply.whole):
            await self._more()
        data = b"".join(reply.parts)
        reply.parts.clear()
        return data

    def recycle(self) -> bool:
        """Get ready for another request, if the last one ended cleanly."""
        if self.closed or self._reply is None or not self._reply.reusable or self.transport.get_write_buffer_size():
            return False
        self._forget_reply()
        self.idle_since = self.loop.time()
        return True

    def close(self) -> None:
        self.closed = True
        self._forget_reply()
        if not self.loop.is_closed():
            self.transport.abort()

    def _forget_reply(self) -> None:
        if self._reply:
            self._reply.parser = None  # Each refers to the other.

    def _fail(self, fault: HttpError) -> None:
        self._fault = fault
        self.close()

    async def _more(self) -> None:
        if self.closed:
            cut = "the connection broke before the reply was whole"
            raise self._fault or HttpError(cut if self.received else "the server closed the connection without a reply")
        self._waiter = self.loop.create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)


class PlainConnection(Connection, asyncio.BufferedProtocol):
    """With a buffer of our own, asyncio does not map a quarter of a megabyte for every read.

    Never for TLS: when the peer closes, asyncio fills the buffer once more and drops what it has yet to decrypt.
    """

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._buffer = memoryview(bytearray(_READ_BYTES))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.data_received(self._buffer[:nbytes])
