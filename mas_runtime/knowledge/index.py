"""The index of a workspace's documents: passages in FTS5, and the vectors of their chunks in sqlite-vec.

Every row belongs to an owner, which stands for one `Folder`. A search covers only the owners of its own agent.
"""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from mas_runtime.core.errors import SetupError
from mas_runtime.core.problems import display_path
from mas_runtime.documents.sections import Section
from mas_runtime.knowledge.files import Document, Folder
from mas_runtime.knowledge.passages import MAX_CHUNK, spans
from mas_runtime.memory.embedding.keywords import terms_with_repeats
from mas_runtime.memory.records import short_hash
from mas_runtime.memory.sqlite_binary_index import MAX_EXACT_SCAN
from mas_runtime.memory.sqlite_database import VectorDatabase
from mas_runtime.memory.store import SearchScope

FORMAT = 1
_SCHEMA = f"""
    create table folders (owner text primary key, path text not null) without rowid;
    create table files (
        id integer primary key, owner text not null, path text not null,
        stamp text not null, checksum text not null, problem text not null, unique (owner, path)
    );
    create table passages (
        id integer primary key, file integer not null, heading text not null, page integer, text text not null
    );
    create index passages_by_file on passages (file);
    create table chunks (
        id integer primary key, passage integer not null, owner text not null, category text as (''),
        start integer not null, size integer not null, digest text not null, embedded integer not null
    );
    create index chunks_by_passage on chunks (passage);
    create index chunks_by_owner on chunks (owner, passage);
    create index chunks_by_digest on chunks (digest, embedded);
    create index unembedded on chunks (owner) where not embedded;
    create virtual table words using fts5 (terms, tokenize = ascii, content = '', contentless_delete = 1);
    pragma user_version = {FORMAT};
"""
_OURS = "owner in (select value from json_each(:owners))"


class StoredPassage(NamedTuple):
    owner: str
    path: str
    text: str
    heading: str
    page: int | None


