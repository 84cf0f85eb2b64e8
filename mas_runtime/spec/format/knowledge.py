"""The documents that an agent searches."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from mas_runtime.spec.format.base import Block, Text


class KnowledgeBlock(Block):
    name: Text
    """What the model and overlays call these documents."""
    description: str | None = None
    """What they cover. The model reads it to decide when to search."""
    paths: Text | list[Text]
    """Folders, files or globs, relative to the file that names them."""
    exclude: list[Text] | None = None
    """Files to leave out, written as in a `.gitignore` at the top of each folder."""
    top_k: Annotated[int, Field(ge=1, le=100)] = 5
    """The most passages that one search returns from these documents."""
    trusted: bool = False
    """For `on_untrusted`: no stranger can have written in these documents. It counts once all entries say so."""
