"""Shows a call of `edit_file` or `write_file` as a diff, for the person who approves it."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

from mas_runtime.core.display import one_line
from mas_runtime.spec.file_tools import FileTools

_MAX_COMPARISONS = 250_000


def edit_diff(sources: Iterable[object], tool: object, arguments: Any) -> str:
    """The diff, or "" for any other call. The kernel reads no files, so it is made from the arguments alone."""
    if tool not in ("edit_file", "write_file") or not any(isinstance(s, FileTools) and s.write for s in sources):
        return ""
    texts = [arguments.get(key) for key in (("old", "new") if tool == "edit_file" else ("content",))]
    if not all(isinstance(text, str) for text in texts):  # An interrupted call of a tool that had this name before.
        return ""
    path = one_line(str(arguments.get("path")))
    lines = [text.replace("\r\n", "\n").split("\n") for text in texts]
    if tool == "write_file":
        added = lines[0] if lines[0][-1] else lines[0][:-1]
        return "\n".join([f"--- {path} (all of it, if it exists)", f"+++ {path}", *(f"+{line}" for line in added)])
    old, new = lines
    if not old[-1] and not new[-1]:
        old, new = old[:-1], new[:-1]
    steps = [("replace", 0, len(old), 0, len(new))]
    if len(old) * len(new) <= _MAX_COMPARISONS:  # Beyond that, difflib would hold up the turn.
        steps = list(difflib.SequenceMatcher(None, old, new).get_opcodes())
    shown = [f"--- {path}", f"+++ {path}"]
    for step, old_start, old_end, new_start, new_end in steps:
        shown += [(" " if step == "equal" else "-") + line for line in old[old_start:old_end]]
        shown += [f"+{line}" for line in new[new_start:new_end] if step != "equal"]
    return "\n".join(shown)
