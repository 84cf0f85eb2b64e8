"""The part of a Plan that describes an agent's documents, and the tool source that searches them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from mas_runtime.core.messages import Json
from mas_runtime.spec.code import Code
from mas_runtime.spec.tool_sources import ListedTool, ToolOptions

SEARCH_TOOL = "search_knowledge"


@dataclass(frozen=True, slots=True)
class DocumentPath:
    """One entry under `paths`: a file, a folder, or the files in a folder that match a glob."""

    path: str
    glob: str = ""


@dataclass(frozen=True, slots=True)
class KnowledgeBase:
    """One entry under `knowledge`. The Plan holds where the documents are, and nothing of their content."""

    name: str
    paths: tuple[DocumentPath, ...]
    description: str = ""
    exclude: tuple[str, ...] = ()
    top_k: int = 5
    trusted: bool = False


@dataclass(frozen=True, slots=True)
class KnowledgeTool:
    """The ToolSource of `search_knowledge`. A Plan stores only its bases, as `AgentPlan.knowledge`."""

    bases: tuple[KnowledgeBase, ...]

    code: ClassVar[None] = None
    params: ClassVar[Json] = {}
    server: ClassVar[None] = None
    listed_name: ClassVar[str] = SEARCH_TOOL
    origin: ClassVar[str] = f"tool/{SEARCH_TOOL}"

    @property
    def options(self) -> ToolOptions:
        """One search covers every base, so its result is trusted only if all are."""
        return ToolOptions(effect="read", trusted=all(base.trusted for base in self.bases) or None)

    def list_tools(self) -> list[ListedTool]:
        return [ListedTool((SEARCH_TOOL,), ("read",))]

    def allowlist_names(self) -> list[tuple[str, ...]]:
        return [(SEARCH_TOOL,)]

    def identity(self) -> list[object]:
        return ["knowledge", [[each.path, each.glob] for base in self.bases for each in base.paths]]

    def describe(self, name_code: Callable[[Code], str]) -> str:
        return "the agent's documents"

    def diff_settings(self) -> None:
        return None
