"""Embeds text with the embedder that an agent's manifest chose: a local model, a provider, or a Python function."""

from __future__ import annotations

import asyncio
import inspect
import itertools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mas_runtime.core.errors import MasError, RunError
from mas_runtime.core.threads import SerialRunner, in_thread
from mas_runtime.memory.embedding.local import DEFAULT_MODEL, LocalModel, model_from_folder, model_from_hub
from mas_runtime.memory.embedding.vectors import Vector, normalised
from mas_runtime.spec.plan import Plan

_MAX_CHARACTERS = 6000
_COOLDOWN_S = 120
_UNRELATED = (
    "The ferry leaves the harbour at dawn.",
    "How do I reset my router?",
    "Prefers oat milk in coffee.",
    "Quarterly revenue fell by four percent.",
    "Who composed that violin concerto?",
    "Basalt forms when lava cools quickly.",
)


class TextEmbedder:
    def __init__(
        self,
        plan: Plan,
        key: str,
        env: Mapping[str, str],
        warn: Callable[[str], None],
        *,
        feature: str,
        distance: str = "cosine",
    ) -> None:
        """`feature` is what warnings call the user of this embedder, such as "memory"."""
        self._plan, self._agent, self._env, self._warn, self._feature = plan, plan.agents[key], env, warn, feature
        self._settings = self._agent.embedder
        # A local model's vectors have length 1, for which all metrics agree.
        self._distance = "cosine" if self._settings.type == "local" else distance
        self._serial = SerialRunner()
        self._local: LocalModel | None = None
        self._function: Any = None
        self._cooldown_until = 0.0
        self._warned: set[str] = set()
        self._baseline = 0.0 if self._settings.type == "local" and self._settings.model in ("", DEFAULT_MODEL) else None

    async def embed(self, texts: Sequence[str]) -> list[Vector] | None:
        """Returns a vector for each text, or None if no embedder is available, which is warned of once.

        After a failure the embedder is not tried for two minutes. An error in the user's own function is raised.
        """
        if self._settings.type == "none" or time.monotonic() < self._cooldown_until:
            return None
        truncated = [text[:_MAX_CHARACTERS].encode(errors="replace").decode() for text in texts]
        if self._settings.type == "python":
            identity, vectors = await self._embed_by_function(truncated)
        else:
            embed = self._embed_locally if self._settings.type == "local" else self._embed_by_provider
            try:
                identity, vectors = await embed(truncated)
            except MasError as error:
                self._cooldown_until = time.monotonic() + _COOLDOWN_S
                self._warn_once(f"{self._feature} searches by keyword only: {error}")
                return None
        if self._distance == "cosine":
            return [Vector(f"{identity}:{len(data) // 4}", data) for data in vectors]
        return [
            Vector(f"{identity}:{len(data) // 4}:{self._distance}", data, self._distance, False) for data in vectors
        ]

    async def baseline(self) -> float:
        """The typical similarity of unrelated texts: about 0 with the default model, but 0.7 or more with others."""
        if self._baseline is None:
            try:
                vectors = await self.embed(_UNRELATED) or []
            except RunError:
                vectors = []
            scores = [one.similarity(other.numbers) for one, other in itertools.combinations(vectors, 2)]
            usual = statistics.median(scores or [0.0])
            # An embedder that cannot tell these texts apart is specialised in another subject, so no baseline is used.
            lowest = usual if self._distance == "euclid" else 0.0
            self._baseline = max(usual, lowest) if usual < 0.95 else 0.0
        return self._baseline

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._warn(text)

    async def _embed_locally(self, texts: list[str]) -> tuple[str, list[bytes]]:
        loop = asyncio.get_running_loop()

        def notify(text: str) -> None:
            loop.call_soon_threadsafe(self._warn_once, text)

        def work() -> tuple[str, list[bytes]]:
            name = self._settings.model or DEFAULT_MODEL
            if self._local is None:
                in_folder = name.startswith("./")
                self._local = (
                    model_from_folder(self._plan.path(name)) if in_folder else model_from_hub(name, self._env, notify)
                )
            return self._local.identity, self._local.embed(texts)

        return await self._serial.run(work)

    async def _embed_by_provider(self, texts: list[str]) -> tuple[str, list[bytes]]:
        from mas_runtime.llm.factory import embed

        endpoint = self._agent.endpoint
        rows = await embed(endpoint, self._env, self._settings.model, texts)
        name = endpoint.wire_name(self._settings.model or endpoint.default_embedder or "")
        return f"provider:{name}", await in_thread(lambda: _validated_vectors(rows, len(texts), name, self._distance))

    async def _embed_by_function(self, texts: list[str]) -> tuple[str, list[bytes]]:
        from mas_runtime.user_code.loader import load_code

        code = self._settings.code
        assert code is not None
        name = f"{code.file or code.module}:{code.attribute}"
        if self._function is None:
            self._function = await self._serial.run(lambda: load_code(self._plan, code))
        try:
            rows = await self._serial.run(lambda: self._function(list(texts)))
            if inspect.isawaitable(rows):
                rows = await rows
        except Exception as error:
            raise RunError(f"the embedder {name} raised {type(error).__name__}: {error}") from error
        identity = f"python:{code.sha256[:16] or code.module}:{code.attribute}"
        return identity, await in_thread(lambda: _validated_vectors(rows, len(texts), name, self._distance))


def _validated_vectors(rows: Any, count: int, name: str, distance: str) -> list[bytes]:
    try:
        vectors = [normalised([float(number) for number in row], keep_length=distance != "cosine") for row in rows]
        if len(vectors) != count:
            raise ValueError(f"{len(vectors)} vectors for {count} texts")
        if len(set(map(len, vectors))) > 1:
            raise ValueError("vectors of different sizes")
    except (TypeError, ValueError, OverflowError) as error:
        remedy = "It must give a list of numbers for each text, all of one length."
        raise RunError(f"the embedder {name} gave an unusable result ({error}). {remedy}") from error
    return vectors
