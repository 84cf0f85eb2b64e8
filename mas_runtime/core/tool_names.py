"""Gives the tools of servers names that model providers accept."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from mas_runtime.core.messages import digest
from mas_runtime.core.tools import normalize_name

_LONGEST_NAME = 64
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]+")


def legal_characters(name: str) -> str:
    return _ILLEGAL.sub("_", name)


def names_for_model(tools: Sequence[tuple[str, str]], taken: Collection[str]) -> list[str]:
    """A valid, unique name for each (server, tool) pair, avoiding those in `taken`.

    Tools that can keep their own names are handled first, so that a generated name never displaces one.
    """
    others = {normalize_name(name) for name in taken}
    names: dict[tuple[str, str], str] = {}
    given: set[str] = set()
    for server, tool in tools:
        legal = len(tool) <= _LONGEST_NAME and not _ILLEGAL.search(tool)
        if legal and tool not in given and normalize_name(tool) not in others:
            names[server, tool] = tool
            given.add(tool)
    used = others | {normalize_name(name) for name in given}
    for server, tool in tools:
        if (server, tool) not in names:
            names[server, tool] = _generated_name(server, tool, used)
            used.add(normalize_name(names[server, tool]))
    return [names[each] for each in tools]


def _generated_name(server: str, tool: str, used: Collection[str]) -> str:
    """The first free name among the tool's own made valid, SERVER_TOOL, and SERVER_TOOL with a hash."""
    plain, qualified = legal_characters(tool), legal_characters(f"{server}_{tool}")
    for name in (plain, qualified):
        if name.strip("_") and len(name) <= _LONGEST_NAME and normalize_name(name) not in used:
            return name
    name = qualified
    while len(name) > _LONGEST_NAME or normalize_name(name) in used or not name.strip("_"):
        name = f"{qualified[: _LONGEST_NAME - 9]}_{digest([server, tool, name])[:8]}"
    return name
