"""Removes what a workspace has stored about one user, and reports what it could not reach."""

from __future__ import annotations

import contextlib
import glob
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.errors import MasError
from mas_runtime.core.problems import display_path
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.xdg import user_folder
from mas_runtime.sessions.file_store import FileStore
from mas_runtime.sessions.ledger import Ledger
from mas_runtime.sessions.store import SessionStore, open_store, summaries
from mas_runtime.spec.endpoint import expand
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.resources import MemorySpec
from mas_runtime.telemetry.log_erasure import UserTurns, remove_lines
from mas_runtime.tools.cache_stores import DiskCacheStore, RedisCacheStore

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip", ".lz4")
_ALWAYS_BEYOND_REACH = (
    "the model providers, and the tools and servers that were called for this user",
    "recordings, mock caches, benchmark results, exports, the server's own log, and backups",
    "the usage ledger's totals, which stay under a digest of the id so that a budget does not start again",
)


class Forgetting:
    """One run of `mas-ctl forget`. A part that fails is reported, and the others go on."""

    def __init__(self, plan: Plan, user: str) -> None:
        self._plan, self.user = plan, user
        self.env, self._secrets, _ = variables_for(plan)
        self.removed: dict[str, int] = {}
        self.failures: list[str] = []
        """What is still stored, and can be removed by running again."""
        self.beyond_reach: list[str] = []
        self._turns = UserTurns({user, self._secrets.redact(user)})
        self.stores: list[SessionStore] = [FileStore.for_workspace(plan.root)]  # Files stay after `sessions migrate`.
        self.deleted_sessions: list[str] = []
        self._plans = [plan.as_json]
        self._folders = {Path.cwd(), Path(plan.root), plan.path(plan.manifest).parent}

    def run(self) -> None:
        sessions: list[tuple[SessionStore, str]] = []
        with self._attempt("sessions"):
            if (store := open_store(self._plan.root, self.env)).is_remote:
                self.stores.append(store)
                self.beyond_reach.append("Postgres's write-ahead log, and its deleted rows until they are vacuumed")
        for store in self.stores:
            with self._attempt("sessions"):
                sessions += [(store, name) for name in self._find_sessions(store)]
        # Sessions go after the logs: if this is interrupted, they still tell the next run which lines are the user's.
        self._forget_logs()
        self.remove("history entries", self._forget_history)
        for store, name in sessions:
            with self._attempt("sessions"):
                store.delete(name)
                self.deleted_sessions.append(name)
        self.removed["sessions"] = len(set(self.deleted_sessions))
        for store in self.stores:  # After the sessions: deleting an earlier release's adds its calls to the ledger.
            self.remove("ids in the usage ledger", partial(Ledger(store).forget, self._secrets.redact(self.user)))
        self._forget_memories()
        self._forget_tool_results()
        self._note_copies()

    def remove(self, what: str, work: Callable[[], int]) -> None:
        """Runs `work`, which returns how many of `what` it removed."""
        with self._attempt(what):
            self.removed[what] = self.removed.get(what, 0) + work()

    @contextlib.contextmanager
    def _attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except MasError as error:
            self.failures.append(self._secrets.redact(f"{what}: {error}"))
        except OSError as error:
            self.failures.append(self._secrets.redact(f"{what}: {error.filename}: {error.strerror}."))

    def _find_sessions(self, store: SessionStore) -> list[str]:
        """The sessions with a turn of the user's. After a reset, another user may have gone on in one."""
        found = []
        for name, events in self._candidates(store):
            starts = [event for event in events if event.get("event") == "turn_start"]
            if not (own := [start for start in starts if start.get("user") in self._turns.names]):
                continue
            for event in events:
                self._turns.observe(event)
            self._plans += [start["plan"] for start in starts if "plan" in start]
            self._folders |= {Path(start["folder"]) for start in own if "folder" in start}
            if starts[-1] is own[-1]:
                found.append(name)
            else:
                self.failures.append(
                    f"sessions: another user has gone on in '{name}' since. Remove it with `mas-ctl sessions rm`."
                )
        return found

    def _candidates(self, store: SessionStore) -> Iterator[tuple[str, list[Any]]]:
        if isinstance(store, FileStore):  # The journals themselves, since a damaged one holds text too.
            with self._attempt("sessions"):
                store.reindex()  # The index may still quote a journal that was deleted by hand.
            for info in store.list():
                with self._attempt("sessions"), contextlib.suppress(FileNotFoundError):
                    yield info.name, _readable_events(store.path_of(info.name))
            return
        names = [each.name for each in summaries(store, {}) if each.user in self._turns.names or each.was_reset]
        # A session that is written during a listing moves to its front, and is missed.
        names += [each.name for user in self._turns.names for each in summaries(store, {"user": user})]
        for name in dict.fromkeys(names):
            with self._attempt("sessions"):
                if stored := store.read(name):
                    yield name, stored.redacted()

    def _forget_logs(self) -> None:
        """Covers the logs in every folder that the user's turns ran in, with their rotated copies."""
        names = {plan["telemetry"]["events_file"] for plan in self._plans} - {None}
        current = {folder / Path(name).expanduser() for folder in self._folders for name in names}
        logs: list[Path] = []
        for path in sorted({each.resolve() for log in current for each in _with_rotated(log)}):
            if path.suffix in _COMPRESSED or not path.is_file():
                self.beyond_reach.append(f"{display_path(path)}, which is compressed or not a plain file")
            else:
                with self._attempt("log lines"):
                    self._turns.observe_log(path)
                    logs.append(path)
        self.removed.setdefault("log lines", 0)
        for path in logs:
            self.remove("log lines", partial(remove_lines, path, self._turns.owns))

    def _forget_history(self) -> int:
        """The REPL's history names no users, so an entry goes if it is something that this user sent."""
        path = user_folder("state") / "history"
        if not path.is_file():
            return 0
        with path.open("r+b") as file:
            entries = file.read().split(b"\n# ")
            kept = [entry for entry in entries if not _typed_in(entry) or _typed_in(entry) not in self._turns.typed]
            if len(kept) < len(entries):
                file.seek(0)
                file.write(b"\n# ".join(kept))
                file.truncate()
        if any(map(_typed_in, kept)):
            self.beyond_reach.append(f"entries of {display_path(path)} that no stored turn of this user's matches")
        return len(entries) - len(kept)

    def _forget_memories(self) -> None:
        self.removed["memories"] = 0
        for agent in self._plan.agents.values():
            if not (settings := agent.memory):
                continue
            if any(seed.user == self.user for seed in settings.seeds):
                self.beyond_reach.append(f"the memory_seed of {agent.name}, which brings some back at the next start")
            if settings.type == "semantic":
                self.beyond_reach.append("`semantic` memory in running processes, until they restart")
                continue
            if settings.type == "redis" or settings.url:
                self.beyond_reach.append(f"the snapshots and write-ahead logs of the {settings.type} server")
            self.remove("memories", partial(self._forget_in_memory, agent.name, settings))

    def _forget_in_memory(self, agent: str, settings: MemorySpec) -> int:
        from mas_runtime.memory.factory import open_memory_store
        from mas_runtime.memory.records import owner_named

        with contextlib.closing(open_memory_store(self._plan, agent, settings, self.env)) as store:
            with store.transaction(write=True):
                records = list(store.records(owner_named(self.user)))
                store.delete(records)
            store.purge()
        return len(records)

    def _forget_tool_results(self) -> None:
        self.remove("cached tool results", partial(DiskCacheStore().forget, self.user))
        options = (source.options for agent in self._plan.agents.values() for source in agent.tool_sources)
        for url in sorted({expand(each.cache_url, self.env) for each in options if each.cache_url}):
            self.remove("cached tool results", partial(RedisCacheStore.forget, url, self.user))

    def _note_copies(self) -> None:
        plans, own = self._plans, {agent.name for agent in self._plan.agents.values()}
        agents = [agent for plan in plans for agent in plan["agents"].values()]
        if others := sorted({agent["name"] for agent in agents if agent["memory"]} - own):
            self.beyond_reach.append(f"the memories of {', '.join(others)}. Run this again with their manifests")
        if any(plan.get("engine") == "temporal" for plan in plans):
            self.beyond_reach.append("Temporal's workflow histories, until the namespace's retention ends")
        if any(plan["telemetry"].get("otlp") for plan in plans):
            self.beyond_reach.append("what was exported to OpenTelemetry")
        if any(plan.get("listeners") for plan in plans):
            self.beyond_reach.append("what listener plugins have kept")
        self.beyond_reach += _ALWAYS_BEYOND_REACH


def _readable_events(journal: Path) -> list[Any]:
    """The journal's `turn_start` and `steer` events that can still be parsed, with secrets redacted."""
    events, seal = [], ""
    with journal.open("rb") as file:
        for number, line in enumerate(file):
            if not number or b'"turn_start"' in line or b'"steer"' in line:
                with contextlib.suppress(ValueError, RecursionError, AttributeError):
                    event = json.loads(line)
                    seal = seal or event.get("seal", "")
                    events.append(Secrets().restore(event, seal) if seal.encode() in line else event)
    return events


def _with_rotated(log: Path) -> Iterator[Path]:
    """The log if it exists, and copies such as `events.jsonl.1` and `events.jsonl-20260301`."""
    for ending in ("", "[.-]*"):
        yield from map(Path, glob.glob(glob.escape(str(log)) + ending))


def _typed_in(entry: bytes) -> str:
    """The text of a history entry, which prompt_toolkit stores with a `+` before each line."""
    lines = entry.decode(errors="replace").split("\n")
    return "\n".join(line[1:] for line in lines if line.startswith("+")).strip().removeprefix("/steer ").strip()
