from mas_runtime.core.text import decode, marked_encoding

__all__ = ["decode", "marked_encoding"]
