"""Writes tools, worked examples and a conversation's calls as plain chat turns."""

from __future__ import annotations

import functools
import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from mas_runtime.core.action_input import read_arguments, sole_parameter, takes_text
from mas_runtime.core.bundled import LIBRARY
from mas_runtime.core.messages import Json, Message, assistant, system, text_of, user
from mas_runtime.core.tools import any_name_matches
from mas_runtime.llm.message_repair import joined_content
from mas_runtime.llm.text_protocol.parse import LABEL, Action, parse
from mas_runtime.spec.placeholders import fill_prompt

_LONGEST_REMINDER = 300
_SAMPLES: dict[str, object] = {"integer": 3, "number": 2.5, "boolean": True, "array": [], "object": {}}
_HEADING = re.compile(r"^<!-- *(example(?:: *\S+)?|call|result|answer|schema|unreadable|no tools) *--> *$", re.M)


class ProtocolPrompt:
    """The text protocol's prompt: a Markdown file, divided into sections by `<!-- name -->` lines.

    Missing sections come from the bundled file, except examples, which suit only that file.
    """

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


def render(
    history: Sequence[Message], tools: Mapping[str, Json], prompt: ProtocolPrompt, schema: Json | None
) -> list[Message]:
    """Returns the messages to send. `schema` is the format required of the final answer, if any."""
    start = next((at for at, message in enumerate(history) if message["role"] != "system"), len(history))
    opening, turns = list(history[:start]), list(_turns(history[start:], tools, prompt))
    if not tools:
        return _alternating([*opening, *turns])
    listing = "\n".join(map(_describe_tool, tools.values()))
    opening.append(system(prompt.fill("instructions", tools=listing, tool_names=", ".join(tools))))
    if schema:
        opening.append(system(prompt.fill("schema", schema=json.dumps(schema, ensure_ascii=False))))
    return _alternating([*opening, *_examples(tools, prompt), *turns])


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Merges consecutive messages of one role, which many chat templates refuse."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1]["role"] == message["role"]:
            message = {"role": message["role"], "content": joined_content(merged.pop()["content"], message["content"])}
        merged.append(message)
    return merged


def _bare_parameter(schema: Json) -> str | None:
    """The name of a tool's only text parameter. It is written without JSON, which small models get right more often."""
    sole = sole_parameter(schema)
    return sole if sole and takes_text(schema, sole) else None


def _describe_tool(tool: Json) -> str:
    schema = tool.get("parameters") or {}
    properties: Json = schema.get("properties") or {}
    head = f"- {tool['name']}: {' '.join((tool.get('description') or '').split())}"
    if not properties:
        return f"{head} Input: {{}}"
    if len(properties) == 1 and (bare := _bare_parameter(schema)) and "enum" not in properties[bare]:
        return f"{head} Input: the {bare}. {properties[bare].get('description', '')}".rstrip()
    lines = [f"{head} Input: a JSON object with"]
    for name, parameter in properties.items():
        details = dict(parameter) if isinstance(parameter, dict) else {}
        details.pop("title", None)
        description = details.pop("description", "")
        kind = details["type"] if list(details) == ["type"] else json.dumps(details, ensure_ascii=False)
        optional = "" if name in (schema.get("required") or ()) else ", optional"
        lines.append(f'  "{name}" ({kind}{optional}) {description}'.rstrip())
    if "$defs" in schema:
        lines.append(f"  $defs: {json.dumps(schema['$defs'], ensure_ascii=False)}")
    return "\n".join(lines)


def _action_input(arguments: str, tool: Json | None) -> str:
    schema = (tool or {}).get("parameters") or {}
    values, bare = read_arguments(arguments, {}), _bare_parameter(schema)
    if bare and values and isinstance(text := values.get(bare), str):
        reads_back = "\n" not in text and not LABEL.search(text) and read_arguments(text, schema) == values
        return text if reads_back else arguments
    return arguments


def _observation(text: str, question: str, prompt: ProtocolPrompt) -> Message:
    fields = read_arguments(text, {}) if len(text) < 2000 and text.startswith("{") and text.endswith("}") else None
    if fields and list(fields) == ["result"]:
        text = (
            fields["result"] if isinstance(fields["result"], str) else json.dumps(fields["result"], ensure_ascii=False)
        )
    # Without their colons, a tool's words cannot pass for the model's own steps, even when the model quotes them.
    result = LABEL.sub(lambda found: found[0].replace(":", " -"), text)
    return user(prompt.fill("result", result=result, question=textwrap.shorten(question, _LONGEST_REMINDER)))


def _turns(history: Sequence[Message], tools: Mapping[str, Json], prompt: ProtocolPrompt) -> Iterator[Message]:
    """Rewrites the history as text. Parallel calls become one step each, the only form that the model may imitate."""
    waiting: dict[str, Message] = {}
    question = ""
    for message in history:
        text = text_of(message)
        if message["role"] == "tool":
            if step := waiting.pop(message.get("tool_call_id", ""), None):
                yield step
            observation = _observation(text, question, prompt)
            yield observation | {"images": message["images"]} if "images" in message else observation
        elif message["role"] != "assistant":
            question = text if message["role"] == "user" else question
            yield message
        elif calls := message.get("tool_calls"):
            for call in calls:
                name = call["function"]["name"]
                given = _action_input(call["function"]["arguments"], tools.get(name))
                waiting[call["id"]] = assistant(prompt.fill("call", tool=name, input=given))
        else:
            yield assistant(prompt.fill("answer", answer=text) if tools and not LABEL.search(text) else text)


def _examples(tools: Mapping[str, Json], prompt: ProtocolPrompt) -> Iterator[Message]:
    """Yields the examples for the offered tools. `other` picks a tool with no example, ideally one that needs JSON."""
    shown: set[str] = set()
    for wanted, template in prompt.examples:
        if not wanted:
            yield from _dialogue(template, prompt)
            continue
        if wanted == "other":
            names = sorted((name for name in tools if name not in shown), key=lambda name: _is_simple(tools[name]))
        else:
            names = [name for name in tools if any_name_matches([name], [wanted])]
        if names:
            schema = tools[names[0]].get("parameters") or {}
            text = fill_prompt(
                template, {"tool": names[0], "input": _action_input(json.dumps(_sample(schema)), tools[names[0]])}
            )
            # A user's tool may share a bundled tool's name and take other parameters.
            if isinstance(parse(text, tools)[1], Action):
                shown.add(names[0])
                yield from _dialogue(text, prompt)


def _is_simple(tool: Json) -> bool:
    return len((tool.get("parameters") or {}).get("required") or ()) < 2


def _sample(schema: Json) -> Json:
    sample = {}
    for name in schema.get("required") or ():
        parameter = (schema.get("properties") or {}).get(name)
        details = parameter if isinstance(parameter, dict) else {}
        sample[name] = (details.get("enum") or [_SAMPLES.get(str(details.get("type")), "example")])[0]
    return sample


def _dialogue(text: str, prompt: ProtocolPrompt) -> Iterator[Message]:
    parts = re.split(r"^(User|Observation): *(.*(?:\n+  .*)*)$", text, flags=re.M)
    parts[2::3] = [utterance.replace("\n  ", "\n") for utterance in parts[2::3]]
    for speaker, utterance, reply in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        yield user(utterance) if speaker == "User" else _observation(utterance, parts[2], prompt)
        yield assistant(reply.strip())
