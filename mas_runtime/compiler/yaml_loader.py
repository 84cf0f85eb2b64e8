"""Parses YAML into Nodes. It works on parser events, so that size limits apply before aliases are expanded."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import yaml

from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Place, Problem
from mas_runtime.core.text import place_after

MAX_DEPTH = 100
MAX_NODES = 1_000_000
MAX_EXPANDED_CHARACTERS = 50_000_000

_TOO_DEEP = f"the nesting goes past the limit of {MAX_DEPTH} levels"
Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_CONSTANTS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
# A leading zero marks a code, such as 007, rather than a number.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})|0x[0-9a-fA-F]{1,32}|0o[0-7]{1,32}")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_INVISIBLE = "\u00a0\u2002\u2003\u2007\u2009\u200b\u202f\u3000\ufeff"
_STARTS_AS_JSON = re.compile(r"\s*[{\[]")
_JSON_STRING_OR_COMMENT = re.compile(
    r""""(?:[^"\\\n]|\\.)*+"?|(?<![^\s{\[,"])//.*|(?<![^\s{\[,])/\*(?s:.*?)(?:\*/|\Z)"""
)
_ESCAPE = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\.", re.IGNORECASE)
NO_BREAK_AFTER_KEY = re.compile(rf"^([ -]*+[\w-]+:)[{_INVISIBLE}]", re.MULTILINE)
_CORE_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {None, "!", *(_CORE_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq"))}


def parse_yaml(text: str, name: str, findings: Findings) -> Node:
    """Parses one document; an empty one gives a null Node. Raises ManifestError if it cannot be parsed."""
    if bad := _UNPRINTABLE.search(text):
        cause = f"the control character U+{ord(bad[0]):04X} is not allowed in YAML"
        _fail(place_after(text[: bad.start()], name), cause, "Remove it.")
    if name.endswith((".json", ".jsonc")) or (_STARTS_AS_JSON.match(text) and _is_json(text)):
        text = _JSON_STRING_OR_COMMENT.sub(_json_token_as_yaml, text).replace("\t", " ")
    try:
        # On a syntax error, let the builder run: it may find an earlier, clearer problem.
        with contextlib.suppress(yaml.YAMLError):
            _check_limits(text, name)
        return _Builder(yaml.parse(text, Parser), name, findings).document()
    except yaml.MarkedYAMLError as error:
        raise ManifestError([_syntax_problem(error, text, name)]) from None
    except (yaml.YAMLError, UnicodeError, ValueError, OverflowError) as error:
        _fail(Place(name, 1, 1), f"this is not valid YAML ({error})", "")


def is_safe_unquoted(text: str) -> bool:
    """Whether the text, written without quotes, is read back as the same string."""
    return resolve_scalar(text) is text and text[0] not in _INVISIBLE + "“‘"


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _json_token_as_yaml(found: re.Match[str]) -> str:
    """Blanks a JSON comment, or joins the surrogate pairs in a JSON string. YAML accepts neither."""
    if not found[0].startswith('"'):
        return re.sub(".", " ", found[0])
    return _ESCAPE.sub(lambda each: json.loads(f'"{each[0]}"') if len(each[0]) > 2 else each[0], found[0])


def _check_limits(text: str, name: str) -> None:
    """Refuses a document that is too deep or too large. Counting first is much cheaper than building it."""
    nodes = characters = 0
    anchors: dict[str, tuple[int, int, int]] = {}  # With aliases expanded: nodes, characters and height.
    unclosed: list[tuple[str | None, int, int, int]] = []  # Anchor, and the counts and the depth reached before it.
    reached = 0
    for event in iter(Parser(text).get_event, None):
        kind = type(event)
        if kind is yaml.ScalarEvent:
            nodes += 1
            characters += len(event.value)
            if event.anchor:
                anchors[event.anchor] = 1, len(event.value), 0
        elif kind is yaml.AliasEvent:
            more_nodes, more_characters, height = anchors.get(event.anchor, (1, 0, 0))
            nodes, characters = nodes + more_nodes, characters + more_characters
            reached = max(reached, len(unclosed) + height)
        elif kind is yaml.SequenceStartEvent or kind is yaml.MappingStartEvent:
            unclosed.append((event.anchor, nodes, characters, reached))
            nodes, reached = nodes + 1, len(unclosed)
        elif kind is yaml.SequenceEndEvent or kind is yaml.MappingEndEvent:
            anchor, nodes_before, characters_before, reached_before = unclosed.pop()
            if anchor:
                anchors[anchor] = nodes - nodes_before, characters - characters_before, reached - len(unclosed)
            reached = max(reached, reached_before)
        if reached > MAX_DEPTH:
            _fail(_place_of(event, name), _TOO_DEEP, "Flatten it.")
        if nodes > MAX_NODES:
            cause = f"with any aliases expanded, the file passes the limit of a million ({MAX_NODES:,}) nodes"
            _fail(_place_of(event, name), cause, "Use fewer aliases, or split it.")
        if characters > MAX_EXPANDED_CHARACTERS:
            cause = "with its aliases expanded, the file passes the limit of 50 MB"
            _fail(_place_of(event, name), cause, "Use fewer aliases.")


def _place_of(event: Any, name: str) -> Place:
    return Place(name, event.start_mark.line + 1, event.start_mark.column + 1)


class _Builder:
    """Builds Nodes from parser events."""

    def __init__(self, events: Iterator[Any], name: str, findings: Findings) -> None:
        self._events, self._name, self._findings = events, name, findings
        self._anchors: dict[str, Node] = {}

    def document(self) -> Node:
        found = Node(None, Place(self._name, 1, 1))
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent) and (node := self._build(next(self._events))):
                if found:
                    _fail(node.place, "this is a second YAML document", "Give each document a file of its own.")
                found = node
        return found

    def _build(self, event: Any) -> Node:
        place = _place_of(event, self._name)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                remedy = "Put the anchor before it and outside itself, or quote text that starts with `*`."
                _fail(place, f"the alias *{event.anchor} has no anchor", remedy)
            return self._anchors[event.anchor]
        if event.tag not in _PLAIN_TAGS:
            tag = event.tag.replace(_CORE_TAG, "!!")
            self._findings.error(place, f"the tag {tag} is not supported", "Remove it, or quote the text.")
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, place)
        else:
            node = self._sequence(place) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, place: Place) -> Node:
        text: str = event.value
        if event.tag in ("!", _CORE_TAG + "str") or (event.style and event.tag is None):
            return Node(text, place)
        if text[:1] in ("“", "‘") and text[-1] in "”’":
            self._findings.warn(place, "curly quotes are part of the text", "To quote it, use straight ones.")
        return Node(resolve_scalar(text), place, raw_text=text)

    def _sequence(self, place: Place) -> Node:
        entries = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            entries.append(self._build(event))
        return Node(entries, place)

    def _mapping(self, place: Place) -> Node:
        entries: dict[str, Node] = {}
        written: dict[str, Place] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, value = self._build(event), self._build(next(self._events))
            if key.raw_text == "<<":
                self._inherit(entries, value, key.place)
            elif self._usable(key, written):
                name = key.raw_text or key.text
                entries[name], written[name] = value.at(key.place), key.place
        return Node(entries, place)

    def _usable(self, key: Node, written: dict[str, Place]) -> bool:
        name = key.raw_text or key.text
        if key.is_map or key.is_list:
            remedy = "Quote text that starts with `{` or `[`. Manifests have no templating."
            self._findings.error(key, "a key must be text", remedy)
        elif name in written:
            self._findings.error(key, f"the key '{name}' is repeated", f"Merge it with line {written[name].line}.")
        elif key.raw_text and name[0] in _INVISIBLE:
            cause = f"this line is indented with U+{ord(name[0]):04X}, which only looks like a space"
            _fail(key.place, cause, "Indent with ordinary spaces.")
        else:
            return True
        return False

    def _inherit(self, entries: dict[str, Node], parents: Node, place: Place) -> None:
        for parent in parents:
            if not parent.is_map:
                self._findings.error(place, "`<<` takes a map, or a list of maps", "Give it an alias of a map.")
            for key, each in parent.items():
                entries.setdefault(key, each)


