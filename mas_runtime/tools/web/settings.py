"""Validates the web tools' `params`, so that, for example, a quoted "false" does not count as true."""

from __future__ import annotations

import functools
import logging
from collections.abc import Collection


@functools.cache
def warn_misconfigured(problem: str) -> None:
    """Logs a set-up problem once. The call's error reaches only the model, which may answer as if all were well."""
    logging.getLogger("mas_runtime").warning("a web tool is not set up: %s.", problem.rstrip("."))


def bad_setting(problem: str) -> ValueError:
    """Logs the problem, and returns the error for the caller to raise."""
    warn_misconfigured(problem)
    return ValueError(problem)


def switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise bad_setting(f"params.{name} must be true or false, not {value!r}")
    return value


def number(name: str, value: object, minimum: float, maximum: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not minimum <= value <= maximum:
        raise bad_setting(f"params.{name} must be a number from {minimum:,} to {maximum:,}, not {value!r}")
    return value


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value.strip().lower() not in choices:
        raise bad_setting(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value.strip().lower()
