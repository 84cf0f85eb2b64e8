"""Kept for callers that still address sessions by path. Use `SessionStore` instead."""

from mas_runtime.sessions.store import session_key


def file_name(session: str) -> str:
    return f"{session_key(session)}.jsonl"
