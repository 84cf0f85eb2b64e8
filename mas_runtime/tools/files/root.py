"""Reads and writes files in one folder, and never outside it."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator

from mas_runtime.core.text import MAX_FILE_BYTES
from mas_runtime.tools.protection import Protection, is_within


class FileError(Exception):
    """A call cannot be carried out. The message is for the model."""


class Root:
    """`path` is the folder, with its links resolved."""

    def __init__(self, path: str, protection: Protection) -> None:
        self.path, self.protection = path, protection

    def resolve(self, path: str, *, writing: bool = False) -> str:
        """The real path of what the model named. Raises FileError if it is outside the root, or protected."""
        if "\0" in path:
            raise FileError("A path cannot hold a null character.")
        written = os.path.join(self.path, path)
        real = os.path.realpath(written)
        if not is_within(real, self.path):
            raise FileError(f"'{path}' is outside the root folder. Give a path inside it; links that lead out count.")
        names = [each for each in (real, os.path.normpath(written)) if is_within(each, self.path)]
        rules = {self.protection.rule_for(each, self.path) for each in names}
        if "hidden" in rules:
            raise FileError(f"'{path}' is protected: .env files, keys and the runtime's state are never opened.")
        if writing and "read-only" in rules:
            raise FileError(f"'{path}' is protected: git's files and the agent's own configuration are never written.")
        return real

    def read(self, real: str) -> bytes:
        """Raises OSError, whose `strerror` names the cause, also for a file that is too large or not a regular one."""
        with self._parent(real) as (folder, name):
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            _check_is_regular(status := os.fstat(descriptor))
            if status.st_size > MAX_FILE_BYTES:
                raise OSError(0, f"it is over the limit of {MAX_FILE_BYTES // 10**6} MB")
            with open(descriptor, "rb", closefd=False) as file:
                return file.read()
        finally:
            os.close(descriptor)

    def write(self, real: str, data: bytes) -> None:
        """Replaces a file atomically, keeping its mode and owner. Makes the folders above it. Raises OSError."""
        if len(data) > MAX_FILE_BYTES:
            raise OSError(0, f"it would be over the limit of {MAX_FILE_BYTES // 10**6} MB")
        with self._parent(real, create=True) as (folder, name):
            try:
                _check_is_regular(old := os.stat(name, dir_fd=folder, follow_symlinks=False))
            except FileNotFoundError:
                old = None
            if old and not os.access(name, os.W_OK, dir_fd=folder):
                raise OSError(0, "it is read-only")
            partial, flags = f".mas-{os.urandom(6).hex()}", os.O_WRONLY | os.O_CREAT | os.O_EXCL
            try:
                with open(os.open(partial, flags, 0o600 if old else 0o666, dir_fd=folder), "wb") as file:
                    file.write(data)
                    file.flush()
                    if old:
                        with contextlib.suppress(OSError):  # Only root may give a file to another user.
                            os.fchown(file.fileno(), old.st_uid, old.st_gid)
                        os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                    os.fsync(file.fileno())
                os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(partial, dir_fd=folder)

    @contextlib.contextmanager
    def _parent(self, real: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """Opens a file's folder step by step, following no link: a command may have made one since `resolve`."""
        *steps, name = os.path.relpath(real, self.path).split("/")
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        folder = os.open(self.path, flags)
        try:
            for step in steps:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(step, dir_fd=folder)
                folder, outer = os.open(step, flags, dir_fd=folder), folder
                os.close(outer)
            yield folder, name
        finally:
            os.close(folder)


def _check_is_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is a folder" if stat.S_ISDIR(status.st_mode) else "it is not a regular file")
