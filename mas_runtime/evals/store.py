"""Stores a benchmark's finished runs, one file each, so that a killed benchmark loses only the runs in flight."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from mas_runtime.core.errors import SetupError
from mas_runtime.core.event_json import as_line
from mas_runtime.core.events import Event
from mas_runtime.core.files import replace_file
from mas_runtime.core.locks import close_locked, open_locked
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import display_path
from mas_runtime.evals.observed import Observed
from mas_runtime.kernel.session import Usage

if TYPE_CHECKING:
    from pydantic import TypeAdapter

RUN_FORMAT = 1


@dataclass(frozen=True, slots=True)
class StoredRun:
    """The stored outcome of one trial."""

    key: str
    """The stem of the run's file names. It ends in a digest of the scenario's fingerprint and the item's input."""
    status: str
    """`ok`, `failed`, `stopped`, `suspended` or `timeout`."""
    answer: str
    cause: str
    session: str
    usage: Json
    """Tokens, calls and cost of this attempt plus all earlier ones, since all were paid for."""
    seconds: float
    used_tools: list[str] = field(default_factory=list)
    citations: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    earlier_failures: list[str] = field(default_factory=list)
    """The error message of each earlier attempt."""
    judgement: Json = field(default_factory=dict)
    observed: Json = field(default_factory=dict)
    """The last attempt's `calls` and `llm_calls`. Kept only if the item has assertions: arguments are content."""
    verdicts: Json = field(default_factory=dict)
    """By rubric: `passed` and `reason`, or a `problem`, with the judge that it is `by`, its `model` and `usage`."""

    def as_observed(self) -> Observed:
        calls, llm_calls = self.observed.get("calls", []), self.observed.get("llm_calls", 0)
        return Observed(self.status, self.answer, self.cause, calls, llm_calls, 1, self.citations, self.verdicts)


def file_stem(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name)[:40].strip("-") or "x"


@functools.cache
def _reader() -> TypeAdapter[StoredRun]:
    from pydantic import TypeAdapter

    return TypeAdapter(StoredRun)


def _format_of(path: Path) -> int:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return int(json.loads(path.read_bytes())["v"])
    return 0


class RunStore:
    """The `runs/` folder of a benchmark's output. It is locked against other benchmarks until `close`."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self.folder, self._warn = folder, warn
        try:
            (folder / "runs").mkdir(parents=True, exist_ok=True)
            self._lock = open_locked(folder / "runs" / ".lock", os.O_RDWR | os.O_CREAT)
        except BlockingIOError:
            raise SetupError(f"another benchmark is writing to {display_path(folder)}. Name another with -o.") from None
        except OSError as error:
            raise SetupError(
                f"cannot write in {display_path(folder)}: {error.strerror}. Name another with -o."
            ) from None
        # Every file is checked, since a newer format may name its runs in a way that `find` never looks up.
        for path in sorted((folder / "runs").glob("*.json")):
            if (version := _format_of(path)) > RUN_FORMAT:
                self.close()
                raise SetupError(
                    f"{display_path(path)} has format {version}, and this mas-lab reads up to {RUN_FORMAT}. "
                    "Upgrade mas-ctl, or name another folder with -o."
                )

    def path(self, key: str, ending: str) -> Path:
        return self.folder / "runs" / (key + ending)

    def find(self, key: str) -> StoredRun | None:
        path = self.path(key, ".json")
        try:
            run = _reader().validate_python(json.loads(path.read_bytes()))
            run.usage.setdefault("cached_input_tokens", 0)  # The first release did not count them.
            if run.usage.keys() >= Usage().as_usage().keys():
                return run
        except FileNotFoundError:
            return None
        except (OSError, ValueError):
            pass
        self._warn(f"{display_path(path)} is damaged, so that run is made again.")
        return None

    def save(self, run: StoredRun, events: Sequence[Event] | None = None) -> None:
        if events is not None:
            self.path(run.key, ".html").unlink(missing_ok=True)  # It was drawn from the earlier events.
            replace_file(self.path(run.key, ".events.jsonl"), b"".join(map(as_line, events)))
        replace_file(self.path(run.key, ".json"), as_line({"v": RUN_FORMAT, **dataclasses.asdict(run)}))

    def remove(self, key: str) -> None:
        for ending in (".json", ".events.jsonl", ".html"):
            self.path(key, ending).unlink(missing_ok=True)

    def events(self, key: str) -> list[Event]:
        """Returns a run's events, or none if their file is missing or damaged."""
        try:
            events = [json.loads(line) for line in self.path(key, ".events.jsonl").read_bytes().splitlines()]
        except (OSError, ValueError):
            return []
        return events if all(isinstance(each, dict) and "event" in each for each in events) else []

    def close(self) -> None:
        close_locked(self._lock)
