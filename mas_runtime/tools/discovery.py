"""`discover_tools`: finds, by meaning and by keyword, the tools that are kept out of the prompt."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import math
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from mas_runtime.core.messages import Json, digest
from mas_runtime.core.threads import in_thread
from mas_runtime.core.tools import Tool, ToolContext, ToolResult, ToolSpec, normalize_name
from mas_runtime.core.xdg import user_folder
from mas_runtime.memory.embedding.embedder import TextEmbedder
from mas_runtime.memory.embedding.keywords import query_terms, terms_of
from mas_runtime.memory.embedding.vectors import Vector, cosine, unpacked
from mas_runtime.spec.plan import Plan

_TOP_K, _MAX_TOP_K = 5, 25
_MAX_DESCRIPTION = 300
_KEPT_FILES = 50
# Keywords add at most this much to a cosine, and half of it when about three rare words match.
_MAX_BONUS, _HALF_BONUS_AT = 0.3, 15
_WORD_BREAK = re.compile(r"[_./-]+|(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def discovery_tool(
    hidden: Sequence[ToolSpec], plan: Plan, key: str, env: Mapping[str, str], warn: Callable[[str], None]
) -> Tool:
    """Does no I/O until it is first called."""
    return _Discovery(list(hidden), TextEmbedder(plan, key, env, warn, feature="discover_tools"))


class _Discovery:
    def __init__(self, hidden: list[ToolSpec], embedder: TextEmbedder) -> None:
        self._hidden, self._embedder = hidden, embedder
        self._texts = [f"{_spaced(spec['name'])}: {spec['description']}" for spec in hidden]
        self._vectors: dict[str, list[list[float]]] = {}
        self._embedding = asyncio.Lock()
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
        asked = next(iter(await self._embedder.embed([query]) or ()), None) if self._hidden else None
        known = await self._vectors_like(asked) if asked else None
        found = (await in_thread(lambda: self._ranked(query, asked, known)))[:top_k]
        if not found:
            return {"status": "ok", "content": "No tool matches. Try other words.", "reveals": []}
        shown = [{"name": spec["name"], "description": spec["description"][:_MAX_DESCRIPTION]} for spec in found]
        content = json.dumps({"tools": shown, "note": "These can now be called."}, ensure_ascii=False)
        return {"status": "ok", "content": content, "reveals": [spec["name"] for spec in found]}

    @functools.cached_property
    def _terms(self) -> list[set[str]]:
        return [
            set(terms_of(" ".join([text, spec["name"], *map(_spaced, spec["parameters"].get("properties") or ())])))
            for spec, text in zip(self._hidden, self._texts, strict=True)
        ]

    @functools.cached_property
    def _rarity(self) -> dict[str, float]:
        """BM25's weight for a term."""
        holders, total = Counter(term for terms in self._terms for term in terms), len(self._terms)
        return {term: math.log(1 + (total - count + 0.5) / (count + 0.5)) for term, count in holders.items()}

    def _ranked(self, query: str, asked: Vector | None, known: list[list[float]] | None) -> list[ToolSpec]:
        terms, numbers = query_terms(query), asked.numbers if asked else []
        scored = []
        for index, spec in enumerate(self._hidden):
            evidence = sum(self._rarity[term] for term in terms if term in self._terms[index])
            score = _MAX_BONUS * evidence / (evidence + _HALF_BONUS_AT)
            is_named = normalize_name(query.lower()) in (
                normalize_name(name.lower()) for name in (spec["name"], *spec["aliases"])
            )
            if known or evidence or is_named:
                scored.append((not is_named, -score - (cosine(numbers, known[index]) if known else 0), index))
        return [self._hidden[index] for *_, index in sorted(scored)]

    async def _vectors_like(self, asked: Vector) -> list[list[float]] | None:
        async with self._embedding:
            if asked.space not in self._vectors:
                size = len(asked.data)
                file = user_folder("cache") / "tool-vectors" / f"{digest([asked.space, self._texts])[:32]}.v1"
                data = await in_thread(lambda: _read(file))
                if len(data) != size * len(self._texts):
                    vectors = await self._embedder.embed(self._texts)
                    if not vectors or vectors[0].space != asked.space:
                        return None
                    data = b"".join(vector.data for vector in vectors)
                    await in_thread(lambda: _keep(file, data))
                starts = range(0, len(data), size)
                self._vectors[asked.space] = await in_thread(lambda: [unpacked(data[at : at + size]) for at in starts])
            return self._vectors[asked.space]


def _spaced(name: str) -> str:
    return _WORD_BREAK.sub(" ", name).strip()


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""


def _keep(file: Path, data: bytes) -> None:
    """Without the cache, the next process only starts more slowly."""
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(data)
        os.replace(draft.name, file)
        for old in sorted(file.parent.iterdir(), key=os.path.getmtime)[:-_KEPT_FILES]:
            old.unlink()
