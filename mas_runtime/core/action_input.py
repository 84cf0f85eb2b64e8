"""Parses tool arguments that a model wrote as text: JSON, Python, `key=value` pairs, or one bare value."""

from __future__ import annotations

import ast
import json
import re
import warnings

from mas_runtime.core.messages import Json
from mas_runtime.core.nesting import nests_too_deep

_UNREAD = object()
_PARSER_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError)


def sole_parameter(schema: Json) -> str | None:
    """The parameter that a bare value stands for: the tool's only one, or its only required one."""
    for names in (list(schema.get("properties") or ()), list(schema.get("required") or ())):
        if len(names) == 1:
            return str(names[0])
    return None


def takes_text(schema: Json, name: str) -> bool:
    """Whether the parameter accepts a string."""
    parameter = (schema.get("properties") or {}).get(name)
    options = [parameter, *parameter.get("anyOf", ())] if isinstance(parameter, dict) else []
    return any(isinstance(option, dict) and "string" in (option.get("type") or ()) for option in options)


def unfenced(text: str) -> str:
    """The text without a Markdown code fence or backticks around it."""
    text = text.strip()
    found = re.match(r"```(?:[\w+-]*\n)?(.*?)(?:```|\Z)", text, re.S) or re.fullmatch(r"`([^`]*)`", text)
    return found[1].strip() if found else text


def read_arguments(text: str, schema: Json) -> Json | None:
    """The arguments, or None if the text cannot be matched to the parameters. The kernel validates the values."""
    text = unfenced(text)
    names, sole = list(schema.get("properties") or ()), sole_parameter(schema)
    if text.startswith("{") and isinstance(value := _literal(text), dict):
        is_the_value = sole and sole not in value and _is_object(schema, sole)
        return {sole: value} if sole and is_the_value else value
    if not names:
        return {}
    if not text or (text.lower() in ("none", "n/a", "null") and not schema.get("required")):
        return None if schema.get("required") else {}
    if re.match(r"\{\s*[\"']", text):
        return None
    if arguments := _python_call(text, names, schema) or _pairs(text.removeprefix("{"), names, schema, text[0] == "{"):
        return arguments
    return {sole: _typed(text, schema, sole)} if sole else None


def _is_object(schema: Json, name: str) -> bool:
    parameter = (schema.get("properties") or {}).get(name)
    return isinstance(parameter, dict) and (parameter.get("type") == "object" or "$ref" in parameter)


def _python(text: str) -> ast.expr:
    with warnings.catch_warnings(action="ignore"):  # The user need not hear of an odd escape in the model's text.
        return ast.parse(text, mode="eval").body


def _plain(node: ast.expr) -> object:
    if isinstance(node, ast.Name) and node.id in ("true", "false", "null"):
        return json.loads(node.id)
    return _checked(ast.literal_eval(node))


def _checked(value: object) -> object:
    """Refuses what JSON and UTF-8 cannot carry: sets, bytes, infinities, half a surrogate pair."""
    if nests_too_deep(value):
        raise ValueError("nested too deeply")
    return json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())


def _literal(text: str) -> object:
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(text)
        # Models chat on after an object, but text after a number or a string changes its meaning.
        if isinstance(value, dict) or end == len(text):
            return _checked(value)
    except _PARSER_ERRORS:
        pass
    try:
        return _plain(_python(text[: text.rfind("}") + 1] if text.startswith("{") else text))
    except _PARSER_ERRORS:
        return _UNREAD


def _typed(text: str, schema: Json, name: str) -> object:
    text = text.strip()
    if takes_text(schema, name):
        quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
        return value if quoted and isinstance(value := _literal(text), str) else text
    return text if (value := _literal(text)) is _UNREAD else value


def _python_call(text: str, names: list[str], schema: Json) -> Json | None:
    try:
        call = _python(f"call({text})")
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or len(call.args) > len(names):
            return None
        named = {keyword.arg or "": _plain(keyword.value) for keyword in call.keywords}
        in_order = [_plain(argument) for argument in call.args]
    except _PARSER_ERRORS:
        return None
    arguments = dict(zip(names, in_order, strict=False)) | named
    # "1,299" for one text parameter is not two arguments, nor is "x=1" a keyword.
    is_text = all(isinstance(value, str) for name, value in arguments.items() if takes_text(schema, name))
    is_bare = not named and len(in_order) == 1 and sole_parameter(schema)
    return arguments if is_text and not is_bare and arguments.keys() <= set(names) else None


def _pairs(text: str, names: list[str], schema: Json, braced: bool) -> Json | None:
    keys = "|".join(map(re.escape, names))
    parts = re.split(rf"(?:^|[,;\n]) ?[\"']?({keys})[\"']? ?[=:]", text.removesuffix("}") if braced else text)
    if parts[0].strip():
        return None
    return {
        name: _typed(value.strip().rstrip(","), schema, name)
        for name, value in zip(parts[1::2], parts[2::2], strict=True)
    }
