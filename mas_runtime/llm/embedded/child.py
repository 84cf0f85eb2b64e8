"""Runs a module in a child process, which can be killed at any moment and never writes to the user's terminal.

The child reads its settings from stdin, where no other user can see them, and reports in lines of JSON. It exits when
stdin closes, which happens however the parent ends.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.secrets import shorten
from mas_runtime.core.threads import in_thread

SendReport = Callable[[Json], None]


class ChildProcess:
    """The parent's handle on a child that runs `module`, a module of this package."""

    def __init__(self, module: str, settings: Json, env: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.{module}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=env,
            start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
        )
        assert self._process.stdin and self._process.stdout
        self._stdin, self._reports = self._process.stdin, self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(self._stdin.fileno(), json.dumps(settings).encode() + b"\n")

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    async def next_report(self) -> Json | None:
        """Waits for the child's next report. Returns None when the child has exited."""
        line = await in_thread(self._reports.readline)
        if not line.endswith(b"\n"):
            await in_thread(self._process.wait)
            return None
        report: Json = json.loads(line)
        if "error" in report:
            raise SetupError(report["error"])
        return report

    def exit_reason(self) -> str:
        """Why the child exited, from its exit status and the end of its stderr."""
        if self._process.poll() == -9:
            return "it was killed, perhaps for lack of memory"
        size = os.fstat(self._log.fileno()).st_size
        log = os.pread(self._log.fileno(), 8000, max(0, size - 8000)).decode(errors="replace")
        # When loading fails, the first error in llama.cpp's log is the cause and the rest are its echoes.
        errors = (
            re.findall(r"^[0-9.]+ E +(?:.*error loading model: )?(.+)", log, re.M) if self._process.poll() == 1 else []
        )
        last_error = errors[0] if errors else log.rstrip().rpartition("\n")[2]
        words = "".join(filter(str.isprintable, " ".join(last_error.split())))
        return shorten(words.strip(".: "), 300) or f"it ended with status {self._process.poll()}"

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._stdin, self._reports, self._log):
            file.close()


def run_as_child(work: Callable[[Json, SendReport], None]) -> None:
    """The child's entry point: reads the settings, runs `work`, and exits when the parent does."""
    settings = json.loads(sys.stdin.readline())
    reports = os.dup(1)
    os.dup2(2, 1)

    def report(fields: Json) -> None:
        os.write(reports, json.dumps(fields).encode() + b"\n")

    def exit_with_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        work(settings, report)
    except SetupError as error:
        report({"error": str(error)})
    except Exception as error:
        print(f"{type(error).__name__}: {error}".replace("\n", " "), file=sys.stderr, flush=True)
    os._exit(1)
