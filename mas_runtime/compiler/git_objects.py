"""Runs git, and writes a commit's files from raw objects, so that no hook, filter or submodule command ever runs."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from mas_runtime.core.errors import SetupError

SUBMODULE = "160000"
_LINK, _EXECUTABLE = "120000", "100755"
_GIT = ("git", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null")


class Entry(NamedTuple):
    """A file, link or submodule in a commit."""

    mode: str
    id: str
    size: int
    path: Path


class Git(NamedTuple):
    """The git program, in a folder and with an environment."""

    folder: Path
    env: Mapping[str, str]

    def run(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run([*_GIT, *arguments], cwd=self.folder, env=self.env, capture_output=True, input=b"")
        except FileNotFoundError:
            raise SetupError("this needs git, and there is none on PATH. Install it.") from None

    def commit_named(self, name: str) -> str:
        """The id of the commit that a name stands for. Empty if there is none."""
        # In two steps, since a name such as `:/text` would swallow the suffix.
        named = self._object_named(name)
        return named and self._object_named(f"{named}^{{commit}}")

    def entries(self, commit: str) -> list[Entry]:
        entries, listing = [], self.run("ls-tree", "-r", "-z", "--long", "--full-tree", commit)
        if listing.returncode:
            raise SetupError(f"git cannot list the files of {commit[:12]}. Fetch that revision in full.")
        for line in filter(None, listing.stdout.split(b"\0")):
            fields, _, name = line.partition(b"\t")
            mode, _, object_id, size = fields.decode().split()
            path = Path(os.fsdecode(name))
            if not path.is_absolute() and {"..", ".git"}.isdisjoint(map(str.lower, path.parts)):
                entries.append(Entry(mode, object_id, int(size) if size.isdigit() else 0, path))
        return entries

    def write_files(self, entries: list[Entry], target: Path) -> dict[Path, str]:
        """Writes the regular files, and returns the symbolic links for the caller to create."""
        links, pipe = {}, subprocess.PIPE
        command = [*_GIT, "cat-file", "--batch"]
        with subprocess.Popen(command, cwd=self.folder, env=self.env, stdin=pipe, stdout=pipe) as git:
            assert git.stdin and git.stdout
            for entry in (each for each in entries if each.mode != SUBMODULE):
                path = target / entry.path
                path.parent.mkdir(parents=True, exist_ok=True)
                git.stdin.write(f"{entry.id}\n".encode())
                git.stdin.flush()
                if git.stdout.readline().split()[1:2] != [b"blob"]:
                    raise SetupError(f"git cannot read {entry.path} at that revision. Fetch that revision in full.")
                content = git.stdout.read(entry.size + 1)[:-1]
                if entry.mode == _LINK:
                    links[entry.path] = os.fsdecode(content)
                else:
                    path.write_bytes(content)
                if entry.mode == _EXECUTABLE:
                    path.chmod(0o755)
        return links

    def _object_named(self, name: str) -> str:
        output = self.run("rev-parse", "--verify", "--quiet", "--end-of-options", name).stdout.decode().strip()
        return output if re.fullmatch("[0-9a-f]+", output) else ""
