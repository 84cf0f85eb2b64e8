"""Formats text and numbers for the labels of every plot. Widths are in cells: a wide character takes two."""

from __future__ import annotations

import re

from rich.cells import cell_len, get_character_cell_size

from mas_runtime.core.display import xml_safe

_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]")
_MAX_CHARACTERS_PER_CELL = 8


def short(text: str, cells: int) -> str:
    """The text on one line of at most `cells` columns, with an ellipsis if it is cut."""
    enough = cells * _MAX_CHARACTERS_PER_CELL
    text = text.strip()
    line = xml_safe(" ".join(text[:enough].split()))
    fits = len(text) <= enough and cell_len(line) <= cells
    return line if fits else _head(line, cells - 1).rstrip() + "…"


def wrapped(line: str, cells: int, most: int) -> list[str]:
    """Wraps a line into at most `most` lines, and cuts the last one if need be."""
    lines: list[str] = []
    while len(lines) < most - 1 and cell_len(line) > cells:
        head = _head(line, cells)
        space = head.rfind(" ")
        head = head[:space] if space > len(head) // 2 else head
        lines.append(head)
        line = line[len(head) :].lstrip()
    return [*lines, line if cell_len(line) <= cells else _head(line, cells - 1).rstrip() + "…"]


def bidi_isolated(line: str) -> str:
    """Wraps right-to-left text in Unicode isolates, so that it does not reorder the arrows and brackets around it."""
    return f"\u2068{line}\u2069" if _RIGHT_TO_LEFT.search(line) else line


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    if milliseconds < 999.5:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.3g} s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def money(dollars: float) -> str:
    return f"${dollars:,.2f}" if dollars >= 1 or not dollars else f"${dollars:.{4 if dollars >= 0.01 else 6}f}"


def amount(count: int) -> str:
    return f"{count:,}" if count < 1_000_000 else f"{count / 1e6:,.{2 if count < 1e8 else 0}f}M"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def _head(line: str, cells: int) -> str:
    """The longest prefix that fits in `cells` columns."""
    if line.isascii():
        return line[:cells]
    for position, character in enumerate(line):
        cells -= get_character_cell_size(character)
        if cells < 0:
            return line[:position]
    return line
