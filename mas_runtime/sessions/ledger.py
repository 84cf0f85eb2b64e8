"""What each user, agent and model has spent on each day, in the session store's database. Its methods block."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Literal, NamedTuple

from mas_runtime.core.errors import StoreUnavailableError
from mas_runtime.core.messages import Json, digest
from mas_runtime.sessions.database import Execute, Row, Schema
from mas_runtime.sessions.file_store import FileStore
from mas_runtime.sessions.store import SessionStore
from mas_runtime.sessions.usage_log import USAGE_LOG, PaidCall, append_calls, erase_lines, read_calls, uncounted_calls

Grouping = Literal["user", "agent", "model", "day"]
HOLD_S = 15
"""How long a hold lasts unless it is renewed, and so how long a killed process can delay its user's other turns."""
_FORGOTTEN = "(forgotten)"
_FIGURES = ("llm_calls", "unpriced_calls", "input_tokens", "cached_input_tokens", "output_tokens")
_TABLES = """
    CREATE TABLE mas_usage (
        user_key TEXT NOT NULL, day TEXT NOT NULL, entry TEXT NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL,
        user_id TEXT, llm_calls BIGINT NOT NULL, unpriced_calls BIGINT NOT NULL, input_tokens BIGINT NOT NULL,
        cached_input_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL, cost_usd DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (user_key, day, entry, agent, model)
    );
    CREATE TABLE mas_usage_calls (id TEXT PRIMARY KEY);
    CREATE TABLE mas_usage_locks (user_key TEXT PRIMARY KEY);
    CREATE TABLE mas_usage_holds (
        id TEXT PRIMARY KEY, user_key TEXT NOT NULL, entry TEXT NOT NULL, agent TEXT NOT NULL,
        cost_usd DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION NOT NULL
    );
    CREATE TABLE mas_usage_progress (source TEXT PRIMARY KEY, reached BIGINT NOT NULL, mark TEXT NOT NULL)
"""
_SCHEMA = Schema("usage", [_TABLES])
_ADD = (
    f"INSERT INTO mas_usage VALUES ({', '.join('?' * 12)}) ON CONFLICT (user_key, day, entry, agent, model) "
    "DO UPDATE SET user_id = excluded.user_id, "
    + ", ".join(f"{name} = mas_usage.{name} + excluded.{name}" for name in (*_FIGURES, "cost_usd"))
)
_SET_PROGRESS = (
    "INSERT INTO mas_usage_progress VALUES (?, ?, ?) "
    "ON CONFLICT (source) DO UPDATE SET reached = excluded.reached, mark = excluded.mark"
)
_CLOCK_TICK_NS = 2 * 10**9


class Allowance(NamedTuple):
    """A limit on what one user spends through one agent, from the day `since` on."""

    max_cost_usd: float
    since: str
    agent: str
    delegates: frozenset[tuple[str, str]]
    """The `entry` and `agent` of the calls that its delegates make."""

    def total(self, rows: Iterable[tuple[str, str, float]]) -> float:
        counted = (row[2] for row in rows if self.agent in row[:2] or row[:2] in self.delegates)
        return round(sum(counted), 10)


class Hold(NamedTuple):
    """Money that is set aside for a call under way, so that the user's other calls do not count on it too."""

    id: str
    user: str | None
    entry: str
    agent: str
    cost_usd: float


class UsedUp(NamedTuple):
    allowance: Allowance
    spent: float


