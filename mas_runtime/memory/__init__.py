"""Long-term memory: hybrid search over SQLite, Redis or Qdrant."""

from mas_runtime.memory.agent_memory import AgentMemory
from mas_runtime.memory.factory import open_memory
from mas_runtime.memory.records import MemoryRecord, SavedMemory

__all__ = ["AgentMemory", "MemoryRecord", "SavedMemory", "open_memory"]
