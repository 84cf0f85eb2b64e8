"""Checks on what a manifest's `params` give the web tools. Quoted "false" must not count as true."""

from __future__ import annotations

import functools
import logging
from collections.abc import Collection


@functools.cache
def tell_author(fault: str) -> None:
    """Once. A call's error goes to the model, which cannot mend the set-up, and may answer as if all were well."""
    logging.getLogger("mas_runtime").warning("a web tool is not set up: %s.", fault.rstrip("."))


def bad_setting(fault: str) -> ValueError:
    tell_author(fault)
    return ValueError(fault)


def switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise bad_setting(f"params.{name} must be true or false, not {value!r}")
    return value


def number(name: str, value: object, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        raise bad_setting(f"params.{name} must be a number from {least:,} to {most:,}, not {value!r}")
    return value


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value.strip().lower() not in choices:
        raise bad_setting(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value.strip().lower()
