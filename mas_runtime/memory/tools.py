"""The tools that give a model its long-term memory: memory_search, memory_get and memory_store."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mas_runtime.core.errors import MasError, SetupError
from mas_runtime.core.marks import MARK_ARGUMENT, METADATA_KEY, as_metadata
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import Tool, ToolContext, ToolEffect, ToolResult, ToolSpec
from mas_runtime.kernel.toolset import RewordedSpec
from mas_runtime.memory.records import MemoryRecord, mark_of

if TYPE_CHECKING:
    from mas_runtime.memory.agent_memory import AgentMemory

# The first call may have to download the embedding model.
_TIMEOUT_S = 120.0
_Action = Callable[["AgentMemory", Json, str | None], Awaitable[tuple[Json, list[MemoryRecord]]]]
"""Gives the result, and the memories whose text is in it."""


@dataclass(frozen=True, slots=True)
class _MemoryTool:
    spec: ToolSpec
    memory: AgentMemory
    action: _Action

    async def call(self, arguments: Json, context: ToolContext) -> ToolResult:
        try:
            value, shown = await self.action(self.memory, arguments, context.user)
        except MasError as error:
            return {"status": "error", "content": str(error)}
        result: ToolResult = {"status": "ok", "content": json.dumps(value, ensure_ascii=False)}
        return result | {"untrusted": mark} if (mark := mark_of(shown)) else result


def memory_tools(memory: AgentMemory) -> list[Tool]:
    settings, options = memory.settings, memory.settings.tools
    if options is None:
        return []

    def tool(name: str, description: str, effect: ToolEffect, action: _Action, **parameters: Json) -> Tool:
        schema = {"type": "object", "properties": parameters, "required": list(parameters)[:1]}
        spec: RewordedSpec = {
            "name": name,
            "description": description,
            "parameters": schema,
            "effect": options.effect or effect,
            "timeout": options.timeout or _TIMEOUT_S,
            "aliases": ["memory-search"],
        }
        if "categories" in parameters:
            first = {key: each for key, each in parameters.items() if key != "categories"}
            spec["first_release"] = {"parameters": schema | {"properties": first}}
        if options.hidden:
            spec["hidden"] = True
        return _MemoryTool(spec, memory, action)

    category = {"category": {"type": "string", "enum": list(settings.categories)}} if settings.categories else {}
    several = {"type": "array", "items": category.get("category"), "description": "To search several categories."}
    return [
        tool(
            "memory_search",
            "Search long-term memory for facts and preferences that were saved earlier.",
            "read",
            _search,
            query=_string_parameter("What to look for, in plain words."),
            **category,
            **({"categories": several} if category else {}),
        ),
        tool(
            "memory_get",
            "Read one saved memory in full.",
            "read",
            _get,
            doc_id=_string_parameter("As memory_search or memory_store gave it."),
        ),
        tool(
            "memory_store",
            "Save a fact, preference or correction to long-term memory, for later conversations.",
            "write" if settings.dedup == "none" else "idempotent",
            _store,
            content=_string_parameter("One fact, as a sentence that is clear on its own."),
            source=_string_parameter("Where it came from, such as user_preference."),
            **category,
        ),
    ]


def _string_parameter(description: str) -> Json:
    return {"type": "string", "description": description}


async def _search(memory: AgentMemory, arguments: Json, user: str | None) -> tuple[Json, list[MemoryRecord]]:
    # If no categories are configured, the model made this one up, and filtering by it would hide every match.
    category = [_category(arguments), *(arguments.get("categories") or ())] if memory.settings.categories else None
    found = await memory.search(arguments["query"], user=user, category=category)
    return {"results": [_for_model(record) for record in found]}, found


async def _get(memory: AgentMemory, arguments: Json, user: str | None) -> tuple[Json, list[MemoryRecord]]:
    record = await memory.get(arguments["doc_id"].strip(), user=user)
    if record is None:
        raise SetupError("There is no memory with this doc_id. Use memory_search to find one.")
    return _for_model(record), [record]


async def _store(memory: AgentMemory, arguments: Json, user: str | None) -> tuple[Json, list[MemoryRecord]]:
    source, mark = arguments.get("source", ""), as_metadata(arguments.get(MARK_ARGUMENT))
    saved = await memory.save(
        arguments["content"], user=user, source=source, category=_category(arguments), metadata=mark
    )
    existing = {"already_stored": saved.content} if saved.status == "duplicate" else {}
    shown = await memory.get(saved.doc_id, user=user) if existing else None
    return {"status": saved.status, "doc_id": saved.doc_id, **existing}, [shown] if shown else []


def _category(arguments: Json) -> str:
    return str(arguments.get("category") or "")


def _for_model(record: MemoryRecord) -> Json:
    """A record as the model sees it. Time and score are left out: they vary between runs, and would break replay."""
    fields = {name: getattr(record, name) for name in ("doc_id", "content", "source", "category")}
    fields["metadata"] = {key: value for key, value in record.metadata.items() if key != METADATA_KEY}
    return {name: value for name, value in fields.items() if value}
