"""The `mock` flavour's cache, `artifacts/llm_cache.json`. `--cache-write` fills it from live runs."""

from __future__ import annotations

import dataclasses
import json
import os
from pathlib import Path

from mas_runtime.core.effects import Effect, Executor
from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.core.files import replace_file
from mas_runtime.core.locks import close_locked, open_locked
from mas_runtime.core.messages import Json, digest, text_of
from mas_runtime.core.problems import display_path
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.text import decode
from mas_runtime.kernel.session import SessionState
from mas_runtime.kernel.turn import LoadedPlan
from mas_runtime.spec.plan import Plan

CACHE_FORMAT = 2
"""The formats differ only in the layout of the requests that the keys are made from: 1 has layout 1, and 2 has 2."""
_LISTED = 20


def cache_file(plan: Plan) -> Path:
    return plan.path(plan.manifest).parent / "artifacts" / "llm_cache.json"


def cache_layout(plan: Plan) -> int:
    """The layout that turns must have to use this Plan's cache. An existing cache keeps the one that it began with."""
    return int(_read(cache_file(plan))["llm_cache"])


def questions_in(session: SessionState) -> list[str]:
    """The question of each turn so far. They are part of a cached result's key."""
    assert session.latest is not None
    return [*(text_of(turn[0]) for turn in session.turns), session.latest.start["query"]]


class CachingExecutor:
    """A mocked agent's replies come from the cache. With `fills`, every other agent's go into it."""

    def __init__(
        self, inner: Executor, program: LoadedPlan, questions: list[str], secrets: Secrets, fills: bool
    ) -> None:
        self._inner, self._program, self._questions = inner, program, questions
        self._secrets, self._fills = secrets, fills
        self._path = cache_file(program.plan)
        self._cache = _read(self._path)

    def now(self) -> float:
        return self._inner.now()

    async def execute(self, effect: Effect) -> Json:
        mocked = self._program.plan.agents[effect.agent].endpoint.client == "mock"
        if not (mocked or self._fills) or not self._only_reads(effect):
            return await self._inner.execute(effect)
        section, key = "replies" if effect.kind == "llm" else "results", self._key(effect)
        if mocked and key in self._cache[section]:
            cached: Json = self._cache[section][key]["outcome"]
            return cached | {"cached": True} | ({"cost_usd": 0.0} if effect.kind == "llm" else {})
        if mocked and effect.kind == "llm":
            raise RunError(self._miss_message())
        outcome = await self._inner.execute(effect)
        if not mocked:
            self._store(section, key, {"question": self._questions[-1], "outcome": outcome})
        return outcome

    def _only_reads(self, effect: Effect) -> bool:
        if effect.kind != "tool":
            return effect.kind in ("llm", "recall", "provide")
        specs = self._program.toolsets[effect.agent].specs
        return any(spec["name"] == effect.request["name"] and spec["effect"] == "read" for spec in specs)

    def _key(self, effect: Effect) -> str:
        if effect.kind == "llm":
            return digest(
                self._secrets.redact([effect.request[key] for key in ("model", "messages", "tools", "params")])
            )
        # The key includes the context: the same call may give another result elsewhere, and later replies depend on it.
        agent = self._program.plan.agents[effect.agent]
        tools = [spec["name"] for spec in self._program.toolsets[effect.agent].specs]
        seeds = [dataclasses.asdict(seed) for seed in agent.memory.seeds] if agent.memory else None
        setting = [agent.instructions, agent.pattern.name, agent.models["main"].name, tools, seeds, self._questions]
        request = {key: value for key, value in effect.request.items() if key != "start_only"}
        return digest(self._secrets.redact([setting, effect.id.partition("/")[2], request]))

    def _miss_message(self) -> str:
        held = list(dict.fromkeys(entry["question"] for entry in self._cache["replies"].values()))
        listed = "".join(f"\n  - {' '.join(question.split())[:200]}" for question in held[:_LISTED])
        listed += f"\n  ... and {len(held) - _LISTED} more" if len(held) > _LISTED else ""
        cause = f"{display_path(self._path)} holds no reply to this request, and the mock model invents none."
        if self._questions[-1] in held:
            cause += " It has the question, but with another prompt, model, set of tools or earlier turns."
        remedy = "To add it, ask a live model with --cache-write."
        return f"{cause} {remedy} " + (f"The questions held are:{listed}" if held else "It holds no questions yet.")

    def _store(self, section: str, key: str, entry: Json) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        folder = open_locked(self._path.parent, os.O_RDONLY, wait=True)
        try:
            self._cache = _read(self._path)
            self._cache[section][key] = self._secrets.redact(entry)
            text = json.dumps(self._cache, indent=1, ensure_ascii=False) + "\n"
            replace_file(self._path, text.encode("utf-8", "backslashreplace"))
        finally:
            close_locked(folder)


def _read(path: Path) -> Json:
    text = decode(path.read_bytes(), str(path)) if path.is_file() else ""
    try:
        cache = json.loads(text.strip() or "{}")
    except json.JSONDecodeError as error:
        place = f"{display_path(path)}:{error.lineno}:{error.colno}"
        raise SetupError(f"{place}: this is not valid JSON ({error.msg}). Restore the file, or delete it.") from None
    if cache == {}:
        return {"llm_cache": CACHE_FORMAT, "replies": {}, "results": {}}
    version = cache.get("llm_cache") if isinstance(cache, dict) else None
    if isinstance(version, int) and version > CACHE_FORMAT:
        raise SetupError(
            f"{display_path(path)} has cache format {version}, and this mas-ctl reads up to {CACHE_FORMAT}. Upgrade it."
        )
    if version not in (1, CACHE_FORMAT) or not all(_is_section(cache.get(name)) for name in ("replies", "results")):
        raise SetupError(
            f"{display_path(path)} is not a cache that mas-ctl wrote. Move it away; --cache-write fills a new one."
        )
    return dict(cache)


def _is_section(section: object) -> bool:
    return isinstance(section, dict) and all(
        isinstance(entry, dict) and isinstance(entry.get("question"), str) and isinstance(entry.get("outcome"), dict)
        for entry in section.values()
    )
