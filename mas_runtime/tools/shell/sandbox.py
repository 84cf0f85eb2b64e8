"""Builds the bubblewrap options that confine a program to a few folders."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mas_runtime.core.display import one_line
from mas_runtime.core.errors import SetupError
from mas_runtime.tools.protection import Found, Protection, is_within

MAX_MOUNTS = 500
"""Each takes an open file, and bubblewrap's time grows with the square of their number."""
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Not all of /etc, which holds passwords and keys that root could read.
_SETTINGS = (
    *("alternatives", "ld.so.*", "passwd", "group", "localtime", "os-release", "mime.types", "nsswitch.conf", "hosts"),
    *("resolv.conf", "ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs"),
    *("ca-certificates", "java*", "fonts"),
)
_INSTALLATION = ("bin", "lib", "lib64", "pyvenv.cfg")
_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--as-pid-1")
# A shell is process 1, so that the program gets signals as usual. When it ends, the kernel ends all the others.
_INIT = ("/bin/sh", "-c", '(exec "$@"); exit', "sh")
_DEFAULT_PATH = (os.path.dirname(sys.executable), "/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")


class Launch(NamedTuple):
    """How to start a program in the sandbox: with these arguments and open files, and with no variables."""

    arguments: list[str]
    descriptors: list[int]


@dataclass
class Sandbox:
    """What a program can see and change. All folders are real paths."""

    protection: Protection
    cwd: str
    readable: Sequence[str] = ()
    writable: Sequence[str] = ()
    network: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    mounted_at: Mapping[str, str] = field(default_factory=dict)
    """More places where readable folders appear, with the folder for each."""
    fixed: Sequence[str] = ()
    """Paths that must not be renamed, since other tools would follow a link put in their place."""
    workspace: str = ""
    """It is hidden if it lies among the system's programs, as /usr/src/app does."""
    programs: Sequence[str] = ()
    """Programs whose installation is visible, besides the system's and the runtime's own Python."""

    def __post_init__(self) -> None:
        # Never a `bwrap` that a command could have written.
        folders = [each for each in os.get_exec_path() if not _within_any(os.path.realpath(each), self.writable)]
        self._bwrap = shutil.which("bwrap", path=os.pathsep.join(folders))
        self._system = _system_options([sys.executable, *self.programs])
        if _within_any(self.workspace, _SYSTEM) and self.workspace.count("/") > 2:
            self._system += ["--tmpfs", self.workspace]

    def check(self, owner: str, opt_out: str) -> None:
        """Raises SetupError, with the cause and the remedy, unless a program can run in the sandbox."""
        if sys.platform != "linux":
            cause, remedy = "bubblewrap runs only on Linux", "Run mas-ctl in a Linux container or virtual machine"
        elif not self._bwrap:
            cause, remedy = "bubblewrap is not installed", "Install it, as with `apt install bubblewrap`"
        else:
            try:
                with self.launch(["true"], {}, {"PATH": "/usr/bin:/bin"}) as (arguments, descriptors):
                    done = subprocess.run(
                        arguments, input=b"", capture_output=True, env={}, pass_fds=descriptors, timeout=30
                    )
                if not done.returncode:
                    return
                said = one_line(done.stderr.decode(errors="replace"), 300) or f"exit code {done.returncode}"
            except (OSError, subprocess.TimeoutExpired) as error:
                said = str(error)
            cause = f"bubblewrap does not work here ({said})"
            remedy = "Allow user namespaces, which Ubuntu 24.04 and Docker restrict (see docs/shell.md)"
            remedy = "Update it" if "Unknown option" in said else remedy
        raise SetupError(f"{owner} needs a sandbox, and {cause}. {remedy}, or {opt_out} to run without one.")

    def find_protected(self) -> Found:
        """The protected paths that exist in the visible folders."""
        found: Found = {}
        for folder in _outermost([*self.readable, *self.writable]):
            is_hidden = self.protection.rule_for(folder, folder) == "hidden"
            found |= {folder: "hidden"} if is_hidden else self.protection.find(folder)
        hidden = (path for path, rule in self.protection.paths.items() if rule == "hidden")
        system = (path for path in hidden if _within_any(path, _SYSTEM) and not is_within(path, self.workspace))
        return found | {path: "hidden" for path in system if os.path.exists(path)}

    @contextlib.contextmanager
    def launch(self, words: Sequence[str], protected: Found, env: Mapping[str, str] | None = None) -> Iterator[Launch]:
        """Yields how to start the program. `protected` is from `find_protected`."""
        assert self._bwrap, "check() comes first"
        if len(mounts := list(self._mounts(protected))) > MAX_MOUNTS:
            raise OSError(f"the sandbox has over {MAX_MOUNTS} protected paths and folders. Give it a smaller root")
        options = [*_ISOLATION, *(["--share-net"] if self.network else []), *self._system]
        defaults = {"PATH": os.pathsep.join(_DEFAULT_PATH), "HOME": "/tmp", "LANG": "C.UTF-8"}
        for name, value in {**defaults, **(env or self.env)}.items():
            options += ["--setenv", name, value.replace("\0", "")]
        # In a file, so that `ps` shows no variable. In bwrap's own environment, LD_PRELOAD would act outside.
        with tempfile.TemporaryFile() as file, contextlib.ExitStack() as opened:
            descriptors = [file.fileno()]
            for mount in mounts:
                if mount[0].endswith("-fd"):
                    descriptors.append(opened.enter_context(_opened_without_links(mount[1])))
                    mount = mount[0], str(descriptors[-1]), mount[2]
                options += mount
            file.write(b"".join(os.fsencode(word) + b"\0" for word in (*options, "--chdir", self.cwd)))
            file.seek(0)
            yield Launch([self._bwrap, "--args", str(file.fileno()), *_INIT, *words], descriptors)

    def _mounts(self, protected: Found) -> Iterator[tuple[str, ...]]:
        """A mount covers what was mounted before it, so outer folders come first and hidden paths last."""
        hidden = _outermost(path for path, rule in protected.items() if rule == "hidden" and not os.path.islink(path))
        kept = [path for path in (*protected, *self.readable, *self.fixed) if _within_any(path, self.writable)]
        writable = [each for each in self.writable if self.protection.rule_for(each, each) is None]
        read_only = (path for path in kept if path not in (*self.fixed, *self.writable) or path in protected)
        locked = set(_outermost(path for path in read_only if not os.path.islink(path)))
        binds = dict.fromkeys([*self.readable, *self.writable], "--ro-bind-fd")
        # A mount point cannot be renamed or removed. Without these, a command could move a protected file's folder.
        pins = [*writable, *self.fixed, *(folder for path in kept for folder in _parents(path))]
        pins = [each for each in set(pins) if _within_any(each, writable) and locked.isdisjoint(_parents(each))]
        binds |= dict.fromkeys(pins, "--bind-fd")
        binds |= dict.fromkeys(locked, "--ro-bind-fd")
        for path in sorted(binds):
            if path not in hidden and os.path.exists(path):
                yield binds[path], path, path
        for place, folder in self.mounted_at.items():
            yield "--ro-bind-fd", folder, place
        for path in hidden:
            others = (at + path[len(folder) :] for at, folder in self.mounted_at.items() if is_within(path, folder))
            for place in (path, *others):
                is_folder = os.path.isdir(path)
                yield ("--tmpfs", place, "--remount-ro", place) if is_folder else ("--ro-bind", os.devnull, place)
        if "/" not in binds:
            yield "--remount-ro", "/"
        else:  # The machine's own have just covered the sandbox's.
            yield "--proc", "/proc", "--dev", "/dev"


