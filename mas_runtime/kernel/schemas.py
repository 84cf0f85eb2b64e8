"""Checks what a model wrote against somebody's JSON Schema. jsonschema is imported only when it is needed."""

from __future__ import annotations

import itertools
import re
from typing import TYPE_CHECKING

from mas_runtime.core.messages import Json
from mas_runtime.core.nesting import nests_too_deep

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_MATCH_S = 0.5


def validator_for(schema: Json) -> Validator:
    import jsonschema
    import referencing
    import regex

    def matches(validator: Validator, pattern: str, value: str, _: Json) -> list[Exception]:
        """With a time limit, which `re` lacks: `^([a-z]+-?)+$` takes days on fifty letters, and no turn goes on."""
        if validator.is_type(value, "string") and not regex.search(pattern, value, timeout=_MATCH_S):
            return [jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")]
        return []

    # An empty registry, so that a `$ref` in someone's schema never makes us fetch a URL.
    dialect = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    keywords = {"multipleOf": _multiple_of, "pattern": matches}
    exact = jsonschema.validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]
    validator: Validator = exact(schema, registry=referencing.Registry())
    return validator


def _multiple_of(validator: Validator, step: float, value: float, _: Json) -> list[Exception]:
    """In decimals: as floats, 19.99 is no multiple of 0.01."""
    from fractions import Fraction

    from jsonschema import ValidationError

    if validator.is_type(value, "number") and step and Fraction(str(value)) % Fraction(str(step)):
        return [ValidationError(f"{value} is not a multiple of {step}")]
    return []


def schema_faults(validator: Validator, value: object) -> str:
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
