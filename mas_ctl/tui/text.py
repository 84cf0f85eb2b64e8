"""Makes text from users, models and tools safe for widgets, which would read a plain `str` as markup."""

from __future__ import annotations

import json

from textual.content import Content

from mas_ctl.terminal.output import printable
from mas_runtime.core.display import one_line


def plain(text: str, style: str = "") -> Content:
    """The text with control characters escaped, and no markup."""
    return Content.styled(printable(text), style) if style else Content(printable(text))


def line(text: str, style: str = "") -> Content:
    """Like `plain`, on one line of limited length."""
    return plain(one_line(text[:1000], 300), style)


def escape_invisible(text: str) -> str:
    """Shows every invisible character as an escape, so that a person sees exactly what they approve."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def as_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.0f}ms"
    minutes, seconds = divmod(int(milliseconds // 1000), 60)
    return f"{minutes}m{seconds:02}s" if minutes else f"{milliseconds / 1000:.1f}s"


def status_symbol(status: str) -> Content:
    """A coloured symbol for a status. The shapes differ too, so that colour is not needed."""
    shapes = {"running": ("◌", "accent"), "ok": ("✓", "success"), "suspended": ("?", "warning")}
    shapes |= {"denied": ("⊘", "warning"), "interrupted": ("■", "warning"), "withdrawn": ("⊘", "warning")}
    shape, colour = shapes.get(status, ("✗", "error"))
    return Content.styled(shape, f"$text-{colour}")