def resolve_scalar(text: str) -> object:
    """The null, boolean, number or string that an unquoted scalar means."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if _DECIMAL.fullmatch(text) and not text.lstrip("+-").isdigit() and math.isfinite(number := float(text)):
        return number
    return text


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, name: str) -> Problem:
    """Turns a PyYAML error into a Problem that names the likely cause and its remedy."""
    context, cause = error.context or "", error.problem or ""
    # An unclosed bracket or quote is noticed further down, but has to be fixed where it opens.
    unclosed = "flow" in context or "quoted scalar" in context or "simple key" in context
    mark = (error.context_mark if unclosed else None) or error.problem_mark
    place = Place(name, mark.line + 1, mark.column + 1) if mark else Place(name, 1, 1)
    lines = text.split("\n")
    line = lines[min(place.line, len(lines)) - 1]
    indent = line[: len(line) - len(line.lstrip())]
    if conflict := re.search(r"^<{7} ", text, re.MULTILINE):
        return Problem(place_after(text[: conflict.start()], name), "this is a merge conflict", "Resolve it.")
    if line.startswith("```"):
        return Problem(place, "this is the fence of a Markdown code block", "Remove it, and the one that closes it.")
    for number, each in enumerate(lines[max(place.line - 2, 0) : place.line], max(place.line - 1, 1)):
        if pasted := NO_BREAK_AFTER_KEY.match(each):
            return Problem(
                Place(name, number, pasted.end()), "a no-break space follows this colon", "Type an ordinary one."
            )
    if "nesting depth" in cause:
        return Problem(place, _TOO_DEEP, "Flatten it.")
    if "\t" in indent:
        return Problem(place, "this line is indented with a tab", "Indent with spaces.")
    if any(character in _INVISIBLE for character in indent):
        return Problem(place, "this line is indented with no-break spaces", "Indent with ordinary spaces.")
    if "escape" in cause or "hexdecimal" in cause:
        remedy = "Inside double quotes a backslash starts an escape; use single quotes."
    elif "simple key" in context:
        remedy = "Write `key: value`, with a space after the colon, and indent text that goes on from the line above."
    elif unclosed:
        remedy = "Close the bracket or quote that opens here."
    elif "mapping values" in cause:
        remedy = "Quote text that holds `: `, and line the key up with its neighbours."
    else:
        remedy = "Line it up with its neighbours, and quote text that starts with a symbol."
    return Problem(place, f"invalid YAML: {cause} {context}".strip(), remedy)


def _fail(place: Place, cause: str, remedy: str) -> NoReturn:
    raise ManifestError([Problem(place, cause, remedy)])
