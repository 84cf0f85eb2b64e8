"""The paths that `files` and `shell` never read or never write, and how to find them in a folder.

It imports nothing of ours, since it also runs as a script: see `main`.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Literal

Rule = Literal["hidden", "read-only"]
Found = dict[str, Rule]
"""Protected paths that exist."""
_READ_ONLY_NAMES = (".git", "config.yaml", "mas.lock")
_MAX_LINKS = 40
_SETTLED_NS = 2 * 10**9
"""File systems round their times, so the listing of a folder that changed this recently is not kept."""


def rule_for_name(name: str) -> Rule | None:
    # Case is ignored, as it is by the file systems of macOS.
    name = name.casefold()
    return "hidden" if name.startswith(".env") else "read-only" if name in _READ_ONLY_NAMES else None


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Protection:
    """`hidden` paths are neither read nor written, and `read_only` ones are not written. They need not exist.

    `state` is hidden too. It is what the runtime itself writes, and so may appear while a command runs.
    `libraries` lie in that state. A root inside one of them can be read.
    """

    def __init__(
        self,
        hidden: Iterable[str] = (),
        read_only: Iterable[str] = (),
        state: Iterable[str] = (),
        libraries: Iterable[str] = (),
    ) -> None:
        self._libraries = [os.path.realpath(each) for each in libraries]
        self.paths: Found = {}
        for path in state:
            _add(self.paths, path, "hidden")
        self.state = [path for path, rule in self.paths.items() if rule == "hidden"]
        for path in read_only:
            _add(self.paths, path, "read-only")
        for path in hidden:
            _add(self.paths, path, "hidden")
        self._folded = {path.casefold(): rule for path, rule in self.paths.items()}
        self._listings: dict[str, tuple[tuple[int, int], list[str], Found]] = {}

    def rule_for(self, path: str, root: str) -> Rule | None:
        """The strictest rule for a path in `root`, or for a folder above it."""
        rules = {rule_for_name(name) for name in path[len(root) :].split("/")}
        while path != "/":
            rules.add(self._folded.get(path.casefold()))
            if path in self._libraries and is_within(root, path):
                rules.add("read-only")
                break
            path = os.path.dirname(path)
        return "hidden" if "hidden" in rules else "read-only" if "read-only" in rules else None

    def find(self, root: str) -> Found:
        """Every protected path in `root`, the targets of protected links included."""
        found: Found = {}
        for path, rule in self._named_in(root):
            _add(found, path, rule)
        for path, rule in self.paths.items():
            if is_within(path, root):
                _add(found, path, rule)  # Resolved again, since a command may have put a link on the way to it.
        return {path: rule for path, rule in found.items() if is_within(path, root) and os.path.lexists(path)}

    def follow_links(self, root: str) -> Protection:
        """Extends the rule of each link in `root` that has a protected name to its target, which need not exist."""
        for path, rule in list(self._named_in(root)):
            if os.path.islink(path):
                _add(self.paths, path, rule)
        self._folded = {path.casefold(): rule for path, rule in self.paths.items()}
        return self

    def _named_in(self, root: str) -> Iterator[tuple[str, Rule]]:
        pending = [root]
        while pending:
            folders, named = self._listing(pending.pop())
            pending += folders
            yield from named.items()

    def _listing(self, folder: str) -> tuple[list[str], Found]:
        """A folder's subfolders to search, and its protected entries. It is listed again only once it has changed."""
        folders: list[str] = []
        named: Found = {}
        try:
            status = os.lstat(folder)
            version = status.st_ino, status.st_ctime_ns
            if (kept := self._listings.get(folder)) and kept[0] == version:
                return kept[1], kept[2]
            is_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
            with os.scandir(os.path.join(folder, ".")) as entries:  # The dot fails if the folder cannot be entered.
                for entry in entries:
                    path = os.path.join(folder, entry.name)
                    if rule := rule_for_name(entry.name):
                        named[path] = rule
                    elif entry.is_dir(follow_symlinks=False):
                        folders += [] if self.paths.get(path) == "hidden" else [path]
                    elif not entry.is_file(follow_symlinks=False) and not entry.is_symlink():
                        named[path] = "hidden"  # A socket or a pipe leads to a process outside the sandbox.
        except (FileNotFoundError, NotADirectoryError):
            return [], {}
        except OSError:
            return [], {folder: "hidden"}  # Fail closed: it may hold anything.
        if is_settled:
            self._listings[folder] = version, folders, named
        return folders, named

    def undo_new(self, root: str, before: dict[str, str]) -> list[str]:
        """Renames the protected paths that a command created, and puts back the links that it changed.

        A sandbox can protect only what exists, and no link. `before` is from `link_targets`. Returns the paths
        that were dealt with. Nothing is deleted, since a person may have made the file at the same time.
        """
        undone: list[str] = []
        opened: set[str] = set()
        while True:
            found = self.find(root)
            # A command may have closed a folder to hide what it put there.
            closed = {p for p in found.keys() - before.keys() - opened if _is_folder(p) and not self._is_named(p)}
            if not sum(map(_open_up, closed)):
                break
            opened |= closed
        for path, target in sorted(link_targets(found).items(), reverse=True):
            leads_on = target and any(is_within(each, path) for each in self.paths)
            if before.get(path) != target and (leads_on or (self._is_named(path) and path not in self.state)):
                folder, name = os.path.split(path)
                _open_up(folder)
                os.rename(path, os.path.join(folder, f"refused-{os.urandom(3).hex()}-{name}"))
                undone.append(path)
        for path, target in before.items():
            if target and not (os.path.islink(path) and os.readlink(path) == target):
                _open_up(os.path.dirname(path))
                if os.path.lexists(path):
                    os.rename(path, os.path.join(os.path.dirname(path), f"refused-{os.urandom(3).hex()}"))
                os.symlink(target, path)
                undone.append(path)
        return sorted(set(undone))

    def _is_named(self, path: str) -> bool:
        return path in self.paths or rule_for_name(os.path.basename(path)) is not None


def link_targets(paths: Iterable[str]) -> dict[str, str]:
    """Each path with the target of its link, or with "" if it is not one."""
    return {path: os.readlink(path) if os.path.islink(path) else "" for path in paths}


def _add(found: Found, path: str, rule: Rule) -> None:
    """Adds what `path` leads to, and every link on the way there, since replacing one would lead elsewhere."""
    reached, steps, links = "/", path.split("/")[::-1], 0
    while steps and links < _MAX_LINKS:
        reached = os.path.normpath(os.path.join(reached, steps.pop()))
        if os.path.islink(reached):
            found.setdefault(reached, "read-only")
            steps += os.path.join(os.path.dirname(reached), os.readlink(reached)).split("/")[::-1]
            reached, links = "/", links + 1
    if links < _MAX_LINKS and found.get(reached) != "hidden":
        found[reached] = rule


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _open_up(folder: str) -> bool:
    """Gives the owner full access to a folder. Returns whether that changed anything."""
    with contextlib.suppress(OSError):
        if (mode := os.stat(folder).st_mode) & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(folder, mode | stat.S_IRWXU)
            return True
    return False


def main() -> None:
    """Runs `undo_new` for a command during which the runtime was killed. Its arguments come as JSON in a file."""
    time.sleep(0.05)  # The sandbox is killed at the same moment, and may not be gone yet.
    with open(sys.argv[1], encoding="ascii") as file:
        protection = Protection()
        root, protection.paths, protection.state, before = json.load(file)
    protection.undo_new(root, before)


if __name__ == "__main__":
    main()
