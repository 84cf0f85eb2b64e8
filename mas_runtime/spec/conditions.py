"""Parses and evaluates policy conditions, `dotted.path OP literal`, without `eval`."""

from __future__ import annotations

import ast
import functools
import json
import operator
import re
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mas_runtime.core.nesting import nests_too_deep
from mas_runtime.spec.normalize import canonical, canonical_text, leaves, normal_path, visible

MAX_CONDITION_LENGTH = 10_000
_MATCH_S = 0.5
_SHAPE = re.compile(
    r"(?P<path>[^\W\d][\w-]*(?:\.[\w-]+|\[\d{1,9}\])*)"
    r"(?:\s*(?P<sign>>=|<=|==|!=|>|<)|\s+(?P<word>not\s+in|in|contains|matches)\b)(?P<literal>.+)",
    re.DOTALL,
)
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_ORDER: dict[str, Callable[[Any, Any], bool]] = {
    ">": operator.gt,
    "<": operator.lt,
    ">=": operator.ge,
    "<=": operator.le,
}


class UndecidableError(Exception):
    """The condition cannot be evaluated: a value is missing or has the wrong type. Policies count that as a match."""


class Condition(NamedTuple):
    path: tuple[str, ...]
    operator: str
    literal: Any

    def holds(self, facts: Mapping[str, Any]) -> bool:
        value = _look_up(facts, self.path)
        if self.operator in _ORDER:
            _require_comparable(value, [self.literal])
            return _ORDER[self.operator](value, self.literal)
        if self.operator == "contains":
            return _contains(value, self.literal)
        if self.operator == "matches":
            return _matches(self.literal, _texts(value))
        if self.operator in ("==", "!="):
            _require_comparable(value, [self.literal])
            return bool(value == self.literal) == (self.operator == "==")
        _require_comparable(value, self.literals)
        return (value in self.literal) == (self.operator == "in")

    @property
    def literals(self) -> list[Any]:
        return self.literal if isinstance(self.literal, list) else [self.literal]

    @property
    def is_allow_list(self) -> bool:
        """It holds for every value but those that it names, so any other spelling of them already matches."""
        return self.operator in ("!=", "not in")

    def holds_in_any_spelling(self, facts: Mapping[str, Any]) -> bool:
        """For a tool's arguments, where case, spaces, quotes around a number and a path's form must not matter."""
        if self.holds(facts):
            return True
        value, literal = _look_up(facts, self.path), self.literal
        if self.operator == "==" or (self.operator == "in" and isinstance(literal, list)):
            named = [literal] if self.operator == "==" else literal
            values = [value, *leaves(value)] if None in named else [value]  # With None, a list was not undecidable.
            return any(_same(one, other) for one in values for other in named if other is not None)
        if self.operator == "in":
            return visible(value).strip().casefold() in literal.casefold()
        if self.operator not in ("contains", "matches"):
            return False
        texts = [visible(text).strip() for text in _texts(value)]
        texts += [normal_path(text) for text in texts]
        if self.operator == "matches":
            has_capitals = re.search("[A-Z]", re.sub(r"\\.", "", literal))
            return _matches(literal, texts, ignore_case=not has_capitals)
        wanted = {visible(literal).casefold(), normal_path(literal).casefold()} if isinstance(literal, str) else set()
        if any(part in text.casefold() for part in wanted - {".", "./", "/"} for text in texts):
            return True
        return any(_same(each, literal) for each in leaves(value))


