"""Errors and warnings about users' files, each with its place, cause and remedy."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Literal, NamedTuple


class Place(NamedTuple):
    """A position, counted from 1. With line 0 it is a whole file, or a source that is no file, such as a flag."""

    file: str
    line: int = 0
    column: int = 0

    @property
    def shown_file(self) -> str:
        return display_path(self.file)

    @property
    def short(self) -> str:
        return f"{self.shown_file}:{self.line}" if self.line else self.shown_file

    def __str__(self) -> str:
        return f"{self.short}:{self.column}" if self.line else self.short


class Problem(NamedTuple):
    """An error or a warning about a user's file."""

    place: Place
    cause: str
    remedy: str = ""
    severity: Literal["error", "warning"] = "error"

    @property
    def message(self) -> str:
        return f"{self.cause}. {self.remedy}" if self.remedy else self.cause

    def __str__(self) -> str:
        return f"{self.place}: {self.severity}: {self.message}"


def display_path(path: str | os.PathLike[str]) -> str:
    """The shorter of a file's absolute path and its path from the working folder."""
    text = os.fspath(path)
    return min(os.path.relpath(text), text, key=len) if os.path.isabs(text) else text


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a misspelling of, if any."""
    import difflib

    by_lower_case = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.6)
    return by_lower_case[matches[0]] if matches else None


def suggest(name: str, known: Iterable[str], *, label: str = "Choose from") -> str:
    """A remedy for a name that is not among `known`."""
    names = sorted(set(known))
    if match := closest(name, names):
        return f"Did you mean '{match}'?"
    more = ", ..." if len(names) > 20 else ""
    return f"{label}: {', '.join(names[:20])}{more}." if names else ""
