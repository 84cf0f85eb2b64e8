"""A memory store on SQLite: FTS5 for keyword search, sqlite-vec for vector search."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mas_runtime.core.problems import display_path
from mas_runtime.memory.embedding.keywords import terms_of
from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.memory.records import MemoryRecord, fingerprint, owner_of
from mas_runtime.memory.sqlite_binary_index import MAX_EXACT_SCAN
from mas_runtime.memory.sqlite_database import VectorDatabase
from mas_runtime.memory.store import FORMAT, Hit, SearchScope, check_format, from_json, to_json

_MAX_POSTINGS = 1500
_SCHEMA = f"""
    create table memories (
        id integer primary key, owner text not null, doc_id text not null, category text not null,
        fingerprint text not null, embedded integer not null, record text not null, unique (owner, doc_id)
    );
    create index by_category on memories (owner, category);
    create index by_fingerprint on memories (owner, fingerprint);
    create index unembedded on memories (id) where not embedded;
    create virtual table words using fts5 (terms, tokenize = ascii, detail = none);
    insert into words (words, rank) values ('secure-delete', 1);
    pragma user_version = {FORMAT};
"""
_IN_SCOPE = """owner in (select value from json_each(:owners))
    and (:categories is null or category in (select value from json_each(:categories)))"""
_COSINE = "coalesce(1 - vec_distance_cosine(data, :vector), 0)"
_ORIGIN = "zeroblob(length(data))"
_SIMILARITY = {
    "cosine": _COSINE,
    "dot": f"{_COSINE} * vec_distance_l2(data, {_ORIGIN}) * vec_distance_l2(:vector, {_ORIGIN})",
    "euclid": "1 - vec_distance_l2(data, :vector) * vec_distance_l2(data, :vector) / 2",
}


class SqliteStore(VectorDatabase):
    schema, application_id, embedded_table = _SCHEMA, int.from_bytes(b"masM"), "memories"
    kind, remedy = "a memory store", "set memory.path to a new file"

    def __init__(self, path: Path | None) -> None:
        super().__init__(path, display_path(path) if path else "the in-process memory")

    def _check_format(self, found: int) -> None:
        check_format(found, self.name)

    def count(self) -> int:
        return int(self._query_one("select count(*) from memories"))

    def is_empty(self, owners: Sequence[str]) -> bool:
        return not self._query_one(
            f"select 1 from memories where {_IN_SCOPE} limit 1", _scope_parameters(SearchScope(tuple(owners)))
        )

    def get(self, owner: str, doc_id: str) -> MemoryRecord | None:
        found = self._query_one("select record from memories where owner = ? and doc_id = ?", (owner, doc_id))
        return from_json(found) if found else None

    def with_fingerprint(self, owner: str, fingerprint: str) -> MemoryRecord | None:
        sql = "select record from memories where owner = ? and fingerprint = ? limit 1"
        return from_json(found) if (found := self._query_one(sql, (owner, fingerprint))) else None

    def records(self, owner: str | None) -> Iterator[MemoryRecord]:
        where, values = ("", ()) if owner is None else ("where owner = ?", (owner,))
        return (from_json(text) for (text,) in self._db.execute(f"select record from memories {where}", values))

    def vectors_of(self, owner: str) -> Iterator[tuple[str, bytes]]:
        """Yields the `doc_id` and the vector of each of an owner's memories that has one."""
        sql = "select doc_id, data from memories cross join vectors using (id) where owner = ?"
        return self._db.execute(sql, (owner,))

    def add(self, record: MemoryRecord, vector: Vector | None) -> None:
        values = (owner_of(record), record.doc_id, record.category, fingerprint(record.content), vector is not None)
        self._db.execute("insert into memories values (null, ?, ?, ?, ?, ?, ?)", (*values, to_json(record)))
        row = self._db.last_insert_rowid()
        self._db.execute("insert into words (rowid, terms) values (?, ?)", (row, " ".join(terms_of(record.content))))
        if vector:
            self._add_vector(row, owner_of(record), record.category, vector.data)

    def delete(self, records: Sequence[MemoryRecord]) -> None:
        for record in records:
            key = (owner_of(record), record.doc_id)
            if row := self._query_one("delete from memories where owner = ? and doc_id = ? returning id", key):
                self._db.execute("delete from words where rowid = ?", (row,))
                self._remove_vector(row)

    def purge(self) -> None:
        with self.transaction(write=True):  # The keyword index uses the beginnings of words, deleted too, as page keys.
            self._db.execute("insert into words (words) values ('rebuild')")
        self._rewrite_file()

    def nearest(self, vector: Vector, scope: SearchScope, limit: int) -> list[Hit]:
        values = _scope_parameters(scope) | {"vector": vector.data, "limit": limit}
        in_scope = f"select id from memories where {_IN_SCOPE}"
        is_large = self._query_one(f"select 1 from ({in_scope}) limit 1 offset {MAX_EXACT_SCAN}", values)
        shortlist = (
            self._binary_index.shortlist(vector.data, scope, limit) if is_large and vector.is_normalised else None
        )
        candidates = in_scope if shortlist is None else "select value as id from json_each(:shortlist)"
        rows = self._db.execute(
            f"""select record, score from (
                    select id, {_SIMILARITY[vector.distance]} as score from ({candidates}) cross join vectors using (id)
                    order by score desc, id limit :limit
                ) cross join memories using (id) where {_IN_SCOPE} order by score desc, id""",
            values | {"shortlist": json.dumps(shortlist)},
        )
        return [Hit(from_json(text), score) for text, score in rows]

    def matching(self, terms: Sequence[str], vector: Vector | None, scope: SearchScope, limit: int) -> list[Hit]:
        quoted = [f'"{term}"' for term in terms]
        if not (quoted := self._rarest(quoted) if vector else quoted):
            return []
        similarity = _SIMILARITY[vector.distance if vector else "cosine"]
        rows = self._db.execute(
            f"""select record, iif(data is null or :vector is null, 0, {similarity}) from (
                    select id, record from words cross join memories on id = words.rowid
                    where words match :terms and {_IN_SCOPE} order by bm25(words), id limit :limit
                ) left join vectors using (id)""",
            _scope_parameters(scope) | {"terms": " OR ".join(quoted), "vector": vector and vector.data, "limit": limit},
        )
        return [Hit(from_json(text), score) for text, score in rows]

    def _rarest(self, terms: list[str]) -> list[str]:
        """Keeps the rarest terms. Ranking every match of a common word is slow, and adds little to vector search."""
        sql = f"select count(*) from (select 1 from words where words match ? limit {_MAX_POSTINGS + 1})"
        kept, postings = [], 0
        for count, term in sorted((self._query_one(sql, (term,)), term) for term in terms):
            if count and (postings := postings + count) <= _MAX_POSTINGS:
                kept.append(term)
        return kept

    def unembedded(self, limit: int) -> list[MemoryRecord]:
        rows = self._db.execute("select record from memories where not embedded limit ?", (limit,))
        return [from_json(text) for (text,) in rows]

    def set_vector(self, record: MemoryRecord, vector: Vector) -> None:
        sql = "update memories set embedded = 1 where owner = ? and doc_id = ? and not embedded returning id"
        if row := self._query_one(sql, (owner_of(record), record.doc_id)):
            self._add_vector(row, owner_of(record), record.category, vector.data)


def _scope_parameters(scope: SearchScope) -> dict[str, Any]:
    return {
        "owners": json.dumps(scope.owners),
        "categories": json.dumps(scope.categories) if scope.categories else None,
    }
