"""Parses a ReWOO plan, and replaces its `#E1` references with the results of earlier steps."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mas_runtime.core.action_input import read_arguments, takes_text
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import normalize_name
from mas_runtime.patterns.parsing import ParseError, json_list

_REFERENCE = re.compile(r"#E(\d{1,3})\b((?:\.[^\W\d]\w*|\[-?\d{1,9}\]|\[(?:'[^']*'|\"[^\"]*\")\])*)")
_PATH_STEP = re.compile(r"\.(\w+)|\[(-?\d+)\]|\[['\"](.*?)['\"]\]")
_STRING_OR_REFERENCE = re.compile(rf'("(?:[^"\\]|\\.)*+"?)|{_REFERENCE.pattern}')
_ASSIGNMENT = re.compile(r"(?<!\w)E(\d{1,3})\** ?(?:[=:] ?`?([\w.-]+) ?(?=[(\[{])|=)")
_MAX_STEPS_PARSED = 200
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_BLOCK = re.compile(
    r"^[^\w\n]*+Tool[^\w:]*+:\W*+([\w.-]++)[^\w\n]*+\n\W*+(?:Args|Arguments|Input)\**:\** *", re.M | re.I
)
_FORM = 'Write each step on a line of its own, like: #E1 = tool_name({"parameter": "value"})'


class PlanStep(NamedTuple):
    number: int
    tool: str
    arguments: Json

    @property
    def needs(self) -> list[int]:
        """The numbers of the steps whose results this one uses."""
        return [int(found[1]) for found in _REFERENCE.finditer(json.dumps(self.arguments))]


def parse_plan(text: str, schemas: Mapping[str, Json], most: int) -> list[PlanStep]:
    """Parses the planner's reply. A step may refer only to earlier ones, so there is no cycle. `NONE` has no steps."""
    steps: list[PlanStep] = []
    names = {normalize_name(name).lower(): name for name in schemas}
    for number, written, given in _written_steps(text):
        tool = written if written in schemas else names.get(normalize_name(written).lower())
        if tool is None:
            raise ParseError(f"There is no tool '{written}'. Use only these: {', '.join(schemas)}.")
        arguments = _arguments(given, schemas[tool])
        if arguments is None:
            raise ParseError(f"The arguments of #E{number} are not valid JSON. {_FORM}")
        step, earlier = PlanStep(number, tool, arguments), [each.number for each in steps]
        if step in steps:
            continue
        if number in earlier:
            raise ParseError(f"There are two steps #E{number}. Give each step its own number.")
        if missing := [each for each in step.needs if each not in earlier]:
            raise ParseError(f"#E{number} uses #E{missing[0]}, which is not an earlier step.")
        steps.append(step)
        if len(steps) > max(most, _MAX_STEPS_PARSED):
            raise ParseError(f"The plan has over {len(steps) - 1} steps. Write it with at most {most}.")
    if not steps and not re.search(r"^[^\w\n]*(?:NONE|None[^\w\n]*$|\[\][^\S\n]*$)", text, re.M):
        raise ParseError(f"{_FORM} If no tool is needed, write NONE.")
    if len(steps) > most:
        raise ParseError(f"The plan has {len(steps)} steps. Write it with at most {most}.")
    return steps


def _written_steps(text: str) -> Iterator[tuple[int, str, str]]:
    """Each step's number, tool and argument text, from `#E1 = tool(...)` lines, `Tool:` blocks or a JSON array."""
    if blocks := list(_BLOCK.finditer(text)):
        for number, block in enumerate(blocks, 1):
            rest = text[block.end() :].lstrip("`")
            yield number, block[1], _bracketed(rest, number)[0] if rest.startswith("{") else rest.partition("\n")[0]
    elif _ASSIGNMENT.search(text):
        while found := _ASSIGNMENT.search(text):
            number, tool = int(found[1]), found[2]
            given, text = _bracketed(text[found.end() :], number) if tool else ("", "")
            if not tool or re.match(r" ?[-+*/^] ?[\d#(]", text):
                raise ParseError(f"#E{number} is not a tool call. {_FORM}")
            yield number, tool, given
    else:
        for number, entry in enumerate(json_list(text) or (), 1):
            fields = entry if isinstance(entry, dict) else {}
            value: object = next((fields[key] for key in ("args", "arguments", "input") if key in fields), {})
            tool = str(fields.get("tool") or fields.get("name"))
            yield number, tool, value if isinstance(value, str) else json.dumps(value)


