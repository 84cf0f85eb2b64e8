"""An agent's long-term memory."""

from __future__ import annotations

from typing import Any, Literal

from mas_runtime.spec.format.base import Anything, Block, Count, Fraction, Text, VariableName, ignored

MemoryType = Literal["semantic", "semantic-persistent", "semantic_persistent", "redis", "qdrant"]


class EmbedderBlock(Block):
    type: Literal["local", "provider", "python", "none"] = "local"
    """`local` runs on this machine, `provider` asks the model endpoint, and `none` searches by keyword alone."""
    model: Text | None = None
    """For `local`, a hub repository or a folder with an ONNX model; for `provider`, the model's name."""
    ref: Text | None = None
    """For `python`: a function from a list of texts to a list of vectors, as `FILE.py:FUNCTION`."""


class MemoryBlock(Block):
    type: MemoryType = "semantic"
    """`semantic` lasts as long as the process; the others keep what they are given."""
    enabled: bool = True
    """Lets an overlay switch memory off."""
    path: Text | None = None
    """The SQLite file, or Qdrant's local folder, relative to the agent."""
    url: Text | None = None
    """The Redis or Qdrant server. May be `env:VAR`."""
    api_key_env: VariableName | None = None
    """The variable that holds Qdrant's key."""
    collection: Text | None = None
    """The store's name in Redis or Qdrant. By default, the agent's."""
    top_k: Count = 5
    """The most memories that are put ahead of a message."""
    min_score: Fraction | None = None
    """How close a memory must be to count as relevant."""
    distance: Literal["cosine", "dot", "euclid"] = "cosine"
    """How vectors are compared. The metrics differ only if the embedder's vectors differ in length."""
    dedup: Literal["none", "hash", "similarity"] = "hash"
    """What counts as a memory that is already there: nothing, the same text, or nearly the same meaning."""
    dedup_threshold: Fraction = 0.92
    """For `similarity`: the cosine at which two memories are one."""
    categories: list[Text] | None = None
    """The categories that memories may be filed under."""
    embedder: EmbedderBlock | None = None
    """What turns text into vectors, also for `discover_tools` and `knowledge`."""
    types: Any = ignored("Set type instead.")
    persistence: Any = ignored("Set type: semantic-persistent instead.")
    search: Any = ignored("Set top_k and min_score instead.")


class MemorySeedBlock(Block):
    content: Text | None = None
    """The memory."""
    text: Text | None = None
    """Another name for `content`."""
    source: str | None = None
    """Where it came from."""
    id: Text | None = None
    """Its `doc_id`. A seed with the same id replaces it."""
    key: Text | None = None
    """Another name for `id`."""
    user: Text | None = None
    """The one user who may recall it. By default, all."""
    category: Text | None = None
    """What it is filed under."""
    metadata: Anything | None = None
    """Free fields, kept with it."""
