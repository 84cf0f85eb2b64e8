"""Keeps sessions in the user's state folder: a folder for each workspace, and in it a journal for each session."""

from __future__ import annotations

import contextlib
import dataclasses
import os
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
from mas_runtime.sessions.retention import UNNAMED_KEPT_COUNT, Retention
from mas_runtime.sessions.store import Lease, SessionInfo, SessionStore, is_generated_name, open_store, session_key
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.sessions.usage_log import keep_usage_of

if TYPE_CHECKING:
    from mas_runtime.sessions.database import Database, Schema
    from mas_runtime.sessions.file_index import FileIndex
    from mas_runtime.sessions.summary import SessionFilter, SessionPage


INDEX = "index.db"


class FileStore:
    """A `SessionStore` in one folder."""

    is_remote = False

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
        return JournalFile(self.path_of(name), name)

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
        with contextlib.closing(JournalFile(self.path_of(name), name)) as journal:
            keep_usage_of(self.path_of(name))
            journal.delete()
        if (self.folder / INDEX).exists():  # At once, since the index holds some of the session's text.
            self._index.refresh(scan=False, also=self.path_of(name).name)

    def is_due_for_pruning(self, retention: Retention) -> bool:
        try:
            return retention.is_due(self._pruned_marker(retention).stat().st_mtime)
        except OSError:
            return True

    def prune(self, retention: Retention) -> None:
        with contextlib.suppress(OSError):  # There is no folder yet, or it is read-only.
            self._pruned_marker(retention).touch()
            if self._may_have_expired(retention):
                self._index.refresh(scan=True)
                for name, updated in retention.expired(self._index.database).items():
                    self._delete_unchanged(name, updated)
            self.reindex()

    def reindex(self) -> None:
        """Has the index, if there is one, take in journals that were added or removed by other means."""
        if (self.folder / INDEX).exists():
            self._index.refresh(scan=True)

    def database(self, schema: Schema) -> Database:
        from mas_runtime.sessions.database import SqliteDatabase

        return SqliteDatabase(schema, self.folder / "store.db")

    @cached_property
    def _index(self) -> FileIndex:
        from mas_runtime.sessions.file_index import FileIndex

        return FileIndex(self.folder / INDEX)

    def _pruned_marker(self, retention: Retention) -> Path:
        return self.folder / (f".pruned-{digest(retention)[:8]}" if retention.keep_days else ".pruned")

    def _may_have_expired(self, retention: Retention) -> bool:
        """Goes by the files' names and times, so that most commands need not open the index."""
        newest_expiry, unnamed = retention.newest_expiry(), 0
        with os.scandir(self.folder) as entries:
            for entry in (each for each in entries if each.name.endswith(".jsonl")):
                unnamed += (is_generated := is_generated_name(entry.name.removesuffix(".jsonl")))
                with contextlib.suppress(FileNotFoundError):  # Another process may be deleting it.
                    if (is_generated or retention.keep_days) and entry.stat().st_mtime < newest_expiry:
                        return True
        return unnamed > UNNAMED_KEPT_COUNT

    def _delete_unchanged(self, name: str, updated: float) -> None:
        with (
            contextlib.suppress(MasError),
            contextlib.closing(JournalFile(path := self.path_of(name), name)) as journal,
        ):
            if path.stat().st_mtime == updated:
                keep_usage_of(path)
                journal.delete()


def visible_sessions(workspace: Path | None = None) -> list[tuple[SessionStore, SessionInfo]]:
    """The sessions that a command can name, newest first.

    Those are the workspace's own. If no workspace is given, it is the current one, and sessions of other
    workspaces count too if they were started from the current folder.
    """
    own, others = _stores(workspace)
    found: list[tuple[SessionStore, SessionInfo]] = [(own, info) for info in own.list()]
    found += [(store, info) for store in others for info in store.list() if info.folder == os.getcwd()]
    return sorted(found, key=lambda pair: pair[1].updated, reverse=True)


def store_holding(name: str, workspace: Path | None = None) -> SessionStore:
    """The store of one of the `visible_sessions`. Raises SetupError if there is no such session."""
    own, others = _stores(workspace)
    if own.path_of(name).is_file() if isinstance(own, FileStore) else own.page({"name": name}).sessions:
        return own
    headers = {store: read_header(store.path_of(name)) for store in others if store.path_of(name).is_file()}
    started_here = [store for store, header in headers.items() if header.get("folder") == os.getcwd()]
    if len(started_here) == 1:
        return started_here[0]
    if headers:
        roots = ", ".join(display_path(header.get("workspace", "")) for header in headers.values())
        raise SetupError(f"the session '{name}' belongs to another workspace: {roots}. Name it with --workspace.")
    if own.is_remote and FileStore.for_workspace(workspace_root(workspace)).path_of(name).is_file():
        raise SetupError(
            f"the session '{name}' is not in the database, but in this workspace's files. "
            "`mas-ctl sessions migrate` copies those."
        )
    known = [info for _, info in visible_sessions(workspace)]
    names = [info.name for info in known if info.is_named] or [info.name for info in known]
    remedy = suggest(name, names[:50], label="There are")
    raise SetupError(f"there is no session '{name}' in this workspace. {remedy or 'Start one with chat --session.'}")


def find_session(name: str, workspace: Path | None = None) -> StoredSession:
    """Reads one of the `visible_sessions`. Raises SetupError if there is no such session."""
    if stored := store_holding(name, workspace).read(name):
        return stored
    raise SetupError(f"the session '{name}' has just been removed.")


def workspace_root(workspace: Path | None) -> Path:
    return find_workspace(absolute(workspace or "."), Files(), Findings()).root


def _stores(workspace: Path | None) -> tuple[SessionStore, list[FileStore]]:
    """The workspace's own store. If that is on files and no workspace is given, those of all others too."""
    own = open_store(workspace_root(workspace))
    if workspace or not isinstance(own, FileStore):
        return own, []
    return own, [FileStore(folder) for folder in own.folder.parent.glob("*") if folder != own.folder]
