"""Parses a model's Thought/Action text into a tool call or a final answer."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from mas_runtime.core.action_input import read_arguments, unfenced
from mas_runtime.core.messages import Json

# A label starts a line, perhaps in Markdown. Two of them are also unmistakable in the middle of one.
LABEL = re.compile(
    r"(?:^[ \t]{0,8}(?:#{1,6} )?|(?=\*{0,2}(?-i:Final Answer|Action Input))|(?<=[.!] )(?=(?-i:Action): ))"
    r"(?P<bold>\*\*)?(?P<label>thought|action[ _]input|action|observation|final[ _]answer)(?: ?[0-9]{1,2})?"
    r"(?(bold)(?:\*\*:|:\*\*|:)| ?:)",
    re.I | re.M,
)
CUT_OFF = "Your reply was cut off at the length limit, so keep it shorter."
_NO_TOOL = ("none", "n_a", "no_action", "no_tool", "null", "nothing")
_ANSWERING = ("final_answer", "answer", "finish", "respond")


@dataclass(frozen=True, slots=True)
class Action:
    tool: str
    arguments: Json


@dataclass(frozen=True, slots=True)
class FinalAnswer:
    text: str


@dataclass(frozen=True, slots=True)
class Unreadable:
    """Text that is neither an action nor an answer. `cause` is worded for the model."""

    cause: str


def label_of(found: re.Match[str]) -> str:
    return found["label"].lower().replace("_", " ")


def parse(
    text: str, tools: Mapping[str, Json], *, cut_off: bool = False
) -> tuple[str, Action | FinalAnswer | Unreadable]:
    """Returns the thought and the next step. Only the first action counts: later ones rest on invented results.

    If the text was `cut_off`, the action counts only if it had ended by then.
    """
    if (first := LABEL.search(text)) and re.fullmatch(r"\s*```\w*\s*", text[: first.start()]):
        text = text[first.start() :].rstrip().removesuffix("```")
    marks = list(LABEL.finditer(text))
    if not marks:
        bare = _unlabelled(text.strip(), tools)
        return "", Unreadable(CUT_OFF) if cut_off and isinstance(bare, Action) else bare
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    parts = [(label_of(mark), text[mark.end() : end].strip()) for mark, end in zip(marks, ends, strict=True)]
    labels = [label for label, _ in parts]
    thought = parts[0][1] if labels[0] == "thought" else text[: marks[0].start()].strip()
    final = labels.index("final answer") if "final answer" in labels else len(parts)
    for at, (label, body) in enumerate(parts):
        if label == "action":
            given = parts[at + 1][1] if labels[at + 1 : at + 2] == ["action input"] else None
            # Inside an answer, "Action:" may be the answer's own word.
            if step := _action(body, given, tools, only_offered=at > final):
                has_ended = at + (given is not None) < len(parts) - 1 or _starts_with_object(given or "")
                return thought, Unreadable(CUT_OFF) if cut_off and isinstance(step, Action) and not has_ended else step
    while labels[final + 1 : final + 2] == ["final answer"] and not parts[final][1]:
        final += 1
    if final < len(parts):
        later = (marks[at].start() for at in range(final + 1, len(parts)) if labels[at] in ("thought", "final answer"))
        return thought, FinalAnswer(text[marks[final].end() : next(later, len(text))].strip())
    if "action" in labels or "action input" in labels:
        return thought, Unreadable("Your Action does not name a tool.")
    return thought, Unreadable("Your reply has neither an Action nor a Final Answer.")


def _starts_with_object(text: str) -> bool:
    try:
        return isinstance(json.JSONDecoder(strict=False).raw_decode(unfenced(text))[0], dict)
    except (ValueError, RecursionError):
        return False


def _normalize_name(name: str) -> str:
    return re.sub(r"[-\s/]+", "_", name.strip("`'\"*[]. ").lower())


def _find_tool(name: str, tools: Mapping[str, Json]) -> str | None:
    """The offered tool that a name refers to. An agent's name stands for the tool that delegates to it."""
    keys = {_normalize_name(tool): tool for tool in tools}
    return (
        name if name in tools else keys.get(_normalize_name(name)) or keys.get(f"delegate_to_{_normalize_name(name)}")
    )


def _unlabelled(text: str, tools: Mapping[str, Json]) -> Action | FinalAnswer | Unreadable:
    """Parses text that has no labels. It is the answer, unless all of it is a call written as code or JSON."""
    bare = unfenced(text.removeprefix("<tool_call>").removesuffix("</tool_call>"))
    if (call := re.fullmatch(r"([\w-]+)\((.*)\)", bare, re.S)) and (tool := _find_tool(call[1], tools)):
        return _call(tool, call[2], tools)
    return _json_call(bare, tools) or FinalAnswer(text)


def _json_call(text: str, tools: Mapping[str, Json]) -> Action | Unreadable | None:
    fields = (read_arguments(text, {}) or {}) if text.startswith("{") else {}
    name = next((fields[key] for key in ("action", "name", "tool") if key in fields), None)
    given = next((fields[key] for key in ("action_input", "arguments", "input", "args") if key in fields), None)
    if not isinstance(name, str) or not (tool := _find_tool(name, tools)) or given is None:
        return None
    return Action(tool, given) if isinstance(given, dict) else _call(tool, str(given), tools)


def _action(
    body: str, given: str | None, tools: Mapping[str, Json], only_offered: bool
) -> Action | FinalAnswer | Unreadable | None:
    """Parses the text after `Action:`. `given` is the text after `Action Input:`, if any."""
    body = unfenced(body)
    line = body.partition("\n")[0].strip()
    if tool := _find_tool(line, tools):
        return _call(tool, body.partition("\n")[2] if given is None else given, tools)
    inline = re.match(r"([\w-]+) ?(?:\((.*)\)|\[(.*)\]|:? ?(\{.*\})|: (.+))\s*$", body, re.S)
    if inline and (tool := _find_tool(inline[1], tools)):
        return _call(tool, given or next(filter(None, inline.groups()[1:]), ""), tools)
    if only_offered or _normalize_name(line) in _NO_TOOL:
        return None
    if given is None:
        return _json_call(body, tools)
    if _normalize_name(line) in _ANSWERING:
        return FinalAnswer(given)
    named = {tool for word in re.findall(r"[\w-]+", line) if (tool := _find_tool(word, tools))}
    if len(named) == 1 and not re.search(r"\b(?:no|not|without)\b|n't", line, re.I):
        return _call(named.pop(), given, tools)
    if tools and re.fullmatch(r"[\w-]{1,64}", line, re.A):
        # It may be an alias. If not, the kernel tells the model which tools there are.
        return Action(line, read_arguments(given, {}) or {})
    return None


def _call(tool: str, given: str, tools: Mapping[str, Json]) -> Action | Unreadable:
    schema = tools[tool].get("parameters") or {}
    if call := re.fullmatch(rf"{re.escape(tool)}\((.*)\)", given, re.S):
        given = call[1]
    arguments = read_arguments(given, schema)
    if arguments is None:
        form = ", ".join(f'"{name}": ...' for name in schema.get("required") or schema.get("properties") or ())
        return Unreadable(f"The Action Input of {tool} must be JSON, like {{{form}}}.")
    return Action(tool, arguments)
