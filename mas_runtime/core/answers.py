"""Checks a user's answer to a tool's question, and reads it as text, as an option, or as the fields of a form."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence

from mas_runtime.core.effects import Answer, Question, decisions_for
from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json

_BOOLEANS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_TYPE_NAMES = {"boolean": "yes or no", "integer": "a whole number", "number": "a number"}


def check_answer(questions: Iterable[Question], answer: Answer) -> None:
    """Raises SetupError if `answer` is text that does not fit its question, or could be meant for several."""
    meant = [each for each in questions if answer["decision"] == "answer" and "answer" in decisions_for(each)]
    if len(meant) > 1:
        ids = ", ".join(each["id"] for each in meant)
        raise SetupError(f"{len(meant)} questions are open. Answer one at a time, and give its id as `only`: {ids}.")
    for question in meant:
        read_answer(question, answer.get("text", ""))


def read_answer(question: Question, text: str) -> str | bool | Json:
    """The value that the tool gets. Raises SetupError with the cause if the text does not answer the question.

    A form gives its fields by name. They are written as a JSON object, or as plain text if there is just one. A form
    with no fields asks for confirmation, and gives True or False.
    """
    text = text.strip()
    if "schema" not in question:
        if not text:
            raise SetupError("the answer is empty. Give some text, or decline to answer.")
        return _chosen(text, question.get("options", ()))
    fields, required = question["schema"]["properties"], question["schema"]["required"]
    if not fields:
        return bool(read_field("the answer", {"type": "boolean"}, text))
    given = _as_object(text)
    if len(fields) == 1 and (given is None or not given.keys() <= fields.keys()):
        given = dict.fromkeys(fields, text)
    if given is None or not given.keys() <= fields.keys():
        raise SetupError(f"the answer must be a JSON object, with only these fields: {', '.join(fields)}.")
    values = {name: read_field(name, field, given.get(name), name in required) for name, field in fields.items()}
    return {name: value for name, value in values.items() if value is not None}


def read_field(name: str, field: Json, given: object, required: bool = True) -> object:
    """Converts what was typed or sent to the field's type. An empty field gives its default, or else None."""
    if given is None or not str(given).strip():
        if required and "default" not in field:
            raise SetupError(f"{name} is required.")
        return field.get("default")
    if field["type"] == "array":
        parts = given if isinstance(given, list) else str(given).split(",")
        return [read_field(name, field["items"], part) for part in parts]
    if isinstance(given, float) and given.is_integer():  # A2A's data parts have only floats.
        given = int(given)
    text = given.strip() if isinstance(given, str) else json.dumps(given)
    if options := field.get("enum"):
        if (chosen := _chosen(text, options)) not in options:
            raise SetupError(f"{name} must be one of: {', '.join(options)}.")
        return chosen
    if field["type"] == "string":
        return text
    try:
        value = _BOOLEANS[text.lower()] if field["type"] == "boolean" else _as_number(text, field)
    except (KeyError, ValueError, OverflowError):
        raise SetupError(f"{name} must be {expected(field)}.") from None
    return value


def expected(field: Json) -> str:
    """What a field takes, in words. Empty for free text."""
    if field["type"] == "array":
        return f"{expected(field['items']) or 'text'}; separate several with commas"
    if "enum" in field:
        return ", ".join(numbered(field["enum"], field.get("enumNames")))
    bounds = [f"{words} {field[key]}" for key, words in (("minimum", "from"), ("maximum", "up to")) if key in field]
    return " ".join([_TYPE_NAMES.get(field["type"]) or field.get("format", ""), *bounds]).strip()


def numbered(options: Sequence[str], titles: Sequence[str] | None = None) -> list[str]:
    """The options as they are shown: each after the number that stands for it, unless some are numbers themselves."""
    labels = [
        each if title == each else f"{each} ({title})" for each, title in zip(options, titles or options, strict=True)
    ]
    return [f"{number}. {label}" for number, label in enumerate(labels, 1)] if _by_number(options) else labels


def _by_number(options: Sequence[str]) -> dict[str, str]:
    if any(each.strip()[:1].isdecimal() for each in options):  # Of "2 days" and "1 week", "1" could mean either.
        return {}
    return {str(number): each for number, each in enumerate(options, 1)}


def _chosen(text: str, options: Sequence[str]) -> str:
    """The option that the text names by its number or its words, in any case. Otherwise the text itself."""
    known = {each.casefold(): each for each in options} | _by_number(options)
    return text if text in options else known.get(text.casefold(), text)


def _as_number(text: str, field: Json) -> float:
    value = int(text) if field["type"] == "integer" or text.isdecimal() else float(text)
    if not math.isfinite(value) or not field.get("minimum", value) <= value <= field.get("maximum", value):
        raise ValueError(text)
    return value


def _as_object(text: str) -> Json | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