def _bracketed(text: str, number: int) -> tuple[str, str]:
    """What the opening bracket encloses (an object keeps its braces), and the text after it."""
    depth, opening, closing = 0, text[0], _CLOSING[text[0]]
    for found in re.finditer(r'(?<!\\)"(?:[^"\\\n]|\\.)*+"|[(\[{}\])]', text):
        depth += (found[0] == opening) - (found[0] == closing)
        if depth == 0:
            return text[: found.end()] if opening == "{" else text[1 : found.start()], text[found.end() :]
    raise ParseError(f"#E{number} has no closing bracket. {_FORM}")


def _arguments(given: str, schema: Json) -> Json | None:
    """Parses a step's arguments. Models often leave the quotes off a reference, so those are added first."""
    if re.match(r"\s*(?:\{\s*\"|\w+ ?= ?(?![\s']))", given):
        quoted = _STRING_OR_REFERENCE.sub(lambda found: found[1] or json.dumps(found[0]), given)
        plain = read_arguments(given, schema)
        whole_values = not re.search(r'"#E[^"]*" ?[-+*/^]|[-+*/^] ?"#E', quoted)
        return (read_arguments(quoted, schema) if whole_values else None) or plain
    return read_arguments(given, schema)


def resolve_arguments(step: PlanStep, schema: Json, results: Mapping[int, str]) -> Json:
    """The step's arguments with results filled in. References inside a result are left alone. Raises LookupError."""
    arguments = {}
    for name, written in step.arguments.items():
        value = _filled(written, results)
        if isinstance(written, str) and _REFERENCE.fullmatch(written) and takes_text(schema, name):
            value = _as_text(value)
            if name == "url" and (address := re.search(r"https?://[^\s\"\\<>]+", value)):
                value = address[0]
        arguments[name] = value
    return arguments


def _filled(value: Any, results: Mapping[int, str]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(each, results) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, results) for each in value]
    if not isinstance(value, str):
        return value
    if whole := _REFERENCE.fullmatch(value):
        return _looked_up(whole, results)
    return _REFERENCE.sub(lambda found: _as_text(_looked_up(found, results)), value)


def _looked_up(reference: re.Match[str], results: Mapping[int, str]) -> Any:
    value = _decoded(results[int(reference[1])])
    if not reference[2]:
        return value["result"] if isinstance(value, dict) and list(value) == ["result"] else value
    for name, index, quoted in _PATH_STEP.findall(reference[2]):
        if index and isinstance(value, list) and -len(value) <= int(index) < len(value):
            value = value[int(index)]
        elif isinstance(value, dict) and (key := name or quoted or index) in value:
            value = value[key]
        elif name not in ("result", "results") or isinstance(value, dict):  # A planner has to guess these wrappers.
            raise LookupError(f"{reference[0]} is not in the result of #E{reference[1]}")
    return value


def _decoded(result: str) -> Any:
    """A tool's result without its list of sources, and parsed if it is a JSON number, list or object."""
    text = result.rpartition("\n\nSources:\n[")[0] or result
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    # "1.10" and "1e5" may be a version and a code, so a number is one only if nothing is lost.
    is_number = isinstance(value, int | float) and json.dumps(value) == text and text[-1].isdigit()
    return value if is_number or isinstance(value, dict | list) else text


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
