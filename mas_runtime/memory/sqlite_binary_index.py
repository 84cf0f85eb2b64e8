"""One bit for each number of a vector: a thirty-second of the data, scanned first to shortlist a large store.

A bit says whether the number is above the store's mean. Plain signs would tell little where all vectors lean one way.
"""

from __future__ import annotations

import itertools
import statistics
from array import array
from typing import Any

import apsw

from mas_runtime.memory.embedding.vectors import unpacked
from mas_runtime.memory.records import short_hash
from mas_runtime.memory.store import Scope

EXACT_UP_TO = 2000
_MIN_BITS, _MAX_BITS = 256, 8192
_MAX_K = 4096
_SHORTLIST = 400
_MARGIN = 0.06
"""The share of the bits by which a row may trail the closest ones, and still be compared in full."""
_BITS = "vec_quantize_binary(vec_sub(:vector, :centre))"


class Sketch:
    def __init__(self, database: apsw.Connection) -> None:
        self._db = database

    def _setting(self, name: str) -> Any:
        # Read each time, since another process may have built the sketch anew.
        return self._db.execute("select value from settings where name = ?", (name,)).get

    def add(self, row: int, owner: str, category: str, data: bytes) -> None:
        if centre := self._setting("sketch_centre"):
            values = {"row": row, "owner": _number(owner), "category": _number(category)}
            self._db.execute(
                f"insert into sketch (rowid, bits, owner, category) values (:row, {_BITS}, :owner, :category)",
                values | {"vector": data, "centre": centre},
            )

    def remove(self, row: int) -> None:
        if self._setting("sketch_centre"):
            self._db.execute("delete from sketch where rowid = ?", (row,))

    def drop(self) -> None:
        self._db.execute("drop table if exists sketch; delete from settings where name like 'sketch%'")

    def settle(self) -> None:
        """Builds the sketch once the store is large, and again each time it has grown fourfold: the mean drifts."""
        counted = "select (select count(*) from memories) - (select count(*) from memories where not embedded)"
        count = self._db.execute(counted).get
        if count <= max(EXACT_UP_TO, 4 * (self._setting("sketch_rows") or 0)):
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
        for row in self._db.execute("select id, owner, category, data from vectors join memories using (id)"):
            self.add(*row)

    def shortlist(self, data: bytes, scope: Scope, wanted: int) -> list[int] | None:
        """Rows among which the `wanted` nearest most likely are. None when all must be compared."""
        centre, size = self._setting("sketch_centre"), max(_SHORTLIST, 4 * wanted)
        if not centre or size > _MAX_K:
            return None
        where = f"bits match {_BITS} and owner in ({', '.join(str(_number(owner)) for owner in scope.owners)})"
        if scope.category is not None:
            where += f" and category = {_number(scope.category)}"
        values = {"vector": data, "centre": centre}
        # vec0 takes a pass over each chunk for each of the k that it keeps, unless a bound on the distance leaves it
        # few to choose from. So a small k finds that bound first: the two scans take a quarter of the time of one.
        closest = f"select distance from sketch where {where} and k = {wanted}"
        bound = max((bits for (bits,) in self._db.execute(closest, values)), default=0) + _MARGIN * len(data) / 4
        rows = self._db.execute(
            f"select rowid from sketch where {where} and k = {size} and distance <= {bound}", values
        )
        return [row for (row,) in rows]


def _number(name: str) -> int:
    """vec0 filters on integers much faster than on text. The caller checks the names again."""
    return int(short_hash(name)[:15], 16)
