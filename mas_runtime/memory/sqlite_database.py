"""A versioned SQLite file with sqlite-vec, which the memory store and the knowledge index are both built on."""

from __future__ import annotations

import contextlib
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import apsw
import sqlite_vec  # type: ignore[import-untyped]

from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.memory.sqlite_binary_index import BinaryIndex

_BUSY_S = 60
_COMMON_SCHEMA = """
    create table settings (name text primary key, value not null) without rowid;
    create table vectors (id integer primary key, data blob not null);
"""


class VectorDatabase(ABC):
    """Methods block, and are called by one thread at a time. Several processes may have the file open."""

    schema: ClassVar[str]
    application_id: ClassVar[int]
    embedded_table: ClassVar[str]
    """The table whose rows have vectors, with the columns that `BinaryIndex` needs."""
    kind: ClassVar[str]
    """What messages call such a file."""
    remedy: ClassVar[str]
    """What to do about a file that cannot be used, as a clause in lower case."""

    def __init__(self, path: Path | None, name: str) -> None:
        self.name = name
        self._deleted = False
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                # Only for a new file: closing a descriptor drops the locks that this process holds on its file.
                with contextlib.suppress(FileExistsError):
                    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            self._db = apsw.Connection(str(path or ":memory:"))
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise
        except (OSError, apsw.Error) as error:
            cause = getattr(error, "strerror", None) or error
            remedy = f"Check the file and its folder, or {self.remedy}."
            raise SetupError(f"{self.name} cannot be opened as {self.kind} ({cause}). {remedy}") from error
        self._binary_index = BinaryIndex(self._db, self.embedded_table)

    @abstractmethod
    def _check_format(self, found: int) -> None:
        """Raises SetupError if this release cannot read that version of the format."""

    def _prepare(self) -> None:
        self._db.set_busy_timeout(_BUSY_S * 1000)
        self._db.enable_load_extension(True)
        self._db.load_extension(sqlite_vec.loadable_path())
        self._db.enable_load_extension(False)
        # Five default vectors fill a page of this size; a page of half the size wastes a quarter.
        self._db.execute("pragma page_size = 8192; pragma cache_size = -32000; pragma secure_delete = on").fetchall()
        if not self._has_schema():
            with self._begin("immediate"):
                if not self._has_schema():
                    self._db.execute(f"{_COMMON_SCHEMA} {self.schema} pragma application_id = {self.application_id}")
        # Changing the journal mode does not wait for other processes by itself.
        deadline = time.monotonic() + _BUSY_S
        while True:
            try:
                self._db.pragma("journal_mode", "wal")
                return
            except apsw.ReadOnlyError:
                return
            except apsw.BusyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def _has_schema(self) -> bool:
        application, version, tables = self._query_one(
            "select *, (select count(*) from sqlite_schema) from pragma_application_id, pragma_user_version"
        )
        if tables and application != self.application_id:
            raise SetupError(f"{self.name} is another program's database. {self.remedy[0].upper()}{self.remedy[1:]}.")
        self._check_format(version)
        return bool(tables)

    @contextlib.contextmanager
    def _begin(self, mode: str) -> Iterator[None]:
        self._db.execute(f"begin {mode}")
        try:
            yield
            self._db.execute("commit")
        finally:
            if self._db.in_transaction:
                self._db.execute("rollback")

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        try:
            with self._begin("immediate" if write else "deferred"):
                yield
                if write:
                    self._binary_index.rebuild_if_grown()
            if self._deleted:
                # The write-ahead log still holds the deleted text.
                self._deleted = False
                self._db.execute("pragma wal_checkpoint(truncate)").fetchall()
        except apsw.Error as error:
            raise RunError(f"{self.name} failed ({error}). Check its disk, and what else is using it.") from error

    def _rewrite_file(self) -> None:
        """Leaves no free page, and an empty write-ahead log."""
        try:
            self._db.execute("vacuum")
            if self._query_one("pragma wal_checkpoint(truncate)")[0]:
                raise apsw.BusyError("another process keeps reading its write-ahead log")
        except apsw.Error as error:
            raise RunError(f"{self.name} failed ({error}). Check its disk, and what else is using it.") from error

    def _query_one(self, sql: str, values: Any = ()) -> Any:
        return self._db.execute(sql, values).get

    def setting(self, name: str) -> str:
        return str(self._query_one("select value from settings where name = ?", (name,)) or "")

    def set_setting(self, name: str, value: str) -> None:
        self._db.execute("replace into settings values (?, ?)", (name, value))

    def _add_vector(self, row: int, owner: str, category: str, data: bytes) -> None:
        self._db.execute("insert into vectors values (?, ?)", (row, data))
        self._binary_index.add(row, owner, category, data)

    def _remove_vector(self, row: int) -> None:
        """Removes the vector, if any, of a row that was deleted."""
        self._db.execute("delete from vectors where id = ?", (row,))
        self._binary_index.remove(row)
        self._deleted = True

    def reset_vectors(self, example: Vector) -> None:
        self._binary_index.drop()
        self._db.execute(f"delete from vectors; update {self.embedded_table} set embedded = 0 where embedded")

    def close(self) -> None:
        self._db.close()
