"""A session's private file: a header, then every event, whole. One process writes it at a time."""

from __future__ import annotations

import contextlib
import errno
import json
import os
from pathlib import Path
from typing import NamedTuple

from mas_runtime.core.errors import RunError, SessionBusyError, SetupError
from mas_runtime.core.event_json import as_line
from mas_runtime.core.events import Event
from mas_runtime.core.locks import close_locked, open_locked
from mas_runtime.core.messages import Json
from mas_runtime.sessions.journal_check import first_unusable

JOURNAL_FORMAT = 1


class Contents(NamedTuple):
    header: Json
    events: list[Event]
    size: int
    """Of the whole lines. What lies beyond was torn by a crash."""


def read_journal(path: Path) -> Contents:
    """Takes no lock. A journal without one whole line has an empty header."""
    data = path.read_bytes()
    lines = data.split(b"\n")[:-1]
    records = []
    for number, line in enumerate(lines, 1):
        record = _parsed(line)
        if number == 1 and record:
            _check_format(path, record)
        elif not record or not isinstance(record.get("event"), str):
            if number == len(lines) > 1:  # After a power cut, even the line end may be there without the line.
                break
            raise _damaged(path, number)
        records.append(record)
    if (at := first_unusable(records[1:], lines[1:])) is not None:
        raise _damaged(path, at + 2)
    return Contents(records[0] if records else {}, records[1:], sum(len(each) + 1 for each in lines[: len(records)]))


def read_header(path: Path) -> Json:
    """Empty if it cannot be read."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return _parsed(file.readline(65536))
    return {}


def _damaged(path: Path, number: int) -> SetupError:
    return SetupError(
        f"{path}:{number}: this line of the session's journal is damaged. "
        "Delete it and the lines after it to keep the earlier ones, or remove the session."
    )


def _parsed(line: bytes) -> Json:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def _check_format(path: Path, header: Json) -> None:
    version = header.get("journal")
    if not isinstance(version, int) or not isinstance(header.get("seal"), str):
        raise SetupError(f"{path}:1: this is not a session's journal. Move the file away, or use another name.")
    if version > JOURNAL_FORMAT:
        raise SetupError(
            f"{path} has journal format {version}, and this mas-ctl reads up to {JOURNAL_FORMAT}. Upgrade mas-ctl."
        )


class Journal:
    """Holds the lock until it is closed, or until the process dies."""

    def __init__(self, path: Path, session: str) -> None:
        self.path, self._session = path, session
        self._name_is_synced = False
        try:
            self._fd = self._open_locked()
        except BlockingIOError:
            raise SessionBusyError(
                f"the session '{session}' is in use by another process. Wait for it to end, or use another name."
            ) from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE):
                raise self._failure(error) from None
            raise SetupError(
                f"cannot open the session's journal {path}: {error.strerror}. "
                "Set XDG_STATE_HOME to a folder that you can write to."
            ) from None
        self._size = os.fstat(self._fd).st_size

    @property
    def stamp(self) -> tuple[int, int, int]:
        """Equal stamps mean that nobody has written in between."""
        status = os.fstat(self._fd)
        return status.st_ino, status.st_size, status.st_mtime_ns

    def read(self) -> Contents:
        contents = read_journal(self.path) if self._size else Contents({}, [], 0)
        if contents.size < self._size:
            os.ftruncate(self._fd, contents.size)
            self._size = contents.size
        return contents

    def start(self, header: Json) -> None:
        self.append(as_line({"journal": JOURNAL_FORMAT, **header}))

    def append(self, lines: bytes) -> None:
        """All or nothing, so that a full disk leaves no half line for the next event to run into."""
        try:
            written = 0
            while written < len(lines):
                written += os.write(self._fd, lines[written:])
        except OSError as error:
            with contextlib.suppress(OSError):
                os.ftruncate(self._fd, self._size)
            raise self._failure(error) from None
        self._size += len(lines)

    def sync(self) -> None:
        try:
            os.fsync(self._fd)
            if not self._name_is_synced:
                self._name_is_synced = True
                folder = os.open(self.path.parent, os.O_RDONLY)
                with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
                    os.fsync(folder)
                os.close(folder)
        except OSError as error:
            raise self._failure(error) from None

    def close(self) -> None:
        if not self._size:
            self.path.unlink(missing_ok=True)
        close_locked(self._fd)

    def _open_locked(self) -> int:
        while True:
            try:
                fd = open_locked(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
            except FileNotFoundError:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                continue
            if os.fstat(fd).st_nlink:  # Or else its last holder removed it just now.
                return fd
            close_locked(fd)

    def _failure(self, error: OSError) -> RunError:
        return RunError(
            f"cannot write the session's journal {self.path}: {error.strerror}. Nothing that was recorded is lost. "
            f"Make room, then run: mas-ctl resume {self._session}"
        )
