"""A memory store on Qdrant. Vectors have a second collection, which is replaced when their size changes."""

from __future__ import annotations

import contextlib
import itertools
import sqlite3
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import httpx
from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import QdrantException
from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.core.problems import display_path
from mas_runtime.core.secrets import shorten
from mas_runtime.memory.embedding.keywords import terms_of
from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.memory.records import MemoryRecord, fingerprint, owner_of, short_hash
from mas_runtime.memory.store import FORMAT, Hit, SearchScope, best_first, check_format, from_json, to_json
from mas_runtime.net.address import parse_url
from mas_runtime.net.for_httpx import network_options

_SETTINGS_POINT = str(uuid.UUID(int=0))
_PAGE_SIZE = 1000
_MAX_POSTINGS = 2000


@dataclass
class _Client:
    """A reference-counted client. A local Qdrant folder allows only one, so the agents of a process share it."""

    qdrant: QdrantClient
    users: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


_clients: dict[tuple[Path | str, str | None], _Client] = {}
_clients_lock = threading.Lock()


class QdrantStore:
    def __init__(self, location: Path | str, collection: str, api_key: str | None, env: Mapping[str, str]) -> None:
        self._on_server = isinstance(location, str)
        shown = location.rpartition("@")[2].partition("?")[0] if isinstance(location, str) else display_path(location)
        self.name, self._records = f"'{collection}' in Qdrant at {shown}", collection
        if collection.startswith(".") or set(collection) & set('<>:"/\\|?*\0'):
            raise SetupError(f"'{collection}' cannot name a Qdrant collection. Use letters, digits, `_` and `-`.")
        self._key = location if isinstance(location, str) else location.resolve(), api_key
        with _clients_lock:
            if self._key not in _clients:
                _clients[self._key] = _Client(self._connect(location, api_key, env))
            self._client = _clients[self._key]
            self._client.users += 1
        self._qdrant = self._client.qdrant
        try:
            with self.transaction(write=True):
                self._prepare()
        except BaseException:
            self.close()
            raise

    def _connect(self, location: Path | str, api_key: str | None, env: Mapping[str, str]) -> QdrantClient:
        try:
            if isinstance(location, str):
                return _connect_to_server(location, api_key, env)
            location.mkdir(parents=True, exist_ok=True, mode=0o700)
            return QdrantClient(path=str(location), force_disable_check_same_thread=True)
        except RuntimeError as error:
            remedy = "A Qdrant folder serves one process at a time: use a server, or semantic-persistent."
            raise SetupError(f"{self.name} is in use by another process. {remedy}") from error
        except (OSError, ValueError) as error:
            setting = "url" if self._on_server else "path"
            raise SetupError(
                f"{self.name} cannot be opened ({type(error).__name__}). Check memory.{setting}."
            ) from error

    def _prepare(self) -> None:
        self._create(self._records, {})
        # Count first: another process may write the settings point between these two calls.
        has_points = self._qdrant.count(self._records).count
        if not self._qdrant.retrieve(self._records, [_SETTINGS_POINT]):
            if has_points:
                raise SetupError(f"{self.name} holds another program's points. Set memory.collection to a new name.")
            self._create_indexes(self._records, "owner", "category", "fingerprint", "terms", "space")
            settings = models.PointStruct(id=_SETTINGS_POINT, vector={}, payload={"format": str(FORMAT)})
            self._qdrant.upsert(self._records, [settings])
        check_format(int(self.setting("format")), self.name)

    def _create(self, name: str, vectors: Any) -> None:
        try:
            if not self._qdrant.collection_exists(name):
                self._qdrant.create_collection(name, vectors)
        except UnexpectedResponse as error:
            if error.status_code != 409:  # Another process was faster.
                raise

    def _create_indexes(self, name: str, *keys: str) -> None:
        """Creates payload indexes. Qdrant Cloud needs them to filter, and the collection's creator may have crashed."""
        for key in keys if self._on_server else ():
            self._qdrant.create_payload_index(name, key, models.PayloadSchemaType.KEYWORD)

    def _vector_collection(self, space: str) -> str:
        return f"{self._records}-vectors-{short_hash(space)[:8]}"

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        try:
            with self._client.lock:
                yield
        except (ApiException, QdrantException, OSError, ValueError) as error:
            cause = shorten(" ".join(str(error).split()), 300)
            raise RunError(f"{self.name} failed ({cause}). Check it, and the manifest's memory settings.") from error

    def setting(self, name: str) -> str:
        return str((self._qdrant.retrieve(self._records, [_SETTINGS_POINT])[0].payload or {}).get(name, ""))

    def set_setting(self, name: str, value: str) -> None:
        self._qdrant.set_payload(self._records, {name: value}, [_SETTINGS_POINT])

    def count(self) -> int:
        return self._qdrant.count(self._records).count - 1

    def is_empty(self, owners: Sequence[str]) -> bool:
        return not self._scroll(_scope_filter(SearchScope(tuple(owners))), 1)

    def _fetch(self, points: Sequence[Any]) -> dict[Any, MemoryRecord]:
        found = self._qdrant.retrieve(self._records, points, with_payload=["record"]) if points else []
        return {point.id: _record(point) for point in found}

    def _scroll(self, where: models.Filter, limit: int) -> list[MemoryRecord]:
        return [_record(each) for each in self._qdrant.scroll(self._records, where, limit, with_payload=["record"])[0]]

    def get(self, owner: str, doc_id: str) -> MemoryRecord | None:
        return next(iter(self._fetch([_point_id(owner, doc_id)]).values()), None)

    def with_fingerprint(self, owner: str, fingerprint: str) -> MemoryRecord | None:
        return next(iter(self._scroll(_scope_filter(SearchScope((owner,)), fingerprint=fingerprint), 1)), None)

    def records(self, owner: str | None) -> Iterator[MemoryRecord]:
        where, offset = None if owner is None else _scope_filter(SearchScope((owner,))), None
        while True:
            page, offset = self._qdrant.scroll(self._records, where, _PAGE_SIZE, offset=offset, with_payload=["record"])
            yield from (_record(point) for point in page if point.id != _SETTINGS_POINT)
            if offset is None:
                return

    def add(self, record: MemoryRecord, vector: Vector | None) -> None:
        lookup_fields = {"fingerprint": fingerprint(record.content), "terms": terms_of(record.content), "space": "none"}
        payload = _filter_fields(record) | lookup_fields | {"record": to_json(record)}
        self._qdrant.upsert(self._records, [models.PointStruct(id=_point_id_of(record), vector={}, payload=payload)])
        if vector:
            self.set_vector(record, vector)

    def delete(self, records: Sequence[MemoryRecord]) -> None:
        points = models.PointIdsList(points=[_point_id_of(record) for record in records])
        if records and (space := self.setting("space")):
            self._qdrant.delete(self._vector_collection(space), points)
        if records:
            self._qdrant.delete(self._records, points)

    def _scores(self, vector: Vector, where: models.Filter, limit: int) -> dict[Any, float]:
        found = self._qdrant.query_points(
            self._vector_collection(vector.space),
            vector.numbers,
            query_filter=where,
            limit=limit,
            with_vectors=not vector.is_normalised,
        )
        return {
            point.id: point.score if vector.is_normalised else vector.similarity(cast(list[float], point.vector))
            for point in found.points
        }

    def nearest(self, vector: Vector, scope: SearchScope, limit: int) -> list[Hit]:
        scores = self._scores(vector, _scope_filter(scope), limit)
        records = self._fetch(list(scores))
        return [Hit(records[point], score) for point, score in scores.items() if point in records]

    def matching(self, terms: Sequence[str], vector: Vector | None, scope: SearchScope, limit: int) -> list[Hit]:
        pages = (
            self._qdrant.scroll(self._records, _scope_filter(scope, terms=term), _MAX_POSTINGS, with_payload=False)[0]
            for term in terms
        )
        best = best_first([point.id for point in page] for page in pages)[:limit]
        where = models.Filter(must=[models.HasIdCondition(has_id=best)])
        scores = self._scores(vector, where, limit) if vector and best else {}
        return [Hit(record, scores.get(point, 0.0)) for point, record in self._fetch(best).items()]

    def unembedded(self, limit: int) -> list[MemoryRecord]:
        return self._scroll(models.Filter(must=[_field_equals("space", "none")]), limit)

    def set_vector(self, record: MemoryRecord, vector: Vector) -> None:
        point = models.PointStruct(id=_point_id_of(record), vector=vector.numbers, payload=_filter_fields(record))
        self._qdrant.upsert(self._vector_collection(vector.space), [point])
        self._qdrant.set_payload(self._records, {"space": vector.space}, [point.id])

    def reset_vectors(self, example: Vector) -> None:
        others = models.Filter(must_not=[models.HasIdCondition(has_id=[_SETTINGS_POINT])])
        self._qdrant.set_payload(self._records, {"space": "none"}, others)
        if (old := self.setting("space")) and old != example.space:
            self._qdrant.delete_collection(self._vector_collection(old))
        # For `cosine`, the vectors have length 1 already, or are all zeros, which COSINE cannot handle.
        distance = models.Distance.EUCLID if example.distance == "euclid" else models.Distance.DOT
        kind = models.VectorParams(size=len(example.numbers), distance=distance)
        self._create(self._vector_collection(example.space), kind)
        self._create_indexes(self._vector_collection(example.space), "owner", "category")

    def purge(self) -> None:
        """A Qdrant folder has an SQLite file for each collection, whose free pages keep what was deleted."""
        for path in self._key[0].glob("collection/*/*.sqlite") if isinstance(self._key[0], Path) else ():
            try:
                with self._client.lock, contextlib.closing(sqlite3.connect(path)) as database:
                    database.execute("VACUUM")
            except sqlite3.Error as error:
                raise RunError(f"{self.name} failed ({error}). Check its disk.") from error

    def close(self) -> None:
        with _clients_lock:
            self._client.users -= 1
            if not self._client.users:
                _clients.pop(self._key).qdrant.close()


