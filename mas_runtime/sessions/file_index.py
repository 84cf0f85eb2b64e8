"""The file store's index of summaries. The journals stay the truth: the index may be deleted, and is then rebuilt.

A writer never opens the index, which would slow every command. It leaves an empty marker file in `changed/`, and the
next reader takes in what was added to that journal. A scan of the folder finds journals that came in other ways, such
as from an earlier release or a backup.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from mas_runtime.core.errors import StoreUnavailableError
from mas_runtime.core.locks import is_locked
from mas_runtime.sessions.database import Execute, Schema, SqliteDatabase
from mas_runtime.sessions.journal import SHAPE_ERRORS, mark_changed, marker_of, read_header
from mas_runtime.sessions.summary import SessionFilter, SessionPage, SessionSummary
from mas_runtime.sessions.summary_table import CREATE_SUMMARIES, columns_of, select_page, summary_of

_CREATE_JOURNALS = """
    CREATE TABLE mas_journals (
        file TEXT PRIMARY KEY, version TEXT NOT NULL, seal TEXT NOT NULL, read_to BIGINT NOT NULL
    )
"""
_SCHEMA = Schema("index", [CREATE_SUMMARIES + _CREATE_JOURNALS])
_BATCH = 200
_QUICK_SCAN_S = 0.02


class FileIndex:
    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        self.database = SqliteDatabase(_SCHEMA, path, durable=False)
        self._scan_is_quick = True
        self._lock, self._paging = threading.Lock(), threading.Lock()

    def page(self, where: SessionFilter, cursor: str | None, limit: int) -> SessionPage:
        """The first call scans the folder. Later ones do so only while that is quick."""
        if not self._folder.is_dir():
            return SessionPage([], None)
        with self._paging, self._rebuilt_if_corrupt():
            self._refresh(scan=self._scan_is_quick or not self.database.path.exists())
            return self._select(where, cursor, limit)
        return self._select(where, cursor, limit)

    def refresh(self, *, scan: bool, also: str = "") -> None:
        """Takes in the marked journals and the one named `also`; with `scan`, all that differ from the index."""
        with self._rebuilt_if_corrupt():
            self._refresh(scan, also)

    def _select(self, where: SessionFilter, cursor: str | None, limit: int) -> SessionPage:
        with self._lock, self.database.transaction() as execute:
            return select_page(execute, where, cursor, limit)

    @contextlib.contextmanager
    def _rebuilt_if_corrupt(self) -> Iterator[None]:
        """The index is never synced to disk, so a power cut can damage it."""
        try:
            yield
        except StoreUnavailableError as error:
            if getattr(error.__cause__, "sqlite_errorname", "") not in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                raise
            self.database.path.unlink(missing_ok=True)
            self._refresh(scan=True)

    def _refresh(self, scan: bool, also: str = "") -> None:
        changed = self._scan() if scan else set()
        with self._lock, contextlib.suppress(FileNotFoundError):
            changed.update(f"{marker}.jsonl" for marker in os.listdir(self._folder / "changed"))
        files = sorted(filter(None, {*changed, also}))
        for start in range(0, len(files), _BATCH):
            with self._lock, self.database.transaction() as execute:
                for file in files[start : start + _BATCH]:
                    self._update(execute, self._folder / file)
            time.sleep(0.001 if start else 0)  # Python's locks are not fair, so a page could wait for all batches.

    def _scan(self) -> set[str]:
        began, found = time.thread_time(), set()
        with self._lock:
            known = set(self.database.execute("SELECT file, version FROM mas_journals"))
        with os.scandir(self._folder) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):  # Another process may be deleting it.
                    if entry.name.endswith(".jsonl"):
                        found.add((entry.name, _version(entry.stat())))
        self._scan_is_quick = time.thread_time() - began < _QUICK_SCAN_S
        return {file for file, _ in known ^ found}

    def _update(self, execute: Execute, path: Path) -> None:
        """Brings a journal's row up to date, or removes it if the journal has gone."""
        # In this order no write is missed: a writer locks the journal, then marks it, and then writes.
        marker_of(path).unlink(missing_ok=True)
        if is_held := is_locked(path):
            mark_changed(path)
        name = unquote(path.stem)
        known = execute(
            "SELECT summary, status, updated, version, seal, read_to FROM mas_sessions, mas_journals "
            "WHERE name = ? AND file = ?",
            [name, path.name],
        )
        try:
            status = path.stat()
        except FileNotFoundError:
            status = None
        if status is None or not status.st_size:
            execute("DELETE FROM mas_sessions WHERE name = ?", [name])
            execute("DELETE FROM mas_journals WHERE file = ?", [path.name])
            return
        if known and known[0][3] == _version(status) and (is_held or known[0][1] != "running"):
            return
        header = read_header(path)
        seal, summary, read_to = str(header.get("seal", "")), SessionSummary.of_header(name, header), 0
        if known and known[0][4] == seal and known[0][1] != "damaged" and known[0][5] < status.st_size:
            summary, read_to = summary_of(known[0]), known[0][5]
        read_to = _read_on(path, read_to, summary, seal)
        summary.updated = status.st_mtime
        if summary.status == "running" and not (is_held or is_locked(path)):
            summary.status = "unfinished"
        columns = columns_of(summary)
        places = ", ".join("?" * len(columns))
        execute(f"REPLACE INTO mas_sessions ({', '.join(columns)}) VALUES ({places})", list(columns.values()))
        execute("REPLACE INTO mas_journals VALUES (?, ?, ?, ?)", [path.name, _version(status), seal, read_to])


def _read_on(path: Path, offset: int, summary: SessionSummary, seal: str) -> int:
    """Gives the summary the whole lines from `offset` on, and returns where they end."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            for line in file:
                if line.endswith(b"\n"):
                    if not line.rstrip().endswith(b"}"):
                        raise ValueError
                    summary.observe_line(line, seal)
                    offset += len(line)
        if not seal and offset:
            summary.status = "damaged"
    except (OSError, RecursionError, *SHAPE_ERRORS):
        summary.status = "damaged"
    return offset


def _version(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"