@functools.lru_cache(maxsize=1024)
def parse_condition(text: str) -> Condition:
    """Parses a condition, or raises ValueError with what is wrong."""
    if len(text) > MAX_CONDITION_LENGTH:
        raise ValueError(f"it is longer than {MAX_CONDITION_LENGTH:,} characters")
    shape = _SHAPE.fullmatch(text.strip())
    if not shape:
        raise ValueError("it is not a path, an operator and a value")
    sign = shape["sign"] or " ".join(shape["word"].split())
    written = shape["literal"].strip()
    path = tuple(re.findall(r"[\w-]+", shape["path"]))
    if sign == "matches":
        return Condition(path, sign, _regular_expression(written))
    try:
        with warnings.catch_warnings(action="ignore"):
            literal = _literal(ast.parse(written, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(f"`{written}` is not one number, quoted text, True, False, None or list") from None
    if sign in _ORDER and _kind(literal) not in ("number", "text"):
        raise ValueError(f"`{sign}` needs a number or quoted text on its right")
    if sign in ("in", "not in") and not isinstance(literal, list | str):
        raise ValueError(f"`{sign}` needs a list or quoted text on its right")
    return Condition(path, sign, literal)


def _regular_expression(written: str) -> str:
    """Not read as Python text, where `\\b` would be a backspace. Only a doubled backslash stands for one."""
    import regex

    quoted = re.fullmatch(r"""(r?)(['"])((?:\\.|(?!\2)[^\\])*)\2""", written, re.DOTALL)
    if not quoted:
        raise ValueError("`matches` needs one regular expression in quotes on its right")
    pattern = quoted[3] if quoted[1] else quoted[3].replace("\\\\", "\\")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{written} is not a regular expression: {error}") from None
    return pattern


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal(item) for item in node.elts]
    if isinstance(node, ast.Name) and node.id.lower() in _WORDS:
        return _WORDS[node.id.lower()]
    value = ast.literal_eval(node) if isinstance(node, ast.Constant | ast.UnaryOp) else node
    if value is None or isinstance(value, int | float | str):
        return value
    raise ValueError("not a literal")


def _look_up(facts: Mapping[str, Any], path: tuple[str, ...]) -> Any:
    value: Any = facts
    for step in path:
        if isinstance(value, Mapping) and step in value:
            value = value[step]
        elif isinstance(value, list) and step.isdecimal() and len(step) < 10 and int(step) < len(value):
            value = value[int(step)]
        else:
            raise UndecidableError(f"there is no {'.'.join(path)}")
    return value


def _kind(value: object) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return "number" if value == value else "NaN"
    return "text" if isinstance(value, str) else type(value).__name__


def _require_comparable(value: object, literals: list[Any]) -> None:
    """The text "500" is not 500, but a rule about numbers must not let it through as merely unequal."""
    if literals and None not in literals and _kind(value) not in map(_kind, literals):
        raise UndecidableError(f"a {_kind(value)} value cannot be compared with {_kind(literals[0])}")


def _contains(value: object, literal: object) -> bool:
    if nests_too_deep(value):
        raise UndecidableError("the value is nested too deeply")
    if isinstance(value, list | dict):
        if literal in list(value) or literal in leaves(value):
            return True
        return isinstance(literal, str) and json.dumps(literal, ensure_ascii=False)[1:-1] in json.dumps(
            value, ensure_ascii=False
        )
    if isinstance(literal, str) and (isinstance(value, str) or _kind(value) == "number"):
        return literal in str(value)
    raise UndecidableError(f"a {_kind(value)} value cannot contain {_kind(literal)}")


def _same(value: object, literal: object) -> bool:
    """Whether the two are spellings of one value."""
    if isinstance(value, str) and isinstance(literal, str):
        short, long = sorted((canonical_text(value), canonical_text(literal)), key=len)
        # The tool's working folder is unknown here, so a path from outside that folder may lead to the same file.
        is_same_file = long.startswith(("/", "../", "~")) and long.endswith("/" + short) and re.search("[/.]", short)
        return short == long or bool(is_same_file)
    one, other = canonical(value), canonical(literal)
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def _texts(value: object) -> list[str]:
    """A text or a number; or each key and value of a list or an object."""
    if isinstance(value, list | dict):
        if nests_too_deep(value):
            raise UndecidableError("the value is nested too deeply")
        inner = [*value, *value.values()] if isinstance(value, dict) else value
        return [text for each in inner if each is not None and not isinstance(each, bool) for text in _texts(each)]
    if _kind(value) not in ("text", "number"):
        raise UndecidableError(f"a {_kind(value)} value is not text")
    return [str(value)]


def _matches(pattern: str, texts: list[str], *, ignore_case: bool = False) -> bool:
    import regex  # It has the time limit that `re` lacks.

    deadline, compiled = time.monotonic() + _MATCH_S, regex.compile(pattern, regex.IGNORECASE if ignore_case else 0)
    try:
        return any(compiled.search(text, timeout=max(deadline - time.monotonic(), 0.0)) for text in texts)
    except TimeoutError:
        raise UndecidableError(f"the pattern took over {_MATCH_S} seconds") from None
