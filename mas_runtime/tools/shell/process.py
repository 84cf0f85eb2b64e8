"""Runs one command to its end or its time-out, and leaves no child behind."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mas_runtime.tools import protection
from mas_runtime.tools.shell.sandbox import Sandbox

MAX_OUTPUT_BYTES = 1_000_000
_POLL_S = 0.05


class Outcome(NamedTuple):
    output: str
    exit_code: int | None
    """None if the command was ended before it had finished."""
    undone: Sequence[str] = ()
    """The protected paths that the command created, and the protected links that it changed."""


class Deadline:
    """When a command must end: after some seconds, or as soon as its call is cancelled."""

    def __init__(self, seconds: float) -> None:
        self._at, self.cancelled = time.monotonic() + seconds, threading.Event()

    @property
    def passed(self) -> bool:
        return self.cancelled.is_set() or time.monotonic() > self._at


def run_in_sandbox(sandbox: Sandbox, words: Sequence[str], deadline: Deadline) -> Outcome:
    """Blocks. Bubblewrap dies with the thread that started it, so that thread has to wait for it."""
    protected = sandbox.find_protected()
    if not sandbox.writable:
        return _run_confined(sandbox, words, protected, deadline)
    before = protection.link_targets(path for path in protected if protection.is_within(path, sandbox.cwd))
    with _undone_if_killed([sandbox.cwd, sandbox.protection.paths, sandbox.protection.state, before]):
        outcome = _run_confined(sandbox, words, protected, deadline)
        return outcome._replace(undone=sandbox.protection.undo_new(sandbox.cwd, before))


def run_unconfined(words: Sequence[str], cwd: str, env: Mapping[str, str], deadline: Deadline) -> Outcome:
    with _start(words, env, cwd) as process:

        def end() -> None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

        try:
            return _collect(process, deadline)
        finally:
            end()


def _run_confined(sandbox: Sandbox, words: Sequence[str], protected: protection.Found, deadline: Deadline) -> Outcome:
    with sandbox.launch(words, protected) as ((bwrap, *arguments), descriptors), tempfile.TemporaryFile() as info:
        command = [bwrap, "--info-fd", str(info.fileno()), *arguments]
        with _start(command, {}, "/", [*descriptors, info.fileno()]) as process:
            try:
                return _collect(process, deadline)
            finally:
                # Kill the sandbox's process 1 and not bwrap, which then exits only once every child is gone.
                while process.poll() is None:
                    with contextlib.suppress(ValueError, ProcessLookupError):  # It has not started yet, or has ended.
                        os.kill(json.loads(os.pread(info.fileno(), 4096, 0))["child-pid"], signal.SIGKILL)
                        process.wait()
                    time.sleep(0.001)


def _start(
    words: Sequence[str], env: Mapping[str, str], cwd: str, descriptors: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    # In a new session, a command has no terminal to read or type into, and Ctrl-C does not reach it.
    return subprocess.Popen(
        words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=cwd,
        env=env,
        pass_fds=descriptors,
        start_new_session=True,
    )


def _collect(process: subprocess.Popen[bytes], deadline: Deadline) -> Outcome:
    """Reads the output until the process exits or the deadline passes. Of a long output, both ends are kept."""
    assert process.stdout
    half, kept, dropped = MAX_OUTPUT_BYTES // 2, bytearray(), 0
    pipe = select.poll()
    pipe.register(process.stdout, select.POLLIN)
    while not deadline.passed:
        exited = process.poll() is not None  # A child in the background may keep the pipe open.
        if not pipe.poll(0 if exited else _POLL_S * 1000):
            if exited:
                break
        elif data := os.read(process.stdout.fileno(), 1 << 20):
            kept += data
            dropped += max(len(kept) - MAX_OUTPUT_BYTES, 0)
            del kept[half:-half]
        elif exited:
            break
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_S)
    if dropped:
        kept[half:half] = f"\n[{dropped:,} bytes of output are left out here.]\n".encode()
    code = process.poll()
    return Outcome(kept.decode(errors="replace"), 128 - code if code and code < 0 else code)


@contextlib.contextmanager
def _undone_if_killed(arguments: object) -> Iterator[None]:
    """If the block does not end in order, as after SIGKILL, a watchdog runs `protection.main`.

    The watchdog is a shell that waits for its stdin to close, so that a command does not pay for starting Python.
    """
    with tempfile.TemporaryFile("w+", encoding="ascii") as file:
        json.dump(arguments, file)
        file.flush()
        script = [sys.executable, "-I", "-S", protection.__file__, f"/proc/self/fd/{file.fileno()}"]
        with subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _; exec "$@"', "sh", *script],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            pass_fds=[file.fileno()],
            start_new_session=True,
        ) as watchdog:
            yield
            watchdog.kill()
