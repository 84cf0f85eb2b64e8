"""A server that runs as our child, and speaks in lines of JSON.

The SDK's own launcher leaves the child running when we are killed, does not tell how it ended, and loses a reply that
shares its line with stray output.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import cast

from mas_runtime.core.messages import Json
from mas_runtime.core.problems import display_path
from mas_runtime.core.threads import in_thread
from mas_runtime.tools.mcp.sanitize import mended
from mas_runtime.tools.mcp.settings import Program

MAX_MESSAGE_BYTES = 64_000_000
TOO_LONG = f"it sent a message over the limit of {MAX_MESSAGE_BYTES // 1_000_000} MB"
_STDERR_BYTES = 32_000
_GRACE_S = 1.0
_LAST_OUTPUT_S = 0.25
_MESSAGE_START = re.compile(r'\{\s*"(?:jsonrpc|id|result|error)"')
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)


class LaunchError(Exception):
    """The program could not be run at all."""


class ServerProcess(asyncio.SubprocessProtocol):
    def __init__(self, keeper: subprocess.Popen[bytes]) -> None:
        self._keeper = keeper
        self.messages: asyncio.Queue[Json | None] = asyncio.Queue()
        """None comes last."""
        self.ended = asyncio.Event()
        self.ending = ""
        self._exited = asyncio.Event()
        self._line, self._stderr = bytearray(), bytearray()

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace")

    def send(self, line: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(line + b"\n")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        assert self._keeper.stdin
        with contextlib.suppress(BrokenPipeError):
            self._keeper.stdin.write(b"%d\n" % self._transport.get_pid())

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr += data
            del self._stderr[:-_STDERR_BYTES]
            return
        *whole, rest = data.split(b"\n")
        for piece in whole:
            self._line += piece
            self._take_line()
        self._line += rest
        if len(self._line) > MAX_MESSAGE_BYTES:
            self._line.clear()
            self._end(TOO_LONG)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._take_line()
            self._end_soon()

    def process_exited(self) -> None:
        self._exited.set()
        self._end_soon()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()

    def _take_line(self) -> None:
        if b"jsonrpc" in self._line:
            for message in _messages_in(mended(self._line).strip()):
                self.messages.put_nowait(message)
        self._line.clear()

    def _end_soon(self) -> None:
        """Its last output and its status are still on their way, but a grandchild may hold the pipes for ever."""
        asyncio.get_running_loop().call_later(_LAST_OUTPUT_S, self._end)

    def _end(self, reason: str = "") -> None:
        if not self.ended.is_set():
            self.ending = reason or _describe(self._transport.get_returncode())
            self.messages.put_nowait(None)
            self.ended.set()

    async def let_finish(self) -> None:
        self._stdin.close()
        await self.wait_for_exit()

    async def wait_for_exit(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_S):
                await self._exited.wait()

    def close(self) -> None:
        if self._stdin.get_write_buffer_size():
            self._stdin.abort()
        self._transport.close()


@contextlib.asynccontextmanager
async def running(program: Program) -> AsyncIterator[ServerProcess]:
    """At the end its stdin closes; then its whole group gets SIGTERM, then SIGKILL. Raises LaunchError."""
    # Sessions of their own keep both out of reach of the terminal's Ctrl-C, and of a signal sent to our group.
    keeper = subprocess.Popen(
        [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py")), str(os.getpid())],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
        start_new_session=True,
    )

    async def end_group() -> None:
        assert keeper.stdin
        keeper.stdin.close()
        await in_thread(keeper.wait)

    process = ServerProcess(keeper)
    try:
        await asyncio.get_running_loop().subprocess_exec(
            lambda: process, *program.arguments, env=program.env, cwd=program.folder, start_new_session=True
        )
    except BaseException as error:
        await end_group()
        if isinstance(error, OSError | ValueError):
            raise LaunchError(_why_not_launched(program, error)) from error
        raise
    async with contextlib.AsyncExitStack() as in_reverse:
        in_reverse.callback(process.close)
        in_reverse.push_async_callback(process.wait_for_exit)
        in_reverse.push_async_callback(end_group)
        in_reverse.push_async_callback(process.let_finish)
        yield process


def _why_not_launched(program: Program, error: OSError | ValueError) -> str:
    command = program.arguments[0]
    if not program.folder.is_dir():
        return f"its working folder {display_path(program.folder)} does not exist. Correct its cwd"
    if not isinstance(error, FileNotFoundError):
        return f"'{command}' cannot be run ({getattr(error, 'strerror', None) or error})"
    remedy = "Put the arguments under args" if " " in command else "Install it, or give its full path"
    return f"the program '{command}' was not found. {remedy}"


def _describe(status: int | None) -> str:
    if status is None:
        return "it closed its output"
    if status >= 0:
        return f"it exited with status {status}"
    return f"it was ended by signal {-status} ({signal.strsignal(-status)})"


def _messages_in(line: str) -> list[Json]:
    """Requests and responses. Nothing acts on notifications, and a flood of them would hold up the replies."""
    batch = _json_at(line, 0)
    if batch is None and (start := _MESSAGE_START.search(line)):
        # Stray output with no line end came first. A request here would be our own, quoted in the server's log.
        found = _json_at(line, start.start())
        batch = found if isinstance(found, dict) and "method" not in found else None
    candidates = batch if isinstance(batch, list) else [batch]
    return [each for each in candidates if isinstance(each, dict) and "jsonrpc" in each and "id" in each]


def _json_at(line: str, start: int) -> object:
    try:
        return _DECODER.raw_decode(line, start)[0]
    except (ValueError, RecursionError):
        return None
