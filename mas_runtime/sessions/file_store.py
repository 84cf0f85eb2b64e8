"""Keeps sessions in the user's state folder: a folder for each workspace, and in it a journal for each session."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from mas_runtime.compiler.files import Files, absolute
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.workspace import find_workspace
from mas_runtime.core.errors import MasError, SetupError
from mas_runtime.core.locks import is_locked
from mas_runtime.core.messages import digest
from mas_runtime.core.problems import display_path, suggest
from mas_runtime.core.xdg import user_folder
from mas_runtime.sessions.journal import JournalFile, read_header, read_journal
from mas_runtime.sessions.store import Lease, SessionInfo, SessionStore, session_key
from mas_runtime.sessions.stored import StoredSession

if TYPE_CHECKING:
    from mas_runtime.sessions.database import Database, Schema
    from mas_runtime.sessions.file_index import FileIndex
    from mas_runtime.sessions.summary import SessionFilter, SessionPage

UNNAMED_KEPT_DAYS = 30
UNNAMED_KEPT_COUNT = 5000
_PRUNE_EVERY_S = 3600
_GENERATED_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{10}\.jsonl")


class FileStore:
    """A `SessionStore` in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def for_workspace(cls, root: str | Path) -> FileStore:
        return cls(user_folder("state") / "sessions" / digest(os.path.realpath(root))[:16])

    @property
    def location(self) -> str:
        return str(self.folder)

    def path_of(self, name: str) -> Path:
        return self.folder / f"{session_key(name)}.jsonl"

    def open(self, name: str) -> Lease:
        journal = JournalFile(self.path_of(name), name)
        if not journal.size:
            self._prune()
        return journal

    def read(self, name: str, after: int = 0) -> StoredSession | None:
        try:
            stored, _ = read_journal(self.path_of(name), name)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        return dataclasses.replace(stored, sealed=[event for event in stored.sealed if event["seq"] > after])

    def list(self) -> Sequence[SessionInfo]:
        found = []
        for path in self.folder.glob("*.jsonl"):
            with contextlib.suppress(FileNotFoundError):  # Another process may be deleting it.
                header, updated = read_header(path), path.stat().st_mtime
                is_named, folder = bool(header.get("named", True)), str(header.get("folder", ""))
                found.append(SessionInfo(unquote(path.stem), is_named, folder, updated))
        return sorted(found, key=lambda info: info.updated, reverse=True)

    def page(self, where: SessionFilter, cursor: str | None = None, limit: int = 50) -> SessionPage:
        return self._index.page(where, cursor, limit)

    def is_held(self, name: str) -> bool:
        return is_locked(self.path_of(name))

    def delete(self, name: str) -> None:
        with contextlib.closing(JournalFile(self.path_of(name), name)):
            self.path_of(name).unlink()
        self._index.update([self.path_of(name).name])  # At once, since the index holds some of the session's text.

    def database(self, schema: Schema) -> Database:
        from mas_runtime.sessions.database import SqliteDatabase

        return SqliteDatabase(schema, self.folder / "store.db")

    @cached_property
    def _index(self) -> FileIndex:
        from mas_runtime.sessions.file_index import FileIndex

        return FileIndex(self.folder)

    def _prune(self) -> None:
        """Deletes old unnamed sessions, at most once an hour."""
        marker, now = self.folder / ".pruned", time.time()
        with contextlib.suppress(OSError):
            if marker.exists() and now - marker.stat().st_mtime < _PRUNE_EVERY_S:
                return
            marker.touch()
            files = [each for each in os.scandir(self.folder) if _GENERATED_NAME.fullmatch(each.name)]
            for rank, file in enumerate(sorted(files, key=lambda each: each.stat().st_mtime, reverse=True)):
                if rank >= UNNAMED_KEPT_COUNT or now - file.stat().st_mtime > UNNAMED_KEPT_DAYS * 86400:
                    _delete_unless_needed(Path(file.path))


def _delete_unless_needed(path: Path) -> None:
    """A session stays if the user named it, if it is in use, or if it waits for a person."""
    if read_header(path).get("named", True):
        return
    with contextlib.suppress(MasError), contextlib.closing(JournalFile(path, path.stem)):
        events = read_journal(path, path.stem)[0].sealed
        if [event["status"] for event in events if event["event"] == "turn_end"][-1:] != ["suspended"]:
            path.unlink()


def visible_sessions(workspace: Path | None = None) -> list[tuple[SessionStore, SessionInfo]]:
    """The sessions that a command can name, newest first.

    Those are the workspace's own. If no workspace is given, it is the current one, and sessions of other
    workspaces count too if they were started from the current folder.
    """
    own, *others = _stores(workspace)
    found: list[tuple[SessionStore, SessionInfo]] = [(own, info) for info in own.list()]
    found += [(store, info) for store in others for info in store.list() if info.folder == os.getcwd()]
    return sorted(found, key=lambda pair: pair[1].updated, reverse=True)


def store_holding(name: str, workspace: Path | None = None) -> SessionStore:
    """The store of one of the `visible_sessions`. Raises SetupError if there is no such session."""
    own, *others = _stores(workspace)
    if own.path_of(name).is_file():
        return own
    headers = {store: read_header(store.path_of(name)) for store in others if store.path_of(name).is_file()}
    started_here = [store for store, header in headers.items() if header.get("folder") == os.getcwd()]
    if len(started_here) == 1:
        return started_here[0]
    if headers:
        roots = ", ".join(display_path(header.get("workspace", "")) for header in headers.values())
        raise SetupError(f"the session '{name}' belongs to another workspace: {roots}. Name it with --workspace.")
    known = [info for _, info in visible_sessions(workspace)]
    names = [info.name for info in known if info.is_named] or [info.name for info in known]
    remedy = suggest(name, names[:50], label="There are")
    raise SetupError(f"there is no session '{name}' in this workspace. {remedy or 'Start one with chat --session.'}")


def find_session(name: str, workspace: Path | None = None) -> StoredSession:
    """Reads one of the `visible_sessions`. Raises SetupError if there is no such session."""
    if stored := store_holding(name, workspace).read(name):
        return stored
    raise SetupError(f"the session '{name}' has just been removed.")


def _stores(workspace: Path | None) -> list[FileStore]:
    """The workspace's own store first. If no workspace is given, those of all others follow."""
    own = FileStore.for_workspace(find_workspace(absolute(workspace or "."), Files(), Findings()).root)
    others = [] if workspace else [folder for folder in own.folder.parent.glob("*") if folder != own.folder]
    return [own, *map(FileStore, others)]