class Ledger:
    """Methods raise MasError if the ledger cannot be read or written."""

    def __init__(self, store: SessionStore) -> None:
        self._database = store.database(_SCHEMA)
        self._folder = store.folder if isinstance(store, FileStore) else None
        self._has_read_journals = False

    def add(self, calls: Sequence[PaidCall]) -> None:
        """Counts those of the calls that are not counted yet."""
        if self._folder:
            with _reading(self._folder):
                append_calls(self._folder / USAGE_LOG, calls)
        else:
            with self._database.transaction() as execute:
                _count(execute, calls)

    def import_folder(self, folder: Path) -> None:
        """Counts what a workspace spent while its sessions were files in `folder`."""
        with self._database.transaction() as execute:
            _take_in(execute, folder, journals=True)

    def totals(self, by: Grouping, since: date | None = None, **only: str | None) -> list[Json]:
        """A row for each value of `by`: days in order, and others dearest first. `only` takes `user` and `entry`."""
        if self._folder and not self._folder.exists():
            return []
        where = {"day >= ?": since.isoformat() if since else ""}
        where |= {"user_key = ?": _key(only["user"])} if "user" in only else {}
        where |= {"entry = ?": only["entry"] or ""} if "entry" in only else {}
        column, sums = "user_id" if by == "user" else by, ", ".join(f"CAST(SUM({name}) AS BIGINT)" for name in _FIGURES)
        with self._up_to_date() as execute:
            found = execute(
                f"SELECT {column}, SUM(cost_usd), {sums} FROM mas_usage WHERE {' AND '.join(where)} GROUP BY 1",
                list(where.values()),
            )
        rows = [{by: name} | _figures(cost, dict(zip(_FIGURES, counts, strict=True))) for name, cost, *counts in found]
        rows.sort(key=lambda row: row[by] or "")
        return rows if by == "day" else sorted(rows, key=lambda row: (-row["known_cost_usd"], -row["total_tokens"]))

    def forget(self, user: str) -> int:
        """Takes the user's id off their calls, and returns how many. Totals and the user's budget stay as they are."""
        if self._folder and not self._folder.exists():
            return 0
        rename = "UPDATE mas_usage SET user_id = ? WHERE user_key = ? AND user_id = ? RETURNING llm_calls"
        with self._up_to_date() as execute:
            count: int = sum(row[0] for row in execute(rename, [_FORGOTTEN, _key(user), user]))
        if self._folder and (log := self._folder / USAGE_LOG).exists():
            with _reading(self._folder):
                self._forget_in_log(log, user)
        return count

    def _forget_in_log(self, log: Path, user: str) -> None:
        if own := {line_end: call for call, line_end in read_calls(log, 0) if call.user == user}:
            append_calls(log, [call._replace(user=_FORGOTTEN, user_key=_key(user)) for call in own.values()])
            with self._up_to_date() as execute:  # This keeps readers off the half-erased lines.
                erase_lines(log, own)
                reached = _progress(execute, log)[0]
                execute(_SET_PROGRESS, [str(log), reached, _mark(log, reached)])

    def hold(self, hold: Hold, allowances: Sequence[Allowance]) -> UsedUp | bool:
        """Takes the hold and returns True; or False if calls under way may use up an allowance; or the one used up."""
        user, now = _key(hold.user), time.time()
        if self._folder:
            self.add([])  # Fails now if the call could not be counted afterwards.
        with self._up_to_date() as execute:
            # This locks the row, so that one user's calls decide one after another on every replica.
            execute(
                "INSERT INTO mas_usage_locks VALUES (?) ON CONFLICT (user_key) DO UPDATE SET user_key = ?", [user] * 2
            )
            execute("DELETE FROM mas_usage_holds WHERE user_key = ? AND (expires < ? OR id = ?)", [user, now, hold.id])
            # Holds first: a call that ends between the two reads is then seen twice, and never missed.
            held = execute("SELECT entry, agent, cost_usd FROM mas_usage_holds WHERE user_key = ?", [user])
            is_free = True
            for allowance in allowances:
                sql = "SELECT entry, agent, SUM(cost_usd) FROM mas_usage WHERE user_key = ? AND day >= ? GROUP BY 1, 2"
                spent = allowance.total(execute(sql, [user, allowance.since]))
                if spent >= allowance.max_cost_usd:
                    return UsedUp(allowance, spent)
                is_free &= spent + allowance.total(held) < allowance.max_cost_usd
            if is_free:
                values = [hold.id, user, hold.entry, hold.agent, hold.cost_usd, now + HOLD_S]
                execute("INSERT INTO mas_usage_holds VALUES (?, ?, ?, ?, ?, ?)", values)
            return is_free

    def renew(self, hold: Hold) -> None:
        self._database.execute("UPDATE mas_usage_holds SET expires = ? WHERE id = ?", [time.time() + HOLD_S, hold.id])

    def release(self, hold: Hold) -> None:
        """Call this after the call has been added."""
        self._database.execute("DELETE FROM mas_usage_holds WHERE id = ?", [hold.id])

    @contextlib.contextmanager
    def _up_to_date(self) -> Iterator[Execute]:
        with self._database.transaction() as execute:
            if self._folder:
                _take_in(execute, self._folder, journals=not self._has_read_journals)
            yield execute
        self._has_read_journals = True


def _take_in(execute: Execute, folder: Path, *, journals: bool) -> None:
    """Counts what is new in the folder's usage log, and with `journals` what earlier releases have stored there."""
    with _reading(folder):
        if (log := folder / USAGE_LOG).exists():
            known, mark = _progress(execute, log)
            # A log that was edited or replaced is read from its start. Its calls still count once.
            reached = known if _mark(log, known) == mark else 0
            for call, line_end in read_calls(log, reached):
                _count(execute, [call])
                reached = line_end
            execute(_SET_PROGRESS, [str(log), reached, _mark(log, reached)])
        if journals and folder.is_dir():
            last_scan = _progress(execute, folder)[0]
            execute(_SET_PROGRESS, [str(folder), time.time_ns() - _CLOCK_TICK_NS, ""])
            for path in folder.glob("*.jsonl"):
                with contextlib.suppress(FileNotFoundError):  # Whoever deleted it has put its calls in the log.
                    if path.stat().st_ctime_ns >= last_scan:
                        _count(execute, uncounted_calls(path))


def _progress(execute: Execute, source: Path) -> Row:
    return next(iter(execute("SELECT reached, mark FROM mas_usage_progress WHERE source = ?", [str(source)])), (0, ""))


def _mark(log: Path, offset: int) -> str:
    """A digest of the last lines before `offset`."""
    with log.open("rb") as file:
        return digest(os.pread(file.fileno(), min(offset, 1000), max(offset - 1000, 0)).hex())


def _count(execute: Execute, calls: Iterable[PaidCall]) -> None:
    for call in calls:
        if execute("INSERT INTO mas_usage_calls VALUES (?) ON CONFLICT DO NOTHING RETURNING id", [call.id]):
            about = [call.user_key or _key(call.user), call.day, call.entry, call.agent, call.model, call.user]
            tokens = [call.input_tokens, call.cached_input_tokens, call.output_tokens]
            execute(_ADD, [*about, 1, int(call.cost_usd is None), *tokens, float(call.cost_usd or 0)])


def _figures(cost: float, counts: dict[str, int]) -> Json:
    """As in a turn's `usage`, `cost_usd` is None once a call had no known price."""
    known = round(cost, 10)
    total = counts["input_tokens"] + counts["output_tokens"]
    return {
        "total_tokens": total,
        "cost_usd": None if counts["unpriced_calls"] else known,
        "known_cost_usd": known,
    } | counts


def _key(user: str | None) -> str:
    """A digest, since Postgres refuses to index long text."""
    return digest(user or None)[:32]


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = os.fspath(error.filename or folder / USAGE_LOG)
        raise StoreUnavailableError(
            f"cannot use {place}: {error.strerror}. Check the disk and its permissions."
        ) from None
