"""Fills the `{name}` placeholders in prompts."""

from __future__ import annotations

import re
from collections.abc import Mapping

_PLACEHOLDER = re.compile(r"\{(\{[^\W\d]\w*\})\}|\{([^\W\d]\w*)\}")
_IN_A_PROMPT_FILE = re.compile(r"\{(\w+)\}")
TASK_NAMES = ("task", "query")


def names_in(template: str) -> list[str]:
    """The placeholders in a prompt from a manifest, where `{{name}}` stands for the literal text `{name}`."""
    return list(dict.fromkeys(name for _, name in _PLACEHOLDER.findall(template) if name))


def filled(template: str, task: str, values: Mapping[str, str]) -> str:
    """Fills a prompt from a manifest. One pass is made, so braces inside a value are never taken for placeholders."""
    known = {**dict.fromkeys(TASK_NAMES, task), **values}
    return _PLACEHOLDER.sub(lambda found: found[1] or known.get(found[2], found[0]), template)


def fill_prompt(template: str, values: Mapping[str, object]) -> str:
    """Fills a prompt from `prompts/`. Unknown names and other braces are kept, since many prompts show JSON."""
    return _IN_A_PROMPT_FILE.sub(lambda found: str(values.get(found[1], found[0])), template)
