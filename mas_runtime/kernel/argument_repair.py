"""Repairs two common slips in a tool call: `null` for an argument left out, and a value sent as JSON text."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from mas_runtime.core.messages import Json
from mas_runtime.kernel.schemas import STRICT_NUMBERS, schema_faults

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_ROUNDS = 3
"""Decoded text may hold slips of its own."""


def repaired(validator: Validator, arguments: Json) -> Json | None:
    """A valid copy of invalid arguments, or None. Only values that the schema refuses are changed."""
    arguments = copy.deepcopy(arguments)
    for _ in range(_ROUNDS):
        try:
            errors = list(_innermost(validator.iter_errors(arguments)))
        except Exception:  # A broken schema, or a pattern that timed out.
            return None
        if not sum(_repair(arguments, error) for error in errors if error.absolute_path):
            return None
        if not schema_faults(validator, arguments):
            return arguments
    return None


def _innermost(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    """The errors, with that of an `anyOf` or `oneOf` replaced by those of its alternatives."""
    for error in errors:
        yield from _innermost(error.context) if error.context else [error]


def _repair(arguments: Json, error: ValidationError) -> bool:
    *path, key = error.absolute_path
    holder: Any = functools.reduce(operator.getitem, path, arguments)  # type: ignore[arg-type]
    if error.instance is None and isinstance(holder, dict):
        holder.pop(key, None)
        return True
    if isinstance(error.instance, str) and error.validator in ("type", "enum", "const"):
        with contextlib.suppress(ValueError, RecursionError):
            holder[key] = STRICT_NUMBERS.decode(error.instance)
            return True
    return False
