"""Compiles `memory` and `memory_seed`."""

from __future__ import annotations

from typing import Any

from mas_runtime.compiler.code import code_named
from mas_runtime.compiler.compilation import AgentContext, folder_of
from mas_runtime.compiler.files import absolute, is_folder
from mas_runtime.compiler.infra import keep_out_of_plan
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.patterns import either_key
from mas_runtime.core.problems import suggest
from mas_runtime.spec.resources import Embedder, MemorySeed, MemorySpec
from mas_runtime.spec.tool_sources import ToolOptions

_ONLY_FOR = {
    "path": ("semantic-persistent", "qdrant"),
    "url": ("redis", "qdrant"),
    "api_key_env": ("qdrant",),
    "collection": ("redis", "qdrant"),
}


def read_memory(context: AgentContext, spec: Node, tools: ToolOptions | None) -> tuple[MemorySpec | None, Embedder]:
    """The agent's memory and embedder. Seeds or memory tools without a `memory` block get an in-process store."""
    blocks = list(spec["memory"])
    for extra in blocks[:-1]:
        context.findings.warn(extra, "this memory has no effect", "An agent has one: the last in the list.")
    block = blocks[-1] if blocks else spec["memory"].with_value(None)
    embedder = _read_embedder(context, block["embedder"])
    if not block.get("enabled", True) or not (block or tools or spec["memory_seed"].value):
        return None, embedder
    written = block.text or block.get("type", "semantic-persistent" if block["path"] else "semantic")
    kind: Any = written.replace("_", "-")
    for key, kinds in _ONLY_FOR.items():
        if block[key] and kind not in kinds:
            context.findings.warn(
                block[key], f"memory.{key} has no effect on {kind}", f"It is for {' and '.join(kinds)}."
            )
    if block["dedup_threshold"] and block.get("dedup") != "similarity":
        context.findings.warn(block["dedup_threshold"], "dedup_threshold has no effect", "Set `dedup: similarity`.")
    fields = block.pick("api_key_env", "collection", "top_k", "min_score", "distance", "dedup", "dedup_threshold")
    if block["path"] and kind in _ONLY_FOR["path"]:
        path = block["path"].text
        fields["path"] = path if path[0] in "/~" else context.compilation.stored(absolute(path, context.folder))
    if block["url"]:
        fields["url"] = keep_out_of_plan(context.compilation, block["url"], "url")
    if block["api_key_env"]:
        context.compilation.credentials.add(block["api_key_env"].text)
    categories = tuple(block.get("categories", ()))
    seeds = [seed for entry in spec["memory_seed"] if (seed := _read_seed(context, entry, categories))]
    context.record_origin(block, "memory")
    return MemorySpec(kind, categories=categories, seeds=tuple(seeds), tools=tools, **fields), embedder


def _read_seed(context: AgentContext, entry: Node, categories: tuple[str, ...]) -> MemorySeed | None:
    content = (entry.text or either_key(context, entry, "content", "text").text).strip()
    if not content:
        context.findings.error(entry, "a memory seed needs 'content'", "Add `content:` with the text to remember.")
        return None
    if categories and entry["category"] and entry["category"].text not in categories:
        remedy = suggest(entry["category"].text, categories)
        context.findings.error(entry["category"], f"'{entry['category'].text}' is not in memory.categories", remedy)
    return MemorySeed(content, entry.first("id", "key").text, **entry.pick("source", "user", "category", "metadata"))


def _read_embedder(context: AgentContext, block: Node) -> Embedder:
    kind = block.get("type", "python" if block["ref"] else "local")
    for key, kinds in (("ref", ("python",)), ("model", ("local", "provider"))):
        if block[key] and kind not in kinds:
            context.findings.warn(block[key], f"embedder.{key} has no effect on type {kind}", "Remove it.")
    if kind == "python" and not block["ref"]:
        context.findings.error(block, "a python embedder needs 'ref'", "Add `ref: FILE.py:FUNCTION`.")
    elif kind == "python":
        return Embedder(kind, code=code_named(context, block["ref"]))
    model = block["model"].text
    if kind == "local" and model and is_folder(folder := absolute(model, folder_of(block["model"]))):
        model = "./" + context.compilation.stored(folder)
    return Embedder(kind, model)
