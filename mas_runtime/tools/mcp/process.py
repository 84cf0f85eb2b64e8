"""Runs a stdio MCP server as a child process, and exchanges lines of JSON with it.

The SDK's own launcher leaves the child running when we are killed, does not say how it ended, and loses a reply that
shares its line with stray output.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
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
from mas_runtime.tools.mcp.settings import StdioTarget

MAX_MESSAGE_BYTES = 64_000_000
MESSAGE_TOO_LARGE = f"it sent a message over the limit of {MAX_MESSAGE_BYTES // 1_000_000} MB"
_STDERR_BYTES = 32_000
_GRACE_S = 1.0
_LAST_OUTPUT_S = 0.25
_NOTIFICATIONS = (
    "notifications/progress",
    "notifications/tools/list_changed",
    "notifications/subscriptions/acknowledged",
)
_MESSAGE_START = re.compile(r'\{\s*"(?:jsonrpc|id|result|error)"')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPES = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)


class LaunchError(Exception):
    """The server's program could not be started."""


class ServerProcess(asyncio.SubprocessProtocol):
    """The pipes of a running server: parses its stdout into messages, and keeps the end of its stderr."""

    def __init__(self, reaper: subprocess.Popen[bytes]) -> None:
        self._reaper = reaper
        self.messages: asyncio.Queue[Json | None] = asyncio.Queue()
        """The messages from the server. None marks the end."""
        self.ended = asyncio.Event()
        self.end_reason = ""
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
        assert self._reaper.stdin
        with contextlib.suppress(BrokenPipeError):
            self._reaper.stdin.write(b"%d\n" % self._transport.get_pid())

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr += data
            del self._stderr[:-_STDERR_BYTES]
            return
        *whole, rest = data.split(b"\n")
        for piece in whole:
            self._line += piece
            self._parse_line()
        self._line += rest
        if len(self._line) > MAX_MESSAGE_BYTES:
            self._line.clear()
            self._end(MESSAGE_TOO_LARGE)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._parse_line()
            self._end_soon()

    def process_exited(self) -> None:
        self._exited.set()
        self._end_soon()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()

    def _parse_line(self) -> None:
        if b"jsonrpc" in self._line:
            for message in _messages_in(sanitize_json(self._line).strip()):
                self.messages.put_nowait(message)
        self._line.clear()

    def _end_soon(self) -> None:
        """Waits briefly for the last output and exit status. A grandchild could keep the pipes open for ever."""
        asyncio.get_running_loop().call_later(_LAST_OUTPUT_S, self._end)

    def _end(self, reason: str = "") -> None:
        if not self.ended.is_set():
            self.end_reason = reason or _describe_exit(self._transport.get_returncode())
            self.messages.put_nowait(None)
            self.ended.set()

    async def close_stdin_and_wait(self) -> None:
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
async def running(program: StdioTarget) -> AsyncIterator[ServerProcess]:
    """Runs the server for the length of the block, or raises LaunchError.

    On leaving, its stdin is closed; then the reaper sends its process group SIGTERM, and then SIGKILL.
    """
    # The reaper and the server each get a new session, so that Ctrl-C and signals to our group do not reach them.
    reaper = subprocess.Popen(
        [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py")), str(os.getpid())],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
        start_new_session=True,
    )

    async def end_group() -> None:
        assert reaper.stdin
        reaper.stdin.close()
        await in_thread(reaper.wait)

    process = ServerProcess(reaper)
    try:
        await _start(process, program)
    except BaseException as error:
        await end_group()
        if isinstance(error, OSError | ValueError):
            raise LaunchError(_explain_launch_error(program, error)) from error
        raise
    async with contextlib.AsyncExitStack() as cleanup:
        cleanup.callback(process.close)
        cleanup.push_async_callback(process.wait_for_exit)
        cleanup.push_async_callback(end_group)
        cleanup.push_async_callback(process.close_stdin_and_wait)
        yield process


async def _start(process: ServerProcess, program: StdioTarget) -> None:
    start = functools.partial(
        asyncio.get_running_loop().subprocess_exec, lambda: process, cwd=program.folder, start_new_session=True
    )
    if program.sandbox is None:
        await start(*program.arguments, env=program.env)
        return
    protected = await in_thread(program.sandbox.find_protected)
    with program.sandbox.launch(program.arguments, protected) as (arguments, descriptors):
        await start(*arguments, env={}, pass_fds=descriptors)


def _explain_launch_error(program: StdioTarget, error: OSError | ValueError) -> str:
    command = program.arguments[0]
    if not program.folder.is_dir():
        return f"its working folder {display_path(program.folder)} does not exist. Correct its cwd"
    if not isinstance(error, FileNotFoundError):
        return f"'{command}' cannot be run ({getattr(error, 'strerror', None) or error})"
    remedy = "Put the arguments under args" if " " in command else "Install it, or give its full path"
    return f"the program '{command}' was not found. {remedy}"


def _describe_exit(status: int | None) -> str:
    if status is None:
        return "it closed its output"
    if status >= 0:
        return f"it exited with status {status}"
    return f"it was ended by signal {-status} ({signal.strsignal(-status)})"


def sanitize_json(lines: bytes | bytearray) -> str:
    """Replaces invalid UTF-8 and lone surrogate escapes with U+FFFD, so that the MCP SDK does not drop the message.

    JavaScript servers send a lone surrogate when they truncate text in the middle of an emoji.
    """
    text = lines.decode(errors="replace")
    return _ESCAPES.sub(lambda found: "\ufffd" if found[1] else found[0], text) if _SURROGATE.search(text) else text


def _messages_in(line: str) -> list[Json]:
    """The messages in a line. Notifications that we do not use are dropped, since a flood would delay replies."""
    batch = _json_at(line, 0)
    if batch is None and (start := _MESSAGE_START.search(line)):
        # The message follows stray output on the same line. Ignore a request here: it is ours, echoed in a log.
        found = _json_at(line, start.start())
        batch = found if isinstance(found, dict) and "method" not in found else None
    candidates = batch if isinstance(batch, list) else [batch]
    messages = (each for each in candidates if isinstance(each, dict) and "jsonrpc" in each)
    return [each for each in messages if "id" in each or each.get("method") in _NOTIFICATIONS]


def _json_at(line: str, start: int) -> object:
    try:
        return _DECODER.raw_decode(line, start)[0]
    except (ValueError, RecursionError):
        return None
