"""Text that is safe to show to a person: nothing in it can act on a terminal or pose as our own words."""

from __future__ import annotations

import json
import re

from mas_runtime.core.answers import expected, numbered
from mas_runtime.core.effects import Question
from mas_runtime.core.messages import Json

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NOT_IN_XML = re.compile(r"[\ud800-\udfff\ufffe\uffff]")


def strip_control(text: str) -> str:
    """Turns control characters and direction overrides into visible escapes. Tabs and line feeds stay."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def xml_safe(text: str) -> str:
    """Like `strip_control`, and also escapes what XML cannot hold, such as half a surrogate pair."""
    return _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], strip_control(text))


def escape_invisible(text: str, keep: str = "") -> str:
    """Shows every invisible character that is not in `keep` as an escape, so that a person sees all of the text."""
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)


def one_line(text: str, limit: int = 0) -> str:
    """Collapses white space, escapes control characters, and cuts the text to `limit` characters if one is given."""
    line = strip_control(" ".join(text.split()))
    return line[: limit - 1] + "…" if limit and len(line) > limit else line


def question_text(question: Question) -> str:
    """Words an approval question for a person. Nothing is cut, since they must see all that they approve."""
    agent = question["agent"]
    call = f"{question.get('tool')} {json.dumps(question.get('args'), ensure_ascii=False)}"
    if "diff" in question:  # The diff shows the other arguments.
        call = f"{question.get('tool')} {json.dumps(question['args'].get('path'), ensure_ascii=False)}"
    opening = {
        "tool_call": f"{agent} wants to call {call}",
        "tool_result": f"{agent} called {call}, and is about to read the result:",
        "interrupted_write": f"{agent} was calling {call}",
        "model_output": f"{agent} is about to use this reply:",
        "budget": f"{agent} wants to go on.",
        "pattern": f"{agent} asks:",
        "question": f"{asker(question)} asks:",
    }[question["about"]]
    # Each quoted line is marked, so that a model's or tool's text cannot pose as part of the question.
    quoted = [f"  | {line}" for line in question.get("text", "").splitlines()]
    quoted += [f"  | {line}" for line in question["diff"].split("\n")] if "diff" in question else []
    reason = [f"  {question['rule']}: {one_line(question['reason'])}"] if question["reason"] else []
    return "\n".join([opening, *quoted, *(f"  {line}" for line in choices(question)), *reason])


def asker(question: Question) -> str:
    """Who a tool's question comes from, so that a server cannot pose as the agent."""
    kind, _, server = question["rule"].partition(":")
    return f"The tool server {server} (in a call of {question.get('tool')})" if kind == "mcp" else question["agent"]


def choices(question: Question) -> list[str]:
    """A line for each option of a tool's question, or for each field of its form."""
    if "schema" not in question:
        options = question.get("options", [])
        return [one_line(f"- {each}" if each in options else each) for each in numbered(options)]
    fields, required = question["schema"]["properties"], question["schema"]["required"]
    return [f"- {field_label(name, field, name in required)}" for name, field in fields.items()] or ["(yes or no)"]


def field_label(name: str, field: Json, required: bool) -> str:
    """A form's field on one line: its name, what it is for, what it takes, and what leaving it empty does."""
    title = field.get("title", "")
    about = field.get("description") or (title if title.lower() != name.replace("_", " ").lower() else "")
    if_empty = f"default {json.dumps(field['default'])}" if "default" in field else "" if required else "optional"
    notes = "; ".join(filter(None, (about.rstrip("."), expected(field), if_empty)))
    return one_line(f"{name} ({notes})" if notes else name)
