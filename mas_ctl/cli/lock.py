"""`mas-ctl lock`: writes mas.lock."""

from pathlib import Path
from typing import Annotated

import typer

from mas_ctl.chat.setup import run_and_exit
from mas_ctl.terminal.output import out, warn
from mas_runtime.core.display import one_line
from mas_runtime.core.problems import display_path
from mas_runtime.review.locking import write_lock


def command(
    path: Annotated[
        Path | None, typer.Argument(metavar="[PATH]", help="A config.yaml or its folder. By default, the workspace's.")
    ] = None,
) -> None:
    """Pin every stack's libraries, outside files and MCP tools in mas.lock. Starts the MCP servers."""
    run_and_exit(_lock(path))


async def _lock(path: Path | None) -> int:
    lock, before = await write_lock(path, warn)
    for kind, part in (("library", "libraries"), ("file", "files"), ("server", "servers")):
        old, new = getattr(before, part, {}), getattr(lock, part)
        for name in sorted(name for name in old | new if old.get(name) != new.get(name)):
            verb = "added" if name not in old else "changed" if name in new else "removed"
            commits = " -> ".join(
                each[name]["commit"][:12] for each in (old, new) if kind == "library" and name in each
            )
            out(one_line(f"{verb} {kind} {name}") + (commits and f" ({commits})"))
    out(f"{display_path(lock.path)} is up to date." if lock == before else f"Wrote {display_path(lock.path)}.")
    return 0
