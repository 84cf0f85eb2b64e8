"""Opens the memory that an agent's manifest describes."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from mas_runtime.core.errors import SetupError, import_extra
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.threads import in_thread
from mas_runtime.core.xdg import user_folder
from mas_runtime.llm.resolved_endpoint import read_key
from mas_runtime.memory.agent_memory import AgentMemory
from mas_runtime.memory.embedding.embedder import TextEmbedder
from mas_runtime.memory.index import MemoryIndex
from mas_runtime.memory.records import short_hash
from mas_runtime.memory.store import MemoryStore
from mas_runtime.spec.endpoint import expand, variables_in
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.resources import Embedder, MemorySpec


async def open_memory(
    plan: Plan, key: str, env: Mapping[str, str], secrets: Secrets, warn: Callable[[str], None]
) -> AgentMemory:
    """Opens the memory of the agent `key` in the Plan, and stores the seeds that it lacks."""
    agent = plan.agents[key]
    settings = agent.memory
    if settings is None:
        raise SetupError(f"the agent '{agent.name}' has no memory. Add `memory: semantic-persistent` to its spec.")
    for warning in _ineffective_settings(settings, agent.embedder):
        warn(warning)
    store = await in_thread(lambda: open_memory_store(plan, agent.name, settings, env))
    embedder = TextEmbedder(plan, key, env, warn, feature="memory", distance=settings.distance)
    index = MemoryIndex(store, embedder, warn)
    memory = AgentMemory(settings, index, secrets)
    try:
        if settings.type != "semantic" and not (settings.path or settings.collection):
            await _check_workspace(
                index, plan.root, "collection" if settings.url else _LOCATION_SETTING[settings.type], warn
            )
        await memory.load_seeds()
    except BaseException:
        await memory.aclose()
        raise
    return memory


def _ineffective_settings(settings: MemorySpec, embedder: Embedder) -> Iterator[str]:
    if settings.tools and settings.tools.cache_ttl:
        yield "the memory tools' results are never cached: a cached search would miss new memories. Remove the cache."
    if settings.dedup == "similarity" and embedder.type == "none":
        yield "with no embedder, `dedup: similarity` finds only the same text. Use `dedup: hash`, or an embedder."
    if settings.distance != "cosine" and embedder.type in ("local", "none"):
        yield f"memory.distance changes nothing with the embedder `{embedder.type}`. It is for `provider` and `python`."
    for (name, _), count in Counter((seed.id, seed.user) for seed in settings.seeds if seed.id).items():
        if count > 1:
            yield f"{count} memory seeds have the id '{name}', so only the last is kept. Give each its own."


_LOCATION_SETTING = {"semantic-persistent": "path", "qdrant": "path", "redis": "collection"}


def open_memory_store(plan: Plan, agent: str, settings: MemorySpec, env: Mapping[str, str]) -> MemoryStore:
    if re.search(r"(^|/)(\$[{A-Z]|env:)", settings.path):
        raise SetupError("memory.path does not take variables. Write the path out; it may start with ~.")
    stem = _file_stem(agent)
    folder = user_folder("data") / "memory"
    path = Path(os.path.expanduser(settings.path)) if settings.path.startswith("~") else plan.path(settings.path)
    if settings.type == "redis":
        import_extra("redis", "redis", "Memory in Redis")
        from mas_runtime.memory.redis_store import RedisMemoryStore

        return RedisMemoryStore(_url(settings.url or "env:REDIS_URL", env), settings.collection or stem)
    if settings.type == "qdrant":
        import_extra("qdrant_client", "qdrant", "Memory in Qdrant")
        from mas_runtime.memory.qdrant_store import QdrantStore

        if settings.url and settings.path:
            raise SetupError("memory has both a url and a path. Keep url for a Qdrant server, or path for a folder.")
        key = read_key(settings.api_key_env, env)
        if settings.api_key_env and not key:
            raise SetupError(f"memory.api_key_env names {settings.api_key_env}, which is not set. Add it to .env.")
        location = _url(settings.url, env) if settings.url else path if settings.path else folder / f"{stem}.qdrant"
        return QdrantStore(location, settings.collection or stem, key, env)
    from mas_runtime.memory.sqlite_store import SqliteStore

    return SqliteStore(None if settings.type == "semantic" else path if settings.path else folder / f"{stem}.sqlite")


def _file_stem(agent: str) -> str:
    plain = re.sub(r"[^\w.-]", "_", agent).lstrip(".")[:50]
    return agent if plain == agent else f"{plain}-{short_hash(agent)[:8]}"


def _url(written: str, env: Mapping[str, str]) -> str:
    if url := expand(written, env).strip():
        return url
    raise SetupError(f"the memory's server has no address. Set {', '.join(variables_in(written))}, or memory.url.")


async def _check_workspace(index: MemoryIndex, root: str, setting: str, warn: Callable[[str], None]) -> None:
    """Warns if another project created this store. A default store is named after the agent, so names can collide."""
    here = os.path.realpath(root).encode(errors="backslashreplace").decode()

    def claim(store: MemoryStore) -> str:
        if not store.setting("workspace"):
            store.set_setting("workspace", here)
        return store.setting("workspace")

    creator = await index.run(lambda store: store.setting("workspace")) or await index.run(claim, write=True)
    if creator != here:
        warn(
            f"{index.store.name} was made by another workspace, {creator}, and its memories are shared with this one. "
            f"Set memory.{setting}: to a new one to keep them apart, or to this one to share them on purpose."
        )