def _connect_to_server(address: str, api_key: str | None, env: Mapping[str, str]) -> QdrantClient:
    """Connects to a Qdrant server.

    The address is parsed here, since the client would drop a URL's login, use port 6333 for https, and miss the proxy
    and CA settings in `.env`.
    """
    url = parse_url(address if "://" in address else f"{'https' if api_key else 'http'}://{address}")
    if url is None:
        raise SetupError("memory.url is not a Qdrant address. Write it as http://HOST:6333 or https://HOST:6333.")
    if url.port == 80 and ":80" not in address:
        url = url._replace(port=6333)
    headers = {name: value for name, value in (("api-key", api_key), ("authorization", url.basic_auth)) if value}
    options: dict[str, Any] = network_options(url, env, httpx.Proxy) | {"metadata": headers}
    return QdrantClient(url=str(url), port=url.port, timeout=30, check_compatibility=False, **options)


def _point_id(owner: str, doc_id: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, ascii((owner, doc_id))))


def _point_id_of(record: MemoryRecord) -> str:
    return _point_id(owner_of(record), record.doc_id)


def _record(point: models.Record) -> MemoryRecord:
    return from_json((point.payload or {})["record"])


def _filter_fields(record: MemoryRecord) -> dict[str, Any]:
    return {"owner": owner_of(record), "category": record.category}


def _field_equals(key: str, value: str) -> models.FieldCondition:
    return models.FieldCondition(key=key, match=models.MatchValue(value=value))


def _scope_filter(scope: SearchScope, **more: str) -> models.Filter:
    allowed = {"owner": scope.owners} | ({"category": scope.categories} if scope.categories else {})
    within = [models.FieldCondition(key=key, match=models.MatchAny(any=list(each))) for key, each in allowed.items()]
    return models.Filter(must=[*within, *itertools.starmap(_field_equals, more.items())])