@contextlib.contextmanager
def _opened_without_links(path: str) -> Iterator[int]:
    """Mounted by name, a folder could be swapped for a link to the outside by a command that runs at the same time."""
    descriptor = os.open(path, os.O_PATH)
    try:
        if os.readlink(f"/proc/self/fd/{descriptor}") != path:
            raise OSError(f"{path} has become a link, so the sandbox was not started")
        yield descriptor
    finally:
        os.close(descriptor)


def _system_options(programs: Iterable[str]) -> list[str]:
    options = ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for path in filter(os.path.exists, _SYSTEM):
        options += ["--symlink", os.readlink(path), path] if os.path.islink(path) else ["--ro-bind", path, path]
    settings = [path for pattern in _SETTINGS for path in glob.glob(f"/etc/{pattern}")]
    installed = [path for program in programs for path in _installation_of(program) if not _within_any(path, _SYSTEM)]
    for path in filter(os.path.exists, [*settings, *_outermost(installed)]):
        options += ["--ro-bind", path, path]
    return options


def _installation_of(program: str) -> Iterator[str]:
    """A program's file, or the `bin` and `lib` around it. A virtual environment also needs the Python that made it."""
    for path in (program, os.path.realpath(program), os.path.realpath(f"{os.path.dirname(program)}/python")):
        prefix, folder = os.path.split(os.path.dirname(path))
        yield from (os.path.join(prefix, name) for name in _INSTALLATION) if folder == "bin" else [path]


def _within_any(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)


def _parents(path: str) -> Iterator[str]:
    while path != "/":
        yield (path := os.path.dirname(path))


def _outermost(paths: Iterable[str]) -> list[str]:
    """The paths that are not inside one of the others."""
    every = set(paths)
    return sorted(path for path in every if every.isdisjoint(_parents(path)))
