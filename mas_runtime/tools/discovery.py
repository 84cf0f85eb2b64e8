"""The `discover_tools` tool, which searches the hidden tools by meaning and by keyword."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from mas_runtime.core.errors import SetupError
from mas_runtime.core.files import replace_file
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.threads import in_thread
from mas_runtime.core.tools import Tool, ToolContext, ToolResult, ToolSpec, normalize_name
from mas_runtime.core.xdg import user_folder
from mas_runtime.memory.embedding.embedder import TextEmbedder
from mas_runtime.memory.embedding.keywords import query_terms, terms_of
from mas_runtime.memory.embedding.vectors import Vector, dot_product, unpacked
from mas_runtime.spec.plan import Plan

_TOP_K, _MAX_TOP_K = 5, 25
_MAX_DESCRIPTION = 300
_MAX_CACHE_FILES = 50
# Keywords add at most this much to a cosine, and half of it when about three rare words match.
_MAX_BONUS, _HALF_BONUS_AT = 0.3, 15
_WORD_BREAK = re.compile(r"[_./-]+|(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def discovery_tool(
    hidden: Sequence[ToolSpec], plan: Plan, key: str, env: Mapping[str, str], warn: Callable[[str], None]
) -> Tool:
    """Returns the tool that searches `hidden`. It does no I/O until it is first called."""
    return _DiscoveryTool(list(hidden), TextEmbedder(plan, key, env, warn, feature="discover_tools"))


class _DiscoveryTool:
    def __init__(self, hidden: list[ToolSpec], embedder: TextEmbedder) -> None:
        self._hidden, self._embedder = hidden, embedder
        self._texts = [f"{_split_identifier(spec['name'])}: {spec['description']}" for spec in hidden]
        self._vectors: dict[str, list[list[float]]] = {}
        self._embedding_lock = asyncio.Lock()
        self.spec: ToolSpec = {
            "name": "discover_tools",
            "description": "Find more tools for a task. Those that are found can be called from the next step on.",
            "parameters": {
                "type": "object",
                "properties": {
                    "query": {"type": "string", "description": "What needs doing, in plain words."},
                    "top_k": {"type": "integer", "minimum": 1, "default": _TOP_K, "description": "How many tools."},
                },
                "required": ["query"],
            },
            "effect": "read",
            # The first call may have to download the model, and to embed every description.
            "timeout": 180.0,
            "aliases": [],
        }

    async def call(self, arguments: Json, context: ToolContext) -> ToolResult:
        query, top_k = arguments["query"].strip(), min(int(arguments.get("top_k") or _TOP_K), _MAX_TOP_K)
        if not query:
            return {"status": "error", "content": "The query is empty. Say what needs doing."}
        query_vector = next(iter(await self._embedder.embed([query]) or ()), None) if self._hidden else None
        tool_vectors = await self._tool_vectors(query_vector) if query_vector else None
        found = (await in_thread(lambda: self._ranked(query, query_vector, tool_vectors)))[:top_k]
        if not found:
            return {"status": "ok", "content": "No tool matches. Try other words.", "reveals": []}
        shown = [{"name": spec["name"], "description": spec["description"][:_MAX_DESCRIPTION]} for spec in found]
        content = json.dumps({"tools": shown, "note": "These can now be called."}, ensure_ascii=False)
        return {"status": "ok", "content": content, "reveals": [spec["name"] for spec in found]}

    @functools.cached_property
    def _terms(self) -> list[set[str]]:
        """Each tool's keywords, from its name, its description and the names of its parameters."""
        return [set(terms_of(_searchable(spec, text))) for spec, text in zip(self._hidden, self._texts, strict=True)]

    @functools.cached_property
    def _idf(self) -> dict[str, float]:
        """Each term's inverse document frequency, as in BM25."""
        frequency, total = Counter(term for terms in self._terms for term in terms), len(self._terms)
        return {term: math.log(1 + (total - count + 0.5) / (count + 0.5)) for term, count in frequency.items()}

    def _ranked(
        self, query: str, query_vector: Vector | None, tool_vectors: list[list[float]] | None
    ) -> list[ToolSpec]:
        terms, numbers = query_terms(query), query_vector.numbers if query_vector else []
        as_name, scored = normalize_name(query.lower()), []
        for index, spec in enumerate(self._hidden):
            evidence = sum(self._idf[term] for term in terms if term in self._terms[index])
            score = _MAX_BONUS * evidence / (evidence + _HALF_BONUS_AT)
            score += dot_product(numbers, tool_vectors[index]) if tool_vectors else 0
            is_named = as_name in (normalize_name(name.lower()) for name in (spec["name"], *spec["aliases"]))
            if tool_vectors or evidence or is_named:
                scored.append((not is_named, -score, index))
        return [self._hidden[index] for *_, index in sorted(scored)]

    async def _tool_vectors(self, query_vector: Vector) -> list[list[float]] | None:
        """Returns the tools' vectors in the query's embedding space, from the disk cache if it has them."""
        async with self._embedding_lock:
            if query_vector.space not in self._vectors:
                size = len(query_vector.data)
                file = user_folder("cache") / "tool-vectors" / f"{digest([query_vector.space, self._texts])[:32]}.v1"
                data = await in_thread(lambda: _read_cache(file))
                if len(data) != size * len(self._texts):
                    vectors = await self._embedder.embed(self._texts)
                    if not vectors or vectors[0].space != query_vector.space:
                        return None
                    data = b"".join(vector.data for vector in vectors)
                    await in_thread(lambda: _write_cache(file, data))
                starts = range(0, len(data), size)
                self._vectors[query_vector.space] = await in_thread(
                    lambda: [unpacked(data[at : at + size]) for at in starts]
                )
            return self._vectors[query_vector.space]


def _searchable(spec: ToolSpec, text: str) -> str:
    return " ".join([text, spec["name"], *map(_split_identifier, spec["parameters"].get("properties") or ())])


def _split_identifier(name: str) -> str:
    return _WORD_BREAK.sub(" ", name).strip()


def _read_cache(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""


def _write_cache(file: Path, data: bytes) -> None:
    """Writes a cache file and prunes old ones. A failure is ignored, since it only slows the next start."""
    with contextlib.suppress(OSError, SetupError):
        replace_file(file, data)
        for old in sorted(file.parent.iterdir(), key=os.path.getmtime)[:-_MAX_CACHE_FILES]:
            old.unlink()
