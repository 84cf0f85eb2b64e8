"""The server's log: one JSON object a line, on stderr. It never contains queries or answers."""

from __future__ import annotations

import contextlib
import json
import logging
import sys
import threading
import traceback

from mas_runtime.core.event_json import timestamp
from mas_runtime.core.secrets import Secrets

_BURST_S = 10


class JsonLog(logging.Handler):
    """Writes the server's own entries. As a `logging` handler, it also writes the warnings of libraries."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.secrets = Secrets()
        self.with_content = False
        """Whether to log error messages, which may quote the conversation."""
        self._repeats: dict[str, int] = {}
        """The warnings and errors of this period, as JSON, and how often each has been left out since."""
        self._repeats_lock = threading.Lock()

    def write(self, event: str, level: str = "info", **fields: object) -> None:
        """A warning or an error that repeats within `_BURST_S` is only counted. `flush` then writes the count."""
        entry = {"level": level, "event": event, **self.secrets.redact(fields)}
        if level in ("debug", "info") or not self._is_repeat(json.dumps(entry)):
            _write_line(entry)

    def flush(self) -> None:
        with self._repeats_lock:
            repeats, self._repeats = self._repeats, {}
        for entry, count in repeats.items():
            if count:
                _write_line(json.loads(entry) | {"repeated": count})

    def _is_repeat(self, entry: str) -> bool:
        with self._repeats_lock:
            if not self._repeats:
                # Not the event loop's timer: libraries log from any thread.
                timer = threading.Timer(_BURST_S, self.flush)
                timer.daemon = True
                timer.start()
            self._repeats[entry] = self._repeats.get(entry, -1) + 1
            return self._repeats[entry] > 0

    def warn(self, message: str) -> None:
        self.write("warning", "warning", message=message)

    def bug(self, error: BaseException, **fields: object) -> None:
        """Logs an unexpected exception, with its stack frames."""
        frames = [f"{each.filename}:{each.lineno}" for each in traceback.extract_tb(error.__traceback__)]
        text = {"error": str(error)} if self.with_content else {}
        self.write("bug", "error", error_type=type(error).__name__, frames=frames, **text, **fields)

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        fields = {"logger": record.name, "place": f"{record.module}:{record.lineno}"}
        fields |= {"error_type": type(error).__name__} if error else {}
        if self.with_content:
            fields |= {"message": record.getMessage()} | ({"error": str(error)} if error else {})
        self.write("library", record.levelname.lower(), **fields)


def _write_line(entry: dict[str, object]) -> None:
    with contextlib.suppress(OSError):  # A closed stderr must not fail requests.
        sys.stderr.write(json.dumps({"timestamp": timestamp(), **entry}) + "\n")
        sys.stderr.flush()
