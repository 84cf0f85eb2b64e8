"""Parses simple command lines without running typer, from the commands' own typer declarations.

To convert values, typer imports pydantic, which is a third of the time that `chat` takes to start. Anything beyond
flags, strings and readable paths is left to typer, and so is every mistake.
"""

from __future__ import annotations

import inspect
import os
from pathlib import Path
from typing import Any, get_args

from typer.models import ArgumentInfo, OptionInfo

_FLAGS = (bool, bool | None)
_TEXTS = (str, str | None)
_PATHS = (Path, Path | None)
_LISTS = (list[str] | None,)


def parse_simple_args(parameters: list[inspect.Parameter], arguments: list[str]) -> dict[str, Any] | None:
    """The value that typer would give each parameter, or None if typer has to parse these arguments."""
    values = {each.name: each.default for each in parameters}
    options, positional = _declarations(parameters)
    pending = arguments[::-1]
    while pending:
        argument = pending.pop()
        if argument in options:
            name, kind, switches_on = options[argument]
            if kind in _FLAGS:
                values[name] = switches_on
            elif not pending or kind not in (*_TEXTS, *_LISTS):
                return None
            else:
                values[name] = [*(values[name] or ()), pending.pop()] if kind in _LISTS else pending.pop()
        elif (
            argument.startswith("-")
            or not positional
            or positional[0][1] not in _PATHS
            or not os.access(argument, os.R_OK)
        ):
            return None
        else:
            values[positional.pop(0)[0]] = Path(argument)
    return None if inspect.Parameter.empty in values.values() else values


def _declarations(
    parameters: list[inspect.Parameter],
) -> tuple[dict[str, tuple[str, Any, bool]], list[tuple[str, Any]]]:
    """Maps each option's spelling to its name, type and flag value, and lists the positional names and types."""
    options, positional = {}, []
    for parameter in parameters:
        kind, info = get_args(parameter.annotation)[:2] or (None, None)
        if isinstance(info, ArgumentInfo):
            positional.append((parameter.name, kind))
        elif isinstance(info, OptionInfo) and not info.callback:
            # Inside `Annotated`, typer stores an option's first spelling as its `default`.
            spellings = [each for each in (info.default, *(info.param_decls or ())) if isinstance(each, str)]
            for spelling in spellings or ["--" + parameter.name.replace("_", "-")]:
                for number, half in enumerate(spelling.split("/")):
                    options[half] = parameter.name, kind, number == 0
    return options, positional
