"""The `search_knowledge` tool, whose passages become the turn's citations."""

from __future__ import annotations

from typing import cast

from mas_runtime.core.errors import MasError
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import Source, ToolContext, ToolResult, ToolSpec, source_label
from mas_runtime.knowledge.search import Knowledge, Passage
from mas_runtime.spec.knowledge import SEARCH_TOOL

# The first call may have to download the embedding model.
_TIMEOUT_S = 120.0
_DESCRIPTION = "Search the documents listed below. Cite each passage that you use by its number, such as [1]."


class SearchKnowledge:
    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge = knowledge
        listed = [f"- {base.name}: {base.description}".removesuffix(": ") for base in knowledge.bases]
        query = {"type": "string", "description": "A question, or what to look for, in plain words."}
        self.spec: ToolSpec = {
            "name": SEARCH_TOOL,
            "description": "\n".join([_DESCRIPTION, *listed]),
            "parameters": {"type": "object", "properties": {"query": query}, "required": ["query"]},
            "effect": "read",
            "timeout": _TIMEOUT_S,
            "aliases": [],
        }

    async def call(self, arguments: Json, context: ToolContext) -> ToolResult:
        if not arguments["query"].strip():
            return {"status": "error", "content": "The query is empty. Say what to look for."}
        try:
            passages = await self._knowledge.search(arguments["query"])
        except MasError as error:
            return {"status": "error", "content": str(error)}
        if not passages:
            return {"status": "ok", "content": "No passage matches. Try other words."}
        # Scores are left out: they shift when other documents change, which would break mock caches for nothing.
        sources = {passage.title: _source(passage) for passage in passages}
        content = "\n\n".join(source_label(sources[passage.title]) + passage.text for passage in passages)
        return {"status": "ok", "content": content, "sources": list(sources.values())}


def _source(passage: Passage) -> Source:
    place = {"source": passage.source, "heading": passage.heading, "page": passage.page}
    return cast(Source, {"title": passage.title, "url": "", **{key: value for key, value in place.items() if value}})
