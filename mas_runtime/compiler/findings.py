"""Collects errors and warnings, so that one run reports them all."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from mas_runtime.compiler.nodes import Node
from mas_runtime.core.problems import Place, Problem


class Verdict(NamedTuple):
    """The result of validating one file or checking one stack."""

    name: str
    kind: str
    place: Place
    problems: list[Problem]
    note: str = ""

    @property
    def ok(self) -> bool:
        return all(problem.severity != "error" for problem in self.problems)


class Findings:
    """An ordered set of problems."""

    def __init__(self) -> None:
        self._problems: dict[Problem, None] = {}

    def error(self, where: Node | Place, cause: str, remedy: str = "") -> None:
        self.extend([Problem(where if isinstance(where, Place) else where.place, cause, remedy)])

    def warn(self, where: Node | Place, cause: str, remedy: str = "") -> None:
        self.extend([Problem(where if isinstance(where, Place) else where.place, cause, remedy, "warning")])

    def extend(self, problems: Iterable[Problem]) -> None:
        self._problems |= dict.fromkeys(problems)

    @property
    def failed(self) -> bool:
        return any(problem.severity == "error" for problem in self._problems)

    @property
    def problems(self) -> list[Problem]:
        """The problems, grouped by file in order of first appearance, and sorted by line within each file."""
        files = {file: at for at, file in enumerate(dict.fromkeys(problem.place.file for problem in self._problems))}
        return sorted(self._problems, key=lambda problem: (files[problem.place.file], problem.place))
