"""Stored sessions, from outside: find, read, fork and remove them."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from mas_runtime.compiler.files import Files, absolute
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.variables import variables_for
from mas_runtime.compiler.workspace import find_workspace
from mas_runtime.core.errors import SetupError
from mas_runtime.core.event_json import as_line, trace_view
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import display_path, suggest
from mas_runtime.core.secrets import Secrets
from mas_runtime.kernel.session import SessionState
from mas_runtime.sessions.journal import Journal, read_header, read_journal
from mas_runtime.sessions.paths import all_workspaces, file_name, folder_of_workspace, session_of
from mas_runtime.spec.plan import Plan

_T = TypeVar("_T")


@dataclass(frozen=True)
class StoredSession:
    path: Path
    header: Json
    sealed: list[Event]

    @classmethod
    def read(cls, path: Path) -> StoredSession:
        return cls(path, *read_journal(path)[:2])

    @staticmethod
    def is_named(path: Path) -> bool:
        return bool(read_header(path).get("named", True))

    @property
    def name(self) -> str:
        return session_of(self.path)

    def events(self) -> list[Event]:
        """As a live watcher would have had them."""
        return [trace_view(event, with_content=True) for event in self._redacted()]

    def state(self) -> SessionState:
        state = SessionState()
        for event in self._redacted():
            state.observe(event)
        return state

    def overview(self) -> Json:
        state = self.state()
        turn = state.latest
        return {
            "session": self.name,
            "agent": turn.start["agent"] if turn else "",
            "turns": state.turn_count,
            "status": "unfinished" if turn and turn.status == "running" else turn.status if turn else "empty",
            "updated": self.sealed[-1]["timestamp"] if self.sealed else "",
            "query": turn.start["query"] if turn else "",
        }

    def folder(self) -> str:
        """The working folder of the latest turn."""
        folder = str(next((each["folder"] for each in reversed(self.sealed) if "folder" in each), ""))
        # A project's name may well be its database's password, too.
        return self._unsealed(folder) if self.header.get("seal", "") in folder else folder

    @property
    def agent(self) -> str:
        """Of the latest turn, or empty."""
        return str(self._latest_start().get("agent", ""))

    @property
    def plan_digest(self) -> str:
        """Of the latest turn, or empty."""
        return str(self._latest_start().get("plan_digest", ""))

    @property
    def engine(self) -> str:
        """Of the latest turn."""
        return str(self._saved_plan()["engine"])

    def plan(self) -> Plan:
        """The one that the latest turn began with. To go on with that turn, use `runtime_to_resume`."""
        saved = self._unsealed(self._saved_plan())
        plan = Plan.from_json(saved)
        if unknown := _dropped_key(saved, plan.as_json):  # It may well be a limit or a rule.
            raise SetupError(f"a newer mas-ctl began this turn, with a setting '{unknown}'. Upgrade mas-ctl.")
        return plan

    def _latest_start(self) -> Event:
        return next((event for event in reversed(self.sealed) if event["event"] == "turn_start"), {})

    def _saved_plan(self) -> Json:
        saved: Json | None = next((event["plan"] for event in reversed(self.sealed) if "plan" in event), None)
        if saved is None:
            raise SetupError(f"the session '{self.name}' has no turn to resume. Ask a question in it instead.")
        return saved

    def _unsealed(self, value: _T) -> _T:
        try:
            sealed = Plan.from_json(self._saved_plan())
        except ValueError:
            remedy = "Ask a new question in the session instead, or remove it."
            raise SetupError(f"{self.path}: the agent that this journal holds is damaged. {remedy}") from None
        return variables_for(sealed).secrets.restore(value, self.header["seal"])

    def _redacted(self) -> list[Event]:
        return Secrets().restore(self.sealed, self.header.get("seal", ""))


def session_paths(workspace: Path | None = None) -> list[Path]:
    """Newest first: the sessions of the workspace here, and of others that were started from this very folder."""
    own = _own_folder(workspace)
    paths = list(own.glob("*.jsonl"))
    if workspace is None:
        paths += [each for each in all_workspaces().glob("*/*.jsonl") if each.parent != own and _started_here(each)]
    return sorted(paths, key=_changed, reverse=True)


def find_session(name: str, workspace: Path | None = None) -> Path:
    own = _own_folder(workspace) / file_name(name)
    if own.is_file():
        return own
    others = [] if workspace else [folder / own.name for folder in all_workspaces().glob("*")]
    found = [path for path in others if path.is_file()]
    if len(near := list(filter(_started_here, found))) == 1:
        return near[0]
    if found:
        roots = ", ".join(display_path(read_header(path).get("workspace", "")) for path in found)
        raise SetupError(f"the session '{name}' belongs to another workspace: {roots}. Name it with --workspace.")
    remedy = suggest(name, map(session_of, session_paths(workspace)[:50]), label="There are")
    raise SetupError(f"there is no session '{name}' in this workspace. {remedy or 'Start one with chat --session.'}")


def fork_session(source: Path, name: str, turns: int | None = None) -> None:
    """A copy of the first `turns` turns. An unfinished one is left out, since both could run its pending write."""
    stored = StoredSession.read(source)
    count = stored.state().turn_count
    if turns is not None and turns > count:
        raise SetupError(f"the session '{stored.name}' has only {count} turns.")
    starts = [at for at, event in enumerate(stored.sealed) if event["event"] == "turn_start"]
    events = stored.sealed[: starts[turns]] if turns is not None and turns < count else stored.sealed
    latest = dataclasses.replace(stored, sealed=events).state().latest
    if latest and latest.status not in ("ok", "stopped"):
        events = events[: starts[latest.start["turn"] - 1]]
    with contextlib.closing(Journal(source.with_name(file_name(name)), name)) as journal:
        if journal.read().header:
            raise SetupError(f"there is a session '{name}' already. Choose another name, or remove that one.")
        header = stored.header | {"session": name, "named": True}
        journal.append(b"".join(map(as_line, [header, *(event | {"session": name} for event in events)])))
        journal.sync()


def remove_session(path: Path) -> None:
    with contextlib.closing(Journal(path, session_of(path))):
        path.unlink()


def _dropped_key(saved: object, read: object) -> str | None:
    if isinstance(saved, dict) and isinstance(read, dict):
        found = (_dropped_key(value, read[key]) if key in read else key for key, value in saved.items())
        return next(filter(None, found), None)
    if isinstance(saved, list) and isinstance(read, list | tuple):
        return next(filter(None, map(_dropped_key, saved, read)), None)
    return None


def _own_folder(workspace: Path | None) -> Path:
    return folder_of_workspace(find_workspace(absolute(workspace or "."), Files(), Findings()).root)


def _started_here(path: Path) -> bool:
    return read_header(path).get("folder") == os.getcwd()


def _changed(path: Path) -> float:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_mtime
    return 0.0
