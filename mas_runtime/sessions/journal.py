"""The journal file of one session: a header line, then one JSON line for each event."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import time
from pathlib import Path
from typing import cast

from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.core.event_json import as_line
from mas_runtime.core.events import Event
from mas_runtime.core.locks import close_locked, is_locked, open_locked
from mas_runtime.core.messages import Json
from mas_runtime.core.nesting import MAX_JSON_DEPTH, nests_too_deep
from mas_runtime.core.threads import in_thread
from mas_runtime.kernel.session import SessionState
from mas_runtime.sessions.store import session_busy
from mas_runtime.sessions.stored import StoredSession

JOURNAL_FORMAT = 1
_FAST_FSYNC_S = 0.001
SHAPE_ERRORS = (LookupError, TypeError, AttributeError, ValueError, OverflowError)
_REQUIRED_FIELDS = {"seq": int, "timestamp": str, "agent": str}


class JournalFile:
    """The file store's `Lease`: an open journal, locked with `flock`."""

    _fsync_is_fast = False

    def __init__(self, path: Path, session: str) -> None:
        self._path, self._session = path, session
        self._folder_is_synced = self._is_marked = False
        try:
            self._fd = self._open_locked()
        except BlockingIOError:
            raise session_busy(session) from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE):
                raise self._write_error(error) from None
            raise SetupError(
                f"cannot open the session's journal {path}: {error.strerror}. "
                "Set XDG_STATE_HOME to a folder that you can write to."
            ) from None
        self.size = os.fstat(self._fd).st_size

    @property
    def version(self) -> object:
        status = os.fstat(self._fd)
        return status.st_ino, status.st_size, status.st_mtime_ns

    def read(self) -> StoredSession | None:
        """Also cuts off a last line that a crash left incomplete, so that the next event starts on a new line."""
        if not self.size:
            return None
        stored, intact = read_journal(self._path, self._session)
        if intact < self.size:
            os.ftruncate(self._fd, intact)
            self.size = intact
        return stored if stored.header else None

    def create(self, header: Json) -> None:
        self.append(as_line({"journal": JOURNAL_FORMAT, **header}))

    def append(self, lines: bytes) -> None:
        try:
            if not self._is_marked:
                mark_changed(self._path)
                self._is_marked = True
            written = 0
            while written < len(lines):
                written += os.write(self._fd, lines[written:])
        except OSError as error:
            with contextlib.suppress(OSError):  # A full disk must leave no half line for the next event to run into.
                os.ftruncate(self._fd, self.size)
            raise self._write_error(error) from None
        self.size += len(lines)

    async def flush(self, *, durable: bool = False) -> None:
        if not durable:
            return  # `append` does not buffer.
        # On a fast disk a thread costs more than the wait. On a slow one, other conversations must not wait too.
        if JournalFile._fsync_is_fast:
            self._fsync(self._fd)
        else:
            # A copy, since a background turn can end, and close the journal, while its request waits here.
            with open(os.dup(self._fd), "rb", buffering=0) as copy:
                await in_thread(lambda: self._fsync(copy.fileno()))

    def close(self) -> None:
        if not self.size:
            self._path.unlink(missing_ok=True)
        close_locked(self._fd)

    def delete(self) -> None:
        self._path.unlink()
        marker_of(self._path).unlink(missing_ok=True)

    def _fsync(self, fd: int) -> None:
        began = time.monotonic()
        try:
            os.fsync(fd)
            if not self._folder_is_synced:  # Or a power cut could lose the new file's name.
                self._folder_is_synced = True
                folder = os.open(self._path.parent, os.O_RDONLY)
                with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
                    os.fsync(folder)
                os.close(folder)
        except OSError as error:
            raise self._write_error(error) from None
        JournalFile._fsync_is_fast = time.monotonic() - began < _FAST_FSYNC_S

    def _open_locked(self) -> int:
        while True:
            try:
                fd = open_locked(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
            except FileNotFoundError:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                continue
            except BlockingIOError:
                if is_locked(self._path):
                    raise
                continue  # Another process was only asking whether it is locked.
            if os.fstat(fd).st_nlink:  # Without a link, the lock's previous holder has just deleted the file.
                return fd
            close_locked(fd)

    def _write_error(self, error: OSError) -> RunError:
        return RunError(
            f"cannot write the session's journal {self._path}: {error.strerror}. Nothing that was recorded is lost. "
            f"Make room, then run: mas-ctl resume {self._session}"
        )


def marker_of(path: Path) -> Path:
    return path.parent.joinpath("changed", path.stem)


def mark_changed(path: Path) -> None:
    """Tells the index in `file_index.py` to look at this journal again."""
    os.close(open_making_folder(marker_of(path), os.O_RDONLY))


def open_making_folder(path: Path, flags: int) -> int:
    """Opens or creates a private file. Its folder is nearly always there, so that is not checked first."""
    try:
        return os.open(path, flags | os.O_CREAT, 0o600)
    except FileNotFoundError:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return os.open(path, flags | os.O_CREAT, 0o600)


def read_journal(path: Path, session: str) -> tuple[StoredSession, int]:
    """The session, and the size in bytes of the lines that are intact. It takes no lock.

    A last line that a crash tore is ignored; any other damage raises SetupError. A file without one whole line
    gives an empty header.
    """
    lines = path.read_bytes().split(b"\n")[:-1]
    records = []
    for number, line in enumerate(lines, 1):
        record = _parse(line)
        if number == 1 and record:
            check_format(path, record)
        elif not record or not isinstance(record.get("event"), str):
            if number == len(lines) > 1:  # After a power cut, even the line end may be there without the line.
                break
            raise _damaged(path, number)
        records.append(record)
    events = cast(list[Event], records[1:])
    if (index := _first_invalid_event(events, lines[1:])) is not None:
        raise _damaged(path, index + 2)
    stored = StoredSession(session, records[0] if records else {}, events, str(path))
    return stored, sum(len(line) + 1 for line in lines[: len(records)])


def read_header(path: Path) -> Json:
    """A journal's first line, or an empty dict if that cannot be read."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return _parse(file.readline(65536))
    return {}


def _damaged(path: Path, number: int) -> SetupError:
    return SetupError(
        f"{path}:{number}: this line of the session's journal is damaged. "
        "Delete it and the lines after it to keep the earlier ones, or remove the session."
    )


def _parse(line: bytes) -> Json:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def check_format(path: Path | str, header: Json) -> None:
    version = header.get("journal")
    if not isinstance(version, int) or not isinstance(header.get("seal"), str):
        raise SetupError(f"{path}:1: this is not a session's journal. Move the file away, or use another name.")
    if version > JOURNAL_FORMAT:
        raise SetupError(
            f"{path} has journal format {version}, and this mas-ctl reads up to {JOURNAL_FORMAT}. Upgrade mas-ctl."
        )


def _first_invalid_event(events: list[Event], lines: list[bytes]) -> int | None:
    """The index of the first event that is valid JSON but has the wrong shape.

    The check is to rebuild the session's state from the events, so there is no second schema to keep up to date.
    If the fault shows only when the turn's messages are built, the index is that of the turn's start.
    """
    state, turn_index, max_depth = SessionState(), 0, 3 * MAX_JSON_DEPTH
    for index, (event, line) in enumerate(zip(events, lines, strict=False)):
        if event["event"] == "turn_start":
            if not _builds_messages(state):
                return turn_index
            turn_index, state = index, SessionState()
        if not all(isinstance(event.get(name), kind) for name, kind in _REQUIRED_FIELDS.items()):
            return index
        if line.count(b"[") + line.count(b"{") > max_depth and nests_too_deep(event, max_depth):
            return index
        try:
            state.observe(event)
        except SHAPE_ERRORS:
            return index
    return None if _builds_messages(state) else turn_index


def _builds_messages(state: SessionState) -> bool:
    try:
        return state.latest is None or (bool(state.latest.messages()) and isinstance(state.turn_count, int))
    except SHAPE_ERRORS:
        return False
