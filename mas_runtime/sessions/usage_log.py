"""One record for each model call that was paid for, and the file in which a workspace on files collects them.

Appending a line takes microseconds, where opening SQLite would slow every command. `ledger.py` adds the lines up.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mas_runtime.core.errors import SetupError
from mas_runtime.core.event_json import as_line
from mas_runtime.core.events import Event, LlmCallEnd, LlmCallStart
from mas_runtime.core.models import ModelReply
from mas_runtime.core.secrets import Secrets
from mas_runtime.sessions.journal import SHAPE_ERRORS, open_making_folder, read_header
from mas_runtime.sessions.store import seal_for

USAGE_FORMAT = 1
USAGE_LOG = "usage.log"


class PaidCall(NamedTuple):
    id: str
    """The same wherever the call is seen: on a worker, in its journal, and in a fork. So it counts once."""
    day: str
    """The date in UTC."""
    user: str | None
    entry: str
    """The name of the agent that the user asked."""
    agent: str
    """The name of the agent that made the call."""
    model: str
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int
    cost_usd: float | None
    user_key: str = ""
    """Once the user is forgotten, a digest of their id, so that the call still counts against their budget."""


def call_id(hashed_seal: str, start: LlmCallStart) -> str:
    """A fork keeps its session's seal and goes on with the same effect ids, so the time tells their calls apart."""
    return hashlib.sha256(f"{hashed_seal} {start['id']} {start['timestamp']}".encode()).hexdigest()[:24]


def paid_call(key: str, day: str, user: str | None, entry: str, agent: str, reply: ModelReply | LlmCallEnd) -> PaidCall:
    tokens = reply["tokens"]
    counts = int(tokens["in"]), int(tokens.get("cached", 0)), int(tokens["out"])
    return PaidCall(key, day, user or None, entry, agent, reply["model"], *counts, reply.get("cost_usd"))


def calls_in(events: Iterable[Event], seal: str) -> Iterator[PaidCall]:
    """The calls that these events of a session record. Replies from the mock flavour's cache cost nothing."""
    start, ids, hashed_seal = None, {}, seal_for(seal)
    for event in events:
        if event["event"] == "turn_start":
            start = event
        elif event["event"] == "llm_call_start":
            ids[event["id"]] = call_id(hashed_seal, event)
        elif start and event["event"] == "llm_call_end" and event["status"] == "ok" and not event.get("cached"):
            key, day = ids[event["id"]], event["timestamp"][:10]
            yield paid_call(key, day, start.get("user"), start["agent"], event["agent"], event)


def uncounted_calls(journal: Path) -> list[PaidCall]:
    """The calls in a journal that a release without a ledger began. Of a damaged one, those before the damage."""
    header, calls = read_header(journal), list[PaidCall]()
    if header.get("journal") == 1 and not header.get("metered"):
        with contextlib.suppress(FileNotFoundError, RecursionError, *SHAPE_ERRORS), journal.open("rb") as file:
            seal, secrets = header["seal"], Secrets()
            lines = (line for line in file if b'"llm_call_' in line or b'"turn_start"' in line)
            calls.extend(calls_in((secrets.restore(json.loads(line), seal) for line in lines), seal))
    return calls


def keep_usage_of(journal: Path) -> None:
    """Call this before deleting a journal, which may be the only record of what an earlier release spent."""
    if calls := uncounted_calls(journal):
        append_calls(journal.parent / USAGE_LOG, calls)


def append_calls(path: Path, calls: Sequence[PaidCall]) -> None:
    """One write under O_APPEND, so that the lines of many processes stay whole. Raises OSError."""
    data = b"".join([as_line({"v": USAGE_FORMAT, **call._asdict()}) for call in calls])
    fd = open_making_folder(path, os.O_WRONLY | os.O_APPEND)
    try:
        if (written := os.write(fd, data)) < len(data):
            os.ftruncate(fd, os.lseek(fd, -written, os.SEEK_CUR))  # The next line must not run into half of this one.
            raise OSError(0, "the disk is full")
    finally:
        os.close(fd)


def read_calls(path: Path, offset: int) -> Iterator[tuple[PaidCall, int]]:
    """Yields each call from `offset` on, and where its line ends. Raises SetupError at a line that is no call."""
    with path.open("rb") as file:
        file.seek(offset)
        for line in file:
            if not line.endswith(b"\n"):  # It is still being written.
                return
            try:
                call = _parse(line, path) if line.strip() else None
            except (RecursionError, *SHAPE_ERRORS):
                file.seek(0)
                number = file.read(offset).count(b"\n") + 1
                raise SetupError(f"{path}:{number}: this line of the usage log is damaged. Delete the line.") from None
            offset += len(line)
            if call:
                yield call, offset


def erase_lines(path: Path, line_ends: Iterable[int]) -> None:
    """Overwrites these lines with spaces. Nothing moves, so other processes can go on appending."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as text:
        for end in line_ends:
            start = text.rfind(b"\n", 0, end - 1) + 1
            text[start : end - 1] = b" " * (end - 1 - start)


def _parse(line: bytes, path: Path) -> PaidCall:
    fields = json.loads(line)
    if (version := fields["v"]) > USAGE_FORMAT:
        raise SetupError(f"{path} has usage format {version}, and this mas-ctl reads up to {USAGE_FORMAT}. Upgrade it.")
    call = PaidCall(**{name: fields[name] for name in PaidCall._fields if name in fields})
    kinds = (str, str, str | None, str, str, str, int, int, int, float | int | None, str)
    if not all(map(isinstance, call, kinds)):
        raise TypeError
    return call
