"""The text protocol's prompt: a Markdown file, divided into sections by `<!-- name -->` lines."""

from __future__ import annotations

import functools
import re

from mas_runtime.core.bundled import LIBRARY
from mas_runtime.spec.placeholders import fill_prompt

_HEADING = re.compile(r"^<!-- *(example(?:: *\S+)?|call|result|answer|schema|unreadable|no tools) *--> *$", re.M)


class ProtocolPrompt:
    """The prompt's sections. Missing ones come from the bundled file, except examples, which suit only that file."""

    def __init__(self, text: str) -> None:
        sections = _sections(text)
        self._wording = dict(_bundled()) | dict(sections)
        self.examples = [(name[8:].strip(), body) for name, body in sections if name.startswith("example")]
        """Pairs of a tool and an example. The tool is a name or glob, `other` for any tool, or empty for none."""

    def fill(self, section: str, /, **values: str) -> str:
        return fill_prompt(self._wording[section], values)


def _sections(text: str) -> list[tuple[str, str]]:
    parts = ["instructions", *_HEADING.split(text.replace("\r\n", "\n"))]
    return [(name, body.strip()) for name, body in zip(parts[::2], parts[1::2], strict=True) if body.strip()]


@functools.cache
def _bundled() -> list[tuple[str, str]]:
    return _sections((LIBRARY / "prompts/text-tools.md").read_text("utf-8"))
