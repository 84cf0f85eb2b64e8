"""The `{names}` in prompts. In those that a manifest gives to a pattern, `{{name}}` stands for the text `{name}`."""

from __future__ import annotations

import re
from collections.abc import Mapping

_PLACEHOLDER = re.compile(r"\{(\{[^\W\d]\w*\})\}|\{([^\W\d]\w*)\}")
_IN_A_PROMPT_FILE = re.compile(r"\{(\w+)\}")
TASK_NAMES = ("task", "query")


def names_in(template: str) -> list[str]:
    return list(dict.fromkeys(name for _, name in _PLACEHOLDER.findall(template) if name))


def filled(template: str, task: str, values: Mapping[str, str]) -> str:
    """In one pass, so that braces in a value are never taken for names."""
    known = {**dict.fromkeys(TASK_NAMES, task), **values}
    return _PLACEHOLDER.sub(lambda found: found[1] or known.get(found[2], found[0]), template)


def fill_prompt(template: str, values: Mapping[str, object]) -> str:
    """For a file of `prompts/`, where all other braces stay as they are: many show JSON."""
    return _IN_A_PROMPT_FILE.sub(lambda found: str(values.get(found[1], found[0])), template)