class KnowledgeIndex(VectorDatabase):
    schema, application_id, embedded_table = _SCHEMA, int.from_bytes(b"masK"), "chunks"
    kind, remedy = "a knowledge index", "delete it to have it built again; XDG_CACHE_HOME says where it is kept"

    def __init__(self, path: Path, owners: Iterable[str]) -> None:
        super().__init__(path, display_path(path))
        self._owners = tuple(owners)
        self._scope = {"owners": json.dumps(self._owners)}

    def _check_format(self, found: int) -> None:
        if found > FORMAT:
            raise SetupError(
                f"{self.name} has knowledge index format {found}, and this mas-ctl reads up to {FORMAT}. "
                "Upgrade mas-ctl, or delete the file to have it built again."
            )

    def documents(self) -> dict[tuple[str, str], Document]:
        """What the index has of each file, by owner and path, without its passages."""
        rows = self._db.execute(f"select owner, path, stamp, checksum, problem from files where {_OURS}", self._scope)
        return {row[:2]: Document(*row) for row in rows}

    def folders(self) -> dict[str, str]:
        """The path of every owner, also those of other agents."""
        return dict(self._db.execute("select owner, path from folders"))

    def add_folders(self, folders: Iterable[Folder]) -> None:
        self._db.executemany("insert or ignore into folders values (?, ?)", [(f.owner, f.path) for f in folders])

    def remove_folder(self, owner: str) -> None:
        self._db.execute("delete from folders where owner = ?", (owner,))
        self._remove_files("owner = ?", (owner,))

    def remove_document(self, path: str) -> None:
        """Removes a file that is gone, whichever owners have it."""
        self._remove_files("owner in (select owner from folders) and path = ?", (path,))

    def _remove_files(self, condition: str, values: tuple[str, ...]) -> None:
        for (file,) in list(self._db.execute(f"delete from files where {condition} returning id", values)):
            self._remove_passages(self._passages_in(file))

    def _passages_in(self, file: int) -> list[int]:
        return [row for (row,) in self._db.execute("select id from passages where file = ?", (file,))]

    def _remove_passages(self, rows: Iterable[int]) -> None:
        for row in rows:
            self._db.execute("delete from passages where id = ?; delete from words where rowid = ?", (row, row))
            for (chunk,) in list(self._db.execute("delete from chunks where passage = ? returning id", (row,))):
                self._remove_vector(chunk)

    def put(self, document: Document) -> None:
        file = self._query_one(
            """insert into files values (null, ?, ?, ?, ?, ?) on conflict do update
               set stamp = excluded.stamp, checksum = excluded.checksum, problem = excluded.problem returning id""",
            document[:5],
        )
        if document.passages is not None:
            # The old passages go last, so that text which has not changed keeps its vector.
            old = self._passages_in(file)
            for passage in document.passages:
                self._add_passage(file, document, passage)
            self._remove_passages(old)

    def _add_passage(self, file: int, document: Document, passage: Section) -> None:
        text, heading, page = passage
        self._db.execute("insert into passages values (null, ?, ?, ?, ?)", (file, heading, page, text))
        row, name = self._db.last_insert_rowid(), posixpath.splitext(posixpath.basename(document.path))[0]
        terms = " ".join(terms_with_repeats(f"{name}\n{heading}\n{text}"))
        self._db.execute("insert into words (rowid, terms) values (?, ?)", (row, terms))
        for start, end in spans(text, MAX_CHUNK):
            digest = short_hash(heading, text[start:end])
            known = "select data from chunks join vectors using (id) where digest = ? and embedded = 1 limit 1"
            data = self._query_one(known, (digest,))
            values = (row, document.owner, start, end - start, digest, data is not None)
            self._db.execute("insert into chunks values (null, ?, ?, ?, ?, ?, ?)", values)
            if data:
                self._add_vector(self._db.last_insert_rowid(), document.owner, "", data)

    def count_passages(self) -> int:
        return int(self._query_one(f"select count(distinct passage) from chunks where {_OURS}", self._scope))

    def count_unembedded(self) -> int:
        sql = f"select count(*) from chunks indexed by unembedded where not embedded and {_OURS}"
        return int(self._query_one(sql, self._scope))

    def unembedded(self, limit: int) -> dict[str, str]:
        """The texts to embed, by digest. The file's name is left out of them, so a renamed file keeps its vectors."""
        rows = self._db.execute(
            f"""select digest, heading, substr(text, start + 1, size)
                from chunks indexed by unembedded cross join passages on passages.id = passage
                where not embedded and {_OURS} limit {limit}""",
            self._scope,
        )
        return {digest: f"{heading}\n{text}".strip() or "." for digest, heading, text in rows}

    def set_vector(self, digest: str, data: bytes) -> int:
        """Gives a vector to every chunk that has this text and lacks one. Returns how many of them are ours."""
        sql = "update chunks set embedded = 1 where digest = ? and embedded = 0 returning id, owner"
        rows = list(self._db.execute(sql, (digest,)))
        for row, owner in rows:
            self._add_vector(row, owner, "", data)
        return sum(owner in self._owners for _, owner in rows)

    def by_keyword(self, terms: Sequence[str], limit: int) -> list[int]:
        """The ids of the passages that match best by BM25."""
        # Checking the owner of every match doubles the time, and most workspaces have no other owners.
        has_others = not self.folders().keys() <= set(self._owners)
        ours = f"and exists (select 1 from chunks where passage = words.rowid and {_OURS})" * has_others
        rows = self._db.execute(
            f"select rowid from words where words match :terms {ours} order by bm25(words), rowid limit {limit}",
            self._scope | {"terms": " OR ".join(f'"{term}"' for term in terms)},
        )
        return [row for (row,) in rows]

    def by_meaning(self, vector: bytes, limit: int) -> list[int]:
        """The ids of the passages whose closest chunk is closest to `vector`."""
        ours = f"select id from chunks where {_OURS}"
        is_large = self._query_one(f"select 1 from ({ours}) limit 1 offset {MAX_EXACT_SCAN}", self._scope)
        shortlist = self._binary_index.shortlist(vector, SearchScope(self._owners), limit) if is_large else None
        candidates = ours if shortlist is None else "select value as id from json_each(:shortlist)"
        rows = self._db.execute(
            f"""select passage from ({candidates}) cross join vectors using (id) cross join chunks using (id)
                where +{_OURS} group by passage
                order by min(coalesce(vec_distance_cosine(data, :vector), 1)), passage limit {limit}""",
            self._scope | {"vector": vector, "shortlist": json.dumps(shortlist)},
        )
        return [row for (row,) in rows]

    def passage(self, row: int) -> StoredPassage:
        sql = "select owner, path, text, heading, page from passages as p join files on files.id = file where p.id = ?"
        return StoredPassage(*self._query_one(sql, (row,)))
