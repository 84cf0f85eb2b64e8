"""Validates a model's tool arguments and answers against JSON Schema. jsonschema is imported only on use."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from mas_runtime.core.messages import Json
from mas_runtime.core.nesting import nests_too_deep

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_MATCH_S = 0.5
_JSON_START = re.compile(r'\{\s*["}]|\[\s*[-\d"{\[\]]')
_MAX_VALUES_TRIED = 50
_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)```", re.S | re.I)


def validator_for(schema: Json, *, check_formats: bool = False) -> Validator:
    import jsonschema
    import referencing
    import regex

    def matches(validator: Validator, pattern: str, value: str, _: Json) -> list[Exception]:
        """Matches under a time limit, which `re` lacks: `^([a-z]+-?)+$` takes days on fifty letters."""
        if validator.is_type(value, "string") and not regex.search(pattern, value, timeout=_MATCH_S):
            return [jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")]
        return []

    # An empty registry, so that a `$ref` in someone's schema never makes us fetch a URL.
    dialect = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    keywords = {"multipleOf": _multiple_of, "pattern": matches}
    exact = jsonschema.validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]
    formats = dialect.FORMAT_CHECKER if check_formats else None
    validator: Validator = exact(schema, registry=referencing.Registry(), format_checker=formats)
    return validator


def _multiple_of(validator: Validator, step: float, value: float, _: Json) -> list[Exception]:
    """Checks `multipleOf` in decimal arithmetic. In floating point, 19.99 is not a multiple of 0.01."""
    from fractions import Fraction

    from jsonschema import ValidationError

    if validator.is_type(value, "number") and step and Fraction(str(value)) % Fraction(str(step)):
        return [ValidationError(f"{value} is not a multiple of {step}")]
    return []


def schema_faults(validator: Validator, value: object) -> str:
    """Up to five ways in which the value breaks the schema, in words for the model. Empty if it is valid."""
    import regex
    from jsonschema.exceptions import UnknownType
    from referencing.exceptions import Unresolvable

    if nests_too_deep(value):
        return "it is nested too deeply"
    try:
        errors = list(itertools.islice(validator.iter_errors(value), 5))  # type: ignore[arg-type]
    except RecursionError:
        return "it is nested too deeply"
    except TimeoutError:
        return f"a text could not be matched against its pattern in {_MATCH_S} seconds"
    except (Unresolvable, UnknownType, re.error, regex.error, TypeError, AttributeError):
        return ""  # The schema itself is broken, so only the tool can judge.
    return "; ".join(f"{'.'.join(map(str, error.path))}: {error.message[:300]}".removeprefix(": ") for error in errors)


def _refuse(text: str) -> NoReturn:
    raise ValueError(f"{text} is not a JSON number")


def _finite(text: str) -> float:
    return number if abs(number := float(text)) != float("inf") else _refuse(text)


# Refuses NaN and infinity, since NaN is neither above nor below any limit that a policy sets.
STRICT_NUMBERS = json.JSONDecoder(parse_constant=_refuse, parse_float=_finite, strict=False)


def parse_output(answer: str, schema: Json, *, thorough: bool) -> tuple[str, str]:
    """Returns the answer as bare JSON, or else why it does not fit. Models often wrap JSON in a fence or in prose.

    With `thorough`, `format` is checked too, and the JSON may stand beside other brackets.
    """
    validator, faults = validator_for(schema, check_formats=thorough), []
    spans = [answer[answer.find(start) : answer.rfind(end) + 1] for start, end in ("{}", "[]") if start in answer]
    # Only the outermost span counts: a list inside a faulty object is not the answer.
    candidates = [answer, *_FENCED.findall(answer), *sorted(spans, key=len)[-1:]]
    for candidate in itertools.chain(candidates, _json_in_prose(answer) if thorough else ()):
        try:
            value = STRICT_NUMBERS.decode(candidate.strip())
        except (ValueError, RecursionError):
            continue
        faults.append(schema_faults(validator, value))
        if not faults[-1]:
            return json.dumps(value, ensure_ascii=False), ""
    return "", faults[0] if faults else "it is not valid JSON"


def _json_in_prose(text: str) -> Iterator[str]:
    """The outermost JSON objects and lists in the text, longest first, since a short one may be a citation."""
    found: list[str] = []
    end = 0
    while len(found) < _MAX_VALUES_TRIED and (start := _JSON_START.search(text, end)):
        try:
            end = STRICT_NUMBERS.raw_decode(text, start.start())[1]
            found.append(text[start.start() : end])
        except (ValueError, RecursionError):
            if start[0][-1] in '"{[':  # It is broken JSON rather than prose, and no part of it is the answer.
                break
            found, end = [*found, ""], start.end()
    yield from sorted(found, key=len, reverse=True)
