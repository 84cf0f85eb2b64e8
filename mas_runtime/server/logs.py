"""The server's log: one JSON object a line, on stderr. It never contains queries or answers."""

from __future__ import annotations

import contextlib
import json
import logging
import sys
import traceback

from mas_runtime.core.event_json import timestamp
from mas_runtime.core.secrets import Secrets


class JsonLog(logging.Handler):
    """Writes the server's own entries. As a `logging` handler, it also writes the warnings of libraries."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.secrets = Secrets()
        self.with_content = False
        """Whether to log error messages, which may quote the conversation."""

    def write(self, event: str, level: str = "info", **fields: object) -> None:
        line = {"timestamp": timestamp(), "level": level, "event": event, **self.secrets.redact(fields)}
        with contextlib.suppress(OSError):  # A closed stderr must not fail requests.
            sys.stderr.write(json.dumps(line) + "\n")
            sys.stderr.flush()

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
