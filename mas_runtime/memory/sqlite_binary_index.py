"""Binary quantization for large SQLite stores: one bit for each dimension, scanned to shortlist candidates.

A bit says whether the value is above the store's mean. Plain signs would tell little where all vectors lean one way.
The table and its settings are stored under the name `sketch`.
"""

from __future__ import annotations

import itertools
import statistics
from array import array
from typing import Any

import apsw

from mas_runtime.memory.embedding.vectors import unpacked
from mas_runtime.memory.records import short_hash
from mas_runtime.memory.store import SearchScope

MAX_EXACT_SCAN = 2000
_MIN_BITS, _MAX_BITS = 256, 8192
_MAX_K = 4096
_SHORTLIST = 400
_MARGIN = 0.06
"""The share of the bits by which a row may trail the closest ones, and still be compared in full."""
_BITS = "vec_quantize_binary(vec_sub(:vector, :centre))"


class BinaryIndex:
    def __init__(self, database: apsw.Connection, table: str) -> None:
        """`table` has the columns `id`, `owner`, `category` and `embedded`, and its ids are those of `vectors`."""
        self._db, self._table = database, table

    def _setting(self, name: str) -> Any:
        # Read each time, since another process may have rebuilt the index.
        return self._db.execute("select value from settings where name = ?", (name,)).get

    def add(self, row: int, owner: str, category: str, data: bytes) -> None:
        if centre := self._setting("sketch_centre"):
            values = {"row": row, "owner": _name_hash(owner), "category": _name_hash(category)}
            self._db.execute(
                f"insert into sketch (rowid, bits, owner, category) values (:row, {_BITS}, :owner, :category)",
                values | {"vector": data, "centre": centre},
            )

    def remove(self, row: int) -> None:
        if self._setting("sketch_centre"):
            self._db.execute("delete from sketch where rowid = ?", (row,))

    def drop(self) -> None:
        self._db.execute("drop table if exists sketch; delete from settings where name like 'sketch%'")

    def rebuild_if_grown(self) -> None:
        """Builds the index once the store is large, and again whenever it has grown fourfold, since the mean drifts."""
        counted = f"select (select count(*) from {self._table}) - count(*) from {self._table} where not embedded"
        count = self._db.execute(counted).get
        if count <= max(MAX_EXACT_SCAN, 4 * (self._setting("sketch_rows") or 0)):
            return
        size = self._db.execute("select length(data) / 4 from vectors limit 1").get
        if size % 8 or not _MIN_BITS <= size <= _MAX_BITS:
            return
        sample = itertools.islice(self._db.execute("select data from vectors"), 0, None, count // 1000)
        rows = [unpacked(data) for (data,) in sample]
        centre = array("f", map(statistics.fmean, zip(*rows, strict=True))).tobytes()
        self.drop()
        self._db.execute(f"create virtual table sketch using vec0 (bits bit[{size}], owner integer, category integer)")
        self._db.execute("insert into settings values ('sketch_centre', ?), ('sketch_rows', ?)", (centre, count))
        for row in self._db.execute(f"select id, owner, category, data from vectors join {self._table} using (id)"):
            self.add(*row)

    def shortlist(self, data: bytes, scope: SearchScope, wanted: int) -> list[int] | None:
        """Returns row ids that most likely include the `wanted` nearest, or None if an exact scan is needed."""
        centre, size = self._setting("sketch_centre"), max(_SHORTLIST, 4 * wanted)
        if not centre or size > _MAX_K:
            return None
        where = f"bits match {_BITS} and owner in ({', '.join(str(_name_hash(owner)) for owner in scope.owners)})"
        if scope.categories:
            where += f" and category in ({', '.join(str(_name_hash(each)) for each in scope.categories)})"
        values = {"vector": data, "centre": centre}
        # vec0 takes a pass over each chunk for each of the k that it keeps, unless a bound on the distance leaves it
        # few to choose from. So a small k finds that bound first: the two scans take a quarter of the time of one.
        closest = f"select distance from sketch where {where} and k = {wanted}"
        bound = max((bits for (bits,) in self._db.execute(closest, values)), default=0) + _MARGIN * len(data) / 4
        rows = self._db.execute(
            f"select rowid from sketch where {where} and k = {size} and distance <= {bound}", values
        )
        return [row for (row,) in rows]


def _name_hash(name: str) -> int:
    """Hashes a name to an integer, which vec0 filters on much faster than on text. The caller rechecks the names."""
    return int(short_hash(name)[:15], 16)
