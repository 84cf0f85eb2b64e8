"""Repairs text that would otherwise cost a whole message."""

from __future__ import annotations

import re

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPES = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


def mended(lines: bytes | bytearray) -> str:
    """JSON text, with U+FFFD for invalid UTF-8 and for the half of an emoji that JavaScript leaves when it cuts one."""
    text = lines.decode(errors="replace")
    return _ESCAPES.sub(lambda found: "\ufffd" if found[1] else found[0], text) if _SURROGATE.search(text) else text
