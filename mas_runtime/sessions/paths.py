"""Where journals lie: a folder for each workspace, and in it a file for each session."""

from __future__ import annotations

import contextlib
import os
import re
import time
from pathlib import Path
from urllib.parse import quote, unquote

from mas_runtime.core.errors import MasError, SetupError
from mas_runtime.core.messages import digest
from mas_runtime.core.xdg import user_folder
from mas_runtime.sessions.journal import Journal, read_header, read_journal

UNNAMED_KEPT_DAYS = 30
UNNAMED_KEPT_COUNT = 5000
_PRUNE_EVERY_S = 3600
_MAX_FILE_STEM = 200
_GENERATED = re.compile(r"\d{8}-\d{6}-[0-9a-f]{10}\.jsonl")


def new_session_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(5).hex()}"


def all_workspaces() -> Path:
    return user_folder("state") / "sessions"


def folder_of_workspace(root: str | Path) -> Path:
    return all_workspaces() / digest(os.path.realpath(root))[:16]


def file_name(session: str) -> str:
    # Capitals are escaped too, since some file systems would take `Bob` for `bob`.
    stem = re.sub(r"%..|[A-Z]|^\.", lambda found: _escaped(found[0]), quote(session, safe="", errors="replace"))
    if not session.strip() or not session.isprintable() or session[0] == "-" or len(stem) > _MAX_FILE_STEM:
        raise SetupError(
            f"{session[:80]!r} cannot be a session's name. Use up to 60 printable characters, with no '-' first."
        )
    return stem + ".jsonl"


def _escaped(text: str) -> str:
    return text if len(text) > 1 else f"%{ord(text):02X}"


def session_of(path: Path) -> str:
    return unquote(path.stem)


def prune(folder: Path) -> None:
    """Deletes old unnamed sessions, at most once an hour. One that waits for a person stays."""
    marker, now = folder / ".pruned", time.time()
    with contextlib.suppress(OSError):
        if marker.exists() and now - marker.stat().st_mtime < _PRUNE_EVERY_S:
            return
        marker.touch()
        found = [(each.stat().st_mtime, each.path) for each in os.scandir(folder) if _GENERATED.fullmatch(each.name)]
        for rank, (changed, path) in enumerate(sorted(found, reverse=True)):
            if rank >= UNNAMED_KEPT_COUNT or now - changed > UNNAMED_KEPT_DAYS * 86400:
                _delete_unless_needed(Path(path))


def _delete_unless_needed(path: Path) -> None:
    if read_header(path).get("named", True):
        return
    with contextlib.suppress(MasError), contextlib.closing(Journal(path, session_of(path))):
        endings = [event["status"] for event in read_journal(path).events if event["event"] == "turn_end"]
        if endings[-1:] != ["suspended"]:
            path.unlink()
