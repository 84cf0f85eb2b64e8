"""What the tools need of a database."""

from __future__ import annotations

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple, Protocol

from mas_runtime.core.secrets import shorten

MAX_VALUE_CHARACTERS = 10_000
ONE_STATEMENT = "Send one statement at a time"


class Rows(NamedTuple):
    """The outcome of a statement."""

    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    """Each value is JSON text, from `cell`."""
    changed: int | None = None
    """How many rows the statement changed, if it is one that changes rows."""


class StatementError(Exception):
    """The statement failed, and changed nothing. The message is for the model."""


class StatementTimeoutError(StatementError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"the statement timed out after {seconds:g} s, and changed nothing. Make it narrower")


class OutcomeUnknownError(StatementError):
    """The connection broke during the commit."""


class Database(Protocol):
    """Each call has a connection and a transaction of its own, so no statement leaves a setting behind for the next."""

    async def schema(self) -> list[str]:
        """The definition of each table and view."""

    async def run(self, statement: str, limit: int) -> Rows:
        """Runs one statement, and returns up to `limit` of its rows. Raises StatementError."""


def cell(value: object) -> str:
    """A value as JSON. Binary data is described, and long text is cut."""
    if isinstance(value, bytes):
        value = f"x'{value.hex()}'" if len(value) <= 32 else f"({len(value):,} bytes of binary data)"
    text = str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False, default=str)
    return cut_cell(text)


def cut_cell(text: str) -> str:
    if len(text) <= MAX_VALUE_CHARACTERS:
        return text
    return f"{shorten(text, MAX_VALUE_CHARACTERS)}... (cut; {len(text):,} characters in all)"
